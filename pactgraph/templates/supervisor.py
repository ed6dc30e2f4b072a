"""One agent delegates to named workers, and answers from what they report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.constants import END, START
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer
from pydantic import BaseModel

from pactgraph.agent import Agent
from pactgraph.base.effects import inline
from pactgraph.channel import Channel, History, Turn
from pactgraph.errors import InputError
from pactgraph.graph.team import Team
from pactgraph.message import PactMessage
from pactgraph.models.prices.parsing import Pricing
from pactgraph.protocols.base import Answering, EdgeProtocol, Route
from pactgraph.protocols.form import Form
from pactgraph.protocols.labels import parse_reply
from pactgraph.protocols.reply import Reply, answer_begun, find_answer
from pactgraph.protocols.reply_format import Projection, Replies, ReplyFormat
from pactgraph.protocols.rules import TeamRules
from pactgraph.selector.selector import SelectorLike
from pactgraph.templates.common import Member, start_graph
from pactgraph.templates.orders import Orders, read_orders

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
    keep_going: bool = False,
    store: BaseStore | None = None,
    context_schema: type[Any] | None = None,
    max_cost: float | None = None,
    prices: Pricing | None = None,
) -> Team:
    """Let the first agent delegate to the others, and answer from what they report.

    Args:
        agents: The `Agent` that leads, then its workers: agents, functions or teams.
        model: For the agents that have none: a LangChain chat model, or a string as for `load_model`.
        protocol: What crosses each edge: a protocol's name, or an `EdgeProtocol`.
        history: Which messages an agent reads: `all`, `last`, `round` or `inbox`.
        turns: 11 by default. A round of delegation takes two.
        budget: The most tokens that a question may take.
        selector: A `Selector`, a `Policy` or a policy's file, to decide how each edge is used.
        checkpointer: A LangGraph checkpointer.
        name: The team's name in traces, and in a team that holds it.
        keep_going: Whether to go on without an agent or a nested team that fails. `channel.failures` then names it.
        store: A LangGraph store, for tools and functions.
        context_schema: The type of the `context` that a run is given, as in LangGraph.
        max_cost: The most that a question may cost, in dollars. Enough is kept back for an answer.
        prices: `Prices` for all models, or a mapping from model names to them, in place of the published ones.

    Example:
        >>> from pactgraph import Agent, ScriptedModel, supervisor
        >>> model = ScriptedModel({"lead": ["To clerk: Find order 7.", "Forward: clerk"], "clerk": "It has shipped."})
        >>> team = supervisor([Agent("lead"), Agent("clerk")], model=model, protocol="conclusion")
        >>> team.invoke({"question": "Where is order 7?"})["answer"]
        'It has shipped.'
    """
    turns = 11 if turns is None else turns
    graph, (lead, *workers) = start_graph(
        "supervisor",
        agents,
        model=model,
        protocol=protocol,
        history=history,
        turns=turns,
        budget=budget,
        max_cost=max_cost,
        prices=prices,
        selector=selector,
        keep_going=keep_going,
        store=store,
        context_schema=context_schema,
    )
    if not workers or not isinstance(graph._members.get(lead), Agent):
        raise InputError("A supervisor team is an Agent that leads, followed by at least one worker.")

    def may_answer(agent: str, channel: Channel, holders: frozenset[str]) -> Answering:
        return "no" if agent != lead else "must" if channel.turns_taken + 3 > turns else "may"

    def delegate(state: dict[str, Any], config: RunnableConfig) -> list[str]:
        messages = state["channel"].turns[-1].messages
        refused = messages[0].malformed and messages[0].state
        return [lead] if refused else [worker for m in messages for worker in m.to] or [END]

    graph.rules = TeamRules(may_answer=may_answer, answer_ends_run=True)
    graph._reply_formats[lead] = _OrdersFormat
    graph.add_edge(START, lead)
    graph.add_conditional_edges(lead, inline("delegate", delegate), [*workers, lead, END])
    for worker in workers:
        graph.add_edge(worker, lead)
    return graph.compile(checkpointer, name=name, store=store)


class _OrdersFormat(ReplyFormat):
    """The supervisor's replies. Its orders are routing, so their format is the template's, whatever the protocol."""

    gives_orders = True

    def instructions(self) -> str:
        workers = (f"- {name}: {about}".rstrip(": ") for name, about in self.teammates.items())
        typed = f"\nFor that answer: {self.result_type.instructions}" if self.result_type else ""
        return _FORMAT.format(workers="\n".join(workers)) + typed

    def ask(self) -> str:
        last = self.channel.turns[-1]
        faulty = last.sender == self.view.sender and last.messages[0].malformed
        prose = " Write an answer in ordinary prose." if self.view.chat else ""
        return f"{last.messages[0].state if faulty else ''} {_ASKS[self.view.answering]}{prose}".strip()

    def form(self) -> Form | None:
        return None

    def answer_so_far(self, text: str) -> str | None:
        # Orders come first, and an answer that follows them is only a guess at what the workers will say.
        answer = answer_begun(parse_reply(text), required=False)
        return answer if answer and read_orders(text, self.teammates) == Orders() else None

    def fault(self, reply: Reply) -> str | None:
        """Only an answer that does not fit `result_type`. A faulty order is put right in a turn of its own."""
        orders = self._orders(reply) if self.result_type else None
        if not (self.result_type and orders) or orders.tasks or orders.fault:
            return None
        value = self.result_type.read(self._answer_in(reply, orders))
        return value if isinstance(value, str) else None

    def can_be_rewritten(self, reply: Reply) -> bool:
        return False

    def project(self, replies: Replies, routes: Sequence[Route]) -> Projection:
        reply, to_nobody = replies.final, Route(self.protocol, ())
        orders = self._orders(reply)
        if orders.fault and not replies.streamed:
            return Projection([(to_nobody, PactMessage(state=orders.fault, result=reply.text, malformed=True))])
        if orders.tasks and not replies.streamed:
            tasks = [(Route(self.protocol, (name,)), self._task(reply, text)) for name, text in orders.tasks.items()]
            return Projection(tasks, addressed=True)
        answer, report = self._answer_in(reply, orders), self._latest(orders.forward)
        value = self.result_type.read(answer) if self.result_type else None
        forwarded = report.messages[0].result if report and report.messages[0].result_type else answer
        result = value if isinstance(value, BaseModel) else forwarded
        message = PactMessage(result=result, answer=answer or None, malformed=isinstance(value, str))
        return Projection([(to_nobody, message)], answer)

    def _orders(self, reply: Reply) -> Orders:
        orders = read_orders(reply.text, self.teammates)
        if orders.tasks and self.view.answering == "must":
            orders.fault = "It is too late to delegate."
        elif orders.forward and not (orders.tasks or self._latest(orders.forward)):
            orders.fault = f"{orders.forward} has not replied yet to this question. Delegate first."
        return orders

    def _answer_in(self, reply: Reply, orders: Orders) -> str:
        if report := self._latest(orders.forward):
            return report.conclusion
        return find_answer(reply.text, required=True, labelled=True) or reply.text

    def _task(self, reply: Reply, text: str) -> PactMessage:
        # A protocol that asks for a format of its own got none, so the task goes as it was written.
        if self.protocol.instructions(self.view):
            return PactMessage(result=text.strip())
        return self.protocol.project(replace(reply, text=text.strip()), self.view)

    def _latest(self, worker: str | None) -> Turn | None:
        """A worker's reply to this question. One to an earlier question of the thread would answer the wrong thing."""
        turns = reversed(self.channel.current)
        return next(
            (turn for turn in turns if turn.sender == worker and turn.messages and not (turn.spared or turn.failed)),
            None,
        )
