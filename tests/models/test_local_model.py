import asyncio
import http.server
import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from pactgraph.errors import ContextError, InputError, ModelError
from pactgraph.models.local import LocalModel, tool_calls
from pactgraph.models.local.prefix_cache import PrefixCache
from pactgraph.models.local.reply import Reply
from pactgraph.protocols.form import Field, Form

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTENCES = (
    "Paris has been the capital of France since 987 (more or less).",
    "Tokyo, or 東京, is the capital of Japan.",
)
FORM = Form((Field("state", "State", choices=SENTENCES), Field("result", "Result", max_chars=20)))
FORMED = f"State: {SENTENCES[1]}\nResult: Tokyo"
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>{% endfor %}assistant:"
    "{% if enable_thinking is false %} at once:{% endif %}"
)


def weather(city: str) -> str:
    """Get the weather in a city."""


def run_python(code, **env):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | env, capture_output=True, text=True, timeout=120, check=False
    )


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
    with pytest.raises(InputError, match="'logprobs'"):
        LocalModel(model_name=SMALL).invoke("Hi", logprobs=True)


def test_tracing_names_the_model():
    params = LocalModel(model_name=SMALL)._get_ls_params()
    assert (params["ls_provider"], params["ls_model_name"], params["ls_max_tokens"]) == ("local", SMALL, 512)


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("text", "thinking", "reasoning", "answer"),
    [
        ("plain <think> text", False, "", "plain <think> text"),
        ("\n<think>\nEND a</b></think>\n\nyes", False, "END a</b>", "yes"),
        ("hm</think>yes END no", True, "hm", "yes "),
        ("<think>cut off </thi", False, "cut off </thi", ""),
        ("<th", False, "", "<th"),
        ("nearly EN", False, "", "nearly EN"),
    ],
)
def test_reply_is_sorted_the_same_in_any_pieces(text, thinking, reasoning, answer, size):
    reply = Reply(thinking=thinking, stop=["END"])
    deltas = [reply.add(text[n : n + size]) for n in range(0, len(text), size)] + [reply.flush()]
    assert tuple(map("".join, zip(*deltas, strict=True))) == (reasoning, answer)


def test_prefix_cache_keeps_other_agents_and_replaces_earlier_turns():
    cache = PrefixCache(max_entries=2)
    cache.store([1, 2, 3, 9], 3, "a", 1)
    cache.store([1, 5, 6, 9], 3, "b", 1)
    cache.store([1, 5, 6, 7, 9], 4, "b again", 1)
    assert cache.find([1, 2, 3, 4]) == (3, "a")
    assert cache.find([1, 5, 6, 9]) == (3, "b again")
    assert cache.find([8]) == (0, None)


def test_prefix_cache_drops_the_oldest_to_fit():
    cache = PrefixCache(max_bytes=10)
    for token in (1, 2, 3):
        cache.store([token], 1, token, 5)
    assert [cache.find([token])[1] for token in (1, 2, 3)] == [None, 2, 3]
    cache.store([4], 1, 4, 50)
    assert [cache.find([token])[1] for token in (3, 4)] == [None, 4]


@pytest.mark.parametrize(
    ("text", "prose", "calls", "invalid"),
    [
        ('So: <tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>', "So:", [("f", {"x": 1})], []),
        ('<tool_call>[{"name": "f"}, {"name": "g", "arguments": "{}"}]', "", [("f", {}), ("g", {})], []),
        ('<tool_call>[{"name": "f", "arguments": 3}, 4]</tool_call>', "", [], ["f", None]),
        ('<tool_call>{"name": "f", "arguments": {"x": "cut', "", [], ["f"]),
        ("<tool_call>[]</tool_call>", "", [], []),
        ('{"name": "f", "parameters": {"x": 1}}', "", [("f", {"x": 1})], []),
        ('{"name": "Ada"}', '{"name": "Ada"}', [], []),
    ],
)
def test_tool_calls_are_parsed(text, prose, calls, invalid):
    rest, good, bad = tool_calls.parse(text, ["f", "g"])
    assert (rest, [(c["name"], c["args"]) for c in good], [c["name"] for c in bad]) == (prose, calls, invalid)


# With a tiny random model, whose tokens are bytes


@pytest.fixture
def build(tmp_path):
    """Saves a random model, and returns its folder."""
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    import tokenizers

    def build(template=TEMPLATE, tags=(), dtype="float32", window=None):
        alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        backend = tokenizers.Tokenizer(tokenizers.models.BPE({char: n for n, char in enumerate(alphabet)}, []))
        backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = tokenizers.decoders.ByteLevel()
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>")
        tokenizer.add_tokens(list(tags))
        tokenizer.chat_template = template
        config = transformers.MistralConfig(
            vocab_size=len(tokenizer) + 5,  # Real embeddings are often padded too.
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            max_position_embeddings=1000,
            sliding_window=window,
            initializer_range=0.3,
            eos_token_id=tokenizer.eos_token_id,
        )
        torch.manual_seed(0)
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        transformers.MistralForCausalLM(config).to(getattr(torch, dtype)).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return str(folder)

    return build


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
    model, _ = scripted("a東🙂é")
    assert [chunk.content for chunk in model.stream("Hi") if chunk.content] == ["a", "東", "🙂", "é"]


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


def test_bfloat16_weights_give_float32_logits(build):
    import torch
    import transformers

    folder = build(dtype="bfloat16")
    weights = LocalModel(model_name=folder)._weights()
    tokens = weights.encode("Hello there")
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    assert weights.network.lm_head.weight.dtype == torch.bfloat16
    torch.testing.assert_close(weights.forward(tokens, None)[0], reference(torch.tensor([tokens])).logits[0, -1])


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


@pytest.fixture
def hub(build, tmp_path):
    """A loopback Hugging Face that holds one model, and a record of what was asked of it."""
    files = {path.name: path.read_bytes() for path in (tmp_path / build()).iterdir()} | {"onnx/model.onnx": b"big"}
    listing = json.dumps({"id": "our/tiny", "siblings": [{"rfilename": name} for name in files]}).encode()
    pages = {f"/our/tiny/resolve/main/{name}": body for name, body in files.items()} | {"/api/models/our/tiny": listing}
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            body = pages.get(self.path.partition("?")[0], b"")
            self.send_response(200 if body else 404)
            self.send_header(*(("X-Repo-Commit", "a" * 40) if body else ("X-Error-Code", "RepoNotFound")))
            self.send_header("ETag", f'"{abs(hash(body))}"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1"}
        env |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_CACHE": str(tmp_path / "cache"), "HF_TOKEN": ""}
        yield SimpleNamespace(env=env, asked=asked, server=server)
        server.shutdown()


def test_a_model_is_downloaded_once_and_hub_failures_are_explained(hub):
    def locate(*names):
        code = f"""
from pactgraph.models.local.files import locate
for name in {names!r}:
    try:
        print((locate(name) / "model.safetensors").is_file())
    except Exception as error:
        print(type(error).__name__, error)
"""
        done = run_python(code, **hub.env)
        return *done.stdout.splitlines(), done.stderr

    found, unknown, progress = locate("our/tiny", "our/typo")
    assert found == "True" and unknown.startswith("InputError 'our/typo' is neither a folder nor a model")
    assert "model.safetensors" in progress and "100%" in progress
    assert not any("onnx" in path for path in hub.asked)
    hub.server.shutdown()
    hub.server.server_close()
    found, offline, _ = locate("our/tiny", "our/other")
    assert found == "True" and offline.startswith("ModelError The model 'our/other' is not in the cache")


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
