"""The <tool_call> convention, which SmolLM2, Qwen and Hermes models were trained on."""

import json
import re
import uuid
from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.messages import InvalidToolCall, ToolCall
from langchain_core.messages.tool import invalid_tool_call, tool_call

CALL, END_CALL = "<tool_call>", "</tool_call>"

# The end tag is optional: models often stop without it.
_BLOCK = re.compile(f"{CALL}(.*?)(?:{END_CALL}|(?={CALL})|\\Z)", re.DOTALL)

_INSTRUCTIONS = """\
You have access to the following tools:
<tools>{tools}</tools>

If you need a tool, your reply MUST have the following format, and NO other text.
<tool_call>[
{{"name": "func_name1", "arguments": {{"argument1": "value1", "argument2": "value2"}}}}
]</tool_call>
Once you have the results, or if no tool helps, answer in plain text."""

# SmolLM2 was not trained on results: it echoes one in tags, and repeats the call after a bare one.
_RESULT = "The tool returned: {}\nIf that is enough, answer now in plain text, without a tool call."


def as_text(chat: Sequence[dict[str, Any]], tools: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Rewrite a chat in OpenAI's format for a template that knows nothing of tools."""
    turns: list[dict[str, Any]] = []
    previous = None
    for message in chat:
        role, content = message["role"], message["content"]
        if calls := [call["function"] for call in message.get("tool_calls", ())]:
            content = f"{content}\n{CALL}{_json(calls)}{END_CALL}".lstrip()
        if role == "tool":
            content = _RESULT.format(content)
        if role == previous == "tool":
            # Some templates insist that user and assistant alternate.
            turns[-1]["content"] += f"\n{content}"
        else:
            turns.append({"role": "user" if role == "tool" else role, "content": content})
        previous = role
    if tools:
        if not turns or turns[0]["role"] != "system":
            turns.insert(0, {"role": "system", "content": ""})
        listing = _json([_as_trained(tool.get("function", tool)) for tool in tools])
        turns[0]["content"] = f"{turns[0]['content']}\n\n{_INSTRUCTIONS.format(tools=listing)}".lstrip()
    return turns


def grammar(functions: Sequence[dict[str, Any]], *, listed: bool) -> str:
    """A grammar, in llguidance's Lark, for one call to any of `functions`."""
    style = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False, "lenient": True}
    calls, rules = [], []
    for n, function in enumerate(functions):
        start = _json({"name": function["name"], "arguments": None}).removesuffix("null}")
        calls.append(f'{_json(start)} arguments{n} "}}"')
        schema = {"type": "object", **function.get("parameters", {}), "x-guidance": style}
        rules.append(f"arguments{n}: %json {_json({'additionalProperties': False, **schema})}")
    return "\n".join(['start: "[" call "]"' if listed else "start: /\\s?/ call", f"call: {' | '.join(calls)}", *rules])


def parse(text: str, names: Collection[str]) -> tuple[str, list[ToolCall], list[InvalidToolCall]]:
    """Split a reply into its prose, its calls, and its attempts at calls."""
    if CALL not in text:
        # Llama's templates ask for a bare object. It is a call only if it names a tool: it could be an answer.
        calls, invalid = _read(text)
        if calls and not invalid and all(call["name"] in names for call in calls):
            return "", calls, []
        return text, [], []
    blocks = [_read(block) for block in _BLOCK.findall(text)]
    return (
        _BLOCK.sub("", text).strip(),
        [call for calls, _ in blocks for call in calls],
        [call for _, invalid in blocks for call in invalid],
    )


def _as_trained(function: dict[str, Any]) -> dict[str, Any]:
    # Pydantic puts "properties" first, and SmolLM2 then copies that key into its arguments.
    parameters = {"type": "object", **function.get("parameters", {})}
    return {"type": "function", "function": {**function, "parameters": parameters}}


def _read(block: str) -> tuple[list[ToolCall], list[InvalidToolCall]]:
    try:
        value = json.loads(block, strict=False)
    except (ValueError, RecursionError) as error:
        named = re.search(r'"name":\s*"([^"]+)"', block)
        reason = f"The call is not valid JSON: {error}."
        return [], [invalid_tool_call(name=named[1] if named else None, args=block.strip(), id=_id(), error=reason)]
    calls, invalid = [], []
    for item in value if isinstance(value, list) else [value]:
        fields = item if isinstance(item, dict) else {}
        name = fields["name"] if isinstance(fields.get("name"), str) else None
        arguments = _arguments(fields.get("arguments", fields.get("parameters", {})))
        if name and arguments is not None:
            calls.append(tool_call(name=name, args=arguments, id=_id()))
        else:
            reason = 'A call is an object with a "name" and an object of "arguments".'
            invalid.append(invalid_tool_call(name=name, args=_json(item), id=_id(), error=reason))
    return calls, invalid


def _arguments(value: object) -> dict[str, Any] | None:
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError:
            return None
    return value if isinstance(value, dict) else None


def _id() -> str:
    return f"call_{uuid.uuid4().hex[:12]}"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
