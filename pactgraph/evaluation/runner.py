"""The resumable runner: it does many jobs at once, here or on Ray, and saves each one's file as it ends.

Evals, calibration and diagnosis all use it. Nothing here knows what a job does or what its file holds.
"""

import asyncio
import logging
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, suppress
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from pactgraph.agent import check_positive
from pactgraph.base.text import redacted
from pactgraph.errors import InputError, PactError
from pactgraph.evaluation.faults import Fault, Stopped
from pactgraph.evaluation.progress import Progress
from pactgraph.evaluation.store import save
from pactgraph.models.engine import Engine

logger = logging.getLogger("pactgraph")

JOBS_PER_SERVER = 4
_FAILURES_IN_A_ROW = 8
_CANCEL_SECONDS = 2


class Savable(Protocol):
    @property
    def error(self) -> str: ...

    def stored(self, error: str) -> dict[str, Any]:
        """The content of its file, with `error` in place of its own."""


R = TypeVar("R", bound=Savable)


@dataclass(frozen=True)
class Attempt(Generic[R]):
    """What a job returns, also when it failed."""

    record: R
    fault: Fault | None = None

    @property
    def error(self) -> str:
        # Redacted where it is read: a worker on another machine cannot know which secrets this one holds.
        return redacted(self.record.error)


Job = Callable[[Any], Awaitable[Attempt[R]]]
"""It is given the entry of `Runner.models` chosen for it. For Ray, it and its attempt must pickle."""
_Do = Callable[[Job[Any], int], Awaitable[Attempt[Any]]]


def check_counts(**counts: int | None) -> None:
    """Each is a whole number of at least 1, or was not given."""
    for name, count in counts.items():
        if count is not None:
            check_positive(name, count)


def prepare_models(models: Iterable[Any], prompts: str, expected: str) -> None:
    """Called wherever jobs are done, which may be another machine, with that machine's version of the `prompts`."""
    if prompts != expected:
        raise InputError("Its pactgraph writes other prompts than the one that began the work. Install the same one.")
    for model in models:
        if isinstance(model, Engine):
            model.prepare()


@dataclass(frozen=True)
class Runner:
    """Where jobs are done."""

    models: Sequence[Any] = (None,)
    """The same model on each of its servers, or one mapping of all the models that a job needs."""
    concurrency: int | None = None
    progress: bool = True
    ray: str | None = None
    """The address of a Ray cluster. Without one, jobs are done in this process."""

    def run(
        self,
        folder: Path,
        jobs: Mapping[Path, Job[R]],
        *,
        finished: Collection[Path] = (),
        failed: Collection[Path] = (),
        prepare: Callable[[Any], None] = lambda model: None,
        ended: Callable[[Path, Attempt[R]], None] = lambda file, made: None,
        kept: str = "Finished runs",
    ) -> None:
        """Do the jobs that are not `finished`, and last those that `failed` before. Each is named by its file.

        `prepare` is called first, for each model, wherever jobs are done. `ended` is called in this process, once a
        job's file is saved in `folder`. If the work has to stop, the error says that what is `kept` is there.
        """
        left = sorted((file for file in jobs if file not in finished), key=lambda file: file in failed)
        at_once = min(self.concurrency or JOBS_PER_SERVER * len(self.models), len(left))
        with ExitStack() as stack:
            do = self._workers(stack, prepare, at_once) if left else self._here
            bar = stack.enter_context(closing(Progress(len(jobs), len(jobs) - len(left), shown=self.progress)))
            servers, queue = _Servers(do, len(self.models), at_once), iter(left)

            async def work() -> None:
                for file in queue:
                    server, made = await servers.do(jobs[file])
                    save(folder / file, made.record.stored(made.error))
                    ended(file, made)
                    bar.advance(failed=made.fault is not None)
                    servers.note(server, made, retried=file in failed)

            try:
                complete([work] * at_once)
            except Stopped as cause:
                raise PactError(f"{cause} {kept} are kept in {folder}: run it again to resume.") from None

    def _workers(self, stack: ExitStack, prepare: Callable[[Any], None], at_once: int) -> _Do:
        if self.ray is not None:
            from pactgraph.evaluation.cluster import cluster

            return stack.enter_context(cluster(self.ray, self.models, prepare, at_once)).do
        for model in self.models:
            prepare(model)
        return self._here

    def _here(self, job: Job[R], server: int) -> Awaitable[Attempt[R]]:
        return job(self.models[server])


class _Servers:
    """Which server does each job, and when to give up on one."""

    def __init__(self, do: _Do, count: int, at_once: int) -> None:
        self._do, self.at_once = do, at_once
        self.servers = list(range(count))
        """Those still in use, the one that has waited longest for a job first."""
        self.busy: Counter[int] = Counter()
        self.in_a_row: Counter[int] = Counter()

    async def do(self, job: Job[R]) -> tuple[int, Attempt[R]]:
        """Do a job on the least busy server, and on another if that one turns out to be gone."""
        while True:
            server = min(self.servers, key=self.busy.__getitem__)
            self.servers.append(self.servers.pop(self.servers.index(server)))
            self.busy[server] += 1
            made = await self._do(job, server)
            self.busy[server] -= 1
            if made.fault == "setup":
                raise Stopped(made.error)
            if made.fault != "server":
                return server, made
            self._drop(server, made.error)

    def note(self, server: int, made: Attempt[R], *, retried: bool) -> None:
        if made.fault is None:
            self.in_a_row[server] = 0
        elif made.fault == "unknown" and not retried:
            self.in_a_row[server] += 1
            # Failures come back sooner than answers, so a few may bunch up among the runs in flight.
            if self.in_a_row[server] >= max(_FAILURES_IN_A_ROW, 2 * self.at_once // len(self.servers)):
                self._drop(server, f"{self.in_a_row[server]} runs in a row failed. The last: {made.error}")

    def _drop(self, server: int, cause: str) -> None:
        if self.servers == [server]:
            raise Stopped(cause)
        if server in self.servers:
            self.servers.remove(server)
            logger.warning("%s Going on without that server.", cause)


async def _together(workers: Iterable[Callable[[], Coroutine[Any, Any, None]]]) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            for work in workers:
                group.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def complete(workers: Iterable[Callable[[], Coroutine[Any, Any, None]]]) -> None:
    """In a thread, because a notebook has a loop running already, and Ctrl-C must not wait for a blocked call."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(_together(workers), context=copy_context())
    ended: Future[None] = Future()

    def drive() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))
            ended.set_result(None)

    threading.Thread(target=drive, daemon=True).start()
    try:
        ended.result()
    except KeyboardInterrupt:
        with suppress(RuntimeError):  # the loop has just closed
            loop.call_soon_threadsafe(task.cancel)
        wait([ended], _CANCEL_SECONDS)
        raise
    task.result()
