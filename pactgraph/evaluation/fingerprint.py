"""What tells one eval's settings from another's. Anything that could hold a key is kept only as a digest."""

import hashlib
import inspect
import json
import re
from collections.abc import Iterable
from functools import partial
from types import CodeType
from typing import Any

from langchain_core.language_models import BaseChatModel
from pydantic import BaseModel

from pactgraph._langgraph.graphs import all_edges
from pactgraph._langgraph.models import identifying_params, provider
from pactgraph.agent import Agent
from pactgraph.document import Document
from pactgraph.graph.team import Team
from pactgraph.models.small import is_small, is_small_by_name
from pactgraph.models.usage import model_name
from pactgraph.protocols.base import EdgeProtocol
from pactgraph.protocols.rules import TeamRules
from pactgraph.selector.selector import Selector

_SHOWN = ("max_tokens", "temperature", "top_p")
_RELEASED_NAMES = {"EffectsRunnable": "StepsRunnable"}
"""Stored keys hold the names that pactgraph's private classes had when they were released."""


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=_plain, skipkeys=True).encode()).hexdigest()[:16]


def code_digest(function: Any) -> str:
    """It changes with the function's code, that of the user's functions that it names, and their constants."""
    return digest(_code(function, set()))


def _code(value: Any, seen: set[int]) -> Any:
    if value is None or isinstance(value, str | bytes | int | float | re.Pattern):
        return repr(value)
    if id(value) in seen:
        return None
    seen.add(id(value))
    if isinstance(value, set | frozenset):
        return sorted(json.dumps(_code(each, seen)) for each in value)
    if isinstance(value, BaseChatModel):
        return model_settings(value)
    return [_code(part, seen) for part in _parts(value)]


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, list | tuple | dict):
        return [*value, *value.values()] if isinstance(value, dict) else value
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if inspect.isfunction(value) and "site-packages" not in value.__code__.co_filename:
        named = inspect.getclosurevars(value)
        return (
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            *named.nonlocals.values(),
            *named.globals.values(),
        )
    if inspect.isfunction(call := inspect.getattr_static(type(value), "__call__", None)):
        return call, *getattr(value, "__dict__", {}).values()
    return [getattr(value, "__qualname__", type(value).__qualname__)]


def model_settings(model: BaseChatModel) -> dict[str, Any]:
    """Its address is left out, so that an eval can resume on a server that has moved."""
    others = {name: value for name, value in identifying_params(model).items() if name not in ("base_url", *_SHOWN)}
    if is_small(model) != is_small_by_name(model):
        others["small"] = is_small(model)
    return {
        "model": model_name(model),
        "provider": provider(model),
        **{name: value if isinstance(value := getattr(model, name, None), int | float) else None for name in _SHOWN},
        "other_model_settings": digest([sorted(others.items()), getattr(model, "serve_args", ())]),
    }


def _is_set(value: Any) -> bool:
    return bool(value) if isinstance(value, str | tuple) else value is not None


def _plain(value: Any) -> Any:
    """The parts of an object that decide what a team does, with no memory addresses."""
    if isinstance(value, Team):
        graph = value.source
        return [
            graph._arrangement and [graph._arrangement.template, graph._arrangement.settings.get("early_stop")],
            [graph.model, graph.protocol, graph.history, graph.turns, graph.budget],
            {name: graph._members.get(name) or node.runnable for name, node in graph.nodes.items()},
            sorted(all_edges(graph)),
            [
                [branch.path, list((branch.ends or {}).values())]
                for b in graph.branches.values()
                for branch in b.values()
            ],
            [list(protocols.items()) for protocols in (graph._edge_protocols, graph._branch_protocols)],
            *([graph.selector] if graph.selector else []),
            *(["lean", graph._arrangement.settings.get("check")] if graph._lean and graph._arrangement else []),
            *(["max_cost", graph.max_cost] if graph.max_cost else []),
            *(["keep_going"] if graph.keep_going else []),
            *([] if graph._arrangement or graph.rules == TeamRules() else [vars(graph.rules)]),
        ]
    if isinstance(value, BaseChatModel):
        return model_settings(value)
    if isinstance(value, Document):
        return value.content()
    if isinstance(value, Selector):
        return [
            value.policy.rules,
            value.policy.message_tokens,
            value.allow_raw,
            value.stronger,
            value.kind,
            value.features,
        ]
    if isinstance(value, Agent | EdgeProtocol):
        # Without what is unset, so that a release can add a setting.
        return [type(value), sorted((name, held) for name, held in vars(value).items() if _is_set(held))]
    if function := getattr(value, "func", None) or getattr(value, "afunc", None) or getattr(value, "coroutine", None):
        return function
    if inspect.isclass(value) or inspect.isroutine(value):
        if (getattr(value, "__module__", None) or "").startswith("pactgraph."):
            # What pactgraph's own code does is in the prompts' version. Its source changes with every release.
            return value.__qualname__
        try:
            return inspect.getsource(value)
        except (OSError, TypeError):
            return getattr(value, "__qualname__", "")
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    name = type(value).__qualname__
    return dict(value) if isinstance(value, BaseModel) else _RELEASED_NAMES.get(name, name)
