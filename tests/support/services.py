"""Real servers that tests start on loopback."""

import socket
import time

import httpx


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until_up(url, process, log):
    for _ in range(900):
        assert process.poll() is None, f"the server stopped:\n{log.read_text()[-3000:]}"
        try:
            if httpx.get(url, trust_env=False).is_success:
                return
        except httpx.TransportError:
            pass
        time.sleep(0.1)
    raise AssertionError(f"the server never answered:\n{log.read_text()[-3000:]}")
