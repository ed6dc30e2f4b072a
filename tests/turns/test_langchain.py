"""Agents as tools, LangChain agents as members, middleware, typed results and hosted models."""

import json
import subprocess
import sys
from datetime import date

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware, wrap_model_call
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command
from pydantic import BaseModel
from scripts import assert_adds_up, calls, edges, pact, seen_by, senders, text_of
from stub_server import StubServer

from pactgraph import Agent, InputError, Run, ScriptedModel, as_tool, dialogue, load_model, pipeline
from pactgraph.templates.loading import arrange

THREAD = {"configurable": {"thread_id": "1"}}
FACT = "Bergen has 290,000 people."


def look_up(city: str) -> str:
    """Look up a city."""
    if city == "Atlantis":
        raise KeyError(city)
    return f"{FACT} Ask ola@example.com for the PRIVATE tables."


def researching():
    return [calls("look_up", city="Bergen"), "<think>SECRET</think>" + pact("290,000", state=FACT, answer="290,000")]


def stored(saver):
    return repr([(c.checkpoint, c.pending_writes) for c in saver.list(None)])


@pytest.mark.parametrize("kind", ["agent", "team", "langchain"])
def test_a_subagent_as_a_tool_returns_a_pact_message(ask, kind):
    inner = ScriptedModel(researching())
    worker = Agent("researcher", "Finds facts.", tools=[look_up], model=inner)
    member = {
        "agent": worker,
        "team": pipeline([worker], name="researcher"),
        "langchain": create_agent(inner, [look_up], name="researcher"),
    }[kind]
    outer = ScriptedModel([calls("researcher", task="How large is Bergen?"), "done"])
    out = ask(create_agent(outer, [as_tool(member)]), {"messages": [("user", "q")]})
    result = out["messages"][2]
    assert result.text == f"Action: I checked.\nState: {FACT}\nResult: 290,000\n(quoting look_up)"
    assert json.loads(json.dumps(result.artifact))["message"]["grounded"]
    assert "How large is Bergen?" in text_of(inner.requests[0])


def test_a_subagents_tokens_are_in_its_callers_ledger(ask):
    inner = ScriptedModel(researching() * 2)
    tool = as_tool(Agent("researcher", tools=[look_up]), model=inner)
    for middleware in ([], [PIIMiddleware("ip")]):
        outer = ScriptedModel([calls("researcher", task="x"), pact(answer="done")])
        before = len(inner.requests)
        out = ask(pipeline([Agent("lead", tools=[tool], middleware=middleware)], model=outer))
        ledger = out["channel"].ledger
        assert ledger.usage.input_tokens == sum(
            len(text_of(r).split()) for r in outer.requests + inner.requests[before:]
        )
        assert [(agent.name, agent.calls) for agent in ledger.agents] == [("lead", 2), ("researcher", 2)]
        assert edges(out)["researcher", "lead"].read_tokens > 0
        assert_adds_up(ledger)


def test_a_subagent_that_fails_gives_its_caller_an_error():
    tool = as_tool(Agent("sea dog", "Knows ships."), model=ScriptedModel(RuntimeError("down")))
    assert (tool.name, list(tool.args)) == ("sea_dog", ["task"])
    assert "Knows ships." in tool.description
    assert tool.invoke({"task": "x"}) == "Error: sea dog failed. RuntimeError: down"


@pytest.mark.parametrize("template", ["pipeline", "dialogue", "debate", "supervisor"])
def test_a_langchain_agent_is_a_member_of_any_template_and_keeps_its_messages(ask, template):
    inner, saver = ScriptedModel(researching() * 4), InMemorySaver()
    member = create_agent(inner, [look_up], system_prompt="Their prompt.", name="researcher")
    lead = (
        ["To researcher: size?", "Forward: researcher"] if template == "supervisor" else pact("FIRST", answer="290,000")
    )
    model = ScriptedModel(lead)
    team = arrange(template, [Agent("lead"), member], model=model, checkpointer=saver, early_stop=False)
    out = ask(team, {"messages": [("user", "How large?")]}, THREAD)
    assert [message.text for message in out["messages"]] == ["How large?", "290,000"]
    assert "researcher" in senders(out)
    assert not any(word in seen_by(model, "lead") + stored(saver) for word in ("PRIVATE", "SECRET"))
    assert [message.type for message in inner.requests[0]] == ["system", "human"]
    ledger = out["channel"].ledger
    assert ledger.usage.input_tokens == sum(len(text_of(r).split()) for r in model.requests + inner.requests)
    assert edges(out)["lead", "researcher"].read_tokens > 0
    assert_adds_up(ledger)


def test_a_langchain_agent_is_repaired_limited_and_held_to_the_budget():
    repaired = create_agent(ScriptedModel(["prose", pact("mended")]), name="a")
    assert pipeline([repaired]).invoke({"question": "q"})["answer"] == "mended"

    looping = ScriptedModel(calls("look_up", city="Bergen"))
    out = pipeline([create_agent(looping, [look_up], name="a")]).invoke({"question": "q"})
    assert out["channel"].messages[0].malformed
    assert out["channel"].ledger.usage.calls == len(looping.requests) < 35

    out = pipeline([create_agent(looping, [look_up], name="a")], budget=600).invoke({"question": "q"})
    assert out["stop"] == "budget"
    assert 0 < out["channel"].ledger.usage.total_tokens <= 600


def test_middleware_sees_and_changes_the_agents_calls(ask):
    model = ScriptedModel(
        [calls("look_up", city="Atlantis"), calls("look_up", city="Bergen"), "prose", pact(state=FACT)]
    )
    middleware = [PIIMiddleware("email", strategy="redact", apply_to_tool_results=True)]
    out = ask(
        pipeline([Agent("a", "Be exact.", tools=[look_up], middleware=middleware)], model=model),
        "Mail kari@example.com",
    )
    assert "KeyError" in model.requests[1][-1].text
    assert not any("@example.com" in text_of(request) for request in model.requests)
    assert all("Be exact." in request[0].text for request in model.requests)
    assert (out["channel"].messages[0].grounded, out["channel"].ledger.usage.calls) == (True, 4)


def test_middleware_may_swap_the_model_and_the_form_still_applies():
    with StubServer(lambda body: pact()) as server:
        other = load_model(f"openai:other@{server.url}", enforce="always")

        @wrap_model_call
        def swap(request, handler):
            return handler(
                request.override(model=other, system_message=SystemMessage(request.system_prompt + " Extra."))
            )

        out = pipeline([Agent("a", middleware=[swap])], model=ScriptedModel([])).invoke({"question": "q"})
    assert list(out["channel"].ledger.models) == ["other"]
    assert server.requests[0]["messages"][0]["content"].endswith("Extra.")
    assert "response_format" in server.requests[0]


def test_an_approval_resumes_the_very_call_that_was_approved():
    model = ScriptedModel(researching())
    agent = Agent("a", tools=[look_up], middleware=[HumanInTheLoopMiddleware({"look_up": True})])
    team = pipeline([agent], model=model, checkpointer=InMemorySaver())
    assert "__interrupt__" in team.invoke({"question": "q"}, THREAD)
    out = team.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert (out["answer"], len(model.requests)) == ("290,000", 2)
    assert out["channel"].ledger.usage.calls == 2


class Ship(BaseModel):
    name: str
    built: date


TERN = Ship(name="Tern", built=date(1990, 5, 1))
JSON = TERN.model_dump_json()


@pytest.mark.parametrize(
    ("protocol", "reply"),
    [
        ("pact", pact(JSON)),
        ("pact", pact(f"\n```json\n{TERN.model_dump_json(indent=1)}\n```")),
        ("pact", json.dumps({"action": "x", "state": "y", "result": json.loads(JSON)})),
        ("conclusion", f"Here it is: {JSON}"),
        ("full", f'<think>{{"name": "Draft", "built": "2000-01-01"}}</think>{JSON}'),
    ],
)
@pytest.mark.parametrize("strict", [False, True])
def test_a_typed_result_survives_a_checkpoint_and_a_file(tmp_path, caplog, protocol, reply, strict):
    model = ScriptedModel({"a": [reply], "b": pact(answer="x")})
    saver = InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=None) if strict else None)
    team = pipeline([Agent("a", result_type=Ship), Agent("b")], model=model, protocol=protocol, checkpointer=saver)
    out = team.invoke({"question": "q"}, THREAD)
    Run.of(out).save(tmp_path / "run.json")
    for channel in (out["channel"], team.get_state(THREAD).values["channel"], Run.load(tmp_path / "run.json").channel):
        assert channel.messages[0].result == TERN
    assert '"built"' in seen_by(model, "a")
    assert '"built": "1990-05-01"' in seen_by(model, "b")
    assert not caplog.records

    code = f"from pactgraph import Run; print(Run.load({str(tmp_path / 'run.json')!r}).channel.messages[0].result)"
    if protocol == "conclusion" and strict:
        elsewhere = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
        assert elsewhere == "{'name': 'Tern', 'built': '1990-05-01'}\n"


def test_a_result_that_fails_its_type_is_repaired_once_then_marked():
    wrong = pact('{"name": "Tern", "built": "soon"}')
    model = ScriptedModel([wrong, pact(JSON), wrong, wrong])
    team = dialogue([Agent("a", result_type=Ship)], model=model, turns=2, early_stop=False)
    mended, failed = team.invoke({"question": "q"})["channel"].messages
    assert "built: Input should be a valid date" in model.requests[1][-1].text
    assert (mended.result, mended.malformed) == (TERN, False)
    assert (failed.result, failed.malformed) == ('{"name": "Tern", "built": "soon"}', True)
    with pytest.raises(InputError, match="pydantic model"):
        Agent("a", result_type=dict)


def test_a_langchain_agents_structured_response_is_its_result():
    member = create_agent(
        ScriptedModel([calls("Ship", **json.loads(JSON))]), response_format=ToolStrategy(Ship), name="a"
    )
    assert pipeline([member]).invoke({"question": "q"})["channel"].messages[0].result == TERN


@pytest.mark.parametrize("by_lifetime", [False, True])
def test_anthropic_is_asked_to_cache_and_its_writes_are_in_the_ledger(ask, monkeypatch, by_lifetime):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    bodies = []

    def messages(body):
        bodies.append(body)
        usage = {
            "input_tokens": 10,
            "output_tokens": 7,
            "cache_read_input_tokens": 200,
            "cache_creation_input_tokens": 50,
        }
        usage |= (
            {"cache_creation": {"ephemeral_5m_input_tokens": 50, "ephemeral_1h_input_tokens": 0}} if by_lifetime else {}
        )
        content = [{"type": "thinking", "thinking": "SECRET", "signature": "s"}, {"type": "text", "text": pact()}]
        return {"id": "m", "type": "message", "role": "assistant", "model": body["model"], "content": content,
                "stop_reason": "end_turn", "usage": usage}  # fmt: skip

    with StubServer(routes={"/v1/messages": messages}) as server:
        model = load_model(f"anthropic:claude-sonnet-5-5@{server.url.removesuffix('/v1')}", max_tokens=300)
        out = ask(dialogue([Agent("a", documents=["A document."]), Agent("b")], model=model))
    usage = out["channel"].ledger.models["claude-sonnet-5-5"]
    assert (usage.calls, usage.input_tokens, usage.cached_tokens, usage.cache_write_tokens) == (4, 1040, 800, 200)
    assert all(body["cache_control"] == {"type": "ephemeral"} and body["max_tokens"] == 300 for body in bodies)
    assert bodies[0]["messages"][0]["content"][0] == {
        "type": "text",
        "text": "Document:\nA document.",
        "cache_control": {"type": "ephemeral"},
    }
    assert "cache_control" in bodies[1]["system"][0]
    assert bodies[2]["messages"][0] == bodies[0]["messages"][0]
    assert "SECRET" not in json.dumps(bodies)


def test_other_providers_come_from_init_chat_model(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    assert type(load_model("claude-sonnet-5-5")).__name__ == "ChatAnthropic"
    with pytest.raises(InputError, match=r"langchain.cohere"):
        load_model("cohere:command-r")
    with pytest.raises(InputError, match="Unknown model 'nowhere:x'"):
        load_model("nowhere:x")
