"""The tool by which an agent gets back, word for word, what a fold has cut."""

from typing import Annotated, Any

from langchain_core.messages import BaseMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.prebuilt import InjectedState

from pactgraph.compaction.messages import as_dict
from pactgraph.compaction.records import RECALL, recall_key
from pactgraph.compaction.transcript import read_texts

_DESCRIPTION = "Read again, in full, an earlier result or call that was cut. Give the key from the note at the cut."


def recall_tool() -> BaseTool:
    def recall(key: str, messages: Annotated[list[Any], InjectedState("messages")]) -> str:
        wanted = key.strip(" \"'").lower()
        texts = read_texts([as_dict(message) for message in messages if isinstance(message, BaseMessage)])
        found = [
            "\n".join(filter(None, [each.content, *each.arguments])) for each in texts if recall_key(each) == wanted
        ]
        if not found:
            raise ToolException(f"Error: nothing was cut under the key {key!r}. Copy it from the note at the cut.")
        return "\n\n".join(dict.fromkeys(found))

    return StructuredTool.from_function(recall, name=RECALL, description=_DESCRIPTION, handle_tool_error=True)
