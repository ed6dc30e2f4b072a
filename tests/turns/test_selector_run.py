"""The selector in a running team."""

import json
import re
import sys
from pathlib import Path

import pytest
from folders import ROOT
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from scripts import agents, assert_adds_up, calls, edges, pact, seen_by, text_of
from stub_server import StubServer

from pactgraph import (
    Agent,
    InputError,
    ModelError,
    PactGraph,
    Policy,
    Run,
    ScriptedModel,
    Selector,
    Workspace,
    debate,
    dialogue,
    evaluate,
    pipeline,
    plan_tools,
    supervisor,
    write_report,
)
from pactgraph.cli import main
from pactgraph.decision import ACTIONS
from pactgraph.tracing import setup


def policy(*rules, **settings):
    """Each rule is an action, or a sender, a receiver and an action, or a mapping."""
    keys = ("action", "receiver", "sender")
    parsed = (r if isinstance(r, dict) else dict(zip(keys, reversed(r.split()), strict=False)) for r in rules)
    return Policy(rules=tuple(parsed), **settings)


def talking(**own):
    lines = {name: pact(f"{name.upper()}-SAID", answer="done" if name == "c" else None) for name in "abc"}
    return ScriptedModel(lines | own)


def chosen(out):
    return [f"{each.sender} {each.receiver} {each.action}" for each in out["channel"].decisions]


def holder(name="a", **settings):
    return Agent(name, documents=[("Register", "SECRET-FACT")], **settings)


def test_a_skip_takes_one_reader_off_the_message(ask):
    model = talking()
    out = ask(pipeline(agents(*"abc"), model=model, selector=policy("a c skip", "compress")))
    assert chosen(out) == ["a b compress", "a c skip", "b c compress"]
    assert "A-SAID" in seen_by(model, "b") and "A-SAID" not in seen_by(model, "c")
    assert set(edges(out)) == {("a", "b"), ("b", "c")}


def test_the_call_is_saved_when_every_reader_that_is_still_to_speak_skips(ask):
    model = talking()
    out = ask(pipeline(agents(*"abc"), model=model, selector=policy("b c skip", "compress")))
    assert list(model.requests_by) == ["a", "c"] and out["answer"] == "done"
    assert [each.call_saved for each in out["channel"].decisions] == [False, False, True]
    assert out["channel"].ledger.usage.calls == 2


def test_a_policy_that_sends_everything_changes_no_prompt(ask):
    plain, selected = talking(), talking()
    ask(pipeline(agents(*"abc"), model=plain))
    ask(pipeline(agents(*"abc"), model=selected, selector=Selector()))
    assert selected.requests == plain.requests


def test_a_skipped_agent_counts_as_heard(ask):
    model = talking(b=pact(answer="early"))
    out = ask(dialogue([holder(), Agent("b")], model=model, selector=policy("skip")))
    assert (out["answer"], out["stop"], len(model.requests)) == ("early", "answered", 1)


def test_a_sender_that_answers_is_called(ask):
    model = ScriptedModel(pact("MINE", answer="7"))
    out = ask(debate(agents(*"ab"), model=model, turns=2, selector=policy("skip")))
    assert (len(model.requests), out["answer"]) == (4, "7")
    assert "[b]" not in seen_by(model, "a") and "MINE" in seen_by(model, "a")


def test_a_sender_that_may_edit_is_called_and_one_that_only_reads_is_not(ask, tmp_path):
    model = talking(a=[calls("set_plan", steps=["Dig"]), pact()])
    team = [Agent("a", tools=plan_tools()), Agent("b", tools=Workspace(tmp_path).tools(read_only=True)), Agent("c")]
    out = ask(pipeline(team, model=model, selector=policy("skip")))
    assert list(model.requests_by) == ["a", "c"]
    assert [step.text for step in out["channel"].task.plan] == ["Dig"]


@pytest.mark.parametrize("reader", ["function", "router"])
def test_a_message_that_code_may_read_is_written_whole(ask, reader):
    read, long = [], "word " * 50 + "end"

    def look(state):
        read.append(state["channel"].messages[-1].text)
        return "c" if reader == "router" else None

    graph = PactGraph(model=talking(a=pact(long)), selector=policy("skip", message_tokens=5))
    graph.add_node(Agent("a")).add_node(Agent("c")).add_edge(START, "a").add_edge("c", END)
    if reader == "router":
        graph.add_conditional_edges("a", look, ["c"])
    else:
        graph.add_node(look).add_edge("a", "look").add_edge("look", "c")
    assert chosen(ask(graph.compile())) == ["a c skip"] and read == [long]


def test_compress_asks_for_a_short_message_and_holds_it_to_the_budget(ask):
    model = talking(a=pact("Bergen", state="long " * 200))
    out = ask(pipeline(agents(*"ac"), model=model, selector=policy("compress", message_tokens=20)))
    sent = out["channel"].messages[0]
    assert 10 < len(f"{sent.action} {sent.state} {sent.result}".split()) <= 20 and sent.result == "Bergen"
    assert "under 15 words" in seen_by(model, "a") and "words" not in seen_by(model, "c")
    assert out["channel"].decisions[0].cut and out["channel"].ledger.agents[0].output_tokens > 200


def test_raw_forwards_documents_without_a_call_and_only_where_allowed(ask, caplog):
    rules, model = policy("a c raw", "skip"), talking()
    out = ask(pipeline([holder(), holder("b"), Agent("c")], model=model, selector=Selector(rules, allow_raw=True)))
    assert list(model.requests_by) == ["c"] and seen_by(model, "c").count("SECRET-FACT") == 1
    assert edges(out)["a", "c"].protocol == "raw" and not caplog.text
    model = talking()
    out = ask(pipeline([holder(), *agents(*"bc")], model=model, selector=rules))
    assert "SECRET-FACT" not in seen_by(model, "c") and "a c compress" in chosen(out)
    assert "--allow-raw" in caplog.text


def test_raw_reaches_no_one_else_and_is_not_repeated(ask):
    model = ScriptedModel({"a": pact(), "b": pact(), "c": pact(answer="done")})
    selector = Selector(policy("a c raw", "compress"), allow_raw=True)
    ask(dialogue([holder(), *agents(*"bc")], model=model, turns=6, early_stop=False, selector=selector))
    assert "SECRET-FACT" not in seen_by(model, "b")
    assert [text_of(request).count("SECRET-FACT") for request in model.requests_by["c"]] == [1, 1]


def test_raw_context_is_neither_the_senders_memory_nor_an_answer(ask):
    model = ScriptedModel({"a": pact(answer="done"), "b": pact()})
    selector = Selector(policy("a b raw", "compress"), allow_raw=True)
    ask(dialogue([holder(), Agent("b")], model=model, selector=selector))
    assert seen_by(model, "a").count("SECRET-FACT") == 1
    out = ask(dialogue([holder(), Agent("b")], model=model, selector=selector, budget=5))
    assert (out["stop"], out["answer"]) == ("budget", "")


def test_raw_carries_what_tools_returned_and_what_the_reader_could_not_read(ask):
    @tool
    def look() -> str:
        """Look."""
        return "TOOL-FACT"

    model = talking(b=[calls("look"), pact("B-SAID")])
    selector = Selector(policy("b c raw", "compress"), allow_raw=True)
    ask(pipeline([Agent("a"), Agent("b", tools=[look]), Agent("c")], model=model, history="last", selector=selector))
    assert [text in seen_by(model, "c") for text in ("TOOL-FACT", "A-SAID", "B-SAID")] == [True, True, False]


def test_escalate_changes_the_receivers_model_for_one_turn(ask, caplog):
    weak, strong = ScriptedModel(pact()), ScriptedModel(pact(), model_name="strong")
    rules = policy({"sender": "a", "below": {"turn": 2}, "action": "escalate"}, "compress")
    out = ask(dialogue(agents(*"ab"), model=weak, selector=Selector(rules, stronger=strong)))
    assert (list(strong.requests_by), len(strong.requests), len(weak.requests_by["b"])) == (["b"], 1, 1)
    assert out["channel"].ledger.models["strong"].calls == 1
    out = ask(dialogue(agents(*"ab"), model=weak, selector=rules))
    assert chosen(out)[0] == "a b compress" and "not on offer" in out["channel"].decisions[0].reason
    assert not caplog.text


def test_refresh_puts_the_task_state_in_place_of_what_was_read_before(ask):
    model = ScriptedModel(
        {
            "a": [calls("set_plan", steps=["Dig"]), pact("STALE"), pact("FRESH"), pact("LATER")],
            "b": [pact("OWN-OLD"), pact(), pact(answer="done")],
        }
    )
    rules = policy({"sender": "a", "at_least": {"turn": 3}, "below": {"turn": 4}, "action": "refresh"}, "compress")
    ask(dialogue([Agent("a", tools=plan_tools()), Agent("b")], model=model, turns=6, selector=rules))
    _, refreshed, after = map(text_of, model.requests_by["b"])
    assert "STALE" not in refreshed and "OWN-OLD" not in refreshed
    assert all(text in refreshed for text in ("FRESH", "task so far", "Dig", "What is it?"))
    assert after.startswith(refreshed) and "LATER" in after
    assert "Set aside your earlier assumptions" in model.requests_by["a"][2][-1].text


def test_a_supervisors_orders_are_never_skipped(ask):
    model = ScriptedModel({"lead": ["To w: dig", "Final Answer: done"], "w": pact("FOUND")})
    out = ask(supervisor(agents("lead", "w", "idle"), model=model, selector=policy("lead w skip", "compress")))
    assert chosen(out) == ["lead w compress", "w lead compress"] and "dig" in seen_by(model, "w")


@pytest.mark.parametrize(
    ("action", "tools", "told"),
    [("skip", (), True), ("skip", plan_tools(), True), ("raw", (), True), ("compress", (), False)],
)
def test_a_supervisor_is_told_whose_reply_will_not_come(ask, action, tools, told):
    def lead(messages):
        return "Final Answer: done" if re.search("FOUND|No reply will come from w", text_of(messages)) else "To w: dig"

    model, selector = ScriptedModel({"lead": lead, "w": pact("FOUND")}), Selector(policy(action), allow_raw=True)
    out = ask(supervisor([Agent("lead"), holder("w", tools=tools)], model=model, selector=selector))
    assert (out["answer"], len(model.requests_by["lead"])) == ("done", 2)
    assert ("No reply will come" in seen_by(model, "lead")) == told


def test_raw_with_no_context_sends_the_message_that_was_paid_for(ask):
    model, selector = talking(), Selector(policy("raw"), allow_raw=True)
    out = ask(pipeline([Agent("a", tools=plan_tools()), Agent("c")], model=model, selector=selector))
    assert chosen(out) == ["a c compress"] and "A-SAID" in seen_by(model, "c")


def test_a_refresh_without_a_message_leaves_the_history(ask):
    model = ScriptedModel({"a": [pact("EARLIER"), "", ""], "b": [pact(), pact(answer="done")]})
    rules = policy({"sender": "a", "at_least": {"turn": 3}, "action": "refresh"}, "compress")
    out = ask(dialogue(agents(*"ab"), model=model, selector=rules))
    assert out["channel"].decisions[-1].empty and "EARLIER" in text_of(model.requests_by["b"][-1])


@pytest.mark.parametrize(
    ("rule", "kind", "advice"),
    [
        ({"sender": "sender", "action": "raw"}, "", "No rule fits this team, so every message is sent."),
        ({"kind": "sum", "action": "skip"}, "", "Name the kind with --kind (kind=). The policy has: sum."),
        ({"kind": "", "action": "skip"}, "sum", "It was fitted without kinds."),
        ({"below": {"contxt_tokens": 3}, "action": "skip"}, "", "context_tokens"),
    ],
)
def test_a_policy_that_does_not_apply_warns_once_with_the_way_out(caplog, rule, kind, advice):
    pipeline(agents(*"abc"), model=talking(), selector=Selector(policy(rule), kind=kind)).invoke({"question": "Q?"})
    (warning,) = caplog.messages
    assert advice in warning


@pytest.mark.parametrize("history", ["all", "last", "round", "inbox"])
@pytest.mark.parametrize("template", [pipeline, dialogue, debate, supervisor])
def test_every_action_runs_in_every_shape(template, history, tmp_path):
    def speak(messages):
        leads = "Your workers" in messages[0].text and "no more" not in messages[-1].text
        return (
            "To b: dig\nTo c: dig"
            if leads
            else pact(answer="done" if "question now" in messages[-1].text or "no more" in messages[-1].text else None)
        )

    for action in ACTIONS:
        model, strong = ScriptedModel(speak), ScriptedModel(speak, model_name="strong")
        selector = Selector(policy(action, message_tokens=50), allow_raw=True, stronger=strong)
        out = template([*map(holder, "abc")], model=model, history=history, turns=5, selector=selector).invoke(
            {"question": "Q?"}
        )
        ledger = out["channel"].ledger
        assert out["answer"] == "done" and action in {each.action for each in out["channel"].decisions}
        assert ledger.usage.calls == len(model.requests) + len(strong.requests)
        assert_adds_up(ledger)
        write_report([Run.of(out)], tmp_path / "report.html")


def test_a_nested_team_can_be_spared_and_its_own_decisions_are_in_the_run(ask):
    inner = pipeline(agents(*"ab"), selector=policy("skip"), name="crew")
    model = talking()
    assert chosen(ask(pipeline([inner, Agent("c")], model=model))) == ["crew/a crew/b skip"]
    model = talking()
    assert chosen(ask(pipeline([inner, Agent("c")], model=model, selector=policy("skip")))) == ["crew c skip"]
    assert list(model.requests_by) == ["c"]


def test_a_resumed_run_keeps_its_decisions_and_its_escalation():
    weak, strong = talking(), ScriptedModel([ModelError("down"), pact(answer="strong")], model_name="strong")
    saver, thread = InMemorySaver(), {"configurable": {"thread_id": "1"}}

    def team():
        selector = Selector(policy("b c escalate", "skip"), stronger=strong)
        return pipeline(agents(*"abc"), model=weak, selector=selector, checkpointer=saver)

    with pytest.raises(ModelError):
        team().invoke({"question": "Q?"}, thread)
    out = team().invoke(None, thread)
    assert (out["answer"], chosen(out), len(weak.requests)) == ("strong", ["a b skip", "a c skip", "b c escalate"], 1)
    assert team().get_state(thread).values["channel"] == out["channel"]


def test_rules_depend_on_the_kind_and_on_features_and_an_unseen_kind_sends(ask, caplog):
    rules = policy({"kind": "x", "at_least": {"vip": 1}, "action": "compress"}, {"kind": "x", "action": "skip"})
    selector = Selector(rules, kind=lambda question: question[0], features=lambda question: {"vip": "!" in question})
    team = pipeline(agents(*"ac"), model=talking(), selector=selector)
    assert [chosen(ask(team, question)) for question in ("x", "x!")] == [["a c skip"], ["a c compress"]]
    assert chosen(ask(team, "y", {"configurable": {"pactgraph_kind": "x"}})) == ["a c skip"] and not caplog.text
    assert [chosen(ask(team, "y")) for _ in range(2)] == [["a c compress"]] * 2
    assert caplog.text.count("no rule for the kind of task 'y', so it falls back to compress") == 1


def test_a_policy_for_other_models_or_edges_warns(caplog):
    rules = policy("a z skip", "c a skip", models={"a": "old", "c": "scripted"})
    team = pipeline(agents(*"ac"), model=talking(), selector=rules)
    out = team.invoke({"question": "Q?"})
    assert "this team lacks: a -> z" in caplog.text and "a had old and has scripted." in caplog.text
    assert chosen(out) == ["a c compress"] and "the edge a -> c" in caplog.text


@pytest.mark.parametrize("reply", ["", "<think>on and on and on and on"])
def test_an_empty_message_is_counted_and_reaches_no_one(ask, caplog, reply):
    model = ScriptedModel({"a": reply, "c": "Final Answer: done"}, max_tokens=4)
    out = ask(pipeline(agents(*"ac"), model=model, selector=Selector()))
    assert out["channel"].decisions[0].empty and not edges(out) and "[a]" not in seen_by(model, "c")
    assert "The message of a was empty, so c got none." in caplog.text


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"policy": 3}, "Policy or the path"),
        ({"policy": "absent.json"}, "Cannot read the policy"),
        ({"allow_raw": "no"}, "True or False"),
        ({"kind": lambda question: 3}, "kind of task is a text"),
        ({"features": lambda question: {"size": "big"}}, "names to numbers"),
    ],
)
def test_bad_settings_are_named(settings, fault):
    with pytest.raises(InputError, match=fault):
        pipeline(agents(*"ac"), model=talking(), selector=Selector(**settings)).invoke({"question": "Q?"})


def test_decisions_are_in_the_trace_the_saved_run_and_the_report(tmp_path, monkeypatch):
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(setup, "providers", lambda: (provider, None))
    team = pipeline(agents(*"ac"), model=talking(), selector=policy({"action": "skip", "why": "<b>no use</b>"}))
    Run.of(team.invoke({"question": "Q?"})).save(tmp_path / "run.json")
    (event,) = next(span for span in spans.get_finished_spans() if span.name == "invoke_agent a").events
    told = {name.rpartition(".")[2]: value for name, value in event.attributes.items()}
    (saved,) = json.loads((tmp_path / "run.json").read_text())["decisions"]
    assert saved == {"turn": 1, **told}
    assert (told["action"], told["reason"], told["call_saved"]) == ("skip", "<b>no use</b>", True)
    write_report([Run.load(tmp_path / "run.json")], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count("&lt;b&gt;no use") == 2 and "saved 1 sender turn" in page and "It was not called." in page


def test_the_first_saved_run_with_decisions_still_opens():
    channel = Run.load(ROOT / "tests" / "fixtures" / "run-v1-selector.json").channel
    assert [(each.action, each.call_saved) for each in channel.decisions] == [("skip", True), ("compress", False)]
    assert [turn.sender for turn in channel.turns if turn.spared] == ["archivist"]


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with StubServer(lambda body: pact(answer="Bergen")) as server:
        monkeypatch.setenv("PACTGRAPH_MODEL", f"openai:stub@{server.url}")
        yield server


def test_run_takes_a_policy_and_keeps_the_teams_own_kinds(served, capsys):
    desk = f"{ROOT}/graphs/adaptive.py:graph"
    assert main(["run", desk, "What is 3 times 4?"]) == 0
    assert "archivist → clerk: skip (call saved)\n  kind sum: the register holds no sums" in capsys.readouterr().out
    policy({"kind": "sum", "action": "escalate"}).save("policy.json")
    options = ["--policy", "policy.json", "--stronger", f"openai:big@{served.url}", "--checkpoint", "runs.db"]
    assert main(["run", desk, "What is 3 times 4?", "--json", *options]) == 0
    assert {name: usage["calls"] for name, usage in json.loads(capsys.readouterr().out)["models"].items()} == {
        "stub": 2,
        "big": 1,
    }
    for more, fault in (
        (["--kind", "x"], "Give --policy"),
        ([*options, "--out", "policy.json"], "overwrite the policy"),
    ):
        assert main(["run", "pact", "Q?", *more]) == 2 and fault in capsys.readouterr().err


def test_eval_takes_a_policy_and_starts_again_when_it_changes(served):
    Path("qa.csv").write_text("question,answer,kind\nWhere?,Bergen,easy\nWhy?,Bergen,hard\n")

    def calls_per_item():
        results = evaluate("qa", ["pact", "pact,policy=policy.json"], data="qa.csv", out="out", progress=False)
        return [team.calls_per_item for team in results.teams]

    policy({"kind": "easy", "action": "skip"}).save("policy.json")
    assert calls_per_item() == [4, 2.5]
    policy("skip").save("policy.json")
    assert calls_per_item() == [4, 1]
