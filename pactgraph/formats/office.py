"""Tell Office and OpenDocument files apart by what they hold, and refuse those that unpack too far."""

from collections.abc import Iterable
from copy import copy
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from pactgraph.formats.contents import ENCRYPTED, MAX_BYTES, Contents, Unreadable, past_limit

ZIP = b"PK\x03\x04"
COMPOUND = b"\xd0\xcf\x11\xe0"
"""How the older Office formats start, and also the newer ones when they are encrypted."""
MAX_WORD_BYTES = 20 * 2**20
"""Of a Word file's XML, which takes some thirty times its size in memory."""

_OTHER = "It is {}, which is not read. Save it as PDF, .docx or .xlsx."


def read(data: bytes) -> Contents:
    if data.startswith(COMPOUND):
        return _older(data)
    with ZipFile(BytesIO(data)) as archive:
        members, names = archive.infolist(), set(archive.namelist())
        if any(member.flag_bits & 1 for member in members) or "encrypted-package" in names:
            raise Unreadable(ENCRYPTED)
        _check_size(archive, members, MAX_BYTES)
        if any(name.startswith("word/document") for name in names):
            markup = [member for member in members if member.filename.endswith((".xml", ".rels"))]
            _check_size(archive, markup, MAX_WORD_BYTES)
            from pactgraph.formats import word

            return word.read(data)
        is_ods = "mimetype" in names and b"opendocument.spreadsheet" in archive.read("mimetype")
        if is_ods or any(name.startswith("xl/workbook.") for name in names):
            return _spreadsheet(data)
    if "mimetype" in names or "[Content_Types].xml" in names:
        raise Unreadable(_OTHER.format("a presentation, or a document in a format other than Word's"))
    raise Unreadable("It is a zip or Office file of a kind that is not read. If it is an archive, unpack it.")


def _older(data: bytes) -> Contents:
    def has(stream: str) -> bool:
        return f"{stream}\0".encode("utf-16-le") in data

    if has("EncryptedPackage"):
        raise Unreadable(ENCRYPTED)
    if has("WordDocument") or has("PowerPoint Document") or not (has("Workbook") or has("Book")):
        raise Unreadable(_OTHER.format("damaged, or in an old Office format such as .doc"))
    return _spreadsheet(data)


def _spreadsheet(data: bytes) -> Contents:
    from pactgraph.formats import sheets

    return sheets.read(data)


def _check_size(archive: ZipFile, members: Iterable[ZipInfo], limit: int) -> None:
    """By unpacking a little at a time, as the sizes that an archive declares may be false."""
    size = 0
    for member in map(copy, members):
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise Unreadable("It is an archive, and not an Office file. Unpack it.")
        member.file_size = 2 * limit
        with archive.open(member) as file:
            while chunk := file.read(2**20):
                if (size := size + len(chunk)) > limit:
                    raise past_limit("It unpacks past", f"{limit // 2**20} MB")
