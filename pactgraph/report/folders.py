"""Tell an eval's results and a diagnosis from runs, and write the page of either."""

import os
from collections.abc import Sequence
from pathlib import Path

from pactgraph.errors import InputError
from pactgraph.evaluation.folder import INDEX
from pactgraph.models.prices.price_list import PriceList


def is_results(source: object) -> bool:
    """Whether it is what `evaluate` or `diagnose` returns."""
    return isinstance(getattr(source, "folder", None), Path)


def write_results(sources: Sequence[object], path: Path | None, prices: PriceList) -> object | None:
    """The eval or diagnosis that `sources` names, with its page written to any `path`. None if they are runs."""
    paths = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
    if not (any(map(is_results, sources)) or any(each.is_dir() or each.name == INDEX for each in paths)):
        return None
    # These load LangGraph, which a report on runs must not wait for.
    from pactgraph.evaluation.results import Results
    from pactgraph.report.diagnosis import as_diagnosis, write_diagnosis
    from pactgraph.report.results import as_results, write_eval

    found = next((each for source in sources if (each := as_results(source) or as_diagnosis(source))), None)
    if found and len(sources) > 1:
        raise InputError("An eval's or a diagnosis's results get a page of their own. Give its folder alone.")
    if isinstance(found, Results) and prices.given:
        found = Results(found.folder, found._index, prices)
    elif found and prices.given:
        raise InputError("Prices apply to runs and to an eval's results, not to a diagnosis. Leave them out.")
    if found and path:
        if isinstance(found, Results):
            write_eval(found, path)
        else:
            write_diagnosis(found, path)
    return found
