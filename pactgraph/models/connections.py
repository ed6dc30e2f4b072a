"""http.client behind httpx's types, for sync calls. httpx's own stack takes a quarter of a turn's CPU, and its pool
does work quadratic in its connections on every request."""

import http.client
import selectors
import ssl
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import httpx

_Idle = list[http.client.HTTPConnection]
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Connections(httpx.BaseTransport):
    """The direct connections of this process: for each server, a stack of the idle ones. Threads share it."""

    def __init__(self, ssl_context: Callable[[], ssl.SSLContext]) -> None:
        self._ssl_context = ssl_context
        self._idle: defaultdict[tuple[str, bytes], _Idle] = defaultdict(list)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        url, seconds = request.url, request.extensions["timeout"]
        idle = self._idle[url.scheme, url.netloc]
        connection = _still_open(idle) or self._connect(url, seconds["connect"])
        with _closed_on_error(connection, httpx.ReadTimeout, httpx.ReadError):
            connection.sock.settimeout(seconds["read"])
            # A server may refuse a request before it has read all of it, and its answer says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                headers = dict(request.headers.items())
                connection.request(request.method, url.raw_path.decode(), request.content or None, headers)
            answer = connection.getresponse()
        fields = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in answer.msg.raw_items()]
        return httpx.Response(answer.status, headers=fields, stream=_Body(answer, connection, idle))

    def _connect(self, url: httpx.URL, seconds: float) -> http.client.HTTPConnection:
        netloc = url.netloc.decode()
        if url.scheme == "https":
            connection: http.client.HTTPConnection = http.client.HTTPSConnection(
                netloc, timeout=seconds, context=self._ssl_context()
            )
        else:
            connection = http.client.HTTPConnection(netloc, timeout=seconds)
        with _closed_on_error(connection, httpx.ConnectTimeout, httpx.ConnectError):
            connection.connect()
        return connection


class _Body(httpx.SyncByteStream):
    def __init__(self, answer: http.client.HTTPResponse, connection: http.client.HTTPConnection, idle: _Idle) -> None:
        self._answer, self._connection, self._idle = answer, connection, idle
        self._whole = False

    def __iter__(self) -> Iterator[bytes]:
        with _closed_on_error(self._connection, httpx.ReadTimeout, httpx.ReadError):
            while data := self._answer.read1(2**16):
                yield data
            if self._answer.length:
                raise http.client.IncompleteRead(b"", self._answer.length)
        self._whole = True

    def close(self) -> None:
        self._answer.close()
        # A connection with a reply still coming is closed, which tells the server to stop generating.
        if self._whole and self._connection.sock:
            self._idle.append(self._connection)
        else:
            self._connection.close()


def _still_open(idle: _Idle) -> http.client.HTTPConnection | None:
    with suppress(IndexError), _Selector() as selector:
        while connection := idle.pop():
            # An idle connection has something to read only if the server has closed it.
            selector.register(connection.sock, selectors.EVENT_READ)
            if not selector.select(0):
                return connection
            selector.unregister(connection.sock)
            connection.close()
    return None


@contextmanager
def _closed_on_error(
    connection: http.client.HTTPConnection, timeout: type[httpx.TransportError], failure: type[httpx.TransportError]
) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        connection.close()
        if isinstance(error, OSError | http.client.HTTPException):
            raise (timeout if isinstance(error, TimeoutError) else failure)(str(error)) from None
        raise
