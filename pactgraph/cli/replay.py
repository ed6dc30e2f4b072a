"""`pactgraph replay`: what the proxy's modes would have sent and cost over recorded runs."""

import argparse
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pactgraph.base.amounts import money
from pactgraph.cli.options import add_price_options, chosen_prices, positive
from pactgraph.cli.output import note, one_line
from pactgraph.errors import InputError

if TYPE_CHECKING:
    from pactgraph.compaction.cache import CachePrices
    from pactgraph.compaction.recordings import Recording
    from pactgraph.compaction.replay import Tally

_CAVEAT = """\
Sizes are characters, billed with {cache}.
"names" is the share of the paths and identifiers in each next action that were still in view.
Replay cannot show whether the agent would still solve its task."""
_WORTH_IT = 0.05
"""A smaller saving is less than one more call to read something again could cost."""
_KEEP = 2
SUMMARY = "show what the proxy would have saved on recorded runs of a coding agent"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        type=Path,
        nargs="+",
        help="runs of mini-swe-agent, SWE-agent or OpenHands, or histories of any of the three APIs; or folders",
    )
    parser.add_argument(
        "--model", metavar="NAME", help="the model whose prices and cache apply, such as claude-sonnet-5"
    )
    add_rule_options(parser)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def add_rule_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep", metavar="N", type=positive, default=_KEEP, help=f"the latest turns that a fold leaves whole ({_KEEP})"
    )
    parser.add_argument(
        "--keep-tool", metavar="NAME", action="append", default=[], help="never cut this tool's results; repeatable"
    )
    parser.add_argument(
        "--cache-price",
        metavar="SHARE",
        type=_between(0, 1),
        help="what cached input costs, as a share of the full price; 1 for no cache (default: the model's, else 0.1)",
    )
    parser.add_argument(
        "--cache-write-price",
        metavar="MULTIPLE",
        type=_between(1, 10),
        help="what a write to the cache costs, such as 1.25; above 1 it is written at marks (default: the model's)",
    )
    add_price_options(parser)


def chosen_cache_prices(args: argparse.Namespace) -> "CachePrices":
    from pactgraph.compaction.cache import CachePrices
    from pactgraph.models.prices.price_list import PriceList

    return CachePrices(args.cache_price, args.cache_write_price, PriceList(chosen_prices(args)))


def execute(args: argparse.Namespace) -> int:
    from pactgraph.compaction.replay import Tally, replay
    from pactgraph.compaction.rewrite import RewriteRule
    from pactgraph.models.prices.table import HostedModel, Terms
    from pactgraph.models.thinking import binds_thinking

    # A model string, as other commands take it, names the same model.
    provider, name = re.fullmatch(r"(?s)(?:([a-z_]+):)?([^@]*).*", args.model or "").groups("")  # type: ignore[union-attr]
    model, prices = HostedModel(name, provider), chosen_cache_prices(args)
    if name and not prices.price_list.prices_for(model, Terms()):
        raise InputError(f"No price is known for the model {name!r}. Give --prices input=N,output=N,cached=N.")
    cache = prices.cache_of(model)
    rules = {
        "fold": RewriteRule("fold", args.keep, args.keep_tool, cache, binds_thinking(name)),
        "paper": RewriteRule("paper", cache=cache),
    }
    runs, total = [], Tally()
    for recording in _recordings(args.files):
        tally = replay(
            recording.transcript, rules, cache, lambda tokens: prices.price_list.prices_for(model, Terms(tokens))
        )
        if not tally.requests:
            note(f"Skipped {recording.name}: it has no reply from a model.")
            continue
        if tally.not_understood:
            note(f"{recording.name}: {tally.not_understood} histories are not valid chats, and count as unchanged.")
        runs.append((recording.name, tally))
        total.add(tally)
    if not runs:
        raise InputError("There is nothing to replay: no file has a run with a reply from a model.")
    if args.json:
        told = {"model": name or None, "cache_price": cache.read, "cache_write_price": cache.write}
        each = [{"run": run, **tally.to_json()} for run, tally in runs]
        figures = {"pays": _saving(total) >= _WORTH_IT, "runs": each, "total": total.to_json()}
        print(json.dumps({"version": 1, **told, **figures}, indent=1))
    else:
        print(f"{_table(runs, total)}\n\n{_CAVEAT.format(cache=cache)}\n\n{one_line(_verdict(name, runs, total))}")
    return 0


def _recordings(paths: Sequence[Path]) -> "Iterator[Recording]":
    from pactgraph.compaction.recordings import EXPECTED, files_in, read_recordings

    named = {file: path.is_dir() for path in paths for file in (files_in(path) if path.is_dir() else [path])}
    for file, in_folder in named.items():
        if found := read_recordings(file):
            yield from found
        elif in_folder:
            note(f"Skipped {file}: it holds no recorded run.")
        else:
            raise InputError(f"{file} holds no recorded run. {EXPECTED}")


def _table(runs: "Sequence[tuple[str, Tally]]", total: "Tally") -> str:
    from pactgraph.compaction.cost import change

    folders = (f"{folder}{os.sep}" for folder in Path(runs[0][0]).parents)
    shared = next((len(folder) for folder in folders if all(name.startswith(folder) for name, _ in runs)), 0)
    bill = "billed" if total.outcomes["before"].cost is None else "cost"
    rows = [["requests", "sent", bill, "fold: sent", bill, "names", "paper: sent", bill, "names", "run"]]
    for name, tally in [*((name[shared:], tally) for name, tally in runs), ("total", total)]:
        before, *others = tally.outcomes.values()
        billed = f"{before.size.billed:,.0f}" if before.cost is None else money(before.cost, "$")
        row = [f"{tally.requests:,}", f"{before.size.sent:,}", billed]
        for after in others:
            names = f"{after.names / before.names:.1%}" if before.names else "n/a"
            paid = change(before.cost or before.size.billed, after.cost or after.size.billed)
            row += change(before.size.sent, after.size.sent), paid, names
        rows.append([*row, one_line(name)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows)


def _saving(tally: "Tally") -> float:
    """As a share of the bill for input."""
    before, after = (tally.outcomes[mode].cost or tally.outcomes[mode].size.billed for mode in ("before", "fold"))
    return 1 - after / before if before else 0


def _verdict(model: str, runs: "Sequence[tuple[str, Tally]]", total: "Tally") -> str:
    saving, before, after = _saving(total), total.outcomes["before"].cost, total.outcomes["fold"].cost
    effect = f"{'lower' if saving >= 0 else 'raise'} the bill for input by {abs(saving):.1%}"
    if before is not None and after is not None:
        effect += f", from {money(before, '$')} to {money(after, '$')} at four characters a token"
    worse = sum(_saving(tally) < 0 for _, tally in runs)
    return (
        f"The proxy would {'pay' if saving >= _WORTH_IT else 'not pay'}{f' on {model}' if model else ''}: it would "
        f"{effect}.{f' {worse} of {len(runs)} runs would cost more.' if worse and len(runs) > 1 else ''}"
    )


def _between(least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least} to {most}")
        return value

    return number
