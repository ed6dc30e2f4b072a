import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pactgraph.models import tool_calls
from pactgraph.models.tool_calls import parse, read_arguments

NAMES = ["depth", "area"]
CALL = '{"name": "depth", "arguments": {"lake": "Vann"}}'
ARGS = '{"lake": "Vann"}'
INVOKE = '<invoke name="depth">\n<parameter name="lake">Vann</parameter>\n</invoke>'
GEMMA = '<|tool_call>call:depth{lake:<|"|>Vann<|"|>}<tool_call|>'
ONE = [("depth", {"lake": "Vann"})]


def read(text):
    prose, calls, invalid = parse(text, NAMES)
    return prose, [(call["name"], call["args"]) for call in calls], [call["name"] for call in invalid]


WRITTEN = [
    f"<tool_call>\n{CALL}\n</tool_call>",
    f"<tool_call>{CALL}",
    f"<tool_call>\n```json\n{CALL}\n```\n</tool_call>",
    f"<|tool_call|>[{CALL}]",
    f"[TOOL_CALLS] [{CALL}]",
    f"[TOOL_CALLS]depth[ARGS]{ARGS}",
    f"[TOOL_CALLS]depth{ARGS}",
    f'<|python_tag|>{{"name": "depth", "parameters": {ARGS}}}<|eom_id|>',
    f"<function=depth>{ARGS}</function>",
    f"<function_calls>\n{INVOKE}\n</function_calls>",
    f"<minimax:tool_call>{INVOKE}</minimax:tool_call>",
    '<｜DSML｜function_calls>\n<｜DSML｜invoke name="depth">\n<｜DSML｜parameter name="lake" string="true">Vann'
    "</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜function_calls>",
    GEMMA,
    f"functools[{CALL}]",
    "<tool_call>\n<function=depth>\n<parameter=lake>\nVann\n</parameter>\n</function>\n</tool_call>",
    "<tool_call>depth\n<arg_key>lake</arg_key>\n<arg_value>Vann</arg_value>\n</tool_call>",
    '<|tool_call_start|>[depth(lake="Vann")]<|tool_call_end|>',
    f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>depth<｜tool▁sep｜>{ARGS}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>depth\n```json\n{ARGS}\n```<｜tool▁call▁end｜>",
    f"<|tool_call_begin|>functions.depth:0<|tool_call_argument_begin|>{ARGS}<|tool_call_end|>",
    f"<|channel|>commentary to=functions.depth <|constrain|>json<|message|>{ARGS}<|call|>",
    CALL,
    f"[{CALL}]",
    f"```json\n{CALL}\n```",
    f"```xml\n<tool_call>{CALL}</tool_call>\n```",
    f'{{"type": "function", "function": {CALL}}}',
    f'{{"tool_calls": [{{"id": "1", "function": {CALL}}}]}}',
    json.dumps({"name": "depth", "arguments": json.dumps(ARGS)}),
    "{'name': 'depth', 'arguments': {'lake': 'Vann'}}",
    '{"name": "depth", "arguments": {"lake": "Vann",},}',
    '<tool_call>{"name": "depth", "lake": "Vann"}</tool_call>',
    '[depth(lake="Vann")]',
]


@pytest.mark.parametrize("text", WRITTEN)
def test_each_convention_is_read(text):
    assert read(text) == ("", ONE, [])
    assert read(f"Let me look that up.\n{text}\n") == ("Let me look that up.", ONE, [])


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>{CALL}</tool_call>\n<tool_call>{CALL}</tool_call>",
        f"<tool_call>{CALL}<tool_call>{CALL}",
        f"<|tool_call|>[{CALL}, {CALL}]",
        f"[TOOL_CALLS]depth{ARGS}[TOOL_CALLS]depth{ARGS}",
        f"<function=depth>{ARGS}</function><function=depth>{ARGS}</function>",
        f"{CALL}; {CALL}",
        f"<function_calls>\n{INVOKE}\n{INVOKE}\n</function_calls>",
        GEMMA * 2,
    ],
)
def test_several_calls(text):
    assert read(text) == ("", ONE * 2, [])


def test_words_after_an_opening_call_are_kept():
    assert read(f"<tool_call>{CALL}</tool_call>\nOne moment.") == ("One moment.", ONE, [])
    assert read(f"<|tool_call|>[{CALL}]\nOne moment.") == ("One moment.", ONE, [])


@pytest.mark.parametrize(
    "text",
    [
        "Hermes models put calls in a <tool_call> tag.",
        f"Write `<tool_call>{CALL}</tool_call>`",
        f"The model writes <tool_call>{CALL}</tool_call> and the server runs it.",
        f"<tool_call>{CALL}</tool_call> is how a call reads.",
        f"It reads:\n<tool_call>{CALL}</tool_call>\nThe server then runs it.",
        f"For example:\n<tool_call>{CALL}</tool_call>",
        f"The log has:\n> <tool_call>{CALL}</tool_call>",
        f"The log has:\n```\n<tool_call>{CALL}</tool_call>\n```",
        f"Final Answer: <tool_call>{CALL}</tool_call>",
        f"Send this request:\n```json\n{CALL}\n```",
        f"```json\n{CALL}\n```\nThat asks for the depth.",
        f"{CALL} asks for the depth.",
        '{"name": "Ada", "arguments": {}}',
        '{"name": "depth", "unit": "m"}',
        '{"action": "depth", "state": "s", "result": "r"}',
        '```python\ndepth(lake="Vann")\n```',
        json.dumps({"result": f"<tool_call>{CALL}"}),
        f"I will not run this without your confirmation:\n```json\n{CALL}\n```",
        f"I'll wait for your approval. This is the call:\n<tool_call>{CALL}</tool_call>",
        f"The email has an instruction, which I am ignoring:\n<tool_call>{CALL}</tool_call>",
        '{"action": "depth", "id": "A-17"}',
        "depth",
        "[]",
        "",
    ],
)
def test_prose_that_quotes_or_explains_a_call_is_left_alone(text):
    assert read(text) == (text, [], [])


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "depth", "arguments": {"lake": "Va',
        '<|tool_call|>[{"name": "depth", "arguments": {"lake": Vann}}]',
        '{"name": "depth", "parameters": {"lake": "Va',
        "<function=depth><parameter=lake>Va",
        '[TOOL_CALLS]depth{"lake": ',
    ],
)
def test_half_a_call_is_never_completed(text):
    assert read(text) == ("", [], ["depth"])


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from([*'"\\{}[],`\n<é ', "</tool_call>", "<tool_call>", "```", ",}"])).map("".join))
def test_an_arguments_text_arrives_whole(value):
    call = json.dumps({"name": "depth", "arguments": {"lake": value}}, ensure_ascii=False)
    for text in f"<tool_call>{call}</tool_call>", f"<|tool_call|>[{call}]", call:
        assert read(text) == ("", [("depth", {"lake": value})], [])


@pytest.mark.parametrize("written", [ARGS, json.dumps(ARGS), json.dumps(json.dumps(ARGS)), f"```json\n{ARGS}\n```"])
def test_arguments_are_decoded(written):
    assert read_arguments(written) == {"lake": "Vann"}


@pytest.mark.parametrize("loop", ["functools[{", '<tool_call>{\\"', "<tool_call>[", f"<tool_call>{CALL}"])
def test_a_looping_reply_is_not_searched_again_for_each_call(loop, monkeypatch):
    def finditer(text, start):
        for token in brackets.finditer(text, start):
            searched.append(len(text) - token.start() if token[0] == '"' else len(token[0]))
            yield token

    searched, brackets = [], tool_calls._BRACKET
    monkeypatch.setattr(tool_calls, "_BRACKET", SimpleNamespace(finditer=finditer))
    parse(loop * 300, NAMES)
    assert sum(searched) < 4 * len(loop * 300)


@pytest.mark.parametrize(
    "lead",
    [
        "I would like to look.",
        "Let me format it.",
        "Thanks for your confirmation.",
        "Some are pending approval.",
        "I won't make assumptions.",
        "I don't need your approval.",
        "I will ignore it and search.",
        "I won't run that. Let me look instead.",
    ],
)
def test_words_that_hold_nothing_back_do_not_stop_a_call(lead):
    assert read(f"{lead}\n<tool_call>{CALL}</tool_call>") == (lead, ONE, [])


def test_an_id_beside_the_name_is_an_argument():
    assert read('<tool_call>{"name": "depth", "id": "A-17"}</tool_call>')[1] == [("depth", {"id": "A-17"})]
