"""A model behind any OpenAI-compatible chat-completions server."""

import hashlib
import logging
import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import httpx
from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import LangSmithParams
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import Field, PrivateAttr, SecretStr, ValidationError

from pactgraph.errors import ContextError, InputError
from pactgraph.models import wire
from pactgraph.models.address import Address
from pactgraph.models.endpoint import Endpoint
from pactgraph.models.engine import Engine
from pactgraph.models.refusal import Overflow, Refusal
from pactgraph.models.transport import Steps, arun, is_event_stream, run
from pactgraph.protocols.form import Form

logger = logging.getLogger("pactgraph")

OPENAI_URL = "https://api.openai.com/v1"

# OpenAI's reasoning models refuse the first spelling, and Ollama ignores the second.
_CAPS = ("max_tokens", "max_completion_tokens")
_CONSTRAINTS = ("response_format", "structured_outputs")
_THINK_TAG = re.compile(r"</?(?:seed:)?think(?:ing)?>|\[/?THINK\]|◁/?think▷|<\|channel\|?>")
_MOST_RESENDS = 16


@dataclass
class Traits:
    """What calls have shown about a server and its model. Threads share it, and no race on it does harm."""

    unsupported: set[str] = field(default_factory=set)
    context: int | None = None
    output_limit: int | None = None
    refuses_spare_cap: bool = False
    """It refuses a cap that the context has no room for, where other servers lower it themselves."""
    thinks: bool = False
    answered_without_thinking: bool = False
    needed_repair: bool = False
    warned_of_lost_thinking: bool = False


@dataclass
class Call:
    """One call on its way to the server."""

    endpoint: Endpoint
    body: dict[str, Any]
    """What the caller asked for, without the cap."""
    added: dict[str, Any]
    """What pactgraph adds, and can do without if the server refuses it."""
    cap: int
    repair: bool
    may_think: bool


class ServerModel(Engine):
    """A model on OpenAI, or on any server with its chat-completions API: vLLM, llama.cpp, Ollama, a gateway."""

    provider: ClassVar[str] = "openai"
    key_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)

    base_url: str | None = Field(default=None, frozen=True)
    """By default $OPENAI_BASE_URL, else OpenAI's. Credentials in it are used, and removed from this field."""
    api_key: SecretStr | None = Field(default=None, repr=False, exclude=True)
    timeout: float = Field(default=300, gt=0, le=1e6)
    """Seconds that the server may stay silent. $PACTGRAPH_TIMEOUT changes the default."""
    max_retries: int = Field(default=2, ge=0, le=100)
    enforce: Literal["auto", "always", "repair", "never"] = "auto"
    """When a form is sent as a constraint. `auto` is on repairs, and on first passes once the model is known not
    to think, because on many servers a constraint switches thinking off."""

    _address: Address | None = PrivateAttr(default=None)
    _traits: Traits = PrivateAttr(default_factory=Traits)

    def __init__(self, model_name: str, base_url: str | None = None, **fields: Any) -> None:
        url = base_url or self._default_url()
        address = Address.parse(str(url)) if url else None
        fields.update(model_name=model_name, base_url=address.base if address else None)
        fields["api_key"] = _find_key(fields.get("api_key"), self.key_variables)
        if fields.get("timeout") is None:
            fields["timeout"] = os.environ.get("PACTGRAPH_TIMEOUT") or 300
        try:
            super().__init__(**fields)
        except ValidationError as error:
            first = error.errors()[0]
            name = ".".join(map(str, first["loc"])).replace("timeout", "timeout (or $PACTGRAPH_TIMEOUT)")
            raise InputError(f"The model's setting {name} is not valid: {first['msg'].lower()}.") from None
        self._address = address
        if address and _is_openai(address) and not self.api_key:
            raise InputError(
                "OpenAI needs an API key. Set $OPENAI_API_KEY, or name another server with --base-url or "
                "$OPENAI_BASE_URL."
            )

    def context_size(self) -> int | None:
        return self._traits.context

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        with run(self._exchange(messages, stop, kwargs, stream=False)) as (call, response):
            return ChatResult(generations=[ChatGeneration(message=self._read(call, response))])

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        async with arun(self._exchange(messages, stop, kwargs, stream=False)) as (call, response):
            return ChatResult(generations=[ChatGeneration(message=self._read(call, response))])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        reader = wire.StreamReader(self.model_name)
        with run(self._exchange(messages, stop, kwargs, stream=True)) as (call, response), _reading(call, reader):
            if is_event_stream(response):
                for data in response.iter_bytes():
                    yield from (ChatGenerationChunk(message=chunk) for chunk in reader.feed(data))
            yield from self._end_stream(call, response, reader)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        reader = wire.StreamReader(self.model_name)
        async with arun(self._exchange(messages, stop, kwargs, stream=True)) as (call, response):
            with _reading(call, reader):
                if is_event_stream(response):
                    async for data in response.aiter_bytes():
                        for chunk in reader.feed(data):
                            yield ChatGenerationChunk(message=chunk)
                for generation in self._end_stream(call, response, reader):
                    yield generation

    def _exchange(
        self, messages: list[BaseMessage], stop: list[str] | None, options: dict[str, Any], *, stream: bool
    ) -> Steps[tuple[Call, httpx.Response]]:
        """Get a successful response, mending the request where a refusal says how."""
        endpoint = yield from self._connect()
        call = self._plan(endpoint, messages, stop, options, stream=stream)
        yield from self._fit(call)
        resends = 0
        while True:
            caps = self._cap_spellings(endpoint)
            response = yield from endpoint.chat({**call.body, **call.added, **dict.fromkeys(caps, call.cap)})
            if response.is_success:
                return call, response
            refusal = Refusal.from_response(response)
            resends += 1
            if resends > _MOST_RESENDS or not (yield from self._mend(call, refusal, caps)):
                raise (yield from endpoint.refused(response, refusal, call.body["model"]))

    def _plan(
        self,
        endpoint: Endpoint,
        messages: list[BaseMessage],
        stop: list[str] | None,
        options: dict[str, Any],
        *,
        stream: bool,
    ) -> Call:
        traits = self._traits
        options = {name: value for name, value in options.items() if value is not None}
        form, repair, thinking = options.pop("form", None), options.pop("repair", False), options.pop("thinking", True)
        settings = {"temperature": self.temperature, "top_p": self.top_p, "stop": stop or None}
        body: dict[str, Any] = {"model": self._served_name()}
        body |= {name: value for name, value in settings.items() if value is not None}
        body |= self.extra_body | options | {"messages": [wire.write_message(message) for message in messages]}
        caps = [source[name] for source in (options, self.extra_body) for name in _CAPS if source.get(name) is not None]
        cap = caps[0] if caps else self.max_tokens
        if not isinstance(cap, int) or cap < 1:
            raise InputError(f"max_tokens must be a whole number above 0, not {cap!r}.")
        for name in (*_CAPS, "stream", *(() if body.get("tools") else ("tools", "tool_choice"))):
            body.pop(name, None)

        added: dict[str, Any] = {}
        if stream:
            body["stream"] = True
            added["stream_options"] = {"include_usage": True, **(body.pop("stream_options", None) or {})}
        template = body.get("chat_template_kwargs") or {}
        if not thinking:
            (body if template else added)["chat_template_kwargs"] = {**template, "enable_thinking": False}
        traits.needed_repair |= bool(repair)
        # Beside tools, a constraint silently stops the model from calling them.
        if form and not any(name in body for name in ("tools", *_CONSTRAINTS)) and self._enforces(repair):
            added |= self._constraint(form)
        added = {name: value for name, value in added.items() if name not in traits.unsupported}
        may_think = bool(thinking) and template.get("enable_thinking") is not False
        return Call(endpoint, body, added, min(cap, traits.output_limit or cap), repair, may_think)

    def _enforces(self, repair: bool) -> bool:
        if self.enforce == "auto":
            return repair or (not self._traits.thinks and self._known_not_to_think())
        return self.enforce == "always" or (self.enforce == "repair" and repair)

    def _cap_spellings(self, endpoint: Endpoint) -> list[str]:
        if _is_openai(endpoint.address):
            return ["max_completion_tokens"]
        return [name for name in _CAPS if name not in self._traits.unsupported] or ["max_tokens"]

    def _mend(self, call: Call, refusal: Refusal, caps: list[str]) -> Steps[bool]:
        """Change `call` so that the server may accept it. False if there is no such change."""
        limit = refusal.output_limit()
        if limit and limit < call.cap:
            call.cap = self._traits.output_limit = limit
            return True
        if overflow := refusal.overflow():
            yield from self._make_room(call, overflow)
            return True
        name = refusal.blamed([*call.added, *caps]) if refusal.status in (400, 422) else None
        if name is None or caps == [name]:
            return False
        if refusal.is_unsupported():
            self._traits.unsupported.add(name)
            logger.info("The server at %s does not take %s; going on without it.", call.endpoint.address.base, name)
        elif name in _CONSTRAINTS:
            said = call.endpoint.quote(refusal.message)
            logger.warning("The server cannot enforce this reply's form (%s); asking without it.", said)
        else:
            return False
        call.added.pop(name, None)
        return True

    def _make_room(self, call: Call, overflow: Overflow) -> Steps[None]:
        """Lower the cap to what the prompt leaves of the context."""
        context, prompt, exact = overflow.context or self._traits.context, overflow.prompt, overflow.exact
        self._traits.context = context
        if not exact and (counted := (yield from self._count_prompt(call))):
            prompt, exact = counted, True
        room = context - prompt if context and prompt else None
        if room is not None and exact and 0 < room < call.cap:
            call.cap = room
        elif overflow.blames_cap and call.cap > 1 and (room is None or room > 0):
            call.cap = max(1, min(call.cap, room or call.cap) // 2)  # no exact size to go by
        else:
            size = f" of {'' if exact else 'at least '}{prompt} tokens" if prompt else ""
            if not prompt and overflow.characters:
                size = f" of {overflow.characters} characters"
            limit = f" of {context} tokens" if context else ""
            raise ContextError(
                f"The prompt{size} does not fit in {self.model_name}'s context{limit}. "
                "Use shorter documents or a shorter history, or a model with a longer context.",
                prompt=prompt if exact else None,
                context=context,
            )
        self._traits.refuses_spare_cap = True

    def _read(self, call: Call, response: httpx.Response) -> AIMessage:
        try:
            reply = wire.read_reply(response.json(), self.model_name)
        except wire.ReportedError as error:
            raise call.endpoint.interrupted(Refusal.from_json(200, error.args[0]).message) from None
        except wire.MALFORMED:
            raise call.endpoint.garbled(Refusal.from_response(response).message) from None
        self._observe(call, reply)
        return reply

    def _end_stream(
        self, call: Call, response: httpx.Response, reader: wire.StreamReader
    ) -> Iterator[ChatGenerationChunk]:
        if not is_event_stream(response):  # the server ignored `stream`
            yield ChatGenerationChunk(message=wire.last_chunk(self._read(call, response), with_text=True))
            return
        yield from (ChatGenerationChunk(message=chunk) for chunk in reader.feed(b"\n"))
        if not reader.finished:
            raise call.endpoint.interrupted("the stream ended early")
        reply = reader.reply()
        self._observe(call, reply)
        yield ChatGenerationChunk(message=wire.last_chunk(reply, with_text=False))

    def _observe(self, call: Call, reply: AIMessage) -> None:
        """Note what a reply shows about whether the model thinks."""
        traits = self._traits
        counted = reply.usage_metadata and reply.usage_metadata.get("output_token_details")
        if counted or reply.additional_kwargs.get("reasoning_content") or _THINK_TAG.search(reply.text):
            traits.thinks = True
        elif call.repair or not call.may_think:
            return
        elif not any(name in call.added for name in _CONSTRAINTS):
            # A cut-off reply may be all reasoning, with its opening tag in the prompt and its closing tag unreached.
            traits.answered_without_thinking |= reply.response_metadata["finish_reason"] != "length"
        elif traits.thinks and not traits.warned_of_lost_thinking:
            traits.warned_of_lost_thinking = True
            logger.warning(
                "%s can think, but gave no reasoning while its reply's form was enforced. Use enforce='repair', or "
                "give the server a reasoning parser.",
                self.model_name,
            )

    # What a subclass that knows more about its server overrides.

    @staticmethod
    def _default_url() -> str | None:
        return os.environ.get("OPENAI_BASE_URL") or OPENAI_URL

    def _connect(self) -> Steps[Endpoint]:
        yield from ()
        assert self._address is not None
        return self._endpoint(self._address)

    def _served_name(self) -> str:
        return self.model_name

    def _fit(self, call: Call) -> Steps[None]:
        """Lower the cap before sending, where it is known not to fit."""
        yield from ()

    def _count_prompt(self, call: Call) -> Steps[int | None]:
        yield from ()
        return None

    def _known_not_to_think(self) -> bool:
        # Hosted models may think unseen, so also wait for a sign that this one needs the help.
        return self._traits.answered_without_thinking and self._traits.needed_repair

    def _constraint(self, form: Form) -> dict[str, Any]:
        schema = {"name": "reply", "strict": True, "schema": form.json_schema()}
        return {"response_format": {"type": "json_schema", "json_schema": schema}}

    def _endpoint(self, address: Address) -> Endpoint:
        key = self.api_key.get_secret_value() if self.api_key else ""
        return Endpoint(address, key, self.key_variables[0], self.timeout, self.max_retries)

    @property
    def _llm_type(self) -> str:
        return f"pactgraph-{self.provider}"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        names = ("model_name", "base_url", "max_tokens", "temperature", "top_p", "enforce")
        params = {name: getattr(self, name) for name in names}
        if self.extra_body:  # it may hold a key, but LangChain's cache must still tell two bodies apart
            params["extra_body_digest"] = hashlib.sha256(repr(self.extra_body).encode()).hexdigest()[:16]
        return params

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params = super()._get_ls_params(stop, **kwargs)
        params["ls_provider"] = self.provider
        return params


@contextmanager
def _reading(call: Call, reader: wire.StreamReader) -> Iterator[None]:
    """Word a failure in mid-stream. It is not retried, as part of the reply has been passed on."""
    try:
        yield
    except httpx.HTTPError as error:
        raise call.endpoint.broken(error) from None
    except wire.ReportedError as error:
        raise call.endpoint.interrupted(Refusal.from_json(200, error.args[0]).message) from None
    except wire.MALFORMED:
        raise call.endpoint.garbled(reader.event.decode(errors="replace")) from None


def _is_openai(address: Address) -> bool:
    return f".{address.host}".endswith(".api.openai.com")


def _find_key(given: str | SecretStr | None, variables: tuple[str, ...]) -> str | None:
    if given is None:
        given = next(filter(None, map(os.environ.get, variables)), "")
    key = (given.get_secret_value() if isinstance(given, SecretStr) else str(given)).strip()
    if not (key.isascii() and key.isprintable()):  # the HTTP library would refuse it, and quote it in its error
        raise InputError(f"The API key holds a line break or a character outside ASCII. Check ${variables[0]}.")
    return key or None
