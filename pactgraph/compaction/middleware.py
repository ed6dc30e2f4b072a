"""The rewrite as LangChain middleware. It changes what the model is sent, and never the agent's state."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from pactgraph._langgraph.models import traced_provider
from pactgraph._langgraph.runtime import ambient_config
from pactgraph.compaction.cache import CachePrices
from pactgraph.compaction.marks import ANTHROPICS
from pactgraph.compaction.messages import rewritten
from pactgraph.compaction.recall import recall_tool
from pactgraph.compaction.rewrite import KEEP, Mode, RewriteRule
from pactgraph.compaction.transcript import Message
from pactgraph.errors import InputError
from pactgraph.models.hosted import CACHE, caches_on_request
from pactgraph.models.prices.table import HostedModel
from pactgraph.models.usage import model_name, url_in
from pactgraph.turns.graph_loop import REQUEST
from pactgraph.turns.rewriter import LoopRewriter

if TYPE_CHECKING:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest

    _Middleware = AgentMiddleware[Any, Any, Any]
else:
    try:
        from langchain.agents.middleware import AgentMiddleware as _Middleware
    except ImportError:
        # An `Agent` runs it in its own loop, which needs no more than langchain-core.
        _Middleware = object


_PACTGRAPHS_MARKS = {ANTHROPICS: CACHE, "system": [{ANTHROPICS: CACHE}]}
"""What an `Agent` adds after its middleware has run: a mark after its documents, and one at the end."""


class HistoryMiddleware(LoopRewriter, _Middleware):
    """Applies `rewrite_history` before each model call of a `create_agent` graph or an `Agent`.

    Folds are timed for the cache of the model that is called.

    Args:
        mode: "fold" turns old turns into short records. "paper" is the PACT paper's hook.
        keep: How many of the latest turns a fold leaves whole, at least.
        keep_tools: The tools whose results a fold never cuts.
        recall: Whether to give the agent a tool named `recall`, which returns what was cut, word for word.
        cache_price: What a read from the cache costs, as a multiple of the input price, if not the published one.
        cache_write_price: The same for a write.

    Example:
        >>> from pactgraph import HistoryMiddleware
        >>> [tool.name for tool in HistoryMiddleware(recall=True).tools]
        ['recall']
    """

    def __init__(
        self,
        *,
        mode: Mode = "fold",
        keep: int = KEEP,
        keep_tools: Sequence[str] = (),
        recall: bool = False,
        cache_price: float | None = None,
        cache_write_price: float | None = None,
    ) -> None:
        self._rule = RewriteRule(mode, keep, keep_tools, recall=bool(recall))
        if recall and mode != "fold":
            raise InputError("recall is for the mode fold, as the paper's hook cuts no result.")
        self._prices = CachePrices(cache_price, cache_write_price)
        self.tools = [recall_tool()] if recall else []

    def rewrite(self, messages: Sequence[BaseMessage], model: BaseChatModel | None = None) -> list[BaseMessage]:
        return self._rewritten(messages, model, _PACTGRAPHS_MARKS if model and caches_on_request(model) else {})

    def _rewritten(self, messages: Sequence[BaseMessage], model: BaseChatModel | None, fields: Message) -> list[Any]:
        hosted = (
            HostedModel(model_name(model), traced_provider(model), url_in(vars(model))) if model else HostedModel("")
        )
        # Chat Completions' spelling of OpenAI's marks would be refused over Responses, and LangChain may use either.
        return rewritten(messages, self._rule, self._prices, hosted, {**fields, "model": ""})

    def wrap_model_call(self, request: "ModelRequest[Any]", handler: Callable[..., Any]) -> Any:
        system = [request.system_message] if request.system_message else []
        tools = [tool if isinstance(tool, dict) else tool.extras for tool in request.tools]
        fields: Message = {ANTHROPICS: request.model_settings.get(ANTHROPICS), "tools": tools}
        in_a_team = REQUEST in ambient_config().get("configurable", {})
        if in_a_team and not fields[ANTHROPICS] and caches_on_request(request.model):
            fields |= _PACTGRAPHS_MARKS
        messages = self._rewritten([*system, *request.messages], request.model, fields)
        if len(messages) > len(request.messages):
            request = request.override(system_message=messages.pop(0))
        return handler(request.override(messages=messages))

    async def awrap_model_call(self, request: "ModelRequest[Any]", handler: Callable[..., Any]) -> Any:
        return await self.wrap_model_call(request, handler)
