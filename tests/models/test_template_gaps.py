import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from stub_server import StubServer

from pactgraph import Agent, ScriptedModel, load_model, pipeline
from pactgraph.turns.prompt import CALL_TOOLS_FIRST

CALL = '{"name": "weather", "arguments": {"city": "Tromsø"}}'
LOOP = [
    SystemMessage("Be kind."),
    HumanMessage("Hi"),
    AIMessage("", tool_calls=[{"name": "weather", "args": {"city": "Tromsø"}, "id": "1"}]),
    ToolMessage("Snow", tool_call_id="1"),
]


def weather(city: str) -> str:
    """Get the weather in a city."""


@pytest.mark.parametrize(
    ("name", "written", "told_how"),
    [
        ("ibm-granite/granite-3.3-2b-instruct", f"<|tool_call|>[{CALL}]", True),
        ("granite3.2:8b", f"<|tool_call|>[{CALL}]", True),
        ("HuggingFaceTB/SmolLM3-3B", f"<tool_call>\n{CALL}\n</tool_call>", False),
        ("ibm-granite/granite-4.0-h-small", None, False),
        ("Qwen/Qwen3-8B", None, False),
    ],
)
def test_a_server_is_sent_what_its_models_template_leaves_out(name, written, told_how):
    with StubServer() as server:
        model = load_model(f"openai:{name}@{server.url}")
        model.bind_tools([weather]).invoke(LOOP)
        model.invoke(LOOP[:2])
    (system, _, reply, result), (plain, _) = (request["messages"] for request in server.requests)
    assert reply["content"] == written
    assert reply["tool_calls"][0]["id"] == result["tool_call_id"]
    assert system["content"].startswith("Be kind.") and ("<|tool_call|>" in system["content"]) == told_how
    assert plain["content"] == "Be kind."


@pytest.mark.parametrize("tools", [[weather], []])
def test_only_an_agent_with_tools_is_told_to_call_them_before_it_answers(tools):
    model = ScriptedModel(["Action: None.\nState: None.\nResult: Snow\nFinal Answer: Snow"])
    pipeline([Agent("clerk", tools=tools)], model=model).invoke({"question": "How is it in Tromsø?"})
    assert (f"{CALL_TOOLS_FIRST}\n\nAnswer the question" in model.requests[0][-1].text) == bool(tools)
