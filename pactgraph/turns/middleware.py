"""An agent with LangChain middleware: its loop is `create_agent`'s, so that every hook runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.pregel import Pregel

from pactgraph.base.effects import Blocking, Effects, arun, run
from pactgraph.models.hosted import mark_stable
from pactgraph.turns.client import ModelClient, Request
from pactgraph.turns.graph_loop import REQUEST


def agent_graph(
    client: ModelClient, tools: Sequence[BaseTool | dict[str, Any]], middleware: Sequence[Any]
) -> Pregel[Any, Any, Any, Any]:
    return create_agent(client.model, tools, middleware=[PactInstructions(), *middleware, PactSettings(client)])


class PactInstructions(AgentMiddleware[Any, Any, Any]):
    """Outermost: the user's middleware sees the system prompt."""

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        system = get_config()["configurable"][REQUEST].messages[0]
        return handler(request.override(system_message=SystemMessage(system.text)))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return await self.wrap_model_call(request, handler)


class PactSettings(AgentMiddleware[Any, Any, Any]):
    """Innermost: the form, the thinking mode and caching, for whichever model the middleware chose."""

    def __init__(self, client: ModelClient) -> None:
        self.client = client

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return run(self._call(request, handler))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return await arun(self._call(request, handler))

    def _call(self, call: ModelRequest[Any], handler: Callable[..., Any]) -> Effects[Any]:
        request: Request = get_config()["configurable"][REQUEST]
        call = call.override(tools=[]) if request.closing else call
        client = self.client if call.model is self.client.model else ModelClient(call.model)
        options = client.options(replace(request, tools=[{}] * len(call.tools)))
        # Middleware that sets breakpoints of its own is left to it: Anthropic takes only four.
        if "cache_control" in options and "cache_control" not in call.model_settings:
            call = _with_breakpoint(call, request)
        messages: list[Any] = client.dialect.written(call.messages)

        def attempt(model: BaseChatModel, _: Any) -> Effects[Any]:
            sent = call.override(model=model, messages=messages, model_settings={**options, **call.model_settings})
            return (yield Blocking(lambda: handler(sent), lambda: handler(sent)))

        response = yield from client.dialect.call(attempt, thinking=request.thinking)
        client.check_thinking(request, response.result[0])
        return response


def _with_breakpoint(call: ModelRequest[Any], request: Request) -> ModelRequest[Any]:
    if not (call.system_message and call.messages and isinstance(call.system_message.content, str)):
        return call
    # Other middleware may have rewritten or dropped the documents.
    first, documents = call.messages[0], request.messages[1].text[: request.stable]
    intact = first.type == "human" and isinstance(first.content, str) and first.content.startswith(documents)
    marked: list[Any] = mark_stable([call.system_message, *call.messages], request.stable if intact else 0)
    return call.override(system_message=marked[0], messages=marked[1:])
