"""`pactgraph report`: saved runs, an eval's results or a diagnosis as one HTML page."""

import argparse
import json
from pathlib import Path

from pactgraph.base.files import write_text
from pactgraph.cli.options import add_price_options, chosen_prices
from pactgraph.cli.output import note, one_line, print_result
from pactgraph.errors import InputError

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
    add_price_options(parser, currency=True)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON; -o is then optional")


def execute(args: argparse.Namespace) -> int:
    if not (args.out or args.json):
        raise InputError("Name the page to write with -o FILE.html, or ask for the figures with --json.")

    from pactgraph.models.prices.parsing import is_file
    from pactgraph.models.prices.price_list import PriceList
    from pactgraph.report.figures import to_json
    from pactgraph.report.folders import write_results
    from pactgraph.report.page import page
    from pactgraph.report.sources import check_output, load

    prices = PriceList(chosen_prices(args), args.currency)
    if results := write_results(args.runs, args.out, prices):
        if args.out:
            note(f"Wrote {args.out}")
        print_result(results, args.json)
        return 0
    if args.out:
        check_output(args.out, [*args.runs, *(Path(spec) for spec in args.prices or () if is_file(spec))])
    runs = load(args.runs, prices)
    if args.out:
        write_text(args.out, page(runs))
        note(f"Wrote {args.out}")
    for model in dict.fromkeys(model for figures in runs if figures.bill for model in figures.bill.unpriced):
        note(f"No price for {model!r}. Add --prices '{model or '*'}:input=N,output=N'.")
    print(json.dumps(to_json(runs), indent=1) if args.json else "\n".join(one_line(each.summary()) for each in runs))
    return 0
