"""Puts into the messages what some chat templates leave out of a tool loop.

Granite 3's and SmolLM3's templates offer tools, but show no earlier call. The model then sees results without the calls
that asked for them, and empty turns of its own to imitate. Granite's also says how to call a tool only when there is no
system message, and without that the model describes a call and makes up its result.
"""

import json
import re
from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from pactgraph.models.tool_calls import CALL, END_CALL

_CALL_LIST = "<|tool_call|>"
_HOW_TO_CALL = (
    f"When you need a tool, respond only with {_CALL_LIST} followed by a JSON list, "
    'as in [{"name": "TOOL", "arguments": {...}}].'
)
_FAMILIES = ((r"granite-?3\.\d", _CALL_LIST), (r"smollm3", CALL))


def marker_by_name(model: str) -> str | None:
    """What opens a call, if the model's template is known to have these gaps. A server does not show its template."""
    return next((marker for name, marker in _FAMILIES if re.search(name, model, re.IGNORECASE)), None)


def marker_by_template(template: str) -> str | None:
    """The same, from a template that offers tools."""
    if "tool_calls" in template:
        return None
    return _CALL_LIST if _CALL_LIST in template else CALL


def filled_in(messages: Sequence[BaseMessage], marker: str | None, *, has_tools: bool) -> list[BaseMessage]:
    """The messages for a template with that marker. Calls also stay in their own field, as servers check for them."""
    if marker is None:
        return list(messages)
    filled = [_with_calls(message, marker) if isinstance(message, AIMessage) else message for message in messages]
    if marker == _CALL_LIST and has_tools and filled and isinstance(filled[0], SystemMessage):
        filled[0] = SystemMessage(f"{filled[0].text}\n\n{_HOW_TO_CALL}")
    return filled


def _with_calls(message: AIMessage, marker: str) -> AIMessage:
    calls = [{"name": call["name"], "arguments": call["args"]} for call in message.tool_calls]
    calls += [{"name": call["name"] or "", "arguments": {}} for call in message.invalid_tool_calls]
    if not calls:
        return message
    if marker == _CALL_LIST:
        written = marker + json.dumps(calls, ensure_ascii=False)
    else:
        written = "\n".join(f"{CALL}\n{json.dumps(call, ensure_ascii=False)}\n{END_CALL}" for call in calls)
    return message.model_copy(update={"content": f"{message.text}\n{written}".lstrip()})
