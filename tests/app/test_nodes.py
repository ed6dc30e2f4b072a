"""The test runner, approval and retriever of nodes/, and the research team."""

import ast
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from unicodedata import normalize

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.types import Command
from repos import ROOT, contents, make
from scripts import pact, seen_by, senders

import pactgraph
from graphs.research_team import research_team
from nodes.approval import approval
from nodes.process import KEPT_BYTES, run_in_scratch
from nodes.retriever import PASSAGE_CHARS, retriever
from nodes.state import CodeState, ResearchState
from nodes.tester import MAX_LINES, decisive_lines, run_tests
from pactgraph import Edit, InputError, PactGraph, PactMessage, ScriptedModel, TaskUpdate, Workspace

PYTHON = shlex.quote(sys.executable)
THREAD = {"configurable": {"thread_id": "1"}}


def alone(schema, *nodes, checkpointer=None):
    return PactGraph(schema).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile(checkpointer)


def outcome(folder, command, *edits, **options):
    def change(state):
        return PactMessage(result="Changed.", update=TaskUpdate(edits=edits))

    out = alone(CodeState, change, run_tests(Workspace(folder), command, **options)).invoke({"question": "q"})
    return out["tests_passed"], out["channel"].messages[-1]


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def is_over(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return not state or state.startswith("Z")


def test_nodes_and_graphs_use_only_the_public_api():
    for path in (*ROOT.glob("nodes/*.py"), *ROOT.glob("graphs/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and re.match(r"pactgraph(?!\.teams\.)", node.module):
                assert node.module == "pactgraph" and {name.name for name in node.names} <= set(pactgraph.__all__)


def test_tests_run_on_a_copy_with_the_edits_even_if_the_package_is_installed(tmp_path, monkeypatch):
    folder = make(tmp_path / "repo", {"src/till.py": "RIGHT = False\n", "gone": ""})
    monkeypatch.setenv("PYTHONPATH", str(folder / "src"))
    before, edits = contents(folder), [Edit(path="gone", new=None, original="")]
    edits.append(Edit(path="src/till.py", old="False", new="True", original="RIGHT = False\n"))
    command = f"touch litter; test ! -e gone && pwd >{tmp_path}/cwd && {PYTHON} -S -c 'import till; assert till.RIGHT'"
    passed, message = outcome(folder, command, *edits)
    assert (passed, message.text, contents(folder)) == (True, "The tests passed.", before)
    assert not Path((tmp_path / "cwd").read_text().strip()).exists()


def test_state_is_the_decisive_lines_of_pytests_output(tmp_path):
    test = "def test_sum():\n    print('noise\\n' * 500)\n    assert 1 + 1 == 3\n\ndef test_fine():\n    pass\n"
    command = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest --color=yes"
    passed, message = outcome(make(tmp_path, {"test_it.py": test}), command)
    lines = message.state.splitlines()
    assert (passed, message.text) == (False, "The tests failed with exit status 1.")
    assert {"E       assert (1 + 1) == 3", "test_it.py:3: AssertionError"} <= set(lines)
    assert "1 failed, 1 passed" in lines[-1] and "noise" not in lines and len(lines) < 10


def test_output_in_no_known_form_gives_its_end_and_many_failures_give_the_first():
    assert decisive_lines("\n".join(map(str, range(100)))).split() == [str(n) for n in range(80, 100)]
    lines = decisive_lines("".join(f"not ok {n}\n" for n in range(100)) + "x" * 9999).splitlines()
    assert (lines[0], len(lines), lines[-1]) == ("not ok 0", MAX_LINES, "x" * 200)


@pytest.mark.parametrize(("then", "told"), [("wait", "did not finish in 2 seconds"), ("exit 0", "passed")])
def test_the_whole_process_group_is_killed(tmp_path, then, told):
    command = f"(trap '' TERM; exec sleep 600) & echo $! >{tmp_path}/pid; echo begun; {then}"
    passed, message = outcome(make(tmp_path / "repo", {}), command, seconds=2)
    assert (passed, told in message.text, message.state) == (told == "passed", True, "begun")
    assert soon(lambda: is_over((tmp_path / "pid").read_text().strip()))


def test_endless_output_is_bounded(tmp_path):
    status, output = run_in_scratch(r"printf 'first \377\n'; yes", tmp_path, tmp_path, os.environ, 1)
    assert (status, output[:8], "bytes of output left out" in output) == (None, "first \ufffd\n", True)
    assert len(output) < 2 * KEPT_BYTES + 100


def test_the_tests_do_not_outlive_a_killed_run(tmp_path):
    scratch, pid = make(tmp_path / "scratch", {}), tmp_path / "pid"
    command = f"sleep 0.5; sleep 600 & echo $! >{pid}; wait"
    code = f"import os, nodes.process as p; p.run_in_scratch({command!r}, {str(scratch)!r}, '.', os.environ, 600)"
    with subprocess.Popen([sys.executable, "-S", "-c", code], cwd=ROOT) as run:
        started = soon(lambda: pid.exists() and pid.read_text())
        run.send_signal(signal.SIGKILL)
    assert started and soon(lambda: is_over(pid.read_text().strip()) and not scratch.exists())


@pytest.mark.parametrize(
    ("resume", "told"),
    [
        *((yes, "The person approved.") for yes in (True, "y", " Yes.\n", "APPROVE")),
        *((no, "The person refused: no reason was given.") for no in (False, " ")),
        *((words, f"The person refused: {words}") for words in ("no", "yes, but rename it", 1)),
    ],
)
def test_approval(resume, told):
    team = alone(CodeState, approval("Ship?", lambda state: state["question"]), checkpointer=InMemorySaver())
    assert team.invoke({"question": "q"}, THREAD)["__interrupt__"][0].value == {"question": "Ship?", "detail": "q"}
    out = team.invoke(Command(resume=resume), THREAD)
    assert (out["approved"], out["answer"]) == (told == "The person approved.", told)


LIBRARY = {
    "ships/tern.txt": "The Halcyon Tern was built at Greywater.",
    "yards.txt": "Greywater lies in Bergen. It is a café town.".encode("utf-16"),
    "birds.md": "Gulls eat fish.\n\n" * 200 + "A puffin digs burrows." + " It is small." * 200,
    "都市.txt": "東京は日本の首都です。",
    "scan.pdf": b"%PDF-1.7",
    ".env": "HALCYON=Tern",
}


@pytest.mark.parametrize(
    ("question", "title", "text"),
    [
        ('Who "built" the (Halcyon* NEAR tern: OR-?', "ships/tern.txt", "Greywater"),
        ("Where is a CAFE?", "yards.txt", "café"),
        ("Which bird is digging a burrow?", "birds.md (part 5)", "A puffin digs burrows."),
        ("日本の首都は？", "都市.txt", "東京"),
    ],
)
def test_the_retriever_finds_the_passage(tmp_path, question, title, text):
    out = alone(ResearchState, retriever(Workspace(make(tmp_path, LIBRARY)))).invoke({"question": question})
    assert (out["passages"][0]["title"], text in out["passages"][0]["text"]) == (title, True)
    assert all(len(passage["text"]) <= PASSAGE_CHARS and passage["title"] != ".env" for passage in out["passages"])
    assert "scan.pdf" in out["channel"].messages[0].state


def test_the_research_team_follows_a_lead_to_a_second_document(tmp_path, ask):
    first = pact(action="I need to know where Greywater is.", state="The Halcyon Tern was built at Greywater.")
    model = ScriptedModel(
        {"reader_1": [first, pact(state="Greywater lies in Bergen")] * 2, "writer": pact(answer="Bergen")}
    )
    team = research_team(make(tmp_path, LIBRARY), model=model, checkpointer=InMemorySaver())
    for _ in range(2):
        out = ask(team, "Which city made the Halcyon Tern?", THREAD)
        assert (out["answer"], out["stop"], out["retrieved"]) == ("Bergen", "answered", ["ships/tern.txt", "yards.txt"])
    assert senders(out)[-6:] == ["user", "retriever", "reader_1", "retriever", "reader_1", "writer"]
    assert "(quoting yards.txt)" in seen_by(model, "writer") and "café" not in seen_by(model, "writer")


def test_the_research_team_does_not_guess(tmp_path):
    model = ScriptedModel(pact(answer="a guess"))
    team = research_team(tmp_path, model=model)
    with pytest.raises(InputError, match="no text files"):
        team.invoke({"question": "Who is Zorro?"})
    make(tmp_path, LIBRARY)
    for question in ("Who is Zorro?", "???"):
        assert (team.invoke({"question": question})["answer"], model.requests) == ("Nothing in the folder matches.", [])


@pytest.mark.parametrize(("follow_up", "first"), [("And when?", "tern.txt"), ("Who keeps bees?", "bees.txt")])
def test_a_follow_up_may_lean_on_the_last_question_or_change_the_subject(tmp_path, follow_up, first):
    folder = make(tmp_path, {"tern.txt": "The Halcyon Tern left Bergen in March.", "bees.txt": "Monks keep bees."})
    model = ScriptedModel(pact(answer="x"))
    team = research_team(folder, passages=1, searches=1, model=model, checkpointer=InMemorySaver())
    team.invoke({"question": "Which port did the Halcyon Tern leave?"}, THREAD)
    assert team.invoke({"question": follow_up}, THREAD)["retrieved"] == [first]


@pytest.mark.parametrize(
    ("text", "question"), [(normalize("NFD", "조선소"), "조선소?"), ("The \ufb01eld.", "Which field?")]
)
def test_the_retriever_matches_decomposed_letters_and_ligatures(tmp_path, text, question):
    found = alone(ResearchState, retriever(Workspace(make(tmp_path, {"a.txt": text})))).invoke({"question": question})
    assert found["passages"] == [{"title": "a.txt", "text": text}]
