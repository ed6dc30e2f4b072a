"""Follow one top-level run: note what each agent writes, find it in later prompts, and make the spans."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command
from opentelemetry.trace import Span

from pactgraph.base.json_text import parse_json
from pactgraph.base.text import describe, well_formed
from pactgraph.ledger import RESULT, Charge, Usage, reads_of
from pactgraph.measure import parts
from pactgraph.measure.calls import MeasuredCall, replies_in, reported_apart
from pactgraph.measure.frames import Actor, Frame
from pactgraph.measure.index import unescaped
from pactgraph.measure.parts import Part
from pactgraph.measure.private import PrivateTexts
from pactgraph.measure.provenance import PRIVATE, UNATTRIBUTED, Layout, Past, Provenance, Source
from pactgraph.measure.transcript import MeasuredRun, public
from pactgraph.message import PactMessage
from pactgraph.models.prices.price_list import PriceList
from pactgraph.models.usage import priced, read_reply, reasoning_of
from pactgraph.tracing.spans import RunTrace

_STREAMED_INPUT = {"input": ""}
"""What LangChain announces as the input of a chain that is being streamed."""


class RunTracker:
    def __init__(self, name: str, thread: object, past: Past, serials: Iterator[int], prices: PriceList) -> None:
        self.name, self.thread, self.serials, self.prices = name, thread, serials, prices
        self.private = PrivateTexts()
        self.transcript = MeasuredRun()
        self.provenance = Provenance(past, thread)
        self.callers: dict[str, str] = {}
        """Who made each tool call, by its id."""
        self._trace: RunTrace | None = None
        self._has_input = False
        self._interrupted = False

    def enter(self, frame: Frame, given: Any) -> None:
        """A chain, node or retriever starts."""
        self.take_input(given)
        if frame.kind == "node" and frame.actors:
            self.span_of(frame.actor)
        if frame.kind == "router" and frame.parent:
            # A conditional edge reads its node's output before the node is reported to have ended.
            self._put(frame.parent, given)
        elif frame.kind in ("node", "prompt"):
            self._meet(frame, given)

    def leave(self, frame: Frame, output: Any, error: BaseException | None) -> None:
        self._interrupted |= isinstance(error, GraphInterrupt)
        output = error.args[0] if isinstance(error, ParentCommand) else output
        if frame.kind in ("node", "router"):
            self._put(frame, output)
        elif frame.kind == "prompt":
            # Its values were met as it started, so what is new is the template.
            for part in parts.of_value(output.to_messages() if hasattr(output, "to_messages") else None):
                self.provenance.trace(part, lambda *_: PRIVATE, lasting=False)
        elif frame.kind == "retriever":
            self.private.retrieved(output, frame.name)
            source = self._source(frame.actor.name, frame, is_tool_result=True)
            for part in parts.of_value(output):
                self.provenance.write(part, source)
        elif frame.kind == "tool" and error is None:
            self._tool_returned(frame, output)

    def take_input(self, given: Any) -> None:
        """The run's input is the user's, but for the replies and tool results of a history that is sent along."""
        if self._has_input or (isinstance(given, dict) and given == _STREAMED_INPUT):
            return
        self._has_input = True
        self.transcript.ask(given)
        self.private.given(given, self.transcript.question)
        for part in parts.of_value(given):
            if part.role not in ("ai", "call", "tool") and not self.provenance.is_resent(part):
                self.provenance.write(part, PRIVATE)

    def start_tool(self, frame: Frame, call_id: str | None, arguments: Any) -> None:
        self.take_input(arguments)
        if frame.caller and not frame.in_team:
            parent = self.span_of(frame.caller)
            frame.span = self.trace.start_tool(frame.caller.name, frame.name, call_id, arguments, parent)

    def start_call(self, frame: Frame, call: MeasuredCall, messages: Sequence[BaseMessage]) -> None:
        self.take_input(messages)
        reader = frame.actor.name
        if not frame.in_team:
            frame.span = self.trace.start_chat(reader, call.provider, call.model, messages, self.span_of(frame.actor))
        try:
            for message in messages:
                self._read(frame, call, message)
        except Exception:
            # The call is still counted, and not as private input.
            unknown = self._source(UNATTRIBUTED, None)
            call.shares, call.sizes = Counter({unknown: call.chars}), {unknown: call.chars}
            call.private.clear()
            raise

    def end_call(self, frame: Frame, call: MeasuredCall, result: LLMResult | None, error: BaseException | None) -> None:
        replies, reported = replies_in(result), reported_apart(result, error)
        reply = replies[0] if replies else AIMessage("")
        if error is not None and not (reported or reply.usage_metadata or reply.content or reply.tool_calls):
            return
        if self._is_relay(frame, call, reply):
            return
        usage = call.usage(reply, reported)
        source = self._source(frame.actor.name, frame, is_reply=True)
        if usage:
            usage = priced(usage, reply, call.hosted, self.prices)
            self._charge(frame, call, source, reply, usage)
        said = read_reply(reply)
        requests = [well_formed(part.text) for part in parts.of_message(reply) if part.role == "call"]
        kept = {
            "result": "\n".join(filter(None, [said.text, *requests])),
            "cut_off": said.cut_off,
            "generated_tokens": usage.output_tokens if usage else 0,
        }
        source.message = source.message.model_copy(update=kept)
        for each in frame.lineage():
            each.last_reply = source
        for choice in replies:
            self._replied(frame, source, choice)

    def end(self, output: Any, error: BaseException | None) -> None:
        """The top-level run has ended. Of its text, only the transcript stays."""
        failed = isinstance(error, Exception) and not isinstance(error, GraphInterrupt)
        try:
            self.transcript.stop = "error" if failed else "interrupted" if error or self._interrupted else "answered"
            self.transcript.error = well_formed(describe(error)) if error and failed else ""
            if self.transcript.stop == "answered":
                self.transcript.conclude(output)
        finally:
            self.provenance.close()
            self.private = PrivateTexts()
            if self._trace:
                self._trace.end(error)

    @property
    def trace(self) -> RunTrace:
        self._trace = self._trace or RunTrace(self.name, self.thread)
        return self._trace

    def span_of(self, actor: Actor) -> Span | None:
        """A pactgraph team makes its own spans, so none is made inside one."""
        if actor.span is None and not actor.frame.in_team:
            actor.span = self.trace.start_turn(actor.name, self.span_around(actor.frame))
        return actor.span

    def span_around(self, frame: Frame) -> Span | None:
        """The innermost span that `frame` runs in."""
        spans = (span for each in frame.lineage() for span in each.spans())
        return next(spans, self._trace.span if self._trace else None)

    def close_spans(self, frame: Frame, error: BaseException | None) -> None:
        for span in frame.spans():
            self.trace.finish(span, error)

    def _source(
        self, sender: str, frame: Frame | None, *, is_reply: bool = False, is_tool_result: bool = False
    ) -> Source:
        serial = next(self.serials)
        in_team = bool(frame and frame.in_team)
        source = Source(PactMessage(id=f"m{serial}", sender=sender), serial, is_reply, is_tool_result, in_team)
        self.transcript.sources.append(source)
        if frame:
            actor = frame.caller or frame.actor
            own = self.span_of(actor) if actor.name == sender and not in_team else None
            if span := own or self.span_around(frame):
                self.trace.wrote(span, [source.message])
        return source

    def _replied(self, frame: Frame, source: Source, reply: AIMessage) -> None:
        """Record each form in which an app may pass a reply on: whole, without its reasoning, or field by field."""
        name, text = frame.actor.name.rpartition("/")[2], read_reply(reply).text
        fields: list[Any] = [call["args"] for call in reply.tool_calls]
        if text.startswith(("{", "[")):
            with suppress(ValueError):
                fields.append(parse_json(text))
        whole = parts.of_message(reply)
        forms = {part.text for part in parts.of_value([fields, text, reasoning_of(reply)])} - {p.text for p in whole}
        for part in (*map(Part, forms), *whole):
            self.provenance.write(part._replace(name=name), source)
        self.callers |= {part.id: source.sender for part in whole if part.role == "call" and part.id}

    def _tool_returned(self, frame: Frame, output: Any) -> None:
        if frame.span is not None:
            self.trace.returned(frame.span, output)
        returned = output if isinstance(output, list) and any(isinstance(o, Command) for o in output) else [output]
        # A hand-off tool returns the whole state, of which only the part that is new is its result.
        found = [
            part
            for each in returned
            for part in parts.of_value(each)
            if not (isinstance(each, Command) and self.provenance.known(part, past=False))
        ]
        if frame.last_reply:
            for part in found:
                self.provenance.trace(part, partial(self._added, frame, frame.last_reply.sender), past=False)
        elif found and frame.caller:
            self.private.returned(frame.name, output)
            source = self._source(frame.caller.name, frame, is_tool_result=True)
            for part in found:
                self.provenance.write(part, source)

    def _put(self, frame: Frame, output: Any) -> None:
        """Whatever is new in a node's output is that node's."""
        for part in parts.of_value(output):
            self.provenance.trace(part, partial(self._added, frame, frame.actor.name), past=False)

    def _added(self, frame: Frame, sender: str, part: Part, found: Layout) -> Source:
        """The source of what `frame` added to the stretches that were `found` in `part`."""
        replies = [each for each in found if each.source.is_reply and each.source.serial > frame.started]
        # A reply with a name or a heading added is still one message.
        if replies and (len(found) == 1 or 2 * sum(r.end - r.start for r in replies) > len(part.text)):
            added = len(part.text) - sum(each.end - each.start for each in found)
            if added < max(200, len(part.text) // 2):
                return replies[-1].source
        if part.role == "tool" and frame.kind == "node":
            return self._source(self.callers.get(part.id, sender), frame, is_tool_result=True)
        return self._source(sender, frame)

    def _meet(self, frame: Frame, state: Any) -> None:
        """Text in a state that nobody was seen to write comes from an earlier run, or from nowhere known."""
        for part in parts.of_value(state):
            layout = self.provenance.trace(part, partial(self._unknown, frame))
            if part.role == "call" and layout[0].source.is_reply:
                self.callers.setdefault(part.id, layout[0].source.sender)

    def _unknown(self, frame: Frame, part: Part, found: Layout) -> Source:
        # In a team, the words around the messages are pactgraph's, and its documents are private.
        private = part.role == "system" or (frame.in_team and part.role != "relayed")
        return PRIVATE if private else self._source(UNATTRIBUTED, None)

    def _read(self, frame: Frame, call: MeasuredCall, message: BaseMessage) -> None:
        reader, shares = frame.actor.name, Counter[Source]()
        for part in parts.of_message(message):
            layout = self.provenance.trace(part, partial(self._unknown, frame), lasting=False)
            unkept: dict[Source, list[slice]] = {}
            if part.role == "call":
                self.private.called(part)
            for source, start, end in layout:
                own = source.sender == reader
                if source is PRIVATE or (own and (source.is_tool_result or _instructs(part, source))):
                    text = part.text if len(layout) == 1 else unescaped(part.text)[start:end]
                    weight = (end - start) * part.weight / layout[-1].end / len(text)
                    found = self.private.shares(part, text, in_team=frame.in_team)
                    call.private.update({key: round(chars * weight) for key, chars in found.items()})
                    continue
                shares[source] += (end - start) * part.weight // layout[-1].end
                if not (own or source.is_reply or source.message.result or source.sender == UNATTRIBUTED):
                    unkept.setdefault(source, []).append(slice(start, end))
            for source, cuts in unkept.items():
                text = part.text if len(layout) == 1 else " … ".join(unescaped(part.text)[cut] for cut in cuts)
                kept = "(attachment)" if part.attachment else public(text)
                source.message = source.message.model_copy(update={"result": kept})
        call.shares.update(shares)
        call.sizes |= {source: max(chars, call.sizes.get(source, 0)) for source, chars in shares.items()}

    def _charge(self, frame: Frame, call: MeasuredCall, source: Source, reply: AIMessage, usage: Usage) -> None:
        reader = frame.actor.name
        readings = call.readings(reader, usage.input_tokens)
        reads = reads_of([reading for _, reading in readings])
        private = usage.input_tokens - sum(read.tokens for read in reads)
        call.private.update({RESULT + asked["name"]: 0 for asked in reply.tool_calls})
        sources = call.sources(private, usage.input_tokens)
        source.charge = charge = Charge(
            agent=reader, model=call.model, usage=usage, private_tokens=private, reads=reads, sources=sources
        )
        if frame.span is not None:
            visible = reply.model_copy(update={"content": read_reply(reply).text})
            self.trace.replied(frame.span, call.provider, call.model, visible, usage)
            self.trace.spent(frame.span, [charge])
        if self._trace:
            shown = [reading for read, reading in readings if not (frame.in_team and read.in_team)]
            self._trace.read(reader, shown, [charge])

    def _is_relay(self, frame: Frame, call: MeasuredCall, reply: AIMessage) -> bool:
        """Whether this model only wrapped another, whose call has just been counted."""
        if frame.parent is None:
            return False
        inner, frame.parent.last_call = frame.parent.last_call, (call.kind, reply.id, frame.started)
        return bool(inner and reply.id and inner[0] != call.kind and inner[1] == reply.id and inner[2] > frame.started)


def _instructs(part: Part, source: Source) -> bool:
    return part.role == "system" and not source.is_reply
