"""A paused run's questions for a person, and the command that brings the replies later."""

import argparse
import json
import os
import shlex
import sys
from typing import Any

from langgraph.types import Interrupt
from pydantic_core import to_json

from pactgraph.base.files import decode_text
from pactgraph.base.json_text import parse_json
from pactgraph.cli.options import typed_again
from pactgraph.errors import InputError

_NOT_REPEATED = ("execute", "team", "question", "reply", "checkpoint", "thread")
_SETTINGS = ("PACTGRAPH_MODEL", "PACTGRAPH_WORKSPACE", "PACTGRAPH_TEST_COMMAND")
"""Another shell would not have these, and their defaults are another model and another folder."""


def wording(value: Any) -> tuple[str, str]:
    """An interrupt's question, and the detail to show before it."""
    if isinstance(value, str):
        return value, ""
    if isinstance(value, dict) and isinstance(value.get("question"), str):
        detail, rest = value.get("detail") or "", {k: v for k, v in value.items() if k not in ("question", "detail")}
        shown = [detail if isinstance(detail, str) else _as_json(detail), _as_json(rest) if rest else ""]
        return value["question"], "\n".join(filter(None, shown))
    return "The run waits for your reply.", _as_json(value)


def at_a_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def read_line() -> str | None:
    """What the person types, or None at the end of input."""
    line = sys.stdin.buffer.readline()
    return decode_text(line, "The reply").strip() if line.strip() else "" if line else None


def resume_value(asked: Interrupt, reply: str) -> Any:
    """The person's text, or the JSON in it where the interrupt takes no text."""
    schema: Any = asked.response_schema
    # LangChain's approval middleware declares no schema for a batch of calls, yet fails on a text.
    reviews = isinstance(asked.value, dict) and "action_requests" in asked.value
    if not reviews and _takes_text(schema or {}):
        return reply
    try:
        return parse_json(reply)
    except ValueError:
        wanted = '{"decisions": [{"type": "approve"}]}' if reviews and not schema else json.dumps(schema)
        raise InputError(f"This question takes its reply as JSON, in the form {wanted}.") from None


def resume_command(args: argparse.Namespace, store: str, thread: str, replies: int = 0) -> str:
    """This command again, for any shell, without its question or any secret."""
    words = ["pactgraph", "run", args.team]
    options = {name: value for name, value in vars(args).items() if name not in _NOT_REPEATED}
    for name, value in {**options, "checkpoint": store, "thread": thread}.items():
        flag = "--" + name.replace("_", "-")
        if value is None or value is False:
            continue
        if value is True:
            words.append(flag)
            continue
        for each in value if isinstance(value, list) and name != "vllm_args" else [value]:
            text = each if name in ("checkpoint", "thread") else typed_again(name, each)
            words += [f"{flag}={text}"] if text.startswith("-") or not text else [flag, text]
    given = {name: typed_again(name, os.environ[name]) for name in _SETTINGS if os.environ.get(name)}
    settings = [f"{name}={shlex.quote(text)}" for name, text in given.items()]
    return " ".join([*settings, shlex.join([*words, *["--reply", "YOUR REPLY"] * replies])])


def _takes_text(schema: dict[str, Any]) -> bool:
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return any(map(_takes_text, choices))
    return "$ref" not in schema and "string" in schema.get("type", "string")


def _as_json(value: Any) -> str:
    return to_json(value, indent=1, serialize_unknown=True, bytes_mode="base64").decode()
