"""How often are `pact` messages well formed, grounded, and taken from the gold paragraph?

python benchmarks/message_quality.py hotpot_dev_distractor.json --out DIR --model SPEC

Each run is saved in DIR as it ends, and the same command resumes.
"""

import argparse
import sys
from pathlib import Path

import hotpot

from pactgraph import Run, load_model, preset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--limit", type=int, default=20)
    parser.add_argument("--skip", type=int, default=20, help="the first 20 were used to word the prompt")
    args = parser.parse_args()
    model = load_model(args.model, temperature=0)
    folder = args.out / "".join(c if c.isalnum() else "-" for c in args.model.partition("@")[0])
    folder.mkdir(parents=True, exist_ok=True)
    runs = []
    for n, item in enumerate(hotpot.load(args.data)[args.skip : args.skip + args.limit], 1):
        path = folder / f"{item.id}.json"
        if not path.exists():
            team = preset("pact", documents=item.documents, model=model)
            Run.of(team.invoke({"question": item.question}), "pact").save(path)
            print(f"{n} of {args.limit}", file=sys.stderr)
        runs.append((item, Run.load(path)))
    messages = [message for _, run in runs for message in run.channel.messages]
    counts = {
        "well formed and grounded": [not m.malformed and not m.cut_off and bool(m.grounded) for m in messages],
        "opening message quotes the gold paragraph": [run.channel.messages[0].source in i.gold for i, run in runs],
        "any message quotes a gold paragraph": [m.source in i.gold for i, run in runs for m in run.channel.messages],
        "answer contains the gold answer": [i.answer.strip('"').lower() in run.answer.lower() for i, run in runs],
    }
    for name, hits in counts.items():
        print(f"{name}: {sum(hits)} of {len(hits)} ({sum(hits) / len(hits):.0%})")
    print(f"repairs: {sum(run.channel.ledger.usage.calls for _, run in runs) - len(messages)}")


if __name__ == "__main__":
    main()
