"""What counts as a quotation of the evidence, and what the receiver then gets."""

import json
import re
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pactgraph import Document
from pactgraph.protocols.evidence import GAP, find, quote, rank


def state_of(claim, *texts):
    found = find(claim, [Document(title="Lease", text=text) for text in texts])
    return found and found.state


LONG = "It is untrue that " + "the long and winding report, " * 30 + "Berg stole the funds."
TREATY = "Norway left the treaty in 1999 after a long debate in its parliament."
ORDERS = json.dumps(
    [{"id": 7, "paid": False, "tags": [1, 25]}, {"id": 8, "paid": True, "note": "Café shut. It is “late”."}]
)


@pytest.mark.parametrize(
    ("source", "claim"),
    [
        ("Few guests stayed for the vote.", "Guests stayed for the vote."),
        ("The fee is 1,250 euros.", "250 euros."),
        ("The fee is 12.50 euros.", "The fee is 12."),
        ("The pump is safe, except when wet.", "The pump is safe."),
        ("The pump is not safe.", "The pump is safe."),
        ("The pump is not at all safe.", "The pump is ... safe."),
        ("The pump is safe?", "The pump is safe."),
        ("The pump is safe.", "The pump is safe?"),
        ("The pump is safe... Or so they said.", "The pump is safe."),
        ("The pump is safe . . . Or so they said.", "The pump is safe."),
        ("It covers 5 m².", "It covers 5 m2."),
        ("It draws 5 mW.", "It draws 5 MW."),
        ("-5 degrees was the low.", "5 degrees was the low."),
        ("5 degrees was the low.", "-5 degrees was the low."),
        ("5 mg is enough.", ".5 mg is enough."),
        ("5 mg is fatal.", "> 5 mg is fatal."),
        ("> 5 mg is fatal.", "5 mg is fatal."),
        ("He is not able.", "He is notable."),
        ("The plank is 6\".", "The plank is 6'."),
        ("~~The fee is due.~~", "The fee is due."),
        ("Nobody believes Dr. Berg is guilty.", "Berg is guilty."),
        ("Nobody believes Lt. Col. Berg is guilty.", "Berg is guilty."),
        ("Nobody believes J. R. Berg is guilty.", "Berg is guilty."),
        ("It is false that the U.S. Navy sank it.", "Navy sank it."),
        ("It is false that approx. 40 ships sank.", "40 ships sank."),
        ("It is false that Fig. 3 proves it.", "3 proves it."),
        ("It is false that Yahoo! Japan was sold.", "Japan was sold."),
        ("Es ist falsch, dass am 3. Oktober gewählt wird.", "Oktober gewählt wird."),
        ("Неправда, что г. Тверь затоплен.", "Тверь затоплен."),
        ('The rumour "Berg left. Berg stole it. He hid." is false.', "Berg stole it."),
        ("The rumour 'Berg left. Berg stole it. He hid.' is false.", "Berg stole it."),
        ("The rumour (Berg left. Berg stole it. He hid.) is false.", "Berg stole it."),
        ('"Berg stole it!" Lund lied.', "Berg stole it!"),
        ("「薬は安全だ。」という主張は誤りだ。", "薬は安全だ。"),
        ("薬は安全ではない。", "薬は安全"),
        ("没有人认为\n这座桥很安全。", "这座桥很安全。"),
        ("ليس صحيحا أن الجسر آمن.", "الجسر آمن."),
        ("ไม่จริงที่ว่า สะพานปลอดภัย", "สะพานปลอดภัย"),
        ("There is no sign that\nAspirin harms any child under twelve.", "Aspirin harms any child under twelve."),
        ("Nobody believes\nBerg took the funds from the bank in May.", "Berg took the funds from the bank in May."),
        ("The staff at the paper doubted what\nThe Times printed.", "The Times printed."),
        ("Fees\n~~~~\n\nIt is wrong to say\nrent is due.", "rent is due."),
        ("```\nIt is wrong to say\nrent is due.", "rent is due."),
        ("没有人,认为\n这座桥,很安全。", "这座桥,很安全。"),
        ("Nobody believes\nBerg is guilty.", "Berg is guilty."),
        ("There is no sign that\n\nthe pump is safe.", "the pump is safe."),
        ("The pump is safe\n- or so they claimed.", "The pump is safe"),
        ("# It is wrong to think that\n# the cache is safe.", "the cache is safe."),
        ("Myth: The pump is safe.", "The pump is safe."),
        (LONG, LONG[500:].partition(" ")[2]),
        ("| Pump | Safe. Not when wet. |", "| Pump | Safe."),
        ("```\nif not ok: stop()\n```", "ok: stop()"),
        (ORDERS, '"id": 7, "paid": tru'),
        (ORDERS, '"tags": [1'),
        (ORDERS, '"note":'),
        (ORDERS, "{"),
        ("# No\n\nThe list.\n\nGuests left.", "No guests left."),
        ("The dose is 2. It is low.\n\n5 mg is fatal.", "The dose is 2.5 mg is fatal."),
        ("The pump is safe.", "The pump is safe. (not really)"),
        ("The pump is safe.", "The pump is safe (1999)."),
        ("The pump is safe.", "The pump is safe. [Lease, retracted]"),
        ("The pump is safe.", "The pump is safe (Lease, p. 7, for adults only)."),
        ("The pump is safe.", "Contrary to Lease, the pump is safe."),
        ("The pump is safe.", "The pump is safe. ❌"),
        ("The pump is safe.", "(Lease, p. 7)"),
        ("Tenants must not:\n- keep pets\n- smoke", "smoke"),
        ("Tenants must not:\n- keep pets\n- smoke", "Tenants must not:"),
        ("Tenants must not:\n- smoke\n\nTenants may:\n- paint", "Tenants may: smoke"),
        ("These claims are false:\n\n1. Berg left. He hid.\n\n2. Lund lied.", "He hid."),
        ("Never:\n- Indoors:\n  - Smoke\n- Run", "Indoors: Smoke"),
        ("Never:\n- Indoors:\n  - Smoke\n- Run", "Run"),
        ("It is false that:\n\nBerg took the funds.", "Berg took the funds."),
        ("Refunds are given if\n(a) it is unused, and\n(b) it is new.", "it is new."),
        ("禁止：\n- 吸烟\n- 养宠物", "养宠物"),
        (f"Critics wrongly claim\n{TREATY}", TREATY),
        ("the pump is safe\nunless it is wet", "the pump is safe"),
        ("Nobody thinks Det. Berg lied.", "Berg lied."),
        ("The dose is 2. … (900 characters left out) … in all.", "The dose is 2."),
        ("It is red. The end is near.", "It is red. The"),
        ("$5 is owed.", "-$5 is owed."),
        ("5\n\n000", "5,000"),
        ("2.5 Million people left.\n3.5 Million people came.", "Million people left."),
        ("It does not cover the following.\n\n- Flood damage\n- Fire damage", "Fire damage"),
        ("**Never** do the following\n\n- Share a password.\n- Reuse keys.", "Reuse keys."),
        ("Es ist untersagt:\n- Rauchen im Flur.\n- Grillen.", "Grillen."),
        ("/**\n * Callers must never assume that\n * the cache is warm.\n */", "The cache is warm."),
        ("[Document(metadata={}, page_content='It is false that\\npets may stay.')]", "pets may stay."),
    ],
    ids=lambda text: text[:24],
)  # fmt: skip
def test_what_is_not_whole_sentences_is_not_grounded(source, claim):
    assert state_of(claim, source) is None


@pytest.mark.parametrize(
    ("source", "claim", "sent"),
    [
        ("It’s “new” — and −5 °C. More.", "it's \"new\" - and -5 °C", "It’s “new” — and −5 °C."),
        ("The well-\nknown ﬁrm of\nBo pays.", "The well-known firm of Bo pays.", "The well-known ﬁrm of Bo pays."),
        ("Cafe\u0301s shut.", "Cafés shut.", "Cafe\u0301s shut."),
        ("橋は赤い。塔は1958年に\n完成した。", "「塔は1958年に完成した」", "塔は1958年に完成した。"),
        ("पुल लाल है। नदी लंबी है।", "नदी लंबी है।", None),
        ("다리는 빨간 것 같다. 강은 길다.", "강은 길다.", None),
        ("هل الجسر آمن؟ النهر طويل.", "النهر طويل.", None),
        ("He moved to the U.S. The war ended.", "The war ended.", None),
        ("Take 5 mg. Children take less.", "Children take less.", None),
        ("Sales fell. iPhone sales rose.", "Sales fell.", None),
        ("It shut in May. 500 staff left.", "It shut in May.", None),
        ("it is red. it is long.", "it is long.", None),
        ("It is red.[1] It is long.[2]", "It is red.", "It is red.[1]"),
        ("Refund policy\nThe fee is repaid.", "The fee is repaid.", None),
        ("## Fees\nRent is **not** due.", "Rent is not due.", "Rent is **not** due."),
        ("Rules:\n1. No pets\n2. Rent is due on the\n   day.", "- Rent is due on the day.", "Rent is due on the day."),
        ("> Rent is due on the\n> first day.", "Rent is due on the first day.", None),
        ("| a | b |\n|---|---|\n| Pump | 5 |\n| Fan | 6 |", "| Fan | 6 |", None),
        ("name,age\nbo,31\nal,4", "bo,31", None),
        ("Order: 7\nStatus: shipped\nTotal: 5.50", "Status: shipped.", "Status: shipped"),
        ("10:00:01 ERROR disk full\n10:00:02 INFO retrying", "10:00:01 ERROR disk full", None),
        ("N = 3\ndef f():\n    return 1\n\nf()", "```python\ndef f():\n  return 1\n```", "def f():\n    return 1"),
        (f"Action: I read.\nState: Al came.{GAP}He left.\nResult: Gone", "Al came.", None),
        ("Es kostet 1,5 oder 2,5 Euro. Das ist wenig.", "Das ist wenig.", None),
        ('{"id": 7, "tags": [{"a": 1}]}', '"id": 7 [Lease]', '"id": 7'),
        ("Rent is due.\n\n```\nx = 1\n```\n\nIt is low.\n\nPay it.", "```\nPay it.\n```", "Pay it."),
        (LONG, LONG, None),
        ("It is red[1]\n```\n[\n```", "It is red[1]", None),
        ("Tenants must not:\n- keep pets\n- smoke", "Tenants must not: smoke", f"Tenants must not:{GAP}smoke"),
        ("Tenants must not:\n- keep pets\n- smoke", "Tenants must not:\n- keep pets", None),
        ("Tenants must not:\n- smoke\n\nRent is due.", "Rent is due.", None),
        ("4.2 Rent is due.\n4.3 Pets are banned.", "Pets are banned.", "4.3 Pets are banned."),
        ("(iv) Rent is due.\n(v) Pets are banned.", "Rent is due.", None),
        ("The inter-\nnational fee is due.", "The international fee is due.", "The inter-national fee is due."),
        ("Run `pip` *once*, as [we](a.md) do.", "Run pip once, as we do.", "Run `pip` *once*, as [we](a.md) do."),
        ("It is said (see No.\n5) to be red.", "It is said (see No. 5) to be red.", None),
        (ORDERS, '"paid":true', '"paid": true'),
        (ORDERS, '{"id": 7, "paid": false, "tags": [1, 25]}', None),
        (ORDERS, "Café shut.", None),
        ("[Document(metadata={'source': 'a'}, page_content='Rent is due.\\nNo pets. Call us.')]", "No pets.", None),
        ("""{'due': datetime.date(2024, 1, 2), 'note': "It's late. Pay now."}""", "It's late.", None),
        (ORDERS, ORDERS, json.dumps(json.loads(ORDERS), ensure_ascii=False)),
        ("Al came. Bo came. He left.", "Al came. He left.", f"Al came.{GAP}He left."),
        ("Al came. Bo came. He left.", '"Al came" ... "He left"', f"Al came.{GAP}He left."),
        ("Al came. He left. Bo came.", "Bo came. He left.", "He left. Bo came."),
        ("Al came. He left. Bo came. He left.", "Bo came. He left.", None),
    ],
    ids=lambda text: str(text)[:24],
)  # fmt: skip
def test_whole_sentences_are_sent_in_the_words_of_their_source(source, claim, sent):
    assert state_of(claim, source) == (sent or claim)


def test_members_of_two_records_do_not_pass_for_one():
    assert state_of('"id": 7, "paid": true', ORDERS) == f'"id": 7{GAP}"paid": true'


def test_sentences_of_two_documents_show_the_gap():
    assert state_of("Al came. He left.", "Al came.", "He left.") == f"Al came.{GAP}He left."


@pytest.mark.parametrize(
    "style",
    [
        '"{}" (docs/lease.pdf, p. 7)', "{} (lease.pdf, page 99).", "“{}” [lease]", "{} [1]", "{}[^2]", "{} [1, 2]",
        "{}【4:0†lease.pdf】", "{} 【1†L3-L4】",
        "{} (pp. 7–8)", "{} — lease.pdf, p. 7", "{}\nSource: lease.pdf", "{} (Source: Document 1)", "{} (see p. iv)",
        'lease.pdf, p. 7: "{}"', 'According to lease.pdf, "{}"', "[lease.pdf] {}", 'From the document "lease": {}',
        "{} [lease.pdf](https://example.com/lease.pdf)", "{}【lease.pdf，第7页】", "> {}\n> -- *lease.pdf*",
        "{} (lease.pdf:12)", 'The document states: "{}"', "{} (page 7 of lease.pdf)", "**{}**", "`{}`",
        'In lease.pdf: "{}"', 'As stated in lease.pdf, "{}"', "{} (lease.pdf, Section 4.2(b))", "{} (lease, Table 2)",
        "{} [lease.pdf#page=7]",
    ],
)  # fmt: skip
def test_a_citation_beside_a_quotation_gives_way_to_the_true_one(style):
    page = Document(title="docs/lease.pdf", text="Rent is due. Pets are banned.", place="p. 7")
    found = find(style.format("Pets are banned."), [page])
    assert (found.state, found.source) == ("Pets are banned.", "docs/lease.pdf, p. 7")


def test_a_sentence_that_two_sources_have_is_credited_to_the_one_named():
    both = [Document(title=title, text="Rent is due.") for title in ("Old lease", "New lease")]
    assert find("Rent is due. (New lease)", both).source == "New lease"


def test_quoting_by_position():
    evidence = [Document(title="a", text="One came. Two came.\nSix came.")]
    found = quote(evidence, [(0, 2), (0, 0)])
    assert (found.state, [c.place for c in found.citations]) == (f"One came.{GAP}Six came.", ["line 1", "line 2"])
    assert [quote(evidence, each) for each in ([], [(0, 3)], [(0, -1)], [(1, 0)], [(-1, 0)])] == [None] * 5


def test_an_item_that_is_chosen_or_offered_comes_with_the_line_that_it_needs():
    evidence = [Document(text="Tenants must not:\n- keep pets\n- smoke\n\nRent is due.")]
    assert quote(evidence, [(0, 2)]).state == f"Tenants must not:{GAP}smoke"
    offered = rank(evidence, "", "")
    assert set(offered) == {"Tenants must not: keep pets", "Tenants must not: smoke", "Rent is due."}
    assert all(find(each, evidence) for each in offered)
    assert rank([Document(text=f"Not {'ever ' * 200}:\n- smoke\n- run")], "", "") == {}


# The oracle: a document is built from sentences that are known, and the splitter is never asked what they are.
PHRASES = [
    "not", "never", "no ships", "1,500 crates", "2.5 kg", "−3 °C", "10⁶ cells", "Dr. Berg", "J. R. Lund", "Oslo",
    "the U.S. Navy", "approx. 40", "e.g. Bergen", "Fig. 3", "wait... Then", 'said "Stop. Go home." twice',
    "sank", "(see No. 5)", "не было", "г. Тверь", "am 3. Oktober", "example.com", "that",
]  # fmt: skip
NUMBERING = r"\d[.)](?!\d)|Fig\.\s*\d"
SPACED = st.tuples(
    st.sampled_from(["The", "Nobody", "Никто", "Few"]),
    st.lists(st.sampled_from(PHRASES), max_size=6).map(" ".join),
    st.sampled_from(["today.", "in 1932.", "again?", "сегодня!"]),
).map(lambda parts: " ".join(filter(None, parts)))
UNSPACED = st.lists(st.sampled_from(["没有", "证据", "疫苗", "2.5克", "称「好。走。」的", "，"]), max_size=5).map(
    lambda parts: f"他{''.join(parts)}了。"
)


@st.composite
def documents(draw):
    spaced = draw(st.booleans())
    known = draw(st.lists(SPACED if spaced else UNSPACED, min_size=1, max_size=5, unique=True))
    between = draw(st.sampled_from([" " * spaced, "\n", "\n\n", "\n- "]))
    text = ("- " if "-" in between else "") + between.join(known)
    if spaced and between == " ":
        text = "\n".join(textwrap.wrap(text, draw(st.integers(30, 200)), break_long_words=False))
    return known, text


def letters(text):
    return "".join(character for character in text.lower() if character.isalnum() or character in "−?!")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(documents(), st.data())
def test_whatever_is_grounded_is_whole_sentences(document, data):
    known, text = document
    marks = [0, len(text), *(n + 1 for n, character in enumerate(text) if character in " \n.。")]
    cuts = st.lists(st.sampled_from(marks) | st.integers(0, len(text)), min_size=2, max_size=2).map(sorted)
    claim = " ".join(text[start:end] for start, end in data.draw(st.lists(cuts, min_size=1, max_size=2)))
    if found := find(claim, [Document(text=text)]):
        cited = [citation.sentence for citation in found.citations]
        assert cited == [sentence for sentence in known if sentence in cited]
        assert letters(found.state) == letters("".join(cited))
        # Nothing that the sender claimed was dropped, and nothing was added. "2." may number a list, and "Fig. 3" cite.
        parts = [
            *(re.escape(letters(each)) for each in cited),
            *(["[0-9]", "fig"] if re.search(NUMBERING, claim) else []),
        ]
        assert re.fullmatch(f"({'|'.join(parts)})+", letters(claim))
        assert all(letters(each) in letters(claim) for each in cited)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(documents(), st.data())
def test_whole_sentences_are_grounded_with_their_gaps_shown(document, data):
    known, text = document
    picked = data.draw(st.lists(st.sampled_from(range(len(known))), min_size=1, unique=True))
    found = find(" ".join(known[n] for n in picked), [Document(text=text)])
    assert [citation.sentence for citation in found.citations] == [known[n] for n in sorted(picked)]
    assert found.state.count(GAP) == sum(n - 1 not in picked for n in picked) - 1
    assert find(found.state, [Document(text=text)]) == found
