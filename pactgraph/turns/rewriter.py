"""Middleware that an agent's own loop can run."""

from collections.abc import Sequence

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.tools import BaseTool


class LoopRewriter:
    """It does nothing but rewrite messages, one for one, and so needs no `create_agent` graph."""

    tools: Sequence[BaseTool] = ()
    """Those that it gives the agent."""

    def rewrite(self, messages: Sequence[BaseMessage], model: BaseChatModel | None = None) -> list[BaseMessage]:
        """`model` is the one that the loop then calls, with pactgraph's own marks for its cache."""
        raise NotImplementedError
