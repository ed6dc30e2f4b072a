"""How a LangChain chat model describes itself.

The public `asdict` mixes the two into one mapping and may be overridden, which would change stored resume keys.
"""

from collections.abc import Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel


def identifying_params(model: BaseChatModel) -> Mapping[str, Any]:
    """The settings that tell it from another model of its class. Empty if its class names none."""
    return model._identifying_params


def provider(model: BaseChatModel) -> str:
    """Its kind, such as `openai-chat`."""
    return model._llm_type


def traced_provider(model: BaseChatModel) -> str:
    """The provider that LangChain names in callbacks, such as `openai`."""
    return model._get_ls_params().get("ls_provider") or type(model).__name__
