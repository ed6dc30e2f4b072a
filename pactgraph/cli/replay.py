"""`pactgraph replay`: what the proxy's modes would have sent and billed over recorded runs."""

import argparse
import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pactgraph.cli.options import positive
from pactgraph.cli.output import note, one_line
from pactgraph.compaction.cost import CACHE_PRICE, change
from pactgraph.compaction.recordings import EXPECTED, Recording, files_in, read_recordings
from pactgraph.compaction.replay import Tally, replay
from pactgraph.compaction.rewrite import KEEP, RewriteRule
from pactgraph.errors import InputError

_CAVEAT = """\
Sizes are characters, with a cached prefix billed at {price:g} of the price. "names" is the share of the paths and
identifiers in each next action that were still in view.
Replay cannot show whether the agent would still solve its task."""
SUMMARY = "show what the proxy would have saved on recorded runs of a coding agent"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        type=Path,
        nargs="+",
        help="runs of mini-swe-agent, SWE-agent or OpenHands, or OpenAI chat messages; or folders of them",
    )
    add_rule_options(parser)
    parser.add_argument(
        "--cache-price",
        metavar="SHARE",
        type=_share,
        default=CACHE_PRICE,
        help=f"what cached input costs, as a share of the full price; 1 for no cache (default: {CACHE_PRICE})",
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def add_rule_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep", metavar="N", type=positive, default=KEEP, help=f"the latest turns that a fold leaves whole ({KEEP})"
    )
    parser.add_argument(
        "--keep-tool", metavar="NAME", action="append", default=[], help="never cut this tool's results; repeatable"
    )


def execute(args: argparse.Namespace) -> int:
    rules = {"fold": RewriteRule("fold", args.keep, args.keep_tool), "paper": RewriteRule("paper")}
    runs, total = [], Tally()
    for recording in _recordings(args.files):
        tally = replay(recording.messages, rules)
        if not tally.requests:
            note(f"Skipped {recording.name}: it has no reply from a model.")
            continue
        if tally.not_understood:
            note(f"{recording.name}: {tally.not_understood} histories are not valid chats, and count as unchanged.")
        runs.append((recording.name, tally))
        total.add(tally)
    if not runs:
        raise InputError("There is nothing to replay: no file has a run with a reply from a model.")
    price = args.cache_price
    if args.json:
        each = [{"run": name, **tally.to_json(price)} for name, tally in runs]
        print(json.dumps({"version": 1, "cache_price": price, "runs": each, "total": total.to_json(price)}, indent=1))
    else:
        print(f"{_table(runs, total, price)}\n\n{_CAVEAT.format(price=price)}")
    return 0


def _recordings(paths: Sequence[Path]) -> Iterator[Recording]:
    named = {file: path.is_dir() for path in paths for file in (files_in(path) if path.is_dir() else [path])}
    for file, in_folder in named.items():
        if found := read_recordings(file):
            yield from found
        elif in_folder:
            note(f"Skipped {file}: it holds no recorded run.")
        else:
            raise InputError(f"{file} holds no recorded run. {EXPECTED}")


def _table(runs: Sequence[tuple[str, Tally]], total: Tally, price: float) -> str:
    folders = (f"{folder}{os.sep}" for folder in Path(runs[0][0]).parents)
    shared = next((len(folder) for folder in folders if all(name.startswith(folder) for name, _ in runs)), 0)
    rows = [["requests", "sent", "billed", "fold: sent", "billed", "names", "paper: sent", "billed", "names", "run"]]
    for name, tally in [*((name[shared:], tally) for name, tally in runs), ("total", total)]:
        before = tally.before
        row = [f"{tally.requests:,}", f"{before.sent:,}", f"{before.billed(price):,.0f}"]
        for mode, after in tally.after.items():
            names = f"{tally.kept[mode] / tally.needed:.1%}" if tally.needed else "n/a"
            row += change(before.sent, after.sent), change(before.billed(price), after.billed(price)), names
        rows.append([*row, one_line(name)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows)


def _share(text: str) -> float:
    try:
        share = float(text)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")
    return share
