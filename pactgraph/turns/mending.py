"""Recover a nearly valid tool call, or say what the model is told when it must write the call again."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, InvalidToolCall, ToolCall, ToolMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call

from pactgraph.models import tool_calls
from pactgraph.models.usage import read_reply

TRIES = 3
"""After this many replies in a row without one valid call, the agent must go on without its tools."""
CALL_AGAIN = "Your last tool call could not be read. Call the tool again, with a valid JSON object of its arguments."
NO_MORE_CALLS = "No tool can be called now. Reply in words."

_REFUSED = re.compile(
    r"tool_use_failed|failed to call a function|tool call validation failed|but model called a tool"  # Groq
    r"|error parsing tool call|failed to parse tool call|malformed_function_call",  # Ollama, llama.cpp, Gemini
    re.IGNORECASE,
)
_KINDS = {"array": list, "object": dict}

Signatures = Mapping[str, Mapping[str, Any]]
"""For each tool's name, the JSON schema of each of its arguments."""


def signatures(schemas: Sequence[Mapping[str, Any]]) -> Signatures:
    functions = (schema.get("function", schema) for schema in schemas)
    return {each["name"]: each.get("parameters", {}).get("properties", {}) for each in functions if "name" in each}


def is_refused_call(error: BaseException) -> bool:
    """Whether a provider failed a request because it could not read the call that its own model wrote."""
    return bool(_REFUSED.search(f"{error} {error.__cause__ or ''}"))


def was_dropped(message: AIMessage) -> bool:
    """Whether the provider says that in the reply, from which it has removed the call."""
    reason = str(message.response_metadata.get("finish_reason"))
    is_lost = reason in ("tool_calls", "function_call") and not (message.invalid_tool_calls or message.text.strip())
    return not message.tool_calls and (is_lost or bool(_REFUSED.search(reason)))


def results_of_unreadable(message: AIMessage) -> list[ToolMessage]:
    """Providers refuse a request in which a call has no result."""
    return [
        ToolMessage(f"Error: {CALL_AGAIN}", tool_call_id=bad["id"], name=bad["name"], status="error")
        for bad in message.invalid_tool_calls
    ]


def holds_a_call(text: str, tools: Signatures) -> bool:
    return any(tool_calls.parse(text, tools)[1:])


def mended(message: AIMessage, tools: Signatures) -> AIMessage:
    """The reply with each call readable and under an id of its own. One that needs nothing is returned as it is."""
    calls, invalid, changes = list(message.tool_calls), list(message.invalid_tool_calls), {}
    if not (calls or invalid):
        text = read_reply(message).text
        if not text and (harmony := tool_calls.HARMONY_CALL.search(message.text)):
            text = message.text[harmony.start() :]
        prose, calls, invalid = tool_calls.parse(text, tools)
        if not (calls or invalid):
            return message
        changes["content"] = _replaced(message.content, text, prose)
    elif calls and not (invalid or calls[-1]["args"]) and tools.get(calls[-1]["name"]) and read_reply(message).cut_off:
        # It ended before the arguments, which is not to ask for their defaults.
        begun = calls.pop()
        invalid = [invalid_tool_call(name=begun["name"], args="", id=begun["id"], error=None)]
    unreadable: list[InvalidToolCall] = []
    for bad in invalid:
        # A stream marks bad arguments so, to keep LangChain from completing them.
        arguments = tool_calls.read_arguments((bad["args"] or "").removeprefix("invalid: "))
        if arguments is not None and bad["name"] and not changes and not read_reply(message).cut_off:
            calls.append(tool_call(name=bad["name"], args=arguments, id=bad["id"]))
        else:
            # Without its arguments, as servers parse the calls that are sent back to them.
            unreadable.append(invalid_tool_call(name=bad["name"] or "unknown", args="{}", id=bad["id"], error=None))
    calls = [_fitting(call, tools) for call in calls]
    taken: set[str | None] = {None, ""}
    for call in (*calls, *unreadable):
        call["id"] = tool_calls.new_id() if call["id"] in taken else call["id"]
        taken.add(call["id"])
    if not changes and not invalid and calls == message.tool_calls:
        return message
    return message.model_copy(update={**changes, "tool_calls": calls, "invalid_tool_calls": unreadable})


def _replaced(content: str | list[Any], text: str, prose: str) -> str | list[Any]:
    """Reasoning stays, in whichever form it came."""
    if isinstance(content, str):
        before, _, after = content.rpartition(text)
        return f"{before}{prose}{after}".strip() if text in content else prose
    others = [block for block in content if isinstance(block, dict) and block.get("type") != "text"]
    return [*others, *([{"type": "text", "text": prose}] if prose else [])]


def _fitting(call: ToolCall, tools: Signatures) -> ToolCall:
    """Undo what the tool's own schema shows to be a wrapper, or a second encoding."""
    name, arguments = tool_calls.known_name(call["name"], tools), call["args"]
    if not (wanted := tools.get(name)):
        return {**call, "name": name}
    if len(arguments) == 1 and arguments.keys() <= {"arguments", "parameters", "properties"} - wanted.keys():
        arguments = tool_calls.read_arguments(*arguments.values()) or arguments
    return {**call, "name": name, "args": {key: _decoded(arguments[key], wanted.get(key)) for key in arguments}}


def _decoded(value: Any, schema: Any) -> Any:
    if not (isinstance(value, str) and isinstance(schema, dict)):
        return value
    kinds = {str(choice.get("type")) for choice in schema.get("anyOf", [schema]) if isinstance(choice, dict)} - {"null"}
    if not kinds or not kinds <= _KINDS.keys():
        return value
    try:
        decoded = tool_calls.read_value(value)
    except ValueError:
        return value
    return decoded if any(isinstance(decoded, _KINDS[kind]) for kind in kinds) else value
