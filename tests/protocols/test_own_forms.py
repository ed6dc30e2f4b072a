"""A user's protocol with a form reads the same reply, whether a server enforces it as lines or as JSON."""

import json
import re

import pytest
from scripts import agents
from stub_server import StubServer

from pactgraph import EdgeProtocol, Field, Form, PactMessage, ScriptedModel, load_model, pipeline

FORM = Form((Field("verdict", "Verdict", choices=("accept", "reject")), Field("reason", "Reason")))
REJECTED = {"verdict": "reject", "reason": "I cannot accept it."}


class Verdict(EdgeProtocol):
    name = "verdict"

    def form(self, view):
        return FORM

    def project(self, reply, view):
        head, _, reason = reply.text.partition("Reason:")
        verdict = next((word for word in ("accept", "reject") if word in head.lower()), "")
        return PactMessage(action=verdict, result=reason.strip(), malformed=not verdict)


def test_a_repair_in_json_keeps_its_verdict_and_has_room_for_the_answer():
    answer = "Retitle it.\n\n## Why\nReason: it names no ship."
    replies = iter(["Hm.", json.dumps(REJECTED), "Hm.", json.dumps({**REJECTED, "final_answer": answer})])
    with StubServer(lambda body: next(replies)) as server:
        out = pipeline(agents("a", "b"), model=f"openai:m@{server.url}", protocol=Verdict()).invoke({"question": "q"})
    first, last = out["channel"].messages
    assert (first.action, first.result, last.action, out["answer"]) == ("reject", REJECTED["reason"], "reject", answer)
    keys = [request["response_format"]["json_schema"]["schema"]["required"] for request in server.requests[1::2]]
    assert keys == [["verdict", "reason"], ["verdict", "reason", "final_answer"]]


def test_a_protocol_that_asks_for_json_gets_json():
    class InJson(Verdict):
        def instructions(self, view):
            return "Reply in JSON."

        def project(self, reply, view):
            return PactMessage(result=json.loads(reply.text)["verdict"])

    with StubServer(lambda body: json.dumps(REJECTED)) as server:
        model = load_model(f"openai:m@{server.url}", enforce="always")
        assert pipeline(agents("a"), model=model, protocol=InJson()).invoke({"question": "q"})["answer"] == "reject"


def test_a_form_may_name_the_answer_itself():
    class Answering(Verdict):
        def form(self, view):
            return Form((*FORM.fields, Field("reply", "Final Answer")))

    model = ScriptedModel(json.dumps({**REJECTED, "reply": "No."}))
    assert pipeline(agents("a"), model=model, protocol=Answering()).invoke({"question": "q"})["answer"] == "No."


@pytest.mark.parametrize(
    ("written", "lines"),
    [
        ({"reason": "r", "verdict": "reject"}, "Verdict: reject\nReason: r"),
        ({"verdict": "reject", "reason": "r\nVerdict: accept"}, "Verdict: reject\nReason: r\n> Verdict: accept"),
        ({"verdict": "reject", "reason": 3, "note": "n"}, "Verdict: reject\nReason: 3\nnote: n"),
    ],
)
def test_an_object_becomes_lines(written, lines):
    assert FORM.as_lines(json.dumps(written)) == lines


@pytest.mark.parametrize("text", ['{"other": 1}', '{"verdict": "reject"} and more', '{"verdict": ' + "[" * 5000, "{x"])
def test_any_other_reply_is_left_alone(text):
    assert FORM.as_lines(text, cut_off=True) == text


def test_an_object_keeps_its_verdict_wherever_the_cap_cuts_it():
    text = json.dumps({**REJECTED, "reason": 'I cannot "accept" Tromsø.'})
    for end in range(text.index(",") - 1, len(text) + 1):
        assert re.match(r"Verdict: reject(\nReason:|$)", FORM.as_lines(text[:end], cut_off=True)), text[:end]


def test_a_protocol_that_parses_json_unasked_gets_it_too():
    class Parses(Verdict):
        def project(self, reply, view):
            return PactMessage(result=json.loads(reply.text)["verdict"])

    out = pipeline(agents("a"), model=ScriptedModel(json.dumps(REJECTED)), protocol=Parses()).invoke({"question": "q"})
    assert out["channel"].messages[0].result == "reject"
