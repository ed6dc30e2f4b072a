"""A team inside a team: one agent, with a channel of its own."""

from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from pactgraph.base import effects
from pactgraph.base.effects import Effects
from pactgraph.channel import Channel, Coverage, Failure, Turn
from pactgraph.decision import Decision
from pactgraph.graph.io_nodes import why_no_answer
from pactgraph.graph.so_far import channel_so_far
from pactgraph.ledger import Charge, seen_from_outside
from pactgraph.message import OUTER, USER, PactMessage, qualify
from pactgraph.protocols import history
from pactgraph.protocols.reply_format import Projection
from pactgraph.task import TaskState
from pactgraph.turns.context import OPENING, Opening, TurnContext
from pactgraph.turns.decisions import TurnDecisions
from pactgraph.turns.turn import node_output, sign


def team_turn(team: Runnable[Any, Any], context: TurnContext, decisions: TurnDecisions | None) -> Effects[Any]:
    task, documents = context.assignment
    opening = Opening(context.name, context.turn_id, _shown(context, task), context.width, context.is_last)
    config: RunnableConfig = {**context.config, "configurable": {**context.config["configurable"], OPENING: opening}}
    given = {"documents": [document.model_dump() for document in documents]} if documents else {}
    try:
        output = yield from effects.invoke(team, given, config)
    except BaseException as error:
        if opening.journal.channel:
            so_far = channel_so_far(opening.journal)
            context.abandon(error, _charges(so_far, context, opening), so_far.task.changes_since(context.channel.task))
        raise
    inner: Channel = output["channel"]
    answered = output["stop"] == "answered" or (opening.last and output["stop"] == "budget" and output["answer"])
    message = closing_message(inner, output["answer"] or why_no_answer(inner, output["stop"])).model_copy(
        update={
            "answer": output["answer"] if context.answering != "no" and answered else None,
            "update": inner.task.changes_since(context.channel.task) or None,
        }
    )
    turn = sign(
        context,
        decisions,
        Projection(context.forward(message), output["answer"]),
        charges=_charges(inner, context, opening),
        failures=tuple(Failure(agent=qualify((context.name,), f.agent), error=f.error) for f in inner.failures),
        skipped=inner.skipped,
        history=context.node.history,
        coverage=Coverage() if output["stop"] == "not_found" else None,
        decisions=tuple(_from_outside(decision, context) for decision in inner.decisions),
    )
    spent = any(limit.emptied for limit in context.run.budget.limits)
    return node_output(turn if inner.current or not spent else None, "budget" if spent else None)


def _charges(inner: Channel, context: TurnContext, opening: Opening) -> tuple[Charge, ...]:
    taken_now = opening.journal.places()
    return tuple(
        seen_from_outside(charge, (context.name,), context.turn_id).model_copy(
            update={} if turn.place in taken_now else {"replayed": True}
        )
        for turn in inner.turns
        for charge in turn.charges
    )


def _from_outside(decision: Decision, context: TurnContext) -> Decision:
    ends = {end: qualify((context.name,), getattr(decision, end)) for end in ("sender", "receiver")}
    return decision.model_copy(update={**ends, "turn": context.channel.next_turn, "situation": None})


def closing_message(channel: Channel, answer: str) -> PactMessage:
    """A team's answer, with the Action and State of the message that gave it."""
    said = [turn.messages[0] for turn in reversed(channel.current) if turn.messages]
    last = next((message for message in said if message.answer == answer), said[0] if said else PactMessage())
    typed = last.result_type and answer in (last.text, last.answer)
    kept = last.model_dump(
        include={"action", "state", "grounded", "source", "citations", "cut_off", "generated_tokens"}
    )
    return PactMessage(result=last.result if typed else answer, **kept)


def _shown(context: TurnContext, task: str) -> tuple[Turn, ...]:
    """What one agent in its place would read, then the question with the task state."""
    channel, node = context.channel, context.node
    shown = [message for _, message in history.select_now(channel, node.name, node.history)]
    asked = max(n for n, message in enumerate(shown) if message.sender == USER)
    question = shown.pop(asked)
    messages = [
        message.model_copy(update={"id": OUTER + message.id, "update": None})
        if message.sender == USER
        else PactMessage(
            id=OUTER + message.id,
            sender=OUTER + message.sender,
            result=context.show(message),
            protocol=message.protocol,
            generated_tokens=message.generated_tokens,
        )
        for message in shown
    ]
    update = channel.task.changes_since(TaskState()) or None
    text = f"{question.text}\n{task}".strip()
    messages.append(question.model_copy(update={"id": f"0:{USER}", "turn": 0, "result": text, "update": update}))
    return tuple(Turn(number=0, sender=USER, branch=n, messages=(message,)) for n, message in enumerate(messages))
