"""Runs as one self-contained HTML page: which edge costs the most, what an agent received, what a protocol saves."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pactgraph.base.files import write_text
from pactgraph.report.folders import is_results, write_results
from pactgraph.report.page import page
from pactgraph.report.prices import PriceList, Prices, Pricing
from pactgraph.report.sources import Source, check_output, listed, load

if TYPE_CHECKING:
    from pactgraph.calibration.diagnosis.diagnosis import Diagnosis
    from pactgraph.evaluation.results import Results

__all__ = ["Prices", "write_report"]


def write_report(
    runs: "Source | Iterable[Source] | Results | Diagnosis",
    path: str | os.PathLike[str],
    *,
    prices: Pricing | None = None,
    currency: str = "$",
) -> Path:
    """Write the page for one run, or for several side by side, and return its path.

    Args:
        runs: A `Run`, a graph's output or the path of a saved run, or several of them. In place of runs, give what
            `evaluate` or `diagnose` returned, or its folder.
        path: The HTML file to write.
        prices: One `Prices` for all models, or a mapping from model names to `Prices`, where `"*"` stands for the
            other models. Without it the page shows tokens only.
        currency: The sign to show with amounts.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> from pactgraph import Agent, ScriptedModel, pipeline, write_report
        >>> team = pipeline([Agent("solver")], model=ScriptedModel(["Final Answer: 391"]), protocol="full")
        >>> with TemporaryDirectory() as folder:
        ...     write_report(team.invoke({"question": "What is 17 * 23?"}), f"{folder}/report.html").name
        'report.html'
    """
    given: Any = runs
    sources: list[Any] = [given] if is_results(given) else listed(given)
    target = Path(path)
    if not write_results(sources, target, priced=prices is not None):
        price_list = None if prices is None else PriceList(prices, currency)
        check_output(target, [Path(source) for source in sources if isinstance(source, str | os.PathLike)])
        write_text(target, page(load(sources, price_list)))
    return target
