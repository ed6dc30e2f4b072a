"""An agent with LangChain middleware: its loop is `create_agent`'s, so that every hook runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.pregel import Pregel

from pactgraph.base.effects import Blocking, Effects, arun, run
from pactgraph.models.finish import is_cut_off
from pactgraph.models.hosted import mark_stable
from pactgraph.turns.budget import BudgetSpent, Reservation
from pactgraph.turns.client import ModelClient, Request
from pactgraph.turns.graph_loop import REQUEST
from pactgraph.turns.quote import ASSUMED_CAP
from pactgraph.turns.tools import WORK, ToolWork
from pactgraph.turns.usage_callback import reserved_already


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
    """Innermost: the form, the thinking mode, caching and the cap, for whichever model the middleware chose."""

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

        def attempt(model: BaseChatModel, capped: dict[str, Any]) -> Effects[Any]:
            settings = {**options, **call.model_settings, **capped}
            sent = call.override(model=model, messages=messages, model_settings=settings)
            return (yield Blocking(lambda: handler(sent), lambda: handler(sent)))

        work: ToolWork = get_config()["configurable"][WORK]
        budget = work.context.run.budget
        reserved, cap = (yield from _reserve(client, call, request, work)) if budget.caps else (Reservation(), None)
        token = reserved_already.set(True)
        try:
            response = yield from client.dialect.call(attempt, thinking=request.thinking, cap=cap)
        finally:
            reserved_already.reset(token)
            # The callback has counted what it used.
            budget.settle(reserved, None)
        work.out_of_budget |= cap is not None and cap < _own_cap(client, call) and is_cut_off(response.result[0])
        client.check_thinking(request, response.result[0])
        return response


def _own_cap(client: ModelClient, call: ModelRequest[Any]) -> int:
    return call.model_settings.get(client.dialect.cap_field or "") or client.dialect.cap or ASSUMED_CAP


def _reserve(
    client: ModelClient, call: ModelRequest[Any], asked: Request, work: ToolWork
) -> Effects[tuple[Reservation, int]]:
    """For the request as the user's middleware left it."""
    messages = [*filter(None, [call.system_message]), *call.messages]
    request = replace(asked, messages=messages, tools=[*map(convert_to_openai_tool, call.tools)])
    try:
        reserved, _ = yield from client.reserve(request, work.context.caller, _own_cap(client, call))
    except BudgetSpent:
        work.refused = True
        raise
    return reserved, reserved.reply


def _with_breakpoint(call: ModelRequest[Any], request: Request) -> ModelRequest[Any]:
    if not (call.system_message and call.messages and isinstance(call.system_message.content, str)):
        return call
    # Other middleware may have rewritten or dropped the documents.
    first, documents = call.messages[0], request.messages[1].text[: request.stable]
    intact = first.type == "human" and isinstance(first.content, str) and first.content.startswith(documents)
    marked: list[Any] = mark_stable([call.system_message, *call.messages], request.stable if intact else 0)
    return call.override(system_message=marked[0], messages=marked[1:])
