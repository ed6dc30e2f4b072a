"""The page for an eval's results, and results that an earlier release stored."""

import json
import re

import pytest
from folders import FIXTURES
from questions import dataset
from test_report_browser import browser, visit  # noqa: F401

from pactgraph import InputError, Run, ScriptedModel, evaluate, write_report
from pactgraph.cli import main
from pactgraph.evaluation.results import Results
from pactgraph.report import results as results_page

STORED = FIXTURES / "results-v1"
MARKUP = "<img src=x><b>bold</b>"


@pytest.fixture
def results(tmp_path):
    teams = {MARKUP: "coa", "solo": "solo"}
    return evaluate(dataset(2), teams, model=ScriptedModel(f"Final Answer: {MARKUP}"), out=tmp_path / "out")


def test_version_1_results(tmp_path, capsys):
    results = Results.load(STORED)
    assert [(t.team, t.n, t.errors, t.score, t.support) for t in results.teams] == [
        ("solo", 2, 0, 1, 1),
        ("solo-half", 1, 1, 0, 0.5),
    ]
    assert (results.rows[-1].error, Run.load(results.path(results.rows[0])).answer) == ("Too long.", "Bergen")
    assert main(["report", str(STORED), "-o", str(tmp_path / "page.html"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["teams"][1]["difference"]["score"]["mean"] == -1


def test_text_is_escaped_and_every_link_leads_somewhere(results, tmp_path):
    page = write_report(results, tmp_path / "page.html").read_text()
    assert page == write_report(results.folder, tmp_path / "page.html").read_text()
    assert "<img" not in page + results._repr_html_()
    assert {"r0", "r3"} <= set(re.findall(r'href="#(.*?)"', page)) <= set(re.findall(r' id="(.*?)"', page))


def test_a_transcript_beyond_the_limit_is_named_by_its_file(results, tmp_path, monkeypatch):
    monkeypatch.setattr(results_page, "TRANSCRIPTS", 1)
    page = write_report(results, tmp_path / "page.html").read_text()
    assert ('href="#r3"' in page, results.path(results.rows[3]).name in page) == (False, True)


def test_results_go_alone_and_are_not_overwritten(results, tmp_path):
    with pytest.raises(InputError, match="alone"):
        write_report([results.folder, results.path(results.rows[0])], tmp_path / "page.html")
    with pytest.raises(InputError, match="overwrite"):
        write_report(results, results.folder / "results.json")


def test_a_page_for_an_eval_in_which_everything_failed(tmp_path):
    results = evaluate(dataset(1), ["solo", "coa"], model=ScriptedModel(ValueError("Odd.")), out=tmp_path)
    assert "No item was finished by both." in write_report(results, tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_in_a_browser_a_score_opens_its_transcript(visit, tmp_path):  # noqa: F811
    page = visit(write_report(STORED, tmp_path / "page.html"))
    solo, half = (point.bounding_box() for point in page.locator(".point circle").all())
    assert solo["x"] > half["x"] and solo["y"] < half["y"]
    assert not page.locator("#r1").is_visible()
    page.click('a[href="#r1"]')
    assert "Oslo" in page.locator("#r1").inner_text()
