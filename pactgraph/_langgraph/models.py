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
