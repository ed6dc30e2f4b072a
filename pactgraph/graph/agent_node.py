"""Choose how an agent's turns run: in pactgraph's own loop or a LangChain agent's graph, and how it reads."""

from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel

from pactgraph._langgraph.agent_graph import fitted, graph_tools
from pactgraph.agent import Agent, GraphAgent
from pactgraph.errors import missing_extra
from pactgraph.graph.team import GraphDefinition
from pactgraph.protocols.base import EdgeProtocol
from pactgraph.protocols.numbered import Numbered
from pactgraph.turns.client import ModelClient
from pactgraph.turns.context import TurnContext
from pactgraph.turns.graph_loop import GraphLoop
from pactgraph.turns.graph_tools import GraphTools, call_in_graph, generate_in_graph
from pactgraph.turns.inquiry import Inquiry
from pactgraph.turns.lookup import ReadingSpec
from pactgraph.turns.loop import AgentLoop, ModelLoop
from pactgraph.turns.rewriter import LoopRewriter
from pactgraph.turns.tools import Toolbox
from pactgraph.turns.window import Window


def loop_for(agent: Agent, client: Callable[[], ModelClient]) -> Callable[[TurnContext, Window], AgentLoop]:
    """`client` is not called for a LangChain agent, which has a model of its own."""
    if isinstance(agent, GraphAgent):
        return _graph_loop(agent, agent.graph, takes_system=False)
    layers = agent.middleware
    if len(layers) <= 1 and all(isinstance(layer, LoopRewriter) for layer in layers):
        toolbox = Toolbox(agent, layers[0].tools if layers else ()) if agent.tools or agent.provider_tools else None
        return partial(ModelLoop, client(), toolbox, layers[0] if layers else None)
    try:
        from pactgraph.turns.middleware import agent_graph
    except ImportError:
        raise missing_extra("Middleware", "langchain") from None
    return _graph_loop(agent, agent_graph(client(), [*agent.tools, *agent.provider_tools], layers), takes_system=True)


def _graph_loop(agent: Agent, graph: Any, *, takes_system: bool) -> Callable[[TurnContext, Window], AgentLoop]:
    tools = GraphTools(graph_tools(graph), agent.max_tool_result)
    return partial(GraphLoop, fitted(graph, call_in_graph, generate_in_graph), tools, takes_system)


def inquiry_for(
    agent: Agent,
    protocol: EdgeProtocol,
    graph: GraphDefinition,
    client_for: Callable[[BaseChatModel | None], ModelClient],
) -> Callable[[TurnContext], Inquiry] | None:
    if not (agent.reading_budget or graph._lean or isinstance(protocol, Numbered)):
        return None
    model = agent.model or graph.model
    reading = (
        ReadingSpec(agent, client_for(model), client_for(agent.reader_model or model)) if agent.reading_budget else None
    )
    return partial(Inquiry, agent, reading, "state" in protocol._asked_fields and not agent.result_type)
