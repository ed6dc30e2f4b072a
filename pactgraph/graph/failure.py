"""Put the run so far on the exception that ends it."""

from contextlib import suppress

from langgraph.errors import GraphBubbleUp

from pactgraph.base.text import describe
from pactgraph.channel import Failure, Turn, reduce_channel
from pactgraph.message import PactMessage
from pactgraph.run import Run
from pactgraph.turns.context import Journal
from pactgraph.turns.turn import FAILED


def attach_run(error: BaseException, team: str, journal: Journal) -> None:
    """The error keeps its class, so that callers catch it as before. An attribute `run` of its own is left alone."""
    if isinstance(error, GraphBubbleUp) or not isinstance(error, Exception | KeyboardInterrupt):
        return
    if journal.channel is None or not isinstance(getattr(error, "run", None), Run | None):
        return
    turns = [turn for turn in journal.written if turn.number >= journal.channel.next_turn]
    for (number, sender, branch), unfinished in journal.unfinished.items():
        if unfinished.charges or unfinished.update:
            turn = Turn(number=number, sender=sender, branch=branch, charges=unfinished.charges, answer="")
            notice = PactMessage(id=turn.id, turn=number, sender=sender, result=FAILED, update=unfinished.update)
            failure = Failure(agent=sender, error=unfinished.error)
            turns.append(turn.model_copy(update={"messages": (notice,), "failures": (failure,)}))
    channel = reduce_channel(journal.channel, [turn.as_write() for turn in turns])
    with suppress(AttributeError):
        if isinstance(error, KeyboardInterrupt):
            error.run = Run(team=team, stop="interrupted", channel=channel)  # type: ignore[attr-defined]
        else:
            error.run = Run(team=team, stop="error", error=describe(error), channel=channel)  # type: ignore[attr-defined]
