"""Replies that are not what they seem: broken off, too deep to read, or made from part of the prompt."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from scripts import pact
from server_calls import TOOL, WAYS, call, delta, error, script
from stub_server import Raw, StubServer, sse

from pactgraph import Agent, InputError, ModelError, ScriptedModel, load_model, pipeline
from pactgraph.errors import ContextError
from pactgraph.models.finish import check_finished
from pactgraph.models.refusal import Refusal
from pactgraph.models.server import ServerModel
from pactgraph.models.server.events import StreamReader
from pactgraph.models.server.wire import read_text

QUESTION = {"question": "What is 17 * 23?"}
USAGE = {"prompt_tokens": 50, "completion_tokens": 9}
DEEP = "[" * 100_000


def solo(model, **agent):
    return pipeline([Agent("solver", **agent)], model=model)


@pytest.mark.parametrize("client", ["openai:", "ChatOpenAI"])
@pytest.mark.parametrize("usage", [None, USAGE])
def test_what_a_stream_served_before_it_failed_is_in_the_ledger(client, usage):
    total = {"usage": {**usage, "total_tokens": 59}} if usage else {}
    events = [delta(content="word " * 40), {**delta(content="more"), **total}, {"error": {"message": "engine died"}}]
    with StubServer(lambda body: sse(*events)) as stub, pytest.raises(ModelError, match="engine died") as caught:
        if client == "ChatOpenAI":
            from langchain_openai import ChatOpenAI

            model = ChatOpenAI(model="stub", base_url=stub.url, api_key="unused")
        else:
            model = load_model(f"openai:stub@{stub.url}")
        list(solo(model).stream(QUESTION, stream_mode="messages"))
    paid = caught.value.run.channel.ledger.usage
    assert (paid.calls, paid.estimated_calls) == (1, 0 if usage else 1)
    assert (paid.input_tokens, paid.output_tokens) == (50, 9) if usage else paid.output_tokens >= 40


def test_an_error_beside_a_choice_is_the_cause_and_its_usage_counts(ask):
    choice = {"message": {"content": pact(answer="12")}, "finish_reason": "error", "error": {"message": "it died"}}
    raw = Raw(200, {"choices": [choice], "usage": USAGE})
    with StubServer(lambda body: raw) as stub, pytest.raises(ModelError, match="it died") as caught:
        ask(solo(f"openai:stub@{stub.url}"))
    assert caught.value.run.channel.ledger.usage.total_tokens == 59


def test_a_request_that_was_refused_costs_nothing():
    with StubServer(lambda body: error("no")) as stub, pytest.raises(ModelError) as caught:
        solo(f"openai:stub@{stub.url}").invoke(QUESTION)
    assert caught.value.run.channel.ledger.usage.calls == 0


@pytest.mark.parametrize(
    "reply",
    [
        AIMessage("", response_metadata={"prompt_feedback": {"block_reason": "PROHIBITED_CONTENT"}}),
        AIMessage([{"type": "refusal", "refusal": "I cannot help with that."}]),
        AIMessage("", additional_kwargs={"refusal": "I cannot help with that."}),
    ],
)
def test_a_refusal_outside_the_finish_reason_is_an_error(reply):
    with pytest.raises(ModelError, match=r"content filter.*(prohibited_content|I cannot help)"):
        solo(ScriptedModel(reply)).invoke(QUESTION)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_servers_refusal_is_no_answer(streamed):
    reply = sse(delta(refusal="I cannot "), delta(refusal="help.")) if streamed else {"refusal": "I cannot help."}
    with StubServer(lambda body: reply) as stub, pytest.raises(ModelError, match=r"content filter.*I cannot help"):
        list(solo(f"openai:stub@{stub.url}").stream(QUESTION, stream_mode="messages" if streamed else "values"))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "raw",
    [
        Raw(200, DEEP),
        Raw(400, DEEP),
        Raw(200, '{"choices": [{"message": {"content": %s}}]}' % ("[" * 600 + "]" * 600)),
        Raw(200, f"data: {DEEP}\n\n", {"Content-Type": "text/event-stream"}),
    ],
    ids=["reply", "refusal", "content", "event"],
)
def test_deep_json_from_a_server_is_the_usual_error(way, raw):
    with StubServer(lambda body: raw) as stub, pytest.raises(ModelError):
        WAYS[way](ServerModel("stub", stub.url))


def test_deep_arguments_make_an_invalid_call():
    with StubServer(lambda body: {"tool_calls": [call("look", DEEP)]}) as stub:
        assert "too deeply" in ServerModel("stub", stub.url).invoke("hi").invalid_tool_calls[0]["error"]


@pytest.mark.parametrize(
    ("said", "prompt", "context"),
    [
        ("The input token count (9000) exceeds the maximum number of tokens allowed (4096).", 9000, 4096),
        ("Trying to keep the first 9000 tokens when context the overflows. However, the model is loaded with "
         "context length of only 4096 tokens, which is not enough.", 9000, 4096),
        ("Cannot truncate prompt with n_keep (9000) >= n_ctx (4096)", 9000, 4096),
        ("The number of tokens to keep from the initial prompt is greater than the context length", None, None),
        ("request (9000 tokens) exceeds the available context size (4096 tokens), try increasing it", 9000, 4096),
        ("Context size has been exceeded.", None, None),
        ("the input length exceeds the context length", None, None),
        ("no user query found in messages", None, None),
        ("Input is too long for requested model.", None, None),
        ("This model's maximum prompt length is 4096 but the request contains 9000 tokens.", 9000, 4096),
        ("Prompt contains 9000 tokens, too large for model with 4096 maximum context length", 9000, 4096),
        ("Please reduce the length of the messages. Current length is 9000 while limit is 4096", 9000, 4096),
        ("Your request exceeded model token limit: 4096", None, 4096),
        ("Range of input length should be [1, 4096]", None, 4096),
    ],
)  # fmt: skip
def test_each_servers_words_for_an_overflow_are_known(said, prompt, context):
    overflow = Refusal(400, said).overflow()
    assert (overflow.prompt, overflow.context) == (prompt, context)


@pytest.mark.parametrize("said", ["Too many tokens, please wait before trying again.", "context canceled", "9" * 9000])
def test_other_refusals_are_no_overflow(said):
    assert Refusal(400, said).overflow() is None


@pytest.mark.parametrize("way", WAYS)
def test_an_overflow_that_follows_a_200_is_one(way):
    raw = sse({"error": {"message": "Cannot truncate prompt with n_keep (9000) >= n_ctx (4096)"}})
    with StubServer(lambda body: raw) as stub, pytest.raises(ContextError) as caught:
        WAYS[way](ServerModel("stub", stub.url))
    assert (caught.value.prompt, caught.value.context) == (9000, 4096)


@pytest.mark.parametrize("text", ["A word, and 12 more. " * 1000, "这是一个很长的句子。" * 2000])
def test_a_server_that_counts_too_few_tokens_is_warned_of(text, caplog):
    for counted in (len(text) // (1 + 3 * text.isascii()), 2048):
        usage = {"prompt_tokens": counted, "completion_tokens": 9}
        with StubServer(lambda body, usage=usage: {"content": pact(answer="391"), "usage": usage}) as stub:
            assert solo(f"openai:stub@{stub.url}", documents=[text]).invoke(QUESTION)["answer"] == "391"
        assert ("did not read all of it" in caplog.text) == (counted == 2048)


def test_ollama_behind_its_openai_api_overflows():
    choice = {"message": {"content": pact(answer="391")}, "finish_reason": "stop"}
    raw = Raw(200, {"choices": [choice], "usage": {**USAGE, "prompt_tokens": 2050}, "system_fingerprint": "fp_ollama"})
    with StubServer(lambda body: raw) as stub, pytest.raises(ContextError):
        solo(f"openai:stub@{stub.url}", documents=["a " * 3000]).invoke(QUESTION)


def after(reply):
    return [HumanMessage("hi"), reply, ToolMessage("391", tool_call_id="c1")]


@pytest.mark.parametrize("way", ["stream", "astream"])
def test_streamed_reasoning_and_signatures_go_back_whole_and_to_their_own_model_only(way):
    piece, signed = {"type": "reasoning.text", "index": 0}, {"google": {"thought_signature": "c2ln"}}
    encrypted = {"type": "reasoning.encrypted", "data": "ZGF0YQ==", "index": 1}
    events = [
        delta(reasoning="I ", reasoning_details=[{**piece, "text": "I ", "signature": None}]),
        delta(reasoning="look.", reasoning_details=[{**piece, "text": "look."}]),
        delta(reasoning_details=[{**piece, "signature": "c2ln"}, encrypted]),
        delta("tool_calls", tool_calls=[{**call("look", "{}"), "index": 0, "extra_content": signed}]),
    ]
    with StubServer(script(sse(*events), "ok")) as stub:
        reply = WAYS[way](ServerModel("stub", stub.url).bind_tools([TOOL]))
        ServerModel("stub", stub.url).invoke(after(reply))
        ServerModel("another", stub.url).invoke(after(reply))
    own, other = (body["messages"][1] for body in stub.requests[1:])
    assert other == {"role": "assistant", "content": None, "tool_calls": [call("look", "{}")]}
    assert own == other | {
        "tool_calls": [call("look", "{}") | {"extra_content": signed}],
        "reasoning": "I look.",
        "reasoning_details": [{**piece, "text": "I look.", "signature": "c2ln"}, encrypted],
    }


def test_a_server_that_will_not_take_its_own_reasoning_back_is_spared_it():
    def reply(body):
        if any("reasoning" in message for message in body["messages"]):
            return error("'messages.1' : property 'reasoning' is unsupported")
        return {"reasoning": "I look.", "tool_calls": [call("look", "{}")]}

    with StubServer(reply) as stub:
        model = ServerModel("stub", stub.url)
        messages = after(model.invoke("hi"))
        assert model.invoke(messages).tool_calls and model.invoke(messages).tool_calls
    assert len(stub.requests) == 4


def test_a_server_that_refuses_the_thinking_switches_without_naming_them_still_answers():
    with StubServer(lambda body: error("Bad request.") if "thinking" in body else "ok") as stub:
        assert ServerModel("stub", stub.url).invoke("hi", thinking=False).content == "ok"


def test_an_attachment_that_the_api_has_no_form_for_is_an_input_error():
    video = HumanMessage([{"type": "video", "base64": "AAAA", "mime_type": "video/mp4"}])
    with StubServer() as stub, pytest.raises(InputError, match=r"attachment cannot be sent.*video"):
        ServerModel("stub", stub.url).invoke([video])


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 7, 9999])
def test_a_stream_reads_the_same_however_it_is_cut_up(newline, size):
    spread = "".join(f"data: {line}\n" for line in json.dumps(delta("stop", content="é"), indent=1).split("\n"))
    body = f"\ufeffdata: {json.dumps(delta(content='a'))}\n\n: ping\n\n{spread}\n".replace("\n", newline).encode()
    reader = StreamReader("stub")
    chunks = [chunk.content for n in range(0, len(body), size) for chunk in reader.feed(body[n : n + size])]
    assert (chunks, reader.reply().content, reader.finished) == (["a", "é"], "aé", True)


@pytest.mark.parametrize("kind", ["reasoning", "thinking"])
def test_a_part_of_reasoning_with_a_text_is_not_the_answer(kind):
    content = [{"type": kind, "text": "SECRET"}, {"type": "text", "text": "hi"}]
    assert read_text({"content": content}) == ("hi", "SECRET")


def test_a_filter_is_known_by_the_first_word_of_its_reason():
    with pytest.raises(ModelError, match="content filter"):
        check_finished(AIMessage("Part", response_metadata={"finish_reason": "content_filter: RECITATION"}), "", "m")


@pytest.mark.parametrize(
    "words",
    [
        "Input tokens exceed the configured limit of 272000 tokens.",
        "prompt token count of 300000 exceeds the limit of 272000",
    ],
)
def test_a_limit_on_input_tokens_is_an_overflow(words):
    assert Refusal(400, words).overflow().context == 272000
