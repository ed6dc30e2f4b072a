"""Spare a run's next request the work of making its old records again.

A recorder is found by a digest of all the text that it has read, so a hit and a miss give the same records.
"""

import hashlib
import threading
from collections.abc import Sequence

from pactgraph.compaction.records import Recorder
from pactgraph.compaction.transcript import ChatTurn, Text

MOST_RUNS = 512
MOST_CHARACTERS = 64_000_000
"""Of the histories that the recorders have read. They keep only the records and the distinct words."""

_lock = threading.Lock()
_recorders: dict[bytes, tuple[Recorder, int]] = {}


def records_of(
    opening: Sequence[Text], turns: Sequence[ChatTurn], *, recall: bool
) -> tuple[list[list[Text | None]], list[int]]:
    """The record of each turn, and its size."""
    digest, keys, characters = hashlib.sha256(bytes([recall])), [], 0
    for turn in [ChatTurn(0, list(opening), []), *turns]:
        pieces: list[str] = []
        for text in turn.texts:
            pieces += f"{len(text.arguments)} {text.opaque}", text.role, text.reasoning, text.content, *text.arguments
        read = f"{[*map(len, pieces)]}{turn.acted}{turn.results}{''.join(pieces)}"
        digest.update(read.encode("utf-8", "surrogatepass"))
        keys.append(digest.digest())
        characters += len(read)
    with _lock:
        # Taken out while in use, so that two requests never share one.
        found = next((_recorders.pop(key)[0] for key in reversed(keys) if key in _recorders), None)
    recorder = found or Recorder(opening, recall=recall)
    for turn in turns[len(recorder.records) :]:
        recorder.add(turn)
    made = list(recorder.records), list(recorder.sizes)
    with _lock:
        _recorders[keys[-1]] = recorder, characters
        held = sum([size for _, size in _recorders.values()])
        while held > MOST_CHARACTERS or len(_recorders) > MOST_RUNS:
            held -= _recorders.pop(next(iter(_recorders)))[1]
    return made
