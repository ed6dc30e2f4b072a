"""One call to any chat model: within the budget, with its reasoning set apart and its usage counted once."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.errors import GraphBubbleUp

from pactgraph._langgraph.models import traced_provider
from pactgraph.base import effects
from pactgraph.base.effects import Effects
from pactgraph.base.text import cached_by_size, estimate_tokens
from pactgraph.errors import InputError, PactError
from pactgraph.ledger import RESULT, SCHEMA, Usage
from pactgraph.models.dialects import Dialect
from pactgraph.models.engine import Engine
from pactgraph.models.finish import CONTEXT_FULL, check_finished, served_before
from pactgraph.models.hosted import CACHE, as_model_error, caches_on_request, mark_stable
from pactgraph.models.prices.price_list import PUBLISHED, PriceList
from pactgraph.models.prices.table import HostedModel, Terms
from pactgraph.models.scripted import ScriptedModel
from pactgraph.models.server import ServerModel
from pactgraph.models.server.endpoint import LostReply
from pactgraph.models.server.request import CAPS
from pactgraph.models.small import announce_aids, is_small
from pactgraph.models.truncation import check_read_whole
from pactgraph.models.usage import (
    estimate_usage,
    model_name,
    partial_usage,
    priced,
    read_reply,
    read_usage,
    reasoning_of,
    schema_name,
    service_tier_in,
    url_in,
)
from pactgraph.protocols.form import Form
from pactgraph.protocols.reply import Reply
from pactgraph.protocols.wrappers import OPENED_BY_TEMPLATE, starts_inside_reasoning
from pactgraph.tracing.spans import RunTrace
from pactgraph.turns.budget import Budget, BudgetSpent, Quote, Reservation
from pactgraph.turns.meter import Count
from pactgraph.turns.prompt import ATTACHMENT_CHARS, ATTACHMENT_TOKENS
from pactgraph.turns.quote import ASSUMED_CAP, FRAME_TOKENS, TOOL_PROMPT_TOKENS, money_quote, most_tokens
from pactgraph.turns.streaming import AnswerFeed

_ATTACHMENTS = ("image", "image_url", "audio", "video", "file")
_FRAME_CHARS = 16
"""About what a chat template puts around each message."""
_LONGEST_REPLY = 16_384
"""Under a cap on the cost, for a model that says nothing of its own limit."""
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
    prices: PriceList = PUBLISHED
    last: bool = False
    """Whether this is the last turn of a run with a cap on its cost."""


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
        frames = _FRAME_CHARS * len(self.messages) + ATTACHMENT_CHARS * self.attachments()
        return sum(map(len, self.texts())) + frames

    def attachments(self) -> int:
        return sum(map(_attachments, self.messages))

    def likely_tokens(self, count: Count) -> int:
        """An estimate that errs high, so that a budget of tokens holds."""
        sizes = (len(text.encode()) // 3 if (n := count(text)) is None else n for text in self.texts())
        return sum(size + FRAME_TOKENS for size in sizes) + ATTACHMENT_TOKENS * self.attachments()

    def most_tokens(self, count: Count) -> int:
        """For a cap on the cost: with what a server may add for the tools and for the reply's form."""
        added = TOOL_PROMPT_TOKENS * bool(self.tools) + ATTACHMENT_TOKENS * self.attachments()
        return most_tokens([*self.texts(), *([str(self.form.json_schema())] if self.form else [])], count) + added

    def tool_parts(self) -> Iterator[tuple[str, str | int]]:
        """The tools' schemas, calls and results, each under its key in `Charge.sources`."""
        for schema in self.tools:
            yield SCHEMA + schema_name(schema), json.dumps(schema, default=str)
        names: dict[str | None, str] = {}
        for message in self.messages:
            if isinstance(message, AIMessage) and message.tool_calls:
                names |= {call["id"]: call["name"] for call in message.tool_calls}
                yield from ((RESULT + call["name"], json.dumps(call)) for call in message.tool_calls)
                yield RESULT + message.tool_calls[0]["name"], message.text + reasoning_of(message)
            elif isinstance(message, ToolMessage):
                key = RESULT + (names.get(message.tool_call_id) or message.name or "tool")
                yield from ((key, str(message.text)), (key, ATTACHMENT_CHARS * _attachments(message)))


def _attachments(message: BaseMessage) -> int:
    blocks = () if isinstance(message.content, str) else message.content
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
        self.hosted = HostedModel(self.name, self.provider, url_in(vars(model)))
        # The table is slow to load, which is better done now than on a server's event loop.
        PUBLISHED.prices_for(self.hosted, Terms())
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
        cap = self.dialect.cap or ASSUMED_CAP
        shared = caller.width > 1 and self.dialect.cap_field and not feed
        share = caller.budget.share(self.quote(request, caller), cap, caller.width) if shared else cap
        try:
            generation = yield from self._call(request, caller, feed, lost, share)
        except LostReply:
            if not getattr(self.model, "max_retries", 0):
                raise
            _log.warning("%s timed out. It is asked once more, if the cap on the cost has room.", self.name)
            generation = yield from self._call(request, caller, feed, lost, share)
        if share == cap or not generation.hit_budget:
            return generation
        # Its share was too small. The others may have left it room for the whole reply.
        if caller.budget.reply_room(self.quote(request, caller)) <= share:
            return generation
        try:
            again = yield from self._call(request, caller, feed, lost, cap)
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
        most: int,
    ) -> Effects[Generation]:
        budget, trace, config, options = caller.budget, caller.trace, caller.config, self.options(request)
        reserved, limit = (yield from self.reserve(request, caller, most)) if budget.limits else (Reservation(), None)
        usage = None
        if budget.caps and isinstance(self.model, ServerModel):
            options["resends_lost"] = False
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
                usage = priced(usage, message, self.hosted, caller.prices)
                trace.replied(span, self.provider, self.name, message, usage)
                check_finished(message, self.provider, self.name)
                check_read_whole(request.messages, message, self.provider, self.name, self.context)
                self.check_thinking(request, message)
                reply = self._read(message, request, caller)
            budget.longest_reply = max(budget.longest_reply, usage.output_tokens)
        except BaseException as error:
            if not usage and (served := served_before(error) or (feed and feed.so_far())):
                usage = partial_usage(request.texts(), served, self.size)
                usage = usage and priced(usage, served, self.hosted, caller.prices)
            if usage:
                lost(usage)
            elif isinstance(error, LostReply):
                budget.forfeit(reserved)
            raise
        finally:
            if budget.limits:
                budget.settle(reserved, usage)
        return Generation(message, reply, usage, request.chars(), hit_budget=reply.cut_off and limit is not None)

    def quote(self, request: Request, caller: Caller) -> Quote:
        quote = Quote(request.likely_tokens(self.count))
        if not caller.budget.caps:
            return quote
        self._check_can_be_capped()
        money = self.money_quote(request.most_tokens(self.count), caller.prices)
        return money._replace(prompt=quote.prompt, last=caller.last and not request.tools)

    def _check_can_be_capped(self) -> None:
        extra = getattr(self.model, "extra_body", None) or {}
        # pactgraph's own client lets the lower cap win.
        found = [] if isinstance(self.model, Engine) else [name for name in CAPS if name in extra]
        found += ["n"] if (extra.get("n") or getattr(self.model, "n", None) or 1) != 1 else []
        if found:
            raise InputError(
                f"The cost cannot be capped while {self.name} has the extra setting {found[0]}, as a reply could then "
                "cost more than is set aside for it. Leave it out, and limit replies with the model's max_tokens."
            )

    def money_quote(self, tokens: int, prices: PriceList) -> Quote:
        return money_quote(tokens, self.hosted, service_tier_in(vars(self.model)), prices)

    def reserve(self, request: Request, caller: Caller, most: int) -> Effects[tuple[Reservation, int | None]]:
        """Take the call from the budget. With that comes the cap to send, unless the model's own will do."""
        budget, dialect, quote = caller.budget, self.dialect, self.quote(request, caller)
        if caller.last and request.tools:
            # The answer will need all that this call reads.
            budget.keep_back(quote)
        if budget.caps and not dialect.cap and most == ASSUMED_CAP:
            # Money is never left to a guess at how long a reply may be.
            most = (self.model.profile or {}).get("max_output_tokens") or _LONGEST_REPLY
            reserved = yield from budget.reserve(quote, budget.share(quote, most, caller.width))
            return reserved, reserved.reply
        reserved = yield from budget.reserve(quote, most)
        if reserved.reply < (dialect.cap or ASSUMED_CAP):
            return reserved, reserved.reply
        room = max(reserved.reply, budget.reply_room(quote))
        return reserved, room if not dialect.cap and dialect.takes_cap(room) else None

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
