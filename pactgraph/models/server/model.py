"""The LangChain face of a model on a server: its settings, and the request that they make."""

import hashlib
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from dataclasses import replace
from typing import Any, ClassVar, Literal

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import LangSmithParams
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import Field, PrivateAttr, SecretStr, ValidationError

from pactgraph.base.effects import Effects, arun, run
from pactgraph.base.secrets import secrets_in
from pactgraph.errors import InputError
from pactgraph.models import template_gaps
from pactgraph.models.engine import Engine
from pactgraph.models.server.address import Address
from pactgraph.models.server.endpoint import Endpoint
from pactgraph.models.server.request import CAPS, CONSTRAINTS, THINKING_OFF, ChatRequest, ServerTraits
from pactgraph.models.server.response import ResponseReader
from pactgraph.models.small import is_small
from pactgraph.protocols.form import Form

OPENAI_URL = "https://api.openai.com/v1"


class ServerModel(Engine):
    """A model on OpenAI, or on any server with its chat-completions API: vLLM, llama.cpp, Ollama, a gateway."""

    provider: ClassVar[str] = "openai"
    key_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)
    thinking_off: ClassVar[dict[str, Any]] = THINKING_OFF
    """What switches thinking off, besides the chat template's own switch."""

    base_url: str | None = Field(default=None, frozen=True)
    """By default $OPENAI_BASE_URL, else OpenAI's. Credentials in it are used, and removed from this field."""
    api_key: SecretStr | None = Field(default=None, repr=False, exclude=True)
    timeout: float = Field(default=300, gt=0, le=1e6)
    """Seconds that the server may stay silent, to this call and to those ahead of it. By default $PACTGRAPH_TIMEOUT."""
    max_retries: int = Field(default=2, ge=0, le=100)
    enforce: Literal["auto", "always", "repair", "never"] = "auto"
    """When a form is sent as a constraint. `auto` is on repairs, and on first passes only if the model is known not
    to think, because on many servers a constraint switches thinking off. Earlier replies have no say in it."""

    _address: Address | None = PrivateAttr(default=None)
    _traits: ServerTraits = PrivateAttr(default_factory=ServerTraits)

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
        if address and address.is_openai and not self.api_key:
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
        return run(self._complete(messages, stop, kwargs))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return await arun(self._complete(messages, stop, kwargs))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        reader = run(self._exchange(messages, stop, kwargs, stream=True))
        with closing(reader.chunks()) as chunks:
            yield from (ChatGenerationChunk(message=chunk) for chunk in chunks)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        reader = await arun(self._exchange(messages, stop, kwargs, stream=True))
        async with aclosing(reader.achunks()) as chunks:
            async for chunk in chunks:
                yield ChatGenerationChunk(message=chunk)

    def _complete(
        self, messages: list[BaseMessage], stop: list[str] | None, options: dict[str, Any]
    ) -> Effects[ChatResult]:
        reader = yield from self._exchange(messages, stop, options, stream=False)
        return ChatResult(generations=[ChatGeneration(message=(yield from reader.whole()))])

    def _exchange(
        self, messages: list[BaseMessage], stop: list[str] | None, options: dict[str, Any], *, stream: bool
    ) -> Effects[ResponseReader]:
        endpoint = yield from self._connect()
        marker = template_gaps.marker_by_name(self.model_name)
        messages = template_gaps.filled_in(messages, marker, has_tools=bool(options.get("tools")))
        request = self._plan(endpoint, messages, stop, options, stream=stream)
        yield from self._fit(request)
        return ResponseReader(request, (yield from request.send(self._count_prompt)))

    def _plan(
        self,
        endpoint: Endpoint,
        messages: list[BaseMessage],
        stop: list[str] | None,
        options: dict[str, Any],
        *,
        stream: bool,
    ) -> ChatRequest:
        traits = self._traits
        options = {name: value for name, value in options.items() if value is not None}
        form, repair, thinking = options.pop("form", None), options.pop("repair", False), options.pop("thinking", True)
        if not options.pop("resends_lost", True):
            endpoint = replace(endpoint, resends_lost=False)
        settings = {"temperature": self.temperature, "top_p": self.top_p, "stop": stop or None}
        body: dict[str, Any] = {"model": self._served_name()}
        body |= {name: value for name, value in settings.items() if value is not None}
        body |= self.extra_body | options
        caps = [source[name] for source in (options, self.extra_body) for name in CAPS if source.get(name) is not None]
        cap = caps[0] if caps else self.max_tokens
        if not isinstance(cap, int) or cap < 1:
            raise InputError(f"max_tokens must be a whole number above 0, not {cap!r}.")
        for name in (*CAPS, "stream", *(() if body.get("tools") else ("tools", "tool_choice"))):
            body.pop(name, None)

        added: dict[str, Any] = {}
        if stream:
            body["stream"] = True
            added["stream_options"] = {"include_usage": True, **(body.pop("stream_options", None) or {})}
        template = body.get("chat_template_kwargs") or {}
        if not thinking:
            added |= self.thinking_off
            (body if template else added)["chat_template_kwargs"] = {**template, "enable_thinking": False}
        # Beside tools, a constraint silently stops the model from calling them.
        if form and not any(name in body for name in ("tools", *CONSTRAINTS)) and self._enforces(repair):
            added |= self._constraint(form)
        added = {name: value for name, value in added.items() if name not in traits.unsupported}
        may_think = bool(thinking) and template.get("enable_thinking") is not False
        cap = min(cap, traits.output_limit or cap)
        return ChatRequest(self.model_name, endpoint, traits, messages, body, added, cap, may_think and not repair)

    def _enforces(self, repair: bool) -> bool:
        if self.enforce == "auto":
            return repair or self._known_not_to_think()
        return self.enforce == "always" or (self.enforce == "repair" and repair)

    # What a subclass that knows more about its server overrides.

    @staticmethod
    def _default_url() -> str | None:
        return os.environ.get("OPENAI_BASE_URL") or OPENAI_URL

    def _connect(self) -> Effects[Endpoint]:
        yield from ()
        assert self._address is not None
        return self._endpoint(self._address)

    def _served_name(self) -> str:
        return self.model_name

    def _fit(self, request: ChatRequest) -> Effects[None]:
        """Lower the cap before sending, where it is known not to fit."""
        yield from ()

    def _count_prompt(self, request: ChatRequest) -> Effects[int | None]:
        yield from ()
        return None

    def _known_not_to_think(self) -> bool:
        # Any other model may think unseen.
        return is_small(self)

    def _constraint(self, form: Form) -> dict[str, Any]:
        schema = {"name": "reply", "strict": True, "schema": form.json_schema()}
        return {"response_format": {"type": "json_schema", "json_schema": schema}}

    def _endpoint(self, address: Address) -> Endpoint:
        key = self.api_key.get_secret_value() if self.api_key else ""
        secrets = tuple(secrets_in(self.extra_body))
        return Endpoint(address, key, self.key_variables[0], self.timeout, self.max_retries, secrets)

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


class DeepSeekModel(ServerModel):
    """A model on DeepSeek. langchain-deepseek does not send reasoning back, and DeepSeek then refuses a tool loop."""

    provider: ClassVar[str] = "deepseek"
    key_variables: ClassVar[tuple[str, ...]] = ("DEEPSEEK_API_KEY",)
    thinking_off: ClassVar[dict[str, Any]] = {"thinking": THINKING_OFF["thinking"]}

    @staticmethod
    def _default_url() -> str | None:
        return os.environ.get("DEEPSEEK_API_BASE") or "https://api.deepseek.com/v1"


def _find_key(given: str | SecretStr | None, variables: tuple[str, ...]) -> str | None:
    if given is None:
        given = next(filter(None, map(os.environ.get, variables)), "")
    key = (given.get_secret_value() if isinstance(given, SecretStr) else str(given)).strip()
    if not (key.isascii() and key.isprintable()):  # the HTTP library would refuse it, and quote it in its error
        raise InputError(f"The API key holds a line break or a character outside ASCII. Check ${variables[0]}.")
    return key or None
