"""The rewrite as LangChain middleware. It changes what the model is sent, and never the agent's state."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage

from pactgraph.compaction.messages import rewritten
from pactgraph.compaction.rewrite import KEEP, Mode, RewriteRule
from pactgraph.turns.loop import LoopRewriter

if TYPE_CHECKING:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest

    _Middleware = AgentMiddleware[Any, Any, Any]
else:
    try:
        from langchain.agents.middleware import AgentMiddleware as _Middleware
    except ImportError:
        # An `Agent` runs it in its own loop, which needs no more than langchain-core.
        _Middleware = object


class HistoryMiddleware(LoopRewriter, _Middleware):
    """Applies `rewrite_history` before each model call of a `create_agent` graph or an `Agent`."""

    def __init__(self, *, mode: Mode = "fold", keep: int = KEEP, keep_tools: Sequence[str] = ()) -> None:
        self._rule = RewriteRule(mode, keep, keep_tools)

    def rewrite(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        return rewritten(messages, self._rule)

    def wrap_model_call(self, request: "ModelRequest[Any]", handler: Callable[..., Any]) -> Any:
        system = [request.system_message] if request.system_message else []
        messages: list[Any] = self.rewrite([*system, *request.messages])
        if len(messages) > len(request.messages):
            request = request.override(system_message=messages.pop(0))
        return handler(request.override(messages=messages))

    async def awrap_model_call(self, request: "ModelRequest[Any]", handler: Callable[..., Any]) -> Any:
        return await self.wrap_model_call(request, handler)
