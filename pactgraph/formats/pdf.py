"""PDF, by pypdf: a part for each page."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import chain, groupby
from typing import Any

import pypdf
from pypdf.errors import LimitReachedError

from pactgraph.base.text import well_formed
from pactgraph.formats import page_breaks
from pactgraph.formats.contents import ENCRYPTED, MAX_BYTES, Contents, FilePart, Unreadable, bounded, past_limit

MAX_PAGE_BYTES = 10 * 2**20
MAX_PAGES = 10_000

_LIMITS = {f"{name}_maximum_output_length": MAX_PAGE_BYTES for name in ("zlib", "lzw", "run_length", "brotli")}
_PICTURE = re.compile(rb"\b(?:Do|BI)\b")
_DRAWING_BYTES = 2000
"""A page that draws more than this is not blank, though it has no text: its letters may be outlines."""
_STAMP_CHARS = 120
_SCANNER = re.compile(r"(?i)scann|envelope id")
_LETTER = re.compile(r"[^\W\d_]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f]")
_OCR = "Add a text layer with an OCR program, such as ocrmypdf."


def read(data: bytes) -> Contents:
    try:
        with pypdf.apply_configuration(None, **_LIMITS):
            pages = _pages(data)
            drawn = _drawn(pages)
            scanned: list[int] = []
            parts = bounded(_parts(pages, drawn, scanned))
    except LimitReachedError:
        raise _too_large() from None
    has_one_stamp = len(scanned) == len(pages) > 1 and len({part.text for part in parts}) == 1
    if scanned and (has_one_stamp or not parts):
        raise Unreadable(f"It is scanned: its pages are pictures, with no text. {_OCR}")
    which = f"Page {scanned[0]} is" if len(scanned) == 1 else f"Pages {_ranges(scanned)} are"
    texts = page_breaks.mended([part.text for part in parts])
    parts = [part._replace(text=text) for part, text in zip(parts, texts, strict=True) if text]
    return Contents(parts, (f"{which} scanned or only a picture, with no text. {_OCR}",) if scanned else ())


def _pages(data: bytes) -> Sequence[pypdf.PageObject]:
    reader = pypdf.PdfReader(BytesIO(data))
    # One that only restricts printing or editing opens with no password.
    if reader.is_encrypted and not reader.decrypt(""):
        raise Unreadable(ENCRYPTED)
    if len(reader.pages) > MAX_PAGES:
        raise past_limit("It has more pages than", f"{MAX_PAGES:,}")
    return list(reader.pages)


def _drawn(pages: Sequence[pypdf.PageObject]) -> list[bool]:
    """Whether each page has a picture. All are unpacked before the first is parsed, which takes far longer."""
    drawn, size = [], 0
    for page in pages:
        contents = page.get_contents()
        own = contents.get_data() if contents is not None else b""
        size += len(own) + sum(map(len, _forms(page, set())))
        if len(own) > MAX_PAGE_BYTES or size > MAX_BYTES:
            raise _too_large()
        drawn.append(len(own) > _DRAWING_BYTES or bool(_PICTURE.search(own)))
    return drawn


def _forms(holder: Any, seen: set[int]) -> Iterator[bytes]:
    """The contents of the drawings that a page includes, which may hold text."""
    for reference in _entry(_entry(holder, "/Resources"), "/XObject").values():
        form = reference.get_object()
        if isinstance(form, pypdf.generic.StreamObject) and form.get("/Subtype") == "/Form" and id(form) not in seen:
            seen.add(id(form))
            yield form.get_data()
            yield from _forms(form, seen)


def _entry(holder: Any, key: str) -> Any:
    return holder[key] if key in holder and isinstance(holder[key], dict) else {}


def _parts(pages: Sequence[pypdf.PageObject], drawn: Sequence[bool], scanned: list[int]) -> Iterator[FilePart]:
    stamps: dict[str, list[int]] = defaultdict(list)
    for number, (page, has_picture) in enumerate(zip(pages, drawn, strict=True), 1):
        text, is_covered = _text_of(page)
        # A scanner may stamp a number or its own name on the page.
        if has_picture and len(text) < 20 and not _LETTER.search(text):
            scanned.append(number)
            continue
        if is_covered and len(text) < _STAMP_CHARS:
            stamps[page_breaks.form(text)].append(number)
        yield FilePart(text, f"p. {number}")
    # Unlike the title of a slide, a stamp is the same on each page.
    stamped = (numbers for stamp, numbers in stamps.items() if len(numbers) > 1 or _SCANNER.search(stamp))
    scanned[:] = sorted(chain(scanned, *stamped))


def _text_of(page: pypdf.PageObject) -> tuple[str, bool]:
    """Also whether one picture covers most of the page."""
    areas = [0.0]

    def note(operator: bytes, _: object, matrix: Sequence[float], __: object) -> None:
        if operator in (b"Do", b"INLINE IMAGE"):
            areas.append(abs(matrix[0] * matrix[3] - matrix[1] * matrix[2]))

    text = "\n\n".join([page.extract_text(visitor_operand_before=note), *_filled_in(page)])
    is_covered = any(areas) and 2 * max(areas) > abs(page.mediabox.width * page.mediabox.height)
    return _CONTROL.sub(" ", well_formed(text)).strip(), is_covered


def _filled_in(page: pypdf.PageObject) -> Iterator[str]:
    """What was typed into a form is no part of the page's text."""
    annotations = page.annotations
    for reference in annotations if isinstance(annotations, list) else ():
        if isinstance(widget := reference.get_object(), dict) and widget.get("/Subtype") == "/Widget":
            field = widget if "/V" in widget else _entry(widget, "/Parent")
            name = next((field[key] for key in ("/TU", "/T") if key in field), "")
            if "/V" in field and isinstance(value := field["/V"], str) and value:
                yield f"{name}: {value.removeprefix('/')}"


def _ranges(numbers: Sequence[int]) -> str:
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _too_large() -> Unreadable:
    return past_limit("It unpacks past", f"{MAX_PAGE_BYTES // 2**20} MB a page or {MAX_BYTES // 2**20} MB in all")
