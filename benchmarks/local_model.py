"""How fast `local:` reads prompts and writes replies, by type, alone and in a batch, beside a llama.cpp server.

    llama-server -m MODEL.gguf --jinja --parallel 4 --port 8080
    python benchmarks/local_model.py --llama-cpp http://127.0.0.1:8080/v1

Every engine gets the same chat requests, and the engines take turns. Reading is timed on new prompts with a reply of
one token. Writing is timed on the same prompts again, which the engine then has in its cache. Tokens are the engine's
own count, summed over the calls that run at once. Give the server as many threads as torch has, on an idle machine.
"""

import argparse
import time
import uuid
from collections import defaultdict
from itertools import product
from statistics import median
from typing import NamedTuple

from langchain_core.language_models import BaseChatModel, LanguageModelInput

from pactgraph import load_model
from pactgraph.cli.options import positive
from pactgraph.models import DEFAULT_MODEL
from pactgraph.models.local import LocalModel

SENTENCE = "The ferry left the harbour at dawn, with salt and timber for the islands. "
REQUEST = "Go on with this story for at least a thousand words."


class Timing(NamedTuple):
    seconds: float
    read: int
    """Tokens of the prompts that were not in the cache."""
    written: int


def timed(model: BaseChatModel, prompts: list[LanguageModelInput], max_tokens: int) -> Timing:
    start = time.perf_counter()
    replies = model.batch(prompts, {"max_concurrency": len(prompts)}, max_tokens=max_tokens)
    seconds = time.perf_counter() - start
    usages = [reply.usage_metadata for reply in replies if reply.usage_metadata]
    if len(usages) < len(replies):
        raise SystemExit("The server reported no token counts, so its speed cannot be measured.")
    read = sum(usage["input_tokens"] - usage.get("input_token_details", {}).get("cache_read", 0) for usage in usages)
    return Timing(seconds, read, sum(usage["output_tokens"] for usage in usages))


def speeds(name: str, model: BaseChatModel, story: str, calls: int, new_tokens: int) -> tuple[float, float]:
    """Tokens read and tokens written in a second."""
    # A random opening keeps each prompt out of the cache.
    prompts: list[LanguageModelInput] = [
        [("system", f"{uuid.uuid4().hex[:6]} {story}"), ("user", REQUEST)] for _ in range(calls)
    ]
    reading, writing = timed(model, prompts, 1), timed(model, prompts, new_tokens)
    if writing.read > reading.read / 4:
        print(f"{name} did not report the prompts as cached, so its writing may include reading them again.")
    if writing.written < calls * new_tokens:
        print(f"{name} ended a reply early, and wrote {writing.written} of {calls * new_tokens} tokens.")
    return reading.read / reading.seconds, writing.written / writing.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_MODEL.removeprefix("local:"), help="a hub id or a folder")
    parser.add_argument("--llama-cpp", metavar="URL", help="a server that runs the same model: the baseline")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"], help="default: float32 bfloat16")
    parser.add_argument("--prompt-tokens", type=positive, default=128, help="about how long a prompt is (default: 128)")
    parser.add_argument("--new-tokens", type=positive, default=24, help="how long a reply is (default: 24)")
    parser.add_argument("--at-once", type=positive, default=4, help="calls in a batch (default: 4)")
    parser.add_argument("--repeats", type=positive, default=1, help="how many runs each median is of (default: 1)")
    args = parser.parse_args()

    local = {f"local: {dtype}": LocalModel(model_name=args.model, dtype=dtype) for dtype in args.dtypes}
    server = {"llama.cpp": load_model(f"openai:{args.model}@{args.llama_cpp}", temperature=0)} if args.llama_cpp else {}
    engines: dict[str, BaseChatModel] = {**server, **local}
    for model in engines.values():
        timed(model, [[("system", "Be brief."), ("user", "Hello")]], 2)
    count = next(iter(local.values())).count_tokens
    story = SENTENCE * max(1, (args.prompt_tokens - count(REQUEST)) // count(SENTENCE))

    runs = defaultdict(list)
    for _, calls, name in product(range(args.repeats), sorted({1, args.at_once}), engines):
        runs[name, calls].append(speeds(name, engines[name], story, calls, args.new_tokens))
    medians = {key: [median(column) for column in zip(*rows, strict=True)] for key, rows in runs.items()}

    baseline = next(iter(engines))
    print(f"\n{args.model}, in tokens a second. The baseline is {baseline}, with as many calls at once.\n")
    print("| Engine | Calls at once | Reads | Ratio to baseline | Writes | Ratio to baseline | Ratio to one call |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for (name, calls), (reads, writes) in medians.items():
        base_reads, base_writes = medians[baseline, calls]
        cells = f"{reads:.1f} | {reads / base_reads:.2f} | {writes:.1f} | {writes / base_writes:.2f}"
        print(f"| {name} | {calls} | {cells} | {writes / medians[name, 1][1]:.2f} |")


if __name__ == "__main__":
    main()
