"""How a LangChain chat model describes itself, and a call to one that no callback sees.

The public `asdict` mixes its kind and its settings into one mapping and may be overridden, which would change stored
resume keys.
"""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage

from pactgraph.base.effects import Blocking, Effects


def identifying_params(model: BaseChatModel) -> Mapping[str, Any]:
    """The settings that tell it from another model of its class. Empty if its class names none."""
    return model._identifying_params


def provider(model: BaseChatModel) -> str:
    """Its kind, such as `openai-chat`."""
    return model._llm_type


def traced_provider(model: BaseChatModel) -> str:
    """The provider that LangChain names in callbacks, such as `openai`."""
    return model._get_ls_params().get("ls_provider") or type(model).__name__


def generate(model: BaseChatModel, messages: Sequence[BaseMessage], **options: Any) -> Effects[AIMessage]:
    """For a model that answers in another's name. Through `invoke`, callbacks would count the call twice."""
    sent = list(messages)
    result = yield Blocking(lambda: model._generate(sent, **options), lambda: model._agenerate(sent, **options))
    return cast(AIMessage, result.generations[0].message)
