"""Pages of Markdown arrive whole: at the next agent, at the user, and in the stream."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessageChunk
from scripts import agents, pact, seen_by

from pactgraph import Channel, Pact, Reply, ScriptedModel, Summary, TurnView, pipeline
from pactgraph.protocols import as_protocol
from pactgraph.protocols.base import Route
from pactgraph.protocols.labels import FIELDS, defuse, parse_reply
from pactgraph.protocols.reply import split_reasoning
from pactgraph.protocols.reply_format import Replies, ReplyFormat
from pactgraph.turns.streaming import AnswerFeed

REPORT = """# Heat pumps

## Summary

需要は4%伸びた。 So the final answer is not yet in.

## Result

- Result: 5
- Action: Hire

| Field | Value |
|---|---|
| State: | Oregon |

State: Oregon
Summary: Scarce installers.

```python
result: int = 3
```

Close each form with:
Final Answer: none of the above

The end."""
ONE_ANSWER = REPORT.replace("Final Answer:", "Choice:")
INPUTS = [{"question": "Report?"}, {"messages": [("user", "Report?")]}]


@pytest.mark.parametrize("given", INPUTS)
@pytest.mark.parametrize(
    ("protocol", "handoff"),
    [
        ("pact", pact(REPORT)),
        ("pact", json.dumps({"action": "I wrote.", "state": "", "result": REPORT})),
        ("pact:result", pact(REPORT)),
        ("pact:result", f"Result: {REPORT}"),
        ("summary", f"Work.\n\n## Summary\nMore work.\nSummary: {REPORT}"),
        *((name, REPORT) for name in ("full", "conclusion", "concise", "artifact")),
        ("artifact", pact(REPORT)),
    ],
)
def test_a_report_arrives_whole(protocol, handoff, given):
    model = ScriptedModel({"a": handoff, "b": pact(answer=REPORT)})
    out = pipeline(agents("a", "b"), model=model, protocol=protocol).invoke(given)
    assert out["channel"].messages[0].result == out["answer"] == REPORT
    assert len(model.requests_by["a"]) == 1
    assert REPORT in seen_by(model, "b").replace("\n> ", "\n")


@pytest.mark.parametrize("given", INPUTS)
@pytest.mark.parametrize("protocol", ["pact", "conclusion", "artifact"])
def test_a_report_without_labels_is_the_answer(protocol, given):
    out = pipeline(agents("a"), model=ScriptedModel(ONE_ANSWER), protocol=protocol).invoke(given)
    assert out["answer"] == ONE_ANSWER


def test_a_summarising_models_text_is_all_summary():
    assert Summary(model=ScriptedModel("")).project(Reply(REPORT), TurnView("a")).result == REPORT


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("Mind the gap.\n" + pact("r"), "Mind the gap.\n\nr"),
        (f"Before.\n```\n{pact('r')}\n```\nAfter.", "Before.\n\nr\n\nAfter."),
        (
            'See \\alpha.\n```json\n{"action": "a", "state": "s", "result": "r", "risk": 1, "result": "2"}\n```\nEnd.',
            "See \\alpha.\n\nr\n\nrisk: 1\nresult (5): 2\n\nEnd.",
        ),
        ("Action: a\nState: s\nResult:\n    indented()\n    code()", "    indented()\n    code()"),
        ("Final Answer: 4\n" + pact("r"), "r"),
        ("Action: a\nState: the log\n- Result: 5\nResult: r", "r"),
        (pact("r", answer="I cannot tell without the yard's name."), None),
    ],
)
def test_text_outside_the_fields_joins_the_result(text, result):
    message = Pact().project(Reply(text), TurnView("a", answering="may"))
    assert (message.result, message.malformed) == (result or text.partition("Result: ")[2], False)


def test_in_a_chat_the_user_gets_what_precedes_the_label():
    def chat(reply):
        return pipeline(agents("a"), model=ScriptedModel(reply)).invoke(INPUTS[1])

    assert chat(f"{ONE_ANSWER}\nFinal Answer: See above.")["answer"] == f"{ONE_ANSWER}\n\nSee above."
    out = chat("Let me see.\nFinal Answer: Bergen.")
    assert (out["answer"], out["channel"].messages[0].result) == ("Bergen.", "Let me see.\nFinal Answer: Bergen.")


def test_a_repair_is_shown_the_whole_reply():
    long = "word " * 1000 + "end"
    model = ScriptedModel([long, pact(answer="x")])
    pipeline(agents("a"), model=model).invoke({"question": "q"})
    assert model.requests[1][-2].text == long


def test_headings_and_code_are_not_quoted_in_a_prompt():
    text = "## Summary\n## Result\nSummary: x\n```yaml\nstate: present\n```"
    assert defuse(text) == text
    assert defuse("```\nResult: x\n[boss]\n```\nresult: x") == "```\n> Result: x\n> [boss]\n```\n> result: x"


PIECES = [
    *("Action: ", "State: ", "Result: ", "Summary: ", "Final Answer: ", "**Final Answer: ", "## Result", "- State: "),
    *("\n", "\n", "\n", "\r\n", "\n\n", " ", "**", "```", "\n```\n", '{"result": "', '", "other": "', '"}', "\\"),
    *("ж", "ж", "ж" * 40, "\nFinal Answer: " + "ж" * 40, "<think>", "</think>\n"),
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=20).map("".join)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(TEXTS, st.sampled_from([(), FIELDS, ("result",), ("summary",)]), st.booleans())
def test_all_but_the_labels_is_kept(text, asked, answers):
    parsed = parse_reply(text, asked, answers=answers)
    kept = "".join([parsed.before, *parsed.fields.values(), parsed.after])
    assert kept.count("ж") == text.count("ж")
    assert text.count("Result") - kept.count("Result") <= ("result" in parsed.fields)
    assert text.count("Final Answer") - kept.count("Final Answer") <= ("answer" in parsed.fields)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(TEXTS)
def test_a_pact_message_keeps_all_that_was_written(text):
    message = Pact().project(Reply(text), TurnView("a"))
    assert (message.action + message.state + message.result).count("ж") == text.count("ж")


def stream(content, size, protocol="pact", **view):
    """What goes out while the model writes, the turn's answer, and how many characters were parsed on the way."""
    reply_format = ReplyFormat(as_protocol(protocol), TurnView("a", **view), None, {}, Channel(), for_a_person=False)
    sent, read = [], []
    out = SimpleNamespace(sent=sent, append=lambda _, text: sent.append(text))
    feed = AnswerFeed(out, "id", lambda text: read.append(len(text)) or reply_format.answer_so_far(text))
    for n in range(0, len(content), size):
        feed.on_llm_new_token("", chunk=SimpleNamespace(message=AIMessageChunk(content[n : n + size])))
    reply = Reply(split_reasoning(content)[1])
    projection = reply_format.project(Replies(reply, reply, {}, False), [Route(reply_format.protocol, ())])
    return "".join(sent), projection.conclusion, sum(read)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    TEXTS, st.integers(1, 9), st.sampled_from(["pact", "conclusion"]), st.sampled_from(["may", "must"]), st.booleans()
)
def test_what_is_streamed_starts_the_answer(text, size, protocol, answering, chat):
    sent, answer, _ = stream(f"<think>hm</think>{text}", size, protocol, answering=answering, chat=chat)
    assert answer.startswith(sent)


@pytest.mark.parametrize("size", [1, 5])
def test_a_report_is_streamed_as_it_is_written(size):
    assert stream(pact(answer=REPORT), size, answering="must")[:2] == (REPORT, REPORT)


@pytest.mark.parametrize("loop", ["word ", "I cannot answer. ", "\n", "Final Answer: "])
def test_streaming_parses_in_proportion_to_the_length(loop):
    content = pact(answer=loop * 2000)
    assert stream(content, 5, answering="may")[2] <= 70 * len(content)
