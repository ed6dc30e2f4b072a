"""Make a chat request over OpenAI's Responses API, through langchain-openai. Newer models need it for tools."""

import functools
from collections.abc import Sequence
from typing import Any

import httpx2
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage

from pactgraph._langgraph.models import generate
from pactgraph.base.effects import Effects
from pactgraph.errors import missing_extra
from pactgraph.models.refusal import Refusal
from pactgraph.models.server.endpoint import Endpoint
from pactgraph.models.server.wire import MALFORMED, usage_only

_TRANSLATED = {"tools", "tool_choice", "response_format", "reasoning_effort", "verbosity", "max_completion_tokens"}
"""The fields that the two APIs spell differently. The others are sent as they are."""
_NOT_SENT = {"model", "messages", "max_tokens", "stream", "stream_options"}


def respond(
    endpoint: Endpoint, body: dict[str, Any], messages: Sequence[BaseMessage]
) -> Effects[AIMessage | httpx2.Response]:
    """The reply to what `body` asks in Chat Completions' terms, or the response that refuses it."""
    model = _client(endpoint, body["model"])
    import openai

    options = {name: value for name, value in body.items() if name in _TRANSLATED}
    options["max_completion_tokens"] = body.get("max_completion_tokens") or body["max_tokens"]
    others = {name: value for name, value in body.items() if name not in _TRANSLATED | _NOT_SENT}
    try:
        return (yield from generate(model, messages, **options, extra_body=others))
    except openai.APIStatusError as error:
        return error.response
    except openai.APIConnectionError as error:
        cause: BaseException = error
        while cause.__cause__ and not isinstance(cause, httpx2.HTTPError):
            cause = cause.__cause__
        raise endpoint.broken(cause) from None
    except (*MALFORMED, RecursionError) as error:
        # A response that failed has the status 200, and the client raises a ValueError for it.
        if not isinstance(response := getattr(error, "response", None), httpx2.Response):
            raise
        failure = endpoint.interrupted(Refusal.from_response(response).message)
        failure.raw_message = usage_only(response.content)
        raise failure from None


@functools.lru_cache(maxsize=32)
def _client(endpoint: Endpoint, model: str) -> BaseChatModel:
    try:
        from langchain_openai import ChatOpenAI
    except ImportError:
        raise missing_extra(f"The Responses API, which {model} asks for,", "openai") from None
    address = endpoint.address
    settings: dict[str, Any] = {
        "model": model,
        "base_url": address.base,
        "api_key": endpoint.key or "none",
        "default_query": dict(httpx2.QueryParams(address.query[1:])),
        "default_headers": {"Authorization": f"Basic {address.basic_auth}"} if address.basic_auth else None,
        "timeout": endpoint.timeout,
        "max_retries": endpoint.max_retries,
    }
    # As on Chat Completions, OpenAI keeps no history. So reasoning comes encrypted, to be sent back with its calls.
    return ChatOpenAI(**settings, use_responses_api=True, store=False, include=["reasoning.encrypted_content"])
