"""A failed run keeps its work, and a team can go on without a worker."""

import asyncio
import json
import sys

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.types import RetryPolicy
from scripts import calls, pact, senders, text_of
from stub_server import StubServer

from pactgraph import (
    Agent,
    InputError,
    ModelError,
    PactError,
    PactGraph,
    Run,
    ScriptedModel,
    debate,
    pipeline,
    plan_tools,
    supervisor,
    write_report,
)
from pactgraph.cli import main


def look(ship: str) -> str:
    """Look a ship up."""
    return "The Tern was built in Bergen."


def failing(*replies, error=None):
    """A model that gives these replies, and then fails."""
    left = list(replies)

    def reply(messages):
        if not left:
            raise error or ModelError("The server is down. It was sent a PRIVATE prompt.")
        return left.pop(0)

    return ScriptedModel(reply)


def worker(name="w", **options):
    return Agent(name, tools=[look], model=failing(calls("look", ship="Tern"), **options))


@pytest.mark.parametrize("error", [ModelError("Down."), ZeroDivisionError("Oops.")])
def test_the_exception_has_the_run_with_the_calls_of_the_failed_turn(ask, error, tmp_path):
    team = pipeline([Agent("a"), worker(error=error), Agent("z")], model=ScriptedModel(pact("A plan.")))
    with pytest.raises(type(error)) as caught:
        ask(team)
    run = caught.value.run
    assert (run.stop, run.team, run.channel.messages[0].result) == ("error", "pipeline", "A plan.")
    assert [(agent.name, agent.calls) for agent in run.channel.ledger.agents] == [("a", 1), ("w", 1)]
    assert [failure.agent for failure in run.channel.failures] == ["w"]
    run.save(tmp_path / "run.json")
    assert Run.load(tmp_path / "run.json") == run
    assert "Failed turns" in write_report(run, tmp_path / "page.html").read_text()


def test_finished_siblings_and_nested_teams_are_counted(ask):
    model = ScriptedModel(pact(answer="x"))
    squad = pipeline([Agent("x"), worker()], name="squad")
    with pytest.raises(ModelError) as caught:
        ask(debate([Agent("a"), squad], model=model))
    spent = {agent.name: agent.calls for agent in caught.value.run.channel.ledger.agents}
    assert spent == {"a": 1, "squad/x": 1, "squad/w": 1}


def test_an_error_in_a_router_or_a_function_has_the_run_too(ask):
    graph = PactGraph(model=ScriptedModel(pact())).add_node(Agent("a")).add_edge(START, "a")
    with pytest.raises(KeyError) as caught:
        ask(graph.add_conditional_edges("a", lambda state: state["missing"]).compile())
    assert caught.value.run.channel.ledger.usage.calls == 1


def test_the_task_updates_of_a_failed_turn_are_kept():
    tools = plan_tools()
    model = failing(calls(tools[0].name, steps=["Read", "Fix"]))
    with pytest.raises(ModelError) as caught:
        pipeline([Agent("a", tools=tools)], model=model).invoke({"question": "?"})
    assert [step.text for step in caught.value.run.channel.task.plan] == ["Read", "Fix"]


def test_an_attempt_that_a_retry_policy_repeats_stays_on_the_ledger(ask):
    replies = [calls("look", ship="Tern"), None, pact(answer="Bergen")]

    def reply(messages):
        if (said := replies.pop(0)) is None:
            raise ConnectionError
        return said

    graph = PactGraph(model=ScriptedModel(reply))
    graph.add_node(Agent("a", tools=[look]), retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    assert ask(graph.add_edge(START, "a").compile())["channel"].ledger.usage.calls == 2


def test_a_supervisor_goes_on_without_a_worker_and_the_result_says_so(ask):
    model = ScriptedModel({"lead": ["To w: Look.\nTo v: Look.", "Forward: w", "Forward: v"], "v": pact("Bergen")})
    out = ask(supervisor([Agent("lead"), worker(), Agent("v")], model=model, keep_going=True), {"messages": ["Where?"]})
    (failure,) = out["channel"].failures
    assert (out["answer"], out["stop"], failure.agent) == ("Bergen", "answered", "w")
    assert "The server is down" in failure.error
    assert out["messages"][-1].response_metadata == {"failed_agents": ["w"]}
    assert next(agent.calls for agent in out["channel"].ledger.agents if agent.name == "w") == 1
    told = text_of(model.requests_by["lead"][1])
    assert "failed with an error" in told
    assert "PRIVATE" not in told


def test_a_debate_votes_without_a_failed_agent_and_fails_if_all_do(ask):
    broken = Agent("a", model=failing())
    out = ask(debate([broken, Agent("b")], model=ScriptedModel(pact(answer="x")), turns=1, keep_going=True))
    assert (out["answer"], senders(out)) == ("x", ["a", "b"])
    with pytest.raises(PactError, match="no answer without a, which failed") as caught:
        ask(debate([broken], turns=1, keep_going=True))
    assert caught.value.run.stop == "error"


def test_failures_inside_a_nested_team_reach_the_outer_result():
    squad = pipeline([worker(), Agent("x")], name="squad", keep_going=True)
    out = pipeline([squad], model=ScriptedModel(pact(answer="x"))).invoke({"question": "?"})
    assert (out["answer"], [failure.agent for failure in out["channel"].failures]) == ("x", ["squad/w"])


def test_nobody_stands_in_for_the_answerer_a_function_or_a_mistake_in_the_set_up():
    def approve(state):
        raise OSError("No approver.")

    model, last = ScriptedModel(pact(answer="x")), Agent("z")
    for members, error in (
        ([Agent("a"), worker()], ModelError),
        ([approve, last], OSError),
        ([worker(error=InputError("Wrong.")), last], InputError),
    ):
        with pytest.raises(error):
            pipeline(members, model=model, keep_going=True).invoke({"question": "?"})
    with pytest.raises(ModelError):
        supervisor([worker("lead"), last], model=model, keep_going=True).invoke({"question": "?"})


def test_a_follow_up_starts_with_no_failures():
    model, thread = ScriptedModel(pact(answer="x")), {"configurable": {"thread_id": "1"}}
    flaky = Agent("w", model=failing())
    team = pipeline([flaky, Agent("z")], model=model, keep_going=True, checkpointer=InMemorySaver())
    assert team.invoke({"question": "One?"}, thread)["channel"].failures
    flaky.model.script = pact()
    assert not team.invoke({"question": "Two?"}, thread)["channel"].failures


def test_the_command_line_saves_what_was_paid_for_and_can_keep_going(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "team.py").write_text("from test_failures import Agent, worker\nteam = [worker(), Agent('z')]")
    with StubServer(lambda body: pact(answer="Bergen")) as server:
        command = ["run", "team.py:team", "Where?", "--model", f"openai:stub@{server.url}"]
        assert main([*command, "--json"]) == 1
        assert json.loads(capsys.readouterr().out)["usage"]["calls"] == 1
        assert main([*command, "--keep-going"]) == 0
    assert "The team went on without w: The server is down." in capsys.readouterr().out


def test_a_timeout_keeps_the_run_so_far():
    async def main():
        async def hang(state):
            limit.reschedule(0)
            await asyncio.Event().wait()

        async with asyncio.timeout(None) as limit:
            await pipeline([Agent("a"), hang], model=ScriptedModel(pact())).ainvoke({"question": "q"})

    with pytest.raises(TimeoutError) as caught:
        asyncio.run(main())
    run = caught.value.__cause__.run
    assert (run.stop, run.channel.ledger.usage.calls) == ("interrupted", 1)
