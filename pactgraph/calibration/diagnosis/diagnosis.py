"""Run a diagnosis, and show it as objects, JSON and text."""

import os
from collections.abc import Iterator, Sequence
from textwrap import fill
from typing import Any

from pactgraph.base.notebook import notebook_html
from pactgraph.base.text import printable
from pactgraph.calibration.diagnosis import wording
from pactgraph.calibration.diagnosis.figures import CONDITIONS, figures_of
from pactgraph.calibration.nextstep.arms import BUDGET, Model, Probes, run_steps
from pactgraph.calibration.nextstep.results import StepResults
from pactgraph.calibration.nextstep.step import cut, one_line
from pactgraph.errors import InputError
from pactgraph.evaluation.results import aligned

FORMAT = "pactgraph.diagnosis"
VERSION = 1

_WIDTH = 110


class Diagnosis:
    """`figures` has everything that `to_json` gives, as attributes."""

    def __init__(self, results: StepResults) -> None:
        if missing := [action for action in CONDITIONS.values() if action not in results.index.arms]:
            raise InputError(f"The steps in {results.folder} were not run under {missing[0]}. Run diagnose on them.")
        self.folder, self.figures = results.folder, figures_of(results)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Diagnosis":
        """Open a folder of steps, finished or not. No model is called."""
        return cls(StepResults.load(folder))

    def to_json(self) -> dict[str, Any]:
        head = {"format": FORMAT, "version": VERSION, "folder": str(self.folder)}
        return head | self.figures.model_dump(mode="json")

    def __str__(self) -> str:
        usage = self.figures.usage
        blocks = [
            f"{wording.title(self.figures)}.",
            *("\n".join(_lines(section)) for section in wording.sections(self.figures)),
            *(fill(f"Warning: {caution}", _WIDTH) for caution in wording.cautions(self.figures)),
            f"These steps have cost {usage.total_tokens:,} tokens in {usage.calls:,} calls.",
        ]
        return printable("\n\n".join(blocks))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return notebook_html("diagnosis:diagnosis_html", self)


def diagnose(
    dataset: str,
    *,
    data: str | os.PathLike[str] | None = None,
    sender: Model | None = None,
    receiver: Model | None = None,
    stronger: Model | None = None,
    stronger_sender: Model | None = None,
    replay: Model | Sequence[Model] = (),
    recode: bool = False,
    budgets: Sequence[int] = (),
    message_budget: int = BUDGET,
    candidates: int | None = None,
    context_chars: int | None = None,
    limit: int | None = None,
    concurrency: int | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    ray: str | None = None,
) -> Diagnosis:
    """Have the receiver choose each next step with no message, with the full context, and with the sender's message.

    The rest costs more calls, and runs only if asked for: `stronger` and each of `replay` read the same messages,
    `stronger_sender` writes others, `recode` renames their fields and actions, and `budgets` are other sizes to try.
    Every call is saved under `out`, and is not made again.
    """
    readers = [replay] if isinstance(replay, Model) else list(replay)
    results = run_steps(
        dataset,
        data=data,
        sender=sender,
        receiver=receiver,
        stronger=stronger,
        actions=("skip", "raw", "compress", "escalate"),
        probes=Probes(recode, readers, stronger_sender, budgets),
        message_budget=message_budget,
        candidates=candidates,
        context_chars=context_chars,
        limit=limit,
        concurrency=concurrency,
        out=out,
        progress=progress,
        ray=ray,
    )
    return Diagnosis(results)


def _lines(section: wording.Section) -> Iterator[str]:
    yield section.title
    if section.table:
        rows = [[one_line(cell) for cell in row] for row in section.table]
        yield from (f"  {line}".rstrip() for line in aligned(rows).split("\n"))
    yield from (fill(line, _WIDTH, initial_indent="  ", subsequent_indent="  ") for line in section.lines)
    for each in section.examples[:1]:
        told = {"Example": each.step, "Gold": f"{each.action} {each.artifact}", "Message": each.message}
        for label, text in (told | {"Reply": each.reply}).items():
            yield cut(f"    {label + ':':<9}{' | '.join(text.splitlines()) or '(empty)'}", _WIDTH)
