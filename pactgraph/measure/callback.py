"""The callback handler: it sorts LangChain's events into runs, and keeps its own faults away from the app."""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial, wraps
from itertools import count
from typing import Any, Self, TypeVar, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, HumanMessage
from opentelemetry.trace import Span

from pactgraph.archive.saving import active_archive, now
from pactgraph.base.text import describe
from pactgraph.errors import InputError
from pactgraph.ledger import Ledger
from pactgraph.measure import frames, names
from pactgraph.measure.calls import MeasuredCall
from pactgraph.measure.frames import Frame, Kind
from pactgraph.measure.provenance import Past
from pactgraph.measure.transcript import MeasuredRun, as_run, run_to_save
from pactgraph.measure.watch import RunTracker
from pactgraph.models.prices.parsing import Pricing
from pactgraph.models.prices.price_list import PriceList
from pactgraph.models.usage import url_in
from pactgraph.run import Run

_log = logging.getLogger("pactgraph")
_Handler = TypeVar("_Handler", bound=Callable[..., None])

_UNNAMED = "app"
_MAX_NESTING = 64
_tools: ContextVar[tuple[UUID, ...]] = ContextVar("pactgraph_measure_tools", default=())
"""The tool runs that have started in this thread or task. An async run's end is announced from another task."""


def _harmless(handler: _Handler) -> _Handler:
    @wraps(handler)
    def guarded(self: "Measure", *args: Any, **kwargs: Any) -> None:
        with self._lock:
            try:
                handler(self, *args, **kwargs)
            except Exception as error:
                if not self._warned:
                    self._warned = True
                    _log.warning("Measure failed, so its figures may be incomplete. %s", describe(error))

    return cast(_Handler, guarded)


class Measure(BaseCallbackHandler):
    """Measure an unchanged LangGraph or LangChain app: `app.invoke(given, {"callbacks": [measure]})`.

    It adds up every run that it is given to, one after another or at once.

    Args:
        name: The app's name in reports and spans. By default it is the graph's own.
        prices: `Prices` for all models, or a mapping from model names to them, in place of the published ones.

    Example:
        >>> from pactgraph import Measure, ScriptedModel
        >>> measure = Measure("greeter")
        >>> reply = ScriptedModel(["Hello."]).invoke("Say hello.", {"callbacks": [measure]})
        >>> measure.ledger.usage.calls, measure.run.answer
        (1, 'Hello.')
    """

    # In an async run, events would otherwise go to a pool of threads, and lose their order and their current span.
    run_inline = True

    def __init__(self, name: str | None = None, *, prices: Pricing | None = None) -> None:
        if name is not None and not isinstance(name, str):
            raise InputError('Measure takes a name. Give it to the app: app.invoke(given, {"callbacks": [measure]}).')
        self._name, self._prices = name, PriceList(prices)
        self._first_name = ""
        self._lock = threading.RLock()
        self._warned = False
        self._serials = count(1)
        self._past = Past()
        self._open: dict[UUID, tuple[RunTracker, Frame]] = {}
        self._transcripts: list[MeasuredRun] = []
        self._to_save: dict[RunTracker, Callable[[], None]] = {}

    @property
    def ledger(self) -> Ledger:
        """Where the tokens went, in all the calls that have ended."""
        with self._lock:
            charges = [source.charge for each in self._transcripts for source in each.sources if source.charge]
        return Ledger.of(charges)

    @property
    def run(self) -> Run:
        """Everything so far as one run, to save or report on. Its answer and `stop` are the latest run's."""
        with self._lock:
            return as_run(self._name or self._first_name or _UNNAMED, self._transcripts)

    def _repr_html_(self) -> str:
        return self.run._repr_html_()

    def __deepcopy__(self, memo: Any) -> Self:
        # An app may copy its config, and the copy's calls are to be counted here too.
        return self

    @_harmless
    def on_chain_start(self, serialized: Any, inputs: Any, **event: Any) -> None:
        name, running = _name_of(serialized, event), self._around(event.get("parent_run_id"))
        kind = frames.chain_kind(
            running[1] if running else None, name, event.get("tags") or (), event.get("metadata") or {}
        )
        watch, frame = self._start("prompt" if event.get("run_type") == "prompt" else kind, name, event)
        watch.enter(frame, inputs)

    @_harmless
    def on_retriever_start(self, serialized: Any, query: str, **event: Any) -> None:
        watch, frame = self._start("retriever", _name_of(serialized, event), event)
        watch.enter(frame, query)

    @_harmless
    def on_tool_start(self, serialized: Any, input_str: str, **event: Any) -> None:
        watch, frame = self._start("tool", _name_of(serialized, event), event)
        _tools.set((*_tools.get()[-_MAX_NESTING:], event["run_id"]))
        watch.start_tool(frame, event.get("tool_call_id"), event.get("inputs") or input_str)

    @_harmless
    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **event: Any) -> None:
        self._start_call(serialized, messages[0], event)

    @_harmless
    def on_llm_start(self, serialized: Any, prompts: list[str], **event: Any) -> None:
        self._start_call(serialized, [HumanMessage(prompts[0])], event)

    @_harmless
    def on_llm_new_token(self, token: Any, **event: Any) -> None:
        usage = getattr(getattr(event.get("chunk"), "message", None), "usage_metadata", None)
        if usage and (running := self._open.get(event["run_id"])) and running[1].call:
            running[1].call.stream(usage)

    @_harmless
    def on_chain_end(self, outputs: Any, **event: Any) -> None:
        self._end(event, outputs)

    @_harmless
    def on_retriever_end(self, documents: Any, **event: Any) -> None:
        self._end(event, documents)

    @_harmless
    def on_tool_end(self, output: Any, **event: Any) -> None:
        self._end(event, output)

    @_harmless
    def on_llm_end(self, response: Any, **event: Any) -> None:
        self._end(event, response)

    @_harmless
    def on_llm_error(self, error: BaseException, **event: Any) -> None:
        self._end(event, event.get("response"), error)

    on_chain_error = on_tool_error = on_retriever_error = on_llm_error

    def _span_of(self, run_id: UUID | None) -> Span | None:
        """The span that a run is in. A team that starts inside that run puts its own spans under it."""
        with self._lock:
            running = self._around(run_id)
            if running is None or running[1].in_team:
                return None
            return running[0].span_around(running[1]) or running[0].trace.span

    def _around(self, parent_id: UUID | None) -> tuple[RunTracker, Frame] | None:
        """The run that a new one starts in."""
        named = self._open.get(parent_id) if parent_id else None
        # A tool that takes a `config` is given its caller's, so what it starts with that is announced as its sibling.
        tool = next((self._open[run_id] for run_id in reversed(_tools.get()) if run_id in self._open), None)
        return tool if tool and tool[1].parent is (named[1] if named else None) else named

    def _start(self, kind: Kind, name: str, event: dict[str, Any]) -> tuple[RunTracker, Frame]:
        metadata = event.get("metadata") or {}
        parent: Frame | None
        if running := self._around(event.get("parent_run_id")):
            watch, parent = running
        else:
            app = self._name or (name if kind == "chain" and names.is_chosen(name) else _UNNAMED)
            thread = metadata.get("thread_id")
            watch = RunTracker(app, None if thread is None else str(thread), self._past, self._serials, self._prices)
            parent = None
            if archive := active_archive():
                make = partial(run_to_save, app, watch.transcript)
                self._to_save[watch] = partial(archive.for_run(event.get("tags") or ()).save, make, now())
            self._first_name = self._first_name or app
            self._transcripts.append(watch.transcript)
        frame = Frame(kind, name, parent, metadata, next(self._serials))
        frames.assign(frame, watch.name, watch.callers.get(event.get("tool_call_id") or ""))
        self._open[event["run_id"]] = watch, frame
        return watch, frame

    def _start_call(self, serialized: Any, messages: Sequence[BaseMessage], event: dict[str, Any]) -> None:
        watch, frame = self._start("model", event.get("name") or "", event)
        address = {"base_url": url_in((serialized or {}).get("kwargs", {}))}
        frame.call = MeasuredCall(messages, frame.metadata, address | (event.get("invocation_params") or {}))
        watch.start_call(frame, frame.call, messages)

    def _end(self, event: dict[str, Any], output: Any, error: BaseException | None = None) -> None:
        if event["run_id"] not in self._open:
            return
        watch, frame = self._open.pop(event["run_id"])
        try:
            if frame.call:
                watch.end_call(frame, frame.call, output, error)
            else:
                # A streamed chain's input is known only when it ends.
                if "inputs" in event:
                    watch.take_input(event["inputs"])
                watch.leave(frame, output, error)
        finally:
            try:
                watch.close_spans(frame, error)
            finally:
                if frame.parent is None:
                    self._abandon(watch)
                    save = self._to_save.pop(watch, None)
                    watch.end(output, error)
                    if save:
                        _off_the_event_loop(save)

    def _abandon(self, watch: RunTracker) -> None:
        """Close what a cancelled run left open. A model call may yet end and be paid for, so it stays."""
        for run_id, (owner, frame) in reversed(list(self._open.items())):
            if owner is watch and not frame.call:
                del self._open[run_id]
                watch.close_spans(frame, None)


def _off_the_event_loop(work: Callable[[], None]) -> None:
    try:
        asyncio.get_running_loop().run_in_executor(None, work)
    except RuntimeError:
        work()


def _name_of(serialized: Any, event: dict[str, Any]) -> str:
    return str(event.get("name") or (serialized or {}).get("name") or "")
