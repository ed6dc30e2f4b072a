"""Read the files that coding agents save their runs in, as transcripts."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from pactgraph.base.files import read_bytes
from pactgraph.base.json_text import STORED_DEPTH, BoundedDecoder
from pactgraph.compaction.apis import MESSAGES, RESPONSES
from pactgraph.compaction.apis.responses import BUILT_IN_CALLS
from pactgraph.compaction.transcript import ChatHistory, Message, NotUnderstood
from pactgraph.errors import InputError

MAX_BYTES = 512 * 2**20
SUFFIXES = (".json", ".jsonl", ".traj")

_HISTORY_KEYS = ("messages", "history", "traj", "input")
_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")
_ANTHROPICS_BLOCKS = ("tool_use", "tool_result")
_ITEMS = ("function_call", "custom_tool_call", *BUILT_IN_CALLS, "reasoning", "message")
EXPECTED = (
    "Give a run of mini-swe-agent, SWE-agent or OpenHands, or a history of Chat Completions, Messages or Responses, "
    "as JSON or JSON Lines."
)


@dataclass(frozen=True)
class Recording:
    name: str
    transcript: ChatHistory


def files_in(folder: Path) -> list[Path]:
    found = sorted(p for p in folder.rglob("*") if p.name.removesuffix(".gz").endswith(SUFFIXES) and p.is_file())
    if not found:
        raise InputError(f"The folder {folder} has no {', '.join(SUFFIXES)} file. {EXPECTED}")
    return found


def read_recordings(path: Path) -> list[Recording]:
    """Empty for JSON that is something else. A run whose agent never started has no messages."""
    values = list(_json_values(_text(path), path))
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    runs = [values] if values and _is_entry(values[0]) else values
    if not any(map(_history, runs)):
        return []
    recordings = []
    for number, run in enumerate(runs, 1):
        name = f"{path}#{number}" if len(runs) > 1 else str(path)
        try:
            transcript = _transcript(run)
            transcript.texts()
        except NotUnderstood as error:
            raise InputError(f"Cannot read the run {name}: {error}. {EXPECTED}") from None
        except (AttributeError, LookupError, TypeError):
            raise InputError(f"Cannot read the run {name}: its history is malformed. {EXPECTED}") from None
        recordings.append(Recording(name, transcript))
    return _whole_runs(recordings)


def _whole_runs(recordings: list[Recording]) -> list[Recording]:
    """A log of requests has each run many times over. A history that another one continues is no run of its own."""
    prefixes = [
        [*accumulate(each.transcript.texts(), lambda before, text: hash((before, str(text))), initial=0)]
        for each in recordings
    ]
    continued = {prefix for own in prefixes for prefix in own[1:-1]}
    last = [(own[-1], each) for each, own in zip(recordings, prefixes, strict=True) if own[-1] not in continued]
    # In such a log, a request that is there twice was retried.
    return list(dict(last).values()) if len(last) < len(recordings) else recordings


def _text(path: Path) -> str:
    data = read_bytes(path, "the recording", MAX_BYTES)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise InputError(f"Cannot read the recording {path}: its gzip data is damaged or cut short.") from None
        if len(data) > MAX_BYTES:
            raise InputError(f"The recording {path} unpacks to more than {MAX_BYTES // 2**20} MB. Split it.")
    try:
        return data.decode(json.detect_encoding(data), "surrogatepass")
    except UnicodeDecodeError:
        raise InputError(f"The recording {path} is not UTF-8 or UTF-16 text. {EXPECTED}") from None


def _json_values(text: str, path: Path) -> Iterator[Any]:
    decoder, position = BoundedDecoder(strict=False, max_depth=STORED_DEPTH), 0
    while (gap := _BETWEEN_VALUES.match(text, position)) and gap.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, gap.end())
        except ValueError as error:
            cause = error if isinstance(error, json.JSONDecodeError) else "it has a huge number"
            raise InputError(f"The recording {path} is not valid JSON: {cause}.") from None
        yield value


def _is_entry(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and ("role" in value or _is_event(value) or value.get("type") in _ITEMS)
        and "response" not in value
    )


def _is_event(entry: dict[str, Any]) -> bool:
    return "role" not in entry and "source" in entry and ("action" in entry or "observation" in entry)


def _history(run: Any) -> list[Any]:
    if isinstance(run, dict) and isinstance(asked := run.get("responses_create_params"), dict):
        # A rollout: the request that began it, and every item that followed.
        given, response = asked.get("input"), run.get("response")
        opening = [{"role": "user", "content": given}] if isinstance(given, str) else _history(given)
        return [*opening, *_history(response.get("output") if isinstance(response, dict) else None)]
    candidates = [run.get(key) for key in _HISTORY_KEYS] if isinstance(run, dict) else [run]
    return next((found for found in candidates if isinstance(found, list) and found and _is_entry(found[0])), [])


def _transcript(run: Any) -> ChatHistory:
    """The API is told by the history's shape."""
    history, fields = _history(run), run.get("responses_create_params", run) if isinstance(run, dict) else {}
    if any(entry.get("type") in _ITEMS[:-1] or _has_block(entry, ("input_text", "output_text")) for entry in history):
        return RESPONSES.transcript({"instructions": fields.get("instructions"), "input": history})
    if history and ("system" in fields or any(_has_block(entry, _ANTHROPICS_BLOCKS) for entry in history)):
        return MESSAGES.transcript({"system": fields.get("system"), "messages": history})
    return ChatHistory(_messages(run))


def _has_block(entry: Message, kinds: tuple[str, ...]) -> bool:
    content = entry.get("content")
    return isinstance(content, list) and any(isinstance(each, dict) and each.get("type") in kinds for each in content)


def _messages(run: Any) -> list[Message]:
    history = _history(run)
    if history and _is_event(history[0]):
        settings = ((run.get("metadata") or {}).get("llm_config") or {}) if isinstance(run, dict) else {}
        return _from_events(history, settings.get("max_message_chars"))
    # mini-swe-agent ends a run with a message that no model reads.
    return [_as_sent(entry) for entry in history if entry.get("role") != "exit"]


def _as_sent(entry: Message) -> Message:
    if entry.get("tool_call_ids"):
        return {**entry, "tool_call_id": entry["tool_call_ids"][0]}
    return entry


def _from_events(events: list[Message], limit: int | None) -> list[Message]:
    """OpenHands stores each reply on the actions that it caused, and each observation before it was cut to `limit`."""
    messages: list[Message] = []
    asked: set[str] = set()
    for event in events:
        call, action = event.get("tool_call_metadata"), event.get("action")
        if call and action:
            if call["tool_call_id"] not in asked:
                reply = call["model_response"]["choices"][0]["message"]
                asked = {made["id"] for made in reply.get("tool_calls") or ()}
                messages.append({**reply, "role": "assistant"})
        elif call:
            asked.discard(call["tool_call_id"])
            text = event.get("content") or ""
            if limit and 0 < limit < len(text):
                text = f"{text[: limit // 2]}\n[truncated]\n{text[-(limit // 2) :]}"
            text += ((event.get("extras") or {}).get("metadata") or {}).get("suffix") or ""
            messages.append({"role": "tool", "tool_call_id": call["tool_call_id"], "content": text})
        elif action in ("message", "system"):
            if asked and messages[-1]["role"] == "assistant":
                # A call to `finish` has no result. When the chat goes on, it is sent as plain text.
                messages[-1] = {"role": "assistant", "content": messages[-1].get("content")}
            role = "system" if action == "system" else "user" if event["source"] == "user" else "assistant"
            messages.append({"role": role, "content": event["args"]["content"]})
    return messages
