import pytest
from careful_reader import QUESTION, TWO_HOPS, among, filler
from hypothesis import given, settings
from hypothesis import strategies as st

from pactgraph import Document
from pactgraph.protocols import evidence
from pactgraph.reading import scope
from pactgraph.reading.library import Library, Query
from pactgraph.reading.passages import PASSAGE_CHARS, cut, joined


def best(documents, question, tokens=100, **more):
    library = Library(documents)
    return [library.passages[n].document.title for n in library.best(Query(question, **more), tokens)]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.sampled_from(["Words go onward. ", "x" * 900, "\n", "\n\n", "- item\n", "好。", "a b "]), max_size=200)
)
def test_passages_cover_the_text_exactly_and_are_bounded(pieces):
    document = Document(text="".join(pieces))
    passages = list(cut(document))
    assert "".join(passage.text for passage in passages) == document.text
    assert all(0 < passage.size <= 2 * PASSAGE_CHARS for passage in passages)
    assert joined(passages) == ((document,) if passages else ())


def test_a_passage_cites_the_line_of_its_document():
    lines = [f"This is sentence number {n} of the letter." for n in range(1, 101)]
    for part in (joined([passage])[0] for passage in cut(Document(title="t", text="\n".join(lines)))):
        (citation,) = evidence.quote([part], [(0, 0)]).citations
        assert citation.sentence == lines[int(citation.place.removeprefix("line ")) - 1]


def test_half_of_a_sentence_is_marked_as_such():
    text = "It is false that " + "the tenant and " * 200 + "may smoke."
    assert joined([list(cut(Document(text=text)))[-1]])[0].text.startswith("…")


@pytest.mark.parametrize(
    ("lead", "item"), [("Tenants must not:", "- keep animal number {}"), ("| Animal | Banned |", "| number {} | yes |")]
)
def test_a_passage_within_a_list_or_a_table_keeps_the_line_that_opens_it(lead, item):
    text = "\n".join(["House rules apply.", "", lead, *map(item.format, range(200))])
    last = joined([list(cut(Document(text=text)))[-1]])[0]
    assert last.text.splitlines()[0] == lead and last.place.endswith("-203")


def test_a_passage_leads_to_the_document_that_it_names():
    assert best(among(TWO_HOPS, 50), QUESTION) == ["Halcyon Tern", "Greywater"]


def test_what_was_heard_or_is_wanted_counts():
    documents = among({"a": "Greywater has its slipways in Bergen."}, 20)
    assert best(documents, QUESTION) == []
    assert (
        best(documents, QUESTION, heard="Greywater built it.") == best(documents, QUESTION, wanted="slipway") == ["a"]
    )


@pytest.mark.parametrize(
    ("question", "right", "wrong"),
    [
        ("这艘船是在哪里建造的？", "该船建造于卑尔根。", "今天天气很好。"),
        ("契約の解約条件は何ですか", "解約には三か月前の通知が必要。", "家賃は毎月払う。"),
        ("Где построили корабль?", "Корабли построены в Бергене.", "Погода хорошая."),
        ("Wann endet die KÜNDIGUNG?", "Kündigungen gelten zum Monatsende.", "Das Wetter ist gut."),
        ("계약은 언제 끝나나요?", "계약이 삼월에 종료됩니다.", "날씨가 좋습니다."),
        ("เรือสร้างที่ไหน", "เรือลำนี้สร้างในเบอร์เกน", "อากาศดีมาก"),
        ("जहाज़ कहाँ बना?", "जहाज़ बर्गन में बना।", "मौसम अच्छा है।"),
        ("أين بنيت السفينة؟", "بنيت السفينة في بيرغن.", "الطقس جميل."),
        ('cafe" OR title:* (', "The café opens at nine.", "The bar is shut."),
    ],
)
def test_it_ranks_in_any_language_and_reads_no_question_as_syntax(question, right, wrong):
    assert best([Document(title="x1", text=wrong), Document(title="x2", text=right)], question)[0] == "x2"


def test_the_budget_holds_but_for_the_one_best_passage():
    documents = [Document(title=f"t{n}", text="The Tern sails. " * 10) for n in range(20)]
    assert [len(best(documents, "Tern", tokens)) for tokens in (1, 90, 210)] == [1, 2, 5]


@pytest.mark.parametrize(
    ("question", "is_whole"),
    [
        ("Summarise these documents.", True),
        ("总结一下", True),
        ("How many leases allow pets?", True),
        ("Compare the rent of the leases.", True),
        ("How many days of notice does Greywater need?", False),
        ("Who built Greywater?", False),
        ("Give me a summary.", True),
        ("Review these contracts for risks.", True),
        ("Write the executive summary of this report.", True),
        ("I need a lease summary to send to my boss.", True),
        ("Summarise your documents.", True),
        ("What notice does Greywater need in these documents?", False),
        ("What is Greywater's notice for summary dismissal?", False),
        ("Summarise that in one word.", False),
    ],
)
def test_a_question_about_the_whole_is_told_from_one_about_a_fact(question, is_whole):
    leases = [Document(text=f"Lease {n} allows pets, for a rent of {n}00. " * 4) for n in range(30)]
    library = Library([*leases, Document(text="Greywater needs 30 days of notice.")])
    assert (scope.whole(library, Query(question), 200) is not None) == is_whole


def test_a_summary_of_one_named_document_reads_only_that():
    library = Library([*filler(100), Document(title="reports/Acme.pdf", text="Sales rose.")])
    assert list(scope.whole(library, Query("Summarise the Acme report."), 200)) == [100]


@pytest.mark.parametrize("question", ["Which ship has the most tons?", "What is the sum of tons?"])
def test_a_question_about_a_column_reads_everything(question):
    rows = [Document(title="fleet.csv", text=f"Ship: S{n} | Tons: {n}", place=f"row {n}") for n in range(300)]
    library = Library([*rows, *filler(20)])
    assert scope.whole(library, Query(question), 200) == range(len(library.passages))
    assert scope.whole(library, Query("Who has an interest in tons?"), 200) is None
    assert scope.whole(library, Query("What are the total tons of S17?"), 200) is None
