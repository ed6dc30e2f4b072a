"""Lay out what an agent reads, so that each request starts with the bytes of its last one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from pactgraph.base.diff import differences
from pactgraph.base.text import cached_by_size
from pactgraph.channel import Turn
from pactgraph.document import Document
from pactgraph.ledger import DOCUMENT, INSTRUCTIONS, QUESTION
from pactgraph.message import OUTER, USER, PactMessage
from pactgraph.protocols.base import EdgeProtocol
from pactgraph.protocols.labels import defuse, defuse_value
from pactgraph.task import Conflict, Edit, Step, TaskState, TaskUpdate

CALL_TOOLS_FIRST = (
    "First call any tools that you need, and wait for their results. "
    "Write your message only after that, and never make up a tool's result."
)
"""Without it, a model takes the request for a reply to mean at once, and makes up what its tools would say."""
TOOLS_ARE_OVER = "You have used all your tool calls for this turn. Reply with what you have."
CALLS_LEFT_OUT = "(Your earlier tool calls in this turn took effect, but were left out to fit your context.)"

ATTACHMENT_TOKENS = 1600
"""About what providers charge for a large image."""
ATTACHMENT_CHARS = 4 * ATTACHMENT_TOKENS

_SHOWN_FILE_CHARS = 4000

Exchanges = dict[tuple[str, str, str], tuple[HumanMessage, AIMessage]]
"""Earlier turns as LangChain messages, which are too slow to make again for every prompt."""


@dataclass
class Prompt:
    messages: list[BaseMessage]
    parts: list[tuple[Turn, PactMessage, str]] = field(default_factory=list)
    """Each agent's message in the prompt, with the text that stands for it. Everything else is private input."""
    private: list[tuple[str, str | int]] = field(default_factory=list)
    """The system prompt, the documents and the questions, each under its key in `Charge.sources`."""
    stable: int = 0
    """The length of the documents, with which the first user message starts."""


def system_text(name: str, teammates: Sequence[str], instructions: str, format_: str) -> str:
    team = f", in a team with {', '.join(teammates)}" if teammates else ""
    return "\n\n".join(filter(None, [f"You are {name}{team}. {instructions}".strip(), format_]))


def build_prompt(
    reader: str,
    system: str,
    documents: Sequence[Document],
    selected: Sequence[tuple[Turn, PactMessage]],
    show: Callable[[PactMessage, bool], str],
    closing: Sequence[str],
    *,
    replay: bool,
    made: Exchanges,
) -> Prompt:
    """With `replay`, the reader's own messages stand as its earlier replies, each after the words that asked for it.

    Peers' messages share one user turn, as some chat templates insist that roles alternate.
    """
    prompt = Prompt([_system_message(system)])
    blocks = [render_document(document) for document in documents]
    prompt.private += [(INSTRUCTIONS, system), *zip(document_keys(reader, documents), blocks, strict=True)]
    attached: list[dict[str, Any]] = []
    prompt.stable = len("\n\n".join(blocks))
    if replay:
        # What a teammate wrote in parallel with the reader came after the reader's reply, as far as it could know.
        selected = sorted(selected, key=lambda pair: (pair[0].number, pair[0].sender != reader))
    for turn, message in selected:
        own = replay and turn.sender == reader
        text = show(message, own)
        if own:
            key = message.id, "\n\n".join([*blocks, turn.ask]), text or "(nothing)"
            prompt.messages += made.get(key) or made.setdefault(key, (_from_user(key[1], attached), AIMessage(key[2])))
            blocks, attached = [], []
        else:
            blocks.append(text)
            attached += message.attachments
        if message.sender != USER:
            prompt.parts.append((turn, message, text))
        else:
            prompt.private += [(QUESTION, text), *[(QUESTION, ATTACHMENT_CHARS)] * len(message.attachments)]
    prompt.messages.append(_from_user("\n\n".join(filter(None, [*blocks, *closing])), attached))
    return prompt


def _from_user(text: str, attached: Sequence[Any]) -> HumanMessage:
    return HumanMessage([{"type": "text", "text": text}, *attached] if attached else text)


def with_text(message: BaseMessage, text: str) -> HumanMessage:
    """One of a prompt's user messages with another text, and the same attachments."""
    return _from_user(text, () if isinstance(message.content, str) else message.content[1:])


@cached_by_size(1_000_000)
def _system_message(text: str) -> SystemMessage:
    return SystemMessage(text)


def document_keys(holder: str, documents: Sequence[Document]) -> list[str]:
    """For `Charge.sources`. The pages and rows of one file are one source."""
    return [DOCUMENT + (each.title or f"{holder}'s document {n}") for n, each in enumerate(documents, 1)]


def render_document(document: Document) -> str:
    title = " ".join(defuse_value(document.label).split())
    return f"Document{': ' + title if title else ':'}\n{defuse(document.text)}"


def render_message(message: PactMessage, protocol: EdgeProtocol, *, own: bool) -> str:
    """A message as its reader sees it. The reader's `own` has no name tag or remarks, as it did not write those."""
    if message.sender.startswith(OUTER):
        return message.text
    if message.sender == USER:
        context = f"{defuse(message.state)}\n\n" if message.state else ""
        update = render_update(message.update) if message.update else []
        return "\n".join([f"{context}Question: {defuse_value(message.text)}", *update])
    only_answers = message.answer == message.result and not (message.action or message.state)
    lines = ["" if only_answers else protocol.render(_defused(message))]
    if message.answer and not _states_answer(lines[0], message.answer):
        lines.append(f"Final Answer: {defuse_value(message.answer)}")
    lines += render_update(message.update) if message.update else []
    return "\n".join(filter(None, lines if own else [f"[{message.sender}] {remarks(message)}".strip(), *lines]))


def render_update(update: TaskUpdate) -> list[str]:
    return [
        *map(_render_step, update.plan),
        *map(_render_edit, update.edits),
        *(f"Settled conflict {defuse_value(conflict)}" for conflict in update.settle),
    ]


def render_task(task: TaskState) -> str:
    """A snapshot, for histories that do not show every update."""
    if not task:
        return ""
    lines = ["The team's task so far:", *map(_render_step, task.plan)]
    for path, file in task.files.items():
        lines.append(_render_edit(Edit(path=path, new=file.text, original=file.original)))
    return "\n".join([*lines, *map(render_conflict, task.conflicts)])


def outline_task(task: TaskState) -> str:
    """A snapshot without the files' text, for when there is no room for it."""
    if not task:
        return ""
    files = [
        f"{'Deleted' if file.text is None else 'Edited'} {defuse_value(path)}" for path, file in task.files.items()
    ]
    conflicts = [defuse_value(f"Conflict {conflict.id} in {conflict.subject}") for conflict in task.conflicts]
    return "\n".join(["The team's task so far, in outline:", *map(_render_step, task.plan), *files, *conflicts])


def render_conflict(conflict: Conflict) -> str:
    held = [*map(_render_edit, conflict.edits), *([_render_step(conflict.step)] if conflict.step else [])]
    heading = f"Conflict {conflict.id} in {conflict.subject} ({', '.join(conflict.authors)}): {conflict.reason}."
    return "\n".join([f"{defuse_value(heading)} Not applied:", *held])


def _defused(message: PactMessage) -> PactMessage:
    result = message.result
    if isinstance(result, str):
        labelled = message.action or message.state or message.protocol.startswith("pact")
        result = defuse_value(result) if labelled else defuse(result, keep=("answer",) if message.answer else ())
    elif (safe := defuse_value(message.text)) != message.text:
        result = safe
    fields = {"action": defuse_value(message.action), "state": defuse_value(message.state), "result": result}
    return message if fields.items() <= vars(message).items() else message.model_copy(update=fields)


def _states_answer(text: str, answer: str) -> bool:
    shown = answer in text or defuse_value(answer, keep=("answer",)) in text
    return shown and ("final answer" in text.lower() or "\\boxed" in text)


def remarks(message: PactMessage) -> str:
    notes = [
        f"quoting {' '.join(defuse_value(message.source).split())}" if message.source else "",
        "its State was not found in its evidence" if message.grounded is False else "",
        "cut off" if message.cut_off else "",
    ]
    return f"({'; '.join(filter(None, notes))})" if any(notes) else ""


def _render_step(step: Step) -> str:
    return defuse_value(f"Plan step {step.id} ({step.status}){': ' + step.text if step.text else ''}")


def _render_edit(edit: Edit) -> str:
    path = defuse_value(edit.path)
    if edit.new is None:
        return f"Deleted {path}"
    if edit.old is None:
        whole = f"File {path}:\n{_marked('+', edit.new)}"
        return _render_changes(path, edit.original, edit.new) or whole if edit.original else whole
    return f"Edited {path}:\n{_marked('-', edit.old)}\n{_marked('+', edit.new)}"


def _render_changes(path: str, original: str, text: str) -> str:
    """Only the changed lines, where they say it in less. The start of a long file may show none of them."""
    places = [
        "\n".join(filter(None, [f"At line {line}:", _marked("-", old), _marked("+", new)]))
        for line, old, new in differences(original, text)
    ]
    if sum(map(len, places)) >= len(text):
        return ""
    room = _SHOWN_FILE_CHARS
    shown = places[:1] + [place for place in places[1:] if (room := room - len(place)) >= 0]
    more = [f"({len(places) - len(shown)} more places)"] if len(places) > len(shown) else []
    return "\n".join([f"Edited {path}:", *shown, *more]) if places else f"Unchanged {path}"


def _marked(mark: str, text: str) -> str:
    shown = [f"{mark}|{defuse_value(line)}" for line in text[:_SHOWN_FILE_CHARS].splitlines()]
    more = len(text) - _SHOWN_FILE_CHARS
    return "\n".join([*shown, *([f"({more} more characters)"] if more > 0 else [])])
