"""An agent or a team as a LangChain tool that returns a PACT message."""

import hashlib
import re
import unicodedata
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp

from pactgraph._langgraph.runtime import unstreamed
from pactgraph.agent import describe_member
from pactgraph.base import effects
from pactgraph.base.effects import Effects
from pactgraph.base.text import describe
from pactgraph.graph.builder import PactGraph, name_of
from pactgraph.protocols.base import EdgeProtocol
from pactgraph.protocols.rules import TeamRules
from pactgraph.turns.prompt import remarks, render_message
from pactgraph.turns.tools import ARTIFACT


def as_tool(
    agent: Any,
    *,
    name: str | None = None,
    description: str | None = None,
    model: BaseChatModel | str | None = None,
    protocol: EdgeProtocol | str = "pact",
) -> BaseTool:
    """Turn an agent into a LangChain tool with one argument, `task`.

    The caller reads only the agent's message. The tool message's artifact has its fields and cost, as plain JSON.

    Args:
        agent: An `Agent`, a team or a `create_agent` graph.
        name: The tool's name. By default, the agent's. Providers take only short ASCII names, so any other is
            given a suffix that keeps it distinct, and stands whole in the default description.
        description: What the calling model is told. By default it is made from the agent's description.
        model: For an agent that has none.
        protocol: What the caller gets of the agent's reply.

    Example:
        >>> from pactgraph import Agent, ScriptedModel, as_tool
        >>> clerk = as_tool(Agent("clerk"), model=ScriptedModel("It has shipped."), protocol="conclusion")
        >>> clerk.invoke({"task": "Find order 7."})
        'It has shipped.'
    """
    name = name or name_of(agent)
    rules = TeamRules(may_answer=lambda *_: "no", answer_ends_run=True)
    graph = PactGraph(model=model, protocol=protocol, rules=rules)
    graph.add_node(name, agent).add_edge(START, name)
    team = graph.compile(name=name)

    def work(task: str, config: RunnableConfig) -> Effects[tuple[str, dict[str, Any]]]:
        try:
            with unstreamed(config) as quiet:
                output = yield from effects.invoke(team, {"question": task}, quiet)
        except GraphBubbleUp:
            raise
        except Exception as error:
            raise ToolException(f"Error: {name} failed. {describe(error)}") from error
        turns = output["channel"].current
        if not (turns and turns[0].messages):
            raise ToolException(f"Error: {name} sent no message ({output['stop'].replace('_', ' ')}).")
        message = turns[0].messages[0]
        if not (turns[0].conclusion or message.update):
            raise ToolException(f"Error: {name} gave no answer. {message.text}".strip())
        charges = [charge.model_dump(mode="json") for charge in turns[0].charges]
        artifact = {"format": ARTIFACT, "version": 1, "message": message.model_dump(mode="json"), "charges": charges}
        return f"{render_message(message, graph.protocol, own=True)}\n{remarks(message)}".strip(), artifact

    def call(task: str, config: RunnableConfig) -> tuple[str, dict[str, Any]]:
        return effects.run(work(task, config))

    async def acall(task: str, config: RunnableConfig) -> tuple[str, dict[str, Any]]:
        return await effects.arun(work(task, config))

    about = describe_member(graph._members.get(name, agent))
    return StructuredTool.from_function(
        call,
        acall,
        name=_tool_name(name),
        description=description or f"Give {name} a task, with all that it needs to know. {about}".strip(),
        response_format="content_and_artifact",
        handle_tool_error=True,
    )


def _tool_name(name: str) -> str:
    if name.isascii() and len(name) <= 64:
        return re.sub(r"[^A-Za-z0-9_-]", "_", name)
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    start = re.sub(r"[^A-Za-z0-9]+", "_", letters).lstrip("0123456789_")[:55].rstrip("_") or "agent"
    return f"{start}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
