"""Word, which mammoth turns into HTML with its tracked changes accepted, and its text boxes and notes in place."""

import re
from io import BytesIO
from zipfile import ZipFile

import mammoth

from pactgraph.formats import html
from pactgraph.formats.contents import Contents, Unreadable

_STYLES = "p[style-name='Title'] => h1:fresh\nstrike => s"
_FIELD = re.compile(rb'</?w:fldSimple\b(?:[^<>"]|"[^<"]*+")*+>')
_NOTES = re.compile(r'(?=<ol><li id="(?:foot|end)note-)')
_BACK_LINK = re.compile(r'<a href="#(?:foot|end)note-ref-\d+">↑</a>')


def read(data: bytes) -> Contents:
    pictures: list[object] = []

    def leave_out(picture: object) -> list[object]:
        pictures.append(picture)
        return []

    options = {"style_map": _STYLES, "include_embedded_style_map": False, "external_file_access": False}
    converted = mammoth.convert_to_html(_with_fields_shown(data), convert_image=leave_out, **options)
    markup = converted.value
    contents = html.read(_NOTES.sub("<h1>Footnotes</h1>", _BACK_LINK.sub("", markup), count=1))
    if pictures and not contents.parts:
        raise Unreadable("It is scanned: it holds only pictures, with no text. Convert it with an OCR program.")
    if any("oMath" in note.message for note in converted.messages):
        return contents._replace(gaps=("Its equations were left out. Save it as PDF to have them read.",))
    return contents


def _with_fields_shown(data: bytes) -> BytesIO:
    """mammoth drops a simple field with its text, such as a name that a mail merge filled in."""
    with ZipFile(BytesIO(data)) as given:
        if not any(b"<w:fldSimple" in given.read(name) for name in given.namelist() if name.endswith(".xml")):
            return BytesIO(data)
        with ZipFile(shown := BytesIO(), "w") as archive:
            for name in dict.fromkeys(given.namelist()):
                archive.writestr(name, _FIELD.sub(b"", given.read(name)) if name.endswith(".xml") else given.read(name))
    return shown
