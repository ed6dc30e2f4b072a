"""The Berkeley Function Calling Leaderboard: the next function of the ground truth, in one turn or many."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from pactgraph.calibration.nextstep.sources.fields import label, objects, part, words
from pactgraph.calibration.nextstep.step import Draft, calls_so_far, drawn, tool_draft
from pactgraph.errors import InputError
from pactgraph.evaluation.datasets.rows import BadRow, Columns, DataRow, parsed

_QUESTIONS = Columns(
    required=("id", "question"),
    optional=("function", "involved_classes", "excluded"),
    spellings={"excluded": "excludedfunction"},
)
_ANSWERS = Columns(required=("id", "ground_truth"))
_DOCS = Columns(required=("name",), optional=("description", "parameters"))
_DOC_FILES = {
    "GorillaFileSystem": "gorilla_file_system",
    "MathAPI": "math_api",
    "MessageAPI": "message_api",
    "TicketAPI": "ticket_api",
    "TradingBot": "trading_bot",
    "TravelAPI": "travel_booking",
    "TwitterAPI": "posting_api",
    "VehicleControlAPI": "vehicle_control",
}

Call = tuple[str, str]
"""A function's name, and the call with its arguments."""


@dataclass(frozen=True)
class _Case:
    id: str
    requests: list[str]
    calls: list[list[Call]]
    """Those of each turn."""
    functions: dict[str, str]
    multi_turn: bool


def drafts(path: Path) -> Iterator[Draft]:
    """The receiver sees the request and the functions' names. The sender sees what they do, and earlier turns."""
    answers = path.parent / "possible_answer" / path.name
    if path.is_file() and not answers.is_file():
        if path.parent.name == answers.parent.name:
            raise InputError(f"{path} has BFCL's answers. Name its questions: {path.parent.parent / path.name}.")
        if "irrelevance" in path.name:
            raise InputError(f"In {path.name} no call is right, so it has no next step. Choose another of BFCL's sets.")
        raise InputError(
            f"BFCL's answers to {path.name} belong in {answers}, and are not there. Keep its folders as published."
        )
    truths = dict(parsed(answers, _ANSWERS, _truth)) if path.is_file() else {}
    docs = cache(partial(_documented, path.parent / "multi_turn_func_doc"))
    entries = parsed(path, _QUESTIONS, lambda row: _entry(row, truths, docs))
    pool = [name for entry in entries for turn in entry.calls for name in dict(turn)]
    known = {name: text for entry in entries for name, text in entry.functions.items()}
    for entry in entries:
        yield from _steps(entry, pool, known)


def _steps(entry: _Case, pool: list[str], known: dict[str, str]) -> Iterator[Draft]:
    done: list[Call] = []
    for turn, (request, calls) in enumerate(zip(entry.requests, entry.calls, strict=True)):
        for n, call in enumerate(calls):
            key, to_come = f"{entry.id}/{len(done) + 1}", dict(calls[n:])
            others = [name for name in drawn(pool, key) if name in entry.functions] if entry.multi_turn else []
            others += drawn(list(entry.functions), key)
            if not entry.multi_turn:
                others += [name for name in drawn(pool, key) if not any(_alike(name, gold) for gold in to_come)]
            others = [name for name in others if name not in to_come]
            yield tool_draft(
                id=key,
                instance=entry.id,
                position=len(done),
                view=f"The user asks: {request}\n{calls_so_far([name for name, _ in done])}",
                context="\n".join(f"Earlier request: {each}" for each in reversed(entry.requests[:turn]) if each),
                state="\n".join(f"Done: {text}" for _, text in done),
                artifact=call[0],
                distractors=others,
                notes={name: entry.functions.get(name, known[name]) for name in (call[0], *others)},
            )
            done.append(call)


def _alike(one: str, other: str) -> bool:
    """Another row's `calc_area_triangle` would be as right as this row's `triangle.area`."""
    first, second = _words_in(one), _words_in(other)
    return len(first & second) >= min(2, len(first), len(second))


@cache
def _words_in(name: str) -> frozenset[str]:
    return frozenset(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name))


def _entry(row: DataRow, truths: dict[str, list[list[Call]]], docs: Any) -> _Case:
    name, turns = row.text("id"), row.nested("question")
    if name not in truths:
        raise BadRow(f"possible_answer/ has no answer for {name!r:.60}")
    if not isinstance(turns, list) or len(turns) != len(truths[name]):
        raise BadRow(f"the question must be a list of {len(truths[name])} turns, as its answer is")
    said = [[each for each in objects(turn, "question's turn") if each.get("role") == "user"] for turn in turns]
    if multi_turn := bool(row.values("involved_classes")):
        functions = {key: text for each in _names(row, "involved_classes") for key, text in docs(each).items()}
        excluded = _names(row, "excluded") if row.values("excluded") else []
    else:
        functions, excluded = dict(map(_described, objects(row.nested("function"), "function"))), []
    called = {called for turn in truths[name] for called, _ in turn}
    if unknown := called - functions.keys():
        raise BadRow(f"its answer calls {min(unknown)!r:.60}, which is not among its functions")
    functions = {key: text for key, text in functions.items() if key in called or key not in excluded}
    requests = [" ".join(words(each.get("content")) for each in turn) for turn in said]
    return _Case(name, requests, truths[name], functions, multi_turn)


def _names(row: DataRow, column: str) -> list[str]:
    names = row.nested(column)
    return [label(each, f"each of the {column}") for each in (names if isinstance(names, list) else [names])]


def _truth(row: DataRow) -> tuple[str, list[list[Call]]]:
    truth = row.nested("ground_truth")
    if isinstance(truth, list) and truth and all(isinstance(turn, list) for turn in truth):
        turns = [[(label(words(call).partition("(")[0], "a call"), words(call)) for call in turn] for turn in truth]
        return row.text("id"), turns
    calls = [pair for call in objects(truth, "ground_truth") for pair in call.items()]
    return row.text("id"), [[(label(name, "a call"), f"{name} {json.dumps(given)}") for name, given in calls]]


def _documented(folder: Path, kind: str) -> dict[str, str]:
    def function(row: DataRow) -> tuple[str, str]:
        return _described({name: next(iter(row.values(name)), None) for name in ("name", "description", "parameters")})

    if kind not in _DOC_FILES:
        raise BadRow(f"it involves {kind!r:.60}, which is none of: {', '.join(_DOC_FILES)}")
    return dict(parsed(folder / f"{_DOC_FILES[kind]}.json", _DOCS, function))


def _described(function: dict[str, Any]) -> tuple[str, str]:
    # In the multi-turn sets, each description opens with the same paragraph about its class.
    text = words(function.get("description")).rpartition("Tool description: ")[2]
    parameters = part(function, "parameters", "properties")
    takes = f" Takes {', '.join(map(words, parameters))}." if isinstance(parameters, dict) and parameters else ""
    return label(function.get("name"), "a function's name"), text + takes
