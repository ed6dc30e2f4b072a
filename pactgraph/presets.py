"""`lean`, and the papers' methods. Those share the same roles, so that only the way of talking differs."""

from typing import Any, Literal, NamedTuple

from langchain_core.language_models import BaseChatModel
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer

from pactgraph.agent import Agent
from pactgraph.channel import History
from pactgraph.document import as_documents, deal
from pactgraph.errors import InputError
from pactgraph.graph.team import Team
from pactgraph.models import load_model
from pactgraph.models.prices.parsing import Pricing
from pactgraph.models.small import is_small
from pactgraph.protocols.aids import SHORT_ANSWERS
from pactgraph.protocols.base import EdgeProtocol
from pactgraph.selector.selector import SelectorLike
from pactgraph.templates.loading import arrange


class Preset(NamedTuple):
    template: str | None
    """None is `dialogue` with documents, and `pipeline` without."""
    protocol: str
    history: History


PRESETS = {
    "pact": Preset(None, "pact", "all"),
    "textmas": Preset(None, "full", "all"),
    "coa": Preset(None, "conclusion", "last"),
    "debate": Preset("debate", "conclusion", "round"),
    "lean": Preset(None, "numbered", "all"),
}

_PARTNER = "You each hold different documents, and the question may need facts from both. Share what helps."
_DEBATER = "Work out the answer. Weigh the others' answers, and change yours only if theirs are better."
_VOTED_ON = "Equal final answers count as one in a vote, so give your reasons before yours, and not in it."
_WORKER = "Do the task that you are given, from your documents if you have any."
ROLES = {
    "dialogue": {"a": _PARTNER, "b": _PARTNER},
    "pipeline": {
        "planner": "Write a short plan, step by step, for answering the question. Do not answer it.",
        "critic": "Check the plan. Restate it briefly, and say what is wrong or missing.",
        "refiner": "Write a better plan that meets the criticism. Do not answer the question.",
        "solver": "Solve the problem. Use the plan, but it may be wrong.",
    },
    "debate": dict.fromkeys("abcd", _DEBATER),
    "supervisor": {"lead": "Have your workers find what the question needs.", "a": _WORKER, "b": _WORKER},
}
_LEAN_ROLES = {
    "dialogue": dict.fromkeys("ab", ""),
    "pipeline": {
        "solver": "",
        "critic": "Say what is wrong or missing in the first answer.",
        "refiner": "Give a better answer that meets the criticism.",
    },
    "debate": dict.fromkeys("abcd", "Change your answer only if another's is better."),
    "supervisor": ROLES["supervisor"],
}
"""Short, as they are paid for on every call."""
_ANSWERERS = {"dialogue": ("a", "b"), "pipeline": ("solver",), "debate": tuple("abcd"), "supervisor": ("lead",)}


def for_answering(instructions: str, model: BaseChatModel | str | None) -> str:
    """The instructions of a role that answers. A tiny model rambles unless it is told to be brief."""
    if is_small(load_model(model)):
        return f"{instructions} {SHORT_ANSWERS}"
    return f"{instructions} {_VOTED_ON}" if instructions == _DEBATER else instructions


def preset(
    name: str,
    *,
    documents: Any = (),
    model: BaseChatModel | str | None = None,
    template: str | None = None,
    protocol: EdgeProtocol | str | None = None,
    history: History | None = None,
    turns: int | None = None,
    early_stop: bool = True,
    budget: int | None = None,
    selector: SelectorLike | None = None,
    checkpointer: Checkpointer = None,
    keep_going: bool = False,
    store: BaseStore | None = None,
    context_schema: type[Any] | None = None,
    reading_budget: int | Literal["auto"] | None = None,
    reader_model: BaseChatModel | str | None = None,
    pooled: bool | None = None,
    max_cost: float | None = None,
    prices: Pricing | None = None,
) -> Team:
    """The team for `lean`, `pact`, `textmas`, `coa` or `debate`, with `documents` given to its agents.

    Args:
        name: The method. It sets the agents' roles, and the defaults of `template`, `protocol` and `history`.
        documents: Texts, paths, (title, text) pairs or `Document`s.
        model: A LangChain chat model, or a string as for `load_model`.
        template: `dialogue`, `pipeline`, `debate`, `supervisor`, or your own as `file.py:name`.
        protocol: What crosses each edge.
        history: Which messages an agent reads.
        turns: The most turns that a question may take.
        early_stop: Whether a dialogue may end before its last turn.
        budget: The most tokens that a question may take.
        selector: A `Selector`, a `Policy` or a policy's file.
        checkpointer: A LangGraph checkpointer.
        keep_going: Whether to go on without an agent or a nested team that fails. `channel.failures` then names it.
        store: A LangGraph store, for tools and functions.
        context_schema: The type of the `context` that a run is given, as in LangGraph.
        reading_budget: Each agent's, as for `Agent`. `lean` has `"auto"` by default, and the others read everything.
        reader_model: The model that goes through documents too large for one prompt.
        pooled: Whether each agent holds all of the documents, as in `lean`, and not a share of them in private.
        max_cost: The most that a question may cost, in dollars. Enough is kept back for an answer.
        prices: `Prices` for all models, or a mapping from model names to them, in place of the published ones.

    Example:
        >>> from pactgraph import ScriptedModel, preset
        >>> team = preset("coa", model=ScriptedModel("Final Answer: 391"))
        >>> [message.sender for message in team.invoke({"question": "What is 17 * 23?"})["channel"].messages]
        ['planner', 'critic', 'refiner', 'solver']
    """
    if name not in PRESETS:
        raise InputError(f"Unknown preset {name!r}. Choose one of: {', '.join(PRESETS)}.")
    row, held = PRESETS[name], as_documents(documents)
    usual = row.template or ("dialogue" if held else "pipeline")
    template = template or usual
    cast = template if template in ROLES else usual
    lean = name == "lean"
    pooled = lean if pooled is None else pooled
    if lean:
        # With nothing to keep the documents apart, a second speaker would have nothing to add.
        roles = {"reader": ""} if pooled and cast == "dialogue" else _LEAN_ROLES[cast]
    else:
        roles = ROLES[cast] | {role: for_answering(ROLES[cast][role], model) for role in _ANSWERERS[cast]}
    holders = [role for role in roles if role != "lead"]
    hands = dict.fromkeys(holders, held) if pooled else deal(held, holders)
    reading = {
        "reading_budget": "auto" if lean and reading_budget is None else reading_budget,
        "reader_model": reader_model,
    }
    return arrange(
        template,
        [Agent(role, instructions, documents=hands.get(role, ()), **reading) for role, instructions in roles.items()],  # type: ignore[arg-type]
        lean=lean or None,
        model=model,
        protocol=protocol or row.protocol,
        history=history or row.history,
        turns=turns,
        early_stop=early_stop,
        budget=budget,
        max_cost=max_cost,
        prices=prices,
        selector=selector,
        checkpointer=checkpointer,
        name=name,
        keep_going=keep_going or None,
        store=store,
        context_schema=context_schema,
    )
