"""Models from LangChain's providers, and asking them to cache."""

import json
import re
from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from pactgraph._langgraph.models import provider
from pactgraph.base.secrets import masked_url
from pactgraph.base.text import describe
from pactgraph.errors import InputError, ModelError, missing_extra
from pactgraph.models import attachments
from pactgraph.models.dialects import BEDROCK
from pactgraph.models.refusal import root_cause
from pactgraph.models.usage import model_name

CACHE = {"type": "ephemeral"}
_UNKNOWN = ("Unable to infer model provider", "Unsupported provider", "Unsupported model_provider")
_EXTRAS = {
    "anthropic": "anthropic",
    "azure_openai": "openai",
    "bedrock": "bedrock",
    "bedrock_converse": "bedrock",
    "google_genai": "gemini",
    "ollama": "ollama",
    "openrouter": "openrouter",
}


def hosted_model(spec: str, settings: dict[str, Any]) -> BaseChatModel | None:
    """The model that `init_chat_model` makes of `spec`, or None if it knows no such provider or is not installed."""
    kind = spec.partition(":")[0]
    try:
        from langchain.chat_models import init_chat_model

        model: BaseChatModel = init_chat_model(spec, **_in_its_terms(kind, settings))
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, ImportError) and kind in _EXTRAS:
            raise missing_extra(f"The model {spec}", _EXTRAS[kind]) from None
        no_langchain = isinstance(error, ImportError) and error.name in ("langchain", "langchain.chat_models")
        if no_langchain or str(error).startswith(_UNKNOWN):
            return None
        raise InputError(f"Cannot set up the model {masked_url(spec)}. {' '.join(describe(error).split())}") from None
    return model


def _in_its_terms(kind: str, settings: dict[str, Any]) -> dict[str, Any]:
    """`load_model`'s settings under the names and in the units of the provider's class."""
    settings = dict(settings)
    if kind == "openrouter" and "timeout" in settings:
        settings["timeout"] = round(1000 * settings["timeout"])
    if kind == "ollama":
        from langchain_ollama import ChatOllama

        # Its class ignores a setting that it does not know.
        body = dict(settings.pop("extra_body", {}))
        settings |= body.pop("options", {}) | body
        if "max_tokens" in settings:
            settings["num_predict"] = settings.pop("max_tokens")
        client = {"auth": _without_truncation, "timeout": settings.pop("timeout", None)}
        settings["client_kwargs"] = client | (settings.get("client_kwargs") or {})
        if unknown := sorted(settings.keys() - ChatOllama.model_fields.keys()):
            raise InputError(f"An ollama: model has no setting {unknown[0]}. Use ChatOllama's names, such as num_ctx.")
    return settings


def _without_truncation(request: Any) -> Any:
    """Have Ollama refuse a prompt that does not fit. Its client has no such setting, but `auth` may edit a request."""
    if not request.url.path.endswith("/api/chat"):
        return request
    headers = {name: value for name, value in request.headers.items() if name != "content-length"}
    body = json.loads(request.content) | {"truncate": False}
    return type(request)(request.method, request.url, headers=headers, json=body, extensions=request.extensions)


def as_model_error(model: str, error: BaseException, messages: Sequence[BaseMessage] = ()) -> ModelError:
    """A provider's own exception, as the error that callers catch whichever model they use."""
    said, root = describe(error), root_cause(error)
    if str(root) not in str(error):
        said += f" ({describe(root)})"
    advice = f" {attachments.NOT_TAKEN}." if attachments.are_blamed(said, messages) else ""
    return ModelError(f"The model {model} failed. {said}{advice}")


def caches_on_request(model: BaseChatModel) -> bool:
    on_bedrock = provider(model) == BEDROCK and re.search(r"anthropic\.claude-(?!3|v2|instant)", model_name(model))
    return provider(model).startswith("anthropic") or bool(on_bedrock)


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
