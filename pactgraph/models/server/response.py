"""Turn a successful response, whole or streamed, into a reply."""

import logging
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing, contextmanager

import httpx2
from langchain_core.messages import AIMessage, AIMessageChunk

from pactgraph.base.effects import Blocking, Effects
from pactgraph.base.json_text import parse_json
from pactgraph.errors import ContextError, ModelError
from pactgraph.models.refusal import Refusal
from pactgraph.models.server.events import StreamReader, last_chunk
from pactgraph.models.server.request import CONSTRAINTS, ChatRequest
from pactgraph.models.server.transport import is_event_stream
from pactgraph.models.server.wire import MALFORMED, ReportedError, read_reply, usage_only
from pactgraph.protocols.reply import split_reasoning

logger = logging.getLogger("pactgraph")

_END = b"\n\n"
"""Ends the last event, for the servers that do not."""


class ResponseReader:
    """Gives the reply whole or in chunks, whichever way the server sent it."""

    def __init__(self, request: ChatRequest, response: httpx2.Response | AIMessage) -> None:
        self._request, self._response = request, response
        self._stream = StreamReader(request.model_name)

    def whole(self) -> Effects[AIMessage]:
        async def drain() -> None:
            async for _ in self.achunks(last=False):
                pass

        if self._events:
            yield Blocking(lambda: list(self.chunks(last=False)), drain)
        return self._reply()

    def chunks(self, *, last: bool = True) -> Generator[AIMessageChunk, None, None]:
        if response := self._events:
            # Closing a reply that is still coming tells the server to stop generating.
            with closing(response), self._failures(response):
                for data in response.iter_bytes():
                    yield from self._stream.feed(data)
                yield from self._stream.feed(_END)
        if last:
            yield last_chunk(self._reply(), with_text=not response)

    async def achunks(self, *, last: bool = True) -> AsyncGenerator[AIMessageChunk, None]:
        if response := self._events:
            async with aclosing(response):
                with self._failures(response):
                    async for data in response.aiter_bytes():
                        for chunk in self._stream.feed(data):
                            yield chunk
                    for chunk in self._stream.feed(_END):
                        yield chunk
        if last:
            yield last_chunk(self._reply(), with_text=not response)

    @property
    def _events(self) -> httpx2.Response | None:
        response = self._response
        return response if isinstance(response, httpx2.Response) and is_event_stream(response) else None

    def _reply(self) -> AIMessage:
        if isinstance(response := self._response, AIMessage):
            return response
        with self._failures(response):
            if not self._events:
                reply = read_reply(parse_json(response.content), self._request.model_name)
            elif self._stream.finished:
                reply = self._stream.reply()
            else:
                raise ReportedError("the stream ended early")
        self._observe(reply)
        return reply

    @contextmanager
    def _failures(self, response: httpx2.Response) -> Iterator[None]:
        """Word a failure to read the reply. It is not retried, as part of a stream has been passed on."""
        endpoint = self._request.endpoint
        try:
            yield
            return
        except httpx2.HTTPError as error:
            failure = endpoint.broken(error)
        except ReportedError as error:
            failure = self._reported(Refusal.from_json(200, error.args[0]))
        except MALFORMED:
            event = self._stream.events.latest.decode(errors="replace")
            failure = endpoint.garbled(event if self._events else Refusal.from_response(response).message)
        failure.raw_message = self._stream.reply() if self._events else usage_only(response.content)
        raise failure from None

    def _reported(self, refusal: Refusal) -> ModelError:
        """LM Studio and OpenRouter may report an overflow only after they have answered 200."""
        failure = self._request.endpoint.interrupted(refusal.message)
        if overflow := refusal.overflow():
            return ContextError(
                str(failure), prompt=overflow.prompt if overflow.exact else None, context=overflow.context
            )
        return failure

    def _observe(self, reply: AIMessage) -> None:
        """Note what a reply shows about whether the model thinks."""
        request, traits = self._request, self._request.traits
        counted = reply.usage_metadata and reply.usage_metadata.get("output_token_details")
        constrained = any(name in request.added for name in CONSTRAINTS)
        if counted or reply.additional_kwargs.get("reasoning_content") or split_reasoning(reply.text)[0]:
            traits.thinks = True
        elif request.may_think and constrained and traits.thinks and not traits.warned_of_lost_thinking:
            traits.warned_of_lost_thinking = True
            logger.warning(
                "%s can think, but gave no reasoning while its reply's form was enforced. Use enforce='repair', or "
                "give the server a reasoning parser.",
                request.model_name,
            )
