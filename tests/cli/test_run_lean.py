import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from folders import ROOT, SUPPORT

from pactgraph import PactMessage, Run
from pactgraph.cli import display, main

TEAM = """
import os, signal, sys, time
sys.path.append({support!r})
from careful_reader import among, careful
from pactgraph import Agent, ScriptedModel, dialogue, preset

FACTS = {{"q1": "Sales rose.", "q4": "Costs fell."}}
honest = careful(FACTS).script

def reader(messages):
    with open("calls", "a") as calls:
        calls.write("x")
    if "Sales rose." in messages[-1].text and not os.path.exists("killed"):
        open("killed", "w").close()
        time.sleep(2)
        os.kill(os.getpid(), signal.SIGKILL)
    return honest(messages)

readers = preset("lean", documents=among(FACTS, 200), model=careful(FACTS, "Good."), reader_model=ScriptedModel(reader))
own = dialogue([Agent("a", documents=among(FACTS, 50)), Agent("b")], model=careful({{"q1": "Sales rose."}}, "Up."))
"""


@pytest.fixture(autouse=True)
def team(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("team.py").write_text(TEAM.format(support=str(SUPPORT)), encoding="utf-8")


def test_the_flags_make_a_user_s_own_team_lean(capsys):
    flags = ["--lean", "--reading-budget", "auto", "--protocol", "numbered", "--out", "run.json"]
    assert main(["run", "team.py:own", "What did sales do?", *flags]) == 0
    printed = capsys.readouterr().out
    assert "Answer: Up." in printed and "Over 99% of the documents was left unread." in printed
    assert Run.load("run.json").channel.ledger.usage.calls == 1
    assert main(["report", "run.json", "-o", "run.html"]) == 0
    assert "left unread" in Path("run.html").read_text(encoding="utf-8")


def test_a_paper_s_preset_cannot_be_made_lean(capsys):
    assert main(["run", "pact", "Why?", "--lean"]) == 2
    assert "Run the preset lean" in capsys.readouterr().err


@pytest.mark.slow
def test_after_a_kill_only_the_unfinished_chunk_is_read_again(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    command = [sys.executable, "-m", "pactgraph", "run", "team.py:readers", "--checkpoint", "db", "--thread", "t"]
    assert subprocess.run([*command, "Summarise."], capture_output=True).returncode == -signal.SIGKILL
    run = json.loads(subprocess.run([*command, "--json"], capture_output=True, input=b"", check=True).stdout)
    assert (run["answer"], run["unread"], run["usage"]["calls"]) == ("Good.", 0, 6)
    assert Path("calls").read_text() == "x" * 6


def test_a_template_that_cannot_be_lean_says_so(capsys):
    assert main(["run", "team.py:own", "Why?", "--lean", "--template", "supervisor"]) == 2
    assert "--lean does not apply to the template supervisor" in capsys.readouterr().err


def test_an_agent_that_quotes_nothing_and_says_so_is_not_marked_as_misquoting(capsys):
    with Path("team.py").open("a", encoding="utf-8") as team:
        team.write('stumped = preset("lean", documents="Sales rose.", model=careful({"q4": "Costs fell."}))')
    assert main(["run", "team.py:stumped", "What did costs do?"]) == 0
    printed = capsys.readouterr().out
    assert "The answer was not found in the documents." in printed and "State was not found" not in printed


def test_a_lone_reader_is_not_shown_as_writing_to_itself():
    message = PactMessage(turn=1, sender="reader", to=("reader",), result="Bergen")
    assert display._message(message).plain.splitlines()[0] == "1. reader"
