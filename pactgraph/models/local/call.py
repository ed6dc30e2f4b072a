"""One call, as the model's own thread runs it: from a request to the chunks of a reply."""

import json
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress

from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk

from pactgraph.errors import ModelError, PactError
from pactgraph.models import tool_calls
from pactgraph.models.local.decoding import Decoding
from pactgraph.models.local.files import first_line
from pactgraph.models.local.reply import Delta
from pactgraph.models.local.request import Options, build_request
from pactgraph.models.local.scheduler import Steps, submit
from pactgraph.models.local.sequence import TokenSequence
from pactgraph.models.local.weights import Weights

Event = AIMessageChunk | Exception
"""A call ends with an exception, or with a chunk whose position is "last"."""

_exiting = threading.Event()
# Python joins worker threads before it runs atexit's hooks. This is the hook that concurrent.futures uses for that
# join, and the one registered later runs first.
threading._register_atexit(_exiting.set)  # type: ignore[attr-defined]


class LocalCall:
    """Queues itself on the weights' worker, which passes each event to `deliver`."""

    def __init__(
        self, weights: Weights, messages: Sequence[BaseMessage], options: Options, deliver: Callable[[Event], object]
    ) -> None:
        self._weights, self._deliver = weights, deliver
        self._messages, self._options = messages, options
        self._tools = [function["name"] for function in options.functions]
        self._held = ""
        self._cancelled = False
        submit(weights, self._run())

    def cancel(self) -> None:
        self._cancelled = True

    def _check(self) -> None:
        if self._cancelled or _exiting.is_set():
            raise ModelError(f"The call to '{self._weights.name}' was interrupted.")

    def _run(self) -> Steps:
        last: Event
        try:
            last = yield from self._write()
        except PactError as error:
            last = error
        except BaseException as error:  # The caller waits for an event, even after a panic in a Rust library.
            last = ModelError(
                f"The model '{self._weights.name}' failed ({first_line(error)}): "
                "if memory ran out, shorten the prompt or choose a smaller model."
            )
            last.__cause__ = error
        with suppress(RuntimeError):  # The caller's event loop has closed, which must not end the other calls.
            self._deliver(last)

    def _emit(self, delta: Delta) -> None:
        if delta.reasoning:
            self._deliver(AIMessageChunk(content="", additional_kwargs={"reasoning_content": delta.reasoning}))
        if self._tools:
            self._held += delta.answer  # Only the whole answer shows which parts of it are calls.
        elif delta.answer:
            self._deliver(AIMessageChunk(content=delta.answer))

    def _write(self) -> Generator[TokenSequence, None, AIMessageChunk]:
        self._check()
        request = build_request(self._weights, self._messages, self._options)
        outcome = yield from Decoding(self._weights, request, self._check).run(self._emit)
        text, calls, invalid = tool_calls.parse(self._held, self._tools)
        # LangChain parses streamed arguments leniently, and would complete a cut-off call. The reason in front of
        # a bad call's text keeps it invalid.
        pieces: list[tuple[str | None, str, str | None]]
        pieces = [(call["name"], json.dumps(call["args"]), call["id"]) for call in calls]
        pieces += [(call["name"], f"{call['error']} {call['args']}", call["id"]) for call in invalid]
        prompt_tokens = len(request.prompt)
        return AIMessageChunk(
            content=text,
            tool_call_chunks=[
                tool_call_chunk(name=name, args=args, id=call_id, index=n)
                for n, (name, args, call_id) in enumerate(pieces)
            ],
            usage_metadata={
                "input_tokens": prompt_tokens,
                "output_tokens": outcome.output_tokens,
                "total_tokens": prompt_tokens + outcome.output_tokens,
                "input_token_details": {"cache_read": outcome.cached_tokens},
                "output_token_details": {"reasoning": outcome.reasoning_tokens},
            },
            response_metadata={
                "finish_reason": "tool_calls" if pieces and outcome.finish_reason == "stop" else outcome.finish_reason,
                "model_name": self._weights.name,
            },
            chunk_position="last",
        )
