"""Setting A: agents with private evidence speak in rotation until one can answer."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.constants import END, START
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer

from pactgraph._langgraph.runtime import read_state
from pactgraph.base.effects import inline
from pactgraph.channel import Channel, History
from pactgraph.errors import InputError
from pactgraph.graph.team import Team
from pactgraph.models.prices.parsing import Pricing
from pactgraph.protocols.base import Answering, EdgeProtocol
from pactgraph.protocols.rules import TeamRules
from pactgraph.selector.selector import SelectorLike
from pactgraph.templates import lean_dialogue
from pactgraph.templates.common import Member, listed, start_graph


def dialogue(
    agents: Sequence[Member],
    *,
    model: BaseChatModel | str | None = None,
    protocol: EdgeProtocol | str = "pact",
    history: History = "all",
    turns: int | None = None,
    early_stop: bool = True,
    budget: int | None = None,
    selector: SelectorLike | None = None,
    checkpointer: Checkpointer = None,
    name: str = "dialogue",
    keep_going: bool = False,
    store: BaseStore | None = None,
    context_schema: type[Any] | None = None,
    lean: bool = False,
    max_cost: float | None = None,
    prices: Pricing | None = None,
) -> Team:
    """Let the agents speak in rotation until one answers.

    Args:
        agents: Agents, functions or teams, in the order in which they speak.
        model: For the agents that have none: a LangChain chat model, or a string as for `load_model`.
        protocol: What crosses each edge: a protocol's name, or an `EdgeProtocol`.
        history: Which messages an agent reads: `all`, `last`, `round` or `inbox`.
        turns: Two for each agent by default. The last turn must answer.
        early_stop: Whether an agent may answer sooner, once a teammate and all who hold documents have spoken.
        budget: The most tokens that a question may take.
        selector: A `Selector`, a `Policy` or a policy's file, to decide how each edge is used.
        checkpointer: A LangGraph checkpointer.
        name: The team's name in traces, and in a team that holds it.
        keep_going: Whether to go on without an agent or a nested team that fails. `channel.failures` then names it.
        store: A LangGraph store, for tools and functions.
        context_schema: The type of the `context` that a run is given, as in LangGraph.
        lean: Whether the agent with the best match opens, and only those who are needed speak. `turns` is then four
            for each agent by default.
        max_cost: The most that a question may cost, in dollars. Enough is kept back for an answer.
        prices: `Prices` for all models, or a mapping from model names to them, in place of the published ones.

    Example:
        >>> from pactgraph import Agent, ScriptedModel, dialogue
        >>> a, b = Agent("a", documents="Greywater built the Tern."), Agent("b", documents="Greywater is in Bergen.")
        >>> model = ScriptedModel({"a": "Greywater built it.", "b": "Final Answer: Bergen"})
        >>> out = dialogue([a, b], model=model, protocol="conclusion").invoke({"question": "Where was the Tern built?"})
        >>> out["answer"], out["channel"].turns_taken
        ('Bergen', 2)
    """
    turns = (lean_dialogue.TURNS_EACH if lean else 2) * len(listed(agents)) if turns is None else turns
    graph, names = start_graph(
        "dialogue",
        agents,
        model=model,
        protocol=protocol,
        history=history,
        turns=turns,
        budget=budget,
        max_cost=max_cost,
        prices=prices,
        selector=selector,
        keep_going=keep_going,
        store=store,
        context_schema=context_schema,
        lean=lean,
        early_stop=early_stop,
    )
    if lean:
        if not early_stop:
            raise InputError("A lean dialogue stops as soon as it can, so it cannot go without the early stop.")
        lean_dialogue.wire(graph, names)
        return graph.compile(checkpointer, name=name, store=store)

    def may_answer(agent: str, channel: Channel, holders: frozenset[str]) -> Answering:
        heard = channel.speakers - {agent}
        return "may" if early_stop and (heard or len(names) == 1) and holders - {agent} <= heard else "no"

    graph.rules = TeamRules(may_answer=may_answer, answer_ends_run=True)
    graph._routes_on_output = True
    graph.add_edge(START, names[0])
    for sender, receiver in zip(names, [*names[1:], names[0]], strict=True):
        graph.add_conditional_edges(sender, inline("answered", partial(_onward, receiver)), [receiver, END])
    return graph.compile(checkpointer, name=name, store=store)


def _onward(receiver: str, output: Any, config: RunnableConfig) -> str:
    if isinstance(output, dict) and isinstance(write := output.get("channel"), dict):
        answered = any(message.get("answer") for message in write.get("messages", ()))
    else:
        channel: Channel = read_state(config, "channel", fresh=True)["channel"]
        answered = bool(channel.turns_taken) and any(message.answer for message in channel.turns[-1].messages)
    return END if answered else receiver
