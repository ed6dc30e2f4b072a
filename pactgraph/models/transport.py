"""Sync and async HTTP under one piece of logic.

The logic is a generator of `Steps`. It does no I/O: it yields what it needs, and `run` or `arun` does it.

- For a `Send` it gets the `httpx.Response`, or has the httpx error thrown into it.
- For a number it gets nothing, that many seconds later.
- For a function it gets the result. `arun` calls it in a thread.

Connections belong to the process, not to a model, so models can be copied and dropped freely.
"""

import asyncio
import functools
import os
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import httpx

from pactgraph.errors import InputError
from pactgraph.models.connections import Connections

T = TypeVar("T")
Line = TypeVar("Line", httpx.HTTPTransport, httpx.AsyncHTTPTransport)


@dataclass(frozen=True)
class Send:
    request: httpx.Request
    proxy: str | None = None
    stream: bool = False
    """Leave a successful event stream unread. It stays open until the end of the `run` block."""


Steps: TypeAlias = Generator[Send | float | Callable[[], Any], Any, T]


def is_event_stream(response: httpx.Response) -> bool:
    return response.is_success and "text/event-stream" in response.headers.get("content-type", "")


@contextmanager
def run(steps: Steps[T]) -> Iterator[T]:
    """Carry out `steps` and give their result."""
    response: httpx.Response | None = None
    outcome: Any = None

    def release() -> None:
        if response is not None and not response.is_closed:
            response.close()

    try:
        with closing(steps):
            while not isinstance(step := _advance(steps, outcome), StopIteration):
                release()
                if isinstance(step, Send):
                    try:
                        outcome = response = _pool(step.proxy).handle_request(step.request)
                        if not (step.stream and is_event_stream(response)):
                            response.read()
                    except httpx.HTTPError as error:
                        outcome = error
                elif callable(step):
                    outcome = step()
                else:
                    outcome = None
                    time.sleep(step)
        yield step.value
    finally:
        release()


@asynccontextmanager
async def arun(steps: Steps[T]) -> AsyncIterator[T]:
    """Carry out `steps` without blocking the event loop, and give their result."""
    pools = await _pools_of_this_loop()
    response: httpx.Response | None = None
    outcome: Any = None

    async def release() -> None:
        if response is not None and not response.is_closed:
            await response.aclose()

    try:
        with closing(steps):
            while not isinstance(step := _advance(steps, outcome), StopIteration):
                await release()
                if isinstance(step, Send):
                    pool = pools.get(step.proxy) or pools.setdefault(step.proxy, _async_pool(step.proxy))
                    try:
                        outcome = response = await pool.handle_async_request(step.request)
                        if not (step.stream and is_event_stream(response)):
                            await response.aread()
                    except httpx.HTTPError as error:
                        outcome = error
                else:
                    outcome = await (asyncio.to_thread(step) if callable(step) else asyncio.sleep(step))
        yield step.value
    finally:
        await release()


def _advance(steps: Steps[Any], outcome: Any) -> Send | float | Callable[[], Any] | StopIteration:
    try:
        return steps.throw(outcome) if isinstance(outcome, httpx.HTTPError) else steps.send(outcome)
    except StopIteration as end:
        return end


_Pools: TypeAlias = dict[str | None, httpx.AsyncBaseTransport]
_loops: dict[asyncio.AbstractEventLoop, tuple[_Pools, AsyncGenerator[None, None]]] = {}


@functools.cache
def _pool(proxy: str | None) -> httpx.BaseTransport:
    return _through(proxy, httpx.HTTPTransport) if proxy else Connections(_ssl_context)


if hasattr(os, "register_at_fork"):  # two processes on one socket would read each other's replies
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _async_pool(proxy: str | None) -> httpx.AsyncBaseTransport:
    from pactgraph.models.async_connections import AsyncConnections

    return _through(proxy, httpx.AsyncHTTPTransport) if proxy else AsyncConnections(_ssl_context)


def _through(proxy: str, kind: type[Line]) -> Line:
    try:
        return kind(verify=_ssl_context(), proxy=proxy, limits=httpx.Limits(max_connections=None))
    except (ImportError, ValueError, httpx.InvalidURL):
        raise InputError(
            "The proxy in $HTTPS_PROXY, $HTTP_PROXY or $ALL_PROXY cannot be used. Give an http:// URL, "
            "or for SOCKS run: pip install 'httpx[socks]'."
        ) from None


@functools.cache
def _ssl_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


async def _pools_of_this_loop() -> _Pools:
    """An async connection works only in the loop that opened it."""
    loop = asyncio.get_running_loop()
    if loop not in _loops:
        for other in list(_loops):
            if other.is_closed():
                _loops.pop(other, None)
        pools: _Pools = {}
        _loops[loop] = pools, _close_with_loop(pools)
        await anext(_loops[loop][1])
    return _loops[loop][0]


async def _close_with_loop(pools: _Pools) -> AsyncGenerator[None, None]:
    # asyncio has no shutdown hook, but it does finalise unfinished async generators before it closes a loop.
    try:
        yield
    finally:
        while pools:
            await pools.popitem()[1].aclose()
