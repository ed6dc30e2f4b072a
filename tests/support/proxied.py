"""The proxy on a loopback port: in a thread, or as the real command."""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

from folders import ROOT

from pactgraph.compaction.rewrite import RewriteRule
from pactgraph.proxy.app import Proxy
from pactgraph.proxy.journal import RequestJournal
from pactgraph.proxy.server import listen, server_for, url_of
from pactgraph.proxy.upstream import Upstream


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


@contextlib.contextmanager
def serving(owner):
    """Serve `owner.app` from a thread, and yield its base URL."""
    server = server_for(owner)
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url_of(listener)
        finally:
            server.should_exit = True
            thread.join()


def proxy_to(upstream, *, mode="fold", measure_only=False, max_body=2**25, timeout=60):
    journal = RequestJournal(mode, measure_only=measure_only, as_json=False)
    return serving(Proxy(Upstream(upstream, timeout), RewriteRule(mode), journal, max_body))


@contextlib.contextmanager
def proxy_command(folder, upstream, *options):
    log, out = folder / "proxy.log", folder / "proxy.jsonl"
    command = [sys.executable, "-m", "pactgraph", "proxy", "--upstream", upstream, "--port", "0", *options]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    with log.open("w") as errors, out.open("w") as results:
        process = subprocess.Popen(command, stdout=results, stderr=errors, env=environment)
    try:
        until(lambda: "Listening on" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield SimpleNamespace(url=re.search(r"on (\S+)", log.read_text())[1], log=log, out=out, process=process)
    finally:
        process.terminate()
        process.wait(60)
