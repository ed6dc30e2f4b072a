"""How often are `pact` messages well formed, grounded, and taken from a gold paragraph?

pactgraph eval hotpotqa --data FILE --team pact --out DIR
python benchmarks/message_quality.py DIR FILE
"""

import argparse
import json
from pathlib import Path

from pactgraph import PactMessage, Run
from pactgraph.evaluation.results import Results


def quotes(message: PactMessage, titles: set[str]) -> bool:
    """Runs that were saved without citations have only a source."""
    return not titles.isdisjoint([citation.document for citation in message.citations] or [message.source])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the folder of an eval that included the team `pact`")
    parser.add_argument("data", type=Path, help="its HotpotQA file, in the original layout")
    args = parser.parse_args()
    rows = json.loads(args.data.read_text(encoding="utf-8"))
    titles = {row["_id"]: {title for title, _ in row["supporting_facts"]} for row in rows}
    results = Results.load(args.results)
    runs = [
        (titles[row.item], Run.load(results.path(row)).channel)
        for row in results.rows
        if row.team == "pact" and row.finished
    ]
    if not runs:
        parser.error(f"{args.results} has no finished run of the team pact")
    messages = [(gold, message) for gold, channel in runs for message in channel.messages]
    counts = {
        "well formed and grounded": [not m.malformed and not m.cut_off and bool(m.grounded) for _, m in messages],
        "opening message quotes a gold paragraph": [quotes(channel.messages[0], gold) for gold, channel in runs],
        "any message quotes a gold paragraph": [quotes(m, gold) for gold, m in messages],
    }
    for name, hits in counts.items():
        print(f"{name}: {sum(hits)} of {len(hits)} ({sum(hits) / len(hits):.0%})")
    print(f"repairs: {sum(channel.ledger.usage.calls for _, channel in runs) - len(messages)}")


if __name__ == "__main__":
    main()
