"""What one tool call gave, in whichever shape the tool returned it."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage, convert_to_messages
from langgraph.types import Command, Send

from pactgraph.base.text import redacted, well_formed
from pactgraph.models.attachments import link
from pactgraph.task import TaskUpdate
from pactgraph.turns.folding import clipped

_CHARS_PER_TOKEN = 3
_SHORT = 2000
"""Characters. To cut a result below this would leave the model little to go on, so the budget may end the run."""
_FETCHED = ("http:", "https:", "data:", "gs:", "s3:")
_PAYLOADS = {"url", "base64", "file_id", "data", "source", "source_type", "file", "image"}
_log = logging.getLogger("pactgraph")


@dataclass(frozen=True)
class CallResult:
    message: ToolMessage
    others: Sequence[BaseMessage] = ()
    """What else a `Command` told the model. It follows the results of the reply's calls."""
    writes: Sequence[tuple[str, Any]] = ()
    goto: Sequence[Any] = ()

    @classmethod
    def of(cls, call: ToolCall, output: Any) -> "CallResult":
        """`output` is a message, a `Command`, a state update, or a list of those. It may repeat the history."""
        messages: list[BaseMessage] = []
        writes: list[tuple[str, Any]] = []
        goto: list[Any] = []
        for item in output if isinstance(output, list) else [output]:
            if isinstance(item, Command):
                goto += item.goto if isinstance(item.goto, list | tuple) else [item.goto]
                item = item.update
            for key, value in _pairs(item):
                if key == "messages":
                    messages += convert_to_messages(value if isinstance(value, list) else [value])
                else:
                    writes.append((key, value))
        asked = (n for n, m in enumerate(messages, 1) for c in getattr(m, "tool_calls", ()) if c["id"] == call["id"])
        messages = messages[max(asked, default=0) :]
        results = [message for message in messages if isinstance(message, ToolMessage)]
        own = [result for result in results if result.tool_call_id == call["id"]] or results
        own = own or [ToolMessage(_without_a_message(goto, writes), tool_call_id="")]
        own[-1].tool_call_id, own[-1].name = call["id"] or "", own[-1].name or call["name"]
        others = [each for each in messages if isinstance(each, HumanMessage | SystemMessage)]
        return cls(own[-1], others, writes, goto)

    def stored(self, can_store: Callable[[Any], bool]) -> dict[str, Any]:
        """For a journal. An artifact may be any object, and the model never reads it."""
        artifact = self.message.artifact
        artifact = artifact.model_dump(mode="json") if isinstance(artifact, TaskUpdate) else artifact
        kept = artifact if artifact is not None and can_store(artifact) else None
        return {**vars(self), "message": self.message.model_copy(update={"artifact": kept})}


def _pairs(update: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(update, BaseMessage):
        return [("messages", update)]
    if isinstance(update, list | tuple):
        return update
    return update.items() if isinstance(update, Mapping) else getattr(update, "__dict__", {}).items()


def _without_a_message(goto: Sequence[Any], writes: Sequence[tuple[str, Any]]) -> str:
    did = [f"set {key}" for key, _ in writes] + [f"handed over to {t.node if isinstance(t, Send) else t}" for t in goto]
    return f"The tool {' and '.join(did) or 'returned nothing'}."


def make_fit(result: ToolMessage, agent: str, limit: int | None, tokens_left: int | None) -> None:
    """Take the secrets out of an error, and cut text past the user's limit or budget. Images and files stay whole."""
    if not isinstance(result.content, str):
        result.content = list(map(_readable, result.content))
    whole = text_of(result)
    text, why = well_formed(redacted(whole) if result.status == "error" else whole), f"max_tool_result={limit}"
    if tokens_left is not None and min(len(text), limit or len(text)) > max(_CHARS_PER_TOKEN * tokens_left, _SHORT):
        # Whole, it would end the run. This takes a third of what is left, as every later call reads it again.
        limit, why = max(tokens_left, _SHORT), "what the budget has room for"
    if limit and len(text) > limit:
        _log.warning("%s's tool %s returned %d characters, which were cut to %s.", agent, result.name, len(text), why)
        text = clipped(text, limit)
    if text != whole:
        result.content = [{"type": "text", "text": text}, *media] if (media := media_of(result)) else text


def _readable(block: Any) -> Any:
    """Data may only look like a block, and an MCP server may link to an address that no provider can fetch."""
    kind = block.get("type") if isinstance(block, dict) else None
    is_media = kind in ("file", "image")
    if (kind == "text" and not isinstance(block.get("text"), str)) or (is_media and not block.keys() & _PAYLOADS):
        return {"type": "text", "text": json.dumps(block, ensure_ascii=False, default=str)}
    url = block.get("url") if is_media else None
    if isinstance(url, str) and not url.lower().startswith(_FETCHED):
        return link(url)
    return block


def text_of(result: BaseMessage) -> str:
    """`text` would run the end of one block into the start of the next."""
    return "\n".join(_texts(result))


def media_of(message: BaseMessage) -> list[Any]:
    """Its images, files and other blocks that are not text."""
    blocks = () if isinstance(message.content, str) else message.content
    return [block for block in blocks if isinstance(block, dict) and block.get("type") != "text"]


def _texts(message: BaseMessage) -> list[str]:
    blocks = [message.content] if isinstance(message.content, str) else message.content
    return [
        b if isinstance(b, str) else b.get("text", "") for b in blocks if isinstance(b, str) or b.get("type") == "text"
    ]


def extended(message: BaseMessage, text: str, media: Sequence[Any] = ()) -> BaseMessage:
    """A copy with more at its end. Some chat templates take no two messages in a row from the user."""
    if isinstance(message.content, str):
        joined = f"{message.content}\n\n{text}"
        content: Any = [{"type": "text", "text": joined}, *media] if media else joined
    else:
        content = [*message.content, {"type": "text", "text": f"\n\n{text}"}, *media]
    return message.model_copy(update={"content": content})


def tool_error(error: Exception) -> str:
    return redacted(f"Error: {type(error).__name__}: {error}")
