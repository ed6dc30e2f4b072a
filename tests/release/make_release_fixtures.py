"""How fixtures/ was made: this script, run with the pactgraph of commit d98d84a on the path. No test runs it.

Running it on later code would pin that code in place of the release. To add a pin, run it on d98d84a, and commit only
what is new. The two data files, questions.csv and steps.jsonl, are its input.

- killed.sql: `pactgraph run --checkpoint`, which sent itself SIGKILL in one of two parallel turns. LangGraph was told
  to take a snapshot every 4 steps in place of every 5,000.
- paused_*.sql: the same command, which ended at the interrupt.
- eval/ and steps/: the model failed on the second item, and the third item's files were then deleted.
- policy.json: fitted by `calibrate`. run.json: `Run.save`, after a run that was not killed.
- signatures, returned, flags and keys: what the tests' own functions found.
"""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import chdir, closing, contextmanager
from pathlib import Path

import release_support as support
import release_teams
from release_support import FIXTURES, QUESTION

import pactgraph


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield Path(folder)


def checkpoint(name, status=0, reply=None, **environment):
    with scratch():
        Path("team.py").write_text(f"from release_teams import {name}\ngraph = {name}()")
        command = ["-m", "pactgraph", "run", "team.py:graph", QUESTION, "--checkpoint=runs.db", "--thread=kept"]
        path = os.pathsep.join([str(FIXTURES.parent), str(Path(pactgraph.__file__).parents[1])])
        environment = {**os.environ, **environment, "PYTHONPATH": path}
        assert subprocess.run([sys.executable, *command], env=environment, input=b"").returncode == status
        if reply:
            command[command.index(QUESTION)] = f"--reply={reply}"
            assert subprocess.run([sys.executable, *command], env=environment, input=b"").returncode == status
        with closing(sqlite3.connect("runs.db")) as connection:
            (FIXTURES / f"{name}.sql").write_text("\n".join(connection.iterdump()) + "\n")


def failing(reply, *words):
    def script(messages):
        if all(any(word in message.text for message in messages) for word in words):
            raise pactgraph.ModelError("The server went away.")
        return reply

    return script


def keep(folder, name, *unwanted):
    shutil.rmtree(FIXTURES / name, ignore_errors=True)
    shutil.copytree(folder, FIXTURES / name, ignore=shutil.ignore_patterns(".lock", "summary.csv", *unwanted))


def results():
    with scratch():
        support.run_calibration("runs").policy.save(support.POLICY)
        run = pactgraph.Run.of(release_teams.killed().compile().invoke({"question": QUESTION}), "team")
        run.save("run.json")
        write("run", json.loads(Path("run.json").read_text()))
        model = pactgraph.ScriptedModel(failing(release_teams.ANSWER, "Gull"))
        done = support.run_eval("eval", support.kept_teams(), model, limit=None)
        keep("eval", "eval", *(done.path(row).name for row in done.rows if row.item == "puffin"))
        receiver = support.step_model("receiver", failing(support.CHOICE, "Ticket 2", "Message from a teammate"))
        support.run_steps("steps", receiver=receiver)
        keep("steps", "steps", json.loads(Path("steps/steps.json").read_text())["steps"]["s3"] + ".json")


def write(name, entries, depth=1):
    """JSON with one entry on each line."""

    def laid_out(value, left):
        if not left:
            return json.dumps(value)
        return "{\n" + ",\n".join(f"{json.dumps(k)}: {laid_out(v, left - 1)}" for k, v in value.items()) + "\n}"

    (FIXTURES / f"{name}.json").write_text(laid_out(entries, depth) + "\n")


def pins():
    (FIXTURES / "signatures.json").write_text("{}")  # read when its tests are imported
    import test_release_keys as keys
    import test_release_signatures as api

    paths = [f"pactgraph.{name}" for name in pactgraph.__all__]
    for module, names in api.BY_PATH.items():
        paths += [f"pactgraph.{module}.{name}" for name in names.split() if name not in pactgraph.__all__]
    write("signatures", {path: api.described(api.find(path)) for path in paths})
    write("flags", {f"{each} {name}": flag for each in api.COMMANDS for name, flag in api.flags(each).items()})
    with scratch() as folder:
        write("returned", {name: api.members(thing) for name, thing in api.returned(folder).items()})
    found = {}
    for name, make in keys.KEYS.items():
        with scratch():
            found[name] = keys.flat(make())
    write("keys", found, depth=2)


if __name__ == "__main__":
    checkpoint("killed", -signal.SIGKILL, RELEASE_KILL="1", LANGGRAPH_DELTA_MAX_SUPERSTEPS_SINCE_SNAPSHOT="4")
    checkpoint("paused_in_tool")
    checkpoint("paused_for_approval")
    checkpoint("paused_after_a_refusal", reply="no")
    checkpoint("paused_in_an_agent_as_a_tool")
    results()
    pins()
