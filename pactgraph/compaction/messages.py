"""The rewrite as a plain function, on OpenAI's dicts or LangChain's messages."""

import logging
from collections.abc import Sequence
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage

from pactgraph.compaction.rewrite import KEEP, Mode, RewriteRule
from pactgraph.compaction.transcript import REASONING, Message, NotUnderstood
from pactgraph.errors import InputError

M = TypeVar("M", bound=BaseMessage | dict[str, Any])

_ROLES = {"system": "system", "human": "user", "SystemMessageChunk": "system", "HumanMessageChunk": "user"}
_log = logging.getLogger("pactgraph")


def rewrite_history(
    messages: Sequence[M], *, mode: Mode = "fold", keep: int = KEEP, keep_tools: Sequence[str] = ()
) -> list[M]:
    """The messages to send in place of an agent's history. Give it the whole history each time, never its own output.

    Args:
        messages: OpenAI or LangChain chat messages, which are not changed. A history that is not a valid chat comes
            back as it is, with a warning.
        mode: "fold" turns old turns into short records. "paper" is the PACT paper's hook.
        keep: How many of the latest turns a fold leaves whole, at least.
        keep_tools: The tools whose results a fold never cuts.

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
    return rewritten(messages, RewriteRule(mode, keep, keep_tools))


def rewritten(messages: Sequence[M], rule: RewriteRule) -> list[M]:
    if not isinstance(messages, Sequence) or isinstance(messages, str | bytes):
        raise InputError(f"A history is a list of messages, not a {type(messages).__name__}.")
    given = [_as_dict(message) if isinstance(message, BaseMessage) else message for message in messages]
    try:
        sent = rule.apply(given).messages
    except NotUnderstood as error:
        _log.warning("The history was left as it is: %s.", error)
        return list(messages)
    result: list[Any] = []
    if len(sent) > len(given):
        system, *sent = sent
        result.append(SystemMessage(system["content"]) if messages and messages[0] is not given[0] else system)
    for message, old, new in zip(messages, given, sent, strict=True):
        result.append(message if new == old else _updated(message, new) if isinstance(message, BaseMessage) else new)
    return result


def _as_dict(message: BaseMessage) -> Message:
    if isinstance(message, ToolMessage):
        return {"role": "tool", "content": message.content, "tool_call_id": message.tool_call_id}
    if not isinstance(message, AIMessage):
        return {"role": _ROLES.get(message.type) or getattr(message, "role", None), "content": message.content}
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    return {
        "role": "assistant",
        "content": message.content,
        "tool_calls": [{"id": c["id"] or "", "function": {"name": c["name"], "arguments": c["args"]}} for c in calls],
        **{key: message.additional_kwargs[key] for key in REASONING if key in message.additional_kwargs},
    }


def _updated(message: BaseMessage, new: Message) -> BaseMessage:
    update: dict[str, Any] = {"content": new["content"] or ""}
    if isinstance(message, AIMessage):
        pairs = zip(message.tool_calls, new["tool_calls"], strict=False)
        update["tool_calls"] = [{**call, "args": sent["function"]["arguments"]} for call, sent in pairs]
        extras = message.additional_kwargs.items()
        update["additional_kwargs"] = {
            k: new.get(k) if k in REASONING else v for k, v in extras if k in new or k not in REASONING
        }
    return message.model_copy(update=update)
