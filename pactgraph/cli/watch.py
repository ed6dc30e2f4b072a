"""Run a team in view, keeping every finished turn whatever ends the run."""

import argparse
import asyncio
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from langgraph.types import Command, Durability, Interrupt

from pactgraph.base.secrets import MASK
from pactgraph.base.text import describe, well_formed
from pactgraph.channel import Turn, reduce_channel
from pactgraph.checkpoints.store import Store
from pactgraph.cli import approval
from pactgraph.cli.display import Display
from pactgraph.cli.output import print_result
from pactgraph.cli.thread import Start
from pactgraph.errors import InputError
from pactgraph.graph.team import Team
from pactgraph.models.engine import Engine
from pactgraph.run import Run


class LiveRun:
    def __init__(self, team: Team, start: Start, display: Display, durability: Durability | None) -> None:
        self.team, self.start, self.display, self.durability = team, start, display, durability
        self.failure: BaseException | None = None
        """The error that broke the run off, if one did."""
        self.waiting: Sequence[Interrupt] = start.waiting
        """The questions that it is paused at."""
        self._paused = bool(start.waiting)
        self._tags: list[str] = []
        self._writes: list[dict[str, Any]] = []
        self._ending = {key: start.stored[key] for key in ("answer", "stop") if start.stored.get(key)}
        self._shown = {turn.id for turn in start.earlier.turns}

    def run(self, name: str, tags: list[str]) -> Run:
        """The whole run, with the turns that earlier processes took."""
        self._tags = tags
        for turn in self.start.earlier.current if self.start.stored else ():
            self.display.turn(turn)
        try:
            if not self.start.finished:
                with _sigterm_interrupts():
                    self._go_on()
        except KeyboardInterrupt as interrupt:
            self.failure, self._ending = interrupt, {"stop": "interrupted"}
        except Exception as error:
            self.failure, self._ending = error, {"stop": "error", "error": describe(error)}
        if isinstance(so_far := getattr(self.failure, "run", None), Run):
            self._writes += [turn.as_write() for turn in so_far.channel.current if turn.id not in self._shown]
        ending = {"stop": "paused"} if self._paused and not isinstance(self.failure, Exception) else self._ending
        channel = reduce_channel(self.start.earlier, self._writes)
        return Run(team=name, channel=channel, tags=tuple(map(well_formed, tags)), **ending)

    def deliver(self, run: Run, out: Path | None, *, as_json: bool) -> None:
        try:
            if out:
                run.save(out)
        finally:
            if as_json:
                print_result(run, as_json)
            else:
                self.display.outcome(run, self.team.source)

    def say_how_to_resume(self, args: argparse.Namespace, store: Store, thread: str) -> None:
        for asked in () if approval.at_a_terminal() else self.waiting:
            self.display.question(*approval.wording(asked.value))
        command = approval.resume_command(args, store.name, thread, len(self.waiting))
        needs = {
            "the database's password in $PGPASSWORD": store.has_password,
            f"each {MASK} filled in": MASK in command,
        }
        secrets = " and ".join(filter(needs.get, needs))
        self.display.command(
            f"To {'reply and ' if self.waiting else ''}go on{secrets and ', with '}{secrets}:", command
        )

    def _go_on(self) -> None:
        # Not asyncio.run: on Ctrl-C it waits for threads that are blocked in a call.
        runner, given = asyncio.Runner(), self.start.given
        while not self._paused or (given := self._replies()):
            self._paused, self.waiting = False, ()
            for model in self.team.models:
                if isinstance(model, Engine):
                    model.prepare()
            with self.display.waiting(), _woken_by_signals(runner.get_loop()):
                runner.run(self._follow(given))
            if not self._paused:
                break
        runner.close()

    async def _follow(self, given: Any) -> None:
        paused = False
        # Updates, not values: when one parallel branch fails, only this stream has its finished siblings.
        async for chunk in self.team.astream(
            given, {**self.start.config, "tags": self._tags}, stream_mode="updates", durability=self.durability
        ):
            paused |= "__interrupt__" in chunk
            for node, updates in chunk.items():
                if node != "__interrupt__":
                    for update in updates if isinstance(updates, list) else [updates or {}]:
                        self._take(update)
        self._paused = paused
        if paused:
            # From the checkpoint, so that the order is the one that a later --reply finds.
            self.waiting = self.team.get_state(self.start.config).interrupts

    def _take(self, update: dict[str, Any]) -> None:
        self._ending.update((key, update[key]) for key in ("answer", "stop") if key in update)
        if "channel" in update:
            self._writes.append(update["channel"])
            turn = Turn.model_validate(update["channel"])
            # A resumed step reports again the branches that had finished.
            if turn.id not in self._shown:
                self._shown.add(turn.id)
                self.display.turn(turn)

    def _replies(self) -> Command[Any] | None:
        """The replies of the person at the terminal, if there is one."""
        replies: dict[str, Any] = {}
        for asked in self.waiting if approval.at_a_terminal() else ():
            self.display.question(*approval.wording(asked.value))
            while asked.id not in replies:
                self.display.prompt()
                try:
                    line = approval.read_line()
                    if line is None:
                        return Command(resume=replies) if replies else None
                    if line:
                        replies[asked.id] = approval.resume_value(asked, line)
                except InputError as error:
                    self.display.note(str(error))
        return Command(resume=replies) if replies else None


@contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, _interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _woken_by_signals(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """A signal that comes just as the loop goes to sleep, or to another thread, would wait for the model's reply."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        loop.add_signal_handler(signal.SIGTERM, lambda: None)
    except RuntimeError:  # on Windows, or off the main thread
        is_woken = False
    else:
        is_woken = True
        signal.signal(signal.SIGTERM, handler)
    try:
        yield
    finally:
        if is_woken:
            loop.remove_signal_handler(signal.SIGTERM)
            signal.signal(signal.SIGTERM, handler)


def _interrupt(*_: object) -> None:
    if callable(signal.getsignal(signal.SIGINT)):
        signal.raise_signal(signal.SIGINT)
        return
    # A script's background job starts with SIGINT ignored.
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        raise KeyboardInterrupt from None
    # Between the loop's callbacks: within one, the HTTP client's clean-up turns it into another error.
    loop.call_soon_threadsafe(signal.default_int_handler, signal.SIGINT, None)
