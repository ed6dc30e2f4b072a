"""A node that finds the passages of a folder that bear on the question. It ranks by BM25, and calls no model."""

import re
import sqlite3
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import zip_longest
from typing import Any

from langgraph.config import get_config
from langgraph.types import Send

from nodes.state import ResearchState, said
from pactgraph import Document, InputError, PactMessage, Workspace

PASSAGE_CHARS = 1000
MAX_CHARS = 50_000_000
_MAX_TERMS = 200
_CUTS = (
    (re.compile(r"\n\n(?=[^a-z])|[a-z]{5}[.!?]\s(?=[A-Z])|。(?=\w)|\n(?=[-*|#] )"), ""),
    (re.compile(r"\n"), "…"),
    (re.compile(r"\s"), "…"),
)
"""Where a passage may end, best first, with the mark that the cut needs. A shorter word may be an abbreviation."""

# Scripts written without spaces are indexed character by character.
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")
_COMMON = re.compile(
    r"a|an|and|are|as|at|be|by|did|do|does|for|from|how|i|in|is|it|of|on|or|that|the|this|to|was|were|what|when|where"
    r"|which|who|why|with|need|know"
)


def retriever(workspace: Workspace, *, passages: int = 4) -> Callable[[ResearchState], dict[str, Any]]:
    """Set `passages` to the best ones, and name them in a message. `deal` hands them to agents.

    Run again, it also searches for what agents have said since, and finds only new passages.
    """
    if passages < 1:
        raise InputError(f"passages must be at least 1, not {passages!r}.")

    def retrieve(state: ResearchState) -> dict[str, Any]:
        """Finds passages in the folder."""
        earlier, own = said(state), get_config()["metadata"]["langgraph_node"]
        known = state.get("retrieved", []) if said(state, own) else []
        heard = [f"{message.action} {message.state} {message.text}" for message in earlier if message.sender != own]
        pool, skipped = _read(workspace)
        query, before = " ".join([state["channel"].question, *reversed(heard)]), _earlier_questions(state)
        # A follow-up may change the subject, or say no more than "And when?". The two rankings take turns.
        rankings = _ranked(pool, [query, *([f"{query} {before}"] if before else [])])
        ranked = {passage.title: passage for rank in zip_longest(*rankings) for passage in rank if passage}
        found = [passage for title, passage in ranked.items() if title not in known][:passages]
        titles = [passage.title for passage in found]
        names = ", ".join(skipped[:5]) + (f" and {len(skipped) - 5} more" if len(skipped) > 5 else "")
        message = PactMessage(
            action=f"I searched {len(pool)} passages.",
            state=f"Not read, as empty, too large or not text: {names}" if skipped and not known else "",
            result=f"Found: {'; '.join(titles)}" if found else f"Nothing {'more ' * bool(known)}in the folder matches.",
        )
        return {"channel": message, "passages": [p.model_dump() for p in found], "retrieved": [*known, *titles]}

    return retrieve


def deal(state: ResearchState, readers: Sequence[str]) -> list[Send]:
    """For a router: share the passages among agents as private documents, so that their State is checked."""
    shares = {name: state["passages"][n :: len(readers)] for n, name in enumerate(readers)}
    return [Send(name, {"documents": share}) for name, share in shares.items() if share]


def _earlier_questions(state: ResearchState) -> str:
    """The thread's questions before this one, latest first."""
    asked = [turn.messages[0].text for turn in state["channel"].turns if turn.sender == "user"]
    return " ".join(reversed(asked[:-1]))


def _read(workspace: Workspace) -> tuple[list[Document], list[str]]:
    folder, size = workspace.folder, 0
    pool: list[Document] = []
    skipped = []
    for path in workspace.files():
        # Hidden files are settings and keys, not documents.
        if any(part.startswith(".") for part in path.split("/")):
            continue
        name = path.encode(errors="replace").decode()
        try:
            document = Document.from_file(folder / path)
        except InputError:
            skipped.append(name)
            continue
        if (size := size + len(document.text)) > MAX_CHARS:
            raise InputError(f"{folder} has more than the limit of {MAX_CHARS:,} characters. Use a folder inside it.")
        parts = list(_passages(document.text, document.first_line or 1))
        titles = [f"{name} (part {n + 1})" for n in range(len(parts))] if len(parts) > 1 else [name]
        for title, (text, line) in zip(titles, parts, strict=True):
            pool.append(Document(title=title, text=text, first_line=line))
    if not pool:
        raise InputError(f"{folder} has no text files to search. Save PDF and Office files as text first.")
    return pool, skipped


def _passages(text: str, line: int) -> Iterator[tuple[str, int]]:
    """As many whole paragraphs as fit, else whole sentences or lines, each passage with the number of its first line.

    A cut that may fall within a sentence is marked on both sides, so that neither half can be quoted as a whole one.
    """
    start, opening = 0, ""
    while start < len(text):
        end, closing = len(text), ""
        if end - start > PASSAGE_CHARS - len(opening):
            room = start + PASSAGE_CHARS - 2
            for cut, closing in _CUTS:  # noqa: B007
                if ends := [match.end() for match in cut.finditer(text, start + 1, room + 1) if match.end() <= room]:
                    break
            end = max(ends, default=room)
        part = text[start:end]
        if part.strip():
            yield f"{opening}{part.strip()}{closing}", line + part.count("\n", 0, len(part) - len(part.lstrip()))
        start, opening, line = end, closing, line + part.count("\n")


def _ranked(pool: Sequence[Document], queries: Sequence[str]) -> list[list[Document]]:
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE passages USING fts5(text, content='', tokenize='porter unicode61')")
        rows = (
            (n, _spaced(f"{passage.title.partition(' (part ')[0]} {passage.text}")) for n, passage in enumerate(pool)
        )
        index.executemany("INSERT INTO passages(rowid, text) VALUES (?, ?)", rows)
        search = "SELECT rowid FROM passages(?) ORDER BY rank, rowid"
        return [[pool[n] for (n,) in index.execute(search, (match,))] for match in map(_match, queries) if match]


def _match(query: str) -> str:
    words = re.findall(r"[^\s!-/:-@\[-`{-~\x00]+", _spaced(query).lower())
    terms = [word for word in dict.fromkeys(words) if not _COMMON.fullmatch(word)][:_MAX_TERMS]
    # Each term is quoted, so that nothing in a question is read as search syntax.
    return " OR ".join(f'"{term}"' for term in terms)


def _spaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))
