"""`pactgraph report`: saved runs, an eval's results or a diagnosis as one HTML page."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from pactgraph.base.text import counted
from pactgraph.cli.output import note, one_line, print_result
from pactgraph.errors import InputError

if TYPE_CHECKING:
    from pactgraph.report.figures import RunFigures

SUMMARY = "write saved runs, an eval's results or a diagnosis as one HTML page"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        metavar="RUN_OR_RESULTS",
        type=Path,
        nargs="+",
        help="files from `pactgraph run --out`, which are compared, or one folder from `eval` or `diagnose`",
    )
    parser.add_argument("-o", "--out", metavar="FILE.html", type=Path, help="the page to write")
    parser.add_argument(
        "--prices",
        metavar="PRICES",
        action="append",
        help="per million tokens: [MODEL:]input=3,output=15[,cached=0.3][,cache_write=3.75], or a JSON file; "
        "repeatable",
    )
    parser.add_argument("--currency", metavar="SIGN", default="$", help="what the prices are in (default: $)")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON; -o is then optional")


def execute(args: argparse.Namespace) -> int:
    if not (args.out or args.json):
        raise InputError("Name the page to write with -o FILE.html, or ask for the figures with --json.")

    from pactgraph.base.files import write_text
    from pactgraph.report.figures import figures_of, to_json
    from pactgraph.report.folders import results_among, write_results
    from pactgraph.report.page import page
    from pactgraph.report.prices import PriceList, is_file
    from pactgraph.report.sources import check_output, load

    if results := results_among(args.runs, priced=bool(args.prices)):
        if args.out:
            write_results(results, args.out)
            note(f"Wrote {args.out}")
        print_result(results, args.json)
        return 0
    prices = PriceList.parse(args.prices, args.currency) if args.prices else None
    if args.out:
        check_output(args.out, [*args.runs, *(Path(spec) for spec in args.prices or () if is_file(spec))])
    runs = [figures_of(run, label, prices) for label, run in load(args.runs)]
    if args.out:
        write_text(args.out, page(runs))
        note(f"Wrote {args.out}")
    for model in dict.fromkeys(model for figures in runs if figures.bill for model in figures.bill.unpriced):
        note(f"No price for {model!r}. Add --prices '{model or '*'}:input=N,output=N'.")
    print(json.dumps(to_json(runs), indent=1) if args.json else "\n".join(map(_summary, runs)))
    return 0


def _summary(figures: "RunFigures") -> str:
    from pactgraph.report.amounts import cost

    bill, edge = figures.bill, figures.costliest
    spent = f", {cost(bill.total, bill.prices.currency)}" if bill else ""
    totals = f"{figures.label}: {counted(figures.ledger.usage.total_tokens, 'token')}{spent}."
    if edge is None:
        return one_line(f"{totals} No edge was read.")
    read = counted(edge.read_tokens, "token")
    return one_line(f"{totals} Costliest edge: {edge.sender} → {edge.receiver}, {read} read.")
