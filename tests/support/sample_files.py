"""Small PDF, Word and spreadsheet files, as bytes."""

import zlib
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import docx
import openpyxl
import pypdf
import xlwt

SCAN = b"BI /W 1 /H 1 /BPC 8 /CS /G ID \x00 EI"
"""The content of a page that is one picture."""


def saved(save):
    file = BytesIO()
    save(file)
    return file.getvalue()


def pdf(*pages, password=None, extra=b""):
    """Each page is a text, or the bytes of its content."""
    kids = b" ".join(b"%d 0 R" % (4 + 2 * n) for n in range(len(pages)))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Count %d /Kids [%s] >>" % (len(pages), kids),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
    ]
    for page in pages:
        if isinstance(page, str):
            page = b"BT /F 12 Tf 14 TL 50 700 Td %s ET" % b" ".join(
                b"<%s> Tj T*" % line.encode("cp1252").hex().encode() for line in page.splitlines()
            )
        packed = zlib.compress(page, 1)
        objects += [
            b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Resources << /Font << /F 3 0 R >> >> "
            b"/Contents %d 0 R %s >>" % (len(objects) + 2, extra),
            b"<< /Length %d /Filter /FlateDecode >>\nstream\n%s\nendstream" % (len(packed), packed),
        ]
    data, table = b"%PDF-1.7\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    data += table + b"trailer\n<< /Size %d /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF\n" % (len(objects) + 1, len(data))
    if password is None:
        return data
    writer = pypdf.PdfWriter(clone_from=BytesIO(data))
    writer.encrypt(password, "the owner's", algorithm="AES-128")
    return saved(writer.write)


def word(*blocks):
    """Each block is a paragraph, a heading that starts with "# ", or a table as a list of rows."""
    document = docx.Document()
    for block in blocks:
        if isinstance(block, list):
            for row, texts in zip(document.add_table(len(block), len(block[0])).rows, block, strict=True):
                for cell, text in zip(row.cells, texts, strict=True):
                    cell.text = text
        elif block.startswith("# "):
            document.add_heading(block[2:])
        else:
            document.add_paragraph(block)
    return saved(document.save)


def xlsx(rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    book.active.title = "Fleet"
    for row in rows:
        book.active.append(row)
    change(book.active)
    return saved(book.save)


def xls(rows):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Fleet")
    for n, row in enumerate(rows):
        for column, value in enumerate(row):
            sheet.write(n, column, value)
    return saved(book.save)


def ods(rows, repeated=1):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    start = f'<table:table-row table:number-rows-repeated="{repeated}">'
    body = "".join(f"{start}{''.join(map(cell, row)) or '<table:table-cell/>'}</table:table-row>" for row in rows)
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    content = (
        f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="Fleet">{body}'
        "</table:table></office:spreadsheet></office:body></office:document-content>"
    )
    mimetype = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": mimetype, "content.xml": content, "META-INF/manifest.xml": "<manifest/>"})


def zipped(members):
    file = BytesIO()
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def unzipped(data):
    with ZipFile(BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
