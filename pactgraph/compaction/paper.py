"""The hook of the PACT paper: ask for a summary block, and keep only that and the calls of each earlier reply."""

from collections.abc import Sequence

from pactgraph.compaction.transcript import ChatTurn, Message, find_commands, prose_of, with_text, without_reasoning

INSTRUCTION = """\
Whenever you make a tool call or give a command, write this block ahead of it:
<summary>
Action Required: what you do next
Observed State: the evidence so far that calls for it
Planned Effect: what it should achieve
</summary>
Later turns keep only this block and the call."""


def ask_for_summary(messages: Sequence[Message]) -> list[Message]:
    """At the end of the system prompt, so that it is in the cached prefix of every request."""
    if not messages or messages[0]["role"] not in ("system", "developer"):
        return [{"role": "system", "content": INSTRUCTION}, *messages]
    first, *rest = messages
    content = first.get("content") or ""
    # Behind a second proxy, or the middleware, it has been asked for already.
    if isinstance(content, str):
        content = content if content.endswith(INSTRUCTION) else f"{content}\n\n{INSTRUCTION}".lstrip("\n")
    elif content[-1] != (block := {"type": "text", "text": f"\n\n{INSTRUCTION}"}):
        content = [*content, block]
    return [{**first, "content": content}, *rest]


def project(message: Message, turn: ChatTurn) -> Message:
    """A reply with neither a summary nor a call keeps its text: providers refuse an empty message."""
    whole = turn.texts[0].content
    text = spoken(whole)
    commands = find_commands(text) if turn.commands else []
    summary = summary_in(prose_of(text, commands))
    if not (commands or message.get("tool_calls") or "action required" in summary.lower()):
        summary = ""  # HTML has the same tag
    kept = [f"<summary>\n{summary}\n</summary>"] if summary else []
    kept += [text[start:end] for start, end in commands]
    if kept or message.get("tool_calls"):
        message = with_text(message, "\n".join(kept))
    elif text and text != whole.strip():
        message = with_text(message, text)
    return without_reasoning(message)


def summary_in(prose: str) -> str:
    """The last block, as an earlier one may be a draft."""
    end = prose.rfind("</summary>")
    start = prose.rfind("<summary>", 0, max(end, 0))
    return prose[start + len("<summary>") : end].strip() if start >= 0 else ""


def spoken(text: str) -> str:
    """Without a leading `<think>` span."""
    text = text.strip()
    _, closed, rest = text.partition("</think>")
    return rest.strip() if closed and text.startswith("<think>") else text
