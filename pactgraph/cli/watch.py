"""Run a team in view, keeping every finished turn whatever ends the run."""

import asyncio
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pactgraph.channel import Channel, Turn, reduce_channel
from pactgraph.cli.display import Display
from pactgraph.errors import PactError
from pactgraph.models.engine import Engine
from pactgraph.run import Run
from pactgraph.team import Team
from pactgraph.text import describe


def watch(team: Team, given: dict[str, Any], name: str, display: Display) -> tuple[Run, BaseException | None]:
    """The run, and the error that broke it off, if one did."""
    writes: list[dict[str, Any]] = []
    ending: dict[str, Any] = {}

    async def follow() -> None:
        # Updates, not values: when one parallel branch fails, only this stream has its finished siblings.
        async for chunk in team.astream(given, stream_mode="updates"):
            if "__interrupt__" in chunk:
                raise PactError("The graph paused at an interrupt. Run it from Python, with a checkpointer, to resume.")
            for updates in chunk.values():
                for update in updates if isinstance(updates, list) else [updates or {}]:
                    ending.update((key, update[key]) for key in ("answer", "stop") if key in update)
                    if "channel" in update:
                        writes.append(update["channel"])
                        display.turn(Turn.model_validate(update["channel"]))

    failure: BaseException | None = None
    try:
        with _sigterm_interrupts():
            for model in team.models:
                if isinstance(model, Engine):
                    model.prepare()
            with display.waiting():
                # Not asyncio.run: on Ctrl-C it waits for threads that are blocked in a call.
                runner = asyncio.Runner()
                runner.run(follow())
                runner.close()
    except KeyboardInterrupt as interrupt:
        failure, ending = interrupt, {"stop": "interrupted"}
    except Exception as error:
        failure, ending = error, {"stop": "error", "error": describe(error)}
    channel: Channel = reduce_channel(None, writes)
    return Run(team=name, channel=channel, **ending), failure


@contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
