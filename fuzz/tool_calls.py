"""Fuzz the reader of tool calls that are written as text: python fuzz/tool_calls.py -max_total_time=300"""

import json
import sys

import atheris

with atheris.instrument_imports(include=["pactgraph.models.tool_calls"]):
    from pactgraph.models import tool_calls

NAMES = ("depth", "area")
CALL = '{"name": "depth", "arguments": {"lake": "Vann"}}'
PIECES = (
    *("<tool_call>", "</tool_call>", "<|tool_call|>", "[TOOL_CALLS]", "[ARGS]", "<|python_tag|>", "<|eom_id|>"),
    *("<function=", "</function>", "<parameter=lake>", "</parameter>", "<arg_key>a</arg_key><arg_value>"),
    *("</arg_value>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>", "<|tool_call_begin|>"),
    *("<|channel|>commentary to=", "<|message|>", "functools", "functions.", "```json\n", "\n```", "Let me see.\n"),
    *(CALL, '{"name": ', '"depth"', "depth", ', "arguments": ', '"function": ', '"tool_calls": ', '{"lake": 1}'),
    *('depth(lake="Vann")', "Final Answer:", "null", "1e999", "[" * 400, "\ud800"),
)


def text_of(data: bytes) -> str:
    """Each byte is an ASCII character or a piece of some convention, so that mutations reach every branch."""
    return "".join(chr(byte) if byte < 128 else PIECES[byte % len(PIECES)] for byte in data)


def check(data: bytes) -> None:
    text = text_of(data)
    prose, calls, invalid = tool_calls.parse(text, NAMES)
    remaining = iter(text)
    assert all(character in remaining for character in prose), "The prose is not part of the reply."
    assert calls or invalid or prose == text or "[" in text, "Only an empty list of calls may vanish."
    ids = [call["id"] for call in calls] + [call["id"] for call in invalid]
    assert all(ids) and len(set(ids)) == len(ids)
    assert all(call["name"] and isinstance(call["args"], dict) and json.dumps(call["args"]) for call in calls)
    assert all(call["error"] for call in invalid)
    tool_calls.read_arguments(text)

    written = json.dumps({"name": "area", "arguments": {"lake": text}}, ensure_ascii=False)
    prose, calls, invalid = tool_calls.parse(f"<tool_call>{written}</tool_call>", NAMES)
    assert (prose, [call["args"] for call in calls], invalid) == ("", [{"lake": text}], []), "An argument changed."
    quoted = f"It reads:\n> {' '.join(text.split())}"
    assert tool_calls.parse(quoted, NAMES) == (quoted, [], []), "A quotation was taken for a call."


if __name__ == "__main__":
    atheris.Setup([sys.argv[0], "-timeout=10", "-max_len=2048", *sys.argv[1:]], check)
    atheris.Fuzz()
