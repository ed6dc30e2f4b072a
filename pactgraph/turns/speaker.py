"""One call to any chat model: within the budget, with its reasoning set apart and its usage counted once."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.errors import GraphBubbleUp

from pactgraph import steps
from pactgraph.errors import InputError, ModelError, PactError
from pactgraph.form import Form
from pactgraph.ledger import Usage
from pactgraph.models.engine import Engine
from pactgraph.models.hosted import CACHE, as_model_error, caches_on_request, mark_stable
from pactgraph.models.server import ServerModel
from pactgraph.protocols.reply import Reply, split_reasoning
from pactgraph.steps import Steps
from pactgraph.text import well_formed
from pactgraph.tracing.spans import RunTrace
from pactgraph.turns.budget import Purse
from pactgraph.turns.chat import AnswerFeed

_ASSUMED_CAP = 4096
_CAP_FIELDS = ("max_tokens", "max_output_tokens", "num_predict")
_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "incomplete"}
_FILTERED = {"content_filter", "refusal"}
_FRAME_CHARS = 16
"""About what a chat template puts around each message."""


@dataclass(frozen=True)
class Caller:
    """On whose account a model or a tool is called."""

    name: str
    purse: Purse
    trace: RunTrace
    config: RunnableConfig


@dataclass(frozen=True)
class Request:
    messages: Sequence[BaseMessage]
    tools: Sequence[dict[str, Any]] = ()
    form: Form | None = None
    repair: bool = False
    thinking: bool = True
    closing: bool = False
    """Whether the tool loop is over."""
    stable: int = 0
    """How many characters after the system prompt are the same in every request of this agent."""

    def texts(self) -> list[str]:
        calls = [json.dumps(m.tool_calls) for m in self.messages if isinstance(m, AIMessage) and m.tool_calls]
        texts = [m.content if isinstance(m.content, str) else m.text for m in self.messages]
        return [*texts, *calls, *(json.dumps(t, default=str) for t in self.tools)]

    def chars(self) -> int:
        return sum(map(len, self.texts())) + _FRAME_CHARS * len(self.messages)


@dataclass(frozen=True)
class Generation:
    message: AIMessage
    reply: Reply
    usage: Usage
    chars: int
    """The length of the request."""
    hit_budget: bool


class Speaker:
    """A chat model, with what pactgraph knows of it."""

    def __init__(self, model: BaseChatModel) -> None:
        self.model = model
        self.name = model_name(model)
        self.provider = model._get_ls_params().get("ls_provider") or type(model).__name__
        self._cap_field = next((name for name in _CAP_FIELDS if name in type(model).model_fields), None)
        self._opens_think_itself = False
        self._asks_to_cache = caches_on_request(model)
        self.count: Callable[[str], int | None] = lru_cache(maxsize=4096)(self._count)

    def call(self, request: Request, caller: Caller, feed: AnswerFeed | None = None) -> Steps[Generation]:
        """`feed` is shown the reply as it is written."""
        purse, trace, config, options = caller.purse, caller.trace, caller.config, self.options(request)
        cap = (getattr(self.model, self._cap_field) if self._cap_field else None) or _ASSUMED_CAP
        granted, reserved, used = cap, 0, 0
        if purse.limits:
            prompt = sum(map(self._at_most, request.texts()))
            granted = yield from purse.reserve(prompt, cap)
            reserved = prompt + granted
            if granted < cap and self._cap_field:
                options[self._cap_field] = granted
        if feed:
            feed.begin(in_reasoning=self._opens_think_itself)
            config = merge_configs(config, {"callbacks": [feed]})
            options.pop("stream", None)
            options |= {"stream_usage": True} if getattr(self.model, "stream_usage", True) is None else {}
        messages = mark_stable(request.messages, request.stable) if self._asks_to_cache else list(request.messages)
        try:
            with trace.within(trace.start_chat(caller.name, self.provider, self.name, request.messages)) as span:
                message = yield from self._invoke(self._with_tools(request), messages, config, options)
                if feed and sum(bool(usage["input_tokens"]) for usage in feed.usages) > 1:
                    message.usage_metadata = feed.usages[-1]
                reply = self._read(message)
                usage = read_usage(message) or estimate_usage(request.texts(), message, self.size)
                trace.replied(span, self.provider, self.name, message, usage)
            used = usage.total_tokens
        finally:
            purse.settle(reserved, used)
        return Generation(message, reply, usage, request.chars(), hit_budget=reply.cut_off and granted < cap)

    def size(self, text: str) -> int:
        """Tokens in `text`: counted if there is a tokenizer, else estimated."""
        counted = self.count(text)
        return estimate_tokens(text) if counted is None else counted

    def options(self, request: Request) -> dict[str, Any]:
        options: dict[str, Any] = {}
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
        self, model: Runnable[Any, AIMessage], messages: list[BaseMessage], config: RunnableConfig, options: Any
    ) -> Steps[AIMessage]:
        try:
            if isinstance(model, ServerModel) and model.is_unobserved(config):
                options.pop("stream", None)
                result = yield steps.Blocking(
                    lambda: model._generate(messages, **options), lambda: model._agenerate(messages, **options)
                )
                return cast(AIMessage, result.generations[0].message)
            return (yield from steps.invoke(model, messages, config, **options))
        except Exception as error:
            if isinstance(self.model, Engine) or isinstance(error, PactError | GraphBubbleUp):
                raise
            raise as_model_error(self.name, error) from error

    def _with_tools(self, request: Request) -> Runnable[Any, AIMessage]:
        if not request.tools:
            return self.model
        try:
            return self.model.bind_tools(request.tools)
        except NotImplementedError:
            raise InputError(f"The model {self.name} cannot call tools. Use one that implements bind_tools.") from None

    def _count(self, text: str) -> int | None:
        if self.model.custom_get_token_ids:
            return len(self.model.custom_get_token_ids(text))
        return self.model.count_tokens(text) if isinstance(self.model, Engine) else None

    def _at_most(self, text: str) -> int:
        """An estimate that errs high, so that the budget holds."""
        counted = self.count(text)
        return (len(text.encode()) // 3 if counted is None else counted) + 8

    def _read(self, message: AIMessage) -> Reply:
        reply, content, ended = read_reply(message), message.text, message.response_metadata
        if not reply.text and str(ended.get("finish_reason") or ended.get("stop_reason")) in _FILTERED:
            raise ModelError(f"A content filter withheld {self.name}'s reply. Reword the question or the documents.")
        if reply.reasoning and "</think>" in content and "<think>" not in content and not reasoning_of(message):
            self._opens_think_itself = True
        elif reply.cut_off and self._opens_think_itself and not reply.reasoning:
            # This model's template opens the span, so a reply that never closes it is all reasoning.
            return Reply("", reply.text, cut_off=True)
        return reply


def read_reply(message: AIMessage) -> Reply:
    separate, ended = well_formed(reasoning_of(message)), message.response_metadata
    inline, text = split_reasoning(well_formed(message.text), separate=bool(separate))
    reasons = (str(ended.get(key)).lower() for key in ("finish_reason", "stop_reason", "done_reason", "status"))
    return Reply(text, "\n".join(filter(None, (separate, inline))), cut_off=not _CUT_OFF.isdisjoint(reasons))


def estimate_usage(texts: Sequence[str], message: AIMessage, size: Callable[[str], int]) -> Usage:
    reply, calls = read_reply(message), json.dumps(message.tool_calls) if message.tool_calls else ""
    return Usage(
        calls=1,
        estimated_calls=1,
        input_tokens=sum(map(size, texts)),
        output_tokens=size(reply.reasoning) + size(reply.text + calls),
        reasoning_tokens=size(reply.reasoning),
    )


def model_name(model: BaseChatModel) -> str:
    names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
    return next((name for name in names if isinstance(name, str) and name), type(model).__name__)


def estimate_tokens(text: str) -> int:
    return -(-len(text.encode()) // 4)


def reasoning_of(message: AIMessage) -> str:
    """Reasoning that came apart from the content, in whichever field the provider uses."""
    for key in ("reasoning_content", "reasoning"):
        if isinstance(reasoning := message.additional_kwargs.get(key), str) and reasoning.strip():
            return reasoning.strip()
    if isinstance(message.content, str):
        return ""
    return "\n".join(block.get("reasoning", "") for block in message.content_blocks if block["type"] == "reasoning")


def read_usage(message: AIMessage) -> Usage | None:
    """The usage that the model reported for one call, if it reported any."""
    usage = message.usage_metadata
    if not usage or not (usage["input_tokens"] or usage["output_tokens"]):
        return None
    details: dict[str, Any] = dict(usage.get("input_token_details", {}))
    # Anthropic's client files cache writes under their lifetimes when the server breaks them down.
    by_lifetime = sum(tokens or 0 for name, tokens in details.items() if name.startswith("ephemeral_"))
    cached, written = details.get("cache_read") or 0, details.get("cache_creation") or by_lifetime
    beside = cached + written if cached + written > usage["input_tokens"] else 0
    return Usage(
        calls=1,
        input_tokens=usage["input_tokens"] + beside,
        cached_tokens=cached,
        cache_write_tokens=written,
        output_tokens=usage["output_tokens"],
        reasoning_tokens=usage.get("output_token_details", {}).get("reasoning") or 0,
    )
