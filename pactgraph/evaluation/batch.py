"""Do many jobs at once and save each as it ends: here or on Ray, against one model server or several.

Nothing here knows what a job does or how it is stored.
"""

import asyncio
import logging
import re
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, suppress
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar

from pactgraph.errors import ContextError, InputError, ModelError, PactError
from pactgraph.evaluation.progress import Progress

logger = logging.getLogger("pactgraph")

JOBS_PER_SERVER = 4
_FAILURES_IN_A_ROW = 8
_CANCEL_SECONDS = 2
_NO_SERVICE = re.compile(
    r"^Cannot connect to|^The server at \S+ (refused the credentials|wants an API key|has no |redirects to)"
)

Fault = Literal["item", "server", "setup", "unknown"]
"""What a failure is due to: this item, this server, something that every job would meet, or any of them."""


class Outcome(Protocol):
    """What a job returns, also when it failed."""

    @property
    def fault(self) -> Fault | None: ...

    @property
    def error(self) -> str: ...


K = TypeVar("K")
R = TypeVar("R", bound=Outcome)
Job = Callable[[Any], Awaitable[R]]
"""It is given the entry of `Batch.models` chosen for it. For Ray, it and its outcome must pickle."""
Prepare = Callable[[Any], None]


class Stopped(PactError):
    """The jobs that are left were given up."""


def fault_of(error: Exception) -> Fault:
    if isinstance(error, ContextError):
        return "item"
    if isinstance(error, InputError):
        return "setup"
    # Providers' own clients put the HTTP status on their errors.
    refused = getattr(error, "status_code", None) == 401
    return "server" if refused or (isinstance(error, ModelError) and _NO_SERVICE.search(str(error))) else "unknown"


@dataclass(frozen=True)
class Batch:
    """Where jobs are done."""

    models: Sequence[Any] = (None,)
    """The same model on each of its servers, or one mapping of all the models that a job needs."""
    concurrency: int | None = None
    progress: bool = True
    ray: str | None = None
    """The address of a Ray cluster. Without one, jobs are done in this process."""

    def run(
        self,
        jobs: Mapping[K, Job[R]],
        save: Callable[[K, R], None],
        *,
        finished: Collection[K] = (),
        failed: Collection[K] = (),
        prepare: Prepare = lambda model: None,
    ) -> None:
        """Do the jobs that are not `finished`, and last those that `failed` before. It may raise `Stopped`.

        `save` is always called in this process. `prepare` is called first, for each model, wherever jobs are done.
        """
        keys = sorted((key for key in jobs if key not in finished), key=lambda key: key in failed)
        at_once = min(self.concurrency or JOBS_PER_SERVER * len(self.models), len(keys))
        with ExitStack() as stack:
            do = self._workers(stack, prepare, at_once) if keys else self._here
            bar = stack.enter_context(closing(Progress(len(jobs), len(jobs) - len(keys), shown=self.progress)))
            work = _Work({key: jobs[key] for key in keys}, save, failed, do, len(self.models), at_once, bar)
            _complete(work.run)

    def _workers(self, stack: ExitStack, prepare: Prepare, at_once: int) -> Callable[[Job[R], int], Awaitable[R]]:
        if self.ray is not None:
            from pactgraph.evaluation.cluster import cluster

            return stack.enter_context(cluster(self.ray, self.models, prepare, at_once)).do
        for model in self.models:
            prepare(model)
        return self._here

    def _here(self, job: Job[R], server: int) -> Awaitable[R]:
        return job(self.models[server])


class _Work(Generic[K, R]):
    """The jobs that are left, and when to give up on them."""

    def __init__(
        self,
        jobs: Mapping[K, Job[R]],
        save: Callable[[K, R], None],
        retried: Collection[K],
        do: Callable[[Job[R], int], Awaitable[R]],
        servers: int,
        at_once: int,
        bar: Progress,
    ) -> None:
        self.jobs, self.save, self.retried, self.do = iter(jobs.items()), save, retried, do
        self.at_once, self.bar = at_once, bar
        self.servers = list(range(servers))
        """Those still in use, the one that has waited longest for a job first."""
        self.busy: Counter[int] = Counter()
        self.in_a_row: Counter[int] = Counter()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(self.at_once):
                    group.create_task(self._work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _work(self) -> None:
        for key, job in self.jobs:
            server, made = await self._served(job)
            self.save(key, made)
            self.bar.advance(failed=made.fault is not None)
            if made.fault is None:
                self.in_a_row[server] = 0
            elif made.fault == "unknown" and key not in self.retried:
                self.in_a_row[server] += 1
                # Failures come back sooner than answers, so a few may bunch up among the runs in flight.
                if self.in_a_row[server] >= max(_FAILURES_IN_A_ROW, 2 * self.at_once // len(self.servers)):
                    self._drop(server, f"{self.in_a_row[server]} runs in a row failed. The last: {made.error}")

    async def _served(self, job: Job[R]) -> tuple[int, R]:
        """Do a job on the least busy server, and on another if that one turns out to be gone."""
        while True:
            server = min(self.servers, key=self.busy.__getitem__)
            self.servers.append(self.servers.pop(self.servers.index(server)))
            self.busy[server] += 1
            made = await self.do(job, server)
            self.busy[server] -= 1
            if made.fault == "setup":
                raise Stopped(made.error)
            if made.fault != "server":
                return server, made
            self._drop(server, made.error)

    def _drop(self, server: int, cause: str) -> None:
        if self.servers == [server]:
            raise Stopped(cause)
        if server in self.servers:
            self.servers.remove(server)
            logger.warning("%s Going on without that server.", cause)


def _complete(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """In a thread, because a notebook has a loop running already, and Ctrl-C must not wait for a blocked call."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work(), context=copy_context())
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
