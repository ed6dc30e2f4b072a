"""Every model call of a run, as the model wrote it. The channel keeps only what the protocol let through."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult

from pactgraph._langgraph.namespace import task_of
from pactgraph.models.usage import read_usage, reasoning_of


@dataclass
class _Call:
    task: str
    """LangGraph's namespace for the turn: `NODE:ID`, joined by `|` inside nested graphs."""
    prompt: str
    reply: AIMessage | None = None

    @property
    def agent(self) -> str:
        return self.task.partition(":")[0]


class Generations(BaseCallbackHandler):
    run_inline = True

    def __init__(self) -> None:
        self._calls: dict[UUID, _Call] = {}

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        task = task_of(kwargs.get("metadata") or {})
        self._calls[run_id] = _Call(task, "\n".join(message.text for message in messages[0]))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        reply = getattr(response.generations[0][0], "message", None)
        if run_id in self._calls and isinstance(reply, AIMessage):
            self._calls[run_id].reply = reply

    def prompt_of(self, agent: str) -> str:
        """The longest prompt of the agent's last turn: not a summariser's, and with any tool results."""
        calls = [call for call in self._calls.values() if call.agent == agent]
        return max((call.prompt for call in calls if call.task == calls[-1].task), key=len, default="")

    def to_json(self) -> list[dict[str, Any]]:
        return [_described(call.agent, call.reply) for call in list(self._calls.values()) if call.reply]


def _described(agent: str, reply: AIMessage) -> dict[str, Any]:
    usage, ended = read_usage(reply), reply.response_metadata
    return {
        "agent": agent,
        "text": str(reply.text),
        "reasoning": reasoning_of(reply),
        "tool_calls": [{"name": call["name"], "args": call["args"]} for call in reply.tool_calls],
        "finish_reason": ended.get("finish_reason") or ended.get("stop_reason"),
        "usage": usage and usage.model_dump(),
    }
