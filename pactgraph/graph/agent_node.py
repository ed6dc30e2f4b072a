"""Choose the loop that an agent's turns run: pactgraph's own, or a LangChain agent's graph."""

from collections.abc import Callable
from functools import partial

from pactgraph._langgraph.agent_graph import fitted
from pactgraph.agent import Agent, GraphAgent
from pactgraph.errors import missing_extra
from pactgraph.turns.client import ModelClient
from pactgraph.turns.context import TurnContext
from pactgraph.turns.graph_loop import GraphLoop
from pactgraph.turns.loop import AgentLoop, LoopRewriter, ModelLoop
from pactgraph.turns.tools import Toolbox, call_in_graph
from pactgraph.turns.window import Window


def loop_for(agent: Agent, client: Callable[[], ModelClient]) -> Callable[[TurnContext, Window], AgentLoop]:
    """`client` is not called for a LangChain agent, which has a model of its own."""
    if isinstance(agent, GraphAgent):
        return partial(GraphLoop, fitted(agent.graph, call_in_graph), False)
    layers = agent.middleware
    if len(layers) <= 1 and all(isinstance(layer, LoopRewriter) for layer in layers):
        toolbox = Toolbox(agent.name, agent.tools) if agent.tools else None
        return partial(ModelLoop, client(), toolbox, layers[0] if layers else None)
    try:
        from pactgraph.turns.middleware import agent_graph
    except ImportError:
        raise missing_extra("Middleware", "langchain") from None
    return partial(GraphLoop, fitted(agent_graph(client(), agent.tools, layers), call_in_graph), True)
