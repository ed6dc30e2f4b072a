"""The package stays easy to follow. The order of its layers is checked by `lint-imports`."""

import ast
import re
import sys
from collections import Counter
from pathlib import Path

import pytest
from folders import ROOT
from scripts import pact

from pactgraph import Agent, ScriptedModel, pipeline
from pactgraph.base import effects
from pactgraph.turns.turn import run_node

PACKAGE = Path(effects.__file__).parent.parent
SOURCES = {path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}


def test_a_turn_runs_code_in_few_files():
    team = pipeline([Agent("a"), Agent("b"), Agent("c")], model=ScriptedModel(pact("A plan.", answer="391")))
    files, inside = set(), []

    def note(frame, event, argument):
        if frame.f_code is run_node.__code__ and event in ("call", "return"):
            inside[:] = [True] if event == "call" else []
        if inside and event == "call" and (path := Path(frame.f_code.co_filename)).is_relative_to(PACKAGE):
            files.add(path.relative_to(PACKAGE).as_posix())

    sys.setprofile(note)
    try:
        team.invoke({"question": "What is 17 * 23?"})
    finally:
        sys.setprofile(None)
    assert "turns/turn.py" in files
    assert len([file for file in files if not file.startswith("models/")]) <= 20, sorted(files)
    assert len([file for file in files if file.startswith("turns/")]) <= 7, sorted(files)


def test_few_modules_lie_loose_at_the_top():
    assert len([path for path in PACKAGE.glob("*.py") if not path.name.startswith("__")]) <= 10


@pytest.mark.parametrize("folder", ["pactgraph", "graphs", "nodes", "benchmarks", "tests"])
def test_no_file_is_over_400_lines(folder):
    assert [path for path in (ROOT / folder).rglob("*.py") if path.read_bytes().count(b"\n") > 400] == []


def test_no_two_classes_share_a_name():
    trees = map(ast.parse, SOURCES.values())
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_internals_of_langgraph_and_langchain_are_used_in_one_folder():
    private = re.compile(
        r"__pregel|from lang(graph|chain)[\w.]*\._|var_child_runnable_config"
        r"|(?<!self)(?<!\(\))\._(llm_type|identifying_params|get_ls_params|all_edges)\b"
    )
    assert [path for path, text in SOURCES.items() if "_langgraph" not in path.parts and private.search(text)] == []
