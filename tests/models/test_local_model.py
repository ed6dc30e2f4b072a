import asyncio
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from random_model import TEMPLATE, run_python, save_random_model

from pactgraph.errors import ContextError, InputError, ModelError
from pactgraph.models.local import LocalModel
from pactgraph.protocols.form import Field, Form

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTENCES = (
    "Paris has been the capital of France since 987 (more or less).",
    "Tokyo, or 東京, is the capital of Japan.",
)
FORM = Form((Field("state", "State", choices=SENTENCES), Field("result", "Result", max_chars=20)))
FORMED = f"State: {SENTENCES[1]}\nResult: Tokyo"


def weather(city: str) -> str:
    """Get the weather in a city."""


# Without torch


def test_construction_imports_no_torch():
    done = run_python(
        "import sys; from pactgraph.models.local import LocalModel; LocalModel(model_name='no/such');"
        "print([name for name in ('torch', 'transformers', 'huggingface_hub') if name in sys.modules])"
    )
    assert done.stdout == "[]\n"


def test_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "llguidance", None)
    with pytest.raises(InputError, match=r"pip install '\.\[local\]'"):
        LocalModel(model_name=SMALL).invoke("Hi")


def test_bad_options_are_named():
    with pytest.raises(InputError, match="does not take top_k"):
        LocalModel(model_name=SMALL, extra_body={"top_k": 3})
    with pytest.raises(InputError, match="'seed'"):
        LocalModel(model_name=SMALL, extra_body={"seed": "lucky"})
    with pytest.raises(InputError, match="float32, not 'int4'"):
        LocalModel(model_name=SMALL, extra_body={"dtype": "int4"})
    with pytest.raises(InputError, match="'logprobs'"):
        LocalModel(model_name=SMALL).invoke("Hi", logprobs=True)


def test_tracing_names_the_model():
    params = LocalModel(model_name=SMALL)._get_ls_params()
    assert (params["ls_provider"], params["ls_model_name"], params["ls_max_tokens"]) == ("local", SMALL, 512)


# With a tiny random model, whose tokens are bytes


@pytest.fixture
def build(tmp_path):
    """Saves a random model, and returns its folder."""
    pytest.importorskip("torch")
    return partial(save_random_model, tmp_path)


@pytest.fixture
def scripted(build):
    """A model whose network wants to write `script` and then stop, with a record of what it read in each pass."""
    import torch

    def scripted(script, *, before_pass=lambda: None, **options):
        model = LocalModel(model_name=build(**options))
        weights = model._weights()
        passes = []

        def forward(tokens, seen):
            before_pass()
            passes.append(weights.decode(tokens))
            seen = [*(seen or ()), *tokens]
            prompt, mark, _ = weights.decode(seen).rpartition("assistant:")
            wanted = [*weights.encode(prompt + mark + script), *weights.end_tokens]
            logits = torch.zeros(weights.vocab_size)
            logits[wanted[min(len(seen), len(wanted) - 1)]] = 20
            return logits, seen

        weights.forward = forward
        return model, passes

    return scripted


def test_usage_is_exact(scripted):
    model, _ = scripted("Hello")
    reply = model.invoke("Hi")
    assert (reply.content, reply.response_metadata) == (
        "Hello",
        {"finish_reason": "stop", "model_name": model.model_name},
    )
    assert reply.usage_metadata["input_tokens"] == model.count_tokens("user: Hi<|end|>assistant:") == 19
    assert reply.usage_metadata["output_tokens"] == 6  # With the end token, as servers count it.


def test_streaming_never_splits_a_character(scripted):
    model, _ = scripted("x東🙂é")
    assert [chunk.content for chunk in model.stream("Hi") if chunk.content] == ["x", "東", "🙂", "é"]


def test_stop_and_cap(scripted):
    model, passes = scripted("one, two, three")
    cut = model.invoke("Hi", max_tokens=3)
    assert (cut.content, cut.response_metadata["finish_reason"], len(passes)) == ("one", "length", 3)
    stopped = model.invoke("Hi", stop=[", th"])
    assert (stopped.content, stopped.response_metadata["finish_reason"]) == ("one, two", "stop")


def test_cap_is_lowered_to_fit_and_a_longer_prompt_is_refused(scripted):
    model, passes = scripted("one, two, three")
    with pytest.raises(ContextError, match=r"1017 tokens.* 1000 "):
        model.invoke("x" * 1000)
    assert passes == []
    reply = model.invoke("x" * 980)
    assert (reply.content, reply.response_metadata["finish_reason"]) == ("one", "length")


def test_forced_tokens_are_read_in_one_pass(scripted):
    model, passes = scripted(FORMED)
    reply = model.invoke("Hi", form=FORM)
    assert reply.content == FORMED
    assert passes == ["user: Hi<|end|>assistant:State: ", f"{SENTENCES[1]}\nResult: ", *"Tokyo"]
    assert reply.usage_metadata["output_tokens"] == len(FORMED.encode()) + 1


def test_a_form_that_ends_at_the_cap_is_not_cut_off(scripted):
    model, passes = scripted("")
    reply = model.invoke("Hi", form=Form((Field("a", "A", choices=("yes",)),)), max_tokens=6)
    assert (reply.content, reply.response_metadata["finish_reason"], passes) == ("A: yes", "stop", [])


@pytest.mark.parametrize("tags", [(), ("<think>", "</think>")])
@pytest.mark.parametrize("template", [TEMPLATE + "<think>", TEMPLATE + "{# </think> #}"])
def test_the_form_waits_for_the_reasoning(scripted, template, tags):
    model, _ = scripted(f"<think>Japan?</think>\n\n{FORMED}", template=template, tags=tags)
    reply = model.invoke("Hi", form=FORM)
    assert (reply.additional_kwargs["reasoning_content"], reply.content) == ("Japan?", FORMED)
    thought = "Japan?</think>" if template.endswith("<think>") else "<think>Japan?</think>"
    assert reply.usage_metadata["output_token_details"] == {"reasoning": model.count_tokens(thought)}


def test_another_familys_reasoning_is_waited_for_too(scripted):
    model, _ = scripted(f"[THINK]Japan?[/THINK]{FORMED}", special=("[THINK]", "[/THINK]"))
    reply = model.invoke("Hi", form=FORM)
    assert (reply.additional_kwargs["reasoning_content"], reply.content) == ("Japan?", FORMED)
    assert reply.usage_metadata["output_token_details"] == {"reasoning": 8}


def test_only_a_tiny_model_has_a_low_cap():
    names = (SMALL, "HuggingFaceTB/SmolLM3-3B")
    assert [LocalModel(model_name=name).max_tokens for name in names] == [512, 4096]
    assert LocalModel(model_name=SMALL, max_tokens=4096).max_tokens == 4096


def test_the_form_holds_after_the_reasoning(scripted):
    model, _ = scripted("<think>Hm.</think>I would rather chat.", tags=("<think>", "</think>"))
    assert re.fullmatch(FORM.regex(), model.invoke("Hi", form=FORM).content)


@pytest.mark.parametrize("option", [{"thinking": False}, {"repair": True}])
def test_thinking_can_be_switched_off(scripted, option):
    model, passes = scripted("", template=TEMPLATE + "<think>")
    reply = model.invoke("Hi", form=FORM, **option)
    assert passes[0].endswith("assistant: at once:<think>\n</think>\n\nState: ")
    assert reply.usage_metadata["output_token_details"] == {"reasoning": 0}


def test_template_kwargs_reach_the_template(scripted):
    model, passes = scripted("", template="{{ mood }} " + TEMPLATE)
    LocalModel(model_name=model.model_name, extra_body={"chat_template_kwargs": {"mood": "calm"}}).invoke("Hi")
    assert passes == ["calm user: Hi<|end|>assistant:"]


TOOL_LOOP = [
    HumanMessage("Hi"),
    AIMessage("", tool_calls=[{"name": "weather", "args": {"city": "Oslo"}, "id": "1"}]),
    ToolMessage("Snow", tool_call_id="1"),
]


def test_tools_go_in_the_prompt_when_the_template_has_none(scripted):
    model, passes = scripted('<tool_call>[{"name": "weather", "arguments": {"city": "Rome"}}]</tool_call>')
    reply = model.bind_tools([weather]).invoke(TOOL_LOOP, form=FORM)
    assert [(call["name"], call["args"]) for call in reply.tool_calls] == [("weather", {"city": "Rome"})]
    assert (reply.content, reply.response_metadata["finish_reason"]) == ("", "tool_calls")
    prompt = "".join(passes)
    assert prompt.startswith("system: You have access") and "Get the weather in a city." in prompt
    assert '{"city": "Oslo"}}]</tool_call><|end|>user: The tool returned: Snow' in prompt


def test_a_template_with_tools_renders_them_itself(scripted):
    own = (
        "{% if tools %}{{ tools[0].function.name }} {{ messages[1].tool_calls[0].function.arguments.city }}{% endif %}"
    )
    model, passes = scripted("Cold.", template=own + TEMPLATE)
    assert model.bind_tools([weather]).invoke(TOOL_LOOP).content == "Cold."
    assert passes[0] == "weather Oslouser: Hi<|end|>assistant: <|end|>tool: Snow<|end|>assistant:"


@pytest.mark.parametrize(
    ("marker", "written"), [("<tool_call>", "<tool_call>\n%s\n</tool_call>"), ("<|tool_call|>", "<|tool_call|>[%s]")]
)
def test_a_template_that_shows_no_earlier_calls_gets_them_as_text(scripted, marker, written):
    call = written % '{"name": "weather", "arguments": {"city": "Oslo"}}'
    template = "{% if tools %}Use " + marker + "{% endif %}" + TEMPLATE
    model, passes = scripted(f"Once more. {call}", template=template, special=(marker,))
    reply = model.bind_tools([weather]).invoke(TOOL_LOOP)
    assert f"assistant: {call}<|end|>tool: Snow" in passes[0]
    assert (reply.content, [each["args"] for each in reply.tool_calls]) == ("Once more.", [{"city": "Oslo"}])


@pytest.mark.parametrize(
    "image",
    [
        {"type": "image", "base64": "cGl4ZWxz", "mime_type": "image/png"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,cGl4ZWxz"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cGl4ZWxz"}},
    ],
)
def test_the_model_is_told_of_attachments_that_it_cannot_see(scripted, caplog, image):
    model, passes = scripted("")
    question = HumanMessage([{"type": "text", "text": "What is this?"}, image])
    model.invoke([question, TOOL_LOOP[1], ToolMessage([image], tool_call_id="1")])
    prompt = "".join(passes)
    assert prompt.count("(image) cannot be shown to you") == 2
    assert "What is this?" in prompt and "cGl4ZWxz" not in prompt
    assert [record.levelname for record in caplog.records if "(image)" in record.message] == ["WARNING"] * 2


def test_no_block_of_an_unknown_kind_is_dropped_silently(scripted, caplog):
    model, passes = scripted("")
    model.invoke([HumanMessage([{"type": "hologram", "frames": 3}])])
    assert "cannot be shown to you" in "".join(passes) and "reads only text" in caplog.text


def test_a_cut_off_call_is_invalid(scripted):
    model, _ = scripted('<tool_call>{"name": "weather", "arguments": {"city": "Ro')
    reply = model.bind_tools([weather]).invoke("Hi")
    assert (reply.tool_calls, [call["name"] for call in reply.invalid_tool_calls]) == ([], ["weather"])


@pytest.mark.parametrize("template", [TEMPLATE, "{% if tools %}{% endif %}" + TEMPLATE])
def test_a_required_call_follows_the_schema(build, template):
    answer = {"name": "vote", "parameters": {"properties": {"up": {"type": "boolean"}}, "required": ["up"]}}
    model = LocalModel(model_name=build(template, tags=("<tool_call>", "</tool_call>")))
    (call,) = model.bind_tools([weather, answer], tool_choice="vote").invoke("Hi").tool_calls
    assert call["name"] == "vote" and call["args"] in ({"up": True}, {"up": False})


def cached(reply):
    return reply.usage_metadata["input_token_details"]["cache_read"]


def test_interleaved_agents_reuse_their_own_prefixes_and_reply_the_same(build):
    warm = LocalModel(model_name=build(), max_tokens=12)
    for agent in "ab":
        warm.invoke(agent * 300)
    for agent in "ab":
        again = warm.invoke(agent * 300 + " and more")
        cold = LocalModel(model_name=build(), max_tokens=12).invoke(agent * 300 + " and more")
        assert (cached(again), cached(cold)) == (306, 0)
        assert again.content == cold.content != ""


def test_a_sliding_window_goes_without_reuse(build):
    model = LocalModel(model_name=build(window=8), max_tokens=5)
    first, second = model.invoke("Hello there"), model.invoke("Hello there")
    assert (second.content, cached(second)) == (first.content, 0)


def test_sampling_follows_the_seed(build):
    folder = build()

    def say(**fields):
        return LocalModel(model_name=folder, max_tokens=20, **fields).invoke("Hi").content

    assert say(temperature=1, seed=1) == say(temperature=1, extra_body={"seed": 1}) != say(temperature=1, seed=2)
    assert say(temperature=1, top_p=1e-6) == say()


def test_threads_and_tasks_get_their_own_replies(build):
    model = LocalModel(model_name=build(), max_tokens=8)
    prompts = [f"Question {n}" for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        together = [reply.content for reply in pool.map(model.invoke, prompts)]
    assert together == [model.invoke(prompt).content for prompt in prompts]
    assert together == [reply.content for reply in asyncio.run(model.abatch(prompts))]


def test_a_cancelled_task_frees_the_model(scripted):
    started, cancelled = threading.Event(), threading.Event()
    model, passes = scripted("long " * 50, before_pass=lambda: (started.set(), cancelled.wait(30)))

    async def main():
        task = asyncio.create_task(model.ainvoke("Hi"))
        await asyncio.to_thread(started.wait, 30)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()
        return await model.ainvoke("Hi", max_tokens=1)

    assert (asyncio.run(main()).content, len(passes)) == ("l", 2)


def test_interrupt_ends_a_call_between_prefill_chunks(scripted):
    model, passes = scripted("", before_pass=LocalModel.interrupt)
    with pytest.raises(ModelError, match="interrupted"):
        model.invoke("x" * 900)
    assert len(passes) == 1


def test_a_failing_network_is_a_model_error(scripted):
    model, _ = scripted("", before_pass=lambda: 1 / 0)
    with pytest.raises(ModelError, match=r"failed \(division by zero\)"):
        model.invoke("Hi")


@pytest.mark.slow
def test_loading_is_silent_and_exit_does_not_wait_for_a_reply(build):
    done = run_python(
        f"""
import concurrent.futures, threading, time
from pactgraph.models.local import LocalModel
model = LocalModel(model_name={build(dtype="bfloat16")!r})
model.invoke("Hi", max_tokens=2)
weights, started = model._weights(), threading.Event()
logits = weights.forward([0], None)[0].clone()
logits[0] = 1000
weights.forward = lambda tokens, cache: (started.set(), time.sleep(1), (logits, None))[-1]
concurrent.futures.ThreadPoolExecutor().submit(model.invoke, "Hi")
started.wait()
"""
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_bad_folders_are_explained(build, tmp_path):
    damaged = build()
    (tmp_path / damaged / "model.safetensors").write_bytes(b"oops")
    for name, error, reason in [
        (str(tmp_path / "missing"), InputError, "no model folder"),
        (str(tmp_path), InputError, "no config.json"),
        (build(template=None), InputError, "no chat template"),
        (damaged, ModelError, "could not be loaded"),
    ]:
        with pytest.raises(error, match=reason):
            LocalModel(model_name=name).prepare()


# With real weights


@pytest.mark.model
def test_real_model_answers_and_reuses_its_cache():
    model = LocalModel(model_name=SMALL, max_tokens=24)
    chat = [HumanMessage("What is the capital of France?")]
    first = model.invoke(chat)
    assert "Paris" in first.content
    assert "".join(chunk.content for chunk in model.stream(chat)) == first.content
    second = model.invoke([*chat, first, HumanMessage("And what is the capital of Japan?")])
    assert "Tokyo" in second.content
    assert cached(second) >= first.usage_metadata["total_tokens"] - 1


@pytest.mark.model
def test_real_model_keeps_to_a_form():
    reply = LocalModel(model_name=SMALL).invoke("What is the capital of Japan?", form=FORM)
    assert re.fullmatch(FORM.regex(), reply.content)
    assert reply.response_metadata["finish_reason"] == "stop"


@pytest.mark.model
def test_real_model_makes_a_required_call():
    reply = LocalModel(model_name=SMALL).bind_tools([weather], tool_choice="any").invoke("How is the weather in Paris?")
    assert [(call["name"], list(call["args"])) for call in reply.tool_calls] == [("weather", ["city"])]
