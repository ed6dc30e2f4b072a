"""Compare `lean` with its baselines on the same questions: quality, tokens, and the bill with a prefix cache.

    python benchmarks/lean.py --model SPEC --out FOLDER hotpotqa=FILE 2wiki=FILE

The data sets take turns, and every team finishes a batch of questions before the next batch starts. So the comparison
is paired wherever it is stopped, and the same command goes on from there. `--report` only prints what is finished.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from pactgraph import Run, evaluate, load_model
from pactgraph.evaluation.bootstrap import Totals, ratio_interval
from pactgraph.evaluation.datasets import load_dataset
from pactgraph.evaluation.datasets.qa import REQUEST
from pactgraph.evaluation.item import Dataset
from pactgraph.evaluation.results import Results
from pactgraph.evaluation.row import Row
from pactgraph.evaluation.scoring import token_f1
from pactgraph.templates.vote import normalise

TEAMS = ("lean", "lean,pooled=true", "solo,reading_budget=auto", "solo", "pact", "textmas,early_stop=false")
ANSWER_ALONE = 'After "Final Answer:" write the answer alone: a few words, no sentence and no explanation.'
"""Every team's request. The eval's usual one is milder than `lean`'s own, and would leave the baselines' F1 too low."""
CACHED, OUTPUT = 0.1, 4
"""The prices of a cached and of an output token, where one of input costs 1."""


def bill(row: Row) -> float:
    usage = row.usage
    return usage.input_tokens - (1 - CACHED) * usage.cached_tokens + OUTPUT * usage.output_tokens


QUALITY: dict[str, Callable[[Row], float]] = {
    "F1": lambda row: row.score or 0,
    # A model may explain its answer although it was told not to, and some prompts invite that more than others.
    "F1 of line 1": lambda row: token_f1(row.answer.strip().partition("\n")[0], row.gold),
    "Contains": lambda row: f" {normalise(row.gold)} " in f" {normalise(row.answer)} ",
}
COST: dict[str, Callable[[Row], float]] = {"Tokens": lambda row: row.usage.total_tokens, "Bill": bill}


def questions(sources: Sequence[str], skip: int) -> Dataset:
    sets = [load_dataset(name, Path(file)) for name, _, file in (source.partition("=") for source in sources)]
    items = chain.from_iterable(zip(*(each.items[skip:] for each in sets), strict=False))
    asked = (replace(item, question=item.question.replace(REQUEST, ANSWER_ALONE)) for item in items)
    return replace(sets[0], items=tuple(asked))


def mean(values: Sequence[float], form: str) -> str:
    totals = Totals.of(values)
    low, high = totals.interval()
    return f"{totals.mean:{form}} ({low:{form}} to {high:{form}})"


def change(pairs: Sequence[tuple[Row, Row]], measure: Callable[[Row], float]) -> str:
    ours, theirs = (tuple(measure(pair[side]) for pair in pairs) for side in (0, 1))
    low, high = ratio_interval(ours, theirs)
    return f"{sum(ours) / sum(theirs) - 1:+.0%} ({low - 1:+.0%} to {high - 1:+.0%})"


def table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for cells in (heading, ["---", *["--:"] * (len(heading) - 1)], *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print()


def profile(results: Results, teams: dict[str, dict[str, Row]]) -> None:
    """Where each team's tokens went, for a question."""
    spent = {name: Counter[str]() for name in teams}
    for name, rows in teams.items():
        for row in rows.values():
            for source in Run.load(results.path(row)).channel.ledger.sources:
                spent[name][source.kind] += source.tokens
    kinds = [kind for kind, _ in sum(spent.values(), Counter[str]()).most_common()]
    table(
        ["Tokens of", *kinds],
        [[f"`{name}`", *(f"{spent[name][kind] / len(rows):,.0f}" for kind in kinds)] for name, rows in teams.items()],
    )


def report(folder: Path) -> None:
    results = Results.load(folder)
    teams: dict[str, dict[str, Row]] = {}
    for row in results.rows:
        if row.finished:
            teams.setdefault(row.team, {})[row.item] = row
        else:
            print(f"{row.team} failed on {row.item}: {row.error}")
    table(
        ["Team", "Questions", *QUALITY, *COST, "Calls", "No answer"],
        [
            [
                f"`{name}`",
                len(rows),
                *(mean([measure(row) for row in rows.values()], ".2f") for measure in QUALITY.values()),
                *(f"{sum(map(measure, rows.values())) / len(rows):,.0f}" for measure in COST.values()),
                f"{sum(row.usage.calls for row in rows.values()) / len(rows):.1f}",
                sum(not row.answer for row in rows.values()),
            ]
            for name, rows in teams.items()
        ],
    )
    profile(results, teams)
    for ours in (name for name in teams if name.startswith("lean")):
        paired = {
            f"`{name}`": [(teams[ours][item], row) for item, row in rows.items() if item in teams[ours]]
            for name, rows in teams.items()
            if not name.startswith("lean")
        }
        if (retrieval := f"`{TEAMS[2]}`") in paired:
            paired["The same, where it is right"] = [pair for pair in paired[retrieval] if QUALITY["Contains"](pair[1])]
        table(
            [f"`{ours}` against", "Questions", *QUALITY, *COST],
            [
                [
                    name,
                    len(pairs),
                    *(mean([measure(a) - measure(b) for a, b in pairs], "+.2f") for measure in QUALITY.values()),
                    *(change(pairs, measure) for measure in COST.values()),
                ]
                for name, pairs in paired.items()
                if pairs
            ],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="*", metavar="DATASET=FILE")
    parser.add_argument("--model")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--team", action="append", help="repeatable (default: lean and its baselines but debate)")
    parser.add_argument("--limit", type=int, default=60)
    parser.add_argument("--skip", type=int, default=0, help="how many of each file's first questions to leave out")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--concurrency", type=int, default=8)
    parser.add_argument("--max-tokens", type=int, default=384)
    parser.add_argument("--report", action="store_true")
    args = parser.parse_args()
    if not args.report:
        dataset = questions(args.data, args.skip)
        model = load_model(args.model, temperature=0, max_tokens=args.max_tokens, timeout=3600)
        for limit in (*range(args.batch, args.limit, args.batch), args.limit):
            evaluate(dataset, args.team or TEAMS, model=model, limit=limit, concurrency=args.concurrency, out=args.out)
    report(args.out)


if __name__ == "__main__":
    main()
