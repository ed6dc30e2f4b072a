"""Ask `lean` two questions of folders of 20, 200 and 2,000 files of 25 KB. The model is scripted, and takes no time.

Each size runs in a process of its own, so that its peak memory is its own.
"""

import re
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate
from multiprocessing import get_context
from pathlib import Path
from random import Random
from string import ascii_lowercase

from langchain_core.messages import BaseMessage

from pactgraph import ScriptedModel, preset

SIZES = (20, 200, 2000)
FILE_BYTES = 25_000
FACTS = {
    "Where was the Halcyon Tern built?": "The Halcyon Tern was built in Bergen.",
    "Who owns Ostrand?": "Ostrand is owned in Bergen.",
}


def write_files(folder: Path, count: int) -> None:
    """Made-up prose whose words are as unevenly common as those of a language, with the two facts in it."""
    random = Random(0)
    words = [
        "the",
        "was",
        "built",
        "owned",
        *("".join(random.choices(ascii_lowercase, k=random.randint(3, 9))) for _ in range(50_000)),
    ]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    for n in range(count):
        sentences = [" ".join(random.choices(words, cum_weights=weights, k=18)).capitalize() + "." for _ in range(260)]
        sentences[100:100] = list(FACTS.values())[n : n + 1]
        paragraphs = (" ".join(sentences[at : at + 5]) for at in range(0, len(sentences), 5))
        (folder / f"note{n:04}.txt").write_text("\n\n".join(paragraphs)[:FILE_BYTES], encoding="utf-8")


def reply(messages: list[BaseMessage]) -> str:
    prompt = messages[-1].text
    fact = next(fact for question, fact in FACTS.items() if question in prompt)
    found = re.search(rf"\[(\d+)\]{fact}", prompt)
    return f"State: {found[1]}\nFinal Answer: Bergen" if found else "Search: more"


def measure(folder: Path) -> tuple[float, float, float, int]:
    """The seconds to the first answer and to the second, the peak megabytes, and the longest prompt's characters."""
    model, times = ScriptedModel(reply), [time.perf_counter()]
    team = preset("lean", documents=folder, model=model)
    for question in FACTS:
        if team.invoke({"question": question})["answer"] != "Bergen":
            raise SystemExit(f"No answer to: {question}")
        times.append(time.perf_counter())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    longest = max(sum(len(message.text) for message in request) for request in model.requests)
    return times[1] - times[0], times[2] - times[1], peak, longest


def main() -> None:
    print("Files  First answer  Second  Peak memory  Longest prompt  First, against the size before")
    before = 0.0
    for count in SIZES:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as process:
            write_files(Path(folder), count)
            first, second, peak, longest = process.submit(measure, Path(folder)).result()
        ratio = f"{first / before:.1f}x the time for 10x the text" if before else ""
        print(f"{count:5}  {first:10.2f} s  {second:4.2f} s  {peak:8.0f} MB  {longest:8,} chars  {ratio}")
        before = first


if __name__ == "__main__":
    main()
