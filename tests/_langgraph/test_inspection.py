from typing import TypedDict

from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph

from pactgraph import ScriptedModel
from pactgraph._langgraph import inspection

THREAD = {"configurable": {"thread_id": "t"}}
GIVEN = {"question": "Where?"}


class State(TypedDict):
    question: str


def route(state):
    return END


def graph(saver=None):
    builder = StateGraph(State).add_node("first", lambda state: {}).add_node("unused", lambda state: {})
    return builder.add_edge(START, "first").add_conditional_edges("first", route).compile(saver)


def test_a_checkpoint_shows_its_version_its_input_and_the_nodes_called():
    saver = InMemorySaver()
    graph(saver).invoke(GIVEN, THREAD)
    last, *_, first = (saved.checkpoint for saved in saver.list(THREAD))
    assert last["v"] == inspection.CHECKPOINT_VERSION
    assert [inspection.arriving_input(each) for each in (first, last)] == [GIVEN, {}]
    assert [inspection.nodes_called(each) for each in (first, last)] == [set(), {"first"}]


def test_a_compiled_agent_shows_its_tools():
    def pay() -> str:
        """Pay."""

    assert [tool.name for tool in inspection.tools_of(create_agent(ScriptedModel(["Done."]), [pay]))] == ["pay"]
    assert inspection.tools_of(graph()) == []


def test_tags_tell_a_node_from_its_conditional_edge():
    seen = {}

    class Listener(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, *, name, tags, metadata, **_):
            seen[name] = inspection.is_node_run(name, tags, metadata), inspection.step_in_node(tags)

    graph().invoke(GIVEN, {"callbacks": [Listener()]})
    assert seen == {"LangGraph": (False, 0), "first": (True, 0), "route": (False, 3)}
