"""The aids for tiny models reach those alone, and no other limit is hidden."""

import json
import logging
import re

import pytest
from scripts import agents, pact, text_of
from stub_server import StubServer

from pactgraph import (
    Agent,
    Document,
    Field,
    Form,
    InputError,
    Pact,
    Reply,
    ScriptedModel,
    TurnView,
    load_model,
    pipeline,
    preset,
)
from pactgraph.evaluation.fingerprint import model_settings
from pactgraph.models.small import is_small

SHIP = Document(title="Tern", text='The "Tern" was built by Vik. Vik is in Bergen.')


@pytest.mark.parametrize(
    ("name", "switch", "small"),
    [
        ("local:HuggingFaceTB/SmolLM2-360M-Instruct", None, True),
        ("openai:smollm2:135m@http://127.0.0.1:1/v1", None, True),
        ("local:HuggingFaceTB/SmolLM3-3B", None, False),
        ("local:HuggingFaceTB/SmolLM2-1.7B-Instruct", False, False),
        ("local:other", True, True),
    ],
)
def test_which_models_are_small(name, switch, small):
    assert is_small(load_model(name, small=switch)) == small


def test_the_switch_is_checked_and_tells_evals_apart():
    with pytest.raises(InputError, match="small must be"):
        load_model("local:other", small="no")
    usual, off, on = (model_settings(load_model("local:other", small=small)) for small in (None, False, True))
    assert usual == off != on


@pytest.mark.parametrize("small", [False, True])
def test_only_a_small_model_is_told_to_be_terse_and_the_log_says_so(small, caplog):
    caplog.set_level(logging.INFO, "pactgraph")
    model = load_model(ScriptedModel(pact(answer="x"), model_name="terse-or-not"), small=small)
    preset("pact", documents=[SHIP, SHIP], model=model).invoke({"question": "Who built it?"})
    prompt = text_of(model.requests[0])
    assert [words in prompt for words in ("few words", "one line", "one sentence")] == [small] * 3
    assert caplog.text.count("aids for tiny models") == small


def test_a_capable_models_form_takes_pages():
    page = "# Title\n\n" + "A line.\n\n" * 200
    form = Pact().form(TurnView("a", "Who?", documents=(SHIP,), answering="may"))
    for text in (pact(page, action="Checked. Twice.", state="One.\n\nTwo."), pact(page, answer=page)):
        assert re.fullmatch(form.regex(), text)
        assert not form.was_cut(text)
    assert "maxLength" not in json.dumps(form.json_schema())
    assert not re.fullmatch(Pact().form(TurnView("a", answering="must")).regex(), pact(page))


def test_a_schema_is_the_same_in_every_turn_and_holds_no_user_text():
    views = [TurnView("a", "Who built it?", documents=(SHIP,), answering=each) for each in ("no", "may", "must")]
    assert len({json.dumps(Pact().form(view).json_schema()) for view in [*views, TurnView("b")]}) == 1
    small = Pact().form(TurnView("a", "Who built it?", documents=(SHIP,), small_model=True))
    assert ("Vik" in small.regex(), "Vik" in json.dumps(small.json_schema())) == (True, False)


@pytest.mark.parametrize(
    ("reply", "small", "cut"),
    [
        (pact("x" * 401), True, True),
        (json.dumps({"action": "I x", "state": "s", "result": "x" * 400}), True, True),
        (pact("x" * 300), True, False),
        (pact("x" * 900), True, False),
        (pact("x" * 401), False, False),
    ],
)
def test_a_field_that_stops_at_its_limit_is_flagged(reply, small, cut):
    model = load_model(ScriptedModel({"a": reply, "b": pact(answer="x")}), small=small)
    out = pipeline([Agent("a", documents=[SHIP]), Agent("b")], model=model).invoke({"question": "q"})
    assert out["channel"].messages[0].cut_off == cut


def test_a_users_own_limits_are_flagged_too():
    form = Form((Field("steps", "Steps", max_lines=2), Field("why", "Why", max_chars=5)))
    replies = "Steps: a\nWhy: no", "Steps: a\nb\nWhy: no", "Steps: a\nWhy: becaus"
    assert all(re.fullmatch(form.regex(), reply) for reply in replies)
    assert [form.was_cut(reply) for reply in replies] == [False, True, True]


def test_a_repair_changes_no_later_run():
    replies = iter(["prose", *[pact(answer="x")] * 2])
    with StubServer(lambda body: next(replies)) as server:
        team = pipeline(agents("a"), model=f"openai:m@{server.url}")
        team.invoke({"question": "q"})
        team.invoke({"question": "q"})
    first, repair, later = server.requests
    assert (later, "response_format" in repair) == (first, True)


def test_the_shortlist_offers_only_what_would_be_grounded():
    text = ":\n- \u2028:\n- thatp\n1. \n1. \n1. \n1. \n1. \n1. `"
    view = TurnView("a", documents=(Document(text=text),), small_model=True)
    choices = next(field for field in Pact().form(view).fields if field.name == "state").choices
    assert choices
    assert all(Pact().project(Reply(f"Action: a\nState: {each}\nResult: r"), view).grounded for each in choices)
