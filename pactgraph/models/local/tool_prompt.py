"""Ask for calls in the <tool_call> convention, which SmolLM2, Qwen and Hermes models were trained on."""

import json
from collections.abc import Sequence
from typing import Any

from pactgraph.models.tool_calls import CALL, END_CALL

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


def _as_trained(function: dict[str, Any]) -> dict[str, Any]:
    # Pydantic puts "properties" first, and SmolLM2 then copies that key into its arguments.
    parameters = {"type": "object", **function.get("parameters", {})}
    return {"type": "function", "function": {**function, "parameters": parameters}}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
