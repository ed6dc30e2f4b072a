"""Turn a successful response, whole or streamed, into a reply."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGenerationChunk

from pactgraph.models.refusal import Refusal
from pactgraph.models.server.request import CONSTRAINTS, ChatRequest
from pactgraph.models.server.transport import is_event_stream
from pactgraph.models.server.wire import MALFORMED, ReportedError, StreamReader, last_chunk, read_reply
from pactgraph.protocols.reply import split_reasoning

logger = logging.getLogger("pactgraph")


class ResponseReader:
    """Call `whole`; or, for a stream, `feed` with each piece of the body and then `finish`, inside `failures`."""

    def __init__(self, request: ChatRequest, response: httpx2.Response) -> None:
        self._request, self.response = request, response
        streamed = request.body.get("stream") and is_event_stream(response)  # a server may ignore `stream`
        self._events = StreamReader(request.model_name) if streamed else None

    def whole(self) -> AIMessage:
        with self.failures():
            reply = read_reply(self.response.json(), self._request.model_name)
        self._observe(reply)
        return reply

    def feed(self, data: bytes) -> Iterator[ChatGenerationChunk]:
        if self._events:
            yield from (ChatGenerationChunk(message=chunk) for chunk in self._events.feed(data))

    def finish(self) -> Iterator[ChatGenerationChunk]:
        if not self._events:
            yield ChatGenerationChunk(message=last_chunk(self.whole(), with_text=True))
            return
        yield from self.feed(b"\n")
        if not self._events.finished:
            raise self._request.endpoint.interrupted("the stream ended early")
        reply = self._events.reply()
        self._observe(reply)
        yield ChatGenerationChunk(message=last_chunk(reply, with_text=False))

    @contextmanager
    def failures(self) -> Iterator[None]:
        """Word a failure to read the reply. It is not retried, as part of a stream has been passed on."""
        endpoint = self._request.endpoint
        try:
            yield
        except httpx2.HTTPError as error:
            raise endpoint.broken(error) from None
        except ReportedError as error:
            raise endpoint.interrupted(Refusal.from_json(200, error.args[0]).message) from None
        except MALFORMED:
            if self._events:
                raise endpoint.garbled(self._events.event.decode(errors="replace")) from None
            raise endpoint.garbled(Refusal.from_response(self.response).message) from None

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
