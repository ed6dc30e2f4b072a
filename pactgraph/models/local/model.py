"""The LangChain face of a model in this process."""

import asyncio
import importlib.util
import queue
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, get_args

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import LangSmithParams
from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from pydantic import ValidationError

from pactgraph.errors import InputError, missing_extra
from pactgraph.models.engine import Engine
from pactgraph.models.local.request import Options
from pactgraph.models.small import is_small_by_name

if TYPE_CHECKING:
    from pactgraph.models.local.call import Event, LocalCall
    from pactgraph.models.local.weights import Weights

Dtype = Literal["auto", "bfloat16", "float16", "float32"]

_PACKAGES = ("jinja2", "llguidance", "torch", "transformers")
_EXTRA_BODY = ("chat_template_kwargs", "dtype", "seed")
_TINY_MODELS_CAP = 512
"""They often repeat themselves until they are cut off. Other models need room to think."""

_calls: set["LocalCall"] = set()


class LocalModel(Engine):
    """A Hugging Face chat model in this process, on a GPU if there is one.

    `model_name` is a hub id or a folder. The weights are loaded by `prepare()` or the first call, and shared by all
    instances of that name and `dtype`, whose calls are batched when they overlap.

    Decoding is greedy unless `temperature` is set.
    """

    seed: int | None = None
    """Makes sampling repeatable. It may also be given in `extra_body`."""
    dtype: Dtype = "auto"
    """The type to compute in: by default bfloat16 where the hardware has it. It may also be given in `extra_body`."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        if "max_tokens" not in fields and is_small_by_name(self):
            self.max_tokens = _TINY_MODELS_CAP
        # Not in a validator, where pydantic would bury the sentence in a ValidationError.
        if unknown := sorted(self.extra_body.keys() - _EXTRA_BODY):
            raise InputError(
                f"A local model does not take {', '.join(unknown)} in extra_body: "
                f"keep to {', '.join(_EXTRA_BODY)}, or use a server that does."
            )
        self.dtype = self.extra_body.get("dtype", self.dtype)
        if self.dtype not in get_args(Dtype):
            raise InputError(f"A local model's dtype is one of {', '.join(get_args(Dtype))}, not {self.dtype!r:.40}.")
        self._options(None, {})

    def prepare(self) -> None:
        self._weights()

    def count_tokens(self, text: str) -> int:
        return len(self._weights().encode(text))

    def context_size(self) -> int:
        return self._weights().context

    @staticmethod
    def interrupt() -> None:
        """Make every running or waiting call to a local model raise `ModelError`. Safe in a signal handler.

        Ctrl-C reaches only the main thread, and LangGraph then waits for the nodes that run in others.
        """
        for call in _calls.copy():
            call.cancel()

    @property
    def _llm_type(self) -> str:
        return "pactgraph-local"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        settings = self.model_dump(include={"model_name", "max_tokens", "temperature", "top_p", "seed", "extra_body"})
        # Left out by default, so that stored results keep their keys.
        return settings | self.model_dump(include={"dtype"}, exclude_defaults=True)

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return {**super()._get_ls_params(stop, **kwargs), "ls_provider": "local", "ls_model_name": self.model_name}

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages, stop, **kwargs))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return await agenerate_from_stream(self._astream(messages, stop, **kwargs))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        with self._call(messages, self._options(stop, kwargs), events.put):
            while True:
                yield (chunk := _chunk(events.get()))
                if chunk.message.response_metadata:
                    return

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        options = self._options(stop, kwargs)
        await _in_background(self.prepare)
        loop = asyncio.get_running_loop()
        events: asyncio.Queue[Event] = asyncio.Queue()
        with self._call(messages, options, lambda event: loop.call_soon_threadsafe(events.put_nowait, event)):
            while True:
                yield (chunk := _chunk(await events.get()))
                if chunk.message.response_metadata:
                    return

    def _options(self, stop: list[str] | None, arguments: dict[str, Any]) -> Options:
        own = {"max_tokens": self.max_tokens, "temperature": self.temperature, "top_p": self.top_p, "seed": self.seed}
        layers = (own, self.extra_body | {"dtype": None}, {"stop": stop}, arguments)
        settings = {key: value for layer in layers for key, value in layer.items() if value is not None}
        for meant_for_langchain in ("ls_structured_output_format", "stream"):
            settings.pop(meant_for_langchain, None)
        try:
            return Options.model_validate(settings)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(
                f"A local model cannot use the option '{problem['loc'][0]}' ({problem['msg']}): change or remove it."
            ) from None

    def _weights(self) -> "Weights":
        if not all(map(importlib.util.find_spec, _PACKAGES)):
            raise missing_extra("A local model", "local")
        # Everything that needs torch is imported here, so that an event loop never waits for it.
        from pactgraph.models.local import call, weights  # noqa: F401

        return weights.load(self.model_name, self.dtype)

    @contextmanager
    def _call(
        self, messages: list[BaseMessage], options: Options, deliver: Callable[["Event"], object]
    ) -> Iterator[None]:
        """Generate for as long as the block runs: a caller that is cancelled or loses interest frees the model."""
        weights = self._weights()
        from pactgraph.models.local.call import LocalCall

        call = LocalCall(weights, messages, options, deliver)
        _calls.add(call)
        try:
            yield
        finally:
            call.cancel()
            _calls.discard(call)


def _chunk(event: "Event") -> ChatGenerationChunk:
    if isinstance(event, Exception):
        raise event
    return ChatGenerationChunk(message=event)


async def _in_background(job: Callable[[], None]) -> None:
    """Like asyncio.to_thread, but in a daemon thread, so that a download cannot hold up the process's exit."""
    done: Future[None] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            job()
            done.set_result(None)
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    await asyncio.wrap_future(done)
