"""What calibration gives: a policy, and how it did on examples that it was not fitted on."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pactgraph.base.text import aligned, printable
from pactgraph.calibration import baselines, evidence
from pactgraph.calibration.sample import Sample
from pactgraph.calibration.standings import SELECTOR, Play, PolicySummary, best_fixed, standings
from pactgraph.evaluation.bootstrap import FEWEST_ITEMS
from pactgraph.selector.policy import Policy

CURVE = (0.0, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0)
"""The values of thrift that the curve shows."""
_WORTH_A_WARNING = 0.05


@dataclass(frozen=True, repr=False)
class Calibration:
    """What `calibrate` returns. Print it for the rules, and for how they did on unseen examples.

    Attributes:
        policy: The fitted policy. Save it, or give it to a template as `selector=`.

    Example:
        >>> from pathlib import Path
        >>> from pactgraph import Agent, ScriptedModel, calibrate
        >>> rows = [f"Is {n} a number?,yes" for n in range(6)]
        >>> _ = Path("numbers.csv").write_text("\\n".join(["question,answer", *rows]))
        >>> model = ScriptedModel("Action: Answer.\\nState: It is one.\\nResult: yes\\nFinal Answer: yes")
        >>> team = [Agent("helper"), Agent("solver")]
        >>> done = calibrate(team, data="numbers.csv", model=model, min_instances=4, progress=False)
        >>> own = done.comparison[0]
        >>> own.name, own.score, own.saving > 0
        ('selector', 1.0, True)
        >>> done.policy.save("policy.json")
    """

    policy: Policy
    _plays: Mapping[str, Sequence[Play]]
    _curve: Mapping[float, Sequence[Play]]
    _method: str
    """How the unseen examples were obtained."""
    _came_with: Collection[str] = ()
    """Of `documents` and `kind`, what the data gave beside each question, and a run must therefore be given too."""

    @cached_property
    def comparison(self) -> tuple[PolicySummary, ...]:
        """The selector, each fixed action and the paper's rules, on unseen examples."""
        return standings(self._plays) if self._plays.get(SELECTOR) else ()

    @cached_property
    def kinds(self) -> dict[str, tuple[PolicySummary, ...]]:
        """The comparison on each kind of task, if there are several."""
        kinds = dict.fromkeys(play.kind for play in self._plays.get(SELECTOR, ()))
        return {
            kind: standings({name: [p for p in plays if p.kind == kind] for name, plays in self._plays.items()})
            for kind in (kinds if len(kinds) > 1 else ())
        }

    @cached_property
    def curve(self) -> dict[float, PolicySummary]:
        """The selector at each value of thrift, on unseen examples."""
        if not self.comparison:
            return {}
        points = {f"thrift {thrift:g}": plays for thrift, plays in self._curve.items()}
        return dict(zip(self._curve, standings({**points, **self._plays}), strict=False))

    @property
    def notes(self) -> tuple[str, ...]:
        """What to know before trusting the policy."""
        return *self.policy.notes, *self._findings()

    def _findings(self) -> Iterator[str]:
        actions = {rule.action for rule in self.policy.rules}
        if len(actions) == 1 and any(rule.estimates for rule in self.policy.rules):
            yield f"The policy is a constant: always {actions.pop()}."
        own = next((each for each in self.comparison if each.name == SELECTOR), None)
        if own and own.instances < FEWEST_ITEMS:
            yield f"With unseen instances as few as {own.instances}, the intervals are much too narrow."
        elif own and own.against_best_ci[1] < -1e-9:
            yield f"On unseen examples the policy scored clearly below {best_fixed(self._plays)}."

    def to_json(self) -> dict[str, Any]:
        def listed(rows: Sequence[PolicySummary]) -> list[dict[str, Any]]:
            return [row.model_dump(mode="json") for row in rows]

        return {
            "policy": self.policy.to_json(),
            "method": f"{self._method} {baselines.METHOD}",
            "best_fixed": best_fixed(self._plays) if self.comparison else None,
            "comparison": listed(self.comparison),
            "kinds": {kind: listed(rows) for kind, rows in self.kinds.items()},
            "curve": [{"thrift": thrift, **row.model_dump(mode="json")} for thrift, row in self.curve.items()],
            "notes": list(self.notes),
        }

    def __str__(self) -> str:
        parts = [str(self.policy)]
        if self.comparison:
            parts.append(_table("Unseen examples", self.comparison))
            parts += [_table(f"Of the kind {kind or '(none)'}", rows) for kind, rows in self.kinds.items()]
            parts.append(_table("Accuracy against tokens", list(self.curve.values())))
            parts.append(
                f"{self._method} Brackets hold 95% intervals, by instance. The best fixed action overall is "
                f"{best_fixed(self._plays)}. Tokens are for one example, with every call counted, and the saving is "
                f"against always compress.\n{baselines.METHOD}"
            )
        return printable("\n\n".join(filter(None, [*parts, "\n".join(f"Note: {note}" for note in self.notes)])))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def remarks(samples: Sequence[Sample], policy: Policy, fewest: int) -> list[str]:
    """What a policy should say about the samples behind it."""
    notes = []
    if short := [rule for rule in policy.rules if not rule.estimates]:
        where = "; ".join(rule.title for rule in short)
        notes.append(
            "Too few examples, so the policy always sends"
            + (f" on {where}" if len(short) < len(policy.rules) else "")
            + f". Each edge and kind of task needs {fewest} instances to fit on."
        )
    for rule in (rule for rule in policy.rules if rule.action == "skip"):
        own = [
            s for s in samples if rule.covers(s.sender, s.receiver) and rule.kind == s.kind and rule.fits(s.features)
        ]
        helps = evidence.effect(own, "compress", "skip")
        if helps.value > 0 and (most := min(1, helps.value + evidence.Z_95 * helps.error)) >= _WORTH_A_WARNING:
            notes.append(
                f"{rule.title} is skipped, though its message may be worth up to {100 * most:.0f} points. "
                "More examples would tell."
            )
    sent = [sample.outcomes["compress"] for sample in samples]
    if empty := sum(outcome.empty for outcome in sent):
        notes.append(
            f"{empty:,} of {len(sent):,} messages were empty: there, compress paid for the sender and told the "
            "receiver nothing. If the sender spends its tokens on reasoning, raise its cap."
        )
    return notes


def _table(title: str, rows: Sequence[PolicySummary]) -> str:
    def spread(value: float, interval: tuple[float, float], style: str) -> str:
        low, middle, high = (format(round(100 * each, 6) + 0.0, style) for each in (interval[0], value, interval[1]))
        return f"{middle} [{low}, {high}]"

    cells = [("", "score", "against best fixed", "tokens", "saving, %", "actions")]
    for row in rows:
        deciding = f" ({row.deciding_tokens:,.0f} deciding)" if row.deciding_tokens else ""
        cells.append(
            (
                row.name,
                spread(row.score, row.score_ci, ".1f"),
                spread(row.against_best, row.against_best_ci, "+.1f"),
                f"{row.tokens:,.0f}{deciding}",
                spread(row.saving, row.saving_ci, ".0f"),
                ", ".join(f"{action} {count:,}" for action, count in row.actions.items()),
            )
        )
    return f"{title} ({rows[0].examples:,}, from {rows[0].instances:,} instances)\n{aligned(cells, str.ljust)}"
