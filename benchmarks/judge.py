"""How often a judge agrees with known verdicts, beside F1 at a threshold of 0.5.

    python benchmarks/judge.py --judge SPEC --out FOLDER

judge_answers.csv has four answers to each of ten questions. It is model-labelled: a language model wrote each answer
to be right or wrong, before any judge saw it. The same command goes on where it stopped.
"""

import argparse
import csv
from pathlib import Path

from pactgraph import PactGraph, PactMessage, evaluate
from pactgraph.evaluation.bootstrap import SHARE, Totals
from pactgraph.evaluation.datasets.qa import QA
from pactgraph.evaluation.item import Dataset, Item
from pactgraph.evaluation.judge import judge_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--judge", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--concurrency", type=int, default=8)
    args = parser.parse_args()
    with Path(__file__).with_name("judge_answers.csv").open(encoding="utf-8", newline="") as file:
        cases = list(csv.DictReader(file))
    questions = list(dict.fromkeys(case["question"] for case in cases))
    by_question = {question: [case for case in cases if case["question"] == question] for question in questions}
    items = tuple(Item(question, question, own[0]["reference"]) for question, own in by_question.items())

    def team(n: int) -> PactGraph:
        """It gives each question's answer number `n`."""
        graph = PactGraph().add_node(
            "answers", lambda state: PactMessage(result=by_question[state["question"]][n]["answer"])
        )
        return graph.add_edge("__start__", "answers")

    judge = judge_model(args.judge, max_tokens=256, timeout=3600)
    teams = {str(n): team(n) for n in range(4)}
    results = evaluate(
        Dataset("known", "F1", items, QA.score),
        teams,
        model=judge,
        judge=judge,
        out=args.out,
        concurrency=args.concurrency,
    )
    graded = [(by_question[row.item][int(row.team)], row) for row in results.rows]
    assert all(row.answer == case["answer"] for case, row in graded)
    for kind in ("all", *dict.fromkeys(case["kind"] for case in cases)):
        own = [(case["verdict"] == "right", row) for case, row in graded if kind in ("all", case["kind"])]
        agreed = [float(row.score == right) for right, row in own]
        by_f1 = sum((row.scores["F1"] >= 0.5) == right for right, row in own)
        low, high = Totals.of(agreed).interval(SHARE)
        print(
            f"{kind}: the judge agrees on {sum(agreed):.0f} of {len(own)} ({low:.0%} to {high:.0%}), and F1 on {by_f1}"
        )
    print(f"Verdicts that could not be read: {sum(not row.finished for row in results.rows)}")
    print(f"The judge took {results.judge_usage.total_tokens / len(graded):.0f} tokens for each answer.")
    for case, row in graded:
        if row.score != (case["verdict"] == "right"):
            print(f"Disagreed on a {case['verdict']} answer: {row.answer!r}. {row.reason!r}")


if __name__ == "__main__":
    main()
