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
from pactgraph.ledger import RESULT, Charge, Usage
from pactgraph.models.finish import served_before
from pactgraph.models.prices.table import HostedModel
from pactgraph.models.usage import estimate_usage, partial_usage, priced, read_usage, service_tier_in, url_in
from pactgraph.turns.budget import BudgetSpent, Reservation
from pactgraph.turns.client import Request
from pactgraph.turns.context import TEAM, TurnContext
from pactgraph.turns.quote import ASSUMED_CAP, money_quote

_listener: ContextVar["UsageCallback | None"] = ContextVar("pactgraph_usage", default=None)
reserved_already: ContextVar[bool] = ContextVar("pactgraph_reserved", default=False)
"""Whether pactgraph's own middleware has taken the call that is starting from the budget."""


@dataclass(frozen=True)
class StartedCall:
    hosted: HostedModel
    request: Request
    span: Span | None
    """None for a call by a team in a tool, which makes its own spans and draws on the budget itself."""
    reserved: Reservation


class UsageCallback(BaseCallbackHandler):
    """Traces each call that it hears of under `name`, takes it from the budget, and keeps its usage."""

    run_inline = True

    def __init__(self, context: TurnContext, name: str, span: Span) -> None:
        self.context, self.name, self.span, self.trace = context, name, span, context.run.trace
        # Only an error from here can stop a call that would go past the cap.
        self.raise_error |= bool(context.run.budget.caps)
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
            Charge(
                agent=self.name,
                model=call.hosted.name,
                usage=usage,
                private_tokens=usage.input_tokens,
                split="tokenizer",
                sources={RESULT + self.name: usage.input_tokens},
            )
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
        metadata, settings = metadata or {}, {**serialized.get("kwargs", {}), **(kwargs.get("invocation_params") or {})}
        provider, model = metadata.get("ls_provider") or "", metadata.get("ls_model_name") or "model"
        hosted, request = (
            HostedModel(model, provider, url_in(settings)),
            Request(messages[0], settings.get("tools") or ()),
        )
        direct, reserved = self.is_direct(metadata), Reservation()
        if direct and self.context.run.budget.caps and not reserved_already.get():
            reserved = self._reserve(hosted, request, service_tier_in(settings), metadata.get("ls_max_tokens"))
        span = self.trace.start_chat(self.name, provider, model, messages[0], self.span) if direct else None
        self.started[run_id] = StartedCall(hosted, request, span, reserved)

    def _reserve(self, hosted: HostedModel, request: Request, service_tier: str, cap: int | None) -> Reservation:
        """A callback can neither shorten a reply nor wait, so the whole call must fit now."""
        run, cap = self.context.run, cap or ASSUMED_CAP
        quote = money_quote(request.most_tokens(lambda text: None), hosted, service_tier, run.prices)
        last = self.context.node.closing and self.name == self.context.name
        if not (reserved := run.budget.try_to_reserve(quote._replace(last=last), cap, cap)):
            raise BudgetSpent
        return reserved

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
        else:
            self.context.run.budget.settle(call.reserved, None)
        if call.span is not None:
            self.trace.finish(call.span, error)

    def _count(self, call: StartedCall, message: AIMessage, usage: Usage) -> None:
        usage = priced(usage, message, call.hosted, self.context.run.prices)
        self.finished.append((call, message, usage))
        if call.span is not None:
            self.context.run.budget.settle(call.reserved, usage)
            self.trace.replied(call.span, call.hosted.provider, call.hosted.name, message, usage)


@cache
def _register() -> None:
    from langchain_core.tracers.context import register_configure_hook

    register_configure_hook(_listener, inheritable=True)
