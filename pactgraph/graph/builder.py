"""A LangGraph `StateGraph` whose edges take a protocol."""

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableLambda
from langgraph.types import Checkpointer

from pactgraph._langgraph.agent_graph import is_agent_graph
from pactgraph.agent import Agent, GraphAgent, check_name, check_positive
from pactgraph.channel import History
from pactgraph.errors import InputError
from pactgraph.graph import state
from pactgraph.graph.compile import compile_team
from pactgraph.graph.team import GraphDefinition, Team
from pactgraph.models import load_model
from pactgraph.models.prices.parsing import Pricing, check_amount, prices_by_model
from pactgraph.protocols import as_protocol
from pactgraph.protocols.base import EdgeProtocol
from pactgraph.protocols.history import check_history
from pactgraph.protocols.rules import TeamRules
from pactgraph.selector.selector import SelectorLike, as_selector

DEFAULT_TURNS = 50


class PactGraph(GraphDefinition):
    """A team of any shape: a LangGraph `StateGraph` whose nodes are agents, functions or other teams.

    Args:
        state_schema: Your own state keys, as a TypedDict, a pydantic model or a dataclass. The team's are added.
        context_schema: As in LangGraph.
        model: For the agents that have none: a LangChain chat model, or a string as for `load_model`.
        protocol: What crosses the edges that name no protocol of their own.
        history: Which messages an agent reads, unless it says otherwise: `all`, `last`, `round` or `inbox`.
        turns: The most turns that a question may take. Those taken in parallel count as one.
        budget: The run stops when the next call would take it past this many tokens.
        selector: A `Selector`, a `Policy` or a policy's file, to decide turn by turn how each edge is used.
        rules: Who may answer, what ends the run, and how the answer is chosen.
        keep_going: Whether to go on without an agent or a nested team that fails. `channel.failures` then names it.
        max_cost: The most that a question may cost, in dollars. Enough is kept back for an answer.
        prices: `Prices` for all models, or a mapping from model names to them, in place of the published ones.

    Example:
        >>> from langgraph.graph import START
        >>> from pactgraph import Agent, PactGraph, ScriptedModel
        >>> graph = PactGraph(model=ScriptedModel("Final Answer: 391"), protocol="conclusion")
        >>> graph = graph.add_node(Agent("solver")).add_edge(START, "solver")
        >>> graph.compile().invoke({"question": "What is 17 * 23?"})["answer"]
        '391'
    """

    def __init__(
        self,
        state_schema: type[Any] | None = None,
        context_schema: type[Any] | None = None,
        *,
        model: BaseChatModel | str | None = None,
        protocol: EdgeProtocol | str = "pact",
        history: History = "all",
        turns: int = DEFAULT_TURNS,
        budget: int | None = None,
        selector: SelectorLike | None = None,
        rules: TeamRules | None = None,
        keep_going: bool = False,
        max_cost: float | None = None,
        prices: Pricing | None = None,
    ) -> None:
        merged, inputs = state.schemas(state_schema)
        super().__init__(merged, context_schema, input_schema=inputs)
        self.model = None if model is None else load_model(model)
        self.protocol = as_protocol(protocol)
        self.history = check_history(history)
        self.turns = check_positive("turns", turns)
        self.budget = None if budget is None else check_positive("budget", budget)
        self.max_cost = None if max_cost is None else check_amount(max_cost)
        self.prices = None if prices is None else prices_by_model(prices)
        self.selector = as_selector(selector)
        self.rules = rules or TeamRules()
        self.keep_going = keep_going
        self._deals_documents = not state.owns_documents(state_schema)
        self._members, self._reply_formats, self._edge_protocols, self._branch_protocols = {}, {}, {}, {}

    def add_node(self, node: Any, action: Any = None, **options: Any) -> Self:
        """Add an `Agent`, a compiled team or a function, under its own name or as `add_node(name, node)`."""
        member = action if isinstance(node, str) else node
        if isinstance(member, PactGraph):
            member = member.compile()
        name = check_name(node if isinstance(node, str) else name_of(member))
        if name in self.nodes:
            raise InputError(f"Two nodes are named {name!r}. Give each agent its own name.")
        if is_agent_graph(member):
            member = GraphAgent(name, member)
        if isinstance(member, Agent | Team):
            self._members[name] = member
            member = RunnableLambda(_not_compiled)
        elif not (callable(member) or isinstance(member, Runnable)):
            raise InputError(f"A node is an Agent, a team or a function, not {member!r:.60}.")
        return super().add_node(name, member, **options)

    def add_sequence(self, nodes: Sequence[Any]) -> Self:
        """As in LangGraph. Agents and teams go under their own names."""
        return super().add_sequence([node if isinstance(node, tuple) else (name_of(node), node) for node in nodes])

    def add_edge(self, start_key: str | list[str], end_key: str, *, protocol: EdgeProtocol | str | None = None) -> Self:
        """As in LangGraph. `protocol` is what crosses this edge, in place of the graph's default."""
        if protocol is not None:
            for sender in [start_key] if isinstance(start_key, str) else start_key:
                self._edge_protocols[sender, end_key] = as_protocol(protocol)
        return super().add_edge(start_key, end_key)

    def add_conditional_edges(
        self,
        source: str,
        path: Callable[..., Any] | Runnable[Any, Any],
        path_map: dict[Any, str] | dict[Hashable, str] | list[str] | None = None,
        *,
        protocol: EdgeProtocol | str | None = None,
    ) -> Self:
        """As in LangGraph. `protocol` is what crosses these edges, in place of the graph's default."""
        chosen = None if protocol is None else as_protocol(protocol)
        super().add_conditional_edges(source, path, path_map)
        if chosen:
            self._branch_protocols[source, next(reversed(self.branches[source]))] = chosen
        return self

    def compile(self, checkpointer: Checkpointer = None, **options: Any) -> Team:
        """Check the graph and return it ready to run. The options are LangGraph's."""
        self.compiled = True
        # A copy, so that changing this graph's settings later leaves the compiled team as it is.
        return compile_team(copy.copy(self), checkpointer, options)


def copy_of(team: Team | PactGraph) -> PactGraph:
    """The graph behind a team, to compile again with other settings."""
    return cast(PactGraph, copy.copy(team.source if isinstance(team, Team) else team))


def name_of(member: Any) -> str:
    if isinstance(member, Agent | Runnable):
        return "agent" if member.name == "LangGraph" else member.name or type(member).__name__
    return getattr(member, "__name__", type(member).__name__)


def _not_compiled(_: Any) -> None:
    raise InputError("An agent runs only inside a compiled PactGraph.")
