"""What pactgraph's own chat models add to LangChain's interface."""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ConfigDict, Field


class Engine(BaseChatModel):
    """A chat model that can enforce a reply's form.

    A call takes these keyword arguments, all optional:

    - `form`: a `Form` that the reply should have. The engine enforces it where that leaves reasoning switched
      on, and never beside `tools`.
    - `repair`: true when an earlier reply failed `form`, so the thinking is done and the form always applies.
    - `thinking`: false for the model's non-thinking mode.
    - `max_tokens`: a cap for this call, in place of the model's own.
    - `tools`, `tool_choice`: in OpenAI's format.

    The reply has reasoning in `additional_kwargs["reasoning_content"]` or inline in think tags, `finish_reason`
    and `model_name` in `response_metadata`, and `usage_metadata` only if it was measured. Its `input_tokens`
    include the cached ones.
    """

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    model_name: str
    max_tokens: int = Field(default=4096, gt=0)
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, gt=0, le=1)
    extra_body: dict[str, Any] = Field(default_factory=dict, repr=False)

    def count_tokens(self, text: str) -> int | None:
        """The length of `text` by the model's tokenizer, or None where there is none in this process."""
        return None

    def prepare(self) -> None:
        """Do now whatever is slow about the first call: download, load, or start a server. Safe to repeat."""

    def is_unobserved(self, config: RunnableConfig) -> bool:
        """Whether LangChain's `invoke` would add only its own cost: no callback, cache, limiter or override."""
        manager, kind = config.get("callbacks"), type(self)
        return (
            isinstance(manager, BaseCallbackManager)
            and not (manager.handlers or self.callbacks or self.verbose or self.rate_limiter)
            and (self.cache is False or (self.cache is None and get_llm_cache() is None))
            and kind.invoke is Engine.invoke
            and kind.ainvoke is Engine.ainvoke
        )

    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: str | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        if tool_choice in ("any", "required"):
            kwargs["tool_choice"] = "required"
        elif tool_choice in ("auto", "none"):
            kwargs["tool_choice"] = tool_choice
        elif tool_choice:
            kwargs["tool_choice"] = {"type": "function", "function": {"name": tool_choice}}
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)
