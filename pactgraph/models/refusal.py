"""What a server means when it refuses a request. There is no standard, so this reads the common servers' words."""

import json
import re
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import httpx2

from pactgraph.base.json_text import parse_json

_CAP = r"max_(?:completion_|new_|output_)?tokens"

_OUTPUT_LIMIT = (
    r"supports at most (\d+) completion tokens",
    rf"{_CAP}=\d+ cannot be greater than [a-z_=]+(\d+)",
    rf"{_CAP}: \d+ > (\d+)",
    rf"range of {_CAP} (?:is|should be) \[1, (\d+)\]",
    rf"{_CAP}\W* (?:must|should) be (?:less than or equal to|at most|<=) \W?(\d+)(?!\d|\. Given: \d+ .inputs)",
)
_CONTEXT = (
    r"context (?:length|size|window)(?: is| of)?(?: only)? \(?(\d+)",
    r"n_ctx\W{1,4}(\d+)",
    r"tokens allowed \(?(\d+)",
    r"maximum prompt length is (\d+)",
    r"model with (\d+) maximum",
    r"(?:model token limit:|while limit is) (\d+)",
    r"input length should be \[1, (\d+)",
    r"maximum model length of (\d+)",
    r"(?:configured|exceeds the) limit of (\d+)",
    r"tokens > (\d+) maximum",
    r"context limit: \d+ \+ \d+ > (\d+)",
    r"must be <= (\d+)\. Given",
)
_PROMPT = (
    r"(?:has|contains|passed)(?: at least)? (\d+) input tokens",
    r"resulted in (\d+) tokens",
    r"n_prompt_tokens\W{1,4}(\d+)",
    r"(?:input token count|n_keep|keep the first|Current length is)\W{1,3}(\d+)",
    r"(?:[Pp]rompt|request) contains (\d+) tokens",
    r"(?:request|input|prompt) \((?:length )?(\d+)",
    r"too long: (\d+) tokens",
    r"context limit: (\d+) \+",
    r"Given: (\d+) .inputs",
    r"(\d+) tokens from the input",
)
_TOTAL_AND_CAP = re.compile(r"requested (?:about )?(\d+) tokens \(.*?(\d+) (?:in|for) the (?:completion|output)")
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|(?:maximum|model's) context (?:length|window)|maximum model length"
    r"|(?:exceed|longer than|greater than).{0,40}context|(?:prompt|input) is too (?:long|large)|.inputs. tokens \+"
    r"|context (?:size|window|length)\W(?:has been |was )?exceed|maximum (?:prompt length|number of tokens allowed)"
    r"|(?:model|input) token limit|prompt exceeds max|range of input length|reduce the length of the messages"
    r"|too many tokens:|too many total text bytes|request_too_large|context (?:the )?overflow|n_keep\b.{0,20}>= n_ctx"
    r"|string_above_max_length|(?:input|prompt) token(?:s| count).{0,20} exceeds? the (?:configured )?limit"
    # Ollama, once it has dropped the question from a long tool loop.
    r"|no user query found in messages",
    re.IGNORECASE,
)
_UNSUPPORTED = re.compile(
    r"unsupported|not support|n't support|unrecogni[sz]ed|unknown|unexpected|unavailable|extra.(?:inputs|forbidden)"
    r"|not permitted|(?:is|are) not allowed(?! in string)|same time|both|must be (?:one of|'text')"
    r"|deprecated|only the default",
    re.IGNORECASE,
)
_ALSO_CALLED = {"response_format": "json_schema", "structured_outputs": "structured.output|regex|grammar"}
_ALSO_CALLED["reasoning_effort"] = "reasoning|thinking"
_WORDS_READ = 4000
"""Characters. A server may echo the whole prompt after its complaint."""


@dataclass(frozen=True)
class Overflow:
    """A request was too large for the context. A size is None where the server did not give it."""

    context: int | None
    prompt: int | None
    exact: bool
    """False where `prompt` is only a lower bound, as vLLM stops counting once it is over."""
    blames_cap: bool
    characters: int | None = None
    """The prompt's length, where it was too long even to tokenize."""


@dataclass(frozen=True)
class Refusal:
    status: int
    message: str
    """The server's own words. They may echo a key."""
    param: str = ""
    codes: str = ""

    @classmethod
    def from_response(cls, response: httpx2.Response) -> "Refusal":
        try:
            return cls.from_json(response.status_code, parse_json(response.content))
        except ValueError:
            text = response.text.strip()
        if text.startswith("<"):
            title = re.search(r"<title>([^<]*)", text, re.IGNORECASE)
            text = f"a web page titled '{title[1].strip()}'" if title else "a web page"
        return cls(response.status_code, text)

    @classmethod
    def from_json(cls, status: int, data: Any) -> "Refusal":
        if isinstance(data, list) and data:
            data = data[0]
        while isinstance(data, dict):
            inner = data.get("error") or data.get("message") or data.get("detail")
            if not isinstance(inner, dict):
                break
            data = inner
        if not isinstance(data, dict):
            return cls(status, data if isinstance(data, str) else json.dumps(data))
        message = data.get("message") or data.get("error") or data.get("detail") or json.dumps(data)
        if isinstance(message, list):
            # FastAPI's validation errors. Their `input` echoes the request, and would seem to name every parameter.
            message = "; ".join(f"{e.get('loc')}: {e.get('msg')}" if isinstance(e, dict) else str(e) for e in message)
        codes = " ".join(f"{key}={data[key]}" for key in ("code", "type", "n_ctx", "n_prompt_tokens") if key in data)
        return cls(status, str(message), str(data.get("param") or ""), codes)

    def output_limit(self) -> int | None:
        """The largest cap that the model takes, if the request was refused for a larger one."""
        return _number(_OUTPUT_LIMIT, self.message[:_WORDS_READ])

    def overflow(self) -> Overflow | None:
        text = f"{self.message[:_WORDS_READ]} {self.codes[:200]}"
        if re.search(r"max_tokens must be at least 1, got (?:0|-)", text):
            # No such cap is ever sent: vLLM lowered it to the room left by a prompt that fills the context exactly.
            return Overflow(context=None, prompt=None, exact=False, blames_cap=False)
        if self.status == 429 or not (self.status == 413 or _OVERFLOW.search(text)):
            return None
        sizes = _TOTAL_AND_CAP.search(text)
        prompt = int(sizes[1]) - int(sizes[2]) if sizes else _number(_PROMPT, text)
        return Overflow(
            context=_number(_CONTEXT, text),
            prompt=prompt,
            exact=prompt is not None and not re.search(r"at least \d|You passed", text),
            blames_cap=bool(sizes or re.search(rf"{_CAP}|\d+ output tokens|the completion", f"{text} {self.param}")),
            characters=_number((r"contains (\d+) characters",), text),
        )

    def blamed(self, names: Iterable[str]) -> str | None:
        """Which of these parameters it complains about: the first named, as the next is often the one advised."""
        text = f"{self.param} {self.message}"
        found = {name: re.search(rf"\b(?:{name}|{_ALSO_CALLED.get(name, name)})\b", text, re.I) for name in names}
        places = {name: (match.start(), match[0] != name) for name, match in found.items() if match}
        return min(places, key=places.__getitem__, default=None)

    def is_unsupported(self) -> bool:
        """Whether the complaint is about a parameter as such, and not about this value of it."""
        return bool(_UNSUPPORTED.search(f"{self.message} {self.codes}"))

    def wants_responses_api(self) -> bool:
        return self.status in (400, 404) and bool(re.search(r"v1/responses|Responses API", self.message))

    def wants_reasoning_back(self) -> bool:
        """DeepSeek wants the field on each of its earlier messages, once a request has tools."""
        return "reasoning_content" in self.message and bool(re.search(r"passed back|missing", self.message, re.I))

    def is_unknown_model(self) -> bool:
        words = r"model_not_found|(?:invalid|unknown|no such|not a valid) model|model\b.*\bnot (?:exist|found)"
        text = f"{self.message[:_WORDS_READ]} {self.codes}"
        return self.status in (400, 404, 422) and bool(re.search(words, text, re.I))


def root_cause(error: BaseException) -> BaseException:
    """The deepest error of the system's behind a client's own, which may say no more than "Connection error"."""
    root, seen = error, [error]
    while (cause := seen[-1].__cause__ or seen[-1].__context__) and cause not in seen:
        seen.append(cause)
        if isinstance(cause, OSError) and not isinstance(root, ssl.SSLError):
            root = cause
    return root


def _number(patterns: tuple[str, ...], text: str) -> int | None:
    return next((int(match[1]) for pattern in patterns if (match := re.search(pattern, text))), None)
