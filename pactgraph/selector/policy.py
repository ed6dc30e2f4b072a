"""A policy: rules that say how to use each edge, and the file that holds them."""

import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, ValidationError

from pactgraph.base.files import read_text, write_text
from pactgraph.base.json_text import parse_json
from pactgraph.base.record import Record, check_version
from pactgraph.base.text import printable
from pactgraph.decision import ACTIONS, Action
from pactgraph.errors import InputError

FORMAT = "pactgraph.policy"
VERSION = 1
MAX_BYTES = 4 * 2**20
ANY = "*"

_Number = Annotated[float, Field(allow_inf_nan=False, strict=True)]


class Estimate(Record):
    """What an action did on the examples behind a rule. Gain and tax are against skip, or else compress."""

    score: _Number
    gain: _Number = 0
    """The score that it added, on the examples where it did better."""
    tax: _Number = 0
    """The score that it took away, on those where it did worse."""
    risk: _Number = 0
    tokens: _Number = 0


class Rule(Record):
    sender: str = ANY
    receiver: str = ANY
    kind: str = ANY
    """The empty kind is that of a run which names none."""
    at_least: dict[str, _Number] = Field(default_factory=dict)
    below: dict[str, _Number] = Field(default_factory=dict)
    action: Action
    otherwise: tuple[Action, ...] = ()
    """The next best, for when `action` is not on offer. After these comes compress."""
    why: str = ""
    instances: int = Field(default=0, ge=0)
    estimates: dict[Action, Estimate] = Field(default_factory=dict)

    def covers(self, sender: str, receiver: str) -> bool:
        return self.sender in (ANY, sender) and self.receiver in (ANY, receiver)

    def fits(self, features: Mapping[str, float]) -> bool:
        return all(name in features and features[name] >= least for name, least in self.at_least.items()) and all(
            name in features and features[name] < limit for name, limit in self.below.items()
        )

    @property
    def scope(self) -> str:
        """Where it applies, besides its edge, in words."""
        kind = [f"kind {self.kind}"] if self.kind not in (ANY, "") else []
        least = [f"{name} >= {value:g}" for name, value in self.at_least.items()]
        return ", ".join([*kind, *least, *(f"{name} < {value:g}" for name, value in self.below.items())])

    @property
    def title(self) -> str:
        return f"{self.sender} -> {self.receiver}" + (f" ({self.scope})" if self.scope else "")


class Choice(NamedTuple):
    action: Action
    reason: str
    unknown: str = ""
    """What the policy has no rule for, if that is why it sends."""


class Policy(Record):
    """Rules that say how to use each edge. `calibrate` fits one, or you can write it by hand.

    The first rule that matches decides, and where none does, the message is sent.

    Attributes:
        rules: Each names an `action`, and optionally the `sender`, `receiver`, `kind` of task and ranges of features
            (`at_least`, `below`) that it applies to.
        notes: What to know before trusting it.

    Example:
        >>> from pactgraph import Policy
        >>> Policy(rules=[{"sender": "critic", "below": {"question_tokens": 20}, "action": "skip"}]).save("policy.json")
        >>> policy = Policy.load("policy.json")
        >>> [policy.choose("critic", "solver", features={"question_tokens": n}).action for n in (5, 50)]
        ['skip', 'compress']
    """

    rules: tuple[Rule, ...] = ()
    message_tokens: int | None = Field(default=None, ge=1, strict=True)
    """The budget of a compressed message."""
    thrift: _Number | None = None
    """The setting that it was fitted with."""
    models: dict[str, str] = Field(default_factory=dict)
    """By agent, the model that it was fitted with."""
    stronger: str = ""
    """The model that escalation was fitted with."""
    notes: tuple[str, ...] = ()

    def choose(
        self,
        sender: str,
        receiver: str,
        kind: str = "",
        features: Mapping[str, float] | None = None,
        offered: Collection[Action] = ACTIONS,
    ) -> Choice:
        """The action for one edge, with its reason.

        Args:
            sender: The agent whose message it would be.
            receiver: The agent who would read it.
            kind: The kind of task.
            features: Named numbers about the task, which rules may set ranges for.
            offered: The actions that are possible here. If the rule names none of them, the message is sent.
        """
        on_edge = [rule for rule in self.rules if rule.covers(sender, receiver)]
        of_kind = [rule for rule in on_edge if rule.kind in (ANY, kind)]
        rule = next((rule for rule in of_kind if rule.fits(features or {})), None)
        if not on_edge:
            return Choice("compress", "the policy has no rule for this edge", f"the edge {sender} -> {receiver}")
        if not of_kind:
            unknown = f"the kind of task {kind!r}" if kind else "a task of no named kind"
            return Choice("compress", f"the policy has no rule for {unknown}", unknown)
        if rule is None:
            absent = sorted({name for r in of_kind for name in (*r.at_least, *r.below)} - set(features or ()))
            unknown = f"a task without the feature {absent[0]!r}" if absent else ""
            return Choice("compress", f"the policy has no rule for {unknown or 'these features'}", unknown)
        usable = [action for action in (rule.action, *rule.otherwise) if action in offered]
        action: Action = usable[0] if usable else "compress"
        why = rule.why or "the policy says so"
        if action != rule.action:
            why = f"the policy prefers {rule.action}, which is not on offer here"
        return Choice(action, f"{rule.scope}: {why}" if rule.scope else why)

    def __str__(self) -> str:
        lines = []
        for rule in self.rules:
            lines.append(f"{rule.title}: {rule.action}")
            lines += [f"    {rule.why}"] if rule.why else []
        return printable("\n".join(lines) or "No rules: every message is sent.")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def to_json(self) -> dict[str, Any]:
        held = self.model_dump(mode="json", exclude_defaults=True)
        rules = held.pop("rules", [])
        return {"format": FORMAT, "version": VERSION, **held, "rules": rules}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON that can be read and edited by hand."""
        write_text(Path(path), _laid_out(self.to_json()) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Policy":
        """Open a file written by `save`, by `pactgraph calibrate`, or by hand."""
        text = read_text(path, "the policy", MAX_BYTES)
        damaged = f"The policy {path} is damaged"
        way_out = "Correct it, or make it again with `pactgraph calibrate`."
        try:
            data = parse_json(text, object_pairs_hook=_without_repeats)
        except ValueError as error:
            fault = f"it is not valid JSON ({error})" if text.strip() else "it is empty"
            raise InputError(f"{damaged}: {fault}. {way_out}") from None
        if not isinstance(data, dict) or data.pop("format", None) != FORMAT:
            raise InputError(
                f'{path} is not a policy: it has no "format": "{FORMAT}". Make one with `pactgraph calibrate`.'
            )
        version = data.pop("version", None)
        check_version(version, VERSION, f"The policy {path}")
        if version != VERSION:
            raise InputError(f'{damaged}: its "version" must be the number {VERSION}. {way_out}')
        if "rules" not in data:
            raise InputError(f'{damaged}: it has no "rules". {way_out}')
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(f"{damaged}: {_fault(error.errors()[0])}. {way_out}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found


def _fault(error: Any) -> str:
    path, place = [part for part in error["loc"] if part != "[key]"], ""
    if path[:1] == ["rules"] and len(path) > 1:
        place, path = f"in rule {path[1] + 1}, ", path[2:]
    key = f'"{".".join(map(str, path))}"' if path else "the rule"
    if error["type"] == "missing":
        return f"{place}{key} is missing"
    if error["type"] == "extra_forbidden":
        return f"{place}{key} is not a known key"
    shapes = {"tuple_type": "it should be a list", "model_type": "it should be an object"}
    return (
        f"{place}{key} is {error['input']!r:.60}, but {shapes.get(error['type'], error['msg'].replace('Input', 'it'))}"
    )


def _laid_out(value: Any, indent: str = "") -> str:
    """JSON with each short object or list on one line, so that a rule can be read at a glance."""
    flat, inner = json.dumps(value, ensure_ascii=False), indent + "  "
    if len(flat) <= 100 or not isinstance(value, dict | list):
        return flat
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + _laid_out(each, inner) for each in value) + f"\n{indent}]"
    lines = (f"{inner}{_laid_out(key)}: {_laid_out(each, inner)}" for key, each in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
