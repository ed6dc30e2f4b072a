"""Choose what stays in a prompt that has outgrown the context. Sizes are in characters, and no model is asked."""

import json
from collections.abc import Callable, Sequence
from itertools import groupby

from langchain_core.messages import AIMessage, BaseMessage

from pactgraph.channel import Fold, Turn
from pactgraph.message import USER, PactMessage
from pactgraph.task import TaskState
from pactgraph.turns import prompt

Selected = Sequence[tuple[Turn, PactMessage]]

LEFT_OUT = "(Earlier messages were left out or shortened, to fit your context.)"
_FRAME = 32
"""About what a message adds to a request besides its text."""
_SHORTEST = 80
"""A text that is cut to less than this says nothing."""


def choose(selected: Selected, size: Callable[[Turn, PactMessage], int], task: TaskState, room: int) -> Fold:
    """Fill `room` with the task state, earlier questions and the latest messages. The question itself is not counted.

    The newest messages are the ones to respond to, so they may take half as much again before they are cut.
    """
    asked = max(n for n, (_, message) in enumerate(selected) if message.sender == USER)
    snapshot = prompt.render_task(task)
    if len(snapshot) > room // 2:
        snapshot = prompt.outline_task(task)
    else:
        room -= len(snapshot)
    others = [pair for n, pair in enumerate(selected) if n != asked]
    # Parallel turns stay or go together. Those that a nested team is shown all have the number 0, but came in order.
    steps = [list(step) for _, step in groupby(others, lambda pair: pair[0].number or -1 - pair[0].branch)]
    context = selected[asked][1].state
    clip = room * 3 // 2 // max(1, bool(context) + (len(steps[-1]) if steps else 0)) - _FRAME
    clip = clip if clip >= _SHORTEST else 0
    kept, left = {selected[asked][0].id}, room - min(len(context), clip)

    def cost(step: Selected) -> int:
        return sum(min(size(*pair), clip) + len(pair[0].ask) + _FRAME for pair in step)

    # A follow-up such as "Go on" means little without the opening question.
    questions = [pair for pair in others if pair[1].sender == USER]
    for question in [*questions[:1], *reversed(questions[1:])] if clip else ():
        if left - cost([question]) >= room * 2 // 3:
            kept.add(question[0].id)
            left -= cost([question])
    for step in reversed(steps) if clip else ():
        left -= cost([pair for pair in step if pair[0].id not in kept])
        if left < 0 and step is not steps[-1]:
            break
        kept.update(turn.id for turn, _ in step)
    return Fold(
        kept=tuple(turn.id for turn, _ in selected if turn.id in kept),
        clip=clip,
        snapshot="\n".join(filter(None, [LEFT_OUT, snapshot])),
    )


def clipped(text: str, limit: int) -> str:
    """Both ends, as a result or an error is often last. The gap is within a line, so it starts no line of its own."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit - limit // 2], text[len(text) - limit // 2 :]
    return f"{head} … ({len(text) - limit} characters left out) … {tail}".strip()


def shorten_loop(exchange: Sequence[BaseMessage], room: int) -> list[BaseMessage] | None:
    """The latest rounds of a tool loop, each call with its result. None if not even the last round's calls fit."""
    starts = [n for n, message in enumerate(exchange) if isinstance(message, AIMessage)]
    asked, *results = exchange[starts[-1] :]
    clip = (room * 3 // 2 - chars([asked])) // len(results) - _FRAME
    if clip < _SHORTEST:
        return None
    kept = [asked, *(_with_text(result, clipped(result.text, clip)) for result in results)]
    first = starts[-1]
    for start in reversed(starts[:-1]):
        if chars([*exchange[start:first], *kept]) > room:
            break
        kept, first = [*exchange[start:first], *kept], start
    if first:
        kept[-1] = _with_text(kept[-1], f"{kept[-1].text}\n{prompt.CALLS_LEFT_OUT}")
    return kept


def latest_texts(texts: Sequence[str], room: int) -> list[str]:
    kept = [clipped(text, room) for text in texts[-1:] if room >= _SHORTEST]
    for text in reversed(texts[:-1]) if kept else ():
        if sum(map(len, [text, *kept])) > room:
            break
        kept.insert(0, text)
    return kept if len(kept) == len(texts) else [prompt.CALLS_LEFT_OUT, *kept]


def chars(messages: Sequence[BaseMessage]) -> int:
    calls = [[*m.tool_calls, *m.invalid_tool_calls] for m in messages if isinstance(m, AIMessage)]
    return sum(len(m.text) + _FRAME // 2 for m in messages) + sum(len(json.dumps(c)) for c in calls if c)


def _with_text(result: BaseMessage, text: str) -> BaseMessage:
    """Its images and files stay."""
    if text == result.text:
        return result
    media = [block for block in result.content if isinstance(block, dict) and block.get("type") != "text"]
    return result.model_copy(update={"content": [{"type": "text", "text": text}, *media] if media else text})
