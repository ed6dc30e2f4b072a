"""An agent: a name, instructions, and what it holds in private."""

import re
from collections.abc import Callable, Sequence
from inspect import isfunction
from textwrap import shorten
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, tool
from pydantic import BaseModel

from pactgraph._langgraph.agent_graph import graph_tools
from pactgraph.channel import History
from pactgraph.document import as_documents
from pactgraph.errors import InputError
from pactgraph.message import USER
from pactgraph.models import load_model
from pactgraph.protocols.history import check_history


class Agent:
    """A member of a team. It keeps no state, so one agent can serve many graphs and runs at once.

    Args:
        name: One line of text without any of `[ ] / : | #`. Teammates read it.
        instructions: Its role, for the system prompt.
        model: A LangChain chat model, or a string as for `load_model`. By default, the graph's.
        tools: LangChain tools, plain functions, or dicts for a provider's built-in tools. Their calls and results
            stay private.
        documents: Texts, paths, (title, text) pairs or `Document`s that only this agent reads.
        history: Which messages it reads: `all`, `last`, `round` or `inbox`. By default, as the graph says.
        result_type: A pydantic model that makes its result a validated value.
        middleware: LangChain agent middleware.
        description: Tells a supervisor, or the caller of a tool, what the agent is for. Without one they see the
            start of its instructions.
        max_tool_rounds: After this many rounds of tool calls in a turn, the agent must write its message.
        max_tool_result: Cut the text of a tool's result to this many characters, and say so to the model and in the
            log. By default only a result that does not fit in the model's context is cut.
        reading_budget: How many tokens of its documents it reads at first, the best matches for the question. It
            reads on if they lack the answer. `"auto"` is a third of them, from 500 to 2,000 tokens. By default it
            reads all of them in every turn.
        retriever: A LangChain retriever that finds passages for it, within the reading budget.
        reader_model: The model that goes through documents too large for one prompt. By default, its own.

    Example:
        >>> from pactgraph import Agent
        >>> Agent("clerk", "Answer from the register.", documents=[("Register", "The Tern was built in Bergen.")])
        Agent('clerk')
    """

    def __init__(
        self,
        name: str,
        instructions: str = "",
        *,
        model: BaseChatModel | str | None = None,
        tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] = (),
        documents: Any = (),
        history: History | None = None,
        result_type: type[BaseModel] | None = None,
        middleware: Sequence[Any] = (),
        description: str = "",
        max_tool_rounds: int = 10,
        max_tool_result: int | None = None,
        reading_budget: int | Literal["auto"] | None = None,
        retriever: Runnable[str, Any] | None = None,
        reader_model: BaseChatModel | str | None = None,
    ) -> None:
        self.name = check_name(name)
        self.instructions = instructions
        self.model = None if model is None else load_model(model)
        tools = list(tools)
        self.tools = tuple(_as_tool(candidate) for candidate in tools if not isinstance(candidate, dict))
        self.provider_tools = tuple(candidate for candidate in tools if isinstance(candidate, dict))
        self.documents = as_documents(documents)
        self.history = None if history is None else check_history(history)
        self.max_tool_rounds = check_positive("max_tool_rounds", max_tool_rounds)
        self.max_tool_result = None if max_tool_result is None else check_positive("max_tool_result", max_tool_result)
        if result_type is not None and not (isinstance(result_type, type) and issubclass(result_type, BaseModel)):
            raise InputError(f"result_type must be a pydantic model class, not {result_type!r}.")
        self.result_type = result_type
        self.middleware = tuple(middleware)
        self.description = description
        if retriever is not None and not isinstance(retriever, Runnable):
            raise InputError(f"retriever must be a LangChain retriever, not {retriever!r:.60}.")
        self.retriever = retriever
        self.reader_model = None if reader_model is None else load_model(reader_model)
        if reading_budget not in (None, "auto"):
            check_positive('reading_budget, unless it is "auto",', reading_budget)
        self.reading_budget = reading_budget or ("auto" if retriever or reader_model else None)
        self.has_tools = bool(tools or any(getattr(layer, "tools", None) for layer in self.middleware))

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"


class GraphAgent(Agent):
    """An existing LangChain agent as a member. It has its own model, prompt and tools."""

    def __init__(self, name: str, graph: Any) -> None:
        super().__init__(name, max_tool_rounds=25)
        self.graph, self.has_tools = graph, "tools" in graph.nodes
        if tools := [each.name for each in graph_tools(graph)]:
            self.description = f"Its tools are {', '.join(tools)}."


def describe_member(member: Any) -> str:
    """A line on what a member is for."""
    if isinstance(member, Agent):
        about = member.description or shorten(member.instructions, 200, placeholder="...")
    elif members := getattr(getattr(member, "source", None), "_members", None):
        about = f"A team of {', '.join(members)}."
    else:
        function = getattr(member, "func", None) or getattr(member, "afunc", None) or member
        about = (function.__doc__ or "").partition("\n\n")[0] if isfunction(function) else ""
    return " ".join(about.split())


def check_name(name: str) -> str:
    """Names stand in prompts, ids and nested ledgers, so they cannot hold the characters that frame them there."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or re.search(r"[\[\]/:|#]", name):
        raise InputError(f"{name!r} cannot name an agent. Use one line of text without any of [ ] / : | #")
    if name == USER or name.startswith("__"):
        raise InputError(f"The name {name!r} is reserved. Give the agent another.")
    return name


def check_positive(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return value


def _as_tool(candidate: BaseTool | Callable[..., Any]) -> BaseTool:
    if isinstance(candidate, BaseTool):
        return candidate
    if not callable(candidate):
        raise InputError(f"A tool is a LangChain tool or a function, or a provider's dict, not {candidate!r:.60}.")
    return tool(candidate) if candidate.__doc__ else tool(description=candidate.__name__)(candidate)
