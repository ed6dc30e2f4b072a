"""What a run has done so far, by its journal: for the exception that ends it, and for saving it."""

from asyncio import CancelledError
from contextlib import suppress
from typing import Any

from langgraph.errors import GraphBubbleUp

from pactgraph.base.text import describe
from pactgraph.channel import Channel, Failure, Turn, reduce_channel
from pactgraph.message import PactMessage
from pactgraph.run import Run
from pactgraph.turns.context import Journal
from pactgraph.turns.turn import FAILED


def attach_run(error: BaseException, team: str, journal: Journal) -> None:
    """The error keeps its class, so that callers catch it as before. An attribute `run` of its own is left alone."""
    if isinstance(error, GraphBubbleUp) or not isinstance(error, Exception | KeyboardInterrupt | CancelledError):
        return
    if journal.channel is None or not isinstance(getattr(error, "run", None), Run | None):
        return
    with suppress(AttributeError):
        error.run = Run(team=team, channel=channel_so_far(journal), **_broken_off(error))  # type: ignore[union-attr]


def channel_so_far(journal: Journal, *, failed: bool = True) -> Channel:
    """With the turns that LangGraph has not taken in yet, and what the unfinished ones had spent."""
    channel = journal.channel or Channel()
    turns = [turn for turn in journal.written if turn.number >= channel.next_turn]
    for (number, sender, branch), unfinished in list(journal.unfinished.items()):
        if unfinished.charges or unfinished.update:
            turn = Turn(number=number, sender=sender, branch=branch, charges=unfinished.charges, answer="")
            notice = PactMessage(id=turn.id, turn=number, sender=sender, result=FAILED, update=unfinished.update)
            told = {"messages": (notice,), "failures": (Failure(agent=sender, error=unfinished.error),)}
            turns.append(turn.model_copy(update=told) if failed else turn)
    return reduce_channel(channel, turns)


def run_to_save(team: str, journal: Journal, error: BaseException | None) -> Run | None:
    """The latest question alone, with only what this `invoke` paid for. None if it did nothing."""
    if journal.channel is None:
        return None
    paused = not journal.ending and (error is None or isinstance(error, GraphBubbleUp))
    channel, taken = channel_so_far(journal, failed=not paused), journal.places()
    if not (journal.asked or taken):
        return None

    def paid_now(turn: Turn) -> Turn:
        charges = tuple(each for each in turn.charges if not each.replayed) if turn.place in taken else ()
        return turn if len(charges) == len(turn.charges) else turn.model_copy(update={"charges": charges})

    turns = (channel.asked, *map(paid_now, channel.current))
    ending = journal.ending or (_broken_off(error) if error and not paused else {"stop": "paused"})
    return Run(team=team, channel=Channel.model_construct(turns=turns), resumed=not journal.asked, **ending)


def _broken_off(error: BaseException) -> dict[str, Any]:
    return {"stop": "error", "error": describe(error)} if isinstance(error, Exception) else {"stop": "interrupted"}
