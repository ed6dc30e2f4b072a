"""Recognise keys, tokens and passwords: by the name that they are given under, or by their form.

Every search is linear in its text, which may be a whole response that an exception quotes.
"""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

MASK = "***"

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET = re.compile(
    r"(?:^| )(?:\w*(?:password|passwd|passphrase|secret|token|(?:api|access|auth|account|private|secret)key)"
    r"|keys?|(?<= )(?:pass|pwd|pat|dsn)|pwd|sig|signature|auth|authorization|credentials?|cookie|jwt|bearer|appid)$"
)
_HARMLESS = re.compile(
    r"(?:cache|sort|primary|foreign|partition|public) keys?$|(?:eos|bos|pad|stop|page) token$|^require auth$"
)
_EVERYDAY = {"key", "keys", "token", "auth", "sig", "signature", "pwd"}
"""Errors use these alone for much else, as in `unknown key: colour`."""

_NAMED = re.compile(
    r"(?<![\w-])(?P<name>[\w-]{1,80}+)"
    r"""(?P<joint>\\*+["']?[ \t]*+[:=](?![=:/])[ \t]*+|["'], (?=b?["'])|[ \t](?=[^\s-]))"""
    r"""(?P<quote>\[?b?\\*+["'])?"""
)
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token|apikey|key|bot) +(?=\S)")
_BARE = re.compile(r"""[^\s"'&<>]*[^\s"'&<>,;.)\]}\\]""")
_QUOTED = {quote: re.compile(rf"(?:[^\\{quote}\n]|\\.)++") for quote in "\"'"}
_LINE = re.compile(r"""[^\n"']++""")
_KEY_LIKE = re.compile(r"(?=[\w+/=.~-]{0,64}\d)[\w+/=.~-]{12}|[\w+/=.~-]{24}", re.ASCII)
_NO_SHORT_WORD = re.compile(r"[^\s\d]{0,5}\d|\S{6}")

_USERINFO = re.compile(r"""(?<=://)(?:[^/\s"]+|[^/\s:"@\[]++:(?!\d+[/?])[^\s"@]{1,200})@""")
_BEARER = re.compile(r"(?i:(?<=\bbearer )|(?<=\bbearer%20))(?![a-z]{1,14}\b(?![.-]\w))[\w+/=.~-]{6,}", re.ASCII)
_KNOWN_FORMS = re.compile(
    r"\bsk-[\w*.-]{5,}[\w*]"  # servers echo one half masked
    r"|\b(?:(?:hf|gsk|gh[pousr]|[sr]k_live|[sr]k_test)_[A-Za-z0-9]{20}|(?:github_pat_|xox[abp]-|AIza|(?:glpat|tvly|xai|pplx)-)[\w-]{20})[\w-]*"
    r"|\bAKIA[A-Z0-9]{16}\b|\beyJ[\w-]{10,200}+\.[\w.-]{20,}"
    r"|(?<=header value b')[^'\n]{12,500}"  # httpx, of a key that ends in a line break
    r"|(?<=:)[^\s:@/]{1,200}+(?=@tcp\()"  # Go's MySQL driver
    r"|(?<=/bot)\d{6,12}:[\w-]{30,}"  # Telegram
    r"|(?:(?<=hooks\.slack\.com/services/)|(?<=/api/webhooks/))[\w/-]{20,}"  # Slack, Discord
    r"|(?<=PRIVATE KEY-----)(?=[\s\\]{0,4}[A-Za-z0-9+/]{16})(?:[\s\\]*+[A-Za-z0-9+/=]++)++",
    re.ASCII,
)
_OTHER_PLACES = re.compile(
    r"(?i)(?:<(?P<element>[\w:-]{1,40}+)>(?=[^<>]{1,500}+</)"
    r"|%(?:3F|26)(?P<encoded>[\w-]{1,40}+)%3D"
    r"|;[ ]?(?P<setting>pwd)="
    r"|\b(?P<phrase>api key|access token)(?:(?: [a-z]{1,12}+){1,2}: | (?=[\w-]{16}))(?=[\w-]{0,64}\d)"
    r"|\bmysql\w{0,8}\b[^\n]{0,200}? (?-i:-p)"
    r"""|\bcurl\b[^\n]{0,200}?(?<![\w-])(?:-u|--user)[ =,"']{1,4}+[^\s:"']{1,80}+:)"""
    r"""(?P<value>(?(element)[^<]++|(?:(?!%26)[^\s;&"'])*[^\s;&"'%.,]))"""
)
"""An XML element, a query inside a query, a connection string, a sentence about a key, and a command's flag."""
_QUERY_VALUE = re.compile(r"(?<=[?&])([^=&?#\s]*+)=((?:[^&\s,]|,(?![\w-]{1,20}=))++)")
"""A value ends where a team's spec goes on, as in `,turns=2`."""


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    """Whether a variable, field, header or flag of this name holds one: `X-Api-Key` does, and `max_tokens` does not."""
    words = " ".join(_WORDS.findall(name)).lower()
    return bool(_SECRET.search(words)) and not _HARMLESS.search(words)


def is_secret(name: str, value: str) -> bool:
    """For a field of anyone's data, where `key` is as likely to be a word to look up."""
    return is_secret_name(name) and (name.lower() not in _EVERYDAY or bool(_KEY_LIKE.match(value)))


def environment_secrets() -> dict[str, str]:
    """By name. A short value is a placeholder, and too likely to be an ordinary word."""
    found = {}
    for name, value in os.environ.items():
        # As in AWS_BEARER_TOKEN_BEDROCK and OPENAI_API_KEY_EU.
        inside = re.search(r"(?i)(?:API_KEY|ACCESS_KEY|SECRET|BEARER_TOKEN)_(?!.*(?:FILE|PATH|DIR|URL|NAME)$)", name)
        if len(value := value.strip()) >= 8 and name != "PWD" and (inside or is_secret_name(name)):
            found[name] = value
    return found


def secrets_in(value: Any, under_secret_name: bool = False) -> Iterator[str]:
    """The texts that JSON data holds under a secret's name, at any depth, and whatever it holds as a header."""
    if isinstance(value, dict):
        for name, held in value.items():
            yield from secrets_in(held, under_secret_name or is_secret_name(str(name)) or "header" in str(name).lower())
    elif isinstance(value, list | tuple):
        for held in value:
            yield from secrets_in(held, under_secret_name)
    elif under_secret_name and isinstance(value, str) and value:
        yield value


def secrets_in_flags(words: list[str] | tuple[str, ...]) -> Iterator[str]:
    """The values of a command's flags that have a secret's name. A flag may take several."""
    secret = False
    for word in words:
        if word.startswith("--"):
            flag, _, word = word.partition("=")
            secret = is_secret_name(flag)
        if secret and word and not re.fullmatch(r"-[A-Za-z]{1,3}", word):
            yield word
        elif word:
            secret = False


def masked_url(text: str) -> str:
    """A service's address, or a model's spec with one. Services give the key in a query any name they like."""
    if "://" not in text:
        return text
    return _QUERY_VALUE.sub(
        lambda found: found[0] if "version" in found[1] else f"{found[1]}={MASK}", _USERINFO.sub(f"{MASK}@", text)
    )


def masked(text: str) -> str:
    """Free text, without the secrets that can be told from the text alone."""
    text = _USERINFO.sub(lambda found: found[0] if found[0] == f"{MASK}@" else "", text)
    text = _OTHER_PLACES.sub(_without_value, text)
    pieces, done = [], 0
    for start, end in _named_values(text):
        pieces += [text[done:start], MASK]
        done = end
    return _KNOWN_FORMS.sub(MASK, _BEARER.sub(MASK, "".join([*pieces, text[done:]])))


def _without_value(found: re.Match[str]) -> str:
    name = found["element"] or found["encoded"]
    if (name and not is_secret(name, found["value"])) or found["value"].startswith("$"):
        return found[0]
    return found[0].removesuffix(found["value"]) + MASK


def _named_values(text: str) -> Iterator[tuple[int, int]]:
    """The places of values that follow a secret's name: in a query, a header, JSON, a `repr` or a command."""
    at = 0
    while named := _NAMED.search(text, at):
        name, joint, quote, at = named["name"].lower(), named["joint"].strip("\\\"' \t"), named["quote"], named.end()
        before = text[max(0, named.start() - 2) : named.start()]
        is_flag, is_pair = name.startswith("--"), before.endswith(("('", '("', "b'"))
        if not ({"": is_flag, ",": is_flag or is_pair}.get(joint, True) and is_secret_name(named["name"])):
            at = named.end("name")
            continue
        at = scheme.end() if (scheme := _SCHEME.match(text, at)) else at
        if name in _EVERYDAY and not before.endswith(("?", "&")):
            likely = bool(_KEY_LIKE.match(text, at))
        else:
            # Prose may follow a colon or a flag, as in `password: not set`.
            likely = bool(quote or scheme or joint == "=" or _NO_SHORT_WORD.match(text, at))
        whole_line = name.endswith("cookie") or (quote or "").endswith(('\\"', "\\'"))
        pattern = _LINE if whole_line else _QUOTED[quote[-1]] if quote else _BARE
        if likely and (value := pattern.match(text, at)):
            found = value[0].rstrip("\\")
            if found and not (found.startswith("$") and found[1:] in os.environ):
                yield at, at + len(found)
            at = value.end()
