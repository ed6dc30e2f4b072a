"""How a run's checkpoint and its CPU time for a turn grow with its length.

    python benchmarks/long_runs.py

Two agents exchange short messages under the history `last`. A scripted model stands in for a real one, so the figures
are the framework's own. The status is 1 if a target is missed.
"""

import argparse
import operator
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from typing_extensions import TypedDict

from pactgraph import Agent, ScriptedModel, dialogue

REPLY = "Action: I checked the register.\nState: The Tern was built in Bergen in 1890.\nResult: Bergen is likely."
THREAD: RunnableConfig = {"configurable": {"thread_id": "long"}}
MOST_MB, MOST_SLOWDOWN = 10, 2
AROUND = 5
"""One turn is too short to time, so a turn's cost is the mean of those within this many of it."""


class Appended(TypedDict):
    turns: Annotated[list[dict[str, Any]], operator.add]


def run_team(turns: int, saver: SqliteSaver | None) -> tuple[list[float], list[dict[str, Any]]]:
    """The process's CPU time at each model call, and the turns as they are stored."""
    clock: list[float] = []

    def reply(messages: list[BaseMessage]) -> str:
        clock.append(time.process_time())
        return REPLY

    agents = [Agent("a", "Find the shipyard."), Agent("b", "Check the claims.")]
    team = dialogue(
        agents, model=ScriptedModel(reply), history="last", turns=turns, early_stop=False, checkpointer=saver
    )
    channel = team.invoke({"question": "Where was the Halcyon Tern built?"}, THREAD)["channel"]
    return clock, [turn.as_write() for turn in channel.current]


def run_appending(writes: list[dict[str, Any]], saver: SqliteSaver) -> None:
    """The same turns, in a list with the usual appending reducer."""
    graph = StateGraph(Appended).add_node("turn", lambda state: {"turns": [writes[len(state["turns"])]]})
    graph.add_edge(START, "turn")
    graph.add_conditional_edges("turn", lambda state: END if len(state["turns"]) == len(writes) else "turn")
    graph.compile(saver).invoke({"turns": []}, THREAD)


def sizes(turns: int, *, appending: bool) -> tuple[float, float | None]:
    """Megabytes of SQLite file: pactgraph's, and the appending reducer's."""
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.db"), Path(folder, "theirs.db")
        with SqliteSaver.from_conn_string(str(ours)) as saver:
            _, writes = run_team(turns, saver)
        if appending:
            with SqliteSaver.from_conn_string(str(theirs)) as saver:
                run_appending(writes, saver)
        return ours.stat().st_size / 1e6, theirs.stat().st_size / 1e6 if appending else None


def costs(late: int, *, checkpointed: bool) -> tuple[float, float]:
    """Milliseconds of CPU for turn 10 and for turn `late`, in one run."""
    with tempfile.TemporaryDirectory() as folder, SqliteSaver.from_conn_string(f"{folder}/cpu.db") as saver:
        clock, _ = run_team(late + AROUND + 1, saver if checkpointed else None)
    early, last = ((clock[turn + AROUND] - clock[turn - AROUND]) * 1000 / (2 * AROUND) for turn in (10, late))
    return early, last


def main() -> int:
    parser = argparse.ArgumentParser(description="Checkpoint size and CPU time, against the length of a run.")
    parser.add_argument("--turns", type=int, default=1000)
    parser.add_argument("--appending-up-to", type=int, default=500, help="its file grows with the square of the turns")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    print("| Turns | Checkpoint, MB | KB a turn | Appending reducer, MB |\n|--:|--:|--:|--:|")
    for turns in (args.turns // 8, args.turns // 4, args.turns // 2, args.turns):
        size, appended = sizes(turns, appending=turns <= args.appending_up_to)
        print(
            f"| {turns:,} | {size:.2f} | {size * 1000 / turns:.2f} | {f'{appended:.1f}' if appended else 'not run'} |"
        )
    met = size < MOST_MB * args.turns / 1000

    print(f"\n| Checkpointer | Turn 10, ms of CPU | Turn {args.turns:,} | Ratio (range) |\n|---|--:|--:|--:|")
    for checkpointed in (False, True):
        pairs = [costs(args.turns, checkpointed=checkpointed) for _ in range(args.repeats)]
        early, late = (statistics.median(column) for column in zip(*pairs, strict=True))
        ratios = [last / first for first, last in pairs]
        ratio = statistics.median(ratios)
        name = "SQLite" if checkpointed else "none"
        print(f"| {name} | {early:.2f} | {late:.2f} | {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |")
        met &= ratio <= MOST_SLOWDOWN
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
