"""Each provider's real client, against a mock that holds it to the provider's rules."""

import json
import sys

import pytest
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.messages import HumanMessage
from providers import PROVIDERS, SIGNATURE, THOUGHT, served_by
from server_calls import error
from stub_server import Raw, StubServer

from pactgraph import Agent, InputError, ModelError, dialogue, load_model, pipeline
from pactgraph.errors import ContextError
from pactgraph.evaluation.paper.study import Study

pytestmark = pytest.mark.slow  # the providers' packages take seconds to import

QUESTION = {"question": "What is 17 * 23?"}
PICTURE, DRAWING = "iVBORw0KGgpwaWN0dXJl", "iVBORw0KGgpkcmF3aW5n"
THINKERS = [name for name in PROVIDERS if name != "bedrock"]


@pytest.fixture(autouse=True)
def no_account(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, "/nonexistent")


@pytest.fixture(params=["own loop", "create_agent"])
def loop(request):
    """An agent's arguments for each of the two loops that can run it."""
    return {"middleware": [ModelCallLimitMiddleware(run_limit=9)]} if request.param == "create_agent" else {}


def look(what: str) -> str:
    """Look something up."""
    return "It is 391."


def image(data):
    return {"type": "image", "base64": data, "mime_type": "image/png"}


def solo(model, budget=None, **agent):
    return pipeline([Agent("solver", **agent)], model=model, budget=budget)


@pytest.mark.parametrize("provider", THINKERS)
def test_reasoning_goes_back_with_a_tools_result_and_to_no_other_agent(provider, loop, ask):
    with served_by(provider) as (model, mock):
        out = ask(pipeline([Agent("a", tools=[look], **loop), Agent("b")], model=model))
    _, with_result, *others = map(json.dumps, mock.bodies)
    assert out["answer"] == "391"
    assert SIGNATURE in with_result or THOUGHT in with_result
    assert others and not any(SIGNATURE in body or THOUGHT in body for body in others)
    assert SIGNATURE not in repr(out["channel"].messages)
    usage = out["channel"].ledger.usage
    assert (usage.calls, usage.output_tokens, usage.estimated_calls) == (len(mock.bodies), 9 * len(mock.bodies), 0)


def test_deepseek_takes_an_agents_earlier_turns_beside_its_tools():
    with served_by("deepseek") as (model, mock):
        team = dialogue([Agent("a", tools=[look]), Agent("b")], model=model, turns=3, early_stop=False)
        assert team.invoke(QUESTION)["answer"] == "391"
    assert [m["reasoning_content"] for m in mock.bodies[-1]["messages"] if m["role"] == "assistant"] == ["", THOUGHT]


def test_only_tools_go_over_responses_and_callbacks_count_each_call_once():
    counter = UsageMetadataCallbackHandler()
    with served_by("openai", max_tokens=700, extra_body={"reasoning_effort": "high", "user": "u"}) as (model, mock):
        pipeline([Agent("a", tools=[look]), Agent("b")], model=model).invoke(QUESTION, {"callbacks": [counter]})
    first = mock.bodies[0]
    assert ["input" in body for body in mock.bodies] == [True, True, False]
    assert (first["max_output_tokens"], first["reasoning"], first["user"]) == (700, {"effort": "high"}, "u")
    assert first["store"] is False
    assert counter.usage_metadata["m"]["output_tokens"] == 27


@pytest.mark.parametrize(
    ("spec", "package", "extra"),
    [
        ("anthropic:m", "langchain.chat_models", "anthropic"),
        ("google_genai:m", "langchain.chat_models", "gemini"),
        ("ollama:m", "langchain_ollama", "ollama"),
    ],
)
def test_a_missing_package_names_its_extra(spec, package, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=f"needs the '{extra}' extra"):
        load_model(spec)


def test_responses_without_its_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "langchain_openai", None)
    with served_by("openai") as (model, _), pytest.raises(InputError, match=r"Responses API.*the 'openai' extra"):
        solo(model, tools=[look]).invoke(QUESTION)


@pytest.mark.parametrize("provider", THINKERS)
def test_concise_switches_thinking_off_for_the_sender_only(provider, loop, caplog):
    with served_by(provider) as (model, mock):
        pipeline([Agent("a", **loop), Agent("b")], model=model, protocol="concise").invoke(QUESTION)
        solo(model).invoke(QUESTION)
    assert (mock.thought[0], mock.thought[-1]) == (False, True)
    assert not [record for record in caplog.records if record.name == "pactgraph"]


def test_a_model_that_must_think_is_turned_down_with_one_warning(loop, caplog):
    with served_by("anthropic", spec="anthropic:claude-sonnet-5-5") as (model, mock):
        dialogue([Agent("a", **loop), Agent("b", **loop)], model=model, protocol="concise").invoke(QUESTION)
    assert mock.bodies[0]["output_config"] == {"effort": "low"}
    assert ["asked not to think, but did" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("tools", [[], [look]])
def test_sampling_that_openai_refuses_is_left_out_and_named(tools, caplog):
    with served_by("openai") as (model, _):
        team = solo(Study.of("main", "aime24").tuned(model), tools=tools)
        assert [team.invoke(QUESTION)["answer"] for _ in range(2)] == ["391", "391"]
    assert sorted(message.split()[4] for message in caplog.messages) == ["temperature,", "top_p,"]


@pytest.mark.parametrize(("name", "kept"), [("claude-sonnet-5-5", None), ("claude-haiku-4-5", 0.6)])
def test_the_papers_sampling_is_set_only_where_claude_takes_it(name, kept):
    with served_by("anthropic", spec=f"anthropic:{name}") as (model, mock):
        assert solo(Study.of("main", "hotpotqa").tuned(model)).invoke(QUESTION)["answer"] == "391"
    assert (mock.bodies[0].get("temperature"), mock.bodies[0].get("top_p")) == (kept, None)


def cap_of(body):
    holders = [body, *(body.get(key) or {} for key in ("options", "generationConfig", "inferenceConfig"))]
    names = ("max_tokens", "max_completion_tokens", "num_predict", "maxOutputTokens", "maxTokens")
    return next(holder[name] for holder in holders for name in names if name in holder)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_cap_and_a_budget_reach_the_provider(provider):
    with served_by(provider, max_tokens=2000, timeout=30) as (model, mock):
        solo(model).invoke(QUESTION)
        solo(model, budget=1000).invoke(QUESTION)
    assert cap_of(mock.bodies[0]) == 2000
    assert 100 < cap_of(mock.bodies[1]) < 1000


@pytest.mark.parametrize("provider", ["ollama", "gemini"])
def test_a_model_with_no_cap_of_its_own_is_held_to_a_large_budget(provider):
    with served_by(provider) as (model, mock):
        solo(model, budget=20_000).invoke(QUESTION)
    assert 19_000 < cap_of(mock.bodies[0]) < 20_000


@pytest.mark.parametrize(("budget", "thinks"), [(3500, True), (1500, False)])
def test_claudes_thinking_shrinks_with_the_budget(budget, thinks):
    settings = {"max_tokens": 8000, "thinking": {"type": "enabled", "budget_tokens": 4000}}
    with served_by("anthropic", spec="anthropic:claude-haiku-4-5", **settings) as (model, mock):
        assert solo(model, budget=budget).invoke(QUESTION)["answer"] == "391"
    assert mock.thought == [thinks]


def test_claude_on_bedrock_is_asked_to_cache(loop):
    with served_by("bedrock") as (model, mock):
        assert solo(model, documents=["A document."], tools=[look], **loop).invoke(QUESTION)["answer"] == "391"
    assert all("cachePoint" in body["messages"][-1]["content"][-1] for body in mock.bodies)


def test_ollama_takes_its_own_settings_and_refuses_others():
    with served_by("ollama", spec="ollama:plain", temperature=0, extra_body={"num_ctx": 9000}) as (model, mock):
        assert solo(model, budget=3000).invoke(QUESTION)["answer"] == "391"
    assert (mock.bodies[0]["options"]["num_ctx"], mock.bodies[0]["options"]["temperature"]) == (9000, 0)
    with pytest.raises(InputError, match="no setting context"):
        load_model("ollama:m", extra_body={"context": 9000})


def test_a_tool_loop_that_ollama_truncates_is_shortened_and_asked_again(loop, caplog):
    def look(what: str) -> str:
        """Look something up."""
        return "word " * 6000

    with served_by("ollama", spec="ollama:old") as (model, mock):
        out = solo(model, tools=[look], **loop).invoke(QUESTION)
    assert out["answer"] == "391"
    assert len(json.dumps(mock.bodies[-1]).split()) < 4096
    assert out["channel"].ledger.usage.calls == len(mock.bodies)
    assert "did not read all of it" in caplog.text and "num_ctx" in caplog.text


def test_ollama_is_asked_to_refuse_what_it_would_truncate(ask):
    def look(what: str) -> str:
        """Look something up."""
        return "word " * 4100

    with served_by("ollama") as (model, mock):
        assert ask(solo(model, tools=[look]))["answer"] == "391"
    assert all(sum(len(m.get("content", "").split()) for m in body["messages"]) < 4096 for body in mock.bodies)


def test_documents_that_ollama_would_truncate_are_an_error():
    with served_by("ollama", spec="ollama:old") as (model, _), pytest.raises(ContextError, match="does not fit"):
        solo(model, documents=["word " * 6000]).invoke(QUESTION)
    with served_by("ollama", num_ctx=8000) as (model, _):
        assert solo(model, documents=["word " * 6000]).invoke(QUESTION)["answer"] == "391"


@pytest.mark.parametrize("provider", PROVIDERS)
def test_images_in_a_question_and_in_a_tools_result_reach_the_provider(provider, loop):
    def look(what: str) -> list:
        """Look something up."""
        return [{"type": "text", "text": "A drawing."}, image(DRAWING)]

    asked = HumanMessage([{"type": "text", "text": "What is this?"}, image(PICTURE)])
    with served_by(provider) as (model, mock):
        assert solo(model, tools=[look], **loop).invoke({"messages": [asked]})["answer"]
    for data in (PICTURE, DRAWING):
        # A value of its own, or a data URL: not part of some text.
        assert any(f'{start}{data}"' in json.dumps(mock.bodies[1]) for start in ('"', '"data:image/png;base64,'))


@pytest.mark.parametrize(
    ("kind", "refusal"),
    [
        ("openai", error("Invalid content type. image_url is only supported by certain models.")),
        ("openai", error("image input is not supported - hint: you may need to provide the mmproj", 500)),
        ("vllm", error("stub is not a multimodal model")),
        ("ollama", Raw(500, {"error": "this model is missing data required for image input"})),
    ],
)
def test_a_model_that_refuses_images_says_so(kind, refusal, loop):
    asked = HumanMessage([{"type": "text", "text": "What is this?"}, image(PICTURE)])
    with StubServer(lambda body: refusal, {"/api/chat": lambda body: refusal}) as stub:
        team = solo(load_model(f"{kind}:stub@{stub.url.removesuffix('/v1')}"), **loop)
        with pytest.raises(ModelError, match="Use a model that reads their kind"):
            team.invoke({"messages": [asked]})
    assert len([path for path in stub.paths if "chat" in path]) == 1


@pytest.mark.parametrize(
    ("provider", "finish", "words"),
    [
        ("openai", "content_filter", "content filter"),
        ("openai", "failed", "broke off"),
        ("anthropic", "refusal", "content filter"),
        ("gemini", "SAFETY", "content filter"),
        ("gemini", "RECITATION", "content filter"),
        ("gemini", "OTHER", "broke off"),
        ("deepseek", "insufficient_system_resource", "broke off"),
        ("deepseek as openai", "abort", "broke off"),
        ("openrouter", "error", "broke off"),
        ("bedrock", "guardrail_intervened", "content filter"),
        ("ollama", "hung up", "broke off"),
    ],
)
def test_a_reply_that_the_provider_gave_up_on_is_an_error_that_is_paid_for(provider, finish, words, loop):
    ran = []

    def look(what: str) -> str:
        """Look something up."""
        return str(ran.append(what))

    with served_by(provider, finish=finish) as (model, _), pytest.raises(ModelError, match=words) as caught:
        solo(model, tools=[look], **loop).invoke(QUESTION)
    usage = caught.value.run.channel.ledger.usage
    assert (usage.calls, ran) == (1, [])
    assert usage.estimated_calls == 1 if finish == "hung up" else (usage.input_tokens, usage.output_tokens) == (50, 9)
