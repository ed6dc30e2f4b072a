"""What is kept of one run: its question, its answer, and what was written and read in it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage

from pactgraph.base.text import well_formed
from pactgraph.channel import Channel, Turn
from pactgraph.measure import parts
from pactgraph.measure.provenance import Source
from pactgraph.message import USER, PactMessage
from pactgraph.protocols.reply import split_reasoning
from pactgraph.run import Run

_QUESTION_CHARS = 1000
"""The input of a bare model call is a whole prompt, which is not to be kept."""
_QUESTION_KEYS = ("question", "input", "query")
_ANSWER_KEYS = ("answer", "output")


@dataclass
class MeasuredRun:
    question: str = ""
    answer: str = ""
    stop: Literal["answered", "interrupted", "error"] = "interrupted"
    error: str = ""
    sources: list[Source] = field(default_factory=list)

    def ask(self, given: Any) -> None:
        named = [given.get(key) for key in _QUESTION_KEYS] if isinstance(given, dict) else []
        texts = list(parts.of_value(given))
        said = [part.text for part in texts if part.role == "human" and not part.attachment][-1:]
        text = next((text for text in (*named, *said, *(p.text for p in texts[:1])) if isinstance(text, str)), "")
        self.question = well_formed(text if len(text) <= _QUESTION_CHARS else f"{text[:_QUESTION_CHARS]}…")

    def conclude(self, output: Any) -> None:
        """The app's answer if it has the usual shape, and else the last reply."""
        if isinstance(output, Mapping):
            named = (output[key] for key in _ANSWER_KEYS if isinstance(output.get(key), str))
            output = next(named, None) or next(reversed(parts.messages_in(output.get("messages"))), None)
        if isinstance(output, BaseMessage):
            output = output.text if isinstance(output, AIMessage) or output.name else None
        replies = (source.message.text for source in reversed(self.sources) if source.is_reply)
        self.answer = public(output) if isinstance(output, str) and output else next(replies, "")


def public(text: str) -> str:
    return split_reasoning(well_formed(str(text)))[1]


def as_run(name: str, transcripts: Sequence[MeasuredRun]) -> Run:
    """All the runs as one thread, which ends as the latest did."""
    last = transcripts[-1] if transcripts else MeasuredRun()
    channel = Channel(turns=tuple(_turns(transcripts)))
    return Run(team=name, answer=last.answer, stop=last.stop, error=last.error, channel=channel)


def run_to_save(name: str, transcript: MeasuredRun) -> Run | None:
    """Without the calls of pactgraph's teams, which save their own runs. None if that leaves no call."""
    own = replace(transcript, sources=[source for source in transcript.sources if not source.in_team])
    return as_run(name, [own]) if any(source.charge for source in own.sources) else None


def _turns(transcripts: Sequence[MeasuredRun]) -> Iterator[Turn]:
    # Turn 0 is the opening question's alone.
    number = 0 if transcripts and transcripts[0].question else 1
    for transcript in transcripts:
        if transcript.question:
            asked = PactMessage(id=f"{number}:{USER}", turn=number, sender=USER, result=transcript.question)
            yield Turn(number=number, sender=USER, messages=(asked,))
            number += 1
        for source in transcript.sources:
            if source.is_reply or source.readers:
                readers = tuple(reader for reader in source.readers if reader != source.sender)
                message = source.message.model_copy(update={"turn": number, "to": readers})
                charges = (source.charge,) if source.charge else ()
                yield Turn(number=number, sender=source.sender, messages=(message,), charges=charges)
                number += 1
