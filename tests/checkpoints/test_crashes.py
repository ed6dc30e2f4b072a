"""SIGKILL before each write to the store and inside each model call, then resume."""

import json
import subprocess
import sys
from collections import Counter

import pytest
from folders import SUPPORT

STEPS = [{"planner"}, {"coder", "edit x1", "edit y1", "p"}, {"coder", "edit x1", "edit y1", "q"}, {"closer"}]
"""Who can be at work at the same moment."""


def named(kind, events):
    return Counter(name for what, name in events if what == kind)


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
@pytest.mark.slow
def test_a_run_killed_at_any_point_resumes_to_the_same_result(store, tmp_path, request):
    checkpoint = request.getfixturevalue("postgres") if store == "postgres" else tmp_path / "runs.db"
    command = [sys.executable, SUPPORT / "crashing.py", checkpoint, tmp_path]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    unbroken, *trials = json.loads(done.stdout)
    whole, price = unbroken["run"], named("paid", unbroken["before"])
    assert (whole["stop"], len(whole["messages"]), whole["usage"]["calls"]) == ("answered", 7, 6)
    assert (whole["task"]["files"]["f"]["text"], len(whole["task"]["conflicts"])) == ("x2\ny1\n", 1)
    assert price == {"planner": 1, "coder": 3, "edit x1": 1, "edit y1": 1, "p": 1, "q": 1, "closer": 1}
    assert len(trials) > 30
    cut_short = set()
    for trial in trials:
        assert trial["run"] == whole
        before, after = named("paid", trial["before"]), named("paid", trial["after"])
        assert not after.keys() & named("stored", trial["before"]).keys()
        twice = set(before + after - price)
        assert any(twice <= step for step in STEPS), twice
        cut_short |= twice
    assert cut_short >= {"planner", "coder", "p", "q", "closer"}
