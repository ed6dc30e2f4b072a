"""The rewrite as a plain function, on OpenAI's dicts or LangChain's messages."""

import logging
from collections.abc import Sequence
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage

from pactgraph.compaction.apis import CHAT
from pactgraph.compaction.cache import CachePrices
from pactgraph.compaction.rewrite import KEEP, Mode, RewriteRule
from pactgraph.compaction.transcript import REASONING, Message, NotUnderstood
from pactgraph.errors import InputError
from pactgraph.models.prices.table import HostedModel
from pactgraph.models.thinking import ECHO, FIELDS, signed_size, unsigned

M = TypeVar("M", bound=BaseMessage | dict[str, Any])

_ROLES = {"system": "system", "human": "user", "SystemMessageChunk": "system", "HumanMessageChunk": "user"}
_log = logging.getLogger("pactgraph")


def rewrite_history(
    messages: Sequence[M],
    *,
    mode: Mode = "fold",
    keep: int = KEEP,
    keep_tools: Sequence[str] = (),
    model: str = "",
    cache_price: float | None = None,
    cache_write_price: float | None = None,
) -> list[M]:
    """The messages to send in place of an agent's history. Give it the whole history each time, never its own output.

    Args:
        messages: OpenAI or LangChain chat messages, which are not changed. A history that is not a valid chat comes
            back as it is, with a warning.
        mode: "fold" turns old turns into short records. "paper" is the PACT paper's hook.
        keep: How many of the latest turns a fold leaves whole, at least.
        keep_tools: The tools whose results a fold never cuts.
        model: The name of the model that will read them, so that folds are timed for its cache.
        cache_price: What a read from that cache costs, as a multiple of the input price. Without a `model` it is 0.1.
        cache_write_price: The same for a write. Above 1, the cache is taken to be written only at marks.

    Example:
        >>> from pactgraph import rewrite_history
        >>> history = [{"role": "user", "content": "Fix the bug."}]
        >>> for n in range(20):
        ...     call = {"id": f"c{n}", "type": "function", "function": {"name": "read_log", "arguments": "{}"}}
        ...     history.append({"role": "assistant", "content": "", "tool_calls": [call]})
        ...     history.append({"role": "tool", "tool_call_id": f"c{n}", "content": "All is well. " * 500})
        >>> sent = rewrite_history(history)
        >>> len(str(sent)) < len(str(history)) / 2, sent[-1] == history[-1]
        (True, True)
    """
    if not isinstance(model, str):
        raise InputError(f"model is a model's name, such as claude-sonnet-5, not a {type(model).__name__}.")
    prices = CachePrices(cache_price, cache_write_price)
    return rewritten(messages, RewriteRule(mode, keep, keep_tools), prices, HostedModel(model), {})


def rewritten(
    messages: Sequence[M], rule: RewriteRule, prices: CachePrices, model: HostedModel, fields: Message
) -> list[M]:
    """`fields` are those of the request that bear on its cache, besides the messages."""
    if not isinstance(messages, Sequence) or isinstance(messages, str | bytes):
        raise InputError(f"A history is a list of messages, not a {type(messages).__name__}.")
    given = [as_dict(message) if isinstance(message, BaseMessage) else message for message in messages]
    try:
        fields = {"model": model.name, **fields, "messages": given}
        sent = CHAT.rewrite(fields, CHAT.rule_for(rule, prices, model, fields))[0] if given else rule.apply([]).messages
    except NotUnderstood as error:
        _log.warning("The history was left as it is: %s.", error)
        return list(messages)
    result: list[Any] = []
    if len(sent) > len(given):
        system, *sent = sent
        result.append(SystemMessage(system["content"]) if messages and messages[0] is not given[0] else system)
    for message, old, new in zip(messages, given, sent, strict=True):
        result.append(
            message if new == old else _updated(message, old, new) if isinstance(message, BaseMessage) else new
        )
    return result


def as_dict(message: BaseMessage) -> Message:
    if isinstance(message, ToolMessage):
        return {"role": "tool", "content": message.content, "tool_call_id": message.tool_call_id}
    if not isinstance(message, AIMessage):
        return {"role": _ROLES.get(message.type) or getattr(message, "role", None), "content": message.content}
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    extras = {**message.response_metadata.get(ECHO, {}).get("fields", {}), **message.additional_kwargs}
    return {
        "role": "assistant",
        "content": message.content,
        "tool_calls": [{"id": c["id"] or "", "function": {"name": c["name"], "arguments": c["args"]}} for c in calls],
        **{key: message.additional_kwargs[key] for key in REASONING if key in message.additional_kwargs},
        **{key: extras[key] for key in FIELDS[1:] if key in extras},
    }


def _updated(message: BaseMessage, old: Message, new: Message) -> BaseMessage:
    if signed_size(old) and not signed_size(new):
        message = unsigned(message)
    update: dict[str, Any] = {"content": new["content"] or ""}
    if isinstance(message, AIMessage):
        pairs = zip(message.tool_calls, new["tool_calls"], strict=False)
        update["tool_calls"] = [{**call, "args": sent["function"]["arguments"]} for call, sent in pairs]
        extras = message.additional_kwargs.items()
        update["additional_kwargs"] = {
            k: new.get(k) if k in REASONING else v for k, v in extras if k in new or k not in REASONING
        }
    return message.model_copy(update=update)
