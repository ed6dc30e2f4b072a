"""The ASGI app: rewrite the history in chat completions, and pass everything else through."""

import asyncio
import json
import operator
from collections.abc import Coroutine
from typing import Any

import aiohttp
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Mount
from starlette.types import Receive, Scope, Send

from pactgraph.base.json_text import STORED_DEPTH, parse_json
from pactgraph.compaction.rewrite import RewriteRule
from pactgraph.compaction.transcript import NotUnderstood
from pactgraph.proxy.journal import Exchange, RequestJournal
from pactgraph.proxy.upstream import Upstream, end_to_end

_OFF_THE_LOOP = 2**20
"""A body of more bytes than this is worked on in a thread, so that other callers' streams keep flowing."""


class _HttpError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": code}}


class Proxy:
    def __init__(self, upstream: Upstream, rule: RewriteRule, journal: RequestJournal, max_body: int) -> None:
        self.upstream, self.rule, self.journal, self.max_body = upstream, rule, journal, max_body
        self._preparing = asyncio.Lock()
        self.app = Starlette(routes=[Mount("", self._serve)], lifespan=lambda _: upstream.connected())

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        exchange = Exchange(request.method, scope["path"])
        try:
            await self._answer(request, exchange, send)
        except ClientDisconnect:
            exchange.failure = "the client disconnected"
        except _HttpError as refusal:
            exchange.failure = str(refusal)
            # Once a reply has begun, leaving it unfinished breaks the connection, which is how the client knows.
            if not exchange.status:
                exchange.status = refusal.status
                await JSONResponse(refusal.body, refusal.status)(scope, receive, send)
        self.journal.write(exchange, request.headers)

    async def _answer(self, request: Request, exchange: Exchange, send: Send) -> None:
        if not request.scope["raw_path"].startswith(b"/"):
            raise _HttpError(400, "invalid_path", "The request's path must start with a slash.")
        body = await self._read(request)
        if request.method == "POST" and exchange.path.rstrip("/").endswith("/chat/completions"):
            if request.headers.get("content-encoding", "identity") != "identity":
                exchange.model, exchange.unchanged = "", "the body is compressed"
            else:
                body = await self._prepare_in_turn(body, exchange)
        await _until_disconnect(request.receive, self._relay(request, body, exchange, send))
        await send({"type": "http.response.body"})

    async def _read(self, request: Request) -> bytes:
        limit = f"{self.max_body / 2**20:g} MB"
        too_large = _HttpError(413, "request_too_large", f"The body is over the proxy's limit of {limit} (--max-body).")
        if int(request.headers.get("content-length") or 0) > self.max_body:
            raise too_large
        chunks, size = [], 0
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > self.max_body:
                raise too_large
        return b"".join(chunks)

    async def _prepare_in_turn(self, body: bytes, exchange: Exchange) -> bytes:
        if len(body) > _OFF_THE_LOOP:
            return await asyncio.to_thread(self._prepare, body, exchange)
        # One for each pass of the event loop. A burst done in one pass would stall streams and time connections out.
        async with self._preparing:
            await asyncio.sleep(0)
            return self._prepare(body, exchange)

    def _prepare(self, body: bytes, exchange: Exchange) -> bytes:
        """The body to send. It is the caller's own bytes unless the history changes."""
        try:
            fields = parse_json(body, max_depth=STORED_DEPTH)
        except ValueError as error:
            where = f": {error}" if isinstance(error, json.JSONDecodeError) else ""
            raise _HttpError(400, "invalid_json", f"The body is not valid JSON{where}.") from None
        model, messages = (fields.get("model"), fields.get("messages")) if isinstance(fields, dict) else (None, None)
        exchange.model = model[:200].encode("utf-8", "replace").decode() if isinstance(model, str) else ""
        try:
            if not (isinstance(messages, list) and messages):
                raise NotUnderstood("the request has no list of messages")
            rewritten = self.rule.apply(messages)
            same = len(messages) == len(rewritten.messages) and all(map(operator.is_, messages, rewritten.messages))
            if not (same or self.journal.measure_only):
                fields["messages"] = rewritten.messages
                body = _encoded(fields)
            exchange.rewritten = rewritten
        except NotUnderstood as error:
            exchange.unchanged = str(error)
        except Exception as error:
            # A lost saving is better than a lost turn. Only the class is named, as the text may quote the history.
            exchange.unchanged = f"the rewrite failed with {type(error).__name__}"
        return body

    async def _relay(self, request: Request, body: bytes, exchange: Exchange, send: Send) -> None:
        path, query = (request.scope[key].decode("latin-1") for key in ("raw_path", "query_string"))
        reply = None
        try:
            reply = await self.upstream.send(request.method, path, query, request.headers.raw, body)
            headers = end_to_end(reply.raw_headers)
            await send({"type": "http.response.start", "status": reply.status, "headers": headers})
            exchange.status = reply.status
            async for chunk in reply.content.iter_any():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
                exchange.saw(chunk)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            refusal = self._failure(error, begun=reply is not None)
            if reply and reply.content_type == "text/event-stream" and "content-length" not in reply.headers:
                event = f"\n\ndata: {json.dumps(refusal.body)}\n\n".encode()
                await send({"type": "http.response.body", "body": event, "more_body": True})
            raise refusal from None
        finally:
            # If the reply is still coming this closes the connection, which tells the server to stop generating.
            if reply:
                reply.release()

    def _failure(self, error: Exception, *, begun: bool) -> _HttpError:
        name = f"The upstream {self.upstream.address.base}"
        if isinstance(error, aiohttp.SocketTimeoutError):
            return _HttpError(
                504, "upstream_timeout", f"{name} sent nothing for {self.upstream.timeout:g} s (--timeout)."
            )
        # Not the error's text, which may quote the URL's query.
        cause = type(getattr(error, "os_error", error)).__name__
        what = "broke off its reply" if begun else "could not be reached, or gave no valid reply"
        return _HttpError(502, "upstream_error", f"{name} {what} ({cause}).")


def _encoded(fields: dict[str, Any]) -> bytes:
    try:
        return json.dumps(fields, separators=(",", ":"), allow_nan=False, check_circular=False).encode()
    except ValueError:
        raise NotUnderstood("the request has a number that is not finite") from None


async def _until_disconnect(receive: Receive, work: Coroutine[Any, Any, None]) -> None:
    """The body has been read, so the only thing left to receive is the client's going."""
    task, gone = asyncio.create_task(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait((task, gone), return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        task.result()
    finally:
        task.cancel()
        gone.cancel()
