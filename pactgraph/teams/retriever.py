"""A node that finds the passages of a folder that bear on the question. It ranks by BM25, and calls no model."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

from langgraph.config import get_config
from langgraph.types import Send

from pactgraph.document import Documents, Skipped, read_folder
from pactgraph.errors import InputError
from pactgraph.formats.folder import MAX_FOLDER_CHARS, is_hidden
from pactgraph.message import PactMessage
from pactgraph.reading import passages as cutting
from pactgraph.reading.library import Library, Query, library_of
from pactgraph.teams.state import ResearchState, said
from pactgraph.workspace.folder import Workspace

PASSAGE_CHARS = 2 * cutting.PASSAGE_CHARS
"""The most that a passage runs to, to end with a sentence."""
MAX_CHARS = MAX_FOLDER_CHARS

_NAMED = 5
_SPARE = 100
"""More matches than are wanted are ranked, as their titles may lift them."""

_Listing = tuple[tuple[str, int, int], ...]


class _Shelf:
    """A library, with a name for each passage that a person can read."""

    def __init__(self, documents: Documents) -> None:
        self.library: Library = library_of(documents)
        self.skipped: tuple[Skipped, ...] = documents.skipped
        labels = [passage.document.label for passage in self.library.passages]
        sizes, seen = Counter(labels), Counter[str]()
        self.names = []
        for label in labels:
            seen[label] += 1
            self.names.append(f"{label} (part {seen[label]})" if sizes[label] > 1 else label)

    def passage(self, n: int) -> dict[str, Any]:
        [document] = self.library.documents([n])
        title = document.title if self.library.passages[n].document.place else self.names[n]
        return document.model_copy(update={"title": title, "continues": False}).model_dump()


def retriever(workspace: Workspace | Documents, *, passages: int = 4) -> Callable[[ResearchState], dict[str, Any]]:
    """Set `passages` to the best ones, and name them in a message. `deal` hands them to agents.

    Run again, it also searches for what agents have said since, and finds only new passages.
    """
    if passages < 1:
        raise InputError(f"passages must be at least 1, not {passages!r}.")

    @lru_cache(maxsize=1)
    def shelf_of(listing: _Listing) -> _Shelf:
        if isinstance(workspace, Workspace):
            return _Shelf(read_folder(workspace.folder, ((name, "") for name, *_ in listing)))
        return _Shelf(workspace)

    def retrieve(state: ResearchState) -> dict[str, Any]:
        """Finds passages in the folder."""
        own, question = get_config()["metadata"]["langgraph_node"], state["channel"].question
        known = state.get("retrieved", []) if said(state, own) else []
        shelf = shelf_of(_listing(workspace) if isinstance(workspace, Workspace) else ())
        heard, before = [message for message in said(state) if message.sender != own], _earlier_questions(state)
        # A follow-up may change the subject, or say no more than "And when?". The two rankings take turns.
        queries = [Query.of(text, heard) for text in (question, *([f"{question} {before}"] if before else []))]
        read = {n for n, name in enumerate(shelf.names) if name in known} if known else set()
        # Leads are followed by the next search, from what the readers found worth quoting.
        rankings = [shelf.library.ranked(query, read, passages + _SPARE, follow=0) for query in queries]
        found = list(dict.fromkeys(n for rank in zip_longest(*rankings) for n in rank if n is not None))[:passages]
        titles, skipped = [shelf.names[n] for n in found], () if known else shelf.skipped
        message = PactMessage(
            action=f"I searched {len(shelf.names)} passages.",
            state=_not_read(skipped),
            result=f"Found: {'; '.join(titles)}" if found else f"Nothing {'more ' * bool(known)}in the folder matches.",
        )
        update = {"channel": message, "passages": [shelf.passage(n) for n in found], "retrieved": [*known, *titles]}
        return {**update, "skipped": skipped} if skipped else update

    return retrieve


def deal(state: ResearchState, readers: Sequence[str]) -> list[Send]:
    """For a router: share the passages among agents as private documents, so that their State is checked."""
    shares = {name: state["passages"][n :: len(readers)] for n, name in enumerate(readers)}
    return [Send(name, {"documents": share}) for name, share in shares.items() if share]


def _earlier_questions(state: ResearchState) -> str:
    """The thread's questions before this one, latest first."""
    asked = [turn.messages[0].text for turn in state["channel"].turns if turn.sender == "user"]
    return " ".join(reversed(asked[:-1]))


def _listing(workspace: Workspace) -> _Listing:
    """Each file with its size and time of change. The folder is read again only if these differ."""
    folder, listing = workspace.folder, []
    for name in workspace.files():
        if not any(map(is_hidden, Path(name).parts)):
            with suppress(FileNotFoundError):
                status = (folder / name).stat()
                listing.append((name, status.st_size, status.st_mtime_ns))
    return tuple(listing)


def _not_read(skipped: Sequence[Skipped]) -> str:
    names = list(dict.fromkeys(each.file for each in skipped))
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return f"Not read, or not in full: {', '.join(names[:_NAMED])}{more}" if names else ""
