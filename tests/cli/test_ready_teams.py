"""The teams that `pactgraph run` knows by name, on the user's own folder."""

import json
import re

import pytest
from repos import contents, make
from sample_files import SCAN, pdf, word
from scripts import pact
from stub_server import StubServer

from pactgraph import Run, ScriptedModel
from pactgraph.cli import main
from pactgraph.teams import retriever
from pactgraph.teams.research import research_team

NOTICE = "Notice must be in writing."


@pytest.mark.parametrize("option", ["--folder", "--doc"])
def test_research_cites_the_page_and_reads_only_what_matches(tmp_path, capsys, option):
    files = {"lease.pdf": pdf("The rent is 900.", NOTICE), "bees.docx": word("Monks keep bees."), "scan.pdf": pdf(SCAN)}
    with StubServer(lambda body: pact(state=NOTICE, answer="In writing")) as server:
        options = [option, str(make(tmp_path, files)), "--model", f"openai:m@{server.url}", "--json"]
        assert main(["run", "research", "How must notice be given?", *options]) == 0
    run = json.loads(capsys.readouterr().out)
    assert (run["answer"], [each["file"] for each in run["skipped"]]) == ("In writing", ["scan.pdf"])
    assert run["messages"][1]["citations"] == [{"sentence": NOTICE, "document": "lease.pdf", "place": "p. 2"}]
    assert "Monks" not in json.dumps(server.requests)


def test_research_reads_the_folder_again_only_after_a_change(tmp_path, monkeypatch):
    reads, read = [], retriever.read_folder
    monkeypatch.setattr(retriever, "read_folder", lambda *given: reads.append(1) or read(*given))
    team = research_team(make(tmp_path, {"a.txt": "Monks keep bees."}), model=ScriptedModel(pact(answer="x")))
    assert [team.invoke({"question": word})["retrieved"] for word in ("bees", "goats")] == [["a.txt"], []]
    (tmp_path / "a.txt").write_text("Monks keep two goats.")
    assert (team.invoke({"question": "goats"})["retrieved"], len(reads)) == (["a.txt"], 2)


def test_code_works_on_the_folder_with_the_test_command(tmp_path):
    folder, run = make(tmp_path / "project", {"state": "broken\n"}), str(tmp_path / "run.json")
    arguments = json.dumps({"path": "state", "old": "broken", "new": "fixed"})
    call = {"id": "1", "type": "function", "function": {"name": "edit_file", "arguments": arguments}}
    approval = json.dumps({"action": "Reviewed.", "state": "", "result": {"approved": True}})
    replies = iter([pact(), {"tool_calls": [call]}, pact(), approval])
    with StubServer(lambda body: next(replies)) as server:
        options = ["--folder", str(folder), "--test-command", "grep -q fixed state", "--unattended", "--out", run]
        assert main(["run", "code", "Fix it.", "--model", f"openai:m@{server.url}", *options]) == 0
    assert (Run.load(run).stop, main(["apply", run, "--to", str(folder)])) == ("answered", 0)
    assert contents(folder) == {"state": b"fixed\n"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["pact", "--folder", "."], "--folder is for the teams named research and code"),
        (["research", "--unattended"], "for the team named code"),
        (["research", "--folder", ".", "--doc", "a.txt"], "not both"),
        (["research", "--folder", "gone"], "gone is not a folder"),
        (["research", "--folder", ".", "--out", "a.txt"], "would overwrite"),
        (["research", "--out", "a.txt"], "would overwrite"),
        (["code"], "no test command.*--test-command"),
    ],
)
def test_bad_usage(tmp_path, monkeypatch, capsys, options, cause):
    monkeypatch.chdir(make(tmp_path, {"a.txt": "Text."}))
    monkeypatch.delenv("PACTGRAPH_TEST_COMMAND", raising=False)
    with StubServer() as server:
        assert main(["run", options[0], "Why?", *options[1:], "--model", f"openai:m@{server.url}"]) == 2
    assert re.search(cause, capsys.readouterr().err)
