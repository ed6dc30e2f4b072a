"""Send a request over httpx2's connection pools, from sync or async code.

The pools belong to the process, not to a model, so models can be copied and dropped freely. They are used without a
client around them, which would keep cookies and log each URL with any key in its query.
"""

import asyncio
import functools
import os
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from typing import TypeVar

import httpx2

from pactgraph.base.effects import Blocking, Effects
from pactgraph.errors import InputError

Pool = TypeVar("Pool", httpx2.HTTPTransport, httpx2.AsyncHTTPTransport)

_SECONDS_IDLE = 15
_async_pools: dict[tuple[asyncio.AbstractEventLoop, str | None], tuple[httpx2.AsyncHTTPTransport, object]] = {}


def is_event_stream(response: httpx2.Response) -> bool:
    return response.is_success and "text/event-stream" in response.headers.get("content-type", "")


def send(request: httpx2.Request, proxy: str | None, *, stream: bool = False) -> Effects[httpx2.Response]:
    """The response, read whole. With `stream`, a successful event stream is left for the caller to read and close."""

    def call() -> httpx2.Response:
        response = _pool(proxy).handle_request(request)
        if not (stream and is_event_stream(response)):
            with closing(response):
                response.read()
        return response

    async def acall() -> httpx2.Response:
        response = await (await _async_pool(proxy)).handle_async_request(request)
        if not (stream and is_event_stream(response)):
            async with aclosing(response):
                await response.aread()
        return response

    response: httpx2.Response = yield Blocking(call, acall)
    return response


def _new_pool(kind: type[Pool], proxy: str | None) -> Pool:
    """A pool with no limit on its connections: how many calls run at once is the caller's choice."""
    limits = httpx2.Limits(max_connections=None, keepalive_expiry=_SECONDS_IDLE)
    try:
        return kind(verify=_ssl_context(), proxy=proxy, limits=limits)
    except (ImportError, ValueError, httpx2.InvalidURL):
        raise InputError(
            "The proxy in $HTTPS_PROXY, $HTTP_PROXY or $ALL_PROXY cannot be used. Give an http:// URL, "
            "or for SOCKS run: pip install 'httpx2[socks]'."
        ) from None


_ssl_context = functools.cache(httpx2.create_ssl_context)


@functools.cache
def _pool(proxy: str | None) -> httpx2.BaseTransport:
    return _new_pool(httpx2.HTTPTransport, proxy)


if hasattr(os, "register_at_fork"):  # two processes on one socket would read each other's replies
    os.register_at_fork(after_in_child=_pool.cache_clear)


async def _async_pool(proxy: str | None) -> httpx2.AsyncHTTPTransport:
    """An async connection works only in the loop that opened it."""
    key = asyncio.get_running_loop(), proxy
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
