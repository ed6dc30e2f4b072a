"""Saved runs as a data set: their questions, with the answers that were given as the references."""

import logging
from collections import Counter
from pathlib import Path

from pactgraph.archive.reading import SavedRuns
from pactgraph.errors import InputError
from pactgraph.evaluation.item import Item
from pactgraph.run import Run

EVAL_TAG = "eval"
"""Tells an eval's runs from users' in a folder where every run is saved."""

_log = logging.getLogger("pactgraph")


def items_in(path: Path) -> list[Item]:
    """Each question once. They are in the order of their ids, which is a fair sample wherever it is cut."""
    from pactgraph.evaluation.fingerprint import digest  # it loads LangGraph, which no other data set needs

    saved, left_out = SavedRuns(path), Counter[str]()
    items: dict[str, Item] = {}
    for _, run in saved:
        if why := _unfit(run):
            left_out[why] += 1
        else:
            item = Item(digest(run.channel.question), run.channel.question, run.answer)
            items.setdefault(item.id, item)
    for skipped in saved.skipped:
        _log.warning("Skipped: %s", skipped.cause)
    told = ", ".join(f"{count:,} {why}" for why, count in left_out.items())
    if not items:
        raise InputError(f"No run in {path} can be asked again. Left out: {told}.")
    if told:
        _log.warning("Runs that are left out: %s.", told)
    return [item for _, item in sorted(items.items())]


def _unfit(run: Run) -> str:
    if EVAL_TAG in run.tags:
        return "from an eval"
    if not run.channel.question:
        return "saved without text"
    if run.stop not in ("answered", "turn_limit") or not run.answer:
        return "with no finished answer"
    asked = run.channel.asked
    follows_up = asked.number or asked.messages[0].state
    return "that follow an earlier exchange" if follows_up else ""
