"""`pactgraph eval`: compare teams on a data set."""

import argparse
import sys
from pathlib import Path
from typing import Any

from pactgraph.base.text import printable
from pactgraph.cli.options import (
    add_model_options,
    add_price_options,
    chosen_prices,
    chosen_servers,
    given_options,
    positive,
)
from pactgraph.cli.output import note_saved, print_result, resumable
from pactgraph.errors import InputError

SUMMARY = "compare teams' scores, tokens and costs on a data set"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dataset",
        metavar="DATASET",
        nargs="?",
        help="hotpotqa, 2wiki, aime24, aime25, gpqa, openbookqa, qa for your own file, "
        "runs for a folder of saved runs; or the folder of an earlier eval, to score it again",
    )
    parser.add_argument("--data", metavar="FILE", type=Path, help="the data set's file, or the folder of runs")
    parser.add_argument(
        "--doc", metavar="FILE_OR_FOLDER", type=Path, action="append", help="documents for every item; repeatable"
    )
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
    add_price_options(parser)
    group = parser.add_argument_group("scoring")
    group.add_argument("--judge", metavar="SPEC", help="a model that grades each answer against its reference")
    group.add_argument("--rubric", metavar="TEXT_OR_FILE", help="what the judge requires of an answer instead")
    group.add_argument(
        "--scorer", metavar="FILE.py:NAME", action="append", help="your function of (answer, item); repeatable"
    )
    group.add_argument("--rescore", action="store_true", help="score the saved answers again, even if nothing changed")
    add_model_options(parser, many_servers=True)


def execute(args: argparse.Namespace) -> int:
    from pactgraph.evaluation.datasets import DATASETS, NAMES
    from pactgraph.evaluation.evaluate import evaluate
    from pactgraph.evaluation.paper.study import Study
    from pactgraph.evaluation.results import Results
    from pactgraph.evaluation.team_spec import TeamSpec

    if args.dataset is None and args.paper in DATASETS:  # as in `eval --paper hotpotqa`
        args.dataset, args.paper = args.paper, "main"
    if args.dataset is None:
        raise InputError(f"Name a data set: {', '.join(NAMES)}.")
    earlier = args.dataset not in NAMES and Path(args.dataset).is_dir()
    # For earlier results, --base-url is the judge's alone.
    specs, models = args.team, [] if earlier and not args.model else chosen_servers(args)
    study = None if args.paper is None else Study.of(args.paper, args.dataset)
    for spec in specs if specs and models and args.model is None else ():
        if TeamSpec.of(spec, spec, study).has_model:
            raise InputError(f"{spec} sets its own model. To change the model's settings, give --model as well.")
    settings = given_options(args, ("data", "limit", "seeds", "concurrency", "out", "ray"))
    settings |= {"prices": chosen_prices(args), "documents": args.doc or (), **_scoring(args)}
    dataset = Results.load(args.dataset) if earlier else args.dataset
    with resumable("runs"):
        results = evaluate(dataset, specs, model=models or None, paper=args.paper or False, **settings)
    print_result(results, args.json)
    failures = [row for row in results.rows if not row.finished]
    if failures and args.json:
        print(printable(f"Runs that failed: {len(failures):,}. The first: {failures[0].error}"), file=sys.stderr)
    note_saved(results.folder, "the plot and transcripts")
    return 0 if all(team.n for team in results.teams) else 1


def _scoring(args: argparse.Namespace) -> dict[str, Any]:
    from pactgraph.evaluation.judge import judge_model
    from pactgraph.templates.loading import load_object

    if (judge := args.judge) is not None:
        # The teams' sampling and cap are not the judge's.
        same_server = args.base_url and judge.startswith(("openai:", "vllm:"))
        judge = judge_model(judge, base_url=args.base_url[0] if same_server else None, timeout=args.timeout)
    scorers = {reference.rpartition(":")[2]: load_object(reference) for reference in args.scorer or ()}
    if len(scorers) < len(args.scorer or ()):
        raise InputError("Two scorers have the same name. Give each function its own.")
    return {"judge": judge, "rubric": args.rubric, "scorers": scorers or None, "rescore": args.rescore}
