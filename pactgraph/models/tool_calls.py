"""Read the tool calls that a model wrote as text, in the convention of any common model family.

Running a call that was only quoted is worse than missing one, so calls must open or end the reply, outside code spans
and quotations. Half a call is never completed: it is an invalid call, which the model is asked to write again.
"""

import ast
import json
import re
import uuid
import warnings
from collections.abc import Collection, Iterator
from typing import Any

from langchain_core.messages import InvalidToolCall, ToolCall
from langchain_core.messages.tool import invalid_tool_call, tool_call

CALL, END_CALL = "<tool_call>", "</tool_call>"
HARMONY_CALL = re.compile(r"(?:<\|start\|>assistant)?<\|channel\|>commentary to=")
"""gpt-oss calls on a channel that is otherwise as private as its reasoning."""

Attempt = ToolCall | InvalidToolCall

_DSML = "(?:｜DSML｜)?"
_FUNCTION = rf'<function=|<{_DSML}invoke name="'
_GEMMA_QUOTE = '<|"|>'
_OPENS = (
    r"<(?:tool_calls?|function_calls?|TOOLCALL)>"  # Hermes, Qwen, GLM, Granite 20B, Jamba, Nemotron
    r"|<\|(?:tool_call|tool_call_start|python_tag|python_start)\|>"  # Granite, Phi, LFM, Llama
    r"|\[TOOL_CALLS\]|\bfunctools(?=\[\s*\{)"  # Mistral, Phi
    r"|(?:<\|tool_calls_section_begin\|>\s*)?<\|tool_call_begin\|>"  # Kimi
    r"|(?:<｜tool▁calls▁begin｜>\s*)?<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?"  # DeepSeek
    rf"|{HARMONY_CALL.pattern}"
    r"|<(?:minimax:|｜DSML｜)(?:tool_calls?|function_calls)>"  # MiniMax, DeepSeek from V3.2
    r"|<\|tool_call>call:"  # Gemma 4
    rf"|(?={_FUNCTION})"  # Llama, Qwen Coder, Claude
)
_CLOSES = (
    r"</(?:minimax:|｜DSML｜)?(?:tool_calls?|function_calls?|TOOLCALL)>|<｜tool▁calls?▁end｜>|<tool_call\|>"
    r"|<\|(?:/tool_call|tool_call_end|tool_calls_section_end|python_end|eom_id|eot_id|call)\|>"
)
_STRING = r'"(?:[^"\\]|\\.)*+"'
_OPEN_OR_CODE = re.compile(rf"(?P<code>```(?s:.*?)(?:```|\Z)|`[^`\n]*`|(?m:^>.*))|{_OPENS}")
_END = re.compile(
    rf"(?P<closed>(?:(?:{_CLOSES})\s*?)+)|(?!{_FUNCTION})(?:{_OPENS})|(?P<function></(?:function|{_DSML}invoke)>)"
)
_BRACKET = re.compile(rf'{_STRING}|["\[\]{{}}]', re.DOTALL)
_TRAILING_COMMA = re.compile(rf'({_STRING}|".*)|,(?=\s*[\]}}])', re.DOTALL)
_NAME_FIRST = re.compile(
    rf'(?:{_FUNCTION})?([\w.-]++)(?::\d+)?(?:"?>)?\s*+'
    r"(?:\[CALL_ID\]\w+)?(?:\[ARGS\]|<\|tool_call_argument_begin\|>|<｜tool▁sep｜>"
    r"|(?:<\|constrain\|>)?(?:json)?<\|message\|>)?\s*+(?=[{<`]|\Z)"
)
_PARAMETER = re.compile(
    rf'\s*(?:<parameter=([^<>]+)>|<arg_key>([^<>]+)</arg_key>\s*<arg_value>|<{_DSML}parameter name="([^"<>]+)"[^<>]*>)'
)
_PARAMETER_END = re.compile(rf"</{_DSML}parameter>|</arg_value>")
_BARE_KEY = re.compile(r"(?<=[{,])\s*+([\w.-]++):")
_LOOKS_LIKE_A_CALL = re.compile(r"[\[{]|```|<function=|[\w.]++\(|\Z")
_NAMED = re.compile(r"""["']name["']\s*:\s*["']([^"']+)["']""")
_NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "tool_input", "action_input")
_CALL_KEYS = {*_NAME_KEYS, *_ARGUMENT_KEYS, "id", "type"}
_ANSWERED = re.compile(r"^[ \t#*_]*+(?:final answer|result)[*_]*:", re.IGNORECASE | re.MULTILINE)
_EXPLAINS = re.compile(
    r"(?i)\b(?:example|e\.g\.|for instance|(?<!me )(?<!ll )(?<!to )format|syntax|like this|looks? like"
    r"|would(?! like to))\W"
)
_HOLDS_BACK = re.compile(
    r"(?i)\b(?:(?:will not|won['’]t|not going to|refuse to) (?:run|call|execute|make|do|send|perform|follow)"
    r" (?:it|this|that|the (?:call|following))\b"
    r"|(?:(?:am|I['’]m|will be) ignoring|(?:will|I['’]ll) ignore)\b[^.\n]*:\Z|call (?:that )?I propose|proposed call"
    r"|(?<!n['’]t )(?<!not )(?:without|awaiting|wait(?:ing)? for|need) your (?:approval|confirmation|permission))"
)
_ANNOUNCES = re.compile(r"\b(?:I['’]ll|I will|I need to|I['’]m going to|let me|let['’]s|calling)\b", re.IGNORECASE)
_LONGEST_LEAD = 300
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, OverflowError)


def parse(text: str, names: Collection[str]) -> tuple[str, list[ToolCall], list[InvalidToolCall]]:
    """Split a reply into its prose, its calls, and its attempts at calls. `names` are those of the model's tools."""
    prose, attempts = _unmarked(text, names) or _marked(text, names) or (text, [])
    return (
        prose,
        [attempt for attempt in attempts if attempt["type"] == "tool_call"],
        [attempt for attempt in attempts if attempt["type"] == "invalid_tool_call"],
    )


def read_arguments(value: object) -> dict[str, Any] | None:
    """A call's arguments, however often they were encoded. None if they are not one whole object."""
    for _ in range(4):
        if not isinstance(value, str):
            break
        try:
            value = read_value(value) if value.strip() else None
        except ValueError:
            return None
    return {} if value is None else value if isinstance(value, dict) else None


def read_value(text: str) -> Any:
    """JSON, also in a fence, with trailing commas, or written as Python. Raises ValueError."""
    text = _unfenced(text.strip())
    try:
        return json.loads(_TRAILING_COMMA.sub(r"\1", text), strict=False)
    except _UNREADABLE as error:
        try:
            return _literal(_python(text))
        except _UNREADABLE:
            raise ValueError(str(error)) from None


def known_name(name: str, names: Collection[str]) -> str:
    """Some models put a namespace before the name, or leak a control token after it."""
    bare = name.partition("<|")[0].strip().rpartition(".")[2]
    return bare if name not in names and bare in names else name


def new_id() -> str:
    return f"call_{uuid.uuid4().hex[:12]}"


def _marked(text: str, names: Collection[str]) -> tuple[str, list[Attempt]] | None:
    """Calls behind a model family's own marker."""
    prose, bodies, kept_to = [], [], 0
    for start, body, end in _blocks(text, names):
        prose.append(text[kept_to:start])
        bodies.append(body)
        kept_to = end
    if not bodies:
        return None
    lead, rest = prose[0].strip(), text[kept_to:]
    opens = not lead and not rest.partition("\n")[0].strip()
    if not (opens or (not rest.strip() and not _introduces_a_quotation(lead))):
        return None
    return "".join([*prose, rest]).strip(), [attempt for body in bodies for attempt in _read(body, names)]


def _blocks(text: str, names: Collection[str]) -> Iterator[tuple[int, str, int]]:
    """The start, body and end of each marked call. The end tag is optional: models often stop without it."""
    # A reply in JSON may quote a call in one of its strings.
    at, balanced = _value_end(text, _past_space(text, 0)) or 0, True
    while opened := _OPEN_OR_CODE.search(text, at):
        at = opened.end()
        if opened["code"]:
            continue
        start = _past_space(text, at)
        named = _NAME_FIRST.match(text, start)
        if not (_LOOKS_LIKE_A_CALL.match(text, start) or (named and known_name(named[1], names) in names)):
            continue
        # A tag inside an argument's text ends nothing. A value that never closes may be searched to the end: once only.
        value = named.end() if named else start
        value_end = _value_end(text, value) if balanced else None
        balanced &= bool(value_end) or not text.startswith(("{", "["), value)
        ended = _END.search(text, value_end or start)
        if ended and ended["function"]:
            stop, after = ended.start(), _END.match(text, _past_space(text, ended.end()))
            at = after.end() if after and after["closed"] else ended.end()
        elif ended and ended["closed"]:
            stop, at = ended.span()
        else:
            stop = at = ended.start() if ended else len(text)
            if value_end and text[value_end:stop].strip()[:1] not in ("", ";", ",", "{"):
                stop = at = value_end
        yield opened.start(), text[start:stop].strip(), at


def _past_space(text: str, at: int) -> int:
    while at < len(text) and text[at].isspace():
        at += 1
    return at


def _value_end(text: str, start: int) -> int | None:
    """Where the object or list that starts there closes. None if it does not, before the next tag."""
    if not text.startswith(("{", "["), start):
        return None
    depth, at = 0, start
    for token in _BRACKET.finditer(text, start):
        if token[0] == '"' or "<" in text[at : token.start()] or text.startswith("[TOOL_CALLS]", token.start()):
            break
        depth, at = depth + (token[0] in "[{") - (token[0] in "]}"), token.end()
        if not depth:
            return at
    return None


def _unmarked(text: str, names: Collection[str]) -> tuple[str, list[Attempt]] | None:
    """A bare or fenced call. It could be an answer, so it must name a tool and be all that the reply says."""
    first = re.search(r"^[ \t]*+(?:```|[\[{])", text, re.MULTILINE)
    lead, body = (text[: first.start()].strip(), text[first.start() :].strip()) if first else ("", text.strip())
    if lead and (len(lead) > _LONGEST_LEAD or not _ANNOUNCES.search(lead) or _introduces_a_quotation(lead)):
        return None
    body = _unfenced(body)
    if body.startswith((CALL, "<function=")):
        marked = _marked(body, names)
        return (lead, marked[1]) if marked and not marked[0] else None
    try:
        items = _items(body)
    except ValueError:
        # Cut off or misspelt, unless prose goes on after it.
        end, named = _value_end(body, 0), _NAMED.match(body.removeprefix("```json").lstrip("[{ \n"))
        if not (named and named[1] in names and end in (None, len(body)) and "```" not in body[3:]):
            return None
        return (lead, _read(body, names)) if any(f'"{key}"' in body for key in _ARGUMENT_KEYS) else None
    if not all(map(_is_only_a_call, items)):
        return None
    attempts = [_attempt(item, names) for item in items]
    return (lead, attempts) if attempts and all(attempt["name"] in names for attempt in attempts) else None


def _is_only_a_call(item: Any) -> bool:
    """With no place for arguments, `{"action": "refund", "id": "A-17"}` is a classifier's answer."""
    if not (isinstance(item, dict) and item.keys() <= _CALL_KEYS):
        return False
    return any(key in item for key in _ARGUMENT_KEYS) or not item.keys() & {"action", "id"}


def _introduces_a_quotation(lead: str) -> bool:
    end = lead[-_LONGEST_LEAD:]
    held_back = (held := _HOLDS_BACK.search(end)) and not _ANNOUNCES.search(end, held.end())
    return bool(_ANSWERED.search(lead) or held_back or _EXPLAINS.search(end.rpartition("\n")[2] + " "))


def _read(body: str, names: Collection[str]) -> list[Attempt]:
    if named := _NAME_FIRST.match(body):
        written = body[named.end() :]
        if written.startswith("{") and _BARE_KEY.match(written, 1):
            written = _gemma_as_json(written)
        return [_attempt({"name": named[1], "arguments": _parameters(written) or written}, names)]
    try:
        return [_attempt(item, names) for item in _items(_unfenced(body))]
    except ValueError as error:
        named, reason = _NAMED.search(body), f"The call is not valid JSON: {error}."
        return [invalid_tool_call(name=named[1] if named else None, args=body, id=new_id(), error=reason)]


def _gemma_as_json(written: str) -> str:
    """Gemma leaves keys bare, and has a token of its own around a text."""
    parts = written.split(_GEMMA_QUOTE)
    if len(parts) % 2 == 0 or any('"' in part for part in parts[::2]):
        return written
    return "".join(json.dumps(part) if n % 2 else _BARE_KEY.sub(r'"\1":', part) for n, part in enumerate(parts))


def _items(body: str) -> list[Any]:
    """The calls of a list, of objects in a row, or of Python's call syntax, each as the model wrote it."""
    pieces, at = [], 0
    while end := _value_end(body, at):
        pieces.append(body[at:end])
        at = _past_space(body, end)
        at = _past_space(body, at + body.startswith((";", ","), at))
    try:
        values = [read_value(piece) for piece in (pieces if pieces and at == len(body) else [body])]
    except ValueError:
        if calls := _python_calls(body):
            return calls
        raise
    values = [value.get("tool_calls", value) if isinstance(value, dict) else value for value in values]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    # As in OpenAI's API, the call may lie one level down.
    return [
        item["function"] if isinstance(item, dict) and isinstance(item.get("function"), dict) else item
        for item in items
    ]


def _attempt(item: Any, names: Collection[str]) -> Attempt:
    fields = item if isinstance(item, dict) else {}
    name = next((known_name(fields[key], names) for key in _NAME_KEYS if isinstance(fields.get(key), str)), None)
    frame = _CALL_KEYS if fields.get("type") in ("function", "tool_use", "tool_call") else _NAME_KEYS
    beside = {key: value for key, value in fields.items() if key not in frame}
    arguments = read_arguments(next((fields[key] for key in _ARGUMENT_KEYS if key in fields), beside))
    if name and arguments is not None:
        return tool_call(name=name, args=arguments, id=new_id())
    reason = 'A call is an object with a "name" and an object of "arguments".'
    return invalid_tool_call(name=name, args=json.dumps(item, ensure_ascii=False), id=new_id(), error=reason)


def _parameters(written: str) -> dict[str, str] | None:
    """Arguments as tags, each with its value as text."""
    arguments, at = {}, 0
    while (opened := _PARAMETER.match(written, at)) and (closed := _PARAMETER_END.search(written, opened.end())):
        arguments[opened[1] or opened[2] or opened[3]] = (
            written[opened.end() : closed.start()].removeprefix("\n").removesuffix("\n")
        )
        at = closed.end()
    return None if written[at:].strip() else arguments


def _python_calls(body: str) -> list[dict[str, Any]]:
    try:
        tree, calls = _python(body), []
        for node in tree.elts if isinstance(tree, ast.List) else [tree]:
            if not isinstance(node, ast.Call) or node.args or not all(word.arg for word in node.keywords):
                return []
            arguments = {word.arg: _literal(word.value) for word in node.keywords}
            calls.append({"name": ast.unparse(node.func), "arguments": arguments})
    except _UNREADABLE:
        return []
    return calls


def _python(text: str) -> ast.expr:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text, mode="eval").body


def _literal(node: ast.expr) -> Any:
    """Only what JSON could have held."""
    return json.loads(json.dumps(ast.literal_eval(node)))


def _unfenced(text: str) -> str:
    opened = re.match(r"```(?:json|xml|tool_calls?|tool_code)?\s", text)
    return text[opened.end() : -3].strip() if opened and text.endswith("```", opened.end()) else text
