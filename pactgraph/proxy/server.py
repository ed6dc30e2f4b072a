"""Run the proxy under uvicorn."""

import os
import socket

import uvicorn

from pactgraph.errors import InputError
from pactgraph.proxy.app import Proxy

_SECONDS_TO_FINISH = 30
_SECONDS_IDLE = 620  # longer than clients and load balancers keep a connection, so that they are the ones to close it


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "the host is unknown"
        raise InputError(f"Cannot listen on {host} port {port}: {cause}. Choose another --port or --host.") from None
    # Connections inherit it. Without it, a reply's last small write waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"


def server_for(proxy: Proxy) -> uvicorn.Server:
    """uvicorn's own log is off, as it would show queries, which may hold keys."""
    config = uvicorn.Config(
        proxy.app,
        loop="asyncio",
        ws="none",
        lifespan="on",
        log_config=None,
        log_level="critical",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_SECONDS_IDLE,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)
