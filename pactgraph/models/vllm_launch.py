"""Start `vllm serve` with the flags that pactgraph needs, and stop it when this process ends."""

import atexit
import contextlib
import logging
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from pactgraph.base.effects import Effects, in_thread, sleep
from pactgraph.base.secrets import secrets_in_flags
from pactgraph.base.text import redacted
from pactgraph.errors import InputError, ModelError, missing_extra
from pactgraph.models.server.address import Address
from pactgraph.models.server.endpoint import Endpoint
from pactgraph.models.vllm_parsers import parsers

logger = logging.getLogger("pactgraph")

POLL_SECONDS = 0.2
LONGEST_SILENCE = 1800.0
"""Seconds without a line of log before a start is given up. A download can be silent for long."""

_servers: dict[tuple[str, tuple[str, ...]], "VllmProcess"] = {}
_lock = threading.Lock()


def launch(model: str, args: Sequence[str]) -> "VllmProcess":
    """This process's server for a model and flags, started if none is running. It may not be ready yet."""
    key = model, tuple(args)
    with _lock:
        if key not in _servers or not _servers[key].running():
            _servers[key] = VllmProcess(model, args)
        return _servers[key]


def serve_flags(model: str, args: Sequence[str], port: int) -> list[str]:
    """pactgraph's flags, less those that `args` sets or negates, followed by `args`."""
    tools, reasoning = parsers(model)
    ours = [
        ["--host", "127.0.0.1"],
        ["--port", str(port)],
        ["--enable-prefix-caching"],
        ["--enable-prompt-tokens-details"],
        ["--enable-auto-tool-choice"],
        ["--tool-call-parser", tools],
        *([["--reasoning-parser", reasoning]] if reasoning else []),
    ]
    theirs = {_flag_name(arg).replace("--no-", "--", 1) for arg in args}
    return [*(word for flag in ours if flag[0] not in theirs for word in flag), *args]


def flag_value(args: Sequence[str], flag: str) -> str | None:
    """The value that `args` last gives to a flag, as `--flag value` or `--flag=value`."""
    for n, arg in reversed(list(enumerate(args))):
        if _flag_name(arg) == flag:
            return arg.partition("=")[2] or next(iter(args[n + 1 :]), None)
    return None


def _flag_name(arg: str) -> str:
    return arg.partition("=")[0].replace("_", "-")


class VllmProcess:
    """A `vllm serve` process, under a supervisor that stops it however this process ends."""

    def __init__(self, model: str, args: Sequence[str]) -> None:
        program = shutil.which("vllm", path=str(Path(sys.executable).parent)) or shutil.which("vllm")
        if program is None:
            raise missing_extra(f"Starting vLLM for {model}, as no server URL was given,", "vllm")
        host = flag_value(args, "--host") or "127.0.0.1"
        port = _free_port(host, flag_value(args, "--port") or "0")
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.address = Address.parse(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
        self._model = model
        self._secrets = [*secrets_in_flags(tuple(args))]
        self._ready = False
        self._next_poll = 0.0
        self._owner = os.getpid()
        descriptor, log = tempfile.mkstemp(prefix="pactgraph-vllm-", suffix=".log")
        self.log = Path(log)
        supervisor = [sys.executable, "-I", str(Path(__file__).with_name("vllm_supervisor.py")), log]
        with os.fdopen(descriptor, "wb") as output:
            # In a session of its own, so that interrupting a notebook's cell does not cost it the loaded model.
            self._process = subprocess.Popen(
                [*supervisor, program, "serve", model, *serve_flags(model, args, port)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        atexit.register(self.stop)
        logger.info("Starting vLLM for %s at %s, which can take minutes. Its log is %s.", model, self.address.base, log)

    def __deepcopy__(self, memo: object) -> "VllmProcess":
        return self  # a copy of a model uses the same process

    def running(self) -> bool:
        return self._process.poll() is None

    def wait(self, endpoint: Endpoint) -> Effects[None]:
        """Return once the server answers; raise with the cause if it has died."""
        while not self._ready or not self.running():
            if self.running() and time.monotonic() < self._next_poll:  # many calls may wait, but one asks
                yield from sleep(POLL_SECONDS / 4)
                continue
            self._next_poll = time.monotonic() + POLL_SECONDS
            yield from in_thread(lambda: self._check(endpoint.key))
            if (yield from endpoint.ask("/models")) is not None and not self._ready:
                self._ready = True
                logger.info("vLLM is ready at %s.", self.address.base)

    def stop(self) -> None:
        if os.getpid() != self._owner:  # a forked child runs its parent's exit handlers
            return
        assert self._process.stdin is not None
        self._process.stdin.close()
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(15)

    def _check(self, key: str) -> None:
        try:
            silence = time.time() - self.log.stat().st_mtime
            log = "" if self.running() else self.log.read_text(errors="replace")
        except OSError:
            silence, log = 0.0, ""
        if not self.running():
            when = "stopped" if self._ready else "failed to start"
            raise ModelError(
                f"vLLM {when} for {self._model} (exit status {self._process.returncode}): "
                f"{_decisive_lines(redacted(log, key, *self._secrets))}. "
                f"See {self.log}, and change the model or the flags for `vllm serve`."
            )
        if silence > LONGEST_SILENCE:
            self.stop()
            raise ModelError(
                f"vLLM was silent for {silence:.0f} s while starting {self._model}, and has been stopped. "
                "Run `vllm serve` yourself to see where it waits, and give its URL."
            )


def _free_port(host: str, port: str) -> int:
    """Check a port that the user chose too, or another server on it would pass for ours."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, int(port)), family=family) as listener:
            return int(listener.getsockname()[1])
    except (OSError, OverflowError, ValueError) as error:
        raise InputError(f"vLLM cannot listen on {host}, port {port} ({error}). Change --host or --port.") from None


def _decisive_lines(log: str) -> str:
    """The errors in a log. vLLM ends on a traceback that only points to an earlier one."""
    lines = [line.strip() for line in re.sub(r"\x1b\[[\d;]*m", "", log).splitlines() if line.strip()]
    errors = []
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        match = re.search(r"\b(?:\w*(?:Error|Exception)|error): .+", line)
        if match and "See root cause above" not in line and "WARNING" not in line:
            # Pydantic, which checks vLLM's settings, gives the reason on the next line.
            detail = re.sub(r"^\(\w+ pid=\d+\)\s*", "", following) if "validation error" in line else ""
            errors.append(f"{match[0]} {detail}".strip())
    chosen = list(dict.fromkeys(errors))[-3:] or lines[-3:] or ["its log is empty"]
    return " | ".join(line[:400].rstrip(".") for line in chosen)
