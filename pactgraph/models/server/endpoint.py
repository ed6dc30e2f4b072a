"""Requests to one server: the only layer that retries, and a sentence for each way that a request fails.

Retries are written here because whether to retry depends on the body of a refusal, and on whether the lost reply may
have been paid for. httpx2 retries only connecting.
"""

import functools
import json
import logging
import random
import socket
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2

from pactgraph.base.effects import Effects, sleep
from pactgraph.base.json_text import parse_json
from pactgraph.base.text import redacted
from pactgraph.errors import InputError, ModelError
from pactgraph.models.refusal import Refusal, root_cause
from pactgraph.models.server.address import Address
from pactgraph.models.server.backlog import Backlog, Patience, backlog_of
from pactgraph.models.server.transport import send

logger = logging.getLogger("pactgraph")

FIRST_BACKOFF = 0.5
LONGEST_WAIT = 60.0
QUICK_TIMEOUT = 10.0
"""Seconds allowed for what involves no generation: connecting, listing models, counting tokens."""

_HUNG_UP = (httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError)
_CONNECTING = (
    (
        ssl.SSLCertVerificationError,
        "It is running, but its certificate is not trusted. Check the host's name, or add the certificate's issuer to "
        "the system's store or to $SSL_CERT_FILE",
    ),
    (ssl.SSLError, "It is running, but the TLS handshake failed. If it serves plain HTTP, write http://"),
    (socket.gaierror, "The host's name was not found. Check the URL and the network"),
    (BaseException, "Check that it is running and that the URL is right"),
)
_parse_url = functools.lru_cache(maxsize=64)(httpx2.URL)


class LostReply(ModelError):
    """A request timed out. The server may have written its reply all the same, and charged for it."""


@dataclass(frozen=True)
class Endpoint:
    address: Address
    key: str = field(repr=False)
    key_variable: str
    timeout: float
    max_retries: int
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """Those in the extra body, which a server that refuses it may quote."""
    resends_lost: bool = True
    """False where the caller must count what a lost reply may have cost before it asks again."""

    @property
    def backlog(self) -> Backlog:
        return backlog_of(self.address.base)

    def chat(self, body: Callable[[], dict[str, Any]]) -> Effects[httpx2.Response]:
        """Send a chat request, again if its failure may pass. Returns the last response, whatever its status."""
        retries = 0
        spent: set[str] = set()
        while True:
            wait = min(FIRST_BACKOFF * 2**retries, LONGEST_WAIT / 2) * random.uniform(0.75, 1.25)
            try:
                response = yield from self._send_in_turn(body)
            except httpx2.HTTPError as error:
                if isinstance(error, httpx2.ReadTimeout) and not self.resends_lost:
                    raise LostReply(str(self.broken(error))) from None
                # Each kind only once: the server may have generated, and charged for, the reply that was lost.
                if isinstance(error, httpx2.TimeoutException):
                    cause = "timed out"
                elif isinstance(error, _HUNG_UP):
                    cause, wait = "closed the connection", 0.0  # most often one that idled in the pool
                else:
                    raise self.broken(error) from None
                if cause in spent or retries >= self.max_retries or isinstance(error, httpx2.PoolTimeout):
                    raise self.broken(error) from None
                spent.add(cause)
            else:
                if retries >= self.max_retries or not _may_pass(response):
                    return response
                cause, asked = f"answered HTTP {response.status_code}", _retry_after(response)
                if asked > LONGEST_WAIT:
                    raise ModelError(
                        f"{self._server} {cause} and asks for a wait of {asked:.0f} s "
                        f"({self.quote(Refusal.from_response(response).message)}). Try again after that."
                    )
                wait = max(wait, asked)
            retries += 1
            logger.warning("%s %s; retry %d of %d in %.1f s.", self._server, cause, retries, self.max_retries, wait)
            yield from sleep(wait)

    def _send_in_turn(self, body: Callable[[], dict[str, Any]]) -> Effects[httpx2.Response]:
        backlog, answered = self.backlog, False
        slot = yield from backlog.enter(self.timeout)
        try:
            request = self._request(
                self.address.url("/chat/completions"), body(), Patience.start(self.timeout, backlog)
            )
            response = yield from send(request, self.address.proxy, stream=True, slot=slot)
            answered = response.is_success
            return response
        except httpx2.ReadTimeout:
            backlog.timed_out()
            raise
        finally:
            backlog.leave(slot, answered=answered)

    def ask(self, path: str, body: Any = None, *, at_root: bool = False) -> Effects[dict[str, Any] | None]:
        """One try at a side question. Empty if the server cannot answer it; None if it may be able to later."""
        try:
            request = self._request(self.address.url(path, at_root=at_root), body, min(self.timeout, QUICK_TIMEOUT))
            response = yield from send(request, self.address.proxy)
            if response.status_code in (429, 502, 503, 504):
                return None
            data = parse_json(response.content) if response.is_success else {}
        except httpx2.HTTPError:
            return None
        except ValueError:
            return {}
        return data if isinstance(data, dict) else {}

    def refused(self, response: httpx2.Response, refusal: Refusal, model: str) -> Effects[ModelError]:
        """The error for a refusal that no change to the request can fix."""
        status = response.status_code
        said = f"HTTP {status}: {self.quote(refusal.message or response.reason_phrase)}"
        if status == 404 or refusal.is_unknown_model():
            listed = ((yield from self.ask("/models")) or {}).get("data")
            served = [str(m.get("id")) for m in listed if isinstance(m, dict)] if isinstance(listed, list) else []
            if served and model not in served:
                names = ", ".join(served[:10]) + (f" and {len(served) - 10} more" if served[10:] else "")
                return ModelError(f"{self._server} has no model '{model}'. It serves: {self.quote(names, 600)}.")
            if refusal.is_unknown_model():
                return ModelError(f"{self._server} has no model '{model}' ({said}). Check the model's name.")
        if status in (401, 403):
            if self.key or self.address.basic_auth:
                what, advice = "refused the credentials", f"Check the API key (${self.key_variable}) and its rights"
            else:
                what, advice = "wants an API key", f"Set ${self.key_variable}"
        elif status in (404, 405):
            what, advice = "has no chat API there", "Check the base URL, which usually ends in /v1"
        elif status == 429:
            what, advice = "is limiting requests", "Wait, run fewer calls at once, or check the account's quota"
        elif status >= 500 or status == 408:
            what, advice = "failed", "Try again later, or see the server's log"
        elif status < 400:
            target = response.headers.get("location", "another address").partition("?")[0]
            what, advice = f"redirects to {self.quote(target)}", "Use that server's base URL"
        else:
            what, advice = "refused the request", "Check the model's settings and any extra body"
        return ModelError(f"{self._server} {what} ({said}). {advice}.")

    def broken(self, error: BaseException) -> ModelError:
        """The error for a request that got no whole answer."""
        cause = self.quote(str(error) or type(error).__name__)
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            route, root = " through the proxy" if self.address.proxy else "", root_cause(error)
            advice = next(advice for kind, advice in _CONNECTING if isinstance(root, kind))
            return ModelError(f"Cannot connect to the server at {self.address.base}{route} ({cause}). {advice}.")
        if isinstance(error, httpx2.TimeoutException):
            return ModelError(
                f"{self._server} timed out: it sent nothing for {self.timeout:g} s. "
                "Lower the token cap, or raise the timeout ($PACTGRAPH_TIMEOUT, in seconds)."
            )
        return self.interrupted(cause)

    def interrupted(self, cause: str) -> ModelError:
        return ModelError(f"{self._server} broke off its reply ({self.quote(cause)}). Try again, or see its log.")

    def garbled(self, sent: str) -> ModelError:
        return ModelError(
            f"{self._server} did not answer with a chat completion in JSON (it sent: {self.quote(sent) or 'nothing'}). "
            "Check that the base URL is that of an OpenAI-compatible API; it usually ends in /v1."
        )

    def quote(self, text: str, limit: int = 300) -> str:
        """A server's words made fit for a message: no secrets or control characters, and one short line."""
        text = redacted(text, self.key, *self.address.secrets, *self.secrets)[: limit * 4]
        text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
        return text.rstrip(".") if len(text) <= limit else f"{text[:limit]}…"

    @property
    def _server(self) -> str:
        return f"The server at {self.address.base}"

    def _request(self, url: str, body: Any, timeout: float) -> httpx2.Request:
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "pactgraph"}
        if self.address.basic_auth or self.key:
            basic = self.address.basic_auth
            headers["Authorization"] = f"Basic {basic}" if basic else f"Bearer {self.key}"
        try:
            content = None if body is None else json.dumps(body, separators=(",", ":"), allow_nan=False).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"The request cannot be written as JSON ({error}). Check the extra body.") from None
        timeouts = {"connect": min(timeout, QUICK_TIMEOUT), "read": timeout, "write": float(timeout)}
        method = "GET" if body is None else "POST"
        return httpx2.Request(
            method, _parse_url(url), headers=headers, content=content, extensions={"timeout": timeouts}
        )


def _may_pass(response: httpx2.Response) -> bool:
    if response.status_code not in (408, 429) and response.status_code < 500:
        return False
    # Some servers report a prompt over the context as a 500, and OpenAI an empty account as a 429.
    refusal = Refusal.from_response(response)
    lasting = refusal.overflow() or "insufficient_quota" in refusal.codes or "is not supported" in refusal.message
    return not lasting


def _retry_after(response: httpx2.Response) -> float:
    value = response.headers.get("retry-after", "0")
    try:
        return max(0.0, float(value))
    except ValueError:
        try:
            return parsedate_to_datetime(value).timestamp() - time.time()
        except (ValueError, OverflowError):
            return 0.0
