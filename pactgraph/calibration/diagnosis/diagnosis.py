"""Run a diagnosis, and show it as objects, JSON and text."""

import os
from collections.abc import Iterator, Sequence
from textwrap import fill
from typing import Any

from pactgraph.base.notebook import notebook_html
from pactgraph.base.text import aligned, printable
from pactgraph.calibration.diagnosis import wording
from pactgraph.calibration.diagnosis.figures import CONDITIONS, figures_of
from pactgraph.calibration.nextstep.arms import BUDGET, Model, run_steps
from pactgraph.calibration.nextstep.results import StepResults
from pactgraph.calibration.nextstep.step import cut, one_line
from pactgraph.errors import InputError

FORMAT = "pactgraph.diagnosis"
VERSION = 1

_WIDTH = 110


class Diagnosis:
    """What `diagnose` returns. Print it for a report, or open a saved one with `Diagnosis.load`.

    Attributes:
        folder: Where the calls are saved.
        figures: Everything that `to_json` gives, as attributes.

    Example:
        >>> import json
        >>> from pathlib import Path
        >>> from pactgraph import ScriptedModel, diagnose
        >>> step = {"view": "A test fails.", "context": "It fails in b.py.", "candidates": ["a.py", "b.py"]}
        >>> _ = Path("steps.jsonl").write_text(json.dumps({**step, "artifact": "b.py"}))
        >>> sender, receiver = ScriptedModel("Result: b.py"), ScriptedModel("Result: a.py")
        >>> found = diagnose("steps", data="steps.jsonl", sender=sender, receiver=receiver, out="out", progress=False)
        >>> {stage: each.errors for stage, each in Diagnosis.load("out").figures.stages.items()}
        {'externalization': 0, 'absorption': 1, 'closure': 0}
    """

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
    """Find out whether a sender's messages help a receiver, and where they fail.

    The receiver chooses each next step three times: with no message, with the sender's full context, and with the
    sender's message. Every call is saved, and is not made again. The arguments from `stronger` to `budgets` each cost
    more calls.

    Args:
        dataset: A next-step data set, such as `bfcl`, or `steps` for your own file.
        data: The data set's file.
        sender: The model that sees the context and writes the message.
        receiver: The model that chooses the step.
        stronger: A stronger receiver, which reads the same messages.
        stronger_sender: A second sender, whose messages are compared with the first one's.
        replay: Other receivers that read the same messages.
        recode: Also try each message with its fields and actions renamed.
        budgets: Other sizes of message to try, in tokens.
        message_budget: The most tokens of a message that the receiver reads.
        candidates: The most candidates that a step offers. The default is 8, and no limit for your own steps.
        context_chars: The most characters in a sender's context. The default is 4,000, and no limit for your own steps.
        limit: Run only this many steps.
        out: The folder for the calls. The default is one under `step-results`, named after the settings.
        concurrency: How many runs are made at once. The default is four for each server.
        progress: Whether to show a progress bar on standard error.
        ray: The address of a Ray cluster to make the runs on.

    Returns:
        The accuracy in each condition, and the stage at which each error arose.

    Example:
        >>> import json
        >>> from pathlib import Path
        >>> from pactgraph import ScriptedModel, diagnose
        >>> step = {"view": "A test fails.", "context": "It fails in b.py.", "candidates": ["a.py", "b.py"]}
        >>> _ = Path("steps.jsonl").write_text(json.dumps({**step, "artifact": "b.py"}))
        >>> sender, receiver = ScriptedModel("Result: b.py"), ScriptedModel("Result: a.py")
        >>> found = diagnose("steps", data="steps.jsonl", sender=sender, receiver=receiver, out="out", progress=False)
        >>> found.figures.messages.accuracy, found.figures.accuracy
        (1.0, {'none': 0.0, 'full': 0.0, 'message': 0.0})
    """
    results = run_steps(
        dataset,
        data=data,
        sender=sender,
        receiver=receiver,
        stronger=stronger,
        actions=("skip", "raw", "compress", "escalate"),
        recode=recode,
        replay=[replay] if isinstance(replay, Model) else replay,
        stronger_sender=stronger_sender,
        budgets=budgets,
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
