"""One call to any chat model: within the budget, with its reasoning set apart and its usage counted once."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from pactgraph import steps
from pactgraph.budget import Purse
from pactgraph.errors import InputError, ModelError
from pactgraph.form import Form
from pactgraph.ledger import Usage
from pactgraph.models.engine import Engine
from pactgraph.protocols.reply import Reply, split_reasoning
from pactgraph.steps import Steps
from pactgraph.text import well_formed
from pactgraph.tracing.spans import RunTrace

_ASSUMED_CAP = 4096
_CAP_FIELDS = ("max_tokens", "max_output_tokens", "num_predict")
_CUT_OFF = {"length", "max_tokens", "max_output_tokens"}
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

    def texts(self) -> list[str]:
        calls = [json.dumps(m.tool_calls) for m in self.messages if isinstance(m, AIMessage) and m.tool_calls]
        return [*(message.text for message in self.messages), *calls, *map(json.dumps, self.tools)]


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
        self.count: Callable[[str], int | None] = lru_cache(maxsize=4096)(self._count)

    def call(self, request: Request, caller: Caller) -> Steps[Generation]:
        purse, trace, config = caller.purse, caller.trace, caller.config
        texts = request.texts()
        chars = sum(map(len, texts)) + _FRAME_CHARS * len(request.messages)
        options = self._options(request)
        cap = (getattr(self.model, self._cap_field) if self._cap_field else None) or _ASSUMED_CAP
        granted, reserved, used = cap, 0, 0
        if purse.limits:
            prompt = sum(self._at_most(text) for text in texts)
            granted = yield from purse.reserve(prompt, cap)
            reserved = prompt + granted
            if granted < cap and self._cap_field:
                options[self._cap_field] = granted
        try:
            quiet: RunnableConfig = {**config, "tags": [*config.get("tags", ()), TAG_NOSTREAM]}
            with trace.within(trace.start_chat(caller.name, self.provider, self.name, request.messages)) as span:
                message = yield from steps.invoke(self._with_tools(request), list(request.messages), quiet, **options)
                reply = self._read(message)
                usage = read_usage(message) or self._estimate(texts, message, reply)
                trace.replied(span, self.provider, self.name, message, usage)
            used = usage.total_tokens
        finally:
            purse.settle(reserved, used)
        return Generation(message, reply, usage, chars, hit_budget=reply.cut_off and granted < cap)

    def size(self, text: str) -> int:
        """Tokens in `text`: counted if there is a tokenizer, else estimated."""
        counted = self.count(text)
        return estimate_tokens(text) if counted is None else counted

    def _options(self, request: Request) -> dict[str, Any]:
        options: dict[str, Any] = {}
        if isinstance(self.model, Engine):
            options = {"thinking": request.thinking, "repair": request.repair}
            if request.form and not request.tools:
                options["form"] = request.form
        # LangChain would stream whenever the graph is streamed, and add up usage that a server reports cumulatively.
        if isinstance(self.model, Engine) or hasattr(self.model, "stream_usage"):
            options["stream"] = False
        return options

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
        content, separate = well_formed(message.text), well_formed(reasoning_of(message))
        inline, text = split_reasoning(content, separate=bool(separate))
        ended = message.response_metadata
        cut_off = any(
            str(ended.get(key)).lower() in _CUT_OFF for key in ("finish_reason", "stop_reason", "done_reason")
        )
        cut_off = cut_off or ended.get("status") == "incomplete"
        if not text and str(ended.get("finish_reason") or ended.get("stop_reason")) in ("content_filter", "refusal"):
            raise ModelError(
                f"The provider's content filter withheld {self.name}'s reply. Reword the question or documents."
            )
        if inline and not content.lstrip().startswith(("<", "[")) and "<think" not in content:
            self._opens_think_itself = True
        elif cut_off and self._opens_think_itself and not (inline or separate):
            # This model's template opens the span, so a reply that never closes it is all reasoning.
            inline, text = text, ""
        return Reply(text=text, reasoning="\n".join(filter(None, (separate, inline))), cut_off=cut_off)

    def _estimate(self, texts: list[str], message: AIMessage, reply: Reply) -> Usage:
        calls = json.dumps(message.tool_calls) if message.tool_calls else ""
        return Usage(
            calls=1,
            estimated_calls=1,
            input_tokens=sum(map(self.size, texts)),
            output_tokens=self.size(reply.reasoning) + self.size(reply.text + calls),
            reasoning_tokens=self.size(reply.reasoning),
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
    cached, written = details.get("cache_read") or 0, details.get("cache_creation") or 0
    beside = cached + written if cached + written > usage["input_tokens"] else 0
    return Usage(
        calls=1,
        input_tokens=usage["input_tokens"] + beside,
        cached_tokens=cached,
        cache_write_tokens=written,
        output_tokens=usage["output_tokens"],
        reasoning_tokens=usage.get("output_token_details", {}).get("reasoning") or 0,
    )
