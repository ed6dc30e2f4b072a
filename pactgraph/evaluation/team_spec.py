"""A team in an eval: its spec, and the graph that it makes for one item and seed."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from pactgraph.agent import Agent
from pactgraph.base.secrets import masked_url
from pactgraph.document import Document
from pactgraph.errors import InputError
from pactgraph.evaluation.fingerprint import digest
from pactgraph.evaluation.paper.study import Study
from pactgraph.evaluation.paper.teams import as_in_paper
from pactgraph.graph.team import Team
from pactgraph.models import load_model
from pactgraph.models.engine import Engine
from pactgraph.models.prices.parsing import Pricing
from pactgraph.presets import PRESETS, for_answering, preset
from pactgraph.protocols import as_protocol
from pactgraph.protocols.history import check_history
from pactgraph.selector.selector import Selector
from pactgraph.templates.loading import load_object, own_model, own_selector, remade, takes_documents

SOLOS = {"solo": slice(None), "solo-half": slice(None, None, 2)}
"""The reference teams of one agent, with the documents that it holds."""

_SOLO = "Answer the question, from your documents if you have any."
_SELECTING = ("policy", "allow_raw", "stronger", "kind")
_READING = ("reading_budget", "reader_model", "pooled", "lean")
_OVERRIDES = ("template", "protocol", "history", "turns", "early_stop", "budget", "max_cost", *_READING, *_SELECTING)
# Not at every comma: `protocol=pact:state,result` has one of its own.
_BEFORE_OVERRIDE = re.compile(r"\s*,\s*(?=[\w-]+\s*=)")


@dataclass(frozen=True)
class TeamSpec:
    """One made from a spec holds only plain values, so it can be sent to another process."""

    name: str
    base: Any
    """A preset, a reference team, `file.py:name`, or the user's own object."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    files: str = ""
    """A digest of the files that the spec names."""
    study: Study | None = None
    spec: str = ""
    """With a study's name for a team spelled out. Empty for the user's own object."""
    prices: Pricing | None = None
    _made: list[Selector] = field(default_factory=list, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, name: str, team: Any, study: Study | None = None) -> "TeamSpec":
        """From a spec such as `textmas,early_stop=false`, or a team, a `PactGraph` or a list of agents."""
        if not isinstance(team, str):
            return cls(name, team, study=study)
        if study:
            first, comma, rest = team.partition(",")
            team = study.teams.get(first.strip(), first) + comma + rest
        base, *pairs = _BEFORE_OVERRIDE.split(team.strip())
        if ".py" not in base and base not in (*PRESETS, *SOLOS):
            known = dict.fromkeys([*(study.teams if study else ()), *PRESETS, *SOLOS])
            raise InputError(
                f"Unknown team {base!r}. Choose one of: {', '.join(known)}; or file.py:name. "
                "Settings follow it, as in pact,protocol=summary."
            )
        overrides = dict(_override(pair, masked_url(team)) for pair in pairs)
        # The name and the spec are shown and stored, and `stronger=` may have a URL with a key.
        return cls(masked_url(name), base, overrides, _digest_files(base, overrides), study, masked_url(team))

    def check_files(self) -> None:
        """Another machine may have another copy of a file that the spec names."""
        if self.files and _digest_files(self.base, self.overrides) != self.files:
            raise InputError(
                f"The file of the team {self.name} is missing from {Path.cwd()}, or is not the one that the eval "
                "began with. Every node needs the same file at the same path."
            )

    def build(
        self,
        documents: tuple[Document, ...],
        model: BaseChatModel | None,
        seed: int | None = None,
        *,
        split: bool = True,
    ) -> tuple[Team, dict[str, Any]]:
        """The team, and what to give it besides the question. Without a `seed`, models are left as they are.

        `split` says that the data set keeps its evidence apart, so that `lean` does too.
        """
        settings = dict(self.overrides)
        if "protocol" in settings:
            settings["protocol"] = as_protocol(self._found(settings["protocol"]))
        found = self._found(self.base)
        if self.prices:
            settings["prices"] = self.prices
        settings["model"] = self._sampling(load_model(model or own_model(found)), seed)
        if selecting := {name: settings.pop(name) for name in (*_SELECTING, "calibrating") if name in settings}:
            settings["selector"] = self._selector(own_selector(found), selecting, settings["model"])
        if "reader_model" in settings:
            settings["reader_model"] = self._sampling(_sampling_as(settings["model"], settings["reader_model"]), seed)
        if misplaced := settings.keys() & ({"lean"} if isinstance(found, str) and found in PRESETS else {"pooled"}):
            raise InputError(f"The team {self.name} has no setting {misplaced.pop()!r}.")
        if not isinstance(found, str):
            return self._own(found, settings, documents, seed)
        if found in SOLOS:
            agent = Agent("solo", for_answering(_SOLO, settings["model"]), documents=documents[SOLOS[found]])
            settings = {"template": "pipeline", "protocol": "conclusion", **settings}
            team = remade(agent, self.name, settings, has_documents=False)
        else:
            template = settings.get("template") or PRESETS[found].template or ("dialogue" if documents else None)
            if self.study and template == "dialogue":
                settings = {**self.study.dialogue, **settings}
            pooled = settings.pop("pooled", found == "lean" and not split)
            team = preset(found, documents=documents, pooled=pooled, **settings)
            team = team if pooled else _with_halves(team, documents)
        return as_in_paper(team) if self.study else team, {}

    @property
    def has_model(self) -> bool:
        return own_model(self._found(self.base)) is not None

    def _selector(self, own: Selector, selecting: dict[str, Any], model: BaseChatModel) -> Selector:
        """Made once, so that its file is read once and it warns once."""
        if not self._made:
            if isinstance(spec := selecting.get("stronger"), str):
                selecting["stronger"] = _sampling_as(model, spec)
            self._made.append(own._changed(**selecting))
        return self._made[0]

    def __getstate__(self) -> dict[str, Any]:
        # A selector may hold functions from the team's file, which another process must load for itself.
        return {**vars(self), "_made": []}

    def _sampling(self, model: BaseChatModel, seed: int | None) -> BaseChatModel:
        return seeded(self.study.tuned(model) if self.study else model, seed)

    def _found(self, value: Any) -> Any:
        return _loaded(value, self.files, Path.cwd()) if isinstance(value, str) and ".py" in value else value

    def _own(
        self, found: Any, settings: dict[str, Any], documents: tuple[Document, ...], seed: int | None
    ) -> tuple[Team, dict[str, Any]]:
        def with_seed(member: Any) -> Any:
            has_model = isinstance(member, Agent) and member.model
            return _changed(member, model=self._sampling(member.model, seed)) if has_model else member

        team = remade(found, self.name, settings, has_documents=bool(documents), each=with_seed)
        if documents and not takes_documents(team):
            raise InputError(f"{self.name} cannot take documents: it has no agents, or a `documents` key of its own.")
        return team, {"documents": [document.model_dump() for document in documents]} if documents else {}


def seeded(model: BaseChatModel, seed: int | None) -> BaseChatModel:
    """A copy of the model that samples with `seed`, counted from any seed of its own."""
    if seed is None:
        return model
    own = getattr(model, "seed", None) or 0
    if isinstance(model, Engine):
        body = dict(model.extra_body)
        # `{"seed": null}` is the way out for a server that refuses the field.
        if (first := body.pop("seed", own)) is not None:
            body["seed"] = first + seed if isinstance(first, int) else first
        return model.model_copy(update={"extra_body": body})
    return model.model_copy(update={"seed": own + seed}) if "seed" in type(model).model_fields else model


def _sampling_as(model: BaseChatModel, spec: str) -> BaseChatModel:
    """The model that `spec` names, with the cap and the sampling of `model`."""
    names = ("max_tokens", "temperature", "top_p")
    return load_model(spec, **{name: getattr(model, name) for name in names if getattr(model, name, None) is not None})


def _digest_files(base: str, overrides: Mapping[str, Any]) -> str:
    paths = [Path(each.rpartition(":")[0]) for each in (base, overrides.get("protocol", "")) if ".py" in each]
    paths += [Path(overrides["policy"])] if isinstance(overrides.get("policy"), str) else []
    return digest([path.read_bytes().hex() for path in paths if path.is_file()])


def _override(pair: str, spec: str) -> tuple[str, Any]:
    key, value = (part.strip() for part in pair.split("=", 1))
    key = key.replace("-", "_")
    if key not in _OVERRIDES:
        raise InputError(f"Unknown setting {key!r} in the team {spec!r}. Choose from: {', '.join(_OVERRIDES)}.")
    if key in ("early_stop", "allow_raw", "pooled", "lean"):
        if value.lower() not in ("true", "false"):
            raise InputError(f"In the team {spec!r}, {key} must be true or false.")
        return key, value.lower() == "true"
    if key in ("turns", "budget", "reading_budget") and (key, value) != ("reading_budget", "auto"):
        if not value.isdecimal() or int(value) < 1:
            raise InputError(f"In the team {spec!r}, {key} must be a whole number of at least 1.")
        return key, int(value)
    if key == "max_cost":
        if not re.fullmatch(r"\$?\d*\.?\d+", value) or not float(value.lstrip("$")):
            raise InputError(f"In the team {spec!r}, max_cost must be an amount of dollars above 0, such as 0.5.")
        return key, float(value.lstrip("$"))
    if not value:
        raise InputError(f"In the team {spec!r}, {key} has no value.")
    return key, check_history(value) if key == "history" else value


@lru_cache(maxsize=64)
def _loaded(reference: str, files: str, folder: Path) -> Any:
    """A file runs once for each content and working folder, not once for each item."""
    return load_object(reference)


def _with_halves(team: Team, documents: tuple[Document, ...]) -> Team:
    """Dealt among four, the evidence would be in quarters, and the task harder than a dialogue's."""
    holders = [name for name, agent in team.source._members.items() if getattr(agent, "documents", None)]
    if len(holders) <= 2 or len(documents) <= 2:
        return team

    def with_half(agent: Agent) -> Any:
        return _changed(agent, documents=documents[holders.index(agent.name) % 2 :: 2]) if agent.documents else agent

    return remade(team, team.get_name(), {}, has_documents=True, each=with_half)


def _changed(agent: Agent, **attributes: Any) -> Agent:
    other = copy.copy(agent)
    vars(other).update(attributes)
    return other
