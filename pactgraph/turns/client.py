"""One call to any chat model: within the budget, with its reasoning set apart and its usage counted once."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.errors import GraphBubbleUp

from pactgraph._langgraph.models import traced_provider
from pactgraph.base import effects
from pactgraph.base.effects import Effects
from pactgraph.base.text import cached_by_size, estimate_tokens
from pactgraph.errors import InputError, PactError
from pactgraph.ledger import Usage
from pactgraph.models.dialects import Dialect
from pactgraph.models.engine import Engine
from pactgraph.models.finish import CONTEXT_FULL, check_finished, served_before
from pactgraph.models.hosted import CACHE, as_model_error, caches_on_request, mark_stable
from pactgraph.models.scripted import ScriptedModel
from pactgraph.models.server import ServerModel
from pactgraph.models.small import announce_aids, is_small
from pactgraph.models.truncation import check_read_whole
from pactgraph.models.usage import estimate_usage, model_name, partial_usage, read_reply, read_usage, reasoning_of
from pactgraph.protocols.form import Form
from pactgraph.protocols.reply import Reply
from pactgraph.protocols.wrappers import OPENED_BY_TEMPLATE, starts_inside_reasoning
from pactgraph.tracing.spans import RunTrace
from pactgraph.turns.budget import Budget, BudgetSpent
from pactgraph.turns.streaming import AnswerFeed

_ASSUMED_CAP = 4096
_ATTACHMENTS = ("image", "image_url", "audio", "video", "file")
_ATTACHMENT_TOKENS = 1600
"""About what providers charge for a large image."""
_FRAME_CHARS = 16
"""About what a chat template puts around each message."""
_log = logging.getLogger("pactgraph")


@dataclass(frozen=True)
class Caller:
    """On whose account a model or a tool is called."""

    name: str
    budget: Budget
    trace: RunTrace
    config: RunnableConfig
    width: int = 1
    """How many turns draw on the budget at once."""
    opened_by_template: set[str] = field(default_factory=set)
    """The models whose replies in this run have started inside their reasoning."""


@dataclass(frozen=True)
class Request:
    """What one call sends."""

    messages: Sequence[BaseMessage]
    tools: Sequence[dict[str, Any]] = ()
    form: Form | None = None
    repair: bool = False
    thinking: bool = True
    closing: bool = False
    """Whether the tool loop is over."""
    stable: int = 0
    """How many characters after the system prompt are the same in every request of this agent."""
    bound: Sequence[Any] = ()
    """The tools themselves, where their schemas leave something out."""

    def texts(self) -> list[str]:
        asking = [m for m in self.messages if isinstance(m, AIMessage) and m.tool_calls]
        calls = [json.dumps(m.tool_calls) + reasoning_of(m) for m in asking]
        texts = [m.content if isinstance(m.content, str) else m.text for m in self.messages]
        return [*texts, *calls, *(json.dumps(t, default=str) for t in self.tools)]

    def chars(self) -> int:
        frames = _FRAME_CHARS * len(self.messages) + 4 * _ATTACHMENT_TOKENS * self.attachments()
        return sum(map(len, self.texts())) + frames

    def attachments(self) -> int:
        blocks = (block for m in self.messages if not isinstance(m.content, str) for block in m.content)
        return sum(isinstance(block, dict) and block.get("type") in _ATTACHMENTS for block in blocks)


@dataclass(frozen=True)
class Generation:
    """What one call brought back."""

    message: AIMessage
    reply: Reply
    usage: Usage
    chars: int
    """The length of the request."""
    hit_budget: bool


class ModelClient:
    """A chat model, with what pactgraph knows of it."""

    def __init__(self, model: BaseChatModel) -> None:
        self.model = model
        self.name = model_name(model)
        self.provider = traced_provider(model)
        self.dialect = Dialect(model)
        self._warned_of_thinking = False
        self.small = is_small(model)
        self._known_to_open_reasoning = bool(OPENED_BY_TEMPLATE.search(self.name))
        self._asks_to_cache = caches_on_request(model)
        self.count: Callable[[str], int | None] = cached_by_size(4_000_000)(self._count)

    def call(
        self,
        request: Request,
        caller: Caller,
        feed: AnswerFeed | None = None,
        lost: Callable[[Usage], object] = lambda usage: None,
    ) -> Effects[Generation]:
        """`feed` is shown the reply as it is written. If the call fails, `lost` is told what it cost all the same."""
        cap = self.dialect.cap or _ASSUMED_CAP
        shared = caller.width > 1 and self.dialect.cap_field and not feed
        share = caller.budget.share(self._prompt_size(request), cap, caller.width) if shared else cap
        generation = yield from self._call(request, caller, feed, lost, cap, share)
        if share == cap or not generation.hit_budget:
            return generation
        # Its share was too small. The others may have left it room for the whole reply.
        if caller.budget.room() - self._prompt_size(request) <= share:
            return generation
        try:
            again = yield from self._call(request, caller, feed, lost, cap, cap)
        except BudgetSpent:
            return generation
        except BaseException:
            lost(generation.usage)
            raise
        return replace(again, usage=generation.usage + again.usage)

    def _call(
        self,
        request: Request,
        caller: Caller,
        feed: AnswerFeed | None,
        lost: Callable[[Usage], object],
        cap: int,
        most: int,
    ) -> Effects[Generation]:
        budget, trace, config, options = caller.budget, caller.trace, caller.config, self.options(request)
        limit, reserved, usage = None, 0, None
        if budget.limits:
            prompt = self._prompt_size(request)
            granted = yield from budget.reserve(prompt, most)
            reserved = prompt + granted
            if granted < cap:
                limit = granted
            elif not self.dialect.cap and self.dialect.takes_cap(room := max(granted, budget.room() - prompt)):
                limit = room
        if feed:
            feed.begin(in_reasoning=self._starts_in_reasoning(request, caller))
            config = merge_configs(config, {"callbacks": [feed]})
            options.pop("stream", None)
            options |= {"stream_usage": True} if getattr(self.model, "stream_usage", True) is None else {}
        messages = mark_stable(request.messages, request.stable) if self._asks_to_cache else list(request.messages)
        try:
            with trace.within(trace.start_chat(caller.name, self.provider, self.name, request.messages)) as span:
                message = yield from self._invoke(request, messages, config, options, limit)
                if feed and sum(bool(each["input_tokens"]) for each in feed.usages) > 1:
                    message.usage_metadata = feed.usages[-1]
                usage = read_usage(message) or estimate_usage(request.texts(), message, self.size)
                trace.replied(span, self.provider, self.name, message, usage)
                check_finished(message, self.provider, self.name)
                check_read_whole(request.messages, message, self.provider, self.name, self.context)
                self.check_thinking(request, message)
                reply = self._read(message, request, caller)
            budget.longest_reply = max(budget.longest_reply, usage.output_tokens)
        except BaseException as error:
            if not usage and (served := served_before(error) or (feed and feed.so_far())):
                usage = partial_usage(request.texts(), served, self.size)
            if usage:
                lost(usage)
            raise
        finally:
            if budget.limits:
                budget.settle(reserved, usage.total_tokens if usage else 0)
        return Generation(message, reply, usage, request.chars(), hit_budget=reply.cut_off and limit is not None)

    def check_thinking(self, request: Request, message: AIMessage) -> None:
        """Warn, once, of a model that thinks when it is asked not to."""
        if request.thinking or self._warned_of_thinking or isinstance(self.model, ScriptedModel):
            return
        if read_reply(message).reasoning or (read_usage(message) or Usage()).reasoning_tokens:
            self._warned_of_thinking = True
            _log.warning("%s was asked not to think, but did. Its reasoning stays private, and is paid for.", self.name)

    @property
    def context(self) -> int | None:
        """The size of the model's context in tokens, if it is known."""
        if isinstance(self.model, Engine):
            return self.model.context_size()
        return getattr(self.model, "num_ctx", None) or (self.model.profile or {}).get("max_input_tokens")

    def squeezed(self, generation: Generation) -> bool:
        """Whether a reply was cut off because its prompt had left it little of the context."""
        usage = generation.usage
        if not generation.reply.cut_off or usage.input_tokens < 2 * usage.output_tokens:
            return False
        if generation.message.response_metadata.get("stop_reason") == CONTEXT_FULL:
            return True
        return isinstance(self.model, Engine) and usage.total_tokens + 1 >= (self.context or float("inf"))

    def size(self, text: str) -> int:
        """Tokens in `text`: counted if there is a tokenizer, else estimated."""
        counted = self.count(text)
        return estimate_tokens(text) if counted is None else counted

    def options(self, request: Request) -> dict[str, Any]:
        options: dict[str, Any] = {}
        if self.small:
            announce_aids(self.model)
        if isinstance(self.model, Engine):
            options = {"thinking": request.thinking, "repair": request.repair}
            if request.form and not request.tools:
                options["form"] = request.form
        # LangChain would stream whenever the graph is streamed, and add up usage that a server reports cumulatively.
        if isinstance(self.model, Engine) or hasattr(self.model, "stream_usage"):
            options["stream"] = False
        if self._asks_to_cache:
            options["cache_control"] = CACHE
        return options

    def _invoke(
        self, request: Request, messages: list[BaseMessage], config: RunnableConfig, options: Any, cap: int | None
    ) -> Effects[AIMessage]:
        def attempt(model: BaseChatModel, capped: dict[str, Any]) -> Effects[AIMessage]:
            bound, given = self._with_tools(model, request), options | capped
            if isinstance(bound, ServerModel) and bound.is_unobserved(config):
                given.pop("stream", None)
                result = yield effects.Blocking(
                    lambda: bound._generate(messages, **given), lambda: bound._agenerate(messages, **given)
                )
                return cast(AIMessage, result.generations[0].message)
            return (yield from effects.invoke(bound, self.dialect.written(messages), config, **given))

        try:
            return (yield from self.dialect.call(attempt, thinking=request.thinking, cap=cap))
        except Exception as error:
            if isinstance(self.model, Engine) or isinstance(error, PactError | GraphBubbleUp):
                raise
            raise as_model_error(self.name, error, messages) from error

    def _with_tools(self, model: BaseChatModel, request: Request) -> Runnable[Any, AIMessage]:
        if not request.tools:
            return model
        try:
            return model.bind_tools(request.bound or request.tools)
        except NotImplementedError:
            raise InputError(f"The model {self.name} cannot call tools. Use one that implements bind_tools.") from None

    def _count(self, text: str) -> int | None:
        if self.model.custom_get_token_ids:
            return len(self.model.custom_get_token_ids(text))
        return self.model.count_tokens(text) if isinstance(self.model, Engine) else None

    def _prompt_size(self, request: Request) -> int:
        """An estimate that errs high, so that the budget holds."""
        sizes = (len(text.encode()) // 3 if (n := self.count(text)) is None else n for text in request.texts())
        return sum(size + 8 for size in sizes) + _ATTACHMENT_TOKENS * request.attachments()

    def _starts_in_reasoning(self, request: Request, caller: Caller) -> bool:
        """Whether the model's chat template opens the reasoning, so that only its end is marked."""
        return self.name in caller.opened_by_template or (self._known_to_open_reasoning and request.thinking)

    def _read(self, message: AIMessage, request: Request, caller: Caller) -> Reply:
        reply, content = read_reply(message), message.text
        if reply.reasoning and not reasoning_of(message) and starts_inside_reasoning(content):
            caller.opened_by_template.add(self.name)
        elif reply.cut_off and not reply.reasoning and self._starts_in_reasoning(request, caller):
            # A reply that never closes its reasoning is all reasoning.
            return Reply("", reply.text, cut_off=True)
        return reply
