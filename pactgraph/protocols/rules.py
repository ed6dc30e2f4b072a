"""The rules of a team's shape: who may answer, what ends the run, and how the answer is chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pactgraph.channel import Channel
from pactgraph.message import PactMessage
from pactgraph.protocols.base import Answering


def last_answer(messages: Sequence[PactMessage]) -> str:
    """The answer of the last turn. Of several taken in parallel, each one's, in order."""
    answers = [message.answer for message in messages if message.turn == messages[-1].turn]
    return "\n\n".join(dict.fromkeys(filter(None, answers)))


@dataclass(frozen=True, kw_only=True)
class TeamRules:
    """What a template adds to its edges. Give it to `PactGraph(rules=...)`. Every rule is optional.

    Args:
        may_answer: Takes an agent's name, the channel, and the names of the agents that hold documents. Returns
            `"no"` if the agent is not asked for the answer in this turn, `"may"` if it can give one, or `"must"`.
            By default an agent must answer if only `END` follows it, and may if `END` can. The last turn always must.
        stop_when: Takes the channel before each turn but the first. If it returns true, the run ends as `answered`.
        choose_answer: Takes one message for each turn on this question, oldest first, and returns the team's answer.
            Each message's `answer` is what its turn concluded. By default the last turn's is taken.
        answer_ends_run: Whether any answer that an agent gives is sure to be the team's, so that it can be streamed
            to the user as it is written. By default it is true if no other rule is set and one node leads to `END`.

    Example:
        >>> from pactgraph import Agent, PactGraph, ScriptedModel, TeamRules
        >>> rules = TeamRules(may_answer=lambda *_: "must", stop_when=lambda channel: len(channel.answers) == 2)
        >>> graph = PactGraph(model=ScriptedModel("Final Answer: 391"), protocol="conclusion", rules=rules)
        >>> graph = graph.add_sequence([Agent("a"), Agent("b")]).add_edge("__start__", "a").add_edge("b", "a")
        >>> out = graph.compile().invoke({"question": "What is 17 * 23?"})
        >>> out["answer"], out["stop"], out["channel"].turns_taken
        ('391', 'answered', 2)
    """

    may_answer: Callable[[str, Channel, frozenset[str]], Answering] | None = None
    stop_when: Callable[[Channel], bool] | None = None
    choose_answer: Callable[[Sequence[PactMessage]], str] = last_answer
    answer_ends_run: bool | None = None
