"""Let a turn pause inside its tools, and go on later from just that point.

LangGraph resumes a node from its top, and hands out the node's answers in the order in which `interrupt` is called.
So each tool call runs as a task of an inner graph, which gives it an interrupt id and answers of its own, and a
`TurnJournal` remembers what the turn had finished. Neither reaches the checkpointer until the turn first pauses.
"""

import copy
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypedDict, TypeVar
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.errors import GraphInterrupt, ParentCommand, is_invalid_resume
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Interrupt, Send

from pactgraph._langgraph.runtime import DURABILITY, RESUMING, RUNTIME, emit
from pactgraph.base import effects
from pactgraph.base.effects import Blocking, Effects, EffectsRunnable
from pactgraph.base.record import check_version

T = TypeVar("T")
VERSION = 1

_SAVER, _SCRATCHPAD, _TASK = "__pregel_checkpointer", "__pregel_scratchpad", "__pregel_task_id"
_ANSWERS, _STREAM = "__pregel_resume_map", "__pregel_stream"
_OF_A_TASK = ("checkpoint_ns", "checkpoint_map", "__pregel_send", "__pregel_call", _SCRATCHPAD, _TASK)
_OF_A_RESUME = (RESUMING, _ANSWERS)
_NO_TASK = str(UUID(int=0))
_RUN_TASK, _ASKED, _ANSWERED = "__pactgraph_run_task", "__pactgraph_asked", "__pactgraph_answered"
_QUESTIONS, _RESUME = "__interrupt__", "__resume__"
CALLS = 1000
"""The number of a turn's first graph of calls. Release d98d84a stored the graphs that tools ran under lower ones."""

_log = logging.getLogger("pactgraph")


class TurnJournal:
    """What one turn has finished, by key. From its first pause on, each entry is stored once, beside its node."""

    def __init__(self, config: RunnableConfig) -> None:
        self.restored: dict[str, list[Any]] = defaultdict(list)
        """What earlier runs of the node added."""
        self.moved_on = False
        """Whether the turn is past where it last paused. An answer without an id is then not meant for what follows."""
        self._node = config["configurable"]
        self._saver = self._node.get(_SAVER)
        self._stored_at: Any = None
        self._unsaved: list[tuple[str, Any]] = []
        self._held: list[tuple[str, tuple[Any, ...]]] = []
        self._count = 0
        self._lock = threading.Lock()
        self._asked_by_release: list[Interrupt] = []
        self._release_stored_a_graph = False
        self._positions: dict[str, int] = {}

    def open(self) -> Effects[None]:
        if not (self._saver and self._node.get(RESUMING)):
            return
        saved = yield from self._ask("get_tuple", self._place(f"{self._node['checkpoint_ns']}|journal"))
        if not (saved and saved.pending_writes):
            yield from self._find_questions_of_release()
            return
        check_version(saved.metadata.get("pactgraph_journal"), VERSION, "This paused turn")
        self._stored_at = saved.config
        for batch, _, entries in sorted(saved.pending_writes, key=lambda write: str(write[0])):
            self._count = UUID(str(batch)).int
            for key, value in entries:
                self.restored[key].append(value)
                self.moved_on = key != "paused"

    def add(self, key: str, value: Any) -> None:
        if self._saver:
            with self._lock:
                self._unsaved.append((key, value))

    def save(self) -> Effects[None]:
        """Store what was added, if the turn has ever paused: after an approval, not even a crash repeats a call."""
        with self._lock:
            if not (self._stored_at and self._unsaved):
                return
            entries, self._unsaved = self._unsaved, []
            self._count += 1
            batch = str(UUID(int=self._count))
        yield from self._ask("put_writes", self._stored_at, [("journal", entries)], batch)

    def can_store(self, value: Any) -> bool:
        try:
            return bool(self._saver and self._saver.serde.dumps_typed(value))
        except (TypeError, ValueError):
            return False

    @contextmanager
    def asking(self, position: int) -> Iterator[None]:
        """Around a reply's call, so that questions come in the calls' order. LangGraph's differs from run to run."""
        try:
            yield
        except GraphInterrupt as paused:
            self._positions |= {asked.id: position for asked in paused.args[0]}
            raise

    def step(self, number: int, run: Callable[[dict[str, Any]], Effects[T]], **answers: Any) -> Effects[T]:
        """Run the turn's inner graph of that number. `run` is given the keys to add to its `configurable`."""
        scratchpad = replace(self._node[_SCRATCHPAD], subgraph_counter=lambda: number, get_null_resume=self._answer)
        keys = {
            _SCRATCHPAD: scratchpad,
            DURABILITY: "async",
            **({RESUMING: True, _ANSWERS: answers} if answers else {}),
        }
        if self._saver and not self._stored_at:
            keys |= {_SAVER: self._holding(), DURABILITY: "exit"}
        try:
            return (yield from run(keys))
        except GraphInterrupt as paused:
            yield from self._pause()
            if not (answers := self._answer_to_release(paused, number)):
                paused.args = (tuple(sorted(paused.args[0], key=lambda asked: self._positions.get(asked.id, 0))),)
                raise
        finally:
            self._held.clear()
        return (yield from self.step(number, run, **answers))

    def _answer(self, consume: bool = False) -> Any:
        """The answer that names no interrupt. Beside answers that do, it is left over from an earlier resume."""
        return None if self.moved_on or self._node.get(_ANSWERS) else self._node[_SCRATCHPAD].get_null_resume(consume)

    def _holding(self) -> Any:
        """The checkpointer, with its writes held back: an inner graph also stores itself on a hand-off or a failure."""

        def put(config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
            self._held.append(("put", (config, checkpoint, metadata, new_versions)))
            return {"configurable": {**config["configurable"], "checkpoint_id": checkpoint["id"]}}

        def put_writes(config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
            self._held.append(("put_writes", (config, list(writes), task_id)))

        async def aput(*args: Any) -> Any:
            return put(*args)

        async def aput_writes(config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
            put_writes(config, writes, task_id)

        saver = copy.copy(self._saver)
        vars(saver).update(put=put, put_writes=put_writes, aput=aput, aput_writes=aput_writes)
        return saver

    def _pause(self) -> Effects[None]:
        if not self._saver:
            return
        for method, args in self._held:
            yield from self._ask(method, *args)
        if not self._stored_at:
            place = self._place(f"{self._node['checkpoint_ns']}|journal")
            metadata = {"source": "loop", "step": -1, "parents": {}, "pactgraph_journal": VERSION}
            self._stored_at = yield from self._ask("put", place, empty_checkpoint(), metadata, {})
        self.add("paused", True)
        yield from self.save()
        if self._node.get(RESUMING) and (root := self._node["checkpoint_map"].get("")):
            # LangGraph keeps an answer without an id until its step ends, and would give it to the next question too.
            yield from self._ask("put_writes", self._place("", root), [(_RESUME, None)], _NO_TASK)

    def _find_questions_of_release(self) -> Effects[None]:
        """Release d98d84a stored only the question of a paused turn, so that turn starts again."""
        if self._node.get(_ASKED):
            self._asked_by_release = self._node[_ASKED]
            stored = yield from self._ask("get_tuple", self._place(self._node["checkpoint_ns"]))
            self._release_stored_a_graph = bool(stored)

    def _answer_to_release(self, paused: GraphInterrupt, number: int) -> dict[str, Any]:
        """Its answer goes to one call that asks the very same question. Any other question is put to the person."""
        if self._release_stored_a_graph and number < CALLS:
            return {}  # as under HumanInTheLoopMiddleware, whose graph takes its own answer
        for old in self._asked_by_release:
            same = [new for new in paused.args[0] if new.value == old.value]
            # After earlier answers, it may be one of their questions, in the same words.
            if (earlier := self._node[_ANSWERED]) and (len(same) > 1 or len(paused.args[0]) <= earlier):
                _log.warning("An earlier version paused this turn. It starts again, and asks from its first question.")
                return {}
            for new in same:
                by_id, self._asked_by_release = self._node.get(_ANSWERS), []
                answer = by_id.get(old.id) if by_id else self._node[_SCRATCHPAD].get_null_resume(True)
                return {} if answer is None else {new.id: answer}
        return {}

    def _place(self, namespace: str, checkpoint: str | None = None) -> RunnableConfig:
        return _place(self._node, namespace, checkpoint)

    def _ask(self, method: str, *args: Any) -> Effects[Any]:
        return _ask(self._saver, method, *args)


def withdrawing_answered(config: RunnableConfig, turn: Effects[T], *, journalled: bool) -> Effects[T]:
    """Take a resumed node's turn, with the questions that this run answers off the thread's list meanwhile.

    LangGraph lists a node's questions until the node ends. After a failure or a kill, a person would be asked again
    about a payment that is made. A function has no journal, so a kill loses its answer, and its question stays listed.
    """
    node = config["configurable"]
    saver, by_id, node[_ASKED] = node.get(_SAVER), node.get(_ANSWERS), ()
    if not saver or (not by_id and node[_SCRATCHPAD].get_null_resume(False) is None):
        return (yield from turn)
    graph = node["checkpoint_ns"].rpartition("|")[0]
    saved = yield from _ask(saver, "get_tuple", _place(node, graph, node["checkpoint_map"].get(graph)))
    writes = saved.pending_writes if saved else None
    asked = node[_ASKED] = [
        each for write in writes or () if write[:2] == (node[_TASK], _QUESTIONS) for each in write[2]
    ]
    node[_ANSWERED] = sum(len(write[2]) for write in writes or () if write[:2] == (node[_TASK], _RESUME))
    unanswered = [each for each in asked if by_id and each.id not in by_id]
    if unanswered == asked:
        return (yield from turn)

    def list_only(questions: list[Interrupt]) -> Effects[None]:
        yield from _ask(saver, "put_writes", saved.config, [(_QUESTIONS, questions)], node[_TASK])

    if journalled:
        yield from list_only(unanswered)
    try:
        output = yield from turn
    except Exception as error:
        # Of several answers, the others may have been acted on. The next run asks again what is still open.
        refused = is_invalid_resume(error) and len(asked) - len(unanswered) == 1
        if refused or isinstance(error, ParentCommand):
            yield from list_only(asked)
        elif not (journalled or isinstance(error, GraphInterrupt)):
            yield from list_only(unanswered)
        raise
    # The thread's history shows what a finished node had asked.
    if journalled:
        yield from list_only(asked)
    return output


def _place(node: dict[str, Any], namespace: str, checkpoint: str | None) -> RunnableConfig:
    place = {"thread_id": str(node["thread_id"]), "checkpoint_ns": namespace}
    return {"configurable": {**place, **({"checkpoint_id": checkpoint} if checkpoint else {})}}


def _ask(saver: Any, method: str, *args: Any) -> Effects[Any]:
    return (yield Blocking(partial(getattr(saver, method), *args), partial(getattr(saver, f"a{method}"), *args)))


def run_tasks(
    count: int, task: Callable[[int, RunnableConfig], Effects[None]], node: RunnableConfig, keys: dict[str, Any]
) -> Effects[None]:
    """Run `task` for each index, in parallel. Each gets the node's config, but can pause apart from the others."""

    def run(index: int, config: RunnableConfig) -> Effects[None]:
        own = {key: value for key, value in config["configurable"].items() if key in (*_OF_A_TASK, *_OF_A_RESUME)}
        inherited = {key: value for key, value in node["configurable"].items() if key not in _OF_A_RESUME}
        return task(index, {**node, "configurable": {**inherited, **own, RUNTIME: runtime}})

    runtime = node["configurable"][RUNTIME].override(stream_writer=partial(emit, node))

    # No stream or callback hears of the inner graph, whose state is only the count.
    configurable = {key: value for key, value in node["configurable"].items() if key != _STREAM}
    config: RunnableConfig = {"configurable": {**configurable, **keys, _RUN_TASK: run}}
    if limit := node.get("max_concurrency"):
        config["max_concurrency"] = limit
    token = var_child_runnable_config.set(config)
    try:
        yield from effects.invoke(_fan_out(), {"count": count}, config)
    finally:
        var_child_runnable_config.reset(token)


class _Tasks(TypedDict):
    count: int


@cache
def _fan_out() -> Pregel[Any, Any, Any, Any]:
    graph = StateGraph(_Tasks)
    graph.add_node("call", EffectsRunnable("call", lambda n, config: config["configurable"][_RUN_TASK](n, config)))
    sends = effects.inline("calls", lambda state, _: [Send("call", n) for n in range(state["count"])])
    return graph.add_conditional_edges(START, sends, ["call"]).compile(name="calls")
