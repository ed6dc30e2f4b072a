"""Find the saved runs in files and folders, and say which files are not."""

import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from math import isfinite
from pathlib import Path

from pactgraph.archive.saving import saved_itself
from pactgraph.base.text import well_formed
from pactgraph.document import Skipped
from pactgraph.errors import InputError
from pactgraph.formats import is_saved_run
from pactgraph.ledger import Charge
from pactgraph.run import Run

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_YEARS = range(1971, 9999)
"""Those whose times every system can put in any zone."""


class SavedRuns:
    """Iterating opens one run at a time, so a folder may be of any size. `skipped` fills up as that goes on."""

    def __init__(self, paths: Paths) -> None:
        self.paths = [Path(each) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        self.skipped: list[Skipped] = []
        if missing := next((path for path in self.paths if not path.exists()), None):
            raise InputError(f"There is no file or folder {missing}. Check the path.")

    def __iter__(self) -> Iterator[tuple[Path, Run]]:
        """Each run has a `time`: if none was recorded, its file's. Those that saved themselves come first."""
        opened = False
        for path in sorted(self._files(), key=saved_itself, reverse=True):
            try:
                run = _opened(path)
            except (InputError, OSError) as error:
                self._skip(path, error)
            else:
                opened = True
                yield path, run
        if not opened:
            first = f" {self.skipped[0].cause}" if self.skipped else " To save them, set $PACTGRAPH_SAVE_RUNS."
            raise InputError(f"Found no saved run in {', '.join(map(str, self.paths)) or 'an empty list'}.{first}")

    def _files(self) -> Iterator[Path]:
        """Each once, however many of the paths lead to it."""
        seen: set[str] = set()
        for given in self.paths:
            for path in self._walk(given) if given.is_dir() else [given]:
                if (real := os.path.realpath(path)) not in seen:
                    seen.add(real)
                    yield path

    def _walk(self, folder: Path) -> Iterator[Path]:
        # Hidden files include the drafts of runs that are being saved.
        for parent, folders, files in os.walk(folder, onerror=lambda error: self._skip(Path(error.filename), error)):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))

    def _skip(self, path: Path, error: Exception) -> None:
        cause = f"Cannot read {path}: {error.strerror}." if isinstance(error, OSError) else str(error)
        self.skipped.append(Skipped(file=well_formed(str(path)), cause=well_formed(cause)))


def _opened(path: Path) -> Run:
    if not path.is_file() or not (path.suffix.lower() == ".json" or is_saved_run(path)):
        raise InputError(f"{path} is not a saved run.")
    run = Run.load(path)
    if not all(_adds_up(charge) for turn in run.channel.turns for charge in turn.charges):
        raise InputError(f"The saved run {path} is damaged: its tokens do not add up.")
    if run.time and run.time.year not in _YEARS:
        raise InputError(f"The saved run {path} is damaged: its time is in the year {run.time.year}.")
    return run if run.time else run.model_copy(update={"time": datetime.fromtimestamp(path.stat().st_mtime, UTC)})


def _adds_up(charge: Charge) -> bool:
    usage, parts = charge.usage, [tokens for _, _, tokens, _ in charge.inputs()]
    counts = (*parts, usage.calls, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens)
    cost = usage.bill.priced if usage.bill else 0
    return (
        sum(parts) == usage.input_tokens and min(counts) >= 0 and max(counts) < 2**53 and isfinite(cost) and cost >= 0
    )
