"""How `pactgraph spend` scales, and what saving and pricing add to a turn.

    python benchmarks/spend.py

Each total is made by a process of its own, with the page. Turns are taken against the stub server of overhead.py.
"""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from overhead import NAMES, QUESTION, REPLY, serve

from pactgraph import Agent, Run, ScriptedModel, dialogue, save_runs

PRICED = "gpt-6-sol"


def look_up(name: str) -> str:
    """Look a ship up."""
    return name


def write_runs(folder: Path, count: int) -> None:
    """Runs of four turns, as `--out` writes them, over 30 days, 5 teams, 50 tags and 1,000 documents."""
    agents = [Agent(name, documents={f"{name}-TITLE": "The Tern sailed. " * 400}, tools=[look_up]) for name in NAMES]
    team = dialogue(agents, model=ScriptedModel(REPLY, model_name=PRICED), turns=4, early_stop=False)
    saved, start = Run.of(team.invoke({"question": QUESTION})).to_json(), datetime(2026, 1, 1, tzinfo=UTC)
    folder.mkdir()
    for n in range(count):
        own = {"team": f"team {n % 5}", "tags": [f"tag {n % 50}"], "time": str(start + timedelta(days=30 * n / count))}
        (folder / f"{n}.json").write_text(json.dumps(saved | own, indent=1).replace("TITLE", str(n % 500)))


def total(folder: Path, count: int) -> float:
    page, started = folder.with_suffix(".html"), time.perf_counter()
    command = [sys.executable, "-m", "pactgraph", "spend", str(folder), "-o", str(page), "--json"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert process.stdout
    assert json.load(process.stdout)["runs"] == count
    used, seconds = os.wait4(process.pid, 0)[2], time.perf_counter() - started
    cpu, size = used.ru_utime + used.ru_stime, page.stat().st_size / 1e6
    print(
        f"{count:,} runs: {seconds:.1f} s ({cpu:.1f} s of CPU), {used.ru_maxrss / 1024:.0f} MB, a page of {size:.2f} MB"
    )
    return cpu


def added_to_a_turn(url: str, folder: Path, turns: int, repeats: int = 150) -> None:
    """Against the same team on a model that has no price, with nothing saved."""
    agents = [Agent(name, "Share what you know.") for name in NAMES]
    settings = {"stub": None, PRICED: folder}
    teams = {name: dialogue(agents, model=f"openai:{name}@{url}", turns=turns, early_stop=False) for name in settings}
    samples: dict[str, list[float]] = {name: [] for name in settings}
    for _ in range(repeats):
        for name, target in settings.items():
            save_runs(target)
            started = time.process_time()
            out = teams[name].invoke({"question": QUESTION})
            samples[name].append((time.process_time() - started) * 1000 / turns)
            assert (out["channel"].ledger.cost is None) == (target is None)
    plain, both = (median(each) for each in samples.values())
    print(f"{turns} turns: {both:.2f} ms of CPU a turn, priced and saved, against {plain:.2f} ms ({both / plain:.3f}x)")


def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    server = multiprocessing.Process(target=serve, args=(listener,), daemon=True)
    server.start()
    with TemporaryDirectory() as scratch:
        seconds = {}
        for count in (100, 1000, 10_000):
            write_runs(Path(scratch, str(count)), count)
            seconds[count] = total(Path(scratch, str(count)), count)
        first, second = (seconds[1000] - seconds[100]) / 900, (seconds[10_000] - seconds[1000]) / 9000
        print(f"A further run takes {second / first:.2f}x as long beyond 1,000 runs as below.")
        for turns in (3, 9):
            added_to_a_turn(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", Path(scratch, "saved"), turns)
    server.kill()


if __name__ == "__main__":
    main()
