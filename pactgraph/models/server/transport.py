"""Send a request over httpx2's connection pools, from sync or async code.

The pools belong to the process, not to a model, so models can be copied and dropped freely. They are used without a
client around them, which would keep cookies and log each URL with any key in its query.
"""

import asyncio
import functools
import os
import ssl
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from typing import Any, TypeVar

import httpcore2
import httpx2

from pactgraph.base.effects import Blocking, Effects
from pactgraph.errors import InputError
from pactgraph.models.server.backlog import Patience

Pool = TypeVar("Pool", httpx2.HTTPTransport, httpx2.AsyncHTTPTransport)

_SECONDS_IDLE = 15
_SLOTS_IN_A_POOL = 4
"""A pool looks at each of its connections twice for every request, so many calls at once get many small pools."""
_NEW_STREAM = ("connect_tcp.complete", "start_tls.complete")
_async_pools: dict[tuple[asyncio.AbstractEventLoop, str | None, int], tuple[httpx2.AsyncHTTPTransport, object]] = {}


def is_event_stream(response: httpx2.Response) -> bool:
    return response.is_success and "text/event-stream" in response.headers.get("content-type", "")


def send(
    request: httpx2.Request, proxy: str | None, *, stream: bool = False, slot: int = 0
) -> Effects[httpx2.Response]:
    """The response, read whole. With `stream`, a successful event stream is left for the caller to read and close."""

    def call() -> httpx2.Response:
        request.extensions["trace"] = _make_patient
        response = _pool(proxy).handle_request(request)
        if not (stream and is_event_stream(response)):
            with closing(response):
                response.read()
        return response

    async def acall() -> httpx2.Response:
        request.extensions["trace"] = _amake_patient
        response = await (await _async_pool(proxy, slot // _SLOTS_IN_A_POOL)).handle_async_request(request)
        if not (stream and is_event_stream(response)):
            async with aclosing(response):
                await response.aread()
        return response

    response: httpx2.Response = yield Blocking(call, acall)
    return response


def _make_patient(event: str, info: dict[str, Any]) -> None:
    """Have each new connection honour a `Patience`. A timeout that got as far as httpx2 would close it."""
    if not event.endswith(_NEW_STREAM):
        return
    read_once = info["return_value"].read

    def read(max_bytes: int, timeout: float | None = None) -> Any:
        wait = timeout
        while isinstance(timeout, Patience):
            try:
                data = read_once(max_bytes, wait)
            except httpcore2.ReadTimeout:
                if (wait := timeout.left()) <= 0:
                    raise
            else:
                timeout.heard()
                return data
        return read_once(max_bytes, timeout)

    info["return_value"].read = read


async def _amake_patient(event: str, info: dict[str, Any]) -> None:
    if not event.endswith(_NEW_STREAM):
        return
    read_once = info["return_value"].read

    async def read(max_bytes: int, timeout: float | None = None) -> Any:
        wait = timeout
        while isinstance(timeout, Patience):
            try:
                data = await read_once(max_bytes, wait)
            except httpcore2.ReadTimeout:
                if (wait := timeout.left()) <= 0:
                    raise
            else:
                timeout.heard()
                return data
        return await read_once(max_bytes, timeout)

    info["return_value"].read = read


def _new_pool(kind: type[Pool], proxy: str | None) -> Pool:
    """A pool with no limit on its connections: how many calls run at once is the caller's choice."""
    limits = httpx2.Limits(max_connections=None, keepalive_expiry=_SECONDS_IDLE)
    verify = _ssl_context()
    try:
        return kind(verify=verify, proxy=proxy, limits=limits)
    except (ImportError, ValueError, httpx2.InvalidURL):
        raise InputError(
            "The proxy in $HTTPS_PROXY, $HTTP_PROXY or $ALL_PROXY cannot be used. Give an http:// URL, "
            "or for SOCKS run: pip install 'httpx2[socks]'."
        ) from None


@functools.cache
def _ssl_context() -> ssl.SSLContext:
    """It trusts the system's certificates, or those in $SSL_CERT_FILE or $SSL_CERT_DIR."""
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise InputError(f"The certificates in $SSL_CERT_FILE cannot be read ({error.strerror}). Check it.") from None


@functools.cache
def _pool(proxy: str | None) -> httpx2.BaseTransport:
    return _new_pool(httpx2.HTTPTransport, proxy)


if hasattr(os, "register_at_fork"):  # two processes on one socket would read each other's replies
    os.register_at_fork(after_in_child=_pool.cache_clear)


async def _async_pool(proxy: str | None, number: int) -> httpx2.AsyncHTTPTransport:
    """An async connection works only in the loop that opened it."""
    key = asyncio.get_running_loop(), proxy, number
    if key not in _async_pools:
        for other in list(_async_pools):
            if other[0].is_closed():
                _async_pools.pop(other, None)
        pool = _new_pool(httpx2.AsyncHTTPTransport, proxy)
        closer = _close_with_loop(pool)
        _async_pools[key] = pool, closer
        await anext(closer)
    return _async_pools[key][0]


async def _close_with_loop(pool: httpx2.AsyncHTTPTransport) -> AsyncGenerator[None, None]:
    # asyncio has no shutdown hook, but it does finalise unfinished async generators before it closes a loop.
    async with pool:
        yield
