"""The data sets of next steps. A new one is a function from a path to drafts, and a line in `SOURCES`."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from pactgraph.base.text import counted
from pactgraph.calibration.nextstep.sources import bfcl, issues, own, repobench, tau_bench, toolsandbox
from pactgraph.calibration.nextstep.step import Draft, NextStep, interleaved
from pactgraph.errors import InputError
from pactgraph.evaluation.runner import check_counts

SOURCES: dict[str, Callable[[Path], Iterable[Draft]]] = {
    "contextbench": issues.contextbench,
    "swe-bench-lite": issues.swe_bench,
    "repobench": repobench.drafts,
    "toolsandbox": toolsandbox.drafts,
    "tau-bench": tau_bench.drafts,
    "bfcl": bfcl.drafts,
    "steps": own.drafts,
}
CANDIDATES = 8
CONTEXT_CHARS = 4000

logger = logging.getLogger("pactgraph")


def load_steps(
    dataset: str,
    data: str | os.PathLike[str] | None,
    *,
    limit: int | None = None,
    candidates: int | None = None,
    context_chars: int | None = None,
) -> list[NextStep]:
    """Every row is checked, and the first `limit` steps are kept."""
    if dataset not in SOURCES:
        raise InputError(f"There is no next-step data set {dataset!r}. Choose from: {', '.join(SOURCES)}.")
    if data is None:
        raise InputError(f"Name the file of the data set {dataset} with --data FILE.")
    check_counts(limit=limit, candidates=candidates, context_chars=context_chars)
    if candidates == 1:
        raise InputError("A step needs at least 2 candidates.")
    drafts = list(SOURCES[dataset](Path(data)))
    if repeated := [name for name, count in Counter(draft.id for draft in drafts).items() if count > 1]:
        raise InputError(f"The data file {data} has the id {repeated[0]!r:.60} twice. Give each row its own.")
    usable = [draft for draft in drafts if set(draft.distractors) - {draft.artifact}]
    if not usable:
        why = " Wrong candidates come from the other rows, so give more of them." if drafts else ""
        raise InputError(f"The data file {data} has no step with a choice to make.{why}")
    if left_out := len(drafts) - len(usable):
        logger.warning("Left out %s for which the data has no second candidate.", counted(left_out, "step"))
    size = sizes(dataset, candidates, context_chars)
    return [draft.finished(dataset, **size) for draft in interleaved(usable)[:limit]]


def sizes(dataset: str, candidates: int | None, context_chars: int | None) -> dict[str, int | None]:
    """The user's own steps are cut down only on request."""
    if dataset != "steps":
        candidates, context_chars = candidates or CANDIDATES, context_chars or CONTEXT_CHARS
    return {"candidates": candidates, "context_chars": context_chars}
