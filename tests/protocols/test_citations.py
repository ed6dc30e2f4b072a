"""A quotation's document and place, from the source to everything that shows it."""

import gc
import json
import tracemalloc

import pytest
from langchain_core.documents import Document as LangChainDocument
from scripts import pact, seen_by

from pactgraph import (
    Agent,
    Citation,
    Document,
    Pact,
    Policy,
    Run,
    ScriptedModel,
    Selector,
    as_tool,
    pipeline,
    write_report,
)
from pactgraph.base.text import cached_by_size
from pactgraph.cli import main
from pactgraph.evaluation.fingerprint import digest
from pactgraph.protocols.evidence import find

RENT = "Rent is due."
PAGE = LangChainDocument(f"Pets are banned. {RENT}", metadata={"source": "lease.pdf", "page": 6})
CITED = (Citation(sentence=RENT, document="lease.pdf", place="p. 7"),)


def model():
    return ScriptedModel({"a": pact(state=RENT, answer="Yes"), "b": pact(answer="Yes")})


@pytest.mark.parametrize(
    ("metadata", "place"),
    [
        ({"page": 6, "page_label": "iv"}, "p. iv"),
        ({"page": 0}, "p. 1"),
        ({"page": 6.0}, "p. 7"),
        ({"page_number": 3}, "p. 3"),
        ({"row": 0, "page_name": "Rents"}, "sheet Rents, row 1"),
        ({"Header 1": "Lease", "Header 2": "Rent"}, "under “Rent”"),
        ({"start_index": 1200}, "from character 1,201"),
        ({"start_index": 0}, "line 1"),
        ({"page": None}, ""),
    ],
)
def test_a_langchain_document_keeps_its_place(metadata, place):
    given = [LangChainDocument(RENT, metadata=metadata)]
    stored = [document.model_dump() for document in Agent("a", documents=given).documents]
    for documents in (given, stored):
        assert find(RENT, Agent("a", documents=documents).documents).citations[0].place == place


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_gives_the_lines_that_an_editor_shows(tmp_path, newline):
    (tmp_path / "lease.txt").write_bytes("\n\nPets are banned.\n\nRent is\ndue.\n".replace("\n", newline).encode())
    found = find(f"Pets are banned. {RENT}", [Document.from_file(tmp_path / "lease.txt")])
    assert ([citation.place for citation in found.citations], found.source) == (["line 3", "lines 5-6"], "lease")


def test_only_a_place_changes_how_a_document_is_stored_and_keyed():
    plain = {"title": "T", "text": "x"}
    assert Document(**plain).model_dump() == plain
    assert digest(Document(**plain, first_line=4)) == digest(plain) != digest(Document(**plain, place="p. 1"))


def test_the_receiver_and_the_saved_run_get_the_page(tmp_path):
    scripted = model()
    out = pipeline([Agent("a"), Agent("b")], model=scripted).invoke({"question": "q", "documents": [PAGE, "Other."]})
    assert "Document: lease.pdf, p. 7\n" in seen_by(scripted, "a")
    assert "[a] (quoting lease.pdf, p. 7)" in seen_by(scripted, "b")
    Run.of(out).save(tmp_path / "run.json")
    message = Run.load(tmp_path / "run.json").channel.messages[0]
    assert (message.citations, message.source) == (CITED, "lease.pdf, p. 7")
    assert Pact(["result"]).forward(message).citations == ()


@pytest.mark.parametrize(
    ("sent", "repeated", "cited"),
    [
        (f"Pets are banned. {RENT}", RENT, CITED),
        (RENT, f'"{RENT}" (a)', CITED),
        ("Rent is waived.", "Rent is waived.", ()),
        (RENT, "due.", ()),
        ("Tenants must not: smoke", "smoke", ()),
    ],
)
def test_a_sentence_that_was_heard_keeps_its_citation_and_a_claim_gains_none(sent, repeated, cited):
    scripted = ScriptedModel({"a": pact(state=sent), "b": pact(state=repeated, answer="Yes")})
    rules = "Tenants must not:\n- keep pets\n- smoke"
    for own, otherwise in (([], None), (["Other."], False)):
        team = pipeline([Agent("a", documents=[PAGE, rules]), Agent("b", documents=own)], model=scripted)
        message = team.invoke({"question": "q"})["channel"].messages[-1]
        assert (message.grounded, message.citations) == (True if cited else otherwise, cited)


@pytest.mark.parametrize(("tokens", "whole"), [(200, 3), (32, 2), (18, 1), (8, 0)])
def test_a_selector_shortens_a_grounded_state_by_whole_sentences(tokens, whole):
    said = [f"The {part} is safe to use, except when it is wet." for part in ("pump", "fan", "drill")]
    scripted = ScriptedModel({"a": pact("Ok.", state=" ".join(said)), "b": pact(answer="Yes")})
    agents = [Agent("a", documents=[" ".join(said)]), Agent("b")]
    team = pipeline(agents, model=scripted, selector=Selector(Policy(message_tokens=tokens)))
    message = team.invoke({"question": "q"})["channel"].messages[0]
    assert (message.grounded, [each.sentence for each in message.citations]) == (bool(whole), said[:whole])
    assert message.state == " ".join(said[:whole]) if whole else message.state.endswith("[…]")


def test_nested_teams_and_tools_carry_citations():
    inner = pipeline([Agent("a")], name="inner")
    out = pipeline([inner, Agent("b")], model=model()).invoke({"question": "q", "documents": [PAGE]})
    assert out["channel"].messages[0].citations == CITED
    tool = as_tool(Agent("a", documents=[PAGE]), model=model())
    result = tool.invoke({"type": "tool_call", "id": "1", "name": "a", "args": {"task": "q"}})
    assert result.artifact["message"]["citations"] == [CITED[0].model_dump()]


def test_the_terminal_json_and_the_report_show_citations_as_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "<b>[red].txt").write_text(f"Pets are <i>banned</i>.\nIt is red.\n{RENT}")
    reply = pact(state=f"Pets are <i>banned</i>. {RENT}", answer="Yes")
    (tmp_path / "citing.py").write_text(
        f"from pactgraph import *\nteam = pipeline([Agent('a')], model=ScriptedModel({reply!r}))"
    )
    assert main(["run", "citing.py:team", "q", "--doc", "<b>[red].txt", "--json", "--out", "run.json"]) == 0
    printed = capsys.readouterr()
    assert [each["place"] for each in json.loads(printed.out)["messages"][0]["citations"]] == ["line 1", "line 3"]
    assert f"<b>[red], line 3: {RENT}" in printed.err
    page = write_report(Run.load("run.json"), tmp_path / "report.html").read_text()
    assert "&lt;b&gt;[red], line 3" in page and "<i>banned" not in page


def test_a_cache_is_bounded_by_the_size_of_its_texts():
    asked = []
    cached = cached_by_size(25_000)(asked.append)
    for letter, size in zip("abacabdd", [10_000] * 6 + [30_000] * 2, strict=True):
        cached(letter * size)
    assert "".join(text[0] for text in asked) == "abcbdd"


def test_a_team_does_not_keep_the_documents_of_finished_runs():
    scripted = model()
    team = pipeline([Agent("a"), Agent("b")], model=scripted)

    def held_after(runs):
        for n in runs:
            team.invoke({"question": "q", "documents": [f"{RENT} Clause {n}{'x' * 500_000} ends."]})
        scripted.requests.clear()
        scripted.requests_by.clear()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = held_after(range(10))
        assert held_after(range(10, 16)) - before < 500_000
    finally:
        tracemalloc.stop()
