"""What a command means for a stored thread: start it, resume it, follow it up, or show how it ended."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.constants import START
from langgraph.types import Command, Interrupt, StateSnapshot

from pactgraph._langgraph.inspection import CHECKPOINT_VERSION, arriving_input, nodes_called
from pactgraph.base.json_text import parse_json
from pactgraph.base.record import check_version
from pactgraph.base.text import describe, well_formed
from pactgraph.channel import VERSION as TURN_VERSION
from pactgraph.channel import Channel
from pactgraph.cli.approval import resume_value
from pactgraph.cli.thread_folder import check_folder, folder_stamp
from pactgraph.document import Document
from pactgraph.errors import InputError, PactError
from pactgraph.graph.io_nodes import QUESTION
from pactgraph.graph.team import Team

STAMP = "pactgraph_team"
"""In each checkpoint's metadata: the team that wrote it, as JSON."""
VERSION = 1

_SHAPE = ("nodes", "template", "protocol", "history")
"""What must stay the same on a thread. Models, limits and instructions may change, as mending a run takes that."""
_LISTED = 5


@dataclass
class Start:
    """How a run begins."""

    config: RunnableConfig
    given: Any = None
    """The graph's input. None goes on from the last checkpoint."""
    stored: dict[str, Any] = field(default_factory=dict)
    """The state of the question that it goes on with."""
    earlier: Channel = field(default_factory=Channel)
    finished: bool = False
    waiting: Sequence[Interrupt] = ()
    """Questions for a person, to which the command has no reply."""
    note: str = ""


class Thread:
    def __init__(self, team: Team, saver: BaseCheckpointSaver[Any], name: str, store: str) -> None:
        self.team, self.saver, self.name, self.store = team, saver, name, store
        self.config: RunnableConfig = {"configurable": {"thread_id": name}}

    def start(
        self,
        question: str | None,
        given: dict[str, Any],
        documents: Sequence[Document],
        replies: Sequence[str],
        files: Sequence[Path] = (),
    ) -> Start:
        """Decide what to do, and write nothing. `given` is the rest of the input for a new question."""
        stamp = _stamp(self.team, documents)
        saved, state = self._load(stamp)
        if saved is None or state is None:
            if question is None or replies:
                raise self._unknown()
            return Start(self._stamped(stamp), {**given, "question": question})
        before = parse_json(str(saved.metadata.get(STAMP) or "{}"))
        values = {**state.values, **arriving_input(saved.checkpoint)}
        same = question is None or _same(question, values.get("question"))
        if not documents and values.get("documents"):
            stamp["documents"] = before.get("documents", "")
        start = Start(self._stamped(stamp), earlier=state.values["channel"])
        if len(replies) > len(state.interrupts):
            waits = {0: "no reply", 1: "one reply"}.get(len(state.interrupts), f"{len(state.interrupts)} replies")
            raise InputError(f"The thread {self.name!r} waits for {waits}. Leave out the --reply that is too many.")
        if not same and not state.tasks:
            check_folder(self.name, before, stamp, start.earlier, new=True)
            start.given, start.note = {**given, "question": question}, f"Following up on the thread {self.name!r}."
            return start
        if not same:
            how = "Give your reply with --reply" if state.interrupts else "Leave the question out to resume it"
            raise InputError(
                f"The thread {self.name!r} has not finished its question, {str(values.get('question'))[:80]!r}. "
                f"{how}, or choose another --thread."
            )
        held = before.get("documents", stamp["documents"])
        if state.tasks and held != stamp["documents"] and held != _digest_as_text(files):
            raise InputError(
                f"The thread {self.name!r} was started with other documents. Give the same --doc files, unchanged, "
                "to resume it, or choose another --thread."
            )
        if not any(task.name in (START, QUESTION) and task.result is None for task in state.tasks):
            start.stored = state.values
        if not state.tasks:
            start.finished = True
            start.note = f"The thread {self.name!r} has finished, as below. To go on, give it another question."
            return start
        warning = check_folder(self.name, before, stamp, start.earlier, new=False)
        start.note = f"Resuming the thread {self.name!r}.{warning}"
        if replies:
            pairs = zip(state.interrupts, replies, strict=False)
            start.given = Command(resume={asked.id: resume_value(asked, reply) for asked, reply in pairs})
        elif len({task.id for task in state.tasks if task.interrupts}) == len(state.next):
            start.waiting = state.interrupts
        return start

    def _stamped(self, stamp: dict[str, Any]) -> RunnableConfig:
        return {**self.config, "metadata": {STAMP: json.dumps(stamp)}}

    def _load(self, stamp: dict[str, Any]) -> tuple[CheckpointTuple | None, StateSnapshot | None]:
        what = f"The thread {self.name!r} of {self.store}"
        try:
            saved = self.saver.get_tuple(self.config)
            if saved is None:
                return None, None
            before = parse_json(str(saved.metadata.get(STAMP) or "{}"))
            check_version(before.get("version"), VERSION, what)
            check_version(saved.checkpoint["v"], CHECKPOINT_VERSION, what)
            for _, key, write in saved.pending_writes or ():
                if key == "channel" and isinstance(write, dict):
                    check_version(write.get("version"), TURN_VERSION, what)
            self._check_team(saved, before, stamp)
            state = self.team.get_state(self.config)
        except PactError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, NotImplementedError) as error:
            raise _unreadable(what, describe(error)) from None
        if unreadable := state.values["channel"].unreadable:
            raise _unreadable(what, f"this is not a turn: {unreadable[0]}")
        return saved, state

    def _check_team(self, saved: CheckpointTuple, before: dict[str, Any], stamp: dict[str, Any]) -> None:
        changes = [
            f"its {key}: {before[key] or 'none'}; now: {stamp[key] or 'none'}"
            for key in _SHAPE
            if key in before and before[key] != stamp[key]
        ]
        # A thread that was started from Python has no stamp, but shows which nodes it has run or was about to.
        called = nodes_called(saved.checkpoint)
        if called and QUESTION not in called:
            changes.append("it is not a pactgraph team's")
        elif missing := sorted(called - set(self.team.nodes)):
            changes.append(f"this one has no {', '.join(missing)}")
        if changes:
            raise InputError(
                f"The thread {self.name!r} belongs to another team ({changes[0]}). "
                "Give the team and options that started it, or choose another --thread."
            )

    def _unknown(self) -> InputError:
        recent = dict.fromkeys(saved.config["configurable"]["thread_id"] for saved in self.saver.list(None, limit=500))
        others = f" Its latest threads: {', '.join(map(repr, list(recent)[:_LISTED]))}." if recent else ""
        return InputError(f"{self.store} has no thread {self.name!r}. To start one, give a question alone.{others}")


def _stamp(team: Team, documents: Sequence[Document]) -> dict[str, Any]:
    graph = team.source
    return {
        "version": VERSION,
        "nodes": ", ".join(sorted(name for name, spec in graph.nodes.items() if not spec.is_error_handler)),
        "template": graph._arrangement.template if graph._arrangement else "",
        "protocol": graph.protocol.name,
        "history": graph.history,
        "documents": _digest(documents),
        **folder_stamp(team),
    }


def _digest(documents: Sequence[Document]) -> str:
    texts = json.dumps([document.text for document in documents])
    return hashlib.sha256(texts.encode()).hexdigest()[:16] if documents else ""


def _digest_as_text(files: Sequence[Path]) -> str | None:
    """Release d98d84a read every file as plain text, CSV and HTML too, and its threads have that digest."""
    try:
        return _digest([Document.from_file(path) for path in files])
    except InputError:
        return None


def _same(question: str, stored: object) -> bool:
    return isinstance(stored, str) and well_formed(question).split() == well_formed(stored).split()


def _unreadable(what: str, why: str) -> InputError:
    return InputError(
        f"{what} cannot be read ({why}). It is damaged, or a newer pactgraph wrote it, and was left as it is."
    )
