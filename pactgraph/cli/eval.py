"""`pactgraph eval`: compare teams on a data set."""

import argparse
import sys
from pathlib import Path

from pactgraph.base.text import printable
from pactgraph.cli.options import add_model_options, chosen_servers, given_options, positive
from pactgraph.cli.output import note_saved, print_result, resumable
from pactgraph.errors import InputError

SUMMARY = "compare teams' scores and tokens on a data set"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dataset",
        metavar="DATASET",
        nargs="?",
        help="hotpotqa, 2wiki, aime24, aime25, gpqa, openbookqa, or qa for your own file",
    )
    parser.add_argument("--data", metavar="FILE", type=Path, help="the data set's file")
    parser.add_argument(
        "--team",
        metavar="T",
        action="append",
        help="pact, textmas, coa, debate, solo, solo-half or file.py:name, then any settings, as in "
        "textmas,early_stop=false; repeatable, and each is compared with the first "
        "(default: pact, or the paper's teams)",
    )
    parser.add_argument("--limit", metavar="N", type=positive, help="use only N items")
    parser.add_argument("--seeds", metavar="N", type=positive, help="runs of each item (default: 1, or the paper's)")
    parser.add_argument("--concurrency", metavar="N", type=positive, help="runs at once (default: 4 for each server)")
    parser.add_argument(
        "--out", metavar="DIR", type=Path, help="where to save and resume (default: a folder in eval-results/)"
    )
    parser.add_argument(
        "--paper",
        metavar="STUDY",
        nargs="?",
        const="main",
        help="take the PACT paper's settings, and print its figures too: main (the default), strategies or fields",
    )
    parser.add_argument("--ray", metavar="ADDRESS", help="do the runs on a Ray cluster: HOST:PORT, ray://HOST or auto")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    add_model_options(parser, many_servers=True)


def execute(args: argparse.Namespace) -> int:
    from pactgraph.evaluation.datasets import DATASETS
    from pactgraph.evaluation.evaluate import evaluate
    from pactgraph.evaluation.paper.study import Study
    from pactgraph.evaluation.team_spec import TeamSpec

    if args.dataset is None and args.paper in DATASETS:  # as in `eval --paper hotpotqa`
        args.dataset, args.paper = args.paper, "main"
    if args.dataset is None:
        raise InputError(f"Name a data set: {', '.join(DATASETS)}.")
    specs, models = args.team, chosen_servers(args)
    study = None if args.paper is None else Study.of(args.paper, args.dataset)
    for spec in specs if specs and models and args.model is None else ():
        if TeamSpec.of(spec, spec, study).has_model:
            raise InputError(f"{spec} sets its own model. To change the model's settings, give --model as well.")
    settings = given_options(args, ("data", "limit", "seeds", "concurrency", "out", "ray"))
    with resumable("runs"):
        results = evaluate(args.dataset, specs, model=models or None, paper=args.paper or False, **settings)
    print_result(results, args.json)
    failures = [row for row in results.rows if not row.finished]
    if failures and args.json:
        print(printable(f"Runs that failed: {len(failures):,}. The first: {failures[0].error}"), file=sys.stderr)
    note_saved(results.folder, "the plot and transcripts")
    return 0 if all(team.n for team in results.teams) else 1
