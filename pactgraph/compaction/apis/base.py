"""What the adapters have in common."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from pactgraph.compaction.cache import ANY_PREFIX, Cache, CachePrices
from pactgraph.compaction.marks import lasts_an_hour
from pactgraph.compaction.rewrite import RewriteRule, Rewritten
from pactgraph.compaction.transcript import ChatHistory, Message, NotUnderstood
from pactgraph.models.prices.table import HostedModel
from pactgraph.models.thinking import binds_thinking

MALFORMED = (AttributeError, LookupError, TypeError)

_ATTACHMENTS = ("image", "document", "input_image", "input_file", "input_audio")
_ATTACHMENT_CHARS = 6000
"""An image's tokens have nothing to do with its bytes."""


class Api(ABC):
    name: str
    key = "messages"
    """The field of a request that holds the history."""
    usual_cache: Cache = ANY_PREFIX
    """For a model of which nothing is known."""

    def rule_for(self, rule: RewriteRule, prices: CachePrices, model: HostedModel, fields: Message) -> RewriteRule:
        """It takes nothing from the request that changes from one to the next."""
        cache = prices.cache_of(model, self.usual_cache, for_an_hour=lasts_an_hour(fields))
        return replace(rule, cache=cache, binds_thinking=binds_thinking(model.name))

    def history(self, fields: Message) -> list[Any]:
        if not (isinstance(history := fields.get(self.key), list) and history):
            raise NotUnderstood("the request has no list of messages")
        return history

    @abstractmethod
    def transcript(self, fields: Message) -> ChatHistory:
        """Raises `NotUnderstood`."""

    @abstractmethod
    def rewrite(self, fields: Message, rule: RewriteRule) -> tuple[list[Any], Rewritten]:
        """The history to send. What did not change in it is the caller's own object. Raises `NotUnderstood`."""


def only_folds(api: Api, rule: RewriteRule) -> None:
    if rule.mode != "fold":
        raise NotUnderstood(f"the mode {rule.mode} is for Chat Completions, and this is {api.name}")


def opaque_size(block: Message) -> int:
    """About how many characters a block takes that is neither text nor a call."""
    return _ATTACHMENT_CHARS if block.get("type") in _ATTACHMENTS else len(str(block))
