"""Run a shell command in a scratch folder, within limits of time and output, and leave nothing behind. POSIX only."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

KEPT_BYTES = 2**17
"""How much of the output's start is kept, and as much of its end."""

# Its input ends only if this program dies, even by SIGKILL. It then cleans up in our place.
_WATCHDOG = 'read _; kill -s KILL -- "-$1"; rm -rf -- "$2"'


class Finished(NamedTuple):
    status: int | None
    """None if the time ran out."""
    output: str


def run_in_scratch(command: str, scratch: Path, cwd: Path, env: Mapping[str, str], seconds: float) -> Finished:
    """`cwd` is in `scratch`, a temporary folder that is deleted if this program is killed meanwhile."""
    pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(
        command,
        shell=True,
        cwd=cwd,
        env=env,
        stdin=nothing,
        stdout=pipe,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        assert process.stdout
        output, watchdog = _Output(process.stdout.fileno()), None
        try:
            watch = ["/bin/sh", "-c", _WATCHDOG, "sh", str(process.pid), str(scratch)]
            watchdog = subprocess.Popen(watch, stdin=pipe, stdout=nothing, stderr=nothing, start_new_session=True)
            deadline = time.monotonic() + seconds
            # Until the command ends, not until its output does: a child in the background may hold the pipe open.
            while (status := process.poll()) is None and time.monotonic() < deadline:
                if not output.read(wait=0.05):
                    time.sleep(0.01)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            if watchdog:
                watchdog.kill()
                watchdog.communicate()
        deadline = time.monotonic() + 1
        while output.read(wait=0) and time.monotonic() < deadline:
            pass
    return Finished(status, output.text())


class _Output:
    def __init__(self, descriptor: int) -> None:
        self.descriptor, self.poller = descriptor, select.poll()
        self.poller.register(descriptor, select.POLLIN)
        self.kept, self.dropped = bytearray(), 0

    def read(self, wait: float) -> bool:
        data = os.read(self.descriptor, 2**16) if self.poller.poll(wait * 1000) else b""
        self.kept += data
        if (extra := len(self.kept) - 2 * KEPT_BYTES) > 0:
            del self.kept[KEPT_BYTES : KEPT_BYTES + extra]
            self.dropped += extra
        return bool(data)

    def text(self) -> str:
        gap = f"\n({self.dropped} bytes of output left out)\n".encode() if self.dropped else b""
        return (self.kept[:KEPT_BYTES] + gap + self.kept[KEPT_BYTES:]).decode(errors="replace")
