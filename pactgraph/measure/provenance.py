"""Who wrote each stretch of a text."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pactgraph.ledger import Charge
from pactgraph.measure.index import TextIndex, has_words, unescaped
from pactgraph.measure.parts import Part
from pactgraph.message import PactMessage

UNATTRIBUTED = "(unattributed)"

_REMEMBERED = 100_000
_TWINS = 64


@dataclass(eq=False)
class Source:
    """Something that one sender wrote: a reply, a tool's result, or what a node put in the state."""

    message: PactMessage
    """Only a reply's text is kept from the start. Other text is kept once a second agent has read it."""
    serial: int = 0
    is_reply: bool = False
    is_tool_result: bool = False
    in_team: bool = False
    charge: Charge | None = None
    readers: dict[str, None] = field(default_factory=dict)

    @property
    def sender(self) -> str:
        return self.message.sender


PRIVATE = Source(PactMessage())
"""The user's input, system prompts and templates."""


class Stretch(NamedTuple):
    """Offsets are into the unescaped text."""

    source: Source
    start: int
    end: int


Layout = tuple[Stretch, ...]
Rest = Callable[[Part, Layout], Source]
"""From a part and the stretches that were found in it, the source of all the others."""
Past = OrderedDict[tuple[object, tuple[str, int]], Layout]
"""Layouts from finished runs, by thread and hash: enough to know a thread's history again, and none of its text."""


class Provenance:
    """The texts of one run. Each is searched once: after that its hash is enough."""

    def __init__(self, past: Past, thread: object) -> None:
        self._past, self._thread = past, thread
        self._layouts: dict[tuple[str, int], Layout] = {}
        self._index: TextIndex[Source] = TextIndex()
        self._twins: dict[Source, list[Source]] = {}
        """For a source, all who have written its very words, ending with itself."""

    def write(self, part: Part, source: Source) -> None:
        """Record `part` as all the work of `source`, whatever it quotes."""
        text = unescaped(part.text)
        earlier = self._layouts.get(_keys(part)[-1], ())
        if len(earlier) == 1 and (twin := earlier[0].source) is not source and PRIVATE not in (twin, source):
            self._twins[source] = [*self._twins.get(twin, [twin])[-_TWINS:], source]
        self._file(part, (Stretch(source, 0, len(text)),))
        self._index.add(source, text)

    def known(self, part: Part, *, past: bool = True) -> Layout | None:
        for key in _keys(part):
            if layout := self._layouts.get(key):
                # The same words may be written again by another, so a message is tied to the writer that it has now.
                self._layouts.setdefault((part.id, key[1]), layout)
                return layout
            if past and (layout := self._recall(part, key)):
                return layout
        return None

    def is_resent(self, part: Part) -> bool:
        """Whether an earlier run knew this very message, by its id or its name and not only by its words."""
        return any(self._recall(part, key) for key in _keys(part)[:-1])

    def _recall(self, part: Part, key: tuple[str, int]) -> Layout | None:
        layout = self._past.get((self._thread, key))
        # Outside a thread, runs are unrelated unless the caller sends earlier messages back.
        resent = bool(key[0]) or part.role in ("ai", "call", "tool")
        if layout is None or not (resent or self._thread is not None):
            return None
        self._file(part, layout)
        text = unescaped(part.text)
        for source, start, end in layout:
            self._index.add(source, text[start:end])
        return layout

    def trace(self, part: Part, rest: Rest, *, past: bool = True, lasting: bool = True) -> Layout:
        """The layout of `part`. If it is `lasting`, as a state's text is, its new stretches can be found later."""
        if layout := self.known(part, past=past):
            return layout
        text = unescaped(part.text)
        passages = () if part.attachment else self._index.find(text, short=part.role != "system")
        found = self._shared_out([Stretch(*passage) for passage in passages])
        other: Source | None = None
        stretches: list[Stretch] = []
        for source, start, end in _tiled(text, found):
            if source is None:
                source = other = other or rest(part, found)
                if lasting:
                    self._index.add(source, text[start:end])
            joins = bool(stretches) and stretches[-1].source is source
            stretches.append(Stretch(source, stretches.pop().start if joins else start, end))
        self._file(part, tuple(stretches))
        return tuple(stretches)

    def close(self) -> None:
        for key, layout in self._layouts.items():
            self._past[self._thread, key] = layout
            self._past.move_to_end((self._thread, key))
        while len(self._past) > _REMEMBERED:
            self._past.popitem(last=False)
        self._layouts, self._index, self._twins = {}, TextIndex(), {}

    def _shared_out(self, found: list[Stretch]) -> Layout:
        """Copies of words that several have written go one to each writer, the last copy to the latest."""
        copies = Counter[tuple[Source, int]]()
        for n, (source, start, end) in reversed(list(enumerate(found))):
            if twins := self._twins.get(source):
                found[n] = Stretch(twins[-1 - copies[source, end - start] % len(twins)], start, end)
                copies[source, end - start] += 1
        return tuple(found)

    def _file(self, part: Part, layout: Layout) -> None:
        self._layouts.update(dict.fromkeys(_keys(part), layout))


def _keys(part: Part) -> list[tuple[str, int]]:
    """From the most telling to the least: the text with the message's id, with its name, and alone."""
    digest = hash(part.text)
    return [(handle, digest) for handle in (*filter(None, (part.id, part.name and f"@{part.name}")), "")]


def _tiled(text: str, found: Layout) -> Iterator[tuple[Source | None, int, int]]:
    """All of `text`, with None where nothing was found. Bare punctuation goes with the passage before it."""
    at = 0
    for n, (source, start, end) in enumerate(found):
        if has_words(text[at:start]):
            yield None, at, start
            at = start
        following = found[n + 1].start if n + 1 < len(found) else len(text)
        end = end if has_words(text[end:following]) else following
        yield source, at, end
        at = end
    if at < len(text):
        yield None, at, len(text)
