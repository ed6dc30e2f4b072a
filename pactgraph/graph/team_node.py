"""A team inside a team: one agent, with a channel of its own."""

from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from pactgraph.base import effects
from pactgraph.base.effects import Effects
from pactgraph.channel import Channel, Turn
from pactgraph.decision import Decision
from pactgraph.graph.io_nodes import why_no_answer
from pactgraph.ledger import seen_from_outside
from pactgraph.message import OUTER, USER, PactMessage, qualify
from pactgraph.protocols import history
from pactgraph.task import TaskState
from pactgraph.turns.scope import OPENING, Opening
from pactgraph.turns.seat import Sitting, node_output


class TeamNode:
    def __init__(self, team: Runnable[Any, Any]) -> None:
        self.team = team

    def __call__(self, sitting: Sitting) -> Effects[Any]:
        task, documents = sitting.assignment()
        opening = Opening(sitting.seat.name, sitting.turn_id, _shown(sitting, task))
        config: RunnableConfig = {
            **sitting.config,
            "configurable": {**sitting.config["configurable"], OPENING: opening},
        }
        given = {"documents": [document.model_dump() for document in documents]} if documents else {}
        output = yield from effects.invoke(self.team, given, config)
        inner: Channel = output["channel"]
        message = closing_message(inner, output["answer"] or why_no_answer(inner, output["stop"])).model_copy(
            update={
                "answer": output["answer"] if sitting.answering() != "no" and output["stop"] == "answered" else None,
                "update": inner.task.changes_since(sitting.channel.task) or None,
            }
        )
        charges = tuple(
            seen_from_outside(c, (opening.seat,), opening.turn) for turn in inner.turns for c in turn.charges
        )
        spoke = bool(inner.current)
        decisions = tuple(_from_outside(decision, sitting) for decision in inner.decisions)
        fields = {"charges": charges, "history": sitting.seat.history, "decisions": decisions}
        turn = sitting.turn(sitting.forward(message), (), output["answer"], **fields)
        spent = any(purse.emptied for purse in sitting.scope.purse.limits)
        return node_output(turn if spoke or not spent else None, "budget" if spent else None)


def _from_outside(decision: Decision, sitting: Sitting) -> Decision:
    ends = {end: qualify((sitting.seat.name,), getattr(decision, end)) for end in ("sender", "receiver")}
    return decision.model_copy(update={**ends, "turn": sitting.channel.next_turn, "situation": None})


def closing_message(channel: Channel, answer: str) -> PactMessage:
    """A team's answer, with the Action and State of the message that gave it."""
    said = [turn.messages[0] for turn in reversed(channel.current) if turn.messages]
    last = next((message for message in said if message.answer == answer), said[0] if said else PactMessage())
    typed = last.result_type and answer in (last.text, last.answer)
    kept = last.model_dump(include={"action", "state", "grounded", "source", "cut_off", "generated_tokens"})
    return PactMessage(result=last.result if typed else answer, **kept)


def _shown(sitting: Sitting, task: str) -> tuple[Turn, ...]:
    """What one agent in this seat would read, then the question with the task state."""
    channel, seat = sitting.channel, sitting.seat
    shown = [message for _, message in history.select_now(channel, seat.name, seat.history)]
    asked = max(n for n, message in enumerate(shown) if message.sender == USER)
    question = shown.pop(asked)
    messages = [
        message.model_copy(update={"id": OUTER + message.id, "update": None})
        if message.sender == USER
        else PactMessage(
            id=OUTER + message.id,
            sender=OUTER + message.sender,
            result=sitting.show(message),
            protocol=message.protocol,
            generated_tokens=message.generated_tokens,
        )
        for message in shown
    ]
    update = channel.task.changes_since(TaskState()) or None
    text = f"{question.text}\n{task}".strip()
    messages.append(PactMessage(id=f"0:{USER}", sender=USER, state=question.state, result=text, update=update))
    return tuple(Turn(number=0, sender=USER, branch=n, messages=(message,)) for n, message in enumerate(messages))
