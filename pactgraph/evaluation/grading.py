"""Score saved answers with a judge or the user's scorers. It is a step of its own, so no answer is made twice."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

from pactgraph.base import effects
from pactgraph.base.text import describe
from pactgraph.errors import InputError
from pactgraph.evaluation.faults import Fault, fault_of
from pactgraph.evaluation.fingerprint import code_digest
from pactgraph.evaluation.folder import OWN, EvalIndex, RunKey
from pactgraph.evaluation.item import AnswerScorer, Item
from pactgraph.evaluation.job import as_asked
from pactgraph.evaluation.judge import Judge
from pactgraph.evaluation.row import Grade, Row
from pactgraph.evaluation.runner import JOBS_PER_SERVER, Attempt, Runner, complete
from pactgraph.evaluation.store import folder_name
from pactgraph.ledger import Usage
from pactgraph.models.engine import Engine

Scorer = Callable[[str, Item], float | Awaitable[float]]
"""From an answer and its item, a number from 0 to 1."""
Scorers = Scorer | Iterable[Scorer] | Mapping[str, Scorer]
Graders = Mapping[str, Scorer | Judge | None]
"""By name, the main one first. None stands for the score that each run was saved with."""

JUDGE = "judge"


def named(scorers: Scorers | None) -> dict[str, Scorer]:
    listed = [] if scorers is None else [scorers] if callable(scorers) or not isinstance(scorers, Iterable) else scorers
    pairs = listed.items() if isinstance(listed, Mapping) else [(_name(each), each) for each in listed]
    if not all(callable(scorer) for _, scorer in pairs):
        raise InputError("A scorer is a function of (answer, item) that returns a number from 0 to 1.")
    if len(found := {str(name): scorer for name, scorer in pairs}) < len(pairs):
        raise InputError('Two scorers have the same name. Name them, as in scorers={"polite": one, "short": other}.')
    return found


def _name(scorer: Any) -> str:
    return str(getattr(scorer, "__name__", type(scorer).__name__)).strip("<>")


def is_built_in(scorer: Any) -> bool:
    """Such a scorer is quick, and changes only with a release. So it scores each run as that ends."""
    if isinstance(scorer, AnswerScorer | partial):
        return is_built_in(scorer.compare if isinstance(scorer, AnswerScorer) else scorer.func)
    return inspect.isfunction(scorer) and scorer.__module__.startswith("pactgraph.")


def keys_of(graders: Graders) -> dict[str, str]:
    """For the folder's index: where each one's grades are kept."""
    return {
        name: OWN if each is None else folder_name(name, each.key if isinstance(each, Judge) else code_digest(each))
        for name, each in graders.items()
    }


async def score_with(scorer: Scorer, answer: str, item: Item) -> float:
    """In a thread, as a scorer may call a model or run tests."""
    found: Any = scorer(answer, item) if is_built_in(scorer) else await asyncio.to_thread(scorer, answer, item)
    found = await found if inspect.isawaitable(found) else found
    if not isinstance(found, Real) or not 0 <= float(found) <= 1:
        raise InputError(f"score must return a number from 0 to 1, not {found!r:.60}.")
    return float(found)


def score_all(scorer: Scorer, answers: Sequence[tuple[str, Item]], at_once: int | None) -> list[float]:
    scores, queue = [0.0] * len(answers), iter(enumerate(answers))

    async def work() -> None:
        for n, (answer, item) in queue:
            scores[n] = await score_with(scorer, answer, item)

    complete([work] * (at_once or JOBS_PER_SERVER))
    return scores


@dataclass(frozen=True)
class GradeJob:
    grader: Scorer | Judge
    name: str
    answer: str
    item: Item
    earlier: Usage
    """What an attempt that failed has cost."""

    async def __call__(self, _: Any) -> Attempt[Grade]:
        score, reason, error, spent = None, "", "", [self.earlier]
        fault: Fault | None = None
        try:
            if not isinstance(self.grader, Judge):
                score = await score_with(self.grader, self.answer, self.item)
            elif not self.answer.strip():
                score, reason = 0.0, "There is no answer."
            else:
                score, reason = await effects.arun(
                    self.grader.grade(as_asked(self.item), self.item.answer, self.answer, spent)
                )
            if score is None:
                error, fault = f"The judge gave no verdict that can be read: {reason!r:.200}", "item"
        except Exception as failure:
            error, fault = f"Scoring with {self.name} failed. {describe(failure)}", fault_of(failure)
        model = self.grader.client.name if isinstance(self.grader, Judge) else ""
        return Attempt(Grade(score=score, reason=reason, error=error, model=model, usage=sum(spent, Usage())), fault)


def grade(
    folder: Path, index: EvalIndex, graders: Graders, items: Mapping[str, Item], runner: Runner, *, again: bool
) -> None:
    """Make the grades that are missing or failed, or with `again` all of them."""
    rows: dict[RunKey, Row] = {key: row for key, row in index.records(folder).items() if row.answered}
    jobs, finished, failed = {}, set[Path](), set[Path]()
    for name, grader in graders.items():
        for key, row in rows.items() if grader else ():
            assert grader
            file, saved = index.grade_file(name, key), None if again else index.grade(folder, name, key)
            jobs[file] = GradeJob(grader, name, row.answer, items[row.item], saved.usage if saved else Usage())
            if saved:
                (failed if saved.score is None else finished).add(file)

    def prepare(_: Any) -> None:
        for grader in graders.values():
            if isinstance(grader, Judge) and isinstance(grader.model, Engine):
                grader.model.prepare()

    if jobs:
        here = Runner(concurrency=runner.concurrency, progress=runner.progress)
        here.run(
            folder, jobs, finished=finished, failed=failed, prepare=prepare, kept="The answers and the scores so far"
        )
