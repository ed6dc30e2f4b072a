"""Notice a server that cut a prompt down to fit, and answered as if it had read it all.

Ollama does so by default, and LM Studio can. The only sign is that the server counts too few tokens.
"""

import logging
import re
from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage

from pactgraph.base.text import cached_by_size
from pactgraph.errors import ContextError

logger = logging.getLogger("pactgraph")

_UNSPACED = r"\u3040-\u9fff\uac00-\ud7af"
_PIECE = re.compile(rf"[^\w\s]?(?:[{_UNSPACED}]{{1,3}}|[^\W\d{_UNSPACED}]+)|\d{{1,3}}|[^\w\s]+")
"""What tokenizers split a text into before they merge letters, so that each takes a token or more."""
_MARGIN = 0.9
_SMALLEST_CONTEXT = 2048
_SUSPECT_CHARS_PER_TOKEN = 5


@cached_by_size(1_000_000)
def _pieces(text: str) -> int:
    """Cached, as most of a prompt was in the one before."""
    return len(_PIECE.findall(text))


def check_read_whole(
    messages: Sequence[BaseMessage], reply: AIMessage, provider: str, model: str, context: int | None = None
) -> None:
    """Ollama's truncation is an overflow. Another server may only count oddly, so that gets a warning."""
    counted = reply.usage_metadata["input_tokens"] if reply.usage_metadata else 0
    if not counted or provider not in ("ollama", "openai"):
        return
    is_ollama = provider == "ollama" or reply.response_metadata.get("system_fingerprint") == "fp_ollama"
    texts = [message.content if isinstance(message.content, str) else message.text for message in messages]
    if not is_ollama and sum(map(len, texts)) < _SUSPECT_CHARS_PER_TOKEN * counted:
        return
    at_least = int(_MARGIN * sum(map(_pieces, texts)))
    if at_least <= max(counted, min(context or _SMALLEST_CONTEXT, _SMALLEST_CONTEXT)):
        return
    said = f"The server counted {counted} tokens in a prompt of at least {at_least}, so {model} did not read all of it."
    if not is_ollama:
        logger.warning("%s Give the model a longer context on the server, or send it less.", said)
        return
    said += " Give it a longer context, with num_ctx or the server's $OLLAMA_CONTEXT_LENGTH."
    logger.warning("%s Its reply is not used.", said)
    raise ContextError(said, context=context)
