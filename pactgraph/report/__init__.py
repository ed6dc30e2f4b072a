"""Runs as one self-contained HTML page: which edge costs the most, what an agent received, what a protocol saves."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pactgraph.base.files import write_text
from pactgraph.models.prices.parsing import Pricing
from pactgraph.models.prices.price_list import PriceList
from pactgraph.models.prices.rates import Prices
from pactgraph.report.folders import is_results, write_results
from pactgraph.report.page import page
from pactgraph.report.sources import Source, check_output, listed, load
from pactgraph.report.spend import write_spend
from pactgraph.spend.spend import Spend

if TYPE_CHECKING:
    from pactgraph.calibration.diagnosis.diagnosis import Diagnosis
    from pactgraph.evaluation.results import Results

__all__ = ["Prices", "write_report"]


def write_report(
    runs: "Source | Iterable[Source] | Results | Diagnosis | Spend",
    path: str | os.PathLike[str],
    *,
    prices: Pricing | None = None,
    currency: str = "$",
) -> Path:
    """Write the page for one run, or for several side by side, and return its path.

    Args:
        runs: A `Run`, a graph's output or the path of a saved run, or several of them. In place of runs, give what
            `evaluate` or `diagnose` returned, or its folder, or a `Spend`.
        path: The HTML file to write.
        prices: One `Prices` for all models, or a mapping from model names to `Prices`, where `"*"` stands for the
            other models. They take the place of the published prices.
        currency: What `prices` are in. The published prices are used only with dollars.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> from pactgraph import Agent, ScriptedModel, pipeline, write_report
        >>> team = pipeline([Agent("solver")], model=ScriptedModel(["Final Answer: 391"]), protocol="full")
        >>> with TemporaryDirectory() as folder:
        ...     write_report(team.invoke({"question": "What is 17 * 23?"}), f"{folder}/report.html").name
        'report.html'
    """
    if isinstance(runs, Spend):
        write_spend(runs, Path(path))
        return Path(path)
    given: Any = runs
    sources: list[Any] = [given] if is_results(given) else listed(given)
    target = Path(path)
    price_list = PriceList(prices, currency)
    if not write_results(sources, target, price_list):
        check_output(target, [Path(source) for source in sources if isinstance(source, str | os.PathLike)])
        write_text(target, page(load(sources, price_list)))
    return target
