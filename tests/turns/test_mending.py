"""A nearly valid call is recovered or asked for again. It is never the answer, and never ends the run."""

import json

import pytest
from members import every_kind, member
from scripts import pact
from stub_server import Raw, StubServer

from pactgraph import load_model, pipeline

ARGUMENTS = {"lakes": ["Vann"], "note": "[1]", "samples": 2}
WRITTEN = json.dumps({"name": "depth", "arguments": ARGUMENTS})


def call(arguments, name="depth", **fields):
    return {"tool_calls": [{"id": "1", "function": {"name": name, "arguments": arguments}}], **fields}


def run(kind, *replies, ask=lambda team: team.invoke({"question": "q"})):
    """The answer, what the tool was given, and the requests. The last reply is repeated."""
    given, script = [], list(replies)

    def depth(lakes: list[str], note: str, samples: int) -> str:
        """The depths."""
        given.append({"lakes": lakes, "note": note, "samples": samples})
        return "41 m"

    with StubServer(lambda body: script.pop(0) if script[1:] else script[0]) as server:
        out = ask(pipeline([member(kind, load_model(f"openai:stub@{server.url}"), [depth])]))
    assert out["channel"].ledger.usage.input_tokens == server.usage["prompt_tokens"]
    return out["answer"], given, server.requests


@every_kind
@pytest.mark.parametrize(
    "reply",
    [
        f"<tool_call>{WRITTEN}</tool_call>",
        f"<think>I should look.</think>\n```json\n{WRITTEN}\n```",
        '<function=depth><parameter=lakes>["Vann"]</parameter><parameter=note>[1]</parameter>'
        "<parameter=samples>2</parameter></function>",
        call(json.dumps(json.dumps(ARGUMENTS))),
        call(repr(ARGUMENTS)),
        call(f"```json\n{json.dumps(ARGUMENTS)}\n```"),
        call(json.dumps({"arguments": ARGUMENTS})),
        call(json.dumps({**ARGUMENTS, "lakes": '["Vann"]'})),
        call(json.dumps(ARGUMENTS), "functions.depth"),
    ],
)
def test_a_call_is_recovered_without_another_request(kind, reply):
    answer, given, requests = run(kind, reply, pact(answer="done"))
    assert (answer, given, len(requests)) == ("done", [ARGUMENTS], 2)
    *_, asked, result = requests[-1]["messages"]
    assert [each["id"] for each in asked["tool_calls"]] == [result["tool_call_id"]]


UNREADABLE = [
    f"<tool_call>{WRITTEN[:-20]}",
    call('{"lakes": ["Va'),
    call('{"lakes": ["Vann"], "note": "", "samples": 2', finish_reason="length"),
    call("", finish_reason="length"),
    {"content": "", "finish_reason": "tool_calls"},
    Raw(400, {"error": {"message": "Failed to call a function.", "code": "tool_use_failed"}}),
    {"content": "", "finish_reason": "MALFORMED_FUNCTION_CALL"},
]


@every_kind
@pytest.mark.parametrize("reply", UNREADABLE)
def test_an_unreadable_call_is_asked_for_again(ask, kind, reply):
    answer, given, requests = run(kind, reply, call(json.dumps(ARGUMENTS)), pact(answer="done"), ask=ask)
    assert (answer, given) == ("done", [ARGUMENTS])
    assert "could not be read" in requests[1]["messages"][-1]["content"]


@every_kind
@pytest.mark.parametrize("reply", UNREADABLE)
def test_after_three_unreadable_calls_the_agent_answers_in_words(kind, reply):
    answer, given, requests = run(kind, reply, reply, reply, pact(answer="I could not look."))
    assert (answer, given, len(requests)) == ("I could not look.", [], 4)


@every_kind
def test_an_unreadable_call_beside_a_good_one_gets_a_result_too(kind):
    both = call(json.dumps(ARGUMENTS))
    both["tool_calls"].append({"id": "2", "function": {"name": "depth", "arguments": "{oops"}})
    answer, given, requests = run(kind, both, pact(answer="done"))
    answered = {m["tool_call_id"]: m["content"] for m in requests[-1]["messages"] if m["role"] == "tool"}
    assert (answer, given, answered["1"]) == ("done", [ARGUMENTS], "41 m")
    assert "could not be read" in answered["2"]


@every_kind
def test_a_model_that_only_writes_calls_gives_no_answer(kind, caplog):
    answer, _, requests = run(kind, f"<tool_call>{WRITTEN[:-20]}")
    assert (answer, len(requests) <= 9, "kept writing tool calls" in caplog.text) == ("", True, True)


@every_kind
def test_an_answer_that_quotes_a_call_runs_nothing(kind):
    answer, given, _ = run(kind, pact(answer=f"<tool_call>{WRITTEN}</tool_call>"))
    assert (WRITTEN in answer, given) == (True, [])


@every_kind
@pytest.mark.parametrize("before", ["", "<|channel|>analysis<|message|>Look.<|end|><|start|>assistant"])
def test_a_call_on_gpt_oss_s_private_channel_runs(kind, before):
    written = f"{before}<|channel|>commentary to=functions.depth <|constrain|>json<|message|>{json.dumps(ARGUMENTS)}"
    answer, given, requests = run(kind, f"{written}<|call|>", pact(answer="done"))
    assert (answer, given, len(requests)) == ("done", [ARGUMENTS], 2)
