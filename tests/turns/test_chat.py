"""Teams behind a chat front end."""

import asyncio
import json

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel
from scripts import agents, calls, pact, senders, text_of
from stub_server import StubServer, sse

from pactgraph import Agent, ScriptedModel, as_tool, debate, dialogue, pipeline, supervisor

HELLO = {"messages": [{"role": "user", "content": "Where was it built?"}]}
PROSE = "It was built in Bergen, on the west coast.\n\nThe yard is called Greywater."
ADDRESS = (
    "Write to this address, please:\nCity: Salem\nState: Oregon\nAction: Post it.\nResult: A reply.\nSummary: Easy."
)
REPLY = "<think>SECRET\nFinal Answer: a SECRET draft that is long enough to go out</think>" + pact(
    "INNER", answer=PROSE
)


def team_of(shape):
    model = ScriptedModel(REPLY)
    if shape == "supervisor":
        return supervisor([Agent("lead", model=ScriptedModel(["To a: INNER", REPLY])), Agent("a")], model=model)
    if shape == "forward":
        script = {"lead": ["To a: INNER", "Forward: a"], "a": pact(PROSE, state="INNER")}
        return supervisor(agents("lead", "a"), model=ScriptedModel(script))
    if shape == "nested":
        return pipeline([pipeline(agents("x"), name="first"), pipeline(agents("y"), name="second")], model=model)
    if shape == "langchain":
        return pipeline([create_agent(model, name="first"), create_agent(model, name="second")])
    if shape == "tools":
        script = [calls("helper", task="INNER"), REPLY]
        return pipeline([Agent("a", tools=[as_tool(Agent("helper"), model=model)])], model=ScriptedModel(script))
    if shape == "function":
        return pipeline([lambda state: model.invoke("x").text[-5:], Agent("a")], model=model)
    return {"pipeline": pipeline, "dialogue": dialogue, "debate": debate}[shape](agents("a", "b"), model=model)


SHAPES = ["pipeline", "dialogue", "debate", "supervisor", "forward", "nested", "langchain", "tools", "function"]


def streamed(graph, given=HELLO, how="sync", **options):
    async def collect():
        return [event async for event in graph.astream(given, stream_mode=["messages", "values"], **options)]

    events = (
        asyncio.run(collect())
        if how == "async"
        else list(graph.stream(given, stream_mode=["messages", "values"], **options))
    )
    return [event[-1][0] for event in events if event[-2] == "messages"], events[-1][-1]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_chat_gets_one_reply(ask, shape):
    out = ask(team_of(shape), HELLO)
    assert [(message.type, message.text) for message in out["messages"]] == [
        ("human", "Where was it built?"),
        ("ai", PROSE),
    ]


@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("how", ["sync", "async"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_stream_is_the_answer_alone_in_pieces(shape, how, subgraphs):
    chunks, out = streamed(team_of(shape), how=how, subgraphs=subgraphs)
    assert "".join(chunk.text for chunk in chunks) == out["messages"][-1].text == PROSE
    assert len(chunks) > 5
    assert {(type(chunk), chunk.id) for chunk in chunks} == {(AIMessageChunk, out["messages"][-1].id)}


@pytest.mark.parametrize("shape", ["pipeline", "dialogue", "supervisor"])
def test_the_answer_goes_out_before_its_turn_ends(shape):
    modes = [mode for mode, event in team_of(shape).stream(HELLO, stream_mode=["messages", "custom"])]
    assert modes[modes.index("messages") :].count("custom") == 1


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Plain prose, in which the final answer is a phrase.", None),
        ("SECRET musing</think>Plain prose.", "Plain prose."),
        (f"State: INNER\nFinal Answer: {ADDRESS}", ADDRESS),
        ('Set {"answer": 1} in the file.', None),
        ("**Final Answer:** **Bergen**", "Bergen"),
        (json.dumps({"result": "INNER", "final_answer": 'Say "Bergen".'}), 'Say "Bergen".'),
        (
            "Final Answer: Use this:\n```python\nresult: int = 3\n```\nDone.",
            "Use this:\n```python\nresult: int = 3\n```\nDone.",
        ),
        (pact("Bergen.", state="INNER"), "Bergen."),
    ],
)
@pytest.mark.parametrize("size", [1, 7])
def test_whatever_the_replys_shape_the_stream_equals_the_message(reply, answer, size):
    def respond(body):
        pieces = [reply[n : n + size] for n in range(0, len(reply), size)]
        return sse(*({"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in pieces))

    with StubServer(respond) as server:
        chunks, out = streamed(pipeline(agents("a"), model=f"openai:m@{server.url}"))
    assert "".join(chunk.text for chunk in chunks) == out["messages"][-1].text == (answer or reply)


def test_a_streamed_answer_with_cumulative_usage_is_counted_once():
    def respond(body):
        assert body["stream_options"]["include_usage"]
        return sse(
            *(
                {"choices": [{"index": 0, "delta": {"role": "assistant", "content": word}}],
                 "usage": {"prompt_tokens": 10, "completion_tokens": n, "total_tokens": 10 + n}}
                for n, word in enumerate(["Final Answer:", " a", " b"], 1)
            )
        )  # fmt: skip

    with StubServer(respond) as server:
        _, out = streamed(pipeline(agents("a"), model=ChatOpenAI(model="m", base_url=server.url, api_key="unused")))
    assert (out["answer"], out["channel"].ledger.usage.total_tokens) == ("a b", 13)


def test_turns_and_tool_calls_are_custom_events():
    def look(city: str) -> str:
        return "found"

    model = ScriptedModel([calls("look", city="Oslo"), pact("one"), pact(answer="two")])
    events = list(pipeline([Agent("a", tools=[look]), Agent("b")], model=model).stream(HELLO, stream_mode="custom"))
    assert [(event["type"], event["agent"]) for event in events] == [("tool_call", "a"), ("turn", "a"), ("turn", "b")]
    assert (events[0]["arguments"], events[1]["messages"][0]["result"]) == ({"city": "Oslo"}, "one")
    assert json.loads(json.dumps(events)) == events


def test_a_thread_carries_on(ask):
    model = ScriptedModel([line for n in range(3) for line in (pact(), f"Final Answer: Reply {n}.")])
    team = pipeline(agents("a", "b"), model=model, checkpointer=InMemorySaver())
    for question in ("First?", "Second?", "Second?"):
        out = ask(team, {"messages": [("user", question)]}, {"configurable": {"thread_id": "1"}})
    assert [m.text for m in out["messages"]] == ["First?", "Reply 0.", "Second?", "Reply 1.", "Second?", "Reply 2."]
    assert senders(out) == ["a", "b", "user"] * 2 + ["a", "b"]
    assert text_of(model.requests[-1]).count("First?") == 1
    assert model.requests[-1][: len(model.requests[-3])] == model.requests[-3]


def test_a_front_end_without_threads_sends_the_whole_chat():
    model = ScriptedModel("Final Answer: Yes.")
    chat = [
        ("system", "Be kind."),
        ("user", "I am in Oslo."),
        AIMessage("Noted."),
        ("user", [{"type": "text", "text": "Cold?"}]),
    ]
    out = pipeline(agents("a"), model=model).invoke({"messages": chat})
    assert (len(out["messages"]), out["channel"].question) == (5, "Cold?")
    assert all(text in text_of(model.requests[0]) for text in ("Be kind.", "I am in Oslo.", "Noted."))


def test_a_stopped_run_still_replies():
    chunks, out = streamed(pipeline(agents("a"), model=ScriptedModel("x"), budget=1))
    assert "".join(chunk.text for chunk in chunks) == out["messages"][-1].text
    assert "budget" in out["messages"][-1].text


@pytest.mark.parametrize("subgraphs", [False, True])
def test_a_team_inside_the_users_chat_graph(subgraphs):
    app = StateGraph(MessagesState).add_node("team", team_of("pipeline")).add_edge(START, "team").compile()
    chunks, out = streamed(app, subgraphs=subgraphs)
    assert "".join(chunk.text for chunk in chunks) == PROSE
    assert len(out["messages"]) == 2


@pytest.mark.parametrize("protocol", ["pact", "conclusion"])
@pytest.mark.parametrize("shape", ["pipeline", "dialogue", "debate", "supervisor", "nested"])
def test_a_line_that_looks_like_a_field_does_not_cut_the_answer(shape, protocol):
    model = ScriptedModel(pact(answer=ADDRESS) if protocol == "pact" else f"Final Answer: {ADDRESS}")
    template = {"dialogue": dialogue, "debate": debate, "supervisor": supervisor}.get(shape, pipeline)
    team = template(agents("a", "b"), model=model, protocol=protocol)
    team = pipeline([pipeline([team], name="middle")]) if shape == "nested" else team
    chunks, out = streamed(team)
    assert "".join(chunk.text for chunk in chunks) == out["messages"][-1].text == ADDRESS
    assert team.invoke(HELLO)["messages"][-1].text == ADDRESS


def test_outside_a_chat_a_field_after_the_answer_is_still_a_field():
    team = pipeline(agents("a"), model=ScriptedModel("Final Answer: 42\n" + pact()))
    assert team.invoke({"question": "q"})["answer"] == "42"


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_astream_events_has_the_answer_as_its_one_model_call(shape, inside):
    app = team_of(shape)
    if inside:
        app = StateGraph(MessagesState).add_node("team", app).add_edge(START, "team").compile()

    async def collect():
        return [event async for event in app.astream_events(HELLO, version="v2")]

    events = asyncio.run(collect())
    start, *pieces, end = (event for event in events if event["event"].startswith("on_chat_model"))
    assert (start["event"], end["event"]) == ("on_chat_model_start", "on_chat_model_end")
    assert "".join(piece["data"]["chunk"].text for piece in pieces) == end["data"]["output"].text == PROSE
    assert len(pieces) > 5
    assert end["parent_ids"][0] == events[0]["run_id"]
    assert "SECRET" not in repr(events)


def test_astream_events_keeps_the_apps_own_model_calls_and_filters():
    def after(state):
        return {"messages": [ScriptedModel("Own.").invoke("x")]}

    app = StateGraph(MessagesState).add_sequence([("team", team_of("pipeline")), after]).add_edge(START, "team")

    async def collect():
        return [event async for event in app.compile().astream_events(HELLO, include_types=["chat_model"])]

    events = asyncio.run(collect())
    assert all(event["event"].startswith("on_chat_model") for event in events)
    assert [e["data"]["output"].text for e in events if e["event"] == "on_chat_model_end"] == [PROSE, "Own."]


@pytest.mark.parametrize(
    ("change", "question"),
    [
        (lambda chat: [HumanMessage("Edited?", id="2")], "Edited?"),
        (lambda chat: [HumanMessage("Edited?", id="1")], "Edited?"),
        (lambda chat: [HumanMessage("Edited?", id="2"), RemoveMessage(chat[-1].id)], "Edited?"),
        (lambda chat: [RemoveMessage(chat[-1].id)], "Second?"),
        (lambda chat: [HumanMessage("Second?", id="2")], "Second?"),
    ],
)
def test_an_edited_or_repeated_message_gets_a_new_reply(change, question):
    model = ScriptedModel([f"Final Answer: Reply {n}." for n in range(4)])
    team, thread = (
        pipeline(agents("a"), model=model, checkpointer=InMemorySaver()),
        {"configurable": {"thread_id": "1"}},
    )
    for n, text in enumerate(["First?", "Second?"], 1):
        chat = team.invoke({"messages": [HumanMessage(text, id=str(n))]}, thread)["messages"]
    chunks, out = streamed(team, {"messages": change(chat)}, config=thread)
    reply = out["messages"][-1]
    assert (out["channel"].question, reply.type, reply.text) == (question, "ai", "Reply 2.")
    assert {chunk.id for chunk in chunks} == {reply.id}
    assert reply.id not in [message.id for message in chat]
    assert f"Question: {question}" in model.requests[-1][-1].text
    assert team.invoke({"messages": [("user", "Next?")]}, thread)["messages"][-1].text == "Reply 3."


def test_a_streamed_typed_result_is_repaired():
    class Count(BaseModel):
        n: int

    model = ScriptedModel(
        [pact('{"n": "x"}', answer='{"n": "a good many, more than one can count"}'), pact('{"n": 3}')]
    )
    chunks, out = streamed(pipeline([Agent("a", result_type=Count)], model=model))
    assert out["channel"].messages[-1].result == Count(n=3)
    assert "".join(chunk.text for chunk in chunks) == out["answer"] == '{"n": 3}'


def test_a_draft_answer_beside_a_tool_call_or_an_order_is_not_streamed():
    def look() -> str:
        return "found"

    draft = "Final Answer: A DRAFT that is easily long enough to go out as it is written."
    with_tool = ScriptedModel([calls("look").model_copy(update={"content": draft}), REPLY])
    with_order = ScriptedModel({"lead": [f"To a: check\n{draft}", REPLY], "a": pact()})
    for team in (
        pipeline([Agent("a", tools=[look])], model=with_tool),
        supervisor(agents("lead", "a"), model=with_order),
    ):
        assert "".join(chunk.text for chunk in streamed(team)[0]) == PROSE


@pytest.mark.parametrize(("reply", "why"), [("", "its last reply was empty"), ("<think>a b c d", "at the token cap")])
def test_a_missing_answer_is_explained(reply, why):
    out = pipeline(agents("a"), model=ScriptedModel(reply, max_tokens=2)).invoke(HELLO)
    assert why in out["messages"][-1].text
