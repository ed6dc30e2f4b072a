"""Each format becomes documents that know their place, or is refused with its cause."""

import struct
import sys
from datetime import date
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_files import SCAN, ods, pdf, unzipped, word, xls, xlsx, zipped

from pactgraph import Document, InputError
from pactgraph.document import as_documents
from pactgraph.formats import office
from pactgraph.formats.tables import labelled

FLEET = [["Ship", "Built", "Yard"], ["Tern", 1998, "Greywater"], ["Gull", 2004.5, "Redcliff"]]
LINES = ["Ship: Tern | Built: 1998 | Yard: Greywater", "Ship: Gull | Built: 2004.5 | Yard: Redcliff"]
QUARTERS = "Ship: Tern | 2023 Q1: 1 | 2023 Q2: 2 | 2024 Q1: 3 | 2024 Q2: 4"
CSV = "Ship,Built,Yard\nTern,1998,Greywater\nGull,2004.5,Redcliff\n"


@pytest.fixture
def load(tmp_path):
    def load(name, data):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return Document.from_path(tmp_path / name)

    return load


def parts(documents):
    return [(document.place, document.text) for document in documents]


def texts(documents):
    return [document.text for document in documents]


@pytest.mark.parametrize(("name", "password"), [("lease.pdf", None), ("LEASE.PDF", ""), ("lease", None)])
def test_a_pdf_is_read_by_page(load, name, password):
    read = load(name, pdf("The rent is 900 €.", b"", "Notice must be\nin writing.", password=password))
    assert parts(read) == [("p. 1", "The rent is 900 €."), ("p. 3", "Notice must be\nin writing.")]
    assert (read[0].title, read.skipped) == (name, ())


def test_a_pdf_says_which_pages_are_scanned(load):
    read = load("mixed.pdf", pdf(SCAN, "Typed.", SCAN, SCAN, SCAN))
    assert parts(read) == [("p. 2", "Typed.")]
    assert [(each.file, each.cause[:24]) for each in read.skipped] == [("mixed.pdf", "Pages 1, 3-5 are scanned")]


def test_what_was_typed_into_a_form_is_read(load):
    field = b"/Annots [<< /Subtype /Widget /T (Tenant) /V (Ada) >>]"
    assert texts(load("form.pdf", pdf("Lease", extra=field)))[0].split() == ["Lease", "Tenant:", "Ada"]


def test_word_is_read_by_heading_with_its_tables(load):
    table = [[str(cell) for cell in row] for row in FLEET]
    read = load("fleet.docx", word("Draft <b> & co.", "# Fleet", "# Ships", table, "# Notice", "One month."))
    assert parts(read) == [
        ("", "Draft <b> & co."),
        ("under “Ships”", f"# Fleet\n\n# Ships\n\n- {LINES[0]}\n- {LINES[1]}"),
        ("under “Notice”", "# Notice\n\nOne month."),
    ]
    assert read[0].first_line is None


def test_tracked_changes_are_read_as_accepted(load):
    members = unzipped(word("MARK"))
    changed = b"<w:t>Pay </w:t></w:r><w:del><w:r><w:delText>900</w:delText></w:r></w:del>"
    changed += b"<w:ins><w:r><w:t>950</w:t></w:r></w:ins><w:r>"
    members["word/document.xml"] = members["word/document.xml"].replace(b"<w:t>MARK</w:t>", changed)
    assert texts(load("rent.docx", zipped(members))) == ["Pay 950"]


def test_footnotes_come_last_under_a_heading_of_their_own(load):
    members = unzipped(word("# Pets", "MARK"))
    cited = b'<w:t>Cats may stay.</w:t></w:r><w:r><w:footnoteReference w:id="1"/>'
    members["word/document.xml"] = members["word/document.xml"].replace(b"<w:t>MARK</w:t>", cited)
    members["word/footnotes.xml"] = (
        '<w:footnotes xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main">'
        '<w:footnote w:id="1"><w:p><w:r><w:t>Two at most.</w:t></w:r></w:p></w:footnote></w:footnotes>'
    )
    read = load("pets.docx", zipped(members))
    assert texts(read) == ["# Pets\n\nCats may stay.[1]", "# Footnotes\n\n1. Two at most."]


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<title>T</title><style>p{}</style><script>x()</script><p>A &amp;\n <b>B</b><!-- c --><p>C", "A & B\n\nC"),
        ("<p hidden>a</p><div style='display: none'><p>b</div>10<sup>6</sup> <s>old</s>", "10^6 [deleted: old]"),
        ("<ol start=3><li>a<ul><li><p>b</ul><li>c</ol><pre>x\n  y</pre>", "3. a\n  - b\n4. c\n\nx\n  y"),
        ("<font>" * 3000 + "deep", "deep"),
        ("<table><tr><th>Rent<td>900<tr><th>Tenant<td>Ada</table>", "- Rent | 900\n- Tenant | Ada"),
        ("<table><tr><td>Tenant<td>Ada<tr><td>Rent<td>900<tr><td>City<td>Oslo</table>", None),
        ("<table><tr><th>A<th>B<tr><td rowspan=2>x<td>1<tr><td>2</table>", "- A: x | B: 1\n- A: x | B: 2"),
        (
            "<table><tr><th rowspan=2>Ship<th colspan=2>2023<tr><th>Q1<th>Q2<tr><td>Tern<td>4<td>5</table>",
            "- Ship: Tern | 2023 Q1: 4 | 2023 Q2: 5",
        ),
        ("<table><tr><td><p>One.<p>Two.<td>Menu</table>", "One.\n\nTwo.\n\nMenu"),
        ("<input type=CHECKBOX checked>Insured<input type=radio>Vetted", "[x] Insured [ ] Vetted"),
        (
            "<input type=checkbox><table><tr><th><input type=checkbox><th>Ship<th>Sold"
            "<tr><td><input type=checkbox><td>Tern<td><input type=checkbox checked></table>",
            "- Ship: Tern | Sold: [x]",
        ),
    ],
    ids=range(11),
)
def test_html_is_read_as_it_is_shown(load, markup, text):
    assert texts(load("page.HTML", markup)) == [text or "- Tenant | Ada\n- Rent | 900\n- City | Oslo"]


def test_html_is_read_by_heading(load):
    read = load("page.htm", "<h1><span>Café</span></h1><p>Open.<h2>Hours</h2><p>Nine.".encode("cp1252"))
    assert parts(read) == [("under “Café”", "# Café\n\nOpen."), ("under “Hours”", "## Hours\n\nNine.")]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", CSV),
        ("a.CSV", CSV.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.tsv", CSV.replace(",", "\t").encode("utf-16")),
        ("a.xls", CSV.replace(",", "\t")),
        ("a.csv", "sep=|\n" + CSV.replace(",", "|")),
        ("a.csv", CSV.replace(",", " , ").replace("\n", ",,\n").replace("Tern ", '"Tern"')),
    ],
    ids=range(6),
)
def test_csv_as_people_save_it(load, name, data):
    assert parts(load(name, data)) == [("row 2", LINES[0]), ("row 3", LINES[1])]


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        (
            "Our fleet,,\nExported,3 May\n\n" + CSV.replace("\nGull", "\n,,\nShip,Built,Yard\nGull"),
            {1: "Our fleet", 2: "Exported | 3 May", 5: LINES[0], 8: LINES[1]},
        ),
        ('Ship,Note\nTern,"old,\nslow"\nGull,\n', {2: "Ship: Tern | Note: old, slow", 3: "Ship: Gull"}),
        ("Ship;Price, net\nTern;1,5\n", {2: "Ship: Tern | Price, net: 1,5"}),
        ("Tern,5\nGull,7\n", {1: "Tern | 5", 2: "Gull | 7"}),
        ("Ship,2022,2023\nTern,5,7\n", {2: "Ship: Tern | 2022: 5 | 2023: 7"}),
        ("Item,2024,2025\nTravel,1950,5100\n", {2: "Item: Travel | 2024: 1950 | 2025: 5100"}),
        ("Tern,1914,1915\nGull,1899,1902\n", {1: "Tern | 1914 | 1915", 2: "Gull | 1899 | 1902"}),
        (",Ship,Crew\n0,Tern,5\n", {2: "0 | Ship: Tern | Crew: 5"}),
        ("```csv\nShip,Crew\nTern,5\n```\n", {3: "Ship: Tern | Crew: 5"}),
        ("Ship,Built,Length\n,-,m\nTern,1998,40\n", {3: "Ship: Tern | Built: 1998 | Length m: 40"}),
        *(
            (f"{top}\nTern,1,2,3,4\nGull,,,,8\n", {3: QUARTERS, 4: "Ship: Gull | 2024 Q2: 8"})
            for top in (",2023,,2024,\nShip,Q1,Q2,Q1,Q2", "Ship,2023,,2024,\n,Q1,Q2,Q1,Q2")
        ),
        ("Fleet,Q3,Draft\nA,B,C,D\nx,y,z,1\n", {1: "Fleet | Q3 | Draft", 3: "A: x | B: y | C: z | D: 1"}),
        ("Ship,Crew\n", {1: "Ship | Crew"}),
        (
            "Ship,Crew\nTern,5\n\nYards\nYard,Docks\nGreywater,2\n",
            {2: "Ship: Tern | Crew: 5", 4: "Yards", 6: "Yard: Greywater | Docks: 2"},
        ),
    ],
    ids=range(15),
)
def test_a_row_has_its_own_number_and_the_right_column_names(load, data, rows):
    assert parts(load("a.csv", data)) == [(f"row {number}", text) for number, text in rows.items()]


def test_csv_with_an_open_quote_is_read_as_text_and_says_so(load):
    read = load("a.csv", text := 'Ship,Note\nTern,"old\nGull,new')
    assert texts(read) == [text] and "On line 2, a quote is not closed" in read.skipped[0].cause


@pytest.mark.parametrize(("name", "make"), [("a.XLSX", xlsx), ("a.xls", xls), ("a.ods", ods), ("a.xls", xlsx)])
def test_a_spreadsheet_is_read_by_row(load, name, make):
    read = load(name, make([[], ["Our fleet"], [], *FLEET]))
    assert parts(read) == [
        (f"sheet Fleet, row {n}", text) for n, text in {2: "Our fleet", 5: LINES[0], 6: LINES[1]}.items()
    ]


def test_dates_merged_cells_and_hidden_sheets(load):
    def change(sheet):
        sheet.merge_cells("A2:A3")
        sheet.parent.create_sheet("Pay").sheet_state = "hidden"

    read = load("a.xlsx", xlsx([["Yard", "Due"], ["Greywater", date(2024, 2, 1)], [None, 0.1 + 0.2]], change))
    assert texts(read) == ["Yard: Greywater | Due: 2024-02-01", "Yard: Greywater | Due: 0.3"]
    assert "sheet Pay is hidden" in read.skipped[0].cause


def understated(data):
    """The archive, with its one member said to be small."""
    at = data.rindex(b"PK\x01\x02") + 24
    return data[:at] + struct.pack("<I", 10) + data[at + 4 :]


def compound(stream):
    return office.COMPOUND + bytes(500) + f"{stream}\0".encode("utf-16-le")


def far_cell(name):
    return xlsx([["a"]], lambda sheet: sheet.__setitem__(name, "b"))


BAD = {
    "scan.pdf": (lambda: pdf(SCAN, SCAN), "is scanned"),
    "locked.pdf": (lambda: pdf("Secret.", password="x"), "is encrypted"),
    "cut.pdf": (lambda: pdf("Whole.")[:200], "is damaged"),
    "page.pdf": (lambda: "<html>Not found", "is not a PDF"),
    "empty.pdf": (lambda: b"", "is empty"),
    "bomb.pdf": (lambda: pdf("Fine.", b" " * 11 * 2**20), "unpacks past the limit of 10 MB a page"),
    "locked.docx": (lambda: compound("EncryptedPackage"), "is encrypted"),
    "old.doc": (lambda: compound("WordDocument"), "old Office format"),
    "cut.docx": (lambda: word("Whole.")[:2000], "is damaged"),
    "blank.docx": (word, "is empty"),
    "bomb.docx": (lambda: zipped({"word/document.xml": bytes(21 * 2**20)}), "unpacks past the limit of 20 MB"),
    "liar.docx": (lambda: understated(zipped({"word/document.xml": bytes(21 * 2**20)})), "unpacks past the limit"),
    "broken.xlsx": (lambda: zipped({"xl/workbook.xml": "<"}), "is damaged"),
    "widest.xlsx": (lambda: far_cell("XFD1048576"), "unpacks past the limit"),
    "wide.xlsx": (lambda: far_cell("CA1000000"), "unpacks past the limit"),
    "repeats.ods": (lambda: ods([["x" * 30_000] * 10], repeated=100_000), "unpacks past the limit"),
    "slides.pptx": (lambda: zipped({"[Content_Types].xml": ""}), "a presentation"),
    "photo.png": (lambda: b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "is binary"),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * name.endswith(".ods")) for name in BAD])
def test_a_bad_file_is_named_with_its_cause(load, name):
    make, cause = BAD[name]
    with pytest.raises(InputError, match=f"{name}: It .*{cause[3:] if cause.startswith('is ') else cause}"):
        load(name, make())


def test_without_the_extra_it_is_named_and_text_formats_are_still_read(load, monkeypatch):
    files = {"a.pdf": pdf("Text."), "a.docx": word("Text."), "a.xlsx": xlsx(FLEET)}
    for library in ("pypdf", "mammoth", "lxml", "python_calamine"):
        monkeypatch.setitem(sys.modules, library, None)
    for reader in ("pdf", "word", "html"):
        monkeypatch.delitem(sys.modules, f"pactgraph.formats.{reader}", raising=False)
        monkeypatch.delattr(f"pactgraph.formats.{reader}", raising=False)
    for name, data in files.items():
        with pytest.raises(InputError, match=rf"{name}: .*pip install '\.\[files\]'"):
            load(name, data)
    read = load("a.html", "<p>Text.")
    assert texts(read) == ["<p>Text."] and "'files' extra" in read.skipped[0].cause
    assert texts(load("a.csv", CSV)) == LINES


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(["", "", "a", "b", "1", "2023", "1.2.2024"]), max_size=4), max_size=6))
def test_any_table_is_read_and_gives_each_row_once(rows):
    numbers = [number for number, line in labelled(list(enumerate(rows))) if line]
    assert numbers == sorted(set(numbers)) and all(any(rows[number]) for number in numbers)


@pytest.mark.parametrize(
    ("data", "lines"),
    [
        ("Tenant,Ada\nLandlord,Bo\nRent,900\n", ["Tenant | Ada", "Landlord | Bo", "Rent | 900"]),
        ("Owner:,Ada\nPort:,Oslo\nFlag:,NO\n\n" + CSV, ["Owner: | Ada", "Port: | Oslo", "Flag: | NO", *LINES]),
        (
            "Invoice,1042,Date,2024-03-01\nCustomer,Acme,Terms,Cash\n\nItem,Qty,Price,Total\nBolt,10,2,20\n",
            [
                "Invoice | 1042 | Date | 2024-03-01",
                "Customer | Acme | Terms | Cash",
                "Item: Bolt | Qty: 10 | Price: 2 | Total: 20",
            ],
        ),
        ("Ship,Crew\nTern,5\n\nCity,People\nOslo,700\n", ["Ship: Tern | Crew: 5", "City | People", "Oslo | 700"]),
        ("Ship,Crew\nA,5\n\nB,N/A\nC,7\n", ["Ship: A | Crew: 5", "Ship: B | Crew: N/A", "Ship: C | Crew: 7"]),
        ("Ship,Crew\nA,5\n\nB,due\nC,7\n", ["Ship: A | Crew: 5", "Ship: B | Crew: due", "Ship: C | Crew: 7"]),
        (
            "Item,Price,,Note\nBolt,n/a,,no\nNut,3,,ok\n",
            ["Item: Bolt | Price: n/a | Note: no", "Item: Nut | Price: 3 | Note: ok"],
        ),
        ("ID,Name,Mark\n,Ada,due\n2,Bo,4\n", ["Name: Ada | Mark: due", "ID: 2 | Name: Bo | Mark: 4"]),
    ],
    ids=range(8),
)
def test_a_row_gets_no_names_that_may_not_be_its_own(load, data, lines):
    assert texts(load("a.csv", data)) == lines


def test_a_form_in_word_has_no_header(load):
    assert texts(load("a.docx", word([["Tenant", "Ada"], ["Landlord", "Bo"]]))) == ["- Tenant | Ada\n- Landlord | Bo"]


def test_a_heading_that_recurs_is_cited_with_the_one_above_it(load):
    read = load("a.html", "<h1>Flats</h1><h2>Ash</h2><h3>Rent</h3>900<h2>Elm</h2><h3>Rent</h3>700<h3>Pets</h3>No")
    assert [each.place for each in read] == ["under “Ash › Rent”", "under “Elm › Rent”", "under “Pets”"]


@pytest.mark.parametrize(("charset", "text"), [("iso-8859-2", "Łódź"), ("gb2312", "租金"), ("iso-8859-1", "“Köln”")])
def test_html_is_read_in_the_encoding_that_it_declares(load, charset, text):
    data = f'<meta charset="{charset}"><p>{text}'.encode(charset.replace("iso-8859-1", "cp1252"))
    assert texts(load("a.html", data)) == [text]


def test_a_sentence_that_crosses_a_page_is_whole_where_it_starts(load):
    first, second = "ACME Lease\nIn no case may the\nPage 1", "ACME Lease\ntenant keep a dog. Rent is due.\nPage 2"
    assert parts(load("a.pdf", pdf(first, second))) == [
        ("p. 1", "ACME Lease\n\nIn no case may the\ntenant keep a dog.\n\nPage 1"),
        ("p. 2", "ACME Lease\n\nRent is due.\n\nPage 2"),
    ]


def test_a_scan_with_a_stamp_is_still_a_scan(load):
    stamped = b"q 612 0 0 792 0 0 cm %s Q BT /F 9 Tf 9 9 Td (Scanned with a phone) Tj ET" % SCAN
    with pytest.raises(InputError, match="It is scanned"):
        load("a.pdf", pdf(stamped, stamped))
    assert load("b.pdf", pdf("Typed.", stamped)).skipped[0].cause.startswith("Page 2 is scanned")
    slides = (stamped.replace(b"Scanned with a phone", title) for title in (b"Sales rose", b"Next steps"))
    assert load("c.pdf", pdf(*slides)).skipped == ()


@pytest.mark.parametrize(
    "pages", [("Prices\nWasher 2 -", "Returns\nWithin a month."), ("Our office", "www.acme.test has more.")]
)
def test_a_page_that_starts_afresh_keeps_its_text(load, pages):
    assert texts(load("a.pdf", pdf(*pages))) == list(pages)


def test_a_loaders_pdf_is_cited_by_its_file():
    metadata = {"source": "lease.pdf", "title": "Microsoft Word - Doc1", "page": 0}
    assert as_documents(SimpleNamespace(page_content="Rent.", metadata=metadata))[0].label == "lease.pdf, p. 1"


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        (
            "<td>Plan<td>Fee<tr><td><b>Basic</b><td><b>5</b><tr><td>Pro<td>9",
            "- Plan: Basic | Fee: 5\n- Plan: Pro | Fee: 9",
        ),
        (
            "<td><b>Name:</b> Ada<td><b>Flat:</b> B<tr><td><b>Rent:</b> 9<td>Paid",
            "- Name: Ada | Flat: B\n- Rent: 9 | Paid",
        ),
        ("<td><b>Name</b><td><b>Town</b><tr><td>Ada<td>Oslo", "- Name: Ada | Town: Oslo"),
    ],
    ids=range(3),
)
def test_bold_marks_only_a_first_row_that_is_all_bold_as_the_header(load, rows, text):
    assert texts(load("a.html", f"<table><tr>{rows}</table>")) == [text]


def test_a_merged_field_is_read_and_an_equation_is_reported(load):
    members, field = (
        unzipped(word("MARK")),
        b'<w:fldSimple w:instr="MERGEFIELD Name"><w:r><w:t>Ada</w:t></w:r></w:fldSimple>',
    )
    changed = b"<w:t>Dear </w:t></w:r>%s<m:oMath/><w:r><w:t>.</w:t>" % field
    members["word/document.xml"] = members["word/document.xml"].replace(b"<w:t>MARK</w:t>", changed)
    read = load("a.docx", zipped(members))
    assert (texts(read), read.skipped[0].cause[:13]) == (["Dear Ada."], "Its equations")


def test_a_page_that_is_all_script_is_read_as_text_and_says_so(load):
    read = load("app.html", "<script>show('Bergen')</script>")
    assert texts(read) == ["<script>show('Bergen')</script>"] and "until its scripts run" in read.skipped[0].cause
