"""Make users' and models' text safe to show."""

import re
import threading
import unicodedata
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import quote

from pactgraph.base.secrets import MASK, environment_secrets, is_secret, masked

T = TypeVar("T")

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PUNCTUATION = str.maketrans("‘’“”–—", "''\"\"--")


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal or reorder a line."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def redacted(text: str, *secrets: str) -> str:
    """Remove what other people's errors may quote: `secrets`, the environment's, and whatever looks like one."""
    masks = {value: f"${name}" for name, value in environment_secrets().items()} | dict.fromkeys(secrets, MASK)
    spellings = {form: mask for secret, mask in masks.items() if secret for form in (secret, quote(secret, safe=""))}
    for secret in sorted(spellings, key=len, reverse=True):
        if len(secret) >= 8:
            text = text.replace(secret, spellings[secret])
        else:
            # Placeholder keys such as "x" are common, and must not eat the letters of other words.
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text)
    return masked(text)


def redacted_data(value: Any, name: str = "") -> Any:
    """A value as JSON data, with each text in it redacted. `name` is that of the field that holds it."""
    if isinstance(value, dict):
        return {str(key): redacted_data(held, str(key)) for key, held in value.items()}
    if isinstance(value, list | tuple):
        return [redacted_data(held, name) for held in value]
    if value is None or isinstance(value, int | float):
        return value
    return MASK if is_secret(name, str(value)) else redacted(str(value))


def describe(error: BaseException) -> str:
    """An error as a sentence. pactgraph's own need no class name."""
    own = type(error).__module__ == "pactgraph.errors"
    return redacted(str(error) if own else f"{type(error).__name__}: {error}")


def plain(text: str) -> str:
    """Text with the differences removed that do not make a quotation false."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PUNCTUATION).casefold().split())


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON and file names can hold but no checkpoint or request can."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def estimate_tokens(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // 4)


def cached_by_size(most_chars: int) -> Callable[[Callable[[str], T]], Callable[[str], T]]:
    """Like `lru_cache` for a function of a text, but bounded by the texts' length, as one may be a 10 MB document."""

    def decorate(function: Callable[[str], T]) -> Callable[[str], T]:
        values: OrderedDict[str, T] = OrderedDict()
        lock, held, overhead = threading.Lock(), 0, 100

        def cached(text: str) -> T:
            nonlocal held
            with lock:
                if text in values:
                    values.move_to_end(text)
                    return values[text]
            value = function(text)
            with lock:
                if len(text) + overhead <= most_chars and text not in values:
                    values[text] = value
                    held += len(text) + overhead
                    while held > most_chars:
                        held -= len(values.popitem(last=False)[0]) + overhead
            return value

        return cached

    return decorate


def aligned(rows: Sequence[Sequence[str]], justify: Callable[[str, int], str] = str.rjust) -> str:
    """A table as text. Its first column, which names the rows, is always set to the left."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(justify, rest, widths)]).rstrip() for name, *rest in rows)


def counted(number: int, noun: str) -> str:
    """A number with its noun, as in `1 run` and `2,000 runs`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
