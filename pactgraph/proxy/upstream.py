"""The one server that the proxy talks to.

This uses aiohttp where the models use httpx2: relaying many streams is all that the proxy does, and httpx2 takes
about 1.7 times the CPU to read 200 of them at once.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import aiohttp
from yarl import URL

from pactgraph.models.server.address import Address

Headers = list[tuple[bytes, bytes]]

_SECONDS_TO_CONNECT = 15
_SECONDS_IDLE = 4  # vLLM closes an idle connection after 5, and a request sent just then would be lost
_OF_ONE_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade".split()
)
_SET_HERE = frozenset((b"host", b"content-length", b"expect", b"accept-encoding"))


class Upstream:
    def __init__(self, url: str, timeout: float) -> None:
        self.address, self.timeout = Address.parse(url), timeout
        self._session: aiohttp.ClientSession

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_SECONDS_IDLE),
            timeout=aiohttp.ClientTimeout(connect=_SECONDS_TO_CONNECT, sock_read=self.timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
        ) as self._session:
            yield

    async def send(self, method: str, path: str, query: str, headers: Headers, body: bytes) -> aiohttp.ClientResponse:
        """A redirect is the caller's to follow. Replies are asked for uncompressed, so that their usage can be read."""
        sent = [(k.decode("latin-1"), v.decode("utf-8", "replace")) for k, v in end_to_end(headers, _SET_HERE)]
        if self.address.basic_auth:
            sent = [pair for pair in sent if pair[0] != "authorization"]
            sent.append(("authorization", f"Basic {self.address.basic_auth}"))
        return await self._session.request(
            method,
            URL(self._url(path, query), encoded=True),
            headers=[*sent, ("accept-encoding", "identity")],
            data=body or None,
            allow_redirects=False,
            proxy=self.address.proxy,
        )

    def _url(self, path: str, query: str) -> str:
        """/v1 stands for the upstream's base. Other paths, such as vLLM's /metrics, lie beside it."""
        under_base = path.startswith(("/v1/", "/messages", "/responses")) or path in (
            "/v1",
            "/chat/completions",
            "/models",
        )
        url = self.address.url(path.removeprefix("/v1") if under_base else path, at_root=not under_base)
        return f"{url}{'&' if self.address.query else '?'}{query}" if query else url


def end_to_end(headers: Iterable[tuple[bytes, bytes]], without: frozenset[bytes] = frozenset()) -> Headers:
    """The headers that are meant for the other end, and not for this connection."""
    lowered = [(name.lower(), value) for name, value in headers]
    named = {token.strip().lower() for name, value in lowered if name == b"connection" for token in value.split(b",")}
    return [pair for pair in lowered if pair[0] not in _OF_ONE_HOP and pair[0] not in named and pair[0] not in without]
