"""Which API a request is for, and the proxy's own errors in that API's shape."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from pactgraph.compaction.apis import CHAT, MESSAGES, RESPONSES, Api

_ANTHROPICS_KINDS = {413: "request_too_large", 502: "api_error", 504: "timeout_error"}


class ApiRoute(NamedTuple):
    api: Api
    only_counts: bool = False
    """Whether it counts a request's tokens. It gets the same rewrite, and costs nothing."""


_ROUTES = {
    "/chat/completions": ApiRoute(CHAT),
    "/v1/messages": ApiRoute(MESSAGES),
    "/v1/messages/count_tokens": ApiRoute(MESSAGES, only_counts=True),
    "/responses": ApiRoute(RESPONSES),
    "/responses/input_tokens": ApiRoute(RESPONSES, only_counts=True),
}


def route_of(path: str) -> ApiRoute | None:
    path = path.rstrip("/")
    path = f"/v1{path}" if path.startswith("/messages") else path
    return next((route for ending, route in _ROUTES.items() if path.endswith(ending)), None)


def api_of(path: str, headers: Mapping[str, str]) -> Api:
    """For any route, to shape an error."""
    route = route_of(path)
    return route.api if route else MESSAGES if "anthropic-version" in headers else CHAT


class HttpError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    def body(self, api: Api) -> dict[str, Any]:
        if api is MESSAGES:
            kind = _ANTHROPICS_KINDS.get(self.status, "invalid_request_error")
            return {"type": "error", "error": {"type": kind, "message": str(self)}}
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return {"error": {"message": str(self), "type": kind, "param": None, "code": self.code}}

    def event(self, api: Api) -> bytes:
        """For a stream that has begun. The blank line first ends any event that was cut short."""
        body = self.body(api)
        if api is RESPONSES:
            # The flat fields are the API's own. Its clients raise only for `error`.
            body = {**body["error"], **body, "type": "error"}
        name = "" if api is CHAT else "event: error\n"
        return f"\n\n{name}data: {json.dumps(body)}\n\n".encode()
