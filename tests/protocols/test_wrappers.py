"""Every family's reasoning is set apart, however the reply is cut into pieces."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from scripts import agents, pact, seen_by

from pactgraph import ScriptedModel, pipeline
from pactgraph.protocols import wrappers
from pactgraph.protocols.reply import split_reasoning
from pactgraph.protocols.wrappers import ReplySplitter

FAMILIES = [
    "<think>\nSECRET\n</think>\n\n{}",
    "<think>SECRET</think><response>{}</response>",
    "SECRET\n</think>\n<response>\n{}\n</response>",
    "<think>\nSECRET\n</think>\n<answer>\n{}\n</answer>",
    "<think:6124c78e>SECRET</think:6124c78e>{}",
    "<seed:think>SECRET</seed:think>{}",
    "SECRET</seed:think>{}",
    "<mm:think>SECRET</mm:think>{}",
    "<ifm|think_fast>SECRET</ifm|think_fast>{}",
    "[THINK]SECRET[/THINK]{}",
    "◁think▷SECRET◁/think▷{}",
    "<|open|>think<|sep|>SECRET<|close|>think<|sep|><|open|>response<|sep|>{}<|close|>response<|sep|>",
    "<|START_THINKING|>SECRET<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
    "<|channel>thought\nSECRET<channel|>{}<turn|>",
    "<|begin_of_thought|>SECRET<|end_of_thought|><|begin_of_solution|>{}<|end_of_solution|>",
    "<think>SECRET</think><|begin_of_box|>{}<|end_of_box|>",
    "SECRET\n\n    x = 1</think>{}",
    "<|plamo:begin_think:plamo|>SECRET<|plamo:end_think:plamo|>{}",
    "<|content_thinking|>SECRET<|end_message|><|message_model|><|content_text|>{}<|end_message|>",
    "to=self<|message|>SECRET<|eom|><|start|>assistant to=user<|message|>{}<|eot|>",
    "Here is my thought process:\nSECRET\nHere's my response:\n{}",
    "<|start|>assistant<|channel|>analysis<|message|>SECRET<|end|><|start|>assistant<|channel|>final<|message|>{}",
    "<|channel|>analysis<|message|>SECRET<|end|><|channel|>final <|constrain|>json<|message|>{}<|return|>",
    "<|channel|>commentary to=functions.f<|message|>SECRET<|call|><|channel|>final<|message|>{}<|end|>",
    "SECRET<|end|><|start|>assistant<|channel|>final<|message|>{}",
    "analysisSECRET.assistantfinal{}",
    "analysis of SECRET.assistantfinal{}",
    "SECRET\n```python\nnever closed\n</think>\n\n{}",
    'SECRET, a 5" pipe</think>{}',
]
PAGE = "It is Bergen.\n\n```xml\n<response><think>kept</think></response>\n```\n\nA final analysis."


def in_pieces(content, size):
    splitter, text = ReplySplitter(), ""
    pieces = [splitter.add(content[n : n + size]) for n in range(0, len(content), size)]
    for piece in [*pieces, splitter.add("", last=True)]:
        text = ("" if piece.restart else text) + piece.text
    return text


@pytest.mark.parametrize("form", FAMILIES)
def test_each_family_gives_the_bare_answer(form):
    reasoning, text = split_reasoning(form.format(PAGE))
    assert ("SECRET" in reasoning, text) == (True, PAGE)
    assert in_pieces(form.format(PAGE), 1).strip() == PAGE


@pytest.mark.parametrize("form", [form for form in FAMILIES if not form.startswith(("SECRET", "analysis of"))])
def test_reasoning_that_is_cut_off_is_all_private(form):
    assert split_reasoning(form.partition("SECRET")[0] + "SECRET and", cut_off=True)[1] == ""


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("Result: <think>SECRET</think>fine", "Result: fine"),
        ("It is <think>the SECRET</think>Bergen.", "It is Bergen."),
        ('It is "Bergen".<think>a "SECRET"</think>', 'It is "Bergen".'),
        ("Sure. <think>SECRET, never closed", "Sure."),
        ('{"result": "<think>SECRET</think>fine"}', '{"result": "fine"}'),
        ("Sure.\n<think> the SECRET</think>Bergen.", "Sure.\nBergen."),
        ("<response>Bergen", "Bergen"),
        ('<think>I say "SECRET"</think>"Bergen" it is.', '"Bergen" it is.'),
        ("<think>\n\n</think>\n\nSECRET\n</think>\n\nBergen", "Bergen"),
        ("<think>split(r'</think>', SECRET)</think>Bergen", "Bergen"),
        ("SECRET, </think> 答案是五", "答案是五"),
        ("<THINKING>SECRET</THINKING>Bergen", "Bergen"),
        ("<|channel|>final<|message|>```\nx\n```<|end|> Done.<|return|>", "```\nx\n``` Done."),
        ("<|channel|>final<|message|>Bergen<|return|>", "Bergen"),
        ("finalIt is Bergen.", "It is Bergen."),
    ],
)
def test_wrappers_count_anywhere(content, text):
    assert split_reasoning(content)[1] == text


@pytest.mark.parametrize(
    "text",
    [
        "Write `<think>x</think>` first.",
        'It starts with "<seed:think>" and ends with “</seed:think>”.',
        "It stands between <think> and </think>.",
        "Qwen writes <think> before it answers.",
        "So:\n<think> tags hide the reasoning.",
        "Result: ```\n<think>\nx\n</think>\n\ny\n```",
        "````md\n```\n[THINK]x[/THINK]\n```\n````",
        "It said:\n> <think>x</think>",
        "Use `<|channel|>final<|message|>` and `<|end|>`.",
        "<response><status>ok</status></response>",
        "The <answer>4</answer> is marked.",
        "Here is my thought process: add them, which gives 4.",
        "Here is my response: 4",
        "analysis.py holds it.",
        "finalScore = 3",
        "The model emits **<think>** first.",
        "Qwen3 会把推理过程放在<think>标签里，然后回答。",
        "模型输出以 </think> 结束推理。",
        "Das Modell schreibt ein <think>-Tag davor.",
        "Use re.sub(r'<think>.*?</think>', '', text) to strip it.",
        "Put it inside <thinking></thinking> and go on.",
        "For example:\n\n    <think>\n    x\n    </think>\n\nThe end.",
        "Tags:\n- <think> opens it.\n- </think> closes it.\n\nThe end.",
        "Fields:\n1. <reasoning>: the grounds.\n\nThe end.",
        "| Tag | Use |\n|--|--|\n| <think> | Reasoning |\n\nThe end.",
    ],
)
def test_a_reply_that_only_mentions_a_marker_keeps_it(text):
    assert split_reasoning(text) == ("", text)
    assert split_reasoning(f"<think>hm</think>First.\n{text}") == ("hm", f"First.\n{text}")


MARKS = [m for wrapper in wrappers.REASONING for m in wrapper.opens + wrapper.closes + wrapper.ends]
NOISE = ["<response>", "</response>", "<think:ab>", "<|message|>", "\n", "\n\n", " ", "`", "```\n", '"', " tag", "<"]
CONTENTS = st.lists(st.sampled_from(MARKS) | st.sampled_from(NOISE) | st.just("ж"), max_size=12).map("".join)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(CONTENTS, st.integers(1, 9))
def test_nothing_is_lost_and_the_pieces_make_no_difference(content, size):
    reasoning, text, _ = ReplySplitter().add(content, last=True)
    assert (reasoning + text).count("ж") == content.count("ж")
    assert in_pieces(content, size) == text


def test_an_engine_knows_at_once_when_the_reasoning_starts_and_ends():
    splitter = ReplySplitter()
    assert [(splitter.add(token), splitter.thinking)[1] for token in ("<think>", "x", "</think>")] == [
        True,
        True,
        False,
    ]
    assert ReplySplitter(opened="<think>").add("hm</think>4")[:2] == ("hm", "4")


CUT = AIMessage("Half of it", response_metadata={"finish_reason": "length"})


def test_what_one_run_shows_of_a_template_changes_no_other_run():
    model = ScriptedModel(["musing</think>fine", "done", CUT, "done"])
    team = pipeline(agents("a", "b"), model=model, protocol="conclusion")
    team.invoke({"question": "q"})
    assert team.invoke({"question": "q"})["channel"].messages[0].result == "Half of it"


def test_a_template_that_is_known_to_open_the_reasoning_leaks_none_on_the_first_call():
    model = ScriptedModel({"a": CUT, "b": pact(answer="x")}, model_name="DeepSeek-R1-Distill-Qwen-7B")
    pipeline(agents("a", "b"), model=model).invoke({"question": "q"})
    assert "Half" not in seen_by(model, "b")

    draft = "Final Answer: a SECRET draft, long enough to go out as it is written\n</think>\n\nFinal Answer: 4"
    team = pipeline(agents("a"), model=ScriptedModel(draft, model_name="QwQ-32B"))
    chunks = team.stream({"messages": [("user", "q")]}, stream_mode="messages")
    assert "".join(chunk.text for chunk, _ in chunks) == "4"
