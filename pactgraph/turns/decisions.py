"""A selector at work: choose an action for each reader before the turn, and apply the choices to its messages."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pactgraph.agent import Agent
from pactgraph.base.text import estimate_tokens
from pactgraph.decision import ACTIONS, Action, Decision, Situation
from pactgraph.document import Document
from pactgraph.message import USER, PactMessage
from pactgraph.protocols import evidence, history
from pactgraph.protocols.base import EdgeProtocol, Route, labelled
from pactgraph.protocols.reply_format import CUT_OFF, Messages
from pactgraph.selector.features import edge_features
from pactgraph.selector.selector import KIND, QUESTION, Selector
from pactgraph.turns import prompt
from pactgraph.turns.client import ModelClient
from pactgraph.turns.context import TurnContext

_BRIEF = "Keep your message under {words} words."
_AFRESH = "Set aside your earlier assumptions. Work from the question, your evidence and the task as it now stands."
_SILENT = "No reply will come from {workers}. Do not delegate there again: go on with what you have."
_ELLIPSIS = " […]"


class _Raw(EdgeProtocol):
    name = "raw"


RAW = _Raw()


@dataclass(frozen=True)
class Selection:
    """A selector in one compiled graph."""

    selector: Selector
    members: Mapping[str, Any]
    """The agents and teams. A function reads the channel for itself, so the edges into it are left alone."""
    clients: Mapping[str, ModelClient]
    """Of the agents whose model can be changed."""
    check: Callable[[], None]
    """Warns of a policy for another team. It waits for the first turn: a team is often made again with other models."""
    ahead: Mapping[str, Collection[str]]
    """For each node, those that edges lead to from it, by any path."""
    leaders: Collection[str]
    """Those whose messages are orders, which route the run."""
    read_by_code: Collection[str]
    """Those whose message a function or the user's router may read, and which must therefore be whole."""
    dispensable: Collection[str]
    """Those whose turn does nothing but write a message."""


class TurnDecisions:
    """How each of the sender's edges is used in one turn, and what earlier decisions ask of the turn."""

    def __init__(self, selection: Selection, context: TurnContext) -> None:
        selection.check()
        self.selection, self.context, self.name = selection, context, context.name
        channel, given, member = context.channel, context.config["configurable"], selection.members.get(self.name)
        self._agent = member if isinstance(member, Agent) else None
        self._question = given.get(QUESTION) or channel.question
        self._kind, self._features = selection.selector._task(self._question, given.get(KIND))
        dealt = context.assignment[1] if member else ()
        self._documents = (self._agent.documents if self._agent else ()) + dealt
        self._dealt = context.dealt
        self._decisions: dict[str, Decision | None] = {}
        readers = (reader for route in context.node.routes for reader in route.readers)
        self._actions = {decision.action for reader in readers if (decision := self._decision(reader))}
        self.since = history.last_turn_of(channel.turns, self.name)
        self._inbound = [each for turn in channel.current for each in turn.decisions if each.receiver == self.name]
        unread = [each for each in self._inbound if each.turn >= self.since]
        self.escalated = any(each.action == "escalate" for each in unread)
        # With no message to put in its place, the history stays.
        self.refreshed = any(each.action == "refresh" and not each.empty for each in unread)

    @property
    def spares(self) -> bool:
        """Whether the sender need not be called."""
        # What tools return is part of the raw context, and only a call can fetch it.
        unread = {"skip"} if self._agent and self._agent.has_tools else {"skip", "raw"}
        free = self.name in self.selection.dispensable and self.context.answering == "no"
        return free and bool(self._actions) and self._actions <= unread

    @property
    def ask(self) -> str:
        """What the decisions add to the sender's prompt."""
        lines = [_SILENT.format(workers=", ".join(silent))] if (silent := self._silent_workers) else []
        if "refresh" in self._actions:
            has_snapshot = self.refreshed or self.context.node.history not in history.GROWING
            lines += ["" if has_snapshot else prompt.render_task(self.context.channel.task), _AFRESH]
        # A reply that may go to the user is not rationed.
        if self._budget and self._actions - {"skip", "raw"} and self.context.answering == "no":
            lines.append(_BRIEF.format(words=max(1, self._budget * 3 // 4)))
        return "\n".join(filter(None, lines))

    @property
    def _silent_workers(self) -> list[str]:
        """A leader that is not told of these gives them the same orders until the turns run out."""
        latest = {each.sender: each for each in self._inbound} if self.name in self.selection.leaders else {}
        return sorted(name for name, each in latest.items() if each.action == "skip" or each.call_saved)

    def apply(self, messages: Messages, tool_results: Sequence[Document]) -> tuple[Messages, tuple[Decision, ...]]:
        """The messages as their readers get them, and the decisions that made them so. None are given if it spares."""
        own = messages[0][1] if messages else PactMessage()
        if own.answer and self.context.graph.answer_ends_run:
            return messages, ()
        sent, decisions = [], []
        for route, message in messages:
            made = [
                self._met(decision, tool_results) for reader in route.readers if (decision := self._decision(reader))
            ]
            written = [decision.receiver for decision in made if decision.action not in ("skip", "raw")]
            empty = bool(written) and _says_nothing(message) and self.name not in self.selection.leaders
            if empty:
                unsent = f"The message of {self.name} was empty, so {', '.join(written)} got none."
                self.selection.selector._warn(unsent, once=False)
            short = self._within_budget(message) if written else message
            marks = {"empty": empty, "cut": short is not message}
            decisions += [each.model_copy(update=marks) if each.receiver in written else each for each in made]
            off = {decision.receiver for decision in made if empty or decision.receiver not in written}
            sent.append((Route(route.protocol, tuple(name for name in route.readers if name not in off)), short))
        if not messages:
            decisions = [each.model_copy(update={"call_saved": True}) for each in self._decisions.values() if each]
        return [*sent, *self._raw(decisions, own, tool_results)], tuple(decisions)

    def _met(self, decision: Decision, tool_results: Sequence[Document]) -> Decision:
        """Raw was offered for what the tools might return. If they returned nothing, the message is all there is."""
        if decision.action != "raw" or self._raw_context(decision.receiver, tool_results):
            return decision
        reason = "the policy prefers raw, but the sender had no documents or tool results"
        return decision.model_copy(update={"action": "compress", "reason": reason})

    def _decision(self, reader: str) -> Decision | None:
        if reader not in self._decisions:
            self._decisions[reader] = self._decide(reader) if self._may_yet_read(reader) else None
        return self._decisions[reader]

    def _may_yet_read(self, reader: str) -> bool:
        """A shared history also names as readers those whose last turn is over."""
        channel, ahead = self.context.channel, self.selection.ahead
        if reader == self.name or reader not in self.selection.members:
            return False
        to_come = reader in ahead[self.name] or reader in ahead[reader] or reader not in channel.speakers
        return to_come and channel.turns_taken + 1 < self.context.graph.turns

    def _decide(self, reader: str) -> Decision:
        selector, channel = self.selection.selector, self.context.channel
        seen = (*getattr(self.selection.members[reader], "documents", ()), *self._dealt.get(reader, ()))
        features = edge_features(self._question, self._documents, seen, channel.turns_taken + 1) | self._features
        offered = tuple(action for action in ACTIONS if self._offers(action, reader))
        situation = Situation(kind=self._kind, features=features, offered=offered)
        choice = selector._choose(self.name, reader, situation)
        return Decision(
            turn=channel.next_turn,
            sender=self.name,
            receiver=reader,
            action=choice.action,
            reason=choice.reason,
            situation=situation if selector._calibrating else None,
        )

    def _offers(self, action: Action, reader: str) -> bool:
        selection, selector = self.selection, self.selection.selector
        if action == "skip":
            return self.name not in selection.leaders
        if action == "raw":
            agent = self._agent if selector.allow_raw and self._is_for_agents_only else None
            return bool(agent and (agent.has_tools or self._raw_context(reader, ())))
        if action == "escalate":
            client = selection.clients.get(reader)
            return bool(selector.stronger and client and client.model is not selector.stronger)
        return action == "compress" or isinstance(selection.members[reader], Agent)

    @property
    def _is_for_agents_only(self) -> bool:
        return self.name not in self.selection.read_by_code and self.name not in self.selection.leaders

    @property
    def _budget(self) -> int | None:
        agent = self._agent if self._is_for_agents_only else None
        return self.selection.selector.policy.message_tokens if agent and not agent.result_type else None

    def _within_budget(self, message: PactMessage) -> PactMessage:
        """Shorten the longest fields first. An answer and a change to the task are never cut."""
        if not self._budget or not isinstance(message.result, str) or message.result == message.answer:
            return message
        client = self.selection.clients.get(self.name)
        size = client.size if client else estimate_tokens
        fields = {"action": message.action, "state": message.state, "result": message.result}
        short, longest = fields, max(map(len, fields.values()))
        while longest and (tokens := size(" ".join(filter(None, short.values())))) > self._budget:
            longest = min(longest - 1, longest * self._budget // tokens)
            short = {name: _cut(text, longest) for name, text in fields.items()}
            if message.grounded and short["state"] != message.state and (whole := evidence.shortened(message, longest)):
                short["state"] = whole.state
        if short == fields:
            return message
        quoted: dict[str, Any] = {}
        if message.grounded and short["state"] != message.state:
            # A sentence that was cut is no longer evidence: its end may have denied its start.
            whole = evidence.shortened(message, longest)
            quoted = whole._asdict() if whole else {"grounded": False, "source": "", "citations": ()}
        return message.model_copy(update=short | quoted)

    def _raw_context(self, reader: str, tool_results: Sequence[Document]) -> list[str]:
        """What the sender has before it, and the reader has not."""
        channel = self.context.channel
        relayed = [
            f"From {message.sender}:\n{labelled(message)}"
            for turn, message in history.select_now(channel, self.name, self.context.node.history)
            if turn.number > channel.asked.number
            and message.sender not in (USER, self.name)
            and not history.readable(turn, reader)
        ]
        held = (*self._documents, *tool_results)
        return [*(f"From {each.title or 'a document'}:\n{each.text}" for each in held), *relayed]

    def _raw(self, decisions: Sequence[Decision], own: PactMessage, tool_results: Sequence[Document]) -> Messages:
        readers: dict[str, list[str]] = {}
        for reader in (decision.receiver for decision in decisions if decision.action == "raw"):
            had, parts = self._forwarded_to(reader), self._raw_context(reader, tool_results)
            new = "\n\n".join(part for part in parts if not any(part in text for text in had))
            if new or own.answer or own.update:
                readers.setdefault(new, []).append(reader)
        return [
            (Route(RAW, tuple(names)), PactMessage(result=text, answer=own.answer, update=own.update))
            for text, names in readers.items()
        ]

    def _forwarded_to(self, reader: str) -> list[str]:
        """The raw context that is still in the reader's prompt."""
        channel = self.context.channel
        last = next((turn for turn in reversed(channel.turns) if turn.sender == reader and turn.history), None)
        if last is None or last.history not in history.GROWING:
            return []
        folded = channel._index.folds.get(reader)
        turns = (turn for turn in channel.turns if not folded or turn.number >= folded.number)
        return [m.text for turn in turns for m in turn.messages if m.protocol == RAW.name and reader in m.to]


def _says_nothing(message: PactMessage) -> bool:
    words = f"{message.action}{message.state}{message.text.removesuffix(CUT_OFF)}{message.answer or ''}"
    return not (words.strip() or message.update)


def _cut(text: str, chars: int) -> str:
    if len(text) <= chars + len(_ELLIPSIS):
        return text if chars else ""
    start = text[:chars]
    words = start.rpartition(" ")[0]
    return (words if 2 * len(words) > chars else start).rstrip() + _ELLIPSIS if chars else ""
