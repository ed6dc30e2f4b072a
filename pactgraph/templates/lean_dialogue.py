"""A lean dialogue: whoever holds the best passage speaks, until an answer is settled or nothing is left to read."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import END, START

from pactgraph._langgraph.runtime import read_state
from pactgraph.agent import Agent
from pactgraph.base.effects import Effects, EffectsRunnable, in_thread
from pactgraph.channel import Channel
from pactgraph.graph.builder import PactGraph
from pactgraph.protocols.base import Answering
from pactgraph.protocols.rules import TeamRules
from pactgraph.reading import scope
from pactgraph.reading.library import Library, Query, library_of

TURNS_EACH = 4


class SpeakingOrder:
    """Who is needed for a question. It compares the agents' passages, and shows none of them to anyone."""

    def __init__(self, graph: PactGraph, names: Sequence[str]) -> None:
        self._names = names
        agents = {name: member for name, member in graph._members.items() if isinstance(member, Agent)}
        holders = {name: agent.documents for name, agent in agents.items() if agent.documents}
        self._libraries = {name: library_of(held) for name, held in holders.items()} if len(names) > 1 else {}

    def may_answer(self, agent: str, channel: Channel, holders: frozenset[str]) -> Answering:
        if len(self._names) == 1:
            return "must"
        return "no" if set(self._needed(channel)) - _heard(channel) - {agent} else "may"

    def next(self, channel: Channel, after: str) -> str:
        queue = self._queue(channel)
        # A function may write no turn, and would then be first in the queue for ever.
        if after in queue and not (channel.current and channel.current[-1].sender == after):
            queue = queue[queue.index(after) + 1 :]
        return queue[0] if queue else END

    def _queue(self, channel: Channel) -> list[str]:
        """Who could speak now, best first."""
        if channel.current and (len(self._names) == 1 or any(m.answer for m in channel.current[-1].messages)):
            return []
        needed, heard = self._needed(channel), _heard(channel)
        if unheard := [name for name in needed if name not in heard]:
            return unheard
        # Then whoever holds the best unread passage, and failing that whoever has waited longest.
        ready = [name for name in dict.fromkeys([*needed, *self._names]) if self._has_more(name, channel)]
        unread = [name for name in self._holders(channel, unread=True) if name in ready]
        last = {turn.sender: turn.number for turn in channel.current}
        return unread or sorted(ready, key=lambda name: last.get(name, 0))

    def _has_more(self, name: str, channel: Channel) -> bool:
        """Whether another turn could bring anything: it has more to read, or has been told something new."""
        own = [turn for turn in channel.current if turn.sender == name]
        if not own:
            return True
        if (coverage := own[-1].coverage) is None:
            return not own[-1].failed and own[-1] is not channel.current[-1]
        known = {
            c for turn in channel.current if turn.number <= own[-1].number for m in turn.messages for c in m.citations
        }
        told = {c for turn in channel.current for m in turn.messages for c in m.citations} - known
        return not coverage.finished or bool(told) or not coverage.asked

    def _needed(self, channel: Channel) -> list[str]:
        """Those who hold the best passages, best first. For a question about the whole, all who hold any."""
        query, best = Query(channel.question), self._holders(channel, unread=False)
        about_all = (scope.whole(each, query, each.usual_budget()) for each in self._libraries.values())
        if _asked_for_all(channel) or any(about_all):
            return list(dict.fromkeys([*best, *self._libraries]))
        return best

    def _holders(self, channel: Channel, *, unread: bool) -> list[str]:
        """Scores from two libraries cannot be compared, so each one's best passages are ranked again together."""
        query = Query.of(channel.question, [turn.messages[0] for turn in channel.turns if turn.messages])
        read = {key for turn in channel.current if unread and turn.coverage for key in turn.coverage.read}
        holder: dict[Any, str] = {}
        for name, library in self._libraries.items():
            for n in library.next_best(query, 4 * library.usual_budget(), library.positions(read)):
                holder.setdefault(library.documents([n])[0], name)
        pool = Library(list(holder))
        return list(dict.fromkeys(holder[pool.passages[n].document] for n in pool.best(query, pool.usual_budget())))


def _asked_for_all(channel: Channel) -> bool:
    return any(turn.coverage and turn.coverage.whole for turn in channel.current)


def _heard(channel: Channel) -> set[str]:
    """Once anyone asks for the whole, an agent has had its say only when it has read all of its own."""
    last = {turn.sender: turn.coverage for turn in channel.current} if _asked_for_all(channel) else {}
    return set(channel.speakers) - {name for name, read in last.items() if read and not read.finished}


def wire(graph: PactGraph, names: Sequence[str]) -> None:
    order = SpeakingOrder(graph, names)

    def onward(sender: str, _: Any, config: RunnableConfig) -> Effects[str]:
        channel = read_state(config, "channel", fresh=True)["channel"]
        return in_thread(lambda: order.next(channel, sender))

    graph.rules = TeamRules(may_answer=order.may_answer, answer_ends_run=True)
    graph._revisits = True
    for sender in (START, *names):
        graph.add_conditional_edges(sender, EffectsRunnable("best match", partial(onward, sender)), [*names, END])
