"""A policy, with what the user allows it to do and tells it about a task."""

import logging
import os
from collections.abc import Callable, Collection, Mapping
from math import isfinite
from textwrap import shorten
from typing import Any

from langchain_core.language_models import BaseChatModel

from pactgraph.base.text import printable, well_formed
from pactgraph.decision import Situation
from pactgraph.errors import InputError
from pactgraph.models import load_model
from pactgraph.models.usage import model_name
from pactgraph.selector.policy import ANY, Choice, Policy

KIND = "pactgraph_kind"
"""In a run's `configurable`: its kind of task."""
QUESTION = "__pactgraph_question"
"""There too: the question without the words that an eval adds to it."""

PolicyLike = Policy | str | os.PathLike[str]

_log = logging.getLogger("pactgraph")


class Selector:
    """Decides before each turn whether and how the sender's edges are used. Deciding calls no model.

    Give it to a template or a `PactGraph` as `selector=`.

    Args:
        policy: A `Policy` or its file. Without one every message is sent, which suits a team that is yet to be
            calibrated.
        allow_raw: Whether it may forward a sender's private documents.
        stronger: The model to escalate to.
        kind: The kind of task, or a function from the question to it.
        features: A function from the question to named numbers, on which rules may depend.

    Example:
        >>> from pactgraph import Agent, Policy, ScriptedModel, Selector, pipeline
        >>> selector = Selector(Policy(rules=[{"sender": "helper", "receiver": "solver", "action": "skip"}]))
        >>> model = ScriptedModel("Action: Add.\\nState: Two pairs.\\nResult: 4\\nFinal Answer: 4")
        >>> team = pipeline([Agent("helper"), Agent("solver")], model=model, selector=selector)
        >>> out = team.invoke({"question": "What is 2 + 2?"})
        >>> out["answer"], list(model.requests_by)  # the helper was never called
        ('4', ['solver'])
    """

    def __init__(
        self,
        policy: PolicyLike | None = None,
        *,
        allow_raw: bool = False,
        stronger: BaseChatModel | str | None = None,
        kind: str | Callable[[str], str] = "",
        features: Callable[[str], Mapping[str, float]] | None = None,
    ) -> None:
        if not isinstance(allow_raw, bool):
            raise InputError(f"allow_raw is True or False, not {allow_raw!r:.60}.")
        if not (isinstance(kind, str) or callable(kind)) or not (features is None or callable(features)):
            raise InputError("A selector's kind is a text or a function of the question, and features is a function.")
        self.policy = _as_policy(policy)
        self.allow_raw = allow_raw
        self.stronger = None if stronger is None else load_model(stronger)
        self.kind, self.features = kind, features
        self._calibrating = False
        """Whether decisions keep their situations, and nothing is warned of."""
        self._warned: set[str] = set()
        self._uncovered: set[tuple[str, str]] = set()
        """The edges of teams that no rule fits. One warning stands for them all."""

    def _changed(self, *, calibrating: bool = False, **settings: Any) -> "Selector":
        """A copy with those of the settings that are not None."""
        own = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        other = Selector(**own | {name: value for name, value in settings.items() if value is not None})
        other._calibrating = calibrating
        return other

    def _task(self, question: str, kind: object = None) -> tuple[str, dict[str, float]]:
        """The kind of task, unless the run names it, and the user's own features."""
        kind = kind or (self.kind(question) if callable(self.kind) else self.kind)
        if not isinstance(kind, str):
            raise InputError(f"A kind of task is a text, not {kind!r:.60}.")
        own = self.features(question) if self.features else {}
        if not isinstance(own, Mapping) or not all(
            isinstance(name, str) and isinstance(value, int | float) and isfinite(value) for name, value in own.items()
        ):
            raise InputError(f"A selector's features must return a mapping from names to numbers, not {own!r:.80}.")
        return well_formed(kind), {name: float(value) for name, value in own.items()}

    def _choose(self, sender: str, receiver: str, situation: Situation) -> Choice:
        choice = self.policy.choose(sender, receiver, situation.kind, situation.features, situation.offered)
        if choice.unknown and self.policy.rules and (sender, receiver) not in self._uncovered:
            way_out = self._way_out(sender, receiver, situation)
            self._warn(f"The policy has no rule for {choice.unknown}, so it falls back to compress there.{way_out}")
        return choice

    def _way_out(self, sender: str, receiver: str, situation: Situation) -> str:
        kinds = {rule.kind for rule in self.policy.rules if rule.covers(sender, receiver)}
        if kinds & {ANY, situation.kind}:
            return f" The run's features are: {', '.join(situation.features)}."
        if named := sorted({rule.kind for rule in self.policy.rules} - {ANY, ""}) if kinds else ():
            return f" Name the kind with --kind (kind=). The policy has: {shorten(', '.join(named), 200)}."
        return " It was fitted without kinds." if kinds else ""

    def _check(self, edges: Collection[tuple[str, str]], models: Mapping[str, str]) -> None:
        """Warn where a team is not the one that the policy was fitted on."""
        policy, again = self.policy, "Calibrate it again on this team."
        strange = [rule for rule in policy.rules if not any(rule.covers(*edge) for edge in edges)]
        if named := dict.fromkeys(
            f"{r.sender} -> {r.receiver}" for r in strange if (r.sender, r.receiver) != (ANY, ANY)
        ):
            useless = " No rule fits this team, so every message is sent." * (len(strange) == len(policy.rules))
            self._uncovered.update(edges if useless else ())
            self._warn(f"The policy has rules for edges that this team lacks: {', '.join(named)}.{useless} {again}")
        pairs = {name: (fitted, models.get(name, fitted)) for name, fitted in policy.models.items()}
        if policy.stronger and self.stronger:
            pairs["the stronger receiver"] = policy.stronger, model_name(self.stronger)
        if changes := [f"{name} had {old} and has {new}" for name, (old, new) in pairs.items() if old != new]:
            self._warn(f"The policy was fitted with other models: {'; '.join(changes)}. {again}")
        if not self.allow_raw and any(rule.action == "raw" and rule not in strange for rule in policy.rules):
            self._warn(
                "The policy would forward private documents (raw), and takes its next choice instead. "
                "To let it, give --allow-raw (allow_raw=True)."
            )

    def _warn(self, text: str, *, once: bool = True) -> None:
        if not self._calibrating and text not in self._warned:
            # Kinds may come from users' input, so the set is bounded.
            if once and len(self._warned) < 1000:
                self._warned.add(text)
            _log.warning("%s", printable(text))

    def __repr__(self) -> str:
        return f"<selector with {len(self.policy.rules)} rules>"


SelectorLike = Selector | PolicyLike


def as_selector(given: SelectorLike | None) -> Selector | None:
    return given if given is None or isinstance(given, Selector) else Selector(given)


def _as_policy(given: PolicyLike | None) -> Policy:
    if isinstance(given, str | os.PathLike):
        return Policy.load(given)
    if given is not None and not isinstance(given, Policy):
        raise InputError(f"A selector takes a Policy or the path of a policy file, not a {type(given).__name__}.")
    return given or Policy()
