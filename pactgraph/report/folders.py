"""Tell an eval's results and a diagnosis from runs, and write the page of either."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pactgraph.base.files import write_text
from pactgraph.errors import InputError
from pactgraph.evaluation.folder import INDEX, SUMMARY
from pactgraph.evaluation.results import Results
from pactgraph.report.results import results_page
from pactgraph.report.sources import check_output

if TYPE_CHECKING:
    from pactgraph.calibration.diagnosis.diagnosis import Diagnosis


def is_results(source: object) -> bool:
    """Whether it is what `evaluate` or `diagnose` returns. A report on runs must not wait for the latter's imports."""
    return isinstance(getattr(source, "folder", None), Path)


def results_among(sources: Sequence[object], *, priced: bool) -> "Results | Diagnosis | None":
    """The eval or diagnosis that a report is asked for, or None if it is asked for runs."""
    found = [results for source in sources if (results := _as_results(source) or _as_diagnosis(source))]
    if found and len(sources) > 1:
        raise InputError("An eval's or a diagnosis's results get a page of their own. Give its folder alone.")
    if found and priced:
        raise InputError("Prices apply to runs, not to an eval's results or a diagnosis. Leave them out.")
    return found[0] if found else None


def write_results(results: "Results | Diagnosis", path: Path) -> None:
    if isinstance(results, Results):
        check_output(path, [results.folder / INDEX, results.folder / SUMMARY])
        write_text(path, results_page(results))
    else:
        from pactgraph.report.diagnosis import write_diagnosis

        write_diagnosis(results, path)


def _as_results(source: object) -> Results | None:
    if isinstance(source, str | os.PathLike):
        folder = Path(source).parent if Path(source).name == INDEX else Path(source)
        # A saved run may be called results.json too, but has no folder of runs beside it.
        return Results.load(folder) if (folder / INDEX).is_file() and (folder / "runs").is_dir() else None
    return source if isinstance(source, Results) else None


def _as_diagnosis(source: object) -> "Diagnosis | None":
    if not (is_results(source) or (isinstance(source, str | os.PathLike) and Path(source).is_dir())):
        return None
    from pactgraph.report.diagnosis import as_diagnosis

    return as_diagnosis(source)
