"""An agent with LangChain middleware: its loop is `create_agent`'s, so that every hook works as documented."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import SystemMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel

from pactgraph import steps
from pactgraph.steps import Blocking, Steps
from pactgraph.turns.graph_thinking import REQUEST
from pactgraph.turns.speaker import Request, Speaker
from pactgraph.turns.tool_loop import tool_error


def agent_graph(speaker: Speaker, tools: Sequence[BaseTool], middleware: Sequence[Any]) -> Pregel[Any, Any, Any, Any]:
    return create_agent(speaker.model, tools, middleware=[PactInstructions(), *middleware, PactSettings(speaker)])


class _Adjusting(AgentMiddleware[Any, Any, Any]):
    def adjust(self, call: ModelRequest[Any], request: Request) -> ModelRequest[Any]:
        raise NotImplementedError

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return handler(self.adjust(request, get_config()["configurable"][REQUEST]))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return await self.wrap_model_call(request, handler)


class PactInstructions(_Adjusting):
    """Outermost: the user's middleware sees the system prompt, and a tool's exception before the agent is told."""

    def adjust(self, call: ModelRequest[Any], request: Request) -> ModelRequest[Any]:
        return call.override(system_message=SystemMessage(request.messages[0].text))

    def wrap_tool_call(self, request: Any, handler: Callable[..., Any]) -> Any:
        return steps.run(_surviving(request, handler))

    async def awrap_tool_call(self, request: Any, handler: Callable[..., Any]) -> Any:
        return await steps.arun(_surviving(request, handler))


class PactSettings(_Adjusting):
    """Innermost: the form, the thinking mode and caching, for whichever model the middleware chose."""

    def __init__(self, speaker: Speaker) -> None:
        self.speaker = speaker

    def adjust(self, call: ModelRequest[Any], request: Request) -> ModelRequest[Any]:
        call = call.override(tools=[]) if request.closing else call
        speaker = self.speaker if call.model is self.speaker.model else Speaker(call.model)
        options = speaker.options(replace(request, tools=[{}] * len(call.tools)))
        return call.override(model_settings={**options, **call.model_settings})


def _surviving(request: Any, handler: Callable[..., Any]) -> Steps[Any]:
    try:
        return (yield Blocking(lambda: handler(request), lambda: handler(request)))
    except GraphBubbleUp:
        raise
    except Exception as error:
        call = request.tool_call
        return ToolMessage(tool_error(error), tool_call_id=call["id"], name=call["name"], status="error")
