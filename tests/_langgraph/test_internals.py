"""Each of these fails when LangGraph or LangChain changes something private that pactgraph/_langgraph/ relies on."""

import asyncio
import operator
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers import event_stream
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.managed import RemainingSteps
from langgraph.types import Send
from scripts import calls
from typing_extensions import TypedDict

from pactgraph import Agent, InputError, PactError, ScriptedModel, pipeline
from pactgraph._langgraph import agent_graph, graphs, runtime
from pactgraph._langgraph.channel import StoredChannel
from pactgraph._langgraph.durability import with_durability
from pactgraph._langgraph.models import traced_provider
from pactgraph.base.effects import Blocking, invoke
from pactgraph.channel import Channel, Turn, reduce_channel


class State(TypedDict, total=False):
    n: int
    seen: Annotated[list, operator.add]


def probing(probe, **options):
    """A graph whose one node notes what `probe` makes of its config."""
    graph = StateGraph(State).add_node("a", lambda state, config: {"seen": [probe(config)]})
    return graph.add_edge(START, "a").compile(**options)


def test_a_node_that_was_sent_reads_the_state_and_its_number():
    def note(given, config):
        return {
            "seen": [(runtime.read_state(config, "n"), runtime.send_index(config), runtime.tasks_in_step(config, "a"))]
        }

    graph = StateGraph(State).add_node("a", note)
    graph.add_conditional_edges(START, lambda state: [Send("a", {}), Send("a", {})])
    assert graph.compile().invoke({"n": 7})["seen"] == [({"n": 7}, 1, 2), ({"n": 7}, 2, 2)]
    assert probing(runtime.send_index).invoke({})["seen"] == [0]


def test_a_deferred_node_sees_whether_it_is_alone():
    def note(state, config):
        return {"seen": [runtime.tasks_in_step(config, ["other"])]}

    for started in (["a"], ["a", "other"]):
        graph = StateGraph(State).add_node("a", note, defer=True).add_node("other", lambda state: {}, defer=True)
        graph.add_conditional_edges(START, lambda state, started=started: started)
        assert graph.compile().invoke({})["seen"] == [len(started) - 1]


def test_custom_events_and_the_ambient_config():
    assert list(probing(lambda config: runtime.emit(config, {"x": 1})).stream({}, stream_mode="custom")) == [{"x": 1}]
    assert probing(lambda _: runtime.ambient_config()["metadata"]["langgraph_node"]).invoke({})["seen"] == ["a"]


def test_the_handlers_of_streams_are_recognised_and_can_be_left_out():
    seen = []

    def probe(config):
        with runtime.unstreamed(config) as quiet:
            seen.append((runtime.is_streamed(config), runtime.is_streamed(quiet)))

    graph = probing(probe)
    graph.invoke({})
    list(graph.stream({}, stream_mode="messages"))
    events_of(graph, {})
    assert seen == [(False, False), (True, False), (True, False)]


def test_durability_is_sync_by_default_and_reaches_the_node():
    graph = probing(lambda config: config["configurable"][runtime.DURABILITY], checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "1"}}
    assert graph.invoke({}, config, **with_durability(graph, config, {}))["seen"] == ["sync"]
    assert with_durability(probing(len), {"configurable": {}}, {}) == {}


def test_a_copied_graph_compiles_with_routers_on_output_and_named_subgraphs():
    class Builder(StateGraph): ...

    class Compiled(CompiledStateGraph): ...

    routed, inner = [], probing(len)
    graph = StateGraph(State).add_node("a", lambda state: {"seen": [1]}).add_node("b", lambda state: {})
    graph.add_edge(START, "a").add_edge(["a", "b"], END).add_conditional_edges("a", lambda state: "b", ["b"])
    assert graphs.all_edges(graph) == {(START, "a"), ("a", END), ("b", END)}
    other = graphs.copy_as(Builder, graph)
    router = RunnableLambda(lambda output: routed.append(output) or "done")
    other.branches["a"] = {name: graphs.rerouted(b, router, {"done": END}) for name, b in graph.branches["a"].items()}
    compiled = graphs.compile_as(Compiled, other, None, {}, routed_on_output=["a"], subgraphs={"a": inner})
    compiled.invoke({"n": 1})
    assert (type(compiled), routed, dict(compiled.get_subgraphs())) == (Compiled, [{"seen": [1]}], {"a": inner})
    assert (graphs.is_managed(RemainingSteps), graphs.is_managed(int)) == (True, False)


def test_an_agents_graph_takes_a_tool_wrapper_and_carried_state(ask):
    class Counted(MessagesState):
        visits: int

    def depth() -> str:
        """The depth."""
        return "41 m"

    def wrap(request, execute):
        wrapped.append((request.tool_call["name"], request.state["visits"]))
        return (yield Blocking(lambda: execute(request), lambda: execute(request)))

    wrapped, graph = [], create_agent(ScriptedModel([calls("depth"), "Deep."]), [depth], state_schema=Counted)
    assert agent_graph.is_agent_graph(graph)
    assert [tool.name for tool in agent_graph.graph_tools(graph)] == ["depth"]
    out = ask(agent_graph.fitted(graph, wrap, invoke), {"messages": ["?"], agent_graph.CARRIED: {"visits": 3}})
    assert (wrapped, out["messages"][2].text) == ([("depth", 3)], "41 m")


def test_the_stored_channel_is_replayed_through_its_version_check():
    def note(state):
        return {"channel": {**Turn(number=0, sender="a").as_write(), "version": 99}}

    class Stored(TypedDict):
        channel: Annotated[Channel, StoredChannel(reduce_channel)]

    graph = StateGraph(Stored).add_node("a", note).add_edge(START, "a").compile(InMemorySaver())
    graph.invoke({}, thread := {"configurable": {"thread_id": "1"}})
    with pytest.raises(InputError, match="version 99"):
        graph.get_state(thread)


def test_a_models_provider_is_the_one_in_its_callbacks():
    from langchain_openai import ChatOpenAI

    assert traced_provider(ChatOpenAI(model="m", api_key="unused")) == "openai"


def events_of(graph, given):
    async def collect():
        return [event async for event in graph.astream_events(given)]

    return asyncio.run(collect())


def secretive():
    model = ScriptedModel({"a": "<think>A secret.</think>A note.", "b": "Final Answer: 391"})
    return model, pipeline([Agent("a"), Agent("b")], model=model, protocol="conclusion")


def test_private_calls_stay_out_of_events_and_the_answer_goes_in():
    events = events_of(secretive()[1], {"question": "?"})
    assert "secret" not in str(events)
    assert [event["data"]["output"].text for event in events if event["event"] == "on_chat_model_end"] == ["391"]


@pytest.mark.parametrize("change", ["the filter is renamed", "the filter is no longer consulted"])
def test_the_privacy_filter_fails_closed(change, monkeypatch):
    handler = event_stream._AstreamEventsCallbackHandler
    start = handler.__init__

    def renamed(self, *args, **kwargs):
        start(self, *args, **kwargs)
        self.event_filter = vars(self).pop("root_event_filter")

    if "renamed" in change:
        monkeypatch.setattr(handler, "__init__", renamed)
    monkeypatch.setattr(handler, "_send", lambda self, event, kind: self.send_stream.send_nowait(event))
    model, team = secretive()
    with pytest.raises(PactError, match="private model calls"):
        events_of(team, {"question": "?"})
    assert not model.requests
