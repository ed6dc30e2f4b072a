"""The ASGI app: rewrite the history in a request to a model, and pass everything else through."""

import asyncio
import json
import operator
from collections.abc import Coroutine
from functools import partial
from typing import Any

import aiohttp
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Mount
from starlette.types import Receive, Scope, Send

from pactgraph.base.json_text import STORED_DEPTH, parse_json
from pactgraph.compaction.apis import Api
from pactgraph.compaction.rewrite import RewriteRule
from pactgraph.compaction.transcript import NotUnderstood
from pactgraph.models.prices.table import HostedModel
from pactgraph.proxy.exchange import Exchange
from pactgraph.proxy.journal import RequestJournal
from pactgraph.proxy.routes import HttpError, api_of, route_of
from pactgraph.proxy.upstream import Upstream, end_to_end

_INVALID = (400, 422)
_OFF_THE_LOOP = 2**20
"""A body of more bytes than this is worked on in a thread, so that other callers' streams keep flowing."""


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
        except HttpError as refusal:
            exchange.failure = str(refusal)
            # Once a reply has begun, leaving it unfinished breaks the connection, which is how the client knows.
            if not exchange.status:
                exchange.status = refusal.status
                await JSONResponse(refusal.body(api_of(exchange.path, request.headers)), refusal.status)(
                    scope, receive, send
                )
        self.journal.write(exchange, request.headers)

    async def _answer(self, request: Request, exchange: Exchange, send: Send) -> None:
        if not request.scope["raw_path"].startswith(b"/"):
            raise HttpError(400, "invalid_path", "The request's path must start with a slash.")
        if request.headers.get("upgrade", "").lower() == "websocket":
            # On this status, Codex goes over to HTTP.
            raise HttpError(426, "upgrade_required", "The proxy does not forward WebSockets. Use HTTP.")
        body = original = await self._read(request)
        if request.method == "POST" and (route := route_of(exchange.path)):
            exchange.only_counts = route.only_counts
            if request.headers.get("content-encoding", "identity") != "identity":
                exchange.model, exchange.unchanged = HostedModel(""), "the body is compressed"
            else:
                body = await self._prepare_in_turn(body, route.api, exchange)
        await _until_disconnect(request.receive, self._relay(request, body, original, exchange, send))
        await send({"type": "http.response.body"})

    async def _read(self, request: Request) -> bytes:
        limit = f"{self.max_body / 2**20:g} MB"
        too_large = HttpError(413, "request_too_large", f"The body is over the proxy's limit of {limit} (--max-body).")
        if int(request.headers.get("content-length") or 0) > self.max_body:
            raise too_large
        chunks, size = [], 0
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > self.max_body:
                raise too_large
        return b"".join(chunks)

    async def _prepare_in_turn(self, body: bytes, api: Api, exchange: Exchange) -> bytes:
        if len(body) > _OFF_THE_LOOP:
            return await asyncio.to_thread(self._prepare, body, api, exchange)
        # One for each pass of the event loop. A burst done in one pass would stall streams and time connections out.
        async with self._preparing:
            await asyncio.sleep(0)
            return self._prepare(body, api, exchange)

    def _prepare(self, body: bytes, api: Api, exchange: Exchange) -> bytes:
        """The body to send. It is the caller's own bytes unless the history changes."""
        try:
            parsed = parse_json(body, max_depth=STORED_DEPTH)
        except ValueError as error:
            where = f": {error}" if isinstance(error, json.JSONDecodeError) else ""
            raise HttpError(400, "invalid_json", f"The body is not valid JSON{where}.") from None
        fields = parsed if isinstance(parsed, dict) else {}
        name = name[:200].encode("utf-8", "replace").decode() if isinstance(name := fields.get("model"), str) else ""
        exchange.model = HostedModel(name, url=self.upstream.address.base)
        try:
            sent, rewritten = api.rewrite(fields, api.rule_for(self.rule, self.journal.prices, exchange.model, fields))
            given = fields[api.key]
            same = isinstance(given, str) or (len(given) == len(sent) and all(map(operator.is_, given, sent)))
            if not (same or self.journal.measure_only):
                body = _encoded({**fields, api.key: sent})
            exchange.rewritten = rewritten
        except NotUnderstood as error:
            exchange.unchanged = str(error)
        except Exception as error:
            # A lost saving is better than a lost turn. Only the class is named, as the text may quote the history.
            exchange.unchanged = f"the rewrite failed with {type(error).__name__}"
        return body

    async def _relay(self, request: Request, body: bytes, original: bytes, exchange: Exchange, send: Send) -> None:
        path, query = (request.scope[key].decode("latin-1") for key in ("raw_path", "query_string"))
        ask = partial(self.upstream.send, request.method, path, query, request.headers.raw)
        reply = None
        try:
            reply = await ask(body)
            if reply.status in _INVALID and body is not original:
                exchange.rewritten = None
                exchange.unchanged = (
                    f"the upstream refused the rewritten request with {reply.status}, so the original was sent"
                )
                reply.release()
                reply = await ask(original)
            headers = end_to_end(reply.raw_headers)
            await send({"type": "http.response.start", "status": reply.status, "headers": headers})
            exchange.status = reply.status
            async for chunk in reply.content.iter_any():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
                exchange.saw(chunk)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            refusal = self._failure(error, begun=bool(exchange.status))
            if (
                reply
                and exchange.status
                and reply.content_type == "text/event-stream"
                and "content-length" not in reply.headers
            ):
                event = refusal.event(api_of(exchange.path, request.headers))
                await send({"type": "http.response.body", "body": event, "more_body": True})
            raise refusal from None
        finally:
            # If the reply is still coming this closes the connection, which tells the server to stop generating.
            if reply:
                reply.release()

    def _failure(self, error: Exception, *, begun: bool) -> HttpError:
        name = f"The upstream {self.upstream.address.base}"
        if isinstance(error, aiohttp.SocketTimeoutError):
            return HttpError(
                504, "upstream_timeout", f"{name} sent nothing for {self.upstream.timeout:g} s (--timeout)."
            )
        # Not the error's text, which may quote the URL's query.
        cause = type(getattr(error, "os_error", error)).__name__
        what = "broke off its reply" if begun else "could not be reached, or gave no valid reply"
        return HttpError(502, "upstream_error", f"{name} {what} ({cause}).")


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
