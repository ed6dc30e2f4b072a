"""Say "at most this many tokens" and "do not think" to a LangChain model in its provider's own terms."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from pactgraph._langgraph.models import provider
from pactgraph.base.effects import Effects
from pactgraph.errors import PactError
from pactgraph.models.attachments import sent_by_user
from pactgraph.models.usage import model_name

T = TypeVar("T")
Fields = dict[str, Any]

BEDROCK, GEMINI, OLLAMA = "amazon_bedrock_converse_chat", "chat-google-generative-ai", "chat-ollama"
_OPENAI = ("openai-chat", "azure-openai-chat")
_CHAT_COMPLETIONS = (*_OPENAI, "openrouter-chat", "chat-deepseek", "groq-chat", "mistralai-chat", "xai-chat")
_CAP_FIELDS = ("max_tokens", "max_output_tokens", "num_predict")
_LEAST_THINKING = 1024
"""The smallest `budget_tokens` that Anthropic takes."""
_ABOUT_THINKING = re.compile(r"think|reasoning|effort", re.IGNORECASE)


class Dialect:
    """The rules of one model's provider. A model of an unknown kind is called as it is."""

    def __init__(self, model: BaseChatModel) -> None:
        self.model, self.kind = model, provider(model)
        self.cap_field = next((name for name in _CAP_FIELDS if name in type(model).model_fields), None)
        # Unless it is asked for reasoning, ChatOllama throws it away, and then cannot send it back in a tool loop.
        keep = [{"reasoning": True}] if self.kind == OLLAMA and getattr(model, "reasoning", False) is None else []
        self._switches = {True: keep, False: _thinking_off(model, self.kind)}

    @property
    def cap(self) -> int | None:
        """The model's own cap on a reply."""
        cap = getattr(self.model, self.cap_field) if self.cap_field else None
        return cap if cap and cap > 0 else None

    def takes_cap(self, cap: int) -> bool:
        """For a model without a cap of its own: whether its provider is known to accept this one."""
        return self.kind == OLLAMA or cap < (self.model.profile or {}).get("max_output_tokens", 0)

    def written(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        return sent_by_user(messages) if self.kind in _CHAT_COMPLETIONS else list(messages)

    def call(
        self, attempt: Callable[[BaseChatModel, Fields], Effects[T]], *, thinking: bool, cap: int | None = None
    ) -> Effects[T]:
        """Make `attempt` with the model and the options to use. If it refuses a switch, the next one is tried."""
        switches = self._switches[thinking]
        while True:
            model = self.model.model_copy(update=switches[0]) if switches else self.model
            try:
                result = yield from attempt(*self._capped(model, cap))
            except Exception as error:
                if not switches or isinstance(error, PactError) or not _ABOUT_THINKING.search(str(error)):
                    raise
                switches = switches[1:]
            else:
                self._switches[thinking] = switches
                return result

    def _capped(self, model: BaseChatModel, cap: int | None) -> tuple[BaseChatModel, Fields]:
        if cap is None or self.cap_field is None:
            return model, {}
        if self.kind == OLLAMA:  # its client takes no such keyword
            return model.model_copy(update={self.cap_field: cap}), {}
        thinking = _claudes_thinking(model, self.kind)
        if thinking.get("budget_tokens", 0) >= cap:  # the cap includes the thinking, and must be above its budget
            less = thinking | {"budget_tokens": cap // 2} if cap // 2 >= _LEAST_THINKING else {"type": "disabled"}
            model = model.model_copy(update=_with_claudes_thinking(model, self.kind, less))
        return model, {self.cap_field: cap}


def refused_sampling(model: BaseChatModel) -> set[str]:
    """The sampling settings that a LangChain model is known to refuse, by the profile in its provider's package."""
    kind, profile = provider(model), model.profile or {}
    if kind.startswith("anthropic") or "claude" in model_name(model):
        # Those that take a temperature do not take a top_p beside it.
        takes = profile.get("temperature") and _claudes_thinking(model, kind).get("type") in (None, "disabled")
        return {"top_p"} if takes and kind.startswith("anthropic") else {"temperature", "top_p"}
    effort = getattr(model, "reasoning_effort", None) or profile.get("reasoning_effort_default")
    reasons = kind in _OPENAI and effort not in (None, "none")
    return {"temperature", "top_p"} if reasons or profile.get("temperature") is False else set()


def _thinking_off(model: BaseChatModel, kind: str) -> list[Fields]:
    """The changes to the model's fields that switch its thinking off, or else turn it down, with the best first."""
    levels: Sequence[str] = (model.profile or {}).get("reasoning_effort_levels") or ()
    lowest: list[Fields] = [{"reasoning_effort": level} for level in levels[:1]]
    if kind.startswith("anthropic"):
        off = {"thinking": {"type": "disabled"}, "reasoning_effort": None}
        return [off, *lowest]
    if kind == BEDROCK and "claude" in model_name(model):
        return [_with_claudes_thinking(model, kind, {"type": "disabled"})]
    if kind == GEMINI:
        unset = {"reasoning_effort": None, "thinking_budget": None, "thinking_config": None}
        return [unset | switch for switch in lowest or [{"thinking_budget": 0}, {"reasoning_effort": "low"}]]
    if kind in _OPENAI and (reasoning := getattr(model, "reasoning", None)):
        return [{"reasoning": {**reasoning, "effort": level}} for level in levels[:1]]
    if kind in _OPENAI:
        return lowest
    if kind == "chat-deepseek":
        return [{"extra_body": {**(getattr(model, "extra_body", None) or {}), "thinking": {"type": "disabled"}}}]
    if kind == "openrouter-chat":
        return [{"reasoning": {"effort": "none"}}, {"reasoning": {"effort": "low"}}]
    return [{"reasoning": False}] if kind == OLLAMA else []


def _claudes_thinking(model: Any, kind: str) -> Fields:
    if kind == BEDROCK:
        return dict((model.additional_model_request_fields or {}).get("thinking") or {})
    return dict(getattr(model, "thinking", None) or {}) if kind.startswith("anthropic") else {}


def _with_claudes_thinking(model: Any, kind: str, thinking: Fields) -> Fields:
    if kind == BEDROCK:
        return {
            "additional_model_request_fields": (model.additional_model_request_fields or {}) | {"thinking": thinking}
        }
    return {"thinking": thinking}
