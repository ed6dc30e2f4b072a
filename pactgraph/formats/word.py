"""Word, which mammoth turns into HTML with its tracked changes accepted, and its text boxes and notes in place."""

import re
from io import BytesIO

import mammoth

from pactgraph.formats import html
from pactgraph.formats.contents import Contents, Unreadable

_STYLES = "p[style-name='Title'] => h1:fresh\nstrike => s"
_NOTES = re.compile(r'(?=<ol><li id="(?:foot|end)note-)')
_BACK_LINK = re.compile(r'<a href="#(?:foot|end)note-ref-\d+">↑</a>')


def read(data: bytes) -> Contents:
    pictures: list[object] = []

    def leave_out(picture: object) -> list[object]:
        pictures.append(picture)
        return []

    options = {"style_map": _STYLES, "include_embedded_style_map": False, "external_file_access": False}
    markup = mammoth.convert_to_html(BytesIO(data), convert_image=leave_out, **options).value
    contents = html.read(_NOTES.sub("<h1>Footnotes</h1>", _BACK_LINK.sub("", markup), count=1))
    if pictures and not contents.parts:
        raise Unreadable("It is scanned: it holds only pictures, with no text. Convert it with an OCR program.")
    return contents
