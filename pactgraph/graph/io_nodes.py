"""The two nodes that every team has: one takes the question into the channel, and one gives the answer."""

from typing import Any

from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from pactgraph._langgraph.runtime import is_streamed, read_state, tasks_in_step
from pactgraph.base.effects import Effects
from pactgraph.base.text import well_formed
from pactgraph.channel import Channel, Turn, how_much_was_read, reduce_channel
from pactgraph.document import Skipped, as_documents
from pactgraph.errors import InputError, PactError
from pactgraph.graph import chat
from pactgraph.graph.last_turn import LastTurn
from pactgraph.message import USER, PactMessage
from pactgraph.protocols.rules import TeamRules
from pactgraph.turns.context import check_readable, run_context
from pactgraph.turns.streaming import reply_id

QUESTION = "__question__"
ANSWER = "__answer__"


def take_question(config: RunnableConfig, *, deals_documents: bool, skipped: tuple[Skipped, ...]) -> Command[Any]:
    state = read_state(config, "question", "messages", "documents", "channel", "answer")
    turns = run_context(config).opening or (_question_turn(state),)
    run_context(config).journal.asked = True
    if deals_documents:
        skipped += as_documents(state.get("documents"), run_context(config).files).skipped
    if skipped:
        turns = (*turns[:-1], turns[-1].model_copy(update={"skipped": tuple(dict.fromkeys(skipped))}))
    update = [
        *(("channel", turn.as_write()) for turn in turns),
        ("question", turns[-1].messages[0].text),
        ("answer", ""),
        ("stop", None),
    ]
    # The answer node is deferred: called for now, it runs once when all else has ended, by whatever path.
    return Command(update=dict(update) if len(turns) == 1 else update, goto=ANSWER)


def give_answer(
    config: RunnableConfig, *, rules: TeamRules, deferred: list[str], last_turn: LastTurn | None
) -> Effects[Command[Any] | dict[str, Any]]:
    # LangGraph starts a deferred node beside other deferred nodes, and beside `Send`s.
    if tasks_in_step(config, deferred):
        return Command(goto=ANSWER)
    state = read_state(config, "channel", "answer", "stop")
    channel: Channel = state["channel"]
    check_readable(channel)
    run_context(config).journal.channel = channel
    stop, messages = state.get("stop") or "answered", channel.conclusions
    if stop == "budget":
        # Work that was cut short is not passed off as an answer.
        answered = {turn.messages[0].id for turn in channel.current if turn.messages and turn.messages[0].answer}
        messages = tuple(message for message in messages if message.id in answered)
    answer = state.get("answer") or rules.choose_answer(messages)
    if not (state.get("answer") or isinstance(answer, str)):
        raise InputError(f"choose_answer must return the answer as text, not {answer!r:.60}.")
    update: dict[str, Any] = {}
    if not answer and stop == "budget" and last_turn and run_context(config).budget.answers_under:
        answer, channel, update = yield from _best_answer(last_turn, channel, config)
    if not answer and channel.failures and stop != "budget":
        last = channel.failures[-1]
        raise PactError(f"The team has no answer without {last.agent}, which failed. {last.error}")
    if stop == "answered" and _readers_ran_out(channel, config, answer):
        stop = "budget"
    if not answer and stop == "answered" and _not_found(channel):
        stop = "not_found"
    run_context(config).journal.ending = {"answer": str(answer), "stop": stop}
    update |= {"answer": answer, "stop": stop}
    text = answer or why_no_answer(channel, stop)
    if is_streamed(config) and not run_context(config).inner:
        run_context(config).answer.finish(reply_id(channel), text)
    if channel.asked.origin:
        failed = {"failed_agents": [failure.agent for failure in channel.failures]} if channel.failures else {}
        update["messages"] = [AIMessage(text, id=reply_id(channel), response_metadata=failed)]
    return update


def _best_answer(
    last_turn: LastTurn, channel: Channel, config: RunnableConfig
) -> Effects[tuple[str, Channel, dict[str, Any]]]:
    """For a run that the cap on its cost has stopped: the answer, the channel with its turn, and the write of that."""
    for cap in run_context(config).budget.answers_under:
        cap.emptied = True
    name = last_turn.node.name
    if last_turn.node.answering == "must" and (answer := channel.answers.get(name)):
        return answer, channel, {}
    if not (write := (yield from last_turn.take(config)).get("channel")):
        return "", channel, {}
    channel = reduce_channel(channel, [write])
    return channel.turns[-1].conclusion, channel, {"channel": write}


def _readers_ran_out(channel: Channel, config: RunnableConfig, answer: object) -> bool:
    """Readers leave out the chunks that the budget cannot pay for, and the turn goes on."""
    needed_more = any(turn.coverage and (turn.coverage.whole or not answer) for turn in channel.current)
    return needed_more and any(limit.emptied for limit in run_context(config).budget.limits)


def _not_found(channel: Channel) -> bool:
    looked = [turn for turn in channel.current if turn.coverage]
    return bool(looked) and not any(message.cut_off for message in looked[-1].messages)


def why_no_answer(channel: Channel, stop: str) -> str:
    if stop == "not_found":
        return f"The answer was not found in the documents. {how_much_was_read(channel)}".strip()
    if stop != "answered":
        return f"The team stopped without an answer ({stop.replace('_', ' ')})."
    last = next((turn.messages[0] for turn in reversed(channel.current) if turn.messages), None)
    if last and last.cut_off:
        return "The team has no answer: its last reply was cut off at the token cap."
    return f"The team has no answer: {'its last reply was empty' if last else 'no agent replied'}."


def _question_turn(state: dict[str, Any]) -> Turn:
    channel: Channel = state["channel"]
    messages = convert_to_messages(state.get("messages") or [])
    question = state.get("question")
    if question is not None and not isinstance(question, str):
        raise InputError(f'The question must be text, not a {type(question).__name__}. Send images in "messages".')
    lines = [f"The team's last answer was: {state['answer']}"] if state.get("answer") else []
    turn, earlier = Turn(number=channel.next_turn, sender=USER), []
    # A thread keeps its last question in the state, so an unchanged one gives way to a chat message.
    if question in (None, "", channel.question) and (at := chat.asked_at(messages, channel)) is not None:
        asked, origins = messages[at], {turn.origin for turn in channel.turns}
        if asked.id in origins:
            lines = ["The user asks again. This wording replaces the earlier one."]
        else:
            earlier = list(chat.unheard(messages[:at], origins))
        instructions, digests = chat.instructions(messages, channel)
        question, lines = chat.question_in(asked), [*lines, *instructions, *chat.transcript(earlier)]
        turn = turn.model_copy(update={"origin": asked.id or "chat", "instructions": digests})
        earlier.append(asked)
    if not question or not question.strip():
        raise InputError('The question is empty. Give {"question": "..."}, or "messages" that end with the user\'s.')
    message = PactMessage(
        id=turn.id,
        turn=turn.number,
        sender=USER,
        state=well_formed("\n".join(lines)),
        result=well_formed(question.strip()),
        attachments=chat.attachments(earlier),
    )
    return turn.model_copy(update={"messages": (message,)})
