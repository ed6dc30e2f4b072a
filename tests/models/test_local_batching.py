"""Calls that overlap share passes through the network, and each gets the reply that it would get alone."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from random_model import save_random_model

from pactgraph import Agent, debate
from pactgraph.errors import ContextError, ModelError
from pactgraph.models.local import LocalModel
from pactgraph.protocols.form import Field, Form

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from pactgraph.models.local import packing, scheduler  # noqa: E402
from pactgraph.models.local.weights import Weights  # noqa: E402

FORM = Form((Field("state", "State", choices=("It rains.", "It snows a lot.")), Field("result", "Result", max_chars=9)))

pytestmark = pytest.mark.slow


class Watched:
    """A fresh random model, with the text of each call's chunk in each pass. `after_pass` may block or raise."""

    def __init__(self, tmp_path, dtype="float32", **options):
        self.model = LocalModel(model_name=save_random_model(tmp_path, dtype=dtype, **options), dtype="float32")
        self.weights, self.passes, self.after_pass = self.model._weights(), [], lambda chunks: None
        forward_all = self.weights.forward_all

        def watch(chunks, caches):
            self.passes.append([self.weights.decode(chunk) for chunk in chunks])
            results = forward_all(chunks, caches)
            self.after_pass(self.passes[-1])
            return results

        self.weights.forward_all = watch

    @property
    def widest(self):
        return max(map(len, self.passes))

    def call(self, prompt, **options):
        return partial(self.model.invoke, prompt, **{"max_tokens": 12, **options})

    def wait_for(self, count):
        deadline = time.monotonic() + 30
        while len(scheduler._schedulers.get(self.weights, scheduler.Scheduler(self.weights)).waiting) < count:
            assert time.monotonic() < deadline
            time.sleep(0.001)

    def hold(self):
        """Keeps the model from starting until the event that it returns is set."""
        gate = threading.Event()
        self.weights.worker.submit(gate.wait, 30)
        return gate

    def together(self, *jobs):
        """The result or the error of each job. All of them are queued, in order, before the first starts."""
        gate, futures = self.hold(), []
        with ThreadPoolExecutor(len(jobs)) as pool:
            for job in jobs:
                futures.append(pool.submit(job))
                self.wait_for(len(futures))
            gate.set()
        return [future.exception() or future.result() for future in futures]


@pytest.fixture
def build(tmp_path):
    return partial(Watched, tmp_path)


def whole(reply):
    return reply.content, reply.usage_metadata, reply.response_metadata["finish_reason"]


@pytest.mark.parametrize("options", [{}, {"dtype": "bfloat16"}, {"window": 8}])
def test_each_call_keeps_its_own_settings_and_reply(build, options):
    free = build(**options).call("Stop", max_tokens=30)().content
    calls = [
        ("Greedy", {"max_tokens": 40}),
        ("A long prompt. " * 30, {"max_tokens": 5}),
        ("Sampled", {"temperature": 1, "seed": 1}),
        ("Sampled", {"temperature": 2, "top_p": 0.5, "seed": 2}),
        ("Formed", {"form": FORM, "max_tokens": 60}),
        ("Stop", {"max_tokens": 30, "stop": [free[len(free) // 2]]}),
        ("One token", {"max_tokens": 1}),
    ]
    alone, batched = build(**options), build(**options)
    expected = [whole(alone.call(prompt, **settings)()) for prompt, settings in calls]
    replies = batched.together(*(batched.call(prompt, **settings) for prompt, settings in calls))
    assert list(map(whole, replies)) == expected
    assert expected[2][0] != expected[3][0] and expected[5][0] != free
    assert (alone.widest, batched.widest >= 4) == (1, True)
    assert len(batched.passes) < len(alone.passes) * 0.6


def test_a_call_joins_a_running_batch_and_leaves_it_first(build):
    watched, started = build(), threading.Event()
    watched.after_pass = lambda _: len(watched.passes) == 3 and (started.set(), watched.wait_for(1))
    with ThreadPoolExecutor() as pool:
        long = pool.submit(lambda: [chunk.content for chunk in watched.model.stream("Long", max_tokens=9)])
        assert started.wait(30)
        short = watched.call("Short", max_tokens=3)()
    assert list(map(len, watched.passes)) == [1, 1, 1, 2, 2, 2, 1, 1, 1]
    assert short.content == build().call("Short", max_tokens=3)().content
    assert long.result() == [chunk.content for chunk in build().model.stream("Long", max_tokens=9)]


def test_parallel_calls_read_a_shared_opening_once_and_leave_their_own_prefixes(build):
    watched = build()
    prompts = ["Shared. " * 40 + letter * 20 for letter in "abc"]
    for wanted in ([0, 326, 326], [346] * 3):
        replies = watched.together(*map(watched.call, prompts))
        assert [reply.usage_metadata["input_token_details"]["cache_read"] for reply in replies] == wanted
        assert [reply.content for reply in replies] == [build().call(prompt)().content for prompt in prompts]
        prompts = [f"{prompt} and more" for prompt in prompts]


def test_calls_past_the_limit_wait_their_turn(build):
    watched = build()
    replies = watched.together(*(watched.call(f"{n}", form=FORM, max_tokens=60) for n in range(20)))
    assert (watched.widest, len([reply for reply in replies if "Result:" in reply.content])) == (
        scheduler.MAX_BATCH,
        20,
    )


def test_a_failure_reaches_only_the_call_that_caused_it(build):
    watched = build()
    watched.after_pass = lambda chunks: "Poison" in "".join(chunks) and 1 / 0
    first, refused, second, poisoned, last = watched.together(
        *map(watched.call, ["First", "x" * 1000, "Second", "Poison", "Last"])
    )
    assert isinstance(refused, ContextError) and isinstance(poisoned, ModelError)
    assert "division by zero" in str(poisoned)
    alone = build()
    assert list(map(whole, [first, second, last])) == [whole(alone.call(p)()) for p in ["First", "Second", "Last"]]
    watched.passes.clear()
    watched.together(watched.call("First"), watched.call("Second"))
    assert watched.widest == 2


def test_a_caller_whose_loop_has_closed_leaves_the_others_running(build):
    watched, shared, closed = build(), threading.Event(), threading.Event()
    watched.after_pass = lambda chunks: len(chunks) == 2 and (shared.set(), closed.wait(30))

    async def leave():
        task = asyncio.create_task(watched.model.ainvoke("Leaves", max_tokens=50))
        await asyncio.to_thread(shared.wait, 30)
        task.cancel()

    _, stayed = watched.together(lambda: (asyncio.run(leave()), closed.set()), watched.call("Stays"))
    assert stayed.content == build().call("Stays")().content
    assert list(map(len, watched.passes)) == [1, 2, *[1] * 11]


def test_interrupt_ends_running_and_waiting_calls(build):
    watched = build()
    watched.after_pass = lambda chunks: len(chunks) == 2 and LocalModel.interrupt()
    errors = watched.together(*map(watched.call, "abcd"))
    assert ["interrupted" in str(error) for error in errors] == [True] * 4
    assert len(watched.passes) == 2


@pytest.mark.parametrize("run", [lambda team, ask: team.invoke(ask), lambda team, ask: asyncio.run(team.ainvoke(ask))])
def test_a_debates_round_is_one_batch(build, run):
    watched = build()
    model = watched.model.model_copy(update={"max_tokens": 8})
    gate = watched.hold()
    with ThreadPoolExecutor() as pool:
        done = pool.submit(
            run, debate([Agent(name) for name in "abc"], model=model, protocol="full", turns=1), {"question": "Why?"}
        )
        watched.wait_for(3)
        gate.set()
    assert done.result()["channel"].ledger and watched.widest == 3


def tiny(family, **settings):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 50, "pad_token_id": 0}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.3}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **sizes, **heads, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


WINDOWS = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"], "use_sliding_window": True}


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, {}) for family in packing.FAMILIES),
        *((family, WINDOWS) for family in ("gemma3_text", "qwen2", "qwen3", "smollm3")),
        ("phi3", {"sliding_window": 4}),
    ],
)
def test_each_family_gives_the_logits_of_transformers_own_attention(family, settings):
    network = tiny(family, **settings)
    a, b = torch.randint(1, 50, (2, 16)).tolist()
    with torch.inference_mode():
        expected = network(torch.tensor([a, b])).logits
    assert packing.enable(network)
    caches = [None, None]
    for (i, j), (m, n) in [((0, 9), (0, 1)), ((9, 10), (1, 12)), ((10, 15), (12, 13))]:
        logits, caches = zip(*packing.forward(network, [a[i:j], b[m:n]], caches), strict=True)
        torch.testing.assert_close(logits, (expected[0, j - 1], expected[1, n - 1]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "settings"),
    [("gpt_neox", {}), ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}})],
)
def test_other_architectures_go_one_at_a_time(build, family, settings):
    watched = build()
    watched.weights.can_batch = Weights("other", watched.weights.tokenizer, tiny(family, **settings)).can_batch
    replies = watched.together(*map(watched.call, "abc"))
    assert (watched.widest, [bool(reply.content) for reply in replies]) == (1, [True] * 3)
