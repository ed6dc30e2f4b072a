"""One agent delegates to named workers, and answers from what they report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.constants import END, START
from langgraph.types import Checkpointer

from pactgraph.agent import Agent
from pactgraph.base.effects import Effects, inline
from pactgraph.channel import Channel, History, Turn
from pactgraph.errors import InputError
from pactgraph.graph.routes import Route
from pactgraph.graph.team import Team
from pactgraph.message import PactMessage
from pactgraph.protocols.base import Answering, EdgeProtocol
from pactgraph.protocols.form import Form
from pactgraph.protocols.reply import Reply, find_answer
from pactgraph.selector.selector import SelectorLike
from pactgraph.templates.common import Member, seat
from pactgraph.templates.orders import Orders, read_orders
from pactgraph.turns.turn import AgentTurn

_FORMAT = """Your workers:
{workers}

Reply in one of three ways.
To delegate, write a line for each worker, who sees only the question and that line: To WORKER: the task
To pass a worker's latest reply to the user word for word: Forward: WORKER
To answer the user yourself: Final Answer: the answer"""
_ASKS = {"may": "Your turn.", "must": "You can delegate no more. Forward a worker's reply, or answer."}


def supervisor(
    agents: Sequence[Member],
    *,
    model: BaseChatModel | str | None = None,
    protocol: EdgeProtocol | str = "pact",
    history: History = "inbox",
    turns: int | None = None,
    budget: int | None = None,
    selector: SelectorLike | None = None,
    checkpointer: Checkpointer = None,
    name: str = "supervisor",
) -> Team:
    """Let the first agent lead the others. A round of delegation takes two of the `turns` (11 by default)."""
    turns = 11 if turns is None else turns
    graph, (lead, *workers) = seat(
        "supervisor",
        agents,
        model=model,
        protocol=protocol,
        history=history,
        turns=turns,
        budget=budget,
        selector=selector,
    )
    if not workers or not isinstance(graph._members.get(lead), Agent):
        raise InputError("A supervisor team is an Agent that leads, followed by at least one worker.")

    def may_answer(agent: str, channel: Channel, holders: frozenset[str]) -> Answering:
        return "no" if agent != lead else "must" if channel.turns_taken + 3 > turns else "may"

    def delegate(state: dict[str, Any], config: RunnableConfig) -> list[str]:
        messages = state["channel"].turns[-1].messages
        return [lead] if messages[0].malformed else [worker for m in messages for worker in m.to] or [END]

    graph._answer_rule, graph._answer_ends_run = may_answer, True
    graph._turn_kinds[lead] = _Leading
    graph.add_edge(START, lead)
    graph.add_conditional_edges(lead, inline("delegate", delegate), [*workers, lead, END])
    for worker in workers:
        graph.add_edge(worker, lead)
    return graph.compile(checkpointer, name=name)


class _Leading(AgentTurn):
    """The supervisor's turn. Its orders are routing, so their format is the template's, whatever the protocol."""

    gives_orders = True

    def _format(self) -> str:
        return _FORMAT.format(
            workers="\n".join(f"- {name}: {about}".rstrip(": ") for name, about in self.node.teammates.items())
        )

    def _form(self) -> Form | None:
        return None

    def _ask(self) -> str:
        last = self.sitting.channel.turns[-1]
        faulty = last.sender == self.view.sender and last.messages[0].malformed
        prose = " Write an answer in ordinary prose." if self.view.chat else ""
        return f"{last.messages[0].state if faulty else ''} {_ASKS[self.view.answering]}{prose}".strip()

    def _answer_so_far(self, text: str) -> str | None:
        # Orders come first, and an answer that follows them is only a guess at what the workers will say.
        answer = find_answer(text, required=False, prose=True)
        return answer if answer and read_orders(text, self.node.teammates) == Orders() else None

    def _deliver(self, first: Reply) -> Effects[Any]:
        yield from ()
        orders, protocol = read_orders(first.text, self.node.teammates), self.node.lead
        report = self._latest(orders.forward)
        if orders.tasks and self.view.answering == "must":
            orders.fault = "It is too late to delegate."
        elif orders.forward and not (orders.tasks or report):
            orders.fault = f"{orders.forward} has not replied yet to this question. Delegate first."
        if orders.fault and not self.sitting.scope.answer.sent:
            refused = PactMessage(state=orders.fault, result=first.text, malformed=True)
            return self._write([(Route(protocol, ()), self._stamped(refused, first))], "")
        if orders.tasks and not self.sitting.scope.answer.sent:
            tasks = [
                (Route(protocol, (w,)), self._task(replace(first, text=t.strip()))) for w, t in orders.tasks.items()
            ]
            return self._write(tasks, "", addressed=True)
        if report:
            answer, result = report.conclusion, report.messages[0].result if report.messages[0].result_type else None
        else:
            answer, result = find_answer(first.text, required=True, labelled=True, prose=True) or first.text, None
        message = PactMessage(result=answer if result is None else result, answer=answer or None)
        return self._write([(Route(protocol, ()), self._stamped(message, first))], answer)

    def _task(self, reply: Reply) -> PactMessage:
        # A protocol that asks for a format of its own got none, so the task goes as it was written.
        protocol = self.node.lead
        message = (
            PactMessage(result=reply.text) if protocol.instructions(self.view) else protocol.project(reply, self.view)
        )
        return self._stamped(message, reply)

    def _latest(self, worker: str | None) -> Turn | None:
        """A worker's reply to this question. One to an earlier question of the thread would answer the wrong thing."""
        turns = reversed(self.sitting.channel.current)
        return next((turn for turn in turns if turn.sender == worker and turn.messages and not turn.spared), None)
