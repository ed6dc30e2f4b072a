"""Long runs. Scripted models and stub servers stand in for models with a small context."""

import itertools
import json

import pytest
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from scripts import agents, assert_adds_up, calls, pact, senders, text_of
from stub_server import Raw, StubServer, tokens

from pactgraph import (
    Agent,
    Edit,
    ModelError,
    PactMessage,
    Run,
    ScriptedModel,
    Step,
    TaskUpdate,
    as_tool,
    debate,
    dialogue,
    evaluate,
    load_model,
    pipeline,
    preset,
    supervisor,
    write_report,
)
from pactgraph.errors import ContextError
from pactgraph.report.received import receipts

THREAD = {"configurable": {"thread_id": "t"}}
QUESTION = "Where was the Halcyon Tern built?"
CONTEXT = 600


class Small(ScriptedModel):
    """Refuses a prompt of more than `context` words, and cuts a reply where the context ends."""

    context: int = CONTEXT
    tells: bool = True
    refused: int = 0

    def context_size(self):
        return self.context if self.tells else None

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        size = sum(len(message.text.split()) for message in messages)
        if size >= self.context:
            self.refused += 1
            raise ContextError("Too long.", **({"prompt": size, "context": self.context} if self.tells else {}))
        return super()._generate(messages, stop, run_manager, **{**kwargs, "max_tokens": self.context - size})


def numbered(words=30):
    count = itertools.count(1)
    return lambda messages: pact(f"note-{next(count)}. " + "word " * words)


def plan(state):
    edit = Edit(path="app.py", new="retries = 3\n")
    return PactMessage(result="Planned.", update=TaskUpdate(plan=[Step(id="1", text="Mend the hull")], edits=[edit]))


def folds(output, sender=None):
    return [turn for turn in output["channel"].turns if turn.fold and sender in (None, turn.sender)]


def spent(model):
    return sum(len(text_of(request).split()) for request in model.requests)


def talk(model, turns=40, **options):
    return dialogue(agents("a", "b"), model=model, turns=turns, early_stop=False, **options)


@pytest.mark.parametrize("tells", [True, False])
@pytest.mark.parametrize("history", ["all", "inbox"])
def test_a_long_run_folds_and_goes_on(ask, history, tells):
    model = Small(numbered(), tells=tells)
    out = ask(talk(model, history=history), QUESTION)
    assert len(senders(out)) == 40
    assert 4 <= len(folds(out)) <= 16
    assert all(QUESTION in text_of(request) for request in model.requests)
    assert out["channel"].messages[-2].text in text_of(model.requests[-1])
    assert out["channel"].ledger.usage.input_tokens == spent(model)
    assert_adds_up(out["channel"].ledger)
    assert not (tells and any(message.cut_off for message in out["channel"].messages))


def test_between_folds_a_prompt_only_grows_at_its_end():
    model = Small(numbered(), context=10**6)

    def refuse_twice(messages):
        if len(model.requests) in (15, 30):
            raise ContextError("Too long.")
        return reply(messages)

    reply, model.script = numbered(), refuse_twice
    out = talk(model).invoke({"question": QUESTION})
    for name in "ab":
        requests = model.requests_by[name]
        rewritten = [new for old, new in itertools.pairwise(requests) if new[: len(old)] != old]
        assert len(rewritten) == len(folds(out, name))
    assert len(folds(out)) == 2


def test_the_snapshot_stands_for_updates_that_were_left_out():
    model = Small(numbered())

    def once(state):
        return plan(state) if not state["channel"].task else "Nothing new."

    dialogue([once, *agents("a", "b")], model=model, turns=60, early_stop=False).invoke({"question": QUESTION})
    last = text_of(model.requests[-1])
    assert "Planned." not in last
    assert (last.count("Mend the hull"), last.count("retries = 3"), last.count("were left out")) == (1, 1, 1)


@pytest.mark.parametrize("history", ["all", "last", "round"])
def test_huge_files_and_messages_are_cut_down_and_say_so(history):
    def dump(state):
        edits = [Edit(path=f"f{n}.py", new="x = 1\n" * 500) for n in range(5)]
        return PactMessage(action="FIRST", result="log " * 5000, update=TaskUpdate(edits=edits))

    model = Small(pact(answer="42"))
    out = pipeline([dump, Agent("a")], model=model, history=history).invoke({"question": QUESTION})
    seen = text_of(model.requests[0])
    assert (out["answer"], model.refused) == ("42", 1)
    assert all(part in seen for part in (QUESTION, "FIRST", "characters left out", "Edited f0.py", "Edited f4.py"))


@pytest.mark.parametrize("shape", ["debate", "supervisor", "nested"])
def test_other_shapes_fold(shape):
    reply = numbered()
    model = Small(lambda m: "To a: Go on.\nTo b: Go on." if m[0].text.startswith("You are lead") else reply(m))
    team = {
        "debate": lambda: debate(agents("a", "b", "c"), model=model, history="all", turns=12),
        "supervisor": lambda: supervisor(agents("lead", "a", "b"), model=model, turns=41),
        "nested": lambda: dialogue([Agent("a"), pipeline(agents("x", "y"))], model=model, turns=30, early_stop=False),
    }[shape]()
    ledger = team.invoke({"question": QUESTION})["channel"].ledger
    assert any("were left out" in text_of(request) for request in model.requests)
    assert all(QUESTION in text_of(request) for request in model.requests)
    assert ledger.usage.input_tokens == spent(model)
    assert_adds_up(ledger)


@pytest.mark.parametrize("history", ["all", "last"])
def test_follow_ups_keep_the_opening_question_and_the_latest(history):
    model = Small(numbered(), context=900)
    team = talk(model, turns=2, history=history, checkpointer=InMemorySaver())
    out = team.invoke({"question": QUESTION}, THREAD)
    for n in range(20):
        out = team.invoke({"question": f"And part {n}?"}, THREAD)
        assert f"And part {n}?" in text_of(model.requests[-1])
    assert folds(out)
    assert QUESTION in text_of(model.requests[-1])
    assert "And part 2?" not in text_of(model.requests[-1])


def test_a_resumed_run_sends_what_an_unbroken_one_does():
    def reply(messages):
        return pact(f"{len(text_of(messages))} " + "word " * 30)

    whole, broken, saver = Small(reply), Small(reply), InMemorySaver()
    expected = talk(whole).invoke({"question": QUESTION})
    out, given = {}, {"question": QUESTION}
    while not out.get("stop"):
        out, given = talk(broken, checkpointer=saver).invoke(given, THREAD, interrupt_after=["a", "b"]), None
    assert folds(out)
    assert [text_of(r) for r in broken.requests] == [text_of(r) for r in whole.requests]
    assert (out["channel"].turns, broken.refused) == (expected["channel"].turns, whole.refused)


def test_a_fixed_part_that_is_too_large_is_named_with_both_sizes_after_one_attempt():
    model = Small(numbered())
    team = pipeline([*agents("a", "b", "c"), Agent("reader", documents=["page " * 2000])], model=model)
    with pytest.raises(ContextError, match=r"reader .* alone take 20\d\d tokens, and the context holds 600 tokens"):
        team.invoke({"question": QUESTION})
    assert (model.refused, len(model.requests)) == (2, 3)


def test_a_model_that_refuses_everything_is_not_asked_for_ever():
    model = ScriptedModel({"a": pact("word " * 500), "b": ContextError("Too long.")})
    with pytest.raises(ContextError, match=r"alone take \d+ characters"):
        pipeline(agents("a", "b"), model=model).invoke({"question": QUESTION})
    assert len(model.requests_by["b"]) <= 4


def test_a_reply_that_the_context_cut_off_is_asked_for_again_and_both_calls_are_counted():
    def fill(state):
        return "word " * 520

    model = Small(pact("long " * 60, answer="Bergen"))
    out = pipeline([fill, Agent("a")], model=model).invoke({"question": QUESTION})
    assert (out["answer"], model.refused, out["channel"].messages[-1].cut_off) == ("Bergen", 0, False)
    assert (out["channel"].ledger.usage.calls, out["channel"].ledger.usage.input_tokens) == (2, spent(model))


def test_a_reply_cut_off_at_its_cap_folds_nothing():
    model = ScriptedModel(pact("long " * 60), max_tokens=20)
    assert not folds(talk(model, turns=6).invoke({"question": QUESTION}))


@pytest.mark.parametrize("middleware", [False, True])
@pytest.mark.parametrize("size", [100, 5000])
def test_a_long_tool_loop_ends_cleanly_and_runs_no_tool_twice(ask, size, middleware):
    ran = []

    def read(page: int) -> str:
        """Read a page."""
        ran.append(page)
        return f"page-{page} " + "word " * size

    def reply(messages):
        asked = [call["id"] for m in messages if isinstance(m, AIMessage) for call in m.tool_calls]
        assert asked == [m.tool_call_id for m in messages if isinstance(m, ToolMessage)]
        assert QUESTION in text_of(messages) and (not ran or f"page-{ran[-1]} " in text_of(messages))
        if len(ran) == 12 or "Reply with what you have" in messages[-1].text:
            return pact(answer="Bergen")
        return AIMessage("", tool_calls=[{"name": "read", "args": {"page": len(ran)}, "id": f"call-{len(ran)}"}])

    model = Small(reply)
    agent = Agent(
        "a", tools=[read], max_tool_rounds=20, middleware=[ModelCallLimitMiddleware(run_limit=50)] * middleware
    )
    out = ask(pipeline([agent], model=model), QUESTION)
    assert (out["answer"], ran) == ("Bergen", list(range(len(ran) if middleware else 12)))
    assert model.refused
    assert out["channel"].ledger.usage.input_tokens == spent(model)


def test_a_tool_call_too_large_to_show_again_ends_the_loop():
    def write(text: str) -> str:
        """Write a file."""
        return "Written."

    refusal = ContextError("Too long.", prompt=9000, context=600)
    model = ScriptedModel([calls("write", text="x " * 9000), refusal, pact(answer="Done")])
    out = pipeline([Agent("a", tools=[write])], model=model).invoke({"question": QUESTION})
    assert out["answer"] == "Done"
    assert "Written." in model.requests[-1][-1].text


def test_an_agent_called_as_a_tool_is_charged_only_while_it_is_in_the_prompt():
    clerk = as_tool(Agent("clerk"), model=ScriptedModel(numbered(150)))
    model = Small([*[calls("clerk", task="Look.")] * 8, pact(answer="Bergen")])
    ledger = (
        pipeline([Agent("a", tools=[clerk], max_tool_rounds=9)], model=model)
        .invoke({"question": "q"})["channel"]
        .ledger
    )
    (edge,) = ledger.edges
    shown = sum(len(m.text.split()) for request in model.requests for m in request if isinstance(m, ToolMessage))
    assert (edge.messages, model.refused > 0) == (8, True)
    assert 0.9 * shown <= edge.read_tokens <= shown
    assert_adds_up(ledger)


REFUSALS = {
    "openai": lambda n: {
        "message": f"This model's maximum context length is 900 tokens. However, your messages resulted in {n} tokens.",
        "code": "context_length_exceeded",
    },
    "vllm": lambda n: {
        "message": "This model's maximum context length is 900 tokens. However, "
        "your prompt contains at least 901 input tokens.",
        "param": "input_tokens",
    },
    "llama.cpp": lambda n: {
        "message": "too big",
        "type": "exceed_context_size_error",
        "n_prompt_tokens": n,
        "n_ctx": 900,
    },
    "no sizes": lambda n: {"message": "Your input exceeds the context window of this model."},
    "anthropic": lambda n: {
        "type": "invalid_request_error",
        "message": f"prompt is too long: {n} tokens > 900 maximum",
    },
}


@pytest.mark.parametrize(
    ("client", "server"),
    [
        ("openai", "openai"),
        ("openai", "llama.cpp"),
        ("openai", "no sizes"),
        ("vllm", "vllm"),
        ("ChatOpenAI", "openai"),
        ("ChatOpenAI", "llama.cpp"),
        ("ChatAnthropic", "anthropic"),
    ],
)
def test_each_kind_of_model_folds(client, server):
    text, accepted = pact("word " * 40), []

    def reply(body):
        size = tokens(json.dumps(body["messages"]))
        if size >= 900:
            return Raw(400, {"type": "error", "error": REFUSALS[server](size)})
        accepted.append(size)
        if server != "anthropic":
            return {"content": text, "usage": {"prompt_tokens": size, "completion_tokens": 9, "total_tokens": size + 9}}
        usage = {"input_tokens": size, "output_tokens": 9}
        return {
            "id": "m",
            "model": "m",
            "role": "assistant",
            "content": [{"type": "text", "text": text}],
            "usage": usage,
        }

    with StubServer(reply, {"/v1/messages": reply}) as stub:
        if client == "ChatOpenAI":
            from langchain_openai import ChatOpenAI

            model = ChatOpenAI(model="m", base_url=stub.url, api_key="k")
        elif client == "ChatAnthropic":
            from langchain_anthropic import ChatAnthropic

            model = ChatAnthropic(model="m", base_url=stub.url.removesuffix("/v1"), api_key="k")
        else:
            model = load_model(f"{client}:stub@{stub.url}")
        out = talk(model, turns=20).invoke({"question": QUESTION})
    assert (len(senders(out)), len(accepted), bool(folds(out))) == (20, 20, True)
    assert out["channel"].ledger.usage.input_tokens == sum(accepted)


@pytest.mark.parametrize(("error", "folded"), [(ContextOverflowError("No."), True), (RuntimeError("Down."), False)])
def test_langchains_own_overflow_error_folds_and_no_other(error, folded):
    inner = ScriptedModel([pact("word " * 500), error, pact(answer="42")])

    class Hosted(BaseChatModel):
        _llm_type = property(lambda self: "hosted")

        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            return inner._generate(messages)

    team = pipeline(agents("a", "b"), model=Hosted())
    if folded:
        assert folds(team.invoke({"question": QUESTION}), "b")
    else:
        with pytest.raises(ModelError, match="Down"):
            team.invoke({"question": QUESTION})


@pytest.mark.model
def test_the_local_model_folds():
    model = load_model("local:HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=8)

    def flood(state):
        return "The tide came in and went out again. " * 1500

    team = pipeline([flood, Agent("a")], model=model, protocol="conclusion")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model._weights(), "context", 400)
        out = team.invoke({"question": QUESTION})
    assert folds(out, "a")
    assert 100 < out["channel"].ledger.usage.input_tokens < 400


def test_folding_can_be_switched_off_also_for_a_nested_team():
    model = Small(numbered())
    with pytest.raises(ContextError, match="Too long"):
        pipeline([talk(model)]).invoke({"question": QUESTION}, {"configurable": {"pactgraph_fold": False}})
    assert not any("left out" in text_of(request) for request in model.requests)


def test_an_eval_never_folds(tmp_path):
    data = tmp_path / "qa.jsonl"
    data.write_text(json.dumps({"question": QUESTION, "answer": "Bergen"}))

    def reply(messages):
        if text_of(messages).count("word") > 250:
            raise ContextError("Too long.")
        return pact("word " * 100, answer="Bergen")

    model = ScriptedModel(reply)
    assert preset("pact", model=model).invoke({"question": QUESTION})["answer"] == "Bergen"
    assert evaluate("qa", "pact", data=data, model=model, out=tmp_path / "out").teams[0].errors == 1


def test_the_report_says_what_a_folded_prompt_held(tmp_path):
    model = Small(lambda messages: pact(f"note-{text_of(messages).count('note-')} " + "word " * 30))
    out = talk(model).invoke({"question": QUESTION})
    turns = out["channel"].turns
    for turn, received in list(zip(turns, receipts(turns), strict=True))[1:]:
        assert turn.messages[0].text.startswith(f"note-{received.carried + len(received.messages)} ")
    Run.of(out).save(tmp_path / "run.json")
    page = write_report(Run.load(tmp_path / "run.json"), tmp_path / "report.html").read_text()
    assert "the task state in place of older messages" in page
