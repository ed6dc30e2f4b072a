"""Next steps from each benchmark's published fields, and from the user's own file. The rows here are made up."""

import json
from collections import Counter
from pathlib import Path

import pytest
from folders import SHARED

from pactgraph import InputError
from pactgraph.calibration.nextstep import SOURCES, load_steps
from pactgraph.calibration.nextstep.choice import named_in
from pactgraph.calibration.nextstep.prompts import for_receiver
from pactgraph.cli.step_options import DATASETS

SAMPLES = SHARED / "data"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(name, rows, *, array=False):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(rows) if array else "\n".join(map(json.dumps, rows)), encoding="utf-8")
    return path


def by_id(dataset, path, **settings):
    return {step.id: step for step in load_steps(dataset, path, **settings)}


def diff(*files):
    return "".join(f"diff --git a/{file} b/{file}\n--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-a\n+b\n" for file in files)


def issue(n, repo, *files, **more):
    return {"instance_id": f"i{n}", "repo": repo, "patch": diff(*files), "problem_statement": f"T{n}\nB{n}", **more}


def own(n=0, **more):
    return {"id": f"s{n}", "view": "V", "context": "C", "candidates": ["a", "b", "c", "d"], "artifact": "a", **more}


def test_the_command_lists_every_data_set():
    assert tuple(SOURCES) == DATASETS


@pytest.mark.parametrize("tests", [["test_oars (oars.py)"], '["test_oars (oars.py)"]'])
def test_swe_bench_hides_the_issue_and_the_file(tests):
    files = ["boat/oars.py", "boat/sails.py", "boat/deck/mast.py"]
    rows = [issue(n, "sea/boat", file, FAIL_TO_PASS=tests) for n, file in enumerate(files)]
    steps = by_id("swe-bench-lite", written("s.json", [*rows, issue(3, "o/car", "car/x.py", FAIL_TO_PASS=tests)]))
    step = steps["i0/1"]
    assert (step.action, step.artifact, step.context, step.kind) == ("edit", files[0], "T0\nB0", "swe-bench-lite")
    assert step.view == "We are fixing an issue in boat.\nFailing tests: test_oars (…)"
    assert set(files) < set(step.candidates)
    # A project with no other row gets other projects' names, in its own folder.
    assert sorted(steps["i3/1"].candidates) == ["car/mast.py", "car/oars.py", "car/sails.py", "car/x.py"]


def test_contextbench_has_a_step_for_each_edited_file_and_a_note_on_every_candidate():
    def spans(*files, root=""):
        return json.dumps([{"file": root + file, "content": f"func {Path(file).stem}_f() {{"} for file in files])

    rows = [
        issue(0, "cli", "a.go", "b.go", "NEWS", gold_context=spans("a.go", "b.go", "c.go", root="/workspace/x/")),
        issue(1, "cli/cli", "d.go", gold_context=spans("d.go", "d_test.go", "Makefile"), problem_statement='"T\\nB"'),
    ]
    steps = by_id("contextbench", written("c.jsonl", rows))
    assert {name: sorted(step.candidates) for name, step in steps.items()} == {
        "i0/1": ["a.go", "c.go", "d.go"],
        "i0/2": ["b.go", "c.go", "d.go"],
        "i1/1": ["a.go", "b.go", "c.go", "d.go"],
    }
    step = steps["i1/1"]
    assert step.view.endswith("Issue: T")
    assert step.context.split("\n") == ["B", *(f"{name}: defines {name[0]}_f" for name in step.candidates)]
    assert (steps["i0/2"].state, steps["i0/2"].position, steps["i0/2"].instance) == ("Done: edit a.go", 1, "i0")


def test_repobench_never_shows_the_next_line():
    context = [
        {"identifier": name, "path": "ship/parts.py", "snippet": f"class {name}: ..."} for name in ("Oar", "Rig")
    ]
    row = {
        "repo_name": "sea/ship",
        "file_path": "ship/main.py",
        "context": context,
        "gold_snippet_index": 1,
        "import_statement": "import os",
        "cropped_code": "a = 1\nb = 2\nc = 3\nd = 4\n",
        "token_num": 9,
        "all_code": "SECRET",
        "next_line": "SECRET = Rig()",
        "level": "2k",
        "created_at": "2023-10-06",
    }
    (step,) = load_steps("repobench", written("r.jsonl", [row, row | {"gold_snippet_index": -1}]))
    assert (step.action, step.artifact, step.instance) == ("read", "ship/parts.py:Rig", "sea/ship")
    assert step.view.endswith("b = 2\nc = 3\nd = 4") and "class Oar" in step.context and "a = 1" in step.context
    assert "SECRET" not in step.model_dump_json()
    with pytest.raises(InputError, match="line 1: the gold_snippet_index is 2, and the context has 2 snippets"):
        load_steps("repobench", written("r.jsonl", [row | {"gold_snippet_index": 2}]))


def test_tau_bench_follows_the_reference_and_counts_a_task_once():
    def run(task, trial, *tools):
        actions = [{"name": tool, "kwargs": {"id": 7}} for tool in tools]
        traj = [{"role": "system", "content": "Policy"}, {"role": "user", "content": f"Hello {trial}"}]
        traj.append({"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "wrong"}}]})
        info = {"task": {"actions": actions, "instruction": "You want a refund."}}
        return {"task_id": task, "trial": trial, "reward": 0.0, "info": info, "traj": traj}

    crashed = {"task_id": 5, "info": {"error": "Timeout"}, "traj": []}
    rows = [run(0, 0, "look", "cancel"), run(1, 0, "book"), run(2, 0), run(0, 1, "look", "cancel"), crashed]
    steps = by_id("tau-bench", written("t.json", rows, array=True))
    assert {name: (step.artifact, sorted(step.candidates)) for name, step in steps.items()} == {
        "task-0/1": ("look", ["book", "look"]),
        "task-0/2": ("cancel", ["book", "cancel", "look"]),
        "task-1/1": ("book", ["book", "cancel", "look"]),
    }
    step = steps["task-0/2"]
    assert step.view == "A customer says: Hello 0\nTools called so far: look."
    assert "refund" in step.context and step.state == 'Done: look {"id": 7}'


def test_tau2_bench_is_read_from_a_results_file():
    def task(name, brief, *tools):
        actions = [{"name": tool, "arguments": {"id": 7}, "requestor": "assistant"} for tool in tools]
        criteria = {"actions": [{"name": "reboot", "arguments": {}, "requestor": "user"}, *actions]}
        return {"id": name, "user_scenario": {"instructions": brief}, "evaluation_criteria": criteria}

    brief = {"domain": "retail", "reason_for_call": "You want a refund.", "known_info": "You are Mei."}
    tasks = [task("0", brief, "look", "cancel"), task("1", "Book it.", "book"), task("2", "Never run.", "fly")]
    chat = [{"role": "assistant", "content": "Hi!"}, {"role": "user", "content": "Hello"}]
    runs = [{"id": f"run{n}", "task_id": name, "messages": chat} for n, name in enumerate("010")]
    steps = by_id("tau-bench", written("results.json", {"info": {}, "tasks": tasks, "simulations": runs}, array=True))
    assert {name: step.artifact for name, step in steps.items()} == {
        "task-0/1": "look",
        "task-0/2": "cancel",
        "task-1/1": "book",
    }
    step = steps["task-0/2"]
    assert step.view == "A customer says: Hello\nTools called so far: look." and step.state == 'Done: look {"id": 7}'
    assert step.context == "The customer's brief: You want a refund. You are Mei."
    with pytest.raises(InputError, match="Give a results file"):
        load_steps("tau-bench", written("tasks.json", tasks, array=True))
    with pytest.raises(InputError, match="task '0' is not among the tasks"):
        load_steps("tau-bench", written("part.json", {"tasks": tasks[1:], "simulations": runs}, array=True))


@pytest.mark.parametrize(
    ("name", "fault"),
    [("possible_answer/BFCL_multiple.json", "Name its questions: BFCL_mul"), ("BFCL_irrelevance.json", "no next step")],
)
def test_a_bfcl_file_without_steps_says_which_to_give(name, fault):
    with pytest.raises(InputError, match=fault):
        load_steps("bfcl", written(name, [{"id": "x"}]))


def function(name):
    return {"name": name, "description": f"Tool description: Does {name}.", "parameters": {"properties": {"x": {}}}}


def test_bfcl_in_one_turn_offers_no_second_right_answer():
    names = [["area.circle", "volume", "mass"], ["calc_circle_area"], ["weather"]]
    asked = [[{"role": "user", "content": "Work it out."}]]
    path = written(
        "b.json", [{"id": f"q{n}", "question": asked, "function": [*map(function, own)]} for n, own in enumerate(names)]
    )
    with pytest.raises(InputError, match="possible_answer"):
        load_steps("bfcl", path)
    truths = [{"id": f"q{n}", "ground_truth": [{name: {"x": [1]}} for name in own[:2]]} for n, own in enumerate(names)]
    written("possible_answer/b.json", truths)
    steps = by_id("bfcl", path)
    assert sorted(steps["q0/1"].candidates) == ["area.circle", "mass", "weather"]
    assert (steps["q0/2"].artifact, steps["q0/2"].action) == ("volume", "call")
    assert "weather: Does weather. Takes x." in steps["q0/1"].context
    written("possible_answer/b.json", truths[:2])
    with pytest.raises(InputError, match="line 3: possible_answer/ has no answer for 'q2'"):
        load_steps("bfcl", path)


def test_bfcl_in_many_turns_shows_no_later_turn():
    turns = [[{"role": "user", "content": text}] for text in ("List.", "Wait.", "Move.")]
    row = {"id": "m", "question": turns, "involved_classes": ["GorillaFileSystem"], "excluded_function": ["cp"]}
    written("possible_answer/m.json", [{"id": "m", "ground_truth": [["ls(a=True)"], [], ["cd('x')", "mv('a', 'b')"]]}])
    written("multi_turn_func_doc/gorilla_file_system.json", map(function, ("ls", "cd", "mv", "cp", "rm")))
    steps = by_id("bfcl", written("m.json", [row]))
    assert [steps[f"m/{n}"].artifact for n in (1, 2, 3)] == ["ls", "cd", "mv"]
    assert "Move" not in steps["m/1"].model_dump_json() and sorted(steps["m/2"].candidates) == ["cd", "ls", "rm"]
    assert steps["m/3"].view == "The user asks: Move.\nTools called so far: ls, cd."
    assert "Earlier request: List." in steps["m/3"].context


def test_toolsandbox_takes_only_calls_that_met_a_milestone():
    def call(tool, **details):
        asked = {"role": "assistant", "content": "", "tool_calls": [{"id": tool, "function": {"name": tool}}]}
        return [asked, {"role": "tool", "tool_call_id": tool, "content": f"{tool} said", "tool_details": details}]

    met, missed = ([{"milestone_index": 0, "milestone_similarity": value}] for value in (1.0, 0.0))
    first = [
        *({"role": "system", "content": "Be brief."}, {"role": "user", "content": "Text Ada."}),
        *call("set_cellular", milestone_matches=met, database_update={"SETTING": [{"cellular": True}]}),
        *call("get_wifi", milestone_matches=missed),
        *call("wipe", milestone_matches=met, minefield_matches=[{"minefield_similarity": 1.0}]),
        *call("send_message", milestone_matches=met),
    ]
    second = [{"role": "user", "content": "Find Bo."}, *call("search_contacts")]
    second[1]["assistant_details"] = {"milestone_matches": met}
    written("run/trajectories/send/conversation.json", first, array=True)
    written("run/trajectories/find/conversation.json", second, array=True)
    steps = {step.artifact: step for step in load_steps("toolsandbox", "run")}
    assert {tool: step.instance for tool, step in steps.items()} == {
        "set_cellular": "send",
        "send_message": "send",
        "search_contacts": "find",
    }
    last = steps["send_message"]
    assert last.view == "The user asks: Text Ada.\nTools called so far: set_cellular, get_wifi, wipe."
    assert "get_wifi said" in last.context and "send_message" not in last.context
    assert last.state == 'SETTING: [{"cellular": true}]' and steps["set_cellular"].state == ""
    assert len(load_steps("toolsandbox", "run/trajectories/send/conversation.json")) == 2
    Path("empty").mkdir()
    with pytest.raises(InputError, match=r"holds no conversation\.json"):
        load_steps("toolsandbox", "empty")


def test_the_gold_is_in_every_place_equally_often():
    steps = load_steps("steps", written("s.jsonl", [own(n, action="x", actions=["x", "y"]) for n in range(800)]))
    assert all(170 < count < 230 for count in Counter(step.candidates.index("a") for step in steps).values())
    assert 350 < sum(step.actions[0] == "x" for step in steps) < 450


def test_any_limit_is_a_start_of_the_same_order_whatever_the_files():
    rows = [own(n, instance=f"i{n // 3}") for n in range(30)]
    steps = load_steps("steps", written("s.jsonl", rows))
    assert len({step.instance for step in steps[:10]}) == 10 and {step.position for step in steps[:10]} == {0, 1, 2}
    assert load_steps("steps", "s.jsonl", limit=7) == steps[:7]
    assert [step.id for step in load_steps("steps", written("r.jsonl", rows[::-1]))] == [step.id for step in steps]


def test_own_steps_are_cut_down_only_on_request():
    path = written("s.jsonl", [own(candidates=list("abcdefghijkl"), context="x" * 9000, state="old\n" * 50 + "new")])
    (whole,), (small,) = load_steps("steps", path), load_steps("steps", path, candidates=3, context_chars=50)
    assert (len(whole.candidates), len(whole.context), whole.actions) == (12, 9000, ("choose",))
    assert (len(small.candidates), len(small.context)) == (3, 50) and "a" in small.candidates
    assert small.state.startswith("…") and small.state.endswith("new")


def test_own_steps_share_their_actions_and_a_view_that_tells_is_warned_of(caplog):
    steps = by_id("steps", written("s.jsonl", [own(0, action="open", view="Pick a."), own(1, action="shut", kind="k")]))
    assert (sorted(steps["s0"].actions), steps["s0"].kind, steps["s1"].kind) == (["open", "shut"], "steps", "k")
    assert "In 1 step, the first of them s0, the view names the right candidate" in caplog.text


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([own(), own(1, artifact="z")], "line 2: the artifact 'z' is not among its candidates"),
        ([own(candidates=["a", "a"])], "at least 2 different candidates"),
        ([own(candidates="a, b")], "must be a JSON list"),
        ([own(candidates=["a", {"b": 1}])], "each of the candidates must be a text"),
        ([own(candidates=[*map(str, range(201))])], "up to 200"),
        ([own(action="x", actions=["y"])], "the action 'x' is not among its actions"),
        ([own(view="")], "the view is missing"),
        ([{"view": "V", "candidates": ["a", "b"], "artifact": "a"}], "the context is missing"),
        ([own(kind="billing"), own(1, kind="Billing")], "the kinds 'Billing' and 'billing'"),
        ([own(action="ask"), own(1, action="ask.")], "the actions 'ask' and 'ask.'"),
        ([own(), own()], "the id 's0' twice"),
        ([{"question": "Why?", "answer": "So."}], "no column for: view, context, candidates, artifact"),
        ([], "no step"),
    ],
)
def test_a_bad_file_names_its_fault(rows, said):
    with pytest.raises(InputError, match=said):
        load_steps("steps", written("s.jsonl", rows))


@pytest.mark.parametrize("dataset", DATASETS)
def test_a_missing_or_foreign_file_is_refused(dataset):
    for path in (None, "absent.json", written("other.json", [{"x": 1}])):
        with pytest.raises(InputError):
            load_steps(dataset, path)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the benchmarks' samples are not in ../shared/data")
@pytest.mark.parametrize(
    ("dataset", "file", "size"),
    [
        ("bfcl", "bfcl/BFCL_v4_multiple.json", 140),
        ("bfcl", "bfcl/BFCL_v4_multi_turn_base.json", 809),
        ("tau-bench", "tau_bench/gpt-4o-airline.json", 99),
        ("tau-bench", "tau2_bench/retail_gpt-4.1_results.json", 127),
        ("contextbench", "contextbench/verified_test_sample.parquet", 44),
        ("swe-bench-lite", "swe_bench_lite/test_sample.json", 140),
    ],
)
def test_the_published_samples(dataset, file, size):
    steps = load_steps(dataset, SAMPLES / file, candidates=4, context_chars=600)
    assert len(steps) == size
    for step in steps:
        assert step.artifact in step.candidates and len(step.context) <= 600
        assert step.context not in for_receiver(step).text or not step.context
        assert step.action != "edit" or not named_in(step.view, [step.artifact])
    # No guess from the look of the names alone should do much better than chance, which is one in four.
    for look in (len, lambda name: -len(name), lambda name: name.count("/") + name.count("."), lambda name: 0):
        assert sum(max(step.candidates, key=look) == step.artifact for step in steps) / size < 0.42
