"""Each call is counted once, and the callback neither harms the app nor hoards its prompts."""

import asyncio
import copy
import gc
import types

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel, FakeListLLM
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from plain_apps import APPS, DRAFT, QUESTION, REPORT, Route, chat_model, search
from scripts import assert_adds_up, calls
from stub_server import Raw, StubServer, sse, tokens
from test_measure import ASKED, UNATTRIBUTED, assert_totals, edges, no_faults, spans  # noqa: F401
from test_measure_attribution import line, saying, speaker

from pactgraph import InputError
from pactgraph.measure import Measure, index, watch


@pytest.fixture
def measure():
    return Measure()


@pytest.fixture
def config(measure):
    return {"callbacks": [measure]}


def test_cumulative_usage_in_a_stream_counts_its_last_figure(measure, config):
    def chunk(n):
        usage = {"prompt_tokens": 50, "completion_tokens": n, "total_tokens": 50 + n}
        choice = {
            "index": 0,
            "delta": {"role": "assistant", "content": "a "},
            "finish_reason": "stop" if n == 3 else None,
        }
        return {"id": "c", "object": "chat.completion.chunk", "model": "stub", "choices": [choice], "usage": usage}

    with StubServer(lambda body: sse(*map(chunk, (1, 2, 3)))) as server:
        list(chat_model(server).stream(QUESTION, config))
        chat_model(server, streaming=True).invoke(QUESTION, config)
    usage = measure.ledger.usage
    assert (usage.calls, usage.input_tokens, usage.output_tokens) == (2, 100, 6)


def test_no_usage_gives_a_marked_estimate(measure, config):
    with StubServer(lambda body: REPORT) as server:
        list(chat_model(server).stream(QUESTION, config))
    FakeListLLM(responses=[REPORT]).invoke(QUESTION, config)
    usage = measure.ledger.usage
    assert (usage.estimated_calls, usage.input_tokens, usage.output_tokens) == (
        2,
        2 * tokens(QUESTION),
        2 * tokens(REPORT),
    )


def test_cached_and_reasoning_tokens_are_kept(measure, config):
    details = {"prompt_tokens_details": {"cached_tokens": 64}, "completion_tokens_details": {"reasoning_tokens": 5}}
    usage = {"prompt_tokens": 90, "completion_tokens": 9, "total_tokens": 99, **details}
    with StubServer(lambda body: {"content": "ok", "usage": usage}) as server:
        chat_model(server).batch([QUESTION, DRAFT], config)
    assert_totals(measure, server)
    assert (measure.ledger.models["stub"].cached_tokens, measure.ledger.usage.reasoning_tokens) == (128, 10)


def test_a_cache_hit_costs_nothing_and_its_reply_is_still_its_agents(measure, config):
    with StubServer(lambda body: REPORT) as server:
        cached, plain = chat_model(server, cache=InMemoryCache()), chat_model(server)
        app = line(
            scout=lambda state: {"messages": [cached.invoke(QUESTION)]},
            writer=lambda state: {"messages": [plain.invoke(state["messages"])]},
        )
        for _ in range(2):
            app.invoke(ASKED, config)
    assert server.usage["calls"] == 3
    assert_totals(measure, server)
    assert {pair: edge.messages for pair, edge in edges(measure).items()} == {("scout", "writer"): 2}


@pytest.mark.parametrize("reply", [{"content": '{"next": "wri', "finish_reason": "length"}, '{"next": "nobody"}'])
def test_a_reply_that_the_client_cannot_parse_was_still_paid_for(reply, measure, config):
    with StubServer(lambda body: reply) as server, pytest.raises(Exception, match=r"length limit|validation error"):
        chat_model(server).with_structured_output(Route).invoke(QUESTION, config)
    assert_totals(measure, server)


def test_a_failed_call_costs_nothing_and_the_run_keeps_the_rest(measure, config):
    answers = iter([REPORT, Raw(500, {"error": {"message": "overloaded"}})])
    with StubServer(lambda body: next(answers)) as server:
        node = lambda state: {"messages": [chat_model(server).invoke(state["messages"])]}  # noqa: E731
        with pytest.raises(Exception, match="overloaded"):
            line(scout=node, writer=node).invoke(ASKED, config)
    assert_totals(measure, server)
    assert (measure.run.stop, "overloaded" in measure.run.error, measure._open) == ("error", True, {})


def test_a_stream_that_is_dropped_is_an_estimate(measure, config):
    stream = saying(REPORT).stream(QUESTION, config)
    next(stream)
    stream.close()
    assert (measure.ledger.usage.estimated_calls, measure.run.stop, measure._open) == (1, "interrupted", {})


def test_a_model_that_wraps_another_is_one_call(measure, config):
    class Wrapper(BaseChatModel):
        _llm_type = "wrapper"

        def _generate(self, messages, stop=None, **kwargs):
            return ChatResult(generations=[ChatGeneration(message=chat_model(server).invoke(messages))])

    with StubServer() as server:
        line(scout=lambda state: {"messages": [Wrapper().invoke(state["messages"])]}).invoke(ASKED, config)
    assert_totals(measure, server)


def test_an_interrupted_run_resumes_with_its_senders(measure, config):
    graph = StateGraph(MessagesState).add_edge(START, "scout")
    approve = lambda state: {"messages": [("user", interrupt("Go on?"))]}  # noqa: E731
    graph.add_sequence([("scout", speaker(REPORT)), ("approve", approve), ("writer", speaker(DRAFT))])
    app, config = graph.compile(InMemorySaver()), {**config, "configurable": {"thread_id": "t"}}
    app.invoke(ASKED, config)
    assert measure.run.stop == "interrupted"
    app.invoke(Command(resume="Yes, go on."), config)
    assert (measure.run.stop, measure.run.answer, list(edges(measure))) == ("answered", DRAFT, [("scout", "writer")])


def test_a_cancelled_run_ends_its_trace(measure, config, spans):  # noqa: F811
    async def cancel():
        waiting = asyncio.Event()

        async def wait(state):
            waiting.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(line(scout=speaker(REPORT), wait=wait).ainvoke(ASKED, config))
        await waiting.wait()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    asyncio.run(cancel())
    assert (measure.ledger.usage.calls, measure.run.stop, measure._open) == (1, "interrupted", {})
    assert {"invoke_workflow app", "invoke_agent wait"} <= {span.name for span in spans().spans}


def test_it_can_be_bound_to_one_model(measure):
    model = saying(REPORT).with_config(callbacks=[measure])
    create_agent(model, name="scout").invoke(ASKED)
    assert [(agent.name, agent.calls) for agent in measure.ledger.agents] == [("scout", 1)]


def test_an_odd_state_is_neither_used_up_nor_fatal(measure, config):
    class State(MessagesState):
        extra: object

    loop, numbers = ["\ud800 alone"], iter(range(3))
    loop += [loop, {"messages": [1, None]}, numbers, b"\xff", copy.deepcopy(config)["callbacks"]]
    app = line(State, odd=lambda state: {"messages": [("user", loop[0] * 3)]}, writer=speaker("\udc00 too"))
    app.invoke({**ASKED, "extra": loop}, config)
    assert (list(numbers), measure.ledger.usage.calls) == ([0, 1, 2], 1)
    assert measure.run.model_dump_json()


@pytest.mark.parametrize(
    ("owner", "method"),
    [(index.TextIndex, "find"), (watch.RunTracker, "enter"), (watch.RunTracker, "end_call"), (watch.RunTracker, "end")],
)
def test_a_fault_in_the_callback_is_one_warning(owner, method, ask, measure, config, monkeypatch, caplog):
    build, script, _ = APPS["handwritten"]
    monkeypatch.setattr(owner, method, lambda *args, **kwargs: 1 / 0)
    with StubServer(script) as server:
        for _ in range(2):
            assert ask(build(chat_model(server)), ASKED, config)["messages"][-1].text == f"writer says: {DRAFT}"
    [warning] = [record.message for record in caplog.records if record.levelname in ("WARNING", "ERROR")]
    assert "figures may be incomplete. ZeroDivisionError" in warning
    assert not measure._open
    assert_adds_up(measure.ledger)
    if method != "end_call":
        assert_totals(measure, server)
    if method == "find":
        assert {sender for sender, _ in edges(measure)} == {UNATTRIBUTED}
    caplog.clear()


def held_text(root):
    seen, texts, waiting = set(), [], [root]
    while waiting:
        value = waiting.pop()
        if id(value) not in seen and not isinstance(value, type | types.ModuleType | types.FunctionType):
            seen.add(id(value))
            texts += [value] if isinstance(value, str) else []
            waiting += gc.get_referents(value)
    return " ".join(texts).lower()


def test_a_finished_runs_prompts_are_not_held(measure, config):
    agent = create_agent(saying(calls("search", query="Tern"), DRAFT), [search], system_prompt="Be thorough.")
    agent.invoke({"messages": [("user", "padding " * 200 + "appendix")]}, config)
    held = held_text(measure)
    assert "solheim" in held
    assert not [word for word in ("thorough", "tonnage", "appendix") if word in held]


def test_it_takes_a_name_and_not_the_app():
    with pytest.raises(InputError, match="callbacks"):
        Measure(line(scout=speaker(DRAFT)))
