"""OpenAI's Responses. A reply is a run of items, and a call and its output are paired by `call_id`.

Every item keeps its place and its id, and reasoning items are never changed, so each stays with what followed it.
"""

from typing import Any

from pactgraph.compaction import marks
from pactgraph.compaction.apis.base import MALFORMED, Api, only_folds, opaque_size
from pactgraph.compaction.rewrite import RewriteRule, Rewritten
from pactgraph.compaction.transcript import ChatHistory, Message, NotUnderstood, Text

_CALLS = {"function_call": "arguments", "custom_tool_call": "input"}
"""With the field that holds their arguments."""
BUILT_IN_CALLS = ("shell_call", "local_shell_call", "apply_patch_call")
"""Each has a schema of its own, so only its output is shortened."""
_OUTPUTS = tuple(f"{kind}_output" for kind in (*_CALLS, *BUILT_IN_CALLS))
_TEXTS = ("input_text", "output_text", "text")

Origins = list[list[int]]
"""For each message of the transcript, the positions of its items."""


class ResponsesApi(Api):
    name = "Responses"
    key = "input"

    def history(self, fields: Message) -> list[Any]:
        if fields.get("previous_response_id") or fields.get("conversation"):
            raise NotUnderstood("the history is on the server")
        given = fields.get("input")
        return [{"role": "user", "content": given}] if isinstance(given, str) else super().history(fields)

    def transcript(self, fields: Message) -> ChatHistory:
        return self._read(fields)[0]

    def rewrite(self, fields: Message, rule: RewriteRule) -> tuple[list[Any], Rewritten]:
        transcript, origins = self._read(fields)
        only_folds(self, rule)
        rewritten, sent = rule.fold(transcript), list(self.history(fields))
        for position, text in rewritten.records.items():
            _write(sent, origins[position], text)
        if rule.cache.has_marks:
            ends = [origins[position][-1] for position in rewritten.marks if origins[position]]
            ends = [n for n in ends if not str(sent[n].get("type")).startswith(BUILT_IN_CALLS)]
            marks.mark_for_openai(sent, ends, fields, "input_text")
        return sent, rewritten

    def _read(self, fields: Message) -> tuple[ChatHistory, Origins]:
        instructions = fields.get("instructions")
        read: list[Message] = [{"role": "system", "content": instructions if isinstance(instructions, str) else ""}]
        transcript, replying = ChatHistory(read), False
        origins: Origins = [[]]
        for n, item in enumerate(self.history(fields)):
            try:
                kind = item.get("type") or "message"
                of_reply = kind == "reasoning" or kind.endswith("_call") or item.get("role") == "assistant"
                if of_reply and not replying:
                    read.append({"role": "assistant", "content": [], "tool_calls": []})
                elif kind in _OUTPUTS:
                    read.append({"role": "tool", "tool_call_id": item.get("call_id") or item["id"], "content": []})
                elif kind == "message" and not of_reply:
                    read.append({"role": item["role"], "content": []})
                origins += [[]] if len(origins) < len(read) else []
                replying = of_reply
                if opaque := _take(read[-1], kind, item):
                    transcript.opaque[len(read) - 1] = transcript.opaque.get(len(read) - 1, 0) + opaque
                if kind in ("message", *_CALLS, *BUILT_IN_CALLS, *_OUTPUTS):
                    origins[-1].append(n)
            except MALFORMED:
                raise NotUnderstood(f"item {n} is malformed") from None
        return transcript, origins


def _take(message: Message, kind: str, item: Message) -> int:
    """Add an item to the transcript's message, and return the size of what is neither text nor a call."""
    if kind in _CALLS:
        function = {"name": item["name"], "arguments": item[_CALLS[kind]] + ""}
        message["tool_calls"].append({"id": item["call_id"], "function": function})
        return 0
    if kind in BUILT_IN_CALLS:
        function = {"name": kind.removesuffix("_call")}
        message["tool_calls"].append({"id": item.get("call_id") or item["id"], "function": function})
    if kind != "message" and kind not in _OUTPUTS:
        return opaque_size(item)
    content: Any = item["content"] if kind == "message" else item.get("output") or ""
    if kind == "shell_call_output":
        content = "\n".join([text for each in content for text in (each["stdout"], each["stderr"]) if text])
    if isinstance(content, str):
        message["content"].append(content)
        return 0
    message["content"] += [part["text"] if part["type"] in _TEXTS else part for part in content]
    return sum([opaque_size(part) for part in content if part["type"] not in _TEXTS])


def _write(items: list[Message], positions: list[int], text: Text) -> None:
    arguments, words = iter(text.arguments), text.content
    for n in positions:
        item, kind = items[n], items[n].get("type") or ""
        if key := _CALLS.get(kind):
            items[n] = item if (given := next(arguments)) == item[key] else {**item, key: given}
        elif kind in BUILT_IN_CALLS:
            next(arguments)
        elif kind == "shell_call_output":
            # Each command keeps its outcome.
            first, *others = [{**each, "stdout": "", "stderr": ""} for each in item["output"]]
            items[n] = {**item, "output": [{**first, "stdout": words}, *others]}
        else:
            key = "output" if kind in _OUTPUTS else "content"
            # OpenAI refuses a reasoning item without the message that followed it, so none is left out or empty.
            items[n], words = {**item, key: _reading(item[key], words or "…")}, ""


def _reading(content: Any, words: str) -> Any:
    """The content with these words for all of its text. Annotations point into the old text, so they go."""
    if isinstance(content, str):
        return words
    texts = [part for part in content if part["type"] in _TEXTS]
    if not texts:
        return content
    kept = {marks.OPENAIS: mark} if (mark := next(marks.marks_in(texts, marks.OPENAIS), None)) else {}
    new = {**texts[0], **kept, "text": words, **{key: [] for key in ("annotations", "logprobs") if texts[0].get(key)}}
    return [new if part is texts[0] else part for part in content if part is texts[0] or part["type"] not in _TEXTS]
