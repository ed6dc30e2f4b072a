"""The model calls that a tool makes while it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from opentelemetry.trace import Span

from pactgraph.base.text import estimate_tokens
from pactgraph.ledger import Charge, Usage
from pactgraph.models.usage import estimate_usage, read_usage
from pactgraph.turns.client import Request
from pactgraph.turns.scope import TEAM
from pactgraph.turns.seat import Sitting

_open: ContextVar["Tab | None"] = ContextVar("pactgraph_tab", default=None)


def in_a_tool(sitting: Sitting) -> bool:
    """Whether this code runs inside one of that turn's tool calls."""
    tab = _open.get()
    return tab is not None and tab.sitting is sitting


@cache
def _hook() -> None:
    from langchain_core.tracers.context import register_configure_hook

    register_configure_hook(_open, inheritable=True)


class Tab(BaseCallbackHandler):
    """One tool call's spending. While it is open, LangChain adds it to the callbacks of whatever starts."""

    run_inline = True

    def __init__(self, sitting: Sitting, tool: str, span: Span) -> None:
        self.sitting, self.tool, self.span, self.trace = sitting, tool, span, sitting.scope.trace
        self._calls: dict[UUID, tuple[str, str, Request, Span | None]] = {}
        self._spent: list[tuple[str, Usage]] = []

    @contextmanager
    def open(self) -> Iterator[None]:
        _hook()
        token = _open.set(self)
        try:
            yield
        finally:
            _open.reset(token)

    def charges(self) -> list[Charge]:
        # All of the input is private, which is as exact as a tokenizer's split.
        return [
            Charge(agent=self.tool, model=model, usage=usage, private_tokens=usage.input_tokens, split="tokenizer")
            for model, usage in self._spent
        ]

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, metadata: Any = None, **kwargs: Any
    ) -> None:
        metadata, ours = metadata or {}, self.sitting.config["metadata"].get(TEAM)
        provider, model = metadata.get("ls_provider") or "", metadata.get("ls_model_name") or "model"
        # A team inside the tool makes its own spans, and draws on the budget itself.
        direct = metadata.get(TEAM, ours) == ours
        span = self.trace.start_chat(self.tool, provider, model, messages[0], self.span) if direct else None
        self._calls[run_id] = provider, model, Request(messages[0]), span

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id not in self._calls:
            return
        provider, model, request, span = self._calls.pop(run_id)
        message: AIMessage = response.generations[0][0].message  # type: ignore[union-attr,assignment]
        usage = read_usage(message) or estimate_usage(request.texts(), message, estimate_tokens)
        self._spent.append((model, usage))
        if span is not None:
            self.sitting.scope.purse.settle(0, usage.total_tokens)
            self.trace.replied(span, provider, model, message, usage)
            self.trace.finish(span)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id in self._calls and (span := self._calls.pop(run_id)[3]) is not None:
            self.trace.finish(span, error)
