"""A server's base URL, with the credentials in it kept apart from the part that may be shown."""

import base64
import ipaddress
import re
import urllib.request
from dataclasses import dataclass, field

import httpx2

from pactgraph.errors import InputError


@dataclass(frozen=True)
class Address:
    base: str
    """The URL without user, password or query: safe to show."""
    host: str
    query: str = field(repr=False)
    basic_auth: str = field(repr=False)
    proxy: str | None = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Address":
        try:
            url = httpx2.URL(text.strip())
            valid = url.scheme in ("http", "https") and _HOST.fullmatch(url.raw_host) and 0 < (url.port or 1) < 65536
        except (httpx2.InvalidURL, ValueError):
            valid = False
        # An '@' after the host is what a password with a bare '/' or '#' in it looks like.
        if not valid or "@" in url.path + url.fragment:
            shown = re.sub(r"(?s)^(\w+://)?.*@", r"\1", text).partition("?")[0]
            raise InputError(f"{shown!r} is not a valid server URL. Write it like http://localhost:8000/v1.")
        path = url.raw_path.decode().partition("?")[0].rstrip("/").removesuffix("/chat/completions") or "/v1"
        basic = base64.b64encode(f"{url.username}:{url.password}".encode()).decode() if url.userinfo else ""
        in_query = [value for name, value in url.params.multi_items() if "version" not in name]
        return cls(
            base=f"{url.scheme}://{url.netloc.decode()}{path}",
            host=url.host,
            query=f"?{url.query.decode()}" if url.query else "",
            basic_auth=basic,
            proxy=_proxy_for(url),
            secrets=(basic, url.password or url.username, *in_query),
        )

    @property
    def is_openai(self) -> bool:
        return f".{self.host}".endswith(".api.openai.com")

    def url(self, path: str, *, at_root: bool = False) -> str:
        """The URL of an API path. vLLM's own paths are `at_root`: beside /v1, not under it."""
        return f"{self.base.removesuffix('/v1') if at_root else self.base}{path}{self.query}"


_HOST = re.compile(rb"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-fA-F:.]*:[0-9a-fA-F:.]*")


def _proxy_for(url: httpx2.URL) -> str | None:
    try:
        local = ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        local = url.host == "localhost"
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if local or not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
