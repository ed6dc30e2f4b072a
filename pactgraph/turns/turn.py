"""An agent's turn: read the channel, think, project the output, write."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.types import Command
from pydantic import BaseModel

from pactgraph.agent import Agent, GraphAgent
from pactgraph.base.effects import Effects
from pactgraph.errors import ContextError, InputError, missing_extra
from pactgraph.graph.routes import Route
from pactgraph.ledger import Reading
from pactgraph.message import USER, PactMessage, register_result_type
from pactgraph.models import load_model
from pactgraph.protocols import history
from pactgraph.protocols.base import EdgeProtocol, TurnView
from pactgraph.protocols.form import Field, Form
from pactgraph.protocols.labels import defuse
from pactgraph.protocols.reply import Reply, find_answer
from pactgraph.turns import prompt, streaming
from pactgraph.turns.agent_graph import fitted
from pactgraph.turns.budget import BudgetSpent
from pactgraph.turns.client import ModelClient, Request
from pactgraph.turns.graph_thinking import GraphThinking
from pactgraph.turns.meter import Meter
from pactgraph.turns.rewritten_loop import LoopRewriter, RewrittenLoop
from pactgraph.turns.seat import Sitting, node_output
from pactgraph.turns.thinking import OwnThinking, Thinking
from pactgraph.turns.tool_loop import Toolbox
from pactgraph.turns.typed import ResultType
from pactgraph.turns.window import Window

_QUOTED_IN_REPAIR = 2000
_PROSE = Form((Field("final_answer", "Final Answer"),))


class AgentNode:
    """An agent bound to a graph: its model resolved, and its edges known."""

    def __init__(
        self,
        agent: Agent,
        speaker: Callable[[], ModelClient],
        teammates: Mapping[str, str],
        routes: Sequence[Route],
        lead: EdgeProtocol,
    ) -> None:
        self.agent, self.teammates, self.lead = agent, teammates, lead
        self.thinking = _thinking(agent, speaker)
        self.result_type = ResultType(agent.result_type) if agent.result_type else None
        protocols = [route.protocol for route in routes]
        self.rewriters = {p: ModelClient(load_model(p.model)) for p in protocols if p.model is not None}


def _thinking(agent: Agent, speaker: Callable[[], ModelClient]) -> Callable[[Sitting, Meter], Thinking]:
    if isinstance(agent, GraphAgent):
        return partial(GraphThinking, fitted(agent.graph), False)
    if not agent.middleware:
        return partial(OwnThinking, speaker(), Toolbox(agent.name, agent.tools) if agent.tools else None)
    if len(agent.middleware) == 1 and isinstance(rewriter := agent.middleware[0], LoopRewriter):
        return partial(RewrittenLoop, rewriter, speaker(), Toolbox(agent.name, agent.tools) if agent.tools else None)
    try:
        from pactgraph.turns.middleware import agent_graph
    except ImportError:
        raise missing_extra("Middleware", "langchain") from None
    return partial(GraphThinking, fitted(agent_graph(speaker(), agent.tools, agent.middleware)), True)


class AgentTurn:
    gives_orders = False
    """Whether its messages route the run, so that a selector must leave their readers on them."""

    def __init__(self, node: AgentNode, sitting: Sitting) -> None:
        self.node, self.sitting = node, sitting
        self.formed = False
        self._projected: tuple[Reply, TurnView, PactMessage] | None = None

    def take(self) -> Effects[Any]:
        self._read()
        try:
            reply = yield from self._think()
        except BudgetSpent:
            return self._write_unfinished()
        return (yield from self._deliver(reply))

    def _deliver(self, first: Reply) -> Effects[Any]:
        reply = yield from self._repaired(first)
        # The answer beside a result that failed its type is likely that same result.
        answer = self._answer(reply) or (None if isinstance(self._value(first), str) else self._answer(first))
        messages = []
        for route in self.sitting.routes(self.thinking.work.goto):
            messages.append((route, (yield from self._project(route, reply, answer, first))))
        return self._write(messages, answer or self._conclusion(reply))

    def _read(self) -> None:
        sitting, agent, seat, channel = self.sitting, self.node.agent, self.sitting.seat, self.sitting.channel
        self.window = window = Window(sitting)
        task, dealt = sitting.assignment()
        answering = sitting.answering()
        self.view = TurnView(
            sender=seat.name,
            question=f"{channel.question}\n{task}".strip(),
            received=tuple(message for _, message in window.selected if message.sender != USER),
            documents=agent.documents + dealt,
            has_tools=agent.has_tools,
            answering=answering,
            chat=answering != "no" and sitting.speaks_to_user and not agent.result_type,
        )
        growing = window.growing
        conflicts = [prompt.render_conflict(c) for c in channel.task.conflicts if growing and seat.name in c.authors]
        self.ask = "\n\n".join(filter(None, [*conflicts, task, sitting.gate.ask if sitting.gate else "", self._ask()]))
        system = prompt.system_text(seat.name, list(self.node.teammates), agent.instructions, self._format())
        window.lay_out(system, self.view.documents, self.ask)
        since = history.last_turn_of(channel.turns, seat.name)
        self.meter = Meter(seat.name, [Reading(m, text, turn.number >= since) for turn, m, text in window.prompt.parts])
        self.thinking = self.node.thinking(sitting, self.meter)

    def _ask(self) -> str:
        if self.view.answering == "no" and self.view.documents:
            return prompt.ASK_FOR_FACTS
        return (prompt.CHAT_ASKS if self.view.chat else prompt.ASKS)[self.view.answering]

    def _format(self) -> str:
        typed = self.node.result_type
        return "\n".join(filter(None, [self.node.lead.instructions(self.view), typed.instructions if typed else ""]))

    def _form(self) -> Form | None:
        form = self.node.lead.form(self.view)
        self.formed = form is not None
        if self._in_prose:
            return _PROSE if form else None
        return self.node.result_type.shape(form) if self.node.result_type else form

    @property
    def _in_prose(self) -> bool:
        """A reply to the user crosses no edge, so no protocol applies to it."""
        return self.view.chat and self.view.answering == "must"

    @property
    def _for_a_person(self) -> bool:
        """Whether the answer may be prose, in which a line such as "State: Oregon" is not a field."""
        return bool(self.sitting.channel.asked.origin or self.sitting.scope.in_chat)

    def _answer_so_far(self, text: str) -> str | None:
        return find_answer(text, self.view.quoted_labels, required=False, prose=self._for_a_person)

    def _think(self) -> Effects[Reply]:
        sitting, thinking, view = self.sitting, self.thinking, self.view
        # A typed result may yet need a repair, so it waits until it is whole.
        live = view.answering != "no" and sitting.gives_the_answer and not self.node.result_type
        if live and streaming.is_streamed(sitting.config):
            reply_id, required = streaming.reply_id(sitting.channel), view.answering == "must"
            thinking.feed = streaming.AnswerFeed(sitting.scope.answer, reply_id, self._answer_so_far, required=required)
        window, rounds = self.window, self.node.agent.max_tool_rounds
        reply = yield from window.fit(
            thinking, lambda: thinking.think(self._request(window.prompt.messages), rounds), looping=True
        )
        if thinking.work.results:
            self.view = replace(view, tool_results=tuple(thinking.work.results))
        return reply or (yield from self._conclude(None, prompt.TOOLS_ARE_OVER))

    def _conclude(self, faulty: str | None, ask: str) -> Effects[Reply]:
        reply = yield from self.window.fit(self.thinking, lambda: self.thinking.conclude(self._follow_up(faulty, ask)))
        return reply or Reply("")

    def _led(self, reply: Reply) -> PactMessage:
        """The leading protocol's projection, which a turn asks for several times."""
        if not (self._projected and self._projected[0] is reply and self._projected[1] is self.view):
            self._projected = reply, self.view, self.node.lead.project(reply, self.view)
        return self._projected[2]

    def _fault(self, reply: Reply) -> str | None:
        """What is wrong with the reply's format, if anything."""
        if self._in_prose or reply.value is not None:
            return None
        if self._led(reply).malformed:
            return prompt.REPAIR
        value = self._value(reply)
        return value if isinstance(value, str) else None

    def _value(self, reply: Reply) -> BaseModel | str | None:
        if reply.value is not None or self.node.result_type is None:
            return reply.value
        return self.node.result_type.read(self._conclusion(reply))

    def _repaired(self, reply: Reply) -> Effects[Reply]:
        thinking, generated = self.thinking, self.thinking.generated
        # A cap that fell inside the reasoning would only fall there again, and a streamed answer is already out.
        if (reply.cut_off and not reply.text) or self.sitting.scope.answer.sent or not (fault := self._fault(reply)):
            return reply
        ask = f"{fault} Write it again. {self._format()}\n{self._ask()}"
        try:
            repaired = yield from self._conclude(reply.text[:_QUOTED_IN_REPAIR] or "(nothing)", ask)
        except ContextError:
            return self._or_bare(reply)
        except BudgetSpent:
            thinking.out_of_budget = True
            return reply
        thinking.generated = generated
        repaired = self._or_bare(repaired)
        if reply.text and (not repaired.text or self._fault(repaired)):
            return self._or_bare(reply)
        return replace(repaired, reasoning=reply.reasoning or repaired.reasoning)

    def _or_bare(self, reply: Reply) -> Reply:
        """Told what is wrong with its JSON, a model often sends just the JSON, without the format around it."""
        typed = self.node.result_type
        return (typed.bare(reply) if typed and self._fault(reply) else None) or reply

    def _request(self, messages: Sequence[BaseMessage], **options: Any) -> Request:
        return Request(
            messages, form=self._form(), thinking=self.node.lead.thinking, stable=self.window.prompt.stable, **options
        )

    def _follow_up(self, faulty: str | None, ask: str) -> Request:
        """A request with a form, and so without tools. Their results go in as text, which every provider accepts."""
        results = [f"Your tool {result.title} returned:\n{defuse(result.text)}" for result in self.view.tool_results]
        results = self.window.tool_results(results)
        *earlier, last = self.window.prompt.messages
        if faulty is None:
            closing: list[BaseMessage] = [HumanMessage("\n\n".join([last.text, *results, ask]))]
        else:
            closing = [last, AIMessage(faulty), HumanMessage("\n\n".join([*results, ask]))]
        return self._request([*earlier, *closing], repair=bool(faulty), closing=True)

    def _answer(self, reply: Reply) -> str | None:
        if self.view.answering == "no":
            return None
        if self._in_prose:
            # Prose may say "the final answer is" in passing, and the user should get all of it.
            return (
                find_answer(reply.text, self.view.quoted_labels, required=True, labelled=True, prose=True)
                or self._conclusion(reply)
                or None
            )
        required = self.view.answering == "must"
        return find_answer(reply.text, self.view.quoted_labels, required=required, prose=self._for_a_person)

    def _conclusion(self, reply: Reply) -> str:
        """What stands for an answer that was not labelled: the Result of a reply in form, or else all of the reply."""
        if not self.formed:
            return reply.text
        message = self._led(reply)
        return reply.text if message.malformed else message.text or reply.text

    def _project(self, route: Route, reply: Reply, answer: str | None, first: Reply) -> Effects[PactMessage]:
        protocol, value = route.protocol, self._value(reply)
        if (
            reply.value is not None
            and first.value is None
            and not (framed := protocol.project(first, self.view)).malformed
        ):
            message = framed
        elif self._in_prose or reply.value is not None:
            message = PactMessage(result=answer or "")
        elif protocol in self.node.rewriters and route.readers and reply.text and value is None:
            message = protocol.project((yield from self._rewritten(protocol, reply)), self.view)
        else:
            message = self._led(reply) if protocol is self.node.lead else protocol.project(reply, self.view)
        if not isinstance(message, PactMessage):
            raise InputError(f"{type(protocol).__name__}.project must return a PactMessage, not {message!r:.60}.")
        extras: dict[str, Any] = {"answer": answer, "malformed": message.malformed or isinstance(value, str)}
        if isinstance(value, BaseModel):
            extras |= {"result": value, "result_type": register_result_type(type(value))}
        return self._stamped(message.model_copy(update=extras), reply)

    def _stamped(self, message: PactMessage, reply: Reply) -> PactMessage:
        update = self.thinking.work.update
        extras: dict[str, Any] = {
            "cut_off": reply.cut_off,
            "generated_tokens": self.thinking.generated,
            "update": (update + message.update if message.update else update) or None,
        }
        if reply.cut_off and not reply.text:
            extras["result"] = f"{message.text}\n{prompt.CUT_OFF}".strip()
        return message.model_copy(update=extras)

    def _rewritten(self, protocol: EdgeProtocol, reply: Reply) -> Effects[Reply]:
        speaker = self.node.rewriters[protocol]
        request = Request([HumanMessage(protocol.rewrite_prompt(reply, self.view))])
        try:
            generation = yield from speaker.call(request, self.sitting.caller)
        except BudgetSpent:
            self.thinking.out_of_budget = True
            return reply
        self.meter.add(speaker.name, generation.usage, (), generation.chars, speaker.count)
        return generation.reply if generation.reply.text else reply

    def _write(self, messages: Sequence[tuple[Route, PactMessage]], conclusion: str, **fields: Any) -> Any:
        work, fields = self.thinking.work, {"history": self.sitting.seat.history, "ask": self.ask, **fields}
        fields |= {"counts": self.thinking.counts, "fold": self.window.fold}
        if self.sitting.gate:
            self.sitting.gate.tool_results = self.view.tool_results
        turn = self.sitting.turn(messages, self.meter.read, conclusion, charges=self.meter.charges(), **fields)
        output = node_output(turn, "budget" if self.thinking.out_of_budget else None, work.state, work.goto)
        return [*(Command(update={key: value}) for key, value in work.to_reduce), output] if work.to_reduce else output

    def _write_unfinished(self) -> Any:
        """The budget ran out before a reply. What the tool loop spent and changed is kept."""
        self.thinking.out_of_budget = True
        if not self.meter.charges():
            return node_output(None, "budget")
        update = self.thinking.work.update or None
        message = PactMessage(result="The budget ran out during this turn.", cut_off=True, update=update)
        return self._write([(self.sitting.seat.routes[0], message)], "")
