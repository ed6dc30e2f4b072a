"""What agents see and are told when they use the workspace and plan tools."""

import os
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelCallLimitMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.types import Command
from repos import contents, create, delete, edit, git, make, read, reply, results, work
from scripts import calls, pact, text_of

from pactgraph import Agent, InputError, PactGraph, ScriptedModel, Workspace, as_tool, pipeline
from pactgraph.base.diff import merge_lines

APP = "one\ntwo\nthree\n"


@pytest.fixture
def folder(tmp_path):
    return make(tmp_path / "repo", {"src/app.py": APP, "README": "Two things.\n"})


@pytest.mark.parametrize("kind", ["plain", "middleware", "create_agent"])
def test_each_call_sees_the_calls_and_the_teammates_before_it(folder, ask, kind):
    chain = [edit("src/app.py", f"step {n}", f"step {n + 1}") for n in range(8)]
    script = {
        "a": [reply(edit("src/app.py", "two", "step 0")), pact()],
        "b": [reply(*chain[:7], read("src/app.py")), reply(chain[7], read("./src//app.py")), pact(answer="x")],
    }
    model, tools = ScriptedModel(script), Workspace(folder).tools()
    second = Agent("b", tools=tools, middleware=[ModelCallLimitMiddleware(run_limit=9)] * (kind == "middleware"))
    second = create_agent(model, tools, name="b") if kind == "create_agent" else second
    before = contents(folder)
    task = ask(pipeline([Agent("a", tools=tools), second], model=model))["channel"].task
    told = results(model.requests_by["b"][-1])
    assert (told[7], told[9]) == tuple(f"src/app.py, lines 1 to 3 of 3:\none\nstep {n}\nthree\n" for n in (7, 8))
    assert (task.files["src/app.py"].original, task.files["src/app.py"].text) == (APP, "one\nstep 8\nthree\n")
    assert (task.conflicts, contents(folder)) == ((), before)


@pytest.mark.parametrize("nest", ["tool", "team as tool", "team"])
def test_an_inner_agent_sees_the_edits_so_far_and_adds_to_them(folder, nest):
    tools, asks = Workspace(folder).tools(), [] if nest == "team" else [("inner", {"task": "Go on."})]
    script = {
        "outer": [reply(edit("src/app.py", "two", "2"), *asks), pact(answer="x")],
        "inner": [reply(edit("src/app.py", "2\nthree", "2\n3"), ("show_diff", {})), pact(answer="x")],
    }
    model, inner = ScriptedModel(script), Agent("inner", tools=tools)
    if nest == "team":
        members = [Agent("outer", tools=tools), pipeline([inner], name="squad")]
    else:
        helper = as_tool(inner if nest == "tool" else pipeline([inner], name="inner"), model=model)
        members = [Agent("outer", tools=[*tools, helper])]
    task = pipeline(members, model=model).invoke({"question": "q"})["channel"].task
    assert (task.files["src/app.py"].original, task.files["src/app.py"].text, task.conflicts) == (
        APP,
        "one\n2\n3\n",
        (),
    )
    assert "-two\n-three\n+2\n+3\n" in results(model.requests_by["inner"][-1])[-1]


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_edits_survive_a_pause_inside_the_turn(folder, decision):
    after = [read("src/app.py")] if decision == "approve" else []
    model = ScriptedModel([reply(edit("src/app.py", "two", "2")), reply(delete("README"), *after), pact()])
    agent = Agent("a", tools=Workspace(folder).tools(), middleware=[HumanInTheLoopMiddleware({"delete_file": True})])
    team, thread = pipeline([agent], model=model, checkpointer=InMemorySaver()), {"configurable": {"thread_id": "1"}}
    assert "__interrupt__" in team.invoke({"question": "q"}, thread)
    task = team.invoke(Command(resume={"decisions": [{"type": decision}]}), thread)["channel"].task
    assert {path: file.text for path, file in task.files.items()} == {"src/app.py": "one\n2\nthree\n"} | (
        {"README": None} if after else {}
    )
    assert results(model.requests[2])[-1].endswith("one\n2\nthree\n") == bool(after)


def test_listing_and_searching_see_the_edits_and_skip_what_git_ignores(folder):
    make(folder, {".gitignore": ".env\nbuild/\n", ".env": "two", "build/x": "two", "env/pyvenv.cfg": "two"})
    make(folder, {"logo.png": b"\0two"})
    git(folder, "init", "-q")
    asked = [("list_files", {}), ("search_files", {"text": "TWO"}), ("search_files", {"text": "app", "folder": "src"})]
    told, _ = work(folder, delete("README"), create("src/new.py", "x\ntwo (.*\n"), *asked)
    assert told[2].split() == [".gitignore", "logo.png", "src/app.py", "src/new.py"]
    assert told[3:] == ["src/app.py:2: two\nsrc/new.py:2: two (.*", "src/app.py"]


def test_a_folder_that_an_outer_repository_ignores_is_still_listed(folder):
    git(make(folder.parent, {".gitignore": "repo/\n"}), "init", "-q")
    assert Workspace(folder).files() == ["README", "src/app.py"]
    assert Workspace(folder / "src").files() == ["app.py"]


def test_long_results_come_in_pages(folder):
    make(folder, {"long.txt": "".join(f"line {n}\n" for n in range(1, 451)), "wide.txt": "x" * 50_000})
    make(folder, {f"many/{n}.txt": "" for n in range(300)})
    asked = [read("long.txt"), read("long.txt", start_line=401), read("wide.txt"), ("search_files", {"text": "line"})]
    (first, last, wide, found, top, many), _ = work(
        folder, *asked, ("list_files", {}), ("list_files", {"folder": "many"})
    )
    assert first.startswith("long.txt, lines 1 to 200 of 450 (read on with start_line=201):\nline 1\n")
    assert last.startswith("long.txt, lines 401 to 450 of 450:\nline 401\n")
    assert wide.endswith("(42000 more characters on this line)\n")
    assert (len(found.splitlines()), "There are more" in found) == (41, True)
    assert top.split() == ["README", "long.txt", "many/", "src/", "wide.txt"]
    assert many.endswith("(100 more. Use search_files to find one.)")


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("../outside/secret", "'..'"),
        ("src/../../outside/secret", "'..'"),
        ("..\\outside\\secret", "'..'"),
        ("{outside}/secret", "absolute"),
        ("C:\\x", "absolute"),
        ("door/secret", "out of the workspace"),
        ("door/new/file", "out of the workspace"),
        ("pointer", "out of the workspace"),
        ("dangling", "out of the workspace"),
        ("alias/app.py", "leads to 'src'. Use that path"),
        *((git, "in .git") for git in (".git/config", ".GIT/x", "src/.git/x", "GIT~1/x", ".git. /x", ".g\u200cit/x")),
        ("README/x", "is a file"),
        ("a\0b", "no file name"),
        ("a\ud800", "no file name"),
        ("x" * 300, "too long"),
    ],
)
def test_a_path_that_leaves_the_workspace_is_refused_by_every_tool(folder, path, why):
    outside = make(folder.parent / "outside", {"secret": "PRIVATE"})
    make(folder, {".git/config": "PRIVATE"})
    for name, target in {"door": outside, "pointer": outside / "secret", "dangling": "../no", "alias": "src"}.items():
        (folder / name).symlink_to(target)
    path = path.format(outside=outside)
    asked = [read(path), edit(path, "P", "Q"), create(path, "x"), delete(path), ("list_files", {"folder": path})]
    told, task = work(
        folder, *asked, ("search_files", {"text": "P", "folder": path}), ("search_files", {"text": "PRI"})
    )
    assert all(text.startswith("Error: ") and why in text for text in told[:-1]), told
    assert (told[-1], task.files) == ("No file contains 'PRI'.", {})


@pytest.mark.parametrize(
    ("asked", "why"),
    [
        (edit("src/app.py", "four", "4"), "is not in 'src/app.py'. Read the file"),
        (edit("src/app.py", "  two\n  three", "x"), "From line 2 the file has:\ntwo\nthree\n"),
        (edit("src/app.py", "t", "T"), "more than once, first at lines 2 and 3"),
        (edit("overlap", "aa", "b"), "more than once"),
        (edit("src/app.py", "", "x"), "`old` is empty"),
        (edit("src/app.py", "two", "two"), "nothing would change"),
        (edit("app.py", "two", "2"), "Did you mean 'src/app.py'?"),
        (edit("src/app.py", "two", "\0"), "binary"),
        (edit("src/app.py", "two", "\ud800"), "has no '\\ud800'"),
        (edit("western", "caf", "中"), "stored as cp1252, which has no '中'"),
        (edit("src/app.py", "two", "x" * 2**20), "limit of 1 MB"),
        (create("README", "x"), "exists"),
        (create("src", "x"), "is a folder"),
        (create("", "x"), "is a folder"),
        (read("huge"), "limit of 1 MB"),
        (read("image"), "binary"),
        (delete("image"), "binary"),
        (read("pipe"), "special file"),
        (read("README", start_line=9), "the last line is 1"),
        (("list_files", {"folder": "lib"}), "no folder 'lib'"),
        (("settle_conflict", {"conflict": "7"}), "None is open"),
        (("tick_step", {"step": 1}), "no step 1. It is empty"),
        (("set_plan", {"steps": [" "]}), "from 1 to 50 steps"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else value[0],
)
def test_a_call_that_cannot_work_says_why_and_changes_nothing(folder, asked, why):
    make(folder, {"huge": "x" * (2**20 + 1), "image": b"\x89PNG\r\n\x1a\n\0", "overlap": "aaa", "western": b"caf\xe9"})
    os.mkfifo(folder / "pipe")
    [told], task = work(folder, asked)
    assert told.startswith("Error: ") and why in told, told
    assert not task


def test_a_new_file_cannot_be_another_new_files_folder(folder):
    told, task = work(folder, create("a/b", "x"), create("a", "x"), create("a/b/c", "x"))
    assert (["a file and a folder" in text for text in told], list(task.files)) == ([False, True, True], ["a/b"])


def test_a_new_plan_replaces_only_unfinished_steps(folder):
    first, second = (("set_plan", {"steps": steps}) for steps in (["A", "B", "C"], ["C", "D"]))
    told, task = work(
        folder, first, ("tick_step", {"step": "1"}), second, ("tick_step", {"step": 4, "status": "doing"})
    )
    assert [f"{step.id} {step.text} {step.status}" for step in task.plan] == [
        "1 A done", "2 B dropped", "3 C todo", "4 D doing"
    ]  # fmt: skip
    assert told[2] == "The plan is set.\nStep 3: C\nStep 4: D"


def test_read_only_tools_and_a_missing_folder(folder):
    names = [tool.name for tool in Workspace(folder).tools(read_only=True)]
    assert names == ["list_files", "search_files", "read_file", "show_diff"]
    with pytest.raises(InputError, match="is not a folder"):
        Workspace(folder / "README").files()


@cache
def side_by_side(folder, names, turns):
    graph, tools = PactGraph(model=ScriptedModel({}), turns=turns), Workspace(folder).tools()
    for name in names:
        graph.add_node(Agent(name, tools=tools)).add_edge(START, name).add_edge(name, name)
    return graph.compile()


def in_parallel(folder, script, turns=1):
    team = side_by_side(folder, tuple(script), turns)
    model = team.source.model
    model.script, model.requests_by = script, {}
    return model, team.invoke({"question": "q"})["channel"].task


def test_authors_see_a_conflict_and_can_settle_it(folder):
    redo = reply(
        read("src/app.py"), edit("src/app.py", "A", "A and B"), ("settle_conflict", {"conflict": "src/app.py"})
    )
    script = {
        "a": [reply(edit("src/app.py", "two", "A")), pact(), pact(answer="x")],
        "b": [reply(edit("src/app.py", "two", "B")), pact(), redo, pact(answer="x")],
    }
    model, task = in_parallel(folder, script, turns=2)
    assert all("Conflict 1:b:src/app.py" in text_of(model.requests_by[name][2]) for name in "ab")
    assert (task.files["src/app.py"].text, task.conflicts) == ("one\nA and B\nthree\n", ())


def test_a_tool_outside_a_team_says_what_it_needs(folder):
    with pytest.raises(RuntimeError, match="agent in a pactgraph team"):
        Workspace(folder).tools()[0].invoke(calls("list_files").tool_calls[0])


ACTIONS = st.dictionaries(st.integers(0, 7), st.sampled_from(["replace", "insert", "remove"]), min_size=1, max_size=3)


@settings(max_examples=100)
@given(st.lists(ACTIONS, min_size=2, max_size=3), st.sampled_from(["\n", "\r\n"]), st.booleans())
@pytest.mark.slow
def test_each_parallel_edit_is_applied_or_in_a_conflict(tmp_path_factory, plans, line_end, final):
    def changed(name, n, action):
        return {"replace": [f"{name} {n}"], "insert": [f"line {n}", f"{name} {n}"], "remove": []}[action]

    def text(lines, end):
        return "".join(line + end for line in lines) + "last" + end * final

    folder = make(tmp_path_factory.getbasetemp() / "parallel", {"f": text([f"line {n}" for n in range(8)], line_end)})
    authors, script = dict(zip("abc", plans, strict=False)), {}
    for name, plan in authors.items():
        edits = [edit("f", f"line {n}\n", "".join(f"{x}\n" for x in changed(name, n, how))) for n, how in plan.items()]
        script[name] = [reply(*edits), pact(answer="x")]
    _, task = in_parallel(folder, script)
    held = {conflict.authors[-1]: conflict for conflict in task.conflicts}
    assert all(len(conflict.edits) == len(authors[name]) for name, conflict in held.items())
    applied = [(name, n, how) for name, plan in authors.items() if name not in held for n, how in plan.items()]
    wanted = {f"line {n}" for n in range(8)} - {f"line {n}" for _, n, how in applied if how != "insert"}
    wanted |= {f"{name} {n}" for name, n, how in applied if how != "remove"}
    result = task.files["f"].text.removesuffix("last" + line_end * final).split(line_end)[:-1]
    assert (sorted(result), [line[-1] for line in result]) == (sorted(wanted), sorted(line[-1] for line in wanted))
    apart = all(abs(n - m) > 1 for a in plans for b in plans if a is not b for n in a for m in b)
    assert not (apart and held)


def test_an_empty_file_can_be_edited_and_a_folder_is_not_made_as_a_file(folder):
    make(folder, {"src/__init__.py": ""})
    told, task = work(folder, edit("src/__init__.py", "", "x = 1\n"), create("docs/", ""))
    assert (told[0], "names a folder" in told[1]) == ("Edited src/__init__.py.", True)
    assert {path: (file.original, file.text) for path, file in task.files.items()} == {
        "src/__init__.py": ("", "x = 1\n")
    }


@pytest.mark.parametrize(("size", "period"), [(300, 1), (300, 50), (5000, 50)])
def test_parallel_changes_far_apart_merge_among_repeated_lines(size, period):
    def text(**changed):
        return "".join(f"{changed.get(f'at{n}', n % period)}\n" for n in range(size))

    ours = text(at10="a", at150="b")
    assert merge_lines(text(), ours, text(at290="c")) == text(at10="a", at150="b", at290="c")
    assert merge_lines(text(), text(at10="a"), text(at10="c")) is None
