"""What a front end sends besides the question: system messages, images, a store and a context."""

from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolRuntime
from langgraph.store.memory import InMemoryStore
from scripts import calls, pact, text_of

from pactgraph import Agent, Run, ScriptedModel, debate, dialogue, pipeline, supervisor
from pactgraph.models.hosted import mark_stable

THREAD = {"configurable": {"thread_id": "1"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def images(request):
    return [block["base64"] for message in request for block in message.content_blocks if block["type"] == "image"]


def test_system_messages_are_heard_once_and_again_when_they_change():
    model = ScriptedModel("Final Answer: ok")
    team = pipeline([Agent("a")], model=model, checkpointer=InMemorySaver())

    def news(*messages):
        team.invoke({"messages": [*messages, HumanMessage("And now?")]}, THREAD)
        return [line for line in model.requests[-1][-1].text.splitlines() if "nstructions" in line]

    replaced = "The earlier instructions no longer apply."
    assert news(SystemMessage("Pears.", id="s")) == ["Instructions: Pears."]
    assert news(SystemMessage("Pears.", id="s")) == []
    assert news(SystemMessage("Plums.", id="s")) == [replaced, "Instructions: Plums."]
    assert news(SystemMessage("Pears.", id="s")) == [replaced, "Instructions: Pears."]
    assert news(SystemMessage("Be brief.", id="t")) == ["Instructions: Be brief."]
    assert news(RemoveMessage("s"), RemoveMessage("t")) == [replaced]


def test_a_system_message_may_follow_the_question():
    model = ScriptedModel("Final Answer: ok")
    pipeline([Agent("a")], model=model).invoke({"messages": [("user", "What is in it?"), ("developer", "Pears.")]})
    assert "Instructions: Pears.\n\nQuestion: What is in it?" in text_of(model.requests[0])


def test_an_image_reaches_every_kind_of_member_and_a_repair(ask, tmp_path):
    model = ScriptedModel({"a": ["Not in the format.", pact()], "x": pact(answer="x"), "z": "Final Answer: A tern."})
    other = ScriptedModel(pact())
    members = [Agent("a"), create_agent(other, name="g"), pipeline([Agent("x")], name="squad"), Agent("z")]
    out = ask(pipeline(members, model=model), {"messages": [("user", [{"type": "text", "text": "What?"}, IMAGE])]})
    assert [images(request) for request in (*model.requests, *other.requests)] == [["AAAA"]] * 5
    Run.of(out).save(tmp_path / "run.json")
    assert Run.load(tmp_path / "run.json").channel.asked == out["channel"].asked


def test_an_image_stays_in_view_on_a_thread_and_without_one():
    model = ScriptedModel("Final Answer: A tern.")
    team = pipeline([Agent("a")], model=model, checkpointer=InMemorySaver())
    team.invoke({"messages": [("user", [IMAGE])]}, THREAD)
    team.invoke({"messages": [("user", "Its colour?")]}, THREAD)
    assert model.requests[1][:2] == model.requests[0]
    chat = [("user", [IMAGE]), AIMessage("A tern."), ("user", "Its colour?")]
    pipeline([Agent("a")], model=model).invoke({"messages": chat})
    assert [images(request) for request in model.requests] == [["AAAA"]] * 3
    assert images(mark_stable(model.requests[0], 5)) == ["AAAA"]


@dataclass
class Desk:
    customer: str


@pytest.mark.parametrize("template", [pipeline, dialogue, debate, supervisor])
def test_every_template_takes_a_store_and_a_context(ask, template):
    def remember(runtime: ToolRuntime[Desk]) -> str:
        """Note the customer."""
        runtime.store.put(("customers",), runtime.context.customer, {})
        return "Noted."

    store, model = InMemoryStore(), ScriptedModel({"a": [calls("remember"), pact(answer="x")], "b": pact(answer="x")})
    team = template([Agent("a", tools=[remember]), Agent("b")], model=model, turns=1, store=store, context_schema=Desk)
    ask(team, context={"customer": "c7"})
    assert [item.key for item in store.search(("customers",))] == ["c7"]
