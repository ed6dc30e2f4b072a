"""Kill `pactgraph run` at every point of a run, resume it in another process, and print what happened as JSON.

Usage: crashing.py CHECKPOINT FOLDER. Each run is a fork, so that LangGraph is imported once.
"""

import contextlib
import gc
import itertools
import json
import os
import signal
import sys
import zlib
from pathlib import Path

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START
from langgraph.types import Send, interrupt
from scripts import calls, pact, text_of

from pactgraph import Agent, Edit, PactGraph, PactMessage, ScriptedModel, Step, TaskUpdate, pipeline
from pactgraph.checkpoints import store_at
from pactgraph.checkpoints.store import InlineAsync
from pactgraph.cli import main

LOG = None
DEATH = 0
POINTS = itertools.count(1)


def note(*event):
    os.write(LOG, json.dumps(event).encode() + b"\n")


def point():
    if next(POINTS) == DEATH:
        os.kill(os.getpid(), signal.SIGKILL)


@tool(response_format="content_and_artifact")
def rewrite(old: str, new: str):
    """Edit the file."""
    note("paid", "coder")
    return "Edited.", TaskUpdate(edits=[Edit(path="f", old=old, new=new, original="x\ny\n")])


def reply(messages):
    """It depends on the whole prompt, so a resumed run that asks anything else says something else."""
    name = messages[0].text.split()[2].strip(",.")
    note("paid", name)
    point()
    if name == "coder" and not isinstance(messages[-1], ToolMessage):
        return calls("rewrite", old="x", new="x2")
    digest = str(zlib.crc32(text_of(messages).encode()))
    return AIMessage(pact(digest, answer=digest))


def edit(change):
    note("paid", f"edit {change[1]}")
    update = TaskUpdate(
        plan=[Step(id=change[1], text="Edit")], edits=[Edit(path="f", old=change[0], new=change[1], original="x\ny\n")]
    )
    return PactMessage(result=change[1], update=update)


def approve(state):
    return interrupt("Go on?")


graph = PactGraph(model=ScriptedModel(reply))
for member in (Agent("planner"), Agent("coder", tools=[rewrite]), edit, approve, Agent("closer")):
    graph.add_node(member)
graph.add_node(pipeline([Agent("p"), Agent("q")], name="squad"))
graph.add_edge(START, "planner").add_edge("planner", "coder").add_edge("planner", "squad")
graph.add_conditional_edges("planner", lambda state: [Send("edit", ["x", "x1"]), Send("edit", ["y", "y1"])], ["edit"])
graph.add_edge(["coder", "squad", "edit"], "approve").add_edge("approve", "closer")


def watch_the_store():
    put, put_writes = InlineAsync.aput, InlineAsync.aput_writes

    async def aput(self, *args):
        point()
        return await put(self, *args)

    async def aput_writes(self, config, writes, task_id, task_path=""):
        point()
        await put_writes(self, config, writes, task_id, task_path)
        for key, turn in writes:
            if key == "channel":
                note("stored", f"edit {turn['messages'][0]['result']}" if turn["sender"] == "edit" else turn["sender"])

    InlineAsync.aput, InlineAsync.aput_writes = aput, aput_writes


def in_a_process(thread, *args, death=0):
    """Its exit status, and what it paid for and stored."""
    global LOG, DEATH, POINTS
    log = FOLDER / "log"
    if not (child := os.fork()):
        LOG, DEATH = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND), death
        POINTS = itertools.count(1)
        sys.stdout = sys.stderr = (FOLDER / "output").open("w")
        command = ["run", str(FOLDER / "team.py:graph"), "--checkpoint", CHECKPOINT, "--thread", thread]
        status = main([*command, "--out", str(FOLDER / f"{thread}.json"), *args])
        sys.stdout.flush()
        os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL), (thread, args, (FOLDER / "output").read_text())
    return status, [json.loads(line) for line in log.read_text().splitlines()]


def trial(thread, deaths):
    """Ask, then approve. The process of either stage dies at its point in `deaths`, and is run again."""
    before, after, killed = [], [], False
    for args, death in zip((["Fix it."], ["--reply", "yes"]), deaths, strict=True):
        status, events = in_a_process(thread, *args, death=death)
        (after if killed else before).extend(events)
        if status:
            killed = True
            # Once the reply is stored, the thread waits for no other.
            after += in_a_process(thread, *([] if ["stored", "approve"] in events else args))[1]
    return {
        "killed": killed,
        "before": before,
        "after": after,
        "run": json.loads((FOLDER / f"{thread}.json").read_text()),
    }


if __name__ == "__main__":
    CHECKPOINT, FOLDER = sys.argv[1], Path(sys.argv[2])
    (FOLDER / "team.py").write_text("from __main__ import graph")
    # Whatever a run imports on first use, imported before the forks.
    store_at(CHECKPOINT)
    with contextlib.redirect_stdout(sys.stderr):
        LOG = os.open(os.devnull, os.O_WRONLY)
        main(["run", str(FOLDER / "team.py:graph"), "Warm up.", "--checkpoint", str(FOLDER / "warm.db")])
    gc.freeze()
    watch_the_store()
    trials = [trial("unbroken", (0, 0))]
    for stage in (0, 1):
        for death in itertools.count(1):
            result = trial(f"{stage}-{death}", (0, death) if stage else (death, 0))
            if not result["killed"]:
                break
            trials.append(result)
    print(json.dumps(trials))
