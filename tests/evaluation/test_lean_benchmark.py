"""The report of benchmarks/lean.py, on runs whose answers are known."""

import json
import runpy

import pytest
from folders import ROOT

from pactgraph import ScriptedModel, evaluate
from pactgraph.evaluation.row import Row
from pactgraph.ledger import Usage

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks" / "lean.py"))
QUESTION = {
    "question": "Where is the yard that built the Tern?",
    "answer": "Bergen",
    "supporting_facts": [["Tern", 0], ["Greywater", 0]],
    "context": [["Tern", ["Greywater built the Tern."]], ["Greywater", ["The yard is in Bergen."]]],
}


def tables(text):
    for block in text.strip().split("\n\n"):
        heading, _, *rows = ([cell.strip(" `") for cell in line.strip("|").split("|")] for line in block.splitlines())
        yield {row[0]: dict(zip(heading[1:], row[1:], strict=True)) for row in rows}


def test_the_bill_weighs_cached_and_written_tokens():
    usage = Usage(calls=1, input_tokens=1000, cached_tokens=600, output_tokens=10)
    assert BENCHMARK["bill"](Row(team="a", item="1", seed=0, gold="", usage=usage)) == pytest.approx(400 + 60 + 40)


def test_the_report_shows_what_an_explanation_costs_and_where_the_tokens_went(tmp_path, capsys):
    (tmp_path / "questions.json").write_text(json.dumps([QUESTION]))
    model = ScriptedModel({"solo": "Final Answer: Bergen\n\nIt says so.", "reader": "State: 1\nFinal Answer: Bergen"})
    dataset = BENCHMARK["questions"]([f"hotpotqa={tmp_path / 'questions.json'}"], 0)
    evaluate(dataset, ["lean,pooled=true", "solo"], model=model, out=tmp_path / "results")
    capsys.readouterr()
    BENCHMARK["report"](tmp_path / "results")

    means, profile, against = tables(capsys.readouterr().out)
    assert [means["solo"][name][:4] for name in ("F1", "F1 of line 1", "Contains")] == ["0.40", "1.00", "1.00"]
    assert [against["solo"][name][:5] for name in ("F1", "F1 of line 1")] == ["+0.60", "+0.00"]
    for team in ("lean,pooled=true", "solo"):
        assert sum(map(int, profile[team].values())) == int(means[team]["Tokens"])
