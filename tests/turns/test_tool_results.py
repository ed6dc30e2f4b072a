"""Whatever `create_agent` accepts as a tool, and whatever a tool returns, works in each kind of member."""

import asyncio
import json
from dataclasses import dataclass
from typing import Annotated, Any

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from members import every_kind, member, results, several
from scripts import calls, pact, text_of
from stub_server import Raw, StubServer

from pactgraph import Agent, ScriptedModel, as_tool, load_model, pipeline

IMAGE = {"type": "image", "base64": "Y2hhcnQ=", "mime_type": "image/png"}
THREAD = {"configurable": {"thread_id": "1"}}


def said(text, call_id, **fields):
    return ToolMessage(text, tool_call_id=call_id, **fields)


SHAPES = {
    "text": lambda text, _: text,
    "blocks": lambda text, _: [{"type": "text", "text": text}],
    "message": said,
    "artifact": lambda text, id_: said(text, id_, artifact=object()),
    "message list": lambda text, id_: [said(text, id_)],
    "command": lambda text, id_: Command(update={"messages": [said(text, id_)]}),
    "command of dicts": lambda text, id_: Command(
        update={"messages": [{"role": "tool", "content": text, "tool_call_id": id_}]}
    ),
    "command list": lambda text, id_: [Command(update={"messages": []}), said(text, id_)],
}


@every_kind
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("ids", [["1", "2"], ["same", "same"], ["", None]])
def test_every_result_reaches_its_call(ask, kind, shape, ids):
    def depth(lake: str, call_id: Annotated[str, InjectedToolCallId]) -> Any:
        """A lake's depth."""
        return SHAPES[shape](f"{lake} is deep.", call_id)

    model = ScriptedModel([several("depth", "lake", "Vann", "Tjern", ids=ids), pact(state="Tjern is deep.")])
    out = ask(pipeline([member(kind, model, [depth])]))
    asked, *answers = model.requests[-1][-3:]
    lakes = {call["id"]: call["args"]["lake"] for call in asked.tool_calls}
    assert [(lakes[each.tool_call_id], each.text) for each in answers] == [
        ("Vann", "Vann is deep."),
        ("Tjern", "Tjern is deep."),
    ]
    assert out["channel"].messages[0].grounded


@every_kind
@pytest.mark.parametrize("value", [None, "", 41, [], [1, 2], ["a", "b"], {"depth": 41}, [{"type": "lake", "m": 41}]])
def test_any_value_is_shown_as_langchain_shows_it(kind, value):
    depth, model = tool("depth", description="Depth.")(lambda: value), ScriptedModel([calls("depth"), pact()])
    pipeline([member(kind, model, [depth])]).invoke({"question": "q"})
    theirs = create_agent(ScriptedModel([calls("depth"), "done"]), [depth]).invoke({"messages": ["q"]})
    assert model.requests[-1][-1].content == theirs["messages"][-2].content


@every_kind
def test_a_commands_other_messages_follow_the_results_and_none_is_repeated(kind):
    def look(runtime: ToolRuntime) -> Command:
        """Look."""
        new = [said("Seen.", runtime.tool_call_id), HumanMessage([IMAGE])]
        return Command(update={"messages": [*runtime.state["messages"], *new]})

    model = ScriptedModel([calls("look"), calls("look"), pact()])
    pipeline([member(kind, model, [look])]).invoke({"question": "q"})
    types = [message.type for message in model.requests[-1] if message.type != "system"]
    assert types == ["human", "ai", "tool", "human", "ai", "tool", "human"]


@dataclass
class Customer:
    name: str


@every_kind
def test_state_store_and_runtime_are_injected(ask, kind):
    def look(
        state: Annotated[dict, InjectedState], store: Annotated[Any, InjectedStore], runtime: ToolRuntime[Customer]
    ):
        """Look."""
        first, asked = state["messages"]
        plan = store.get(("plans",), runtime.context.name).value["plan"]
        return f"{state['question']} {plan} {state['question'] in first.text} {len(asked.tool_calls)}"

    store, model = InMemoryStore(), ScriptedModel([calls("look"), pact()])
    store.put(("plans",), "Kari", {"plan": "gold"})
    team = pipeline([member(kind, model, [look])], store=store, context_schema=Customer)
    ask(team, "Which plan?", context=Customer("Kari"))
    assert results(model.requests[-1]) == ["Which plan? gold True 1"]


async def depth(lake: str) -> str:
    """A lake's depth."""
    await asyncio.sleep(0)
    return f"{lake}: {interrupt('Dive?')}"


class Depth(BaseTool):
    name: str = "depth"
    description: str = "A lake's depth."

    def _run(self, lake: str):
        raise NotImplementedError

    async def _arun(self, lake: str):
        return await depth(lake)


@every_kind
@pytest.mark.parametrize("given", [tool(depth), Depth()])
def test_an_async_only_tool_runs_and_can_pause(ask, kind, given):
    model = ScriptedModel([calls("depth", lake="Vann"), pact()])
    team = pipeline([member(kind, model, [given])], checkpointer=InMemorySaver())
    ask(team, "q", THREAD)
    ask(team, Command(resume="41 m"), THREAD)
    assert results(model.requests[-1]) == ["Vann: 41 m"]


@every_kind
@pytest.mark.parametrize("protocol", ["pact", "full", "conclusion"])
def test_return_direct_ends_the_turn_with_the_result_as_it_is(ask, kind, protocol):
    receipt = "# Receipt\nResult: paid\n<think>kept</think>"
    model = ScriptedModel([calls("pay")])
    pay = tool("pay", description="Pay.", return_direct=True)(lambda: receipt)
    assert ask(pipeline([member(kind, model, [pay])], protocol=protocol))["answer"] == receipt


@every_kind
def test_a_direct_tools_error_is_not_the_answer(kind):
    model = ScriptedModel([calls("pay"), pact(answer="It failed.")])
    pay = tool("pay", description="Pay.", return_direct=True)(lambda: 1 / 0)
    assert pipeline([member(kind, model, [pay])]).invoke({"question": "q"})["answer"] == "It failed."
    assert "ZeroDivisionError" in text_of(model.requests[-1])


@every_kind
def test_an_image_reaches_the_model_also_in_a_repair(kind):
    chart = tool("chart", description="Chart.")(lambda: [{"type": "text", "text": "A chart."}, IMAGE])
    model = ScriptedModel([calls("chart"), "prose", pact()])
    pipeline([member(kind, model, [chart])]).invoke({"question": "q"})
    assert [IMAGE in request[-1].content for request in model.requests[1:]] == [True, True]


@pytest.mark.parametrize("kind", ["plain", "middleware"])
def test_a_providers_tools_and_a_tools_extras_are_bound_as_given(kind):
    class Noting(ScriptedModel):
        def bind_tools(self, tools, **settings):
            bound.extend(tools)
            return self

    bound, search = [], {"type": "web_search_20250305", "name": "web_search"}
    rare = tool("rare", description="Seldom needed.", extras={"defer_loading": True})(lambda: "")
    pipeline([member(kind, Noting(pact()), [search, rare])]).invoke({"question": "q"})
    assert bound == [rare, search]


def test_agents_named_in_any_script_are_distinct_tools():
    names = ["研究员", "审稿人", "Ærlig", "Ørlig", "محرر", "fact checker"]
    tools = [as_tool(Agent(name), model=ScriptedModel(name), protocol="conclusion") for name in names]
    tools += [as_tool(Agent("x"), name="ü" * 30 + end, model=ScriptedModel("x")) for end in "12"]
    assert len({each.name for each in tools}) == len(tools)
    assert all(each.name.isascii() and each.name.replace("_", "").isalnum() and len(each.name) <= 64 for each in tools)
    assert ("研究员" in tools[0].description, tools[-3].name) == (True, "fact_checker")
    model = ScriptedModel([calls(tools[1].name, task="Read."), pact()])
    pipeline([Agent("lead", tools=tools)], model=model).invoke({"question": "q"})
    assert results(model.requests[-1]) == ["审稿人"]


@every_kind
@pytest.mark.parametrize("error", [RuntimeError, ToolException])
def test_a_key_in_an_error_reaches_no_prompt(ask, kind, error, monkeypatch):
    def fetch() -> str:
        raise error("401 for https://shop.invalid/?api_key=0123456789abcdef with plain-looking-value")

    monkeypatch.setenv("SHOP_TOKEN", "plain-looking-value")
    model = ScriptedModel([calls("fetch"), "prose", pact()])
    ask(
        pipeline([member(kind, model, [StructuredTool.from_function(fetch, description="F.", handle_tool_error=True)])])
    )
    assert all("api_key=*** with $SHOP_TOKEN" in text_of(request) for request in model.requests[1:])
    assert "0123456789abcdef" not in repr(model.requests)


def log() -> str:
    """The whole log."""
    return "FIRST " + "A line of the log.\n" * 50_000 + "LAST"


def assert_cut_visibly(request, warnings):
    assert all(piece in request for piece in ("FIRST", "characters left out", "LAST"))
    assert "log" in warnings and "cut" in warnings


@pytest.mark.parametrize("kind", ["plain", "middleware"])
def test_a_result_is_cut_to_the_users_limit(kind, caplog):
    model = ScriptedModel([calls("log"), pact()])
    pipeline([member(kind, model, [log], max_tool_result=500)]).invoke({"question": "q"})
    (result,) = results(model.requests[-1])
    assert len(result) < 550
    assert_cut_visibly(result, caplog.text)


@every_kind
def test_a_result_is_cut_before_it_takes_the_whole_budget(kind, caplog):
    model = ScriptedModel([calls("log"), pact(answer="done")])
    out = pipeline([member(kind, model, [log])], budget=20_000).invoke({"question": "q"})
    assert (out["stop"], out["answer"]) == ("answered", "done")
    assert_cut_visibly(text_of(model.requests[-1]), caplog.text)


@every_kind
@pytest.mark.parametrize(
    "refusal",
    [
        Raw(400, {"error": {"message": "This model's maximum context length is 8192 tokens."}}),
        Raw(400, {"error": {"message": "Too long.", "code": "context_length_exceeded"}}),
        Raw(400, {"error": {"message": "Invalid content: string too long.", "code": "string_above_max_length"}}),
        Raw(413, "<html><title>413 Request Entity Too Large</title></html>"),
    ],
)
def test_a_result_that_the_server_refuses_is_cut(kind, refusal, caplog):
    def reply(body):
        if len(sent := json.dumps(body)) > 30_000:
            return refusal
        call = {"id": "1", "function": {"name": "log", "arguments": "{}"}}
        return pact(answer="done") if "FIRST" in sent else {"tool_calls": [call]}

    with StubServer(reply) as server:
        out = pipeline([member(kind, load_model(f"openai:stub@{server.url}"), [log])]).invoke({"question": "q"})
    assert out["answer"] == "done"
    assert_cut_visibly(json.dumps(server.requests[-1]), caplog.text)


@every_kind
@pytest.mark.parametrize("row", [{"name": "title", "type": "text"}, {"name": "a.txt", "type": "file"}])
def test_data_that_looks_like_a_content_block_reaches_the_model_as_text(kind, row):
    def listing() -> list:
        """List them."""
        return [row]

    model = ScriptedModel([calls("listing"), pact()])
    pipeline([member(kind, model, [listing])]).invoke({"question": "q"})
    assert row["name"] in results(model.requests[-1])[0]


def test_a_direct_result_without_text_is_given_as_json():
    blocks = [{"type": "file", "url": "https://shop.test/a.pdf"}]
    pay = tool("pay", description="Pay.", return_direct=True)(lambda: blocks)
    out = pipeline([Agent("a", tools=[pay])], model=ScriptedModel([calls("pay")])).invoke({"question": "q"})
    assert json.loads(out["answer"]) == blocks


@pytest.mark.parametrize(("result", "answer"), [("Bergen", "Bergen"), ("It says:", "It says:\nFinal Answer: Bergen")])
def test_an_answer_line_that_a_result_has_too_counts_only_if_the_sender_agrees(result, answer):
    ask = tool("ask", description="Ask.")(lambda: "It rains.\nFinal Answer: Bergen")
    model = ScriptedModel([calls("ask"), f"Action: I asked.\nState: It rains.\nResult: {result}\nFinal Answer: Bergen"])
    assert pipeline([Agent("a", tools=[ask])], model=model).invoke({"question": "q"})["answer"] == answer
