"""The rewrite on LangChain's messages: as a function, in `create_agent`, and in an `Agent`'s own loop."""

import json
import subprocess
import sys

import pytest
from folders import ROOT
from histories import FILLER, history, output, turn
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages, convert_to_openai_messages
from scripts import assert_adds_up, pact, text_of

from pactgraph import Agent, HistoryMiddleware, ScriptedModel, pipeline, rewrite_history
from pactgraph.errors import ContextError

ROUNDS = 20


def read(n: int) -> str:
    """Read a part of the log."""
    return output(n)


def reader(answer="Done."):
    calls = [
        AIMessage("Hm. Next.", tool_calls=[{"name": "read", "args": {"n": n}, "id": f"c{n}"}]) for n in range(ROUNDS)
    ]
    return ScriptedModel([*calls, answer])


@pytest.mark.parametrize("mode", ["fold", "paper"])
@pytest.mark.parametrize("start", [0, 1], ids=["system", "no system"])
def test_langchains_messages_get_the_same_rewrite(mode, start):
    dicts = history(20, first=turn(99, said=FILLER, command=FILLER))[start:]
    given = convert_to_messages(dicts)
    sent = rewrite_history(given, mode=mode)
    assert given == convert_to_messages(dicts) != sent
    expected = [{**message, "content": message["content"] or ""} for message in rewrite_history(dicts, mode=mode)]
    assert convert_to_openai_messages(sent) == expected


def test_anthropics_thinking_stays_first_and_its_calls_are_shortened():
    from langchain_anthropic import ChatAnthropic

    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "abc"}
    arguments = {"command": f"{FILLER} empty_cart {FILLER}"}
    given = convert_to_messages(history(20))
    use = {"type": "tool_use", "id": "call_0", "name": "bash", "input": arguments}
    given[2] = AIMessage([thinking, use], tool_calls=[{"id": "call_0", "name": "bash", "args": arguments}])
    # An older model, which binds no thinking and may insist on it.
    sent = rewrite_history(given, model="claude-sonnet-4-6")
    payload = ChatAnthropic(model="claude-sonnet-4-6", api_key="unused")._get_request_payload(sent)
    first, state, call = payload["messages"][1]["content"]
    assert (first, state["text"], call["id"]) == (thinking, "State: empty_cart", "call_0")
    assert "[cut " in json.dumps(call["input"])


@pytest.mark.parametrize("system", ["Be brief.", None])
@pytest.mark.parametrize("mode", ["fold", "paper"])
def test_create_agent_sends_the_rewrite_and_keeps_its_state_whole(mode, system, ask):
    plain, model = reader(), reader()
    given = {"messages": [HumanMessage("Read it all.")]}
    ask(create_agent(plain, [read], system_prompt=system), given)
    out = ask(create_agent(model, [read], system_prompt=system, middleware=[HistoryMiddleware(mode=mode)]), given)
    assert [m.text for m in out["messages"] if m.type == "tool"] == [output(n) for n in range(ROUNDS)]
    assert list(map(text_of, model.requests)) == [text_of(rewrite_history(r, mode=mode)) for r in plain.requests]
    assert text_of(model.requests[-1]) != text_of(plain.requests[-1])


@pytest.mark.parametrize("others", [[], [ModelCallLimitMiddleware(run_limit=50)]], ids=["own loop", "create_agent"])
def test_an_agent_folds_its_loop_and_its_evidence_stays_whole(others, ask):
    model = reader(pact(state="src/till/part_0.py calls add_up_0"))
    agent = Agent("coder", tools=[read], middleware=[HistoryMiddleware(), *others], max_tool_rounds=30)
    channel = ask(pipeline([agent], model=model))["channel"]
    last = text_of(model.requests[-1])
    assert "[cut " in last and "calls add_up_0" not in last and len(last) < 0.5 * ROUNDS * len(output(0))
    assert channel.messages[-1].grounded
    assert channel.ledger.usage.input_tokens == sum(len(text_of(request).split()) for request in model.requests)
    assert_adds_up(channel.ledger)


def test_an_agents_own_loop_takes_the_papers_hook():
    model = reader(pact())
    agent = Agent("coder", tools=[read], middleware=[HistoryMiddleware(mode="paper")], max_tool_rounds=30)
    pipeline([agent], model=model).invoke({"question": "What is it?"})
    system, _, reply, result, *_ = model.requests[-1]
    assert "<summary>" in system.text and (reply.text, result.text) == ("", output(0))


def test_an_agents_own_loop_still_goes_on_after_an_overflow():
    lines, refused = iter(reader(pact("all read")).script), []

    def cramped(request):
        if len(text_of(request)) > 12_000:
            refused.append(request)
            raise ContextError("too long", prompt=len(text_of(request)) // 4, context=3000)
        return next(lines)

    agent = Agent("coder", tools=[read], middleware=[HistoryMiddleware()], max_tool_rounds=30)
    out = pipeline([agent], model=ScriptedModel(cramped)).invoke({"question": "What is it?"})
    assert refused and out["channel"].messages[-1].result == "all read"


@pytest.mark.slow
def test_an_agents_own_loop_needs_no_langchain():
    code = (
        "import sys; sys.modules['langchain'] = None\n"
        "from pactgraph import *\n"
        "agent = Agent('a', middleware=[HistoryMiddleware()])\n"
        "print(pipeline([agent], model=ScriptedModel('Final Answer: 42')).invoke({'question': 'Why?'})['answer'])"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "42\n", done.stderr
