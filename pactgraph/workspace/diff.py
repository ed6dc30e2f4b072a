"""Changes as a unified diff in git's form."""

import base64
import hashlib
import zlib
from collections.abc import Iterator, Sequence
from string import ascii_lowercase, ascii_uppercase

from pactgraph.base.diff import unified_hunks
from pactgraph.workspace.changes import Change

_LENGTHS = ascii_uppercase + ascii_lowercase
"""Each line of a binary patch starts with the letter for its number of bytes."""


def unified(changes: Sequence[Change], *, binary: bool) -> str:
    return "".join(line for change in changes for line in _patch(change, binary))


def _patch(change: Change, binary: bool) -> Iterator[str]:
    """A file that is not UTF-8 goes as a binary patch, so that the diff is one text in one encoding."""
    old, new = _quoted(f"a/{change.path}"), _quoted(f"b/{change.path}")
    mode = "100755" if change.file.executable else "100644"
    yield f"diff --git {old} {new}\n"
    if change.before is None or change.after is None:
        yield f"{'new' if change.before is None else 'deleted'} file mode {mode}\n"
    utf8 = change.file.encoding.startswith("utf-8")
    # To git, UTF-8's byte order mark is part of the first line.
    before = (change.before or b"").decode() if utf8 else change.file.original or ""
    after = (change.after or b"").decode() if utf8 else change.file.text or ""
    hunks = list(unified_hunks(before, after))
    if binary and not utf8:
        yield f"index {_object_id(change.before)}..{_object_id(change.after)}\nGIT binary patch\n"
        yield from _literal(change.after)
        yield from _literal(change.before)
        yield f"# The same change as text, which git skips. The file is stored as {change.file.encoding}.\n"
        yield from (f"# {line}" for line in hunks)
    elif hunks:
        yield f"--- {'/dev/null' if change.before is None else old}\n"
        yield f"+++ {'/dev/null' if change.after is None else new}\n"
        yield from hunks


def _quoted(path: str) -> str:
    def escaped(char: str) -> str:
        if char in '"\\':
            return f"\\{char}"
        return char if char.isprintable() else "".join(f"\\{byte:03o}" for byte in char.encode())

    body = "".join(map(escaped, path))
    return path if body == path and " " not in path else f'"{body}"'


def _object_id(data: bytes | None) -> str:
    if data is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def _literal(data: bytes | None) -> Iterator[str]:
    packed = zlib.compress(data or b"")
    yield f"literal {len(data or b'')}\n"
    for at in range(0, len(packed), len(_LENGTHS)):
        piece = packed[at : at + len(_LENGTHS)]
        yield f"{_LENGTHS[len(piece) - 1]}{base64.b85encode(piece, pad=True).decode()}\n"
    yield "\n"
