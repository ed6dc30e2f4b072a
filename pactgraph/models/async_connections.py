"""aiohttp behind httpx's types. httpx's own async stack takes a third of a turn's CPU, and more with many at once."""

import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager

import aiohttp
import httpx
from yarl import URL

_FAILURES: tuple[tuple[type[Exception], type[httpx.TransportError]], ...] = (
    (aiohttp.ConnectionTimeoutError, httpx.ConnectTimeout),
    (TimeoutError, httpx.ReadTimeout),
    (aiohttp.ClientConnectorError, httpx.ConnectError),
    (aiohttp.ClientError, httpx.RemoteProtocolError),
    (aiohttp.http.HttpProcessingError, httpx.RemoteProtocolError),
    (OSError, httpx.ReadError),
)


class AsyncConnections(httpx.AsyncBaseTransport):
    """The direct connections of one event loop."""

    def __init__(self, ssl_context: Callable[[], ssl.SSLContext]) -> None:
        self._ssl_context = ssl_context
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        seconds = request.extensions["timeout"]
        with _as_httpx_errors():
            answer = await self._session.request(
                request.method,
                URL(str(request.url), encoded=True),
                headers=[*request.headers.items(), ("accept-encoding", "identity")],
                data=request.content or None,
                allow_redirects=False,
                ssl=self._ssl_context() if request.url.scheme == "https" else True,
                timeout=aiohttp.ClientTimeout(connect=seconds["connect"], sock_read=seconds["read"]),
            )
        return httpx.Response(answer.status, headers=answer.raw_headers, stream=_Body(answer))

    async def aclose(self) -> None:
        await self._session.close()


class _Body(httpx.AsyncByteStream):
    def __init__(self, answer: aiohttp.ClientResponse) -> None:
        self._answer = answer

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while True:
            with _as_httpx_errors():
                data = await self._answer.content.readany()
            if not data:
                return
            yield data

    async def aclose(self) -> None:
        # A connection with a reply still coming is closed, which tells the server to stop generating.
        self._answer.release()


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        for theirs, ours in _FAILURES:
            if isinstance(error, theirs):
                # Not the text of a response error, which quotes the URL with any key in its query.
                raise ours(getattr(error, "message", None) or str(error)) from None
        raise
