"""One turn, from top to bottom: decide, read, think, project, write.

decide    Is the turn taken at all? A team may have a selector: a policy that can skip or shorten a message, spare
          the sender's call, give the reader a stronger model, or have it start afresh from the task state.
read      Choose the messages that the agent may see (its window) and its passages, and lay out its prompt.
think     Call its model and tools in private, and have a reply that misses the format repaired once. A prompt that
          overflows the context is folded: older messages give way to a snapshot of the task. An agent with a reading
          budget reads on, and is asked again, while it lacks the answer.
project   Make one message of the reply for each protocol that leaves the agent.
write     Sign the messages, and hand them to the channel with what the turn cost.

Each step takes values and returns a value, under a frozen `TurnContext`. Only the `AgentLoop` and the `Inquiry`
change as they go. Functions and nested teams take turns too: they share `run_node` and `sign`.

A function that returns `Effects` is a generator that yields whatever blocks, so that it serves sync and async runs
alike. Read `yield from` as `await`.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from pactgraph._langgraph.runtime import is_streamed
from pactgraph.agent import Agent
from pactgraph.base.effects import Effects
from pactgraph.base.text import describe, printable
from pactgraph.channel import Failure, Stop, Turn
from pactgraph.document import Document
from pactgraph.errors import ContextError, InputError
from pactgraph.ledger import Reading, cost_of
from pactgraph.message import USER, PactMessage
from pactgraph.protocols.base import EdgeProtocol, TurnView
from pactgraph.protocols.numbered import Numbered, Numbering
from pactgraph.protocols.reply import Reply
from pactgraph.protocols.reply_format import CUT_OFF, Projection, Replies, ReplyFormat
from pactgraph.protocols.typed import ResultType
from pactgraph.turns import prompt
from pactgraph.turns.budget import BudgetSpent
from pactgraph.turns.client import ModelClient
from pactgraph.turns.context import NodeSpec, TurnContext, Unfinished
from pactgraph.turns.decisions import Selection, TurnDecisions
from pactgraph.turns.inquiry import Inquiry
from pactgraph.turns.loop import AgentLoop, LoopOutcome
from pactgraph.turns.streaming import AnswerFeed, reply_id
from pactgraph.turns.window import Window

TakeTurn = Callable[[TurnContext, TurnDecisions | None], Effects[Any]]
"""The turn of one kind of node. It returns the node's output, for LangGraph."""

FAILED = "This turn failed with an error, so there is no result."
_log = logging.getLogger("pactgraph")


@dataclass(frozen=True)
class AgentSpec:
    """An agent as one graph runs it, with its model resolved and its edges known."""

    agent: Agent
    teammates: Mapping[str, str]
    protocol: EdgeProtocol
    """The one whose demands the agent's reply follows. Its other edges' protocols ask for nothing more."""
    reply_format: type[ReplyFormat]
    result_type: ResultType | None
    start_loop: Callable[[TurnContext, Window], AgentLoop]
    rewriters: Mapping[EdgeProtocol, ModelClient]
    """For the protocols that have a model of their own, as `Summary` can."""
    small_model: bool = False
    """Whether its model gets the aids for tiny models."""
    start_inquiry: Callable[[TurnContext], Inquiry] | None = None
    """Only an agent that chooses what to read, or must cite what it read, has one."""
    stronger: "AgentSpec | None" = None
    """The same agent on the model that a selector escalates to."""


@dataclass(frozen=True)
class Thought:
    """What came of thinking."""

    replies: Replies | None
    """None if the budget ran out before there was a reply."""
    reply_format: ReplyFormat
    """As `read` made it, but with the tools' results among the evidence."""
    outcome: LoopOutcome


def run_node(
    node: NodeSpec, selection: Selection | None, take_turn: TakeTurn, given: Any, config: RunnableConfig
) -> Effects[Any]:
    """Decide, and then take the turn. LangGraph calls this for every node of a team."""
    context = TurnContext.of(node, given, config)
    # A stopped run skips the turn inside the node: routing around it would leave a join waiting.
    if stop := context.stop:
        return node_output(None, stop)
    trace = context.run.trace
    with trace.within(trace.start_turn(node.name)) as span:
        context = replace(context, span=span)
        decisions = TurnDecisions(selection, context) if selection else None
        if decisions and decisions.spares:
            return node_output(sign(context, decisions, Projection([]), spared=True))
        try:
            return (yield from take_turn(context, decisions))
        except Exception as error:
            # Nobody can stand in for the agent that must give the answer.
            needed = context.answering == "must" and context.graph.answer_ends_run and not context.branch
            if needed or not node.optional or isinstance(error, InputError | GraphBubbleUp):
                raise
            trace.failed(span, error)
            return node_output(_sign_failure(context, error))


def agent_turn(spec: AgentSpec, context: TurnContext, decisions: TurnDecisions | None) -> Effects[Any]:
    if decisions and decisions.escalated:
        spec = spec.stronger or spec
    inquiry = spec.start_inquiry(context) if spec.start_inquiry and context.has_documents else None
    loop = None
    try:
        if inquiry:
            yield from inquiry.begin(partial(read, spec, context, decisions, inquiry))
        window, reply_format = read(spec, context, decisions, inquiry)
        loop = spec.start_loop(context, window)
        thought = yield from think(spec, context, loop, reply_format, inquiry)
        projection = project(context, thought, inquiry)
        return write(context, decisions, projection, thought.outcome, inquiry)
    except BaseException as error:
        charges, update = (loop.outcome().charges, loop.outcome().update) if loop else ((), None)
        context.abandon(error, charges + (inquiry.charges if inquiry else ()), update)
        raise


def read(
    spec: AgentSpec, context: TurnContext, decisions: TurnDecisions | None, inquiry: Inquiry | None
) -> tuple[Window, ReplyFormat]:
    """What the model is shown, and what it is asked to write."""
    agent, channel = spec.agent, context.channel
    window = Window.open(context)
    if decisions and decisions.refreshed:
        window = window.refreshed(decisions.since)
    task, documents = context.assignment
    in_chat = bool(channel.asked.origin)  # The question came from a chat message, and has its id.
    # A reply in a chat follows no protocol, unless it is typed or must cite its sources.
    in_prose = in_chat and not (agent.result_type or (inquiry and inquiry.standard.must_cite))
    view = TurnView(
        sender=context.name,
        question=f"{channel.question}\n{task}".strip(),
        received=tuple(message for _, message in window.selected if message.sender != USER),
        documents=inquiry.documents if inquiry else agent.documents + documents,
        has_tools=agent.has_tools,
        answering=context.answering,
        chat=in_prose and context.answering != "no" and context.gives_the_answer,
        small_model=spec.small_model,
    )
    reply_format = spec.reply_format(
        spec.protocol, view, spec.result_type, spec.teammates, channel, for_a_person=in_chat or context.run.in_chat
    )
    # A growing window shows every message but no snapshot of the task, which is where others see the conflicts.
    own_conflicts = [each for each in channel.task.conflicts if window.growing and context.name in each.authors]
    asks = [*map(prompt.render_conflict, own_conflicts), task, decisions.ask if decisions else ""]
    asks += [prompt.CALL_TOOLS_FIRST] if agent.has_tools and not context.node.closing else []
    asks.append(inquiry.ask(reply_format) if inquiry else reply_format.ask())
    system = prompt.system_text(context.name, list(spec.teammates), agent.instructions, reply_format.instructions())
    window = replace(window, system=system, documents=view.documents, ask="\n\n".join(filter(None, asks)))
    if isinstance(spec.protocol, Numbered) and not reply_format.gives_orders:
        numbering = Numbering(view.documents, view.received)
        window = replace(window, documents=numbering.documents, renumbered=numbering.messages)
    return window, reply_format


def think(
    spec: AgentSpec, context: TurnContext, loop: AgentLoop, reply_format: ReplyFormat, inquiry: Inquiry | None
) -> Effects[Thought]:
    """Make every call of the turn. None of them is seen by another agent."""

    def ask(reply_format: ReplyFormat) -> Effects[tuple[Reply, ReplyFormat]]:
        feed = _answer_feed(context, reply_format, inquiry)
        reply = yield from _with_tools(spec.agent, context, loop, reply_format, feed)
        if results := tuple(loop.tools.results):
            reply_format = replace(reply_format, view=replace(reply_format.view, tool_results=results))
        return reply or (yield from loop.follow_up(reply_format, prompt.TOOLS_ARE_OVER)), reply_format

    try:
        first, reply_format = yield from (inquiry.pursue(loop, reply_format, ask) if inquiry else ask(reply_format))
    except BudgetSpent:
        return Thought(None, reply_format, loop.outcome())
    streamed = bool(context.run.answer.sent)
    # A streamed answer is already out, so it is too late to repair it.
    final = first if streamed else (yield from _repaired(loop, reply_format, first))
    rewritten = {}
    for route in context.routes(loop.tools.goto) if spec.rewriters and reply_format.can_be_rewritten(final) else ():
        if route.readers and (client := spec.rewriters.get(route.protocol)):
            request = route.protocol.rewrite_prompt(reply_format.as_read_by(route.protocol, final), reply_format.view)
            rewritten[route.protocol] = (yield from loop.ask_other(client, request)) or final
    return Thought(Replies(first, final, rewritten, streamed), reply_format, loop.outcome())


def _with_tools(
    agent: Agent, context: TurnContext, loop: AgentLoop, reply_format: ReplyFormat, feed: AnswerFeed | None
) -> Effects[Reply | None]:
    """None if it must be asked again without them, as the last turn is when they have used up the money."""
    if not (context.is_last and agent.has_tools):
        return (yield from loop.run(reply_format, agent.max_tool_rounds, feed))
    try:
        reply = yield from loop.run(reply_format, 0 if context.node.closing else agent.max_tool_rounds, feed)
    except BudgetSpent:
        return None
    return None if reply and reply.cut_off and loop.outcome().out_of_budget else reply


def _answer_feed(context: TurnContext, reply_format: ReplyFormat, inquiry: Inquiry | None) -> AnswerFeed | None:
    """What streams the answer to the user. A typed result may yet need a repair, so it waits until it is whole."""
    live = context.answering != "no" and context.gives_the_answer and not reply_format.result_type
    if not (live and is_streamed(context.config)):
        return None
    so_far = partial(inquiry.standard.answer_so_far, reply_format) if inquiry else reply_format.answer_so_far
    return AnswerFeed(context.run.answer, reply_id(context.channel), so_far)


def _repaired(loop: AgentLoop, reply_format: ReplyFormat, reply: Reply) -> Effects[Reply]:
    # A cap that fell inside the reasoning would only fall there again.
    if (reply.cut_off and not reply.text) or not (fault := reply_format.fault(reply)):
        return reply
    ask = f"{fault} Write it again. {reply_format.instructions()}\n{reply_format.ask()}"
    try:
        repair = yield from loop.follow_up(reply_format, ask, faulty=reply)
    except ContextError:
        repair = Reply("")
    except BudgetSpent:
        return reply
    return reply_format.better(reply, repair)


def project(context: TurnContext, thought: Thought, inquiry: Inquiry | None) -> Projection:
    """The messages, each with the task updates that the agent's tools made."""
    replies, outcome = thought.replies, thought.outcome
    if replies is None:
        notice = PactMessage(result="The budget ran out during this turn.", cut_off=True, update=outcome.update or None)
        return Projection([(context.node.routes[0], notice)])

    def finished(message: PactMessage) -> PactMessage:
        update = outcome.update + message.update if outcome.update and message.update else None
        fields: dict[str, Any] = {
            "update": update or outcome.update or message.update or None,
            "cut_off": replies.final.cut_off or message.cut_off,
            "generated_tokens": outcome.generated_tokens,
        }
        if replies.final.cut_off and not replies.final.text:
            fields["result"] = f"{message.text}\n{CUT_OFF}".strip()
        return message.model_copy(update=fields)

    projection = thought.reply_format.project(replies, context.routes(outcome.goto))
    if inquiry:
        projection = inquiry.standard.applied(thought.reply_format, replies, projection)
    return replace(projection, messages=[(route, finished(message)) for route, message in projection.messages])


def write(
    context: TurnContext,
    decisions: TurnDecisions | None,
    projection: Projection,
    outcome: LoopOutcome,
    inquiry: Inquiry | None,
) -> Any:
    """The node's output: the turn for the channel, and whatever the tools wrote to the rest of the state."""
    charges = outcome.charges + (inquiry.charges if inquiry else ())
    if outcome.out_of_budget and not charges:
        return node_output(None, "budget")
    turn = sign(
        context,
        decisions,
        projection,
        outcome.readings,
        outcome.tool_results,
        charges=charges,
        history=context.node.history,
        ask=outcome.window.ask,
        fold=outcome.window.fold,
        counts=outcome.call_counts,
        coverage=inquiry.coverage if inquiry else None,
    )
    output = node_output(turn, "budget" if outcome.out_of_budget else None, outcome.state, outcome.goto)
    # Each write to a key with a reducer needs a command of its own, or only the last would count.
    to_reduce: list[Any] = [Command(update={key: value}) for key, value in outcome.to_reduce]
    return [*to_reduce, output] if to_reduce else output


def sign(
    context: TurnContext,
    decisions: TurnDecisions | None,
    projection: Projection,
    readings: Sequence[Reading] = (),
    tool_results: Sequence[Document] = (),
    /,
    **fields: Any,
) -> Turn:
    """Apply the selector's decisions, give the messages their place in the order, and tell the trace and the stream.

    `fields` are those of the `Turn`.
    """
    messages, conclusion, trace = projection.messages, projection.conclusion, context.run.trace
    if decisions:
        messages, made = decisions.apply(messages, tool_results)
        fields["decisions"] = (*fields.get("decisions", ()), *made)
        trace.decided(context.span, made)
    if earlier := context.run.journal.unfinished.pop(context.place, None):
        fields["charges"] = (*earlier.charges, *fields.get("charges", ()))
    turn = Turn(
        number=context.channel.next_turn,
        sender=context.name,
        branch=context.branch,
        # Not stored twice, if it is the text of the message.
        answer=None if messages and conclusion == messages[0][1].text else conclusion,
        addressed=projection.addressed,
        **fields,
    )
    signed = []
    for n, (route, message) in enumerate(messages):
        place = {"id": f"{turn.id}/{n}" if n else turn.id, "turn": turn.number, "sender": turn.sender}
        signed.append(message.model_copy(update={**place, "to": route.readers, "protocol": route.protocol.name}))
    trace.wrote(context.span, signed)
    trace.read(turn.sender, readings, turn.charges)
    trace.spent(context.span, turn.charges)
    context.emit(
        type="turn",
        turn=turn.number,
        messages=[message.model_dump(mode="json") for message in signed],
        input_tokens=sum(charge.usage.input_tokens for charge in turn.charges),
        output_tokens=sum(charge.usage.output_tokens for charge in turn.charges),
        cost=cost_of(turn.charges),
        **({"decisions": [each.model_dump(mode="json") for each in turn.decisions]} if turn.decisions else {}),
    )
    turn = turn.model_copy(update={"messages": tuple(signed)})
    context.run.journal.written.append(turn)
    return turn


def _sign_failure(context: TurnContext, error: Exception) -> Turn:
    """Teammates are told only that the turn failed: an error may quote what is private."""
    _log.warning("%s failed, and the team goes on without its turn. %s", context.name, printable(describe(error)))
    notice = PactMessage(result=FAILED, update=context.run.journal.unfinished.get(context.place, Unfinished()).update)
    failure = Failure(agent=context.name, error=describe(error))
    return sign(context, None, Projection([(route, notice) for route in context.routes()]), failures=(failure,))


def node_output(turn: Turn | None, stop: Stop | None = None, update: Any = None, goto: Any = ()) -> Any:
    values = {**(update or {}), **({"channel": turn.as_write()} if turn else {}), **({"stop": stop} if stop else {})}
    return Command(update=values, goto=goto) if goto else values
