import itertools

import pytest
from langchain_core.messages import AIMessage
from scripts import agents, assert_adds_up, edges, pact, seen_by, senders, text_of

from pactgraph import Agent, InputError, Pact, ScriptedModel, Summary, debate, dialogue, pipeline, preset
from pactgraph.protocols import PROTOCOLS
from pactgraph.templates.loading import arrange
from pactgraph.templates.vote import vote

IN_WORDS = [name for name in PROTOCOLS if name != "numbered"]
"""`numbered` needs replies that cite, and has the same tests in protocols/test_numbered.py."""
HISTORIES = ["all", "last", "round", "inbox"]


def numbered(name):
    count = itertools.count(1)
    return lambda messages: pact(f"said-{name}{next(count)}")


@pytest.mark.parametrize("history", HISTORIES)
@pytest.mark.parametrize("protocol", IN_WORDS)
@pytest.mark.parametrize("template", ["dialogue", "pipeline", "debate"])
def test_every_combination_runs_and_only_full_forwards_reasoning(ask, template, protocol, history):
    model = ScriptedModel(
        {
            "a": "<think>MARKER-a</think>" + pact("public-a", answer="42"),
            "b": AIMessage(pact("public-b", answer="42"), additional_kwargs={"reasoning_content": "MARKER-b"}),
            "c": pact("public-c", answer="42"),
        }
    )
    team = [Agent(name, documents=[f"DOCUMENT-{name}"]) for name in "abc"]
    out = ask(arrange(template, team, model=model, protocol=protocol, history=history))
    assert (out["answer"], out["stop"]) == ("42", "answered")
    for sender, receiver in ("ab", "bc"):
        assert f"public-{sender}" in seen_by(model, receiver)
        assert (f"MARKER-{sender}" in seen_by(model, receiver)) == (protocol == "full")
        assert f"DOCUMENT-{sender}" not in seen_by(model, receiver)
    assert ("MARKER" in out["channel"].model_dump_json()) == (protocol == "full")
    ledger = out["channel"].ledger
    assert_adds_up(ledger)
    assert ledger.usage.input_tokens == sum(len(text_of(request).split()) for request in model.requests)
    if protocol != "pact":
        assert not any(message.action or message.state for message in out["channel"].messages)


@pytest.mark.parametrize(
    ("history", "read"),
    [("all", "a1 b1 c1 a2 b2"), ("last", "b2"), ("round", "c1 a2 b2"), ("inbox", "b1 c1 b2")],
)
def test_what_each_history_shows(history, read):
    model = ScriptedModel({name: numbered(name) for name in "abc"})
    dialogue(agents(*"abc"), model=model, history=history).invoke({"question": "q"})
    words = text_of(model.requests_by["c"][-1]).split()
    assert [word.removeprefix("said-") for word in words if word.startswith("said-")] == read.split()


@pytest.mark.parametrize("history", ["all", "inbox"])
@pytest.mark.parametrize("protocol", IN_WORDS)
@pytest.mark.parametrize("template", [dialogue, debate])
def test_prompts_only_grow_at_the_end_and_roles_alternate(template, protocol, history):
    model = ScriptedModel({name: numbered(name) for name in "abc"})
    team = [Agent(name, documents=["Some text."]) for name in "abc"]
    template(team, model=model, protocol=protocol, history=history, turns=9).invoke({"question": "q"})
    for requests in model.requests_by.values():
        for earlier, later in itertools.pairwise(requests):
            assert later[: len(earlier)] == earlier
        assert [m.type for m in requests[-1]] == ["system", *["human", "ai"] * (len(requests) - 1), "human"]


def test_sent_counts_a_message_once_and_read_every_time():
    out = dialogue(agents("a", "b"), model=ScriptedModel(pact("one two")), turns=6).invoke({"question": "q"})
    size = len(f"[a] {pact('one two')}".split())
    edge = edges(out)["a", "b"]
    assert (edge.messages, edge.sent_tokens, edge.read_tokens) == (3, 3 * size, (1 + 2 + 3) * size)
    assert set(edges(out)) == set(itertools.product("ab", "ab"))
    assert out["channel"].messages[0].to == ("b",)


@pytest.mark.parametrize("protocol", IN_WORDS)
def test_a_dialogue_stops_once_every_holder_is_heard(protocol):
    team = [Agent("a", documents=["x"]), Agent("b"), Agent("c", documents=["y"])]
    model = ScriptedModel(pact(answer="42"))
    assert senders(dialogue(team, model=model, protocol=protocol).invoke({"question": "q"})) == list("abc")
    assert senders(dialogue(team[:2], model=model, protocol=protocol).invoke({"question": "q"})) == list("ab")
    assert senders(dialogue(team, model=model, protocol=protocol, early_stop=False).invoke({"question": "q"})) == list(
        "abcabc"
    )


def test_documents_in_the_input_are_dealt_and_their_holders_heard():
    model = ScriptedModel(pact(answer="42"))
    out = dialogue(agents(*"abc"), model=model).invoke({"question": "q", "documents": ["D1", "D2", "D3", "D4"]})
    assert senders(out) == list("abc")
    held = {name: [d for d in ("D1", "D2", "D3", "D4") if d in seen_by(model, name)] for name in "abc"}
    assert held == {"a": ["D1", "D4"], "b": ["D2"], "c": ["D3"]}


def test_a_dialogue_without_an_answer_ends_at_its_limit():
    out = dialogue(agents("a", "b"), model=ScriptedModel(pact("best guess")), turns=3).invoke({"question": "q"})
    assert (senders(out), out["stop"], out["answer"]) == (list("aba"), "turn_limit", "best guess")


def test_the_answer_under_full_has_no_reasoning():
    out = pipeline(agents("a"), model=ScriptedModel("<think>hm</think>Oslo"), protocol="full").invoke({"question": "q"})
    assert out["answer"] == "Oslo"


def test_debate_votes_on_the_last_round(ask):
    script = {
        "a": [pact(answer="Rome"), pact(answer="Rome")],
        "b": [pact(answer="Rome"), pact(answer="The Hague")],
        "c": [pact(answer="Rome"), pact(answer="hague.")],
    }
    model = ScriptedModel(script)
    out = ask(debate(agents(*"abc"), model=model, turns=2))
    assert out["answer"] == "The Hague"
    assert "Rome" not in text_of(model.requests_by["c"][0])
    assert text_of(model.requests_by["c"][1]).count("Final Answer: Rome") == 3


@pytest.mark.parametrize(
    ("answers", "winner"),
    [
        (["y", "x", "x", "y"], "y"),
        (["7", "025", r"\boxed{25}", "$25.0$"], "025"),
        (["9", "1,000", "1000."], "1,000"),
        (["A", "(B)", "b) Photosynthesis"], "(B)"),
        (["5", "-5", "−5"], "-5"),
        (["15", "1.5", "1.50"], "1.5"),
        (["2", "1/2", "0.5", r"\frac{1}{2}", "2"], "1/2"),
        (["C", "C++", "c++"], "C++"),
        (["", "", "x"], "x"),
        ([], ""),
    ],
)
def test_the_vote(answers, winner):
    assert vote(answers) == winner


@pytest.mark.parametrize(
    ("name", "documents", "order", "protocol", "last_reads"),
    [
        ("pact", (), "planner critic refiner solver", "pact", 3),
        ("textmas", (), "planner critic refiner solver", "full", 3),
        ("coa", (), "planner critic refiner solver", "conclusion", 1),
        ("pact", ("x", "y"), "a b a b", "pact", 2),
        ("coa", ("x", "y"), "a b a b", "conclusion", 1),
        ("debate", ("x", "y"), "a b c d " * 4, "conclusion", 4),
    ],
)
def test_the_presets(name, documents, order, protocol, last_reads):
    out = preset(name, documents=documents, model=ScriptedModel(pact())).invoke({"question": "q"})
    assert senders(out) == order.split()
    assert {message.protocol for message in out["channel"].messages} == {protocol}
    assert sum(receiver == senders(out)[-1] for _, receiver in edges(out)) == last_reads


SUBSETS = [fields for n in (1, 2, 3) for fields in itertools.combinations(("action", "state", "result"), n)]


@pytest.mark.parametrize("fields", SUBSETS)
def test_dropped_fields_are_neither_asked_for_nor_sent(fields):
    model = ScriptedModel(pact("RESULT", action="ACTION", state="STATE", answer="x"))
    pipeline(agents("a", "b"), model=model, protocol=Pact(fields=fields)).invoke({"question": "q"})
    for name in ("action", "state", "result"):
        assert (name.upper() in seen_by(model, "b")) == (f"{name.title()}:" in seen_by(model, "a")) == (name in fields)


def test_summary_by_the_sender_and_by_another_model():
    model = ScriptedModel({"a": "<think>SECRET</think>LONG work.\nSummary: OWN", "b": "Final Answer: x"})
    pipeline(agents("a", "b"), model=model, protocol="summary").invoke({"question": "q"})
    assert "OWN" in seen_by(model, "b")
    assert "LONG" not in seen_by(model, "b")

    summariser = ScriptedModel(["THEIRS"], model_name="small")
    out = pipeline(agents("a", "b"), model=model, protocol=Summary(model=summariser), history="last").invoke(
        {"question": "q"}
    )
    assert out["channel"].messages[0].result == "THEIRS"
    assert "LONG" in text_of(summariser.requests[0])
    assert "SECRET" not in text_of(summariser.requests[0])
    assert (out["channel"].ledger.models["small"].calls, out["channel"].ledger.usage.calls) == (1, 3)
    assert_adds_up(out["channel"].ledger)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: pipeline(agents("a", "a")), "Two nodes are named 'a'"),
        (lambda: pipeline([]), "at least one"),
        (lambda: pipeline(["a"]), "at least one"),
        (lambda: pipeline(agents("a"), protocol="pakt"), "Unknown protocol 'pakt'"),
        (lambda: pipeline(agents("a"), history="some"), "Unknown history 'some'"),
        (lambda: pipeline(agents("a"), model="gpt"), "Unknown model 'gpt'"),
        (lambda: pipeline(agents("a"), model=3), "not a int"),
        (lambda: dialogue(agents("a"), turns=0), "turns must be"),
        (lambda: debate(agents("a"), budget=-1), "budget must be"),
        (lambda: preset("nope"), "Unknown preset 'nope'"),
        (lambda: preset("pact", template="ring"), "Unknown template 'ring'"),
        (lambda: Pact(fields=["mood"]), "fields are one or more of"),
        (lambda: Agent("user"), "reserved"),
        (lambda: Agent("a]\n[b"), "cannot name an agent"),
        (lambda: Agent("a", documents=[3]), "A document must be"),
        (lambda: pipeline(agents("a"), model=ScriptedModel("x")).invoke({"question": " "}), "question is empty"),
        (lambda: pipeline(agents("a"), model=ScriptedModel("x")).invoke({}), "question is empty"),
    ],
)
def test_bad_input_is_named(build, cause):
    with pytest.raises(InputError, match=cause):
        build()
