"""Count the model calls that pactgraph does not make itself: a tool's, and those of a LangChain agent's graph."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from opentelemetry.trace import Span

from pactgraph.base.text import estimate_tokens
from pactgraph.ledger import Charge, Usage
from pactgraph.models.finish import served_before
from pactgraph.models.usage import estimate_usage, partial_usage, read_usage
from pactgraph.turns.client import Request
from pactgraph.turns.context import TEAM, TurnContext

_listener: ContextVar["UsageCallback | None"] = ContextVar("pactgraph_usage", default=None)


@dataclass(frozen=True)
class StartedCall:
    provider: str
    model: str
    request: Request
    span: Span | None
    """None for a call by a team in a tool, which makes its own spans and draws on the budget itself."""


class UsageCallback(BaseCallbackHandler):
    """Traces each call that it hears of under `name`, takes it from the budget, and keeps its usage."""

    run_inline = True

    def __init__(self, context: TurnContext, name: str, span: Span) -> None:
        self.context, self.name, self.span, self.trace = context, name, span, context.run.trace
        self.started: dict[UUID, StartedCall] = {}
        self.finished: list[tuple[StartedCall, AIMessage, Usage]] = []

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Hear whatever starts in this block, even if it is given no config."""
        _register()
        token = _listener.set(self)
        try:
            yield
        finally:
            _listener.reset(token)

    def charges(self) -> list[Charge]:
        """For a tool. All of its input is private, which is as exact as a tokenizer's split."""
        return [
            Charge(agent=self.name, model=call.model, usage=usage, private_tokens=usage.input_tokens, split="tokenizer")
            for call, _, usage in self.finished
        ]

    def is_direct(self, metadata: dict[str, Any]) -> bool:
        """Whether no other team, and no tool of this turn with a callback of its own, lies between."""
        ours, listener = self.context.config["metadata"].get(TEAM), _listener.get()
        in_a_tool = listener is not None and listener is not self and listener.context is self.context
        return metadata.get(TEAM, ours) == ours and not in_a_tool

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, metadata: Any = None, **kwargs: Any
    ) -> None:
        metadata, tools = metadata or {}, (kwargs.get("invocation_params") or {}).get("tools") or ()
        provider, model = metadata.get("ls_provider") or "", metadata.get("ls_model_name") or "model"
        direct = self.is_direct(metadata)
        span = self.trace.start_chat(self.name, provider, model, messages[0], self.span) if direct else None
        self.started[run_id] = StartedCall(provider, model, Request(messages[0], tools), span)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if not (call := self.started.pop(run_id, None)):
            return
        message: AIMessage = response.generations[0][0].message  # type: ignore[union-attr,assignment]
        usage = read_usage(message) or estimate_usage(call.request.texts(), message, estimate_tokens)
        self._count(call, message, usage)
        if call.span is not None:
            self.trace.finish(call.span)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if not (call := self.started.pop(run_id, None)):
            return
        if (served := served_before(error)) and (usage := partial_usage(call.request.texts(), served, estimate_tokens)):
            self._count(call, served, usage)
        if call.span is not None:
            self.trace.finish(call.span, error)

    def _count(self, call: StartedCall, message: AIMessage, usage: Usage) -> None:
        self.finished.append((call, message, usage))
        if call.span is not None:
            self.context.run.budget.settle(0, usage.total_tokens)
            self.trace.replied(call.span, call.provider, call.model, message, usage)


@cache
def _register() -> None:
    from langchain_core.tracers.context import register_configure_hook

    register_configure_hook(_listener, inheritable=True)
