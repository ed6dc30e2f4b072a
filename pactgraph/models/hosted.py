"""Models from LangChain's providers, and asking them to cache."""

from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from pactgraph._langgraph.models import provider
from pactgraph.base.secrets import masked_url
from pactgraph.base.text import describe
from pactgraph.errors import InputError, ModelError

CACHE = {"type": "ephemeral"}
_UNKNOWN = ("Unable to infer model provider", "Unsupported provider", "Unsupported model_provider")


def hosted_model(spec: str, settings: dict[str, Any]) -> BaseChatModel | None:
    """The model that `init_chat_model` makes of `spec`, or None if it knows no such provider or is not installed."""
    try:
        from langchain.chat_models import init_chat_model
    except ImportError:
        return None
    try:
        model: BaseChatModel = init_chat_model(spec, **settings)
    except Exception as error:
        if isinstance(error, ValueError) and str(error).startswith(_UNKNOWN):
            return None
        raise InputError(f"Cannot set up the model {masked_url(spec)}. {' '.join(describe(error).split())}") from None
    return model


def as_model_error(model: str, error: BaseException) -> ModelError:
    """A provider's own exception, as the error that callers catch whichever model they use."""
    return ModelError(f"The model {model} failed. {describe(error)}")


def caches_on_request(model: BaseChatModel) -> bool:
    return provider(model).startswith("anthropic")


def mark_stable(messages: Sequence[BaseMessage], chars: int) -> list[BaseMessage]:
    """Put a cache breakpoint after the part that every request of an agent shares.

    That is its system prompt and the first `chars` characters after it, which are its documents.
    """
    if len(messages) < 2 or not isinstance(messages[0], SystemMessage):
        return list(messages)
    system, first, *rest = messages
    if not chars:
        return [SystemMessage([{"type": "text", "text": system.text, "cache_control": CACHE}]), first, *rest]
    documents = {"type": "text", "text": first.text[:chars], "cache_control": CACHE}
    attached = () if isinstance(first.content, str) else first.content[1:]
    return [system, HumanMessage([documents, {"type": "text", "text": first.text[chars:]}, *attached]), *rest]
