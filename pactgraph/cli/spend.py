"""`pactgraph spend`: what saved runs cost, and why."""

import argparse
from pathlib import Path

from pactgraph.cli.options import add_price_options, chosen_prices
from pactgraph.cli.output import note, print_result

SUMMARY = "add up what saved runs cost, by day, team, tag, model, agent and source"
_NAMED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", metavar="RUNS_OR_FOLDERS", type=Path, nargs="+", help="from $PACTGRAPH_SAVE_RUNS or `run --out`"
    )
    parser.add_argument("--since", metavar="DATE", help="the first day, such as 2026-12-21, yesterday or 7d")
    parser.add_argument("--until", metavar="DATE", help="the last day")
    parser.add_argument("-o", "--out", metavar="FILE.html", type=Path, help="also write a page with charts")
    add_price_options(parser, currency=True)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def execute(args: argparse.Namespace) -> int:
    from pactgraph.models.prices.parsing import is_file
    from pactgraph.report.sources import check_output
    from pactgraph.report.spend import write_spend
    from pactgraph.spend.spend import Spend

    if args.out:
        check_output(args.out, [*args.runs, *(Path(spec) for spec in args.prices or () if is_file(spec))])
    spend = Spend(args.runs, since=args.since, until=args.until, prices=chosen_prices(args), currency=args.currency)
    for skipped in spend.skipped[:_NAMED]:
        note(f"Skipped: {skipped.cause}")
    if len(spend.skipped) > _NAMED:
        note(f"Skipped {len(spend.skipped) - _NAMED:,} more, which --json lists.")
    if args.out:
        write_spend(spend, args.out)
        note(f"Wrote {args.out}")
    print_result(spend, args.json)
    return 0
