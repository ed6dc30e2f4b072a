"""An agent's turn: read the channel, think, project the output, write."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from pactgraph import history, prompt
from pactgraph.agent import Agent
from pactgraph.audience import Route
from pactgraph.budget import BudgetSpent
from pactgraph.errors import InputError
from pactgraph.message import USER, PactMessage
from pactgraph.meter import Meter
from pactgraph.models import load_model
from pactgraph.protocols.base import EdgeProtocol, TurnView
from pactgraph.protocols.labels import defuse
from pactgraph.protocols.reply import Reply, find_answer
from pactgraph.seat import Sitting, node_output
from pactgraph.speaker import Generation, Request, Speaker
from pactgraph.steps import Steps
from pactgraph.tool_loop import Toolbox, ToolWork

_QUOTED_IN_REPAIR = 2000


class AgentNode:
    """An agent bound to a graph: its model resolved, and its edges known."""

    def __init__(
        self, agent: Agent, speaker: Speaker, teammates: Sequence[str], routes: Sequence[Route], lead: EdgeProtocol
    ) -> None:
        self.agent, self.speaker, self.teammates, self.lead = agent, speaker, teammates, lead
        self.toolbox = Toolbox(agent.name, agent.tools) if agent.tools else None
        protocols = [route.protocol for route in routes]
        self.rewriters = {p: Speaker(load_model(p.model)) for p in protocols if p.model is not None}

    def __call__(self, sitting: Sitting) -> Steps[Any]:
        return AgentTurn(self, sitting).take()


class AgentTurn:
    def __init__(self, node: AgentNode, sitting: Sitting) -> None:
        self.node, self.sitting = node, sitting
        self.work = ToolWork()
        self.out_of_budget = False
        self.generated = 0
        self._read()

    def take(self) -> Steps[Any]:
        try:
            reply = yield from self._think()
        except BudgetSpent:
            return self._write_unfinished()
        first = reply
        if self._needs_repair(reply):
            reply = yield from self._repair(reply)
        answer = self._answer(reply) or self._answer(first)
        messages = []
        for route in self.sitting.routes(self.work.goto):
            message = yield from self._project(route, reply, answer)
            messages.append((route, message))
        return self._write(messages, answer or self._conclusion(reply))

    def _read(self) -> None:
        agent, seat, channel = self.node.agent, self.sitting.seat, self.sitting.channel
        selected = history.select(channel.turns, seat.name, seat.history)
        task, dealt = self.sitting.assignment()
        self.view = TurnView(
            sender=seat.name,
            question=f"{channel.question}\n{task}".strip(),
            received=tuple(message for _, message in selected if message.sender != USER),
            documents=agent.documents + dealt,
            has_tools=bool(agent.tools),
            answering=self.sitting.answering(),
        )
        growing = seat.history in history.GROWING
        conflicts = [prompt.render_conflict(c) for c in channel.task.conflicts if growing and seat.name in c.authors]
        self.ask = "\n\n".join(filter(None, [*conflicts, task, prompt.ASKS[self.view.answering]]))
        format_ = self.node.lead.instructions(self.view)
        self.prompt = prompt.build(
            seat.name,
            prompt.system_text(seat.name, self.node.teammates, agent.instructions, format_),
            self.view.documents,
            selected,
            self.sitting.show,
            ["" if growing else prompt.render_task(channel.task), self.ask],
            replay=growing,
        )
        since = history.last_turn_of(channel.turns, seat.name)
        self.meter = Meter.start(seat.name, self.node.speaker, self.prompt.parts, since)

    def _think(self) -> Steps[Reply]:
        toolbox, lead = self.node.toolbox, self.node.lead
        if toolbox is None:
            request = Request(self.prompt.messages, form=lead.form(self.view), thinking=lead.thinking)
            return (yield from self._call(request)).reply
        for _ in range(self.node.agent.max_tool_rounds):
            request = Request([*self.prompt.messages, *self.work.exchange], toolbox.schemas, thinking=lead.thinking)
            generation = yield from self._call(request)
            if not (generation.message.tool_calls or generation.message.invalid_tool_calls):
                return generation.reply
            yield from self.work.run(toolbox, generation.message, self.sitting.state, self.sitting.caller)
            self.view = replace(self.view, tool_results=tuple(self.work.results))
        request = self._follow_up(None, prompt.TOOLS_ARE_OVER)
        return (yield from self._call(request)).reply

    def _needs_repair(self, reply: Reply) -> bool:
        # A cap that fell inside the reasoning would only fall there again.
        return not (reply.cut_off and not reply.text) and self.node.lead.project(reply, self.view).malformed

    def _repair(self, reply: Reply) -> Steps[Reply]:
        ask = f"{prompt.REPAIR} {self.node.lead.instructions(self.view)}\n{prompt.ASKS[self.view.answering]}"
        generated = self.generated
        try:
            request = self._follow_up(reply.text[:_QUOTED_IN_REPAIR] or "(nothing)", ask)
            repaired = (yield from self._call(request)).reply
        except BudgetSpent:
            self.out_of_budget = True
            return reply
        self.generated = generated
        if reply.text and (not repaired.text or self.node.lead.project(repaired, self.view).malformed):
            return reply
        return replace(repaired, reasoning=reply.reasoning or repaired.reasoning)

    def _follow_up(self, faulty: str | None, ask: str) -> Request:
        """A request with a form, and so without tools. Their results go in as text, which every provider accepts."""
        results = [f"Your tool {result.title} returned:\n{defuse(result.text)}" for result in self.work.results]
        *earlier, last = self.prompt.messages
        if faulty is None:
            closing: list[BaseMessage] = [HumanMessage("\n\n".join([last.text, *results, ask]))]
        else:
            closing = [last, AIMessage(faulty), HumanMessage("\n\n".join([*results, ask]))]
        lead = self.node.lead
        return Request([*earlier, *closing], form=lead.form(self.view), repair=bool(faulty), thinking=lead.thinking)

    def _call(self, request: Request) -> Steps[Generation]:
        generation = yield from self.node.speaker.call(request, self.sitting.caller)
        self.meter.add(generation)
        self.generated = generation.usage.output_tokens
        self.out_of_budget |= generation.hit_budget
        return generation

    def _answer(self, reply: Reply) -> str | None:
        if self.view.answering == "no":
            return None
        return find_answer(reply.text, self.view.quoted_labels, required=self.view.answering == "must")

    def _conclusion(self, reply: Reply) -> str:
        """What stands for an answer that was not labelled: the Result of a reply in form, or else all of the reply."""
        lead = self.node.lead
        if self.view.answering == "no" or lead.form(self.view) is None:
            return reply.text
        message = lead.project(reply, self.view)
        return reply.text if message.malformed else message.text or reply.text

    def _project(self, route: Route, reply: Reply, answer: str | None) -> Steps[PactMessage]:
        protocol = route.protocol
        if protocol in self.node.rewriters and route.readers and reply.text:
            reply = yield from self._rewrite(protocol, reply)
        message = protocol.project(reply, self.view)
        if not isinstance(message, PactMessage):
            raise InputError(f"{type(protocol).__name__}.project must return a PactMessage, not {message!r:.60}.")
        extras = {
            "answer": answer,
            "cut_off": reply.cut_off,
            "generated_tokens": self.generated,
            "update": (self.work.update + message.update if message.update else self.work.update) or None,
        }
        if reply.cut_off and not reply.text:
            extras["result"] = f"{message.text}\n{prompt.CUT_OFF}".strip()
        return message.model_copy(update=extras)

    def _rewrite(self, protocol: EdgeProtocol, reply: Reply) -> Steps[Reply]:
        speaker = self.node.rewriters[protocol]
        request = Request([HumanMessage(protocol.rewrite_prompt(reply, self.view))])
        try:
            generation = yield from speaker.call(request, self.sitting.caller)
        except BudgetSpent:
            self.out_of_budget = True
            return reply
        self.meter.add_private(speaker, generation.usage)
        return generation.reply if generation.reply.text else reply

    def _write(self, messages: Sequence[tuple[Route, PactMessage]], conclusion: str) -> Any:
        seat = self.sitting.seat
        turn = self.sitting.turn(
            messages,
            self.meter.readings,
            charges=self.meter.charges(),
            history=seat.history,
            ask=self.ask,
            answer=None if self.view.answering == "no" else conclusion,
        )
        return node_output(turn, "budget" if self.out_of_budget else None, self.work.state, self.work.goto)

    def _write_unfinished(self) -> Any:
        """The budget ran out before a reply. What the tool loop spent and changed is kept."""
        self.out_of_budget = True
        if not self.meter.usage.calls:
            return node_output(None, "budget")
        message = PactMessage(
            result="The budget ran out during this turn.", cut_off=True, update=self.work.update or None
        )
        return self._write([(self.sitting.seat.routes[0], message)], "")
