"""An agent with LangChain middleware: its loop is `create_agent`'s, so that every hook runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import SystemMessage
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.pregel import Pregel

from pactgraph.models.hosted import mark_stable
from pactgraph.turns.client import ModelClient, Request
from pactgraph.turns.graph_loop import REQUEST


def agent_graph(
    client: ModelClient, tools: Sequence[BaseTool | dict[str, Any]], middleware: Sequence[Any]
) -> Pregel[Any, Any, Any, Any]:
    return create_agent(client.model, tools, middleware=[PactInstructions(), *middleware, PactSettings(client)])


class _Adjusting(AgentMiddleware[Any, Any, Any]):
    def adjust(self, call: ModelRequest[Any], request: Request) -> ModelRequest[Any]:
        raise NotImplementedError

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return handler(self.adjust(request, get_config()["configurable"][REQUEST]))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return await self.wrap_model_call(request, handler)


class PactInstructions(_Adjusting):
    """Outermost: the user's middleware sees the system prompt."""

    def adjust(self, call: ModelRequest[Any], request: Request) -> ModelRequest[Any]:
        return call.override(system_message=SystemMessage(request.messages[0].text))


class PactSettings(_Adjusting):
    """Innermost: the form, the thinking mode and caching, for whichever model the middleware chose."""

    def __init__(self, client: ModelClient) -> None:
        self.client = client

    def adjust(self, call: ModelRequest[Any], request: Request) -> ModelRequest[Any]:
        call = call.override(tools=[]) if request.closing else call
        client = self.client if call.model is self.client.model else ModelClient(call.model)
        options = client.options(replace(request, tools=[{}] * len(call.tools)))
        # Middleware that sets breakpoints of its own is left to it: Anthropic takes only four.
        if "cache_control" in options and "cache_control" not in call.model_settings:
            call = _with_breakpoint(call, request)
        return call.override(model_settings={**options, **call.model_settings})


def _with_breakpoint(call: ModelRequest[Any], request: Request) -> ModelRequest[Any]:
    if not (call.system_message and call.messages and isinstance(call.system_message.content, str)):
        return call
    # Other middleware may have rewritten or dropped the documents.
    first, documents = call.messages[0], request.messages[1].text[: request.stable]
    intact = first.type == "human" and isinstance(first.content, str) and first.content.startswith(documents)
    marked: list[Any] = mark_stable([call.system_message, *call.messages], request.stable if intact else 0)
    return call.override(system_message=marked[0], messages=marked[1:])
