"""Run a team on questions under many policies. Two that would act alike on a question share one saved run."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from pactgraph.calibration.sample import ActionOutcome
from pactgraph.decision import Decision
from pactgraph.errors import InputError
from pactgraph.evaluation.evaluate import prepare_teams, shared_settings, team_key
from pactgraph.evaluation.fingerprint import digest
from pactgraph.evaluation.grading import score_all
from pactgraph.evaluation.item import Dataset, Item
from pactgraph.evaluation.job import ScoredRun, TeamJob
from pactgraph.evaluation.runner import Attempt, Runner
from pactgraph.evaluation.store import folder_name
from pactgraph.evaluation.team_spec import TeamSpec
from pactgraph.models import load_model
from pactgraph.run import Run
from pactgraph.selector.policy import ANY, Policy, Rule
from pactgraph.turns.decisions import Selection

Edge = tuple[str, str]

_log = logging.getLogger("pactgraph")


@dataclass(frozen=True)
class Tried:
    """One run."""

    run: Run
    score: float

    @property
    def tokens(self) -> int:
        return self.run.channel.ledger.usage.total_tokens

    @property
    def decisions(self) -> dict[Edge, list[Decision]]:
        """Those of the team's own selector, by edge, in the order in which the edges were first used."""
        found: dict[Edge, list[Decision]] = {}
        for decision in self.run.channel.decisions:
            if decision.situation:
                found.setdefault((decision.sender, decision.receiver), []).append(decision)
        return found

    def cost(self, plain: "Tried") -> int:
        """A run that broke off must not look cheap."""
        return max(self.tokens, plain.tokens) if self.run.stop == "error" else self.tokens

    def outcome(self, edge: Edge, plain: "Tried") -> ActionOutcome:
        """The score is the final answer's, so it holds all that an action changed on the way there."""
        channel, made = self.run.channel, self.decisions.get(edge, [])
        spoken = (turn for turn in channel.current if turn.messages and not turn.spared)
        later = [turn.messages[0] for turn in spoken if made and turn.number > made[0].turn and turn.sender != edge[0]]
        stuck = not self.run.answer or bool(channel.task.conflicts)
        return ActionOutcome(
            self.score,
            self.cost(plain),
            risk=1.0 if stuck else fmean([message.malformed or message.cut_off for message in later] or [0.0]),
            empty=any(decision.empty for decision in made),
            malformed=any(message.malformed for message in later if message.sender == edge[1]),
        )


class TeamRuns:
    def __init__(self, spec: TeamSpec, dataset: Dataset, runner: Runner, folder: Path, sending: Policy) -> None:
        """`sending` is the policy with no rules."""
        self.spec, self.dataset, self.runner, self.sending = spec, dataset, runner, sending
        self.items = {item.id: item for item in dataset.items}
        self.errors: list[str] = []
        model, plain = runner.models[0], self._entered(sending)
        documents = next((item.documents for item in dataset.items if item.documents), ())
        self.selection: Selection = plain.build(documents, model)[0].builder.selection  # type: ignore[assignment]
        settings = shared_settings(dataset, load_model(model), None)
        self.folder = folder
        self._own = Path(folder_name(spec.name, team_key(plain, model, settings)))
        if not (folder / self._own).exists() and any(folder.glob(folder_name(spec.name, "?" * 16))):
            _log.warning(
                "The runs of %s in %s cannot be used: the team, the model or the data set has changed, or the prompts "
                "have between versions of pactgraph. They are kept, and new ones are made beside them.",
                spec.name,
                folder,
            )
        self._prepare = partial(prepare_teams, [plain], documents, None, settings["prompts_version"])
        self._tried: dict[Path, Tried | None] = {}
        self._unscored: dict[Path, tuple[Run, Item]] = {}

    def under(self, asked: Sequence[tuple[Policy, Sequence[Item]]], title: str) -> list[dict[str, Tried]]:
        """For each policy, its runs on its items, by id. Those that failed are left out."""
        plans = [{item.id: self._plan(policy, item) for item in items} for policy, items in asked]
        files = [{name: self._file(plan, self.items[name]) for name, plan in each.items()} for each in plans]
        jobs: dict[Path, TeamJob] = {}
        for own_plans, own_files in zip(plans, files, strict=True):
            for name, path in own_files.items():
                if path not in self._tried and not self._read(path, self.items[name]):
                    spec = self._entered(own_plans[name])
                    jobs[path] = TeamJob(spec, self.items[name], 0, None, sends_seed=False)
        if jobs:
            _log.info("%s: %s runs.", title, f"{len(jobs):,}")
            self.runner.run(self.folder, jobs, prepare=self._prepare, ended=self._keep)
        unscored, self._unscored = self._unscored, {}
        answers = [(run.answer, item) for run, item in unscored.values()]
        scores = score_all(self.dataset.score, answers, self.runner.concurrency) if answers else []
        self._tried |= {path: Tried(unscored[path][0], score) for path, score in zip(unscored, scores, strict=True)}
        return [{name: tried for name, path in each.items() if (tried := self._tried[path])} for each in files]

    def _entered(self, policy: Policy) -> TeamSpec:
        return replace(self.spec, overrides={**self.spec.overrides, "policy": policy, "calibrating": True})

    def _file(self, plan: Policy, item: Item) -> Path:
        return self._own / f"{digest(item.content())}-{digest(plan.to_json())}.json"

    def _plan(self, policy: Policy, item: Item) -> Policy:
        """The shortest policy that acts as this one does on the item, going by the item's run with no rules."""
        plain = self._tried.get(self._file(self.sending, item))
        rules = [Rule(**rule.model_dump(exclude={"why", "instances", "estimates"})) for rule in policy.rules]
        if plain and not any(ANY in (rule.sender, rule.receiver) for rule in rules):
            rules = _settled(rules, plain.decisions)
        return Policy(rules=tuple(rules), message_tokens=policy.message_tokens)

    def _keep(self, path: Path, made: Attempt[ScoredRun]) -> None:
        if made.fault is None:
            self._unscored[path] = made.record.run, self.items[made.record.row.item]
            return
        # A prompt that an action made too long is that action's failure. Other failures say nothing about it.
        self._tried[path] = Tried(made.record.run, 0.0) if made.fault == "item" else None
        self.errors.append(made.error)

    def _read(self, path: Path, item: Item) -> bool:
        """A run that failed, or whose file is missing or damaged, is made again."""
        try:
            run = Run.load(self.folder / path)
        except InputError:
            return False
        if run.stop == "error":
            return False
        self._unscored[path] = run, item
        return True


def _settled(rules: Sequence[Rule], seen: Mapping[Edge, Sequence[Decision]]) -> list[Rule]:
    settled: list[Rule] = []
    for sender, receiver in sorted({(rule.sender, rule.receiver) for rule in rules}):
        own = [rule for rule in rules if rule.covers(sender, receiver)]
        situations = [each.situation for each in seen.get((sender, receiver), ()) if each.situation]
        found = [next((r for r in own if r.kind in (ANY, s.kind) and r.fits(s.features)), None) for s in situations]
        if found and all(rule is found[0] for rule in found):
            own = [Rule(sender=sender, receiver=receiver, **_ranking(found[0]))] if found[0] else []
        settled += own if any(rule.action != "compress" for rule in own) else []
    return settled


def _ranking(rule: Rule) -> dict[str, Any]:
    # Whether the others are on offer follows from the graph. Only raw depends on what earlier edges did.
    return {"action": rule.action, "otherwise": rule.otherwise if rule.action == "raw" else ()}
