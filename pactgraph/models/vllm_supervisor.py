"""Run a command for as long as the parent process lives: `python vllm_supervisor.py LOG COMMAND...`.

A parent that is killed runs no exit handler, but the system does close its end of our stdin. This is a script, and
imports nothing of pactgraph's, so that it starts at once and stays small.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

GRACE_SECONDS = 10


def main(log: str, *command: str) -> int:
    parent = os.getppid()
    signalled: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, frame: signalled.append(number))
    # A group of its own, to reach the workers that hold the GPU's memory even when the server has crashed.
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    # A fork of the parent may keep the pipe open, so watch for being orphaned too.
    while child.poll() is None and not signalled and os.getppid() == parent:
        if select.select([sys.stdin], [], [], 0.1)[0]:
            break
    if child.poll() is None:
        Path(log).unlink(missing_ok=True)  # only a crash leaves a log worth keeping
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(child.pid, signal.SIGTERM)
            child.wait(GRACE_SECONDS)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    status = child.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
