"""An agent's private loop over its model and tools. It is the one part of a turn that changes as it goes."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from pactgraph.base.effects import Effects
from pactgraph.document import Document
from pactgraph.errors import ContextError, ModelError
from pactgraph.ledger import RESULT, TASK_STATE, Charge, Reading, Usage
from pactgraph.models.overflow import as_overflow
from pactgraph.models.thinking import binds_thinking, unsigned
from pactgraph.models.usage import read_reply
from pactgraph.protocols import history
from pactgraph.protocols.labels import defuse
from pactgraph.protocols.reply import Reply
from pactgraph.protocols.reply_format import ReplyFormat
from pactgraph.task import TaskUpdate
from pactgraph.turns import mending
from pactgraph.turns.budget import BudgetSpent
from pactgraph.turns.client import Generation, ModelClient, Request
from pactgraph.turns.context import TurnContext
from pactgraph.turns.meter import Meter
from pactgraph.turns.prompt import ATTACHMENT_CHARS
from pactgraph.turns.rewriter import LoopRewriter
from pactgraph.turns.shrinking import RequestParts
from pactgraph.turns.streaming import AnswerFeed
from pactgraph.turns.tool_results import extended, text_of
from pactgraph.turns.tools import Toolbox, ToolWork
from pactgraph.turns.window import Window

FOLD = "pactgraph_fold"
"""In a run's `configurable`: False makes an overflow an error."""

_MEDIA_LEFT_OUT = "(The images and files that your tools returned were left out, to fit your context.)"
_log = logging.getLogger("pactgraph")


@dataclass(frozen=True)
class LoopOutcome:
    """What a loop spent and changed, besides giving a reply."""

    window: Window
    """As it was last shown, after any fold."""
    charges: tuple[Charge, ...]
    readings: Sequence[Reading]
    generated_tokens: int
    out_of_budget: bool
    call_counts: Mapping[str, Any]
    tool_results: Sequence[Document]
    update: TaskUpdate | None
    """This and the rest are what the tools wrote: see `ToolWork`."""
    state: Mapping[str, Any]
    to_reduce: Sequence[tuple[str, Any]]
    goto: Sequence[Any]


class AgentLoop(ABC):
    """One turn's calls, each made again with less if it overflows the context. Subclasses say how a call is made."""

    resumes = False
    """Whether `_loop`, called again after an overflow, goes on from its last tool call and repeats none."""

    def __init__(self, context: TurnContext, window: Window) -> None:
        self.context, self.window = context, window
        self.tools = ToolWork(context, len(window.prompt.parts))
        self._meter = Meter(context.name)
        self._schemas: Sequence[dict[str, Any]] = ()
        self._signatures: mending.Signatures = {}
        self._call_counts: dict[str, Any] = {}
        self._generated_tokens = self._rounds = 0
        self._out_of_budget = self._warned = False
        self._squeezed = False
        """Whether the latest reply was cut off by the end of the context."""
        self._shortened: tuple[Sequence[BaseMessage], int] = (), 0
        """What stands for the start of the exchange with the tools, and for how many of its messages."""
        self._results_as_text: list[tuple[str, str | int]] = []
        """The tools' results, once they go to the model as text, each under its key in `Charge.sources`."""

    def run(self, reply_format: ReplyFormat, rounds: int, feed: AnswerFeed | None) -> Effects[Reply | None]:
        """The reply, or None if `rounds` rounds of tool calls brought none."""

        def attempt() -> Effects[Reply | None]:
            return self._loop(self._request(reply_format, self.window.prompt.messages), rounds, feed)

        def parts() -> RequestParts:
            schemas = len(json.dumps(self._schemas, default=str)) if self._schemas else 0
            return RequestParts(self.window, self._exchange(), schemas)

        return self._fitted(attempt, parts, looping=True)

    def follow_up(self, reply_format: ReplyFormat, ask: str, *, faulty: Reply | None = None) -> Effects[Reply]:
        """A request with a form, and so without tools. Their results go in as text, which every provider accepts."""
        returned = reply_format.view.tool_results
        results = [f"Your tool {each.title} returned:\n{defuse(each.text)}" for each in returned]
        generated = self._generated_tokens

        def attempt() -> Effects[Reply]:
            *messages, last = self.window.prompt.messages
            media = self.tools.media if self.window.results_room is None else []
            left_out = [_MEDIA_LEFT_OUT] if len(media) < len(self.tools.media) else []
            shown = self.window.tool_results(results)
            closing = "\n\n".join([*shown, *left_out, ask])
            # Where some are left out, they are the oldest.
            keys = [RESULT + each.title for each in reversed(returned)]
            self._results_as_text = list(zip(keys, reversed(shown), strict=False))
            self._results_as_text += [(key, ATTACHMENT_CHARS * len(media)) for key in keys[:1]]
            if faulty:
                asked = HumanMessage([{"type": "text", "text": closing}, *media] if media else closing)
                messages += [last, AIMessage(faulty.text or "(nothing)"), asked]
            else:
                messages.append(extended(last, closing, media))
            request = self._request(reply_format, messages, repair=bool(faulty), closing=True)
            return self._in_words(request) if self._signatures else self._conclude(request)

        reply = yield from self._fitted(attempt, lambda: RequestParts(self.window, results=results), looping=False)
        if faulty:
            self._generated_tokens = generated
        return reply or Reply("")

    def ask_other(self, client: ModelClient, text: str) -> Effects[Reply | None]:
        """A call to another model on this agent's account. None if it wrote nothing, or the budget is spent."""
        count = partial(self._meter.add, client.name, read=(), chars=len(text), count=client.count)
        try:
            generation = yield from client.call(Request([HumanMessage(text)]), self.context.caller, lost=count)
        except BudgetSpent:
            self._out_of_budget = True
            return None
        count(generation.usage)
        return generation.reply if generation.reply.text else None

    def outcome(self) -> LoopOutcome:
        return LoopOutcome(
            window=self.window,
            charges=(*self._meter.charges(), *(each for spent in list(self.tools.spent.values()) for each in spent)),
            readings=self._meter.readings(),
            generated_tokens=self._generated_tokens,
            out_of_budget=self._out_of_budget or self.tools.out_of_budget,
            call_counts=self._call_counts,
            tool_results=self.tools.results,
            update=self.tools.update,
            state=self.tools.state,
            to_reduce=self.tools.to_reduce,
            goto=self.tools.goto,
        )

    @abstractmethod
    def _loop(self, request: Request, rounds: int, feed: AnswerFeed | None) -> Effects[Reply | None]:
        """Call the model and its tools until it replies, or has used its rounds."""

    @abstractmethod
    def _conclude(self, request: Request) -> Effects[Reply]:
        """Get a reply without tools."""

    def _in_words(self, request: Request) -> Effects[Reply]:
        """A model that has had tools may go on writing calls, and a call is no answer."""
        *earlier, last = request.messages
        for _ in range(mending.TRIES):
            try:
                reply = yield from self._conclude(request)
            except ModelError as error:
                if not mending.is_refused_call(error):
                    raise
            else:
                if reply.direct or not mending.holds_a_call(reply.text, self._signatures):
                    return reply
            request = replace(request, messages=[*earlier, extended(last, mending.NO_MORE_CALLS)])
        _log.warning("%s kept writing tool calls when it was asked for its message.", self.context.name)
        return Reply("")

    def _context_size(self) -> int | None:
        return None

    def _still_valid(self, exchange: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
        """What can be sent of the exchange, now that what came before it has changed."""
        return exchange

    def _exchange(self) -> list[BaseMessage]:
        """The tool calls and results so far, as the model is shown them."""
        start, replaced = self._shortened
        return [*start, *self.tools.exchange[replaced:]]

    def _request(self, reply_format: ReplyFormat, messages: Sequence[BaseMessage], **options: Any) -> Request:
        form, thinking = reply_format.form(), reply_format.protocol.thinking
        return Request(messages, form=form, thinking=thinking, stable=self.window.prompt.stable, **options)

    def _read_in(self, request: Request | None) -> list[Reading]:
        """The messages that a call read. Give the request if something may have cut it down."""
        since = history.last_turn_of(self.context.channel.turns, self.context.name)
        readings = [Reading(message, text, turn.number >= since) for turn, message, text in self.window.prompt.parts]
        readings += map(replace, self.tools.readings)
        if request is None:
            return readings
        texts = request.texts()
        return [reading for reading in readings if any(reading.text in text for text in texts)]

    def _private_in(self, request: Request, reply: AIMessage | None, *, rewritten: bool) -> list[tuple[str, str | int]]:
        """A request's private input by source. If it was `rewritten`, only what is still in it counts."""
        parts = [*self.window.prompt.private, (TASK_STATE, self.window.snapshot), *self._results_as_text]
        if rewritten:
            whole = "\n".join(request.texts())
            parts = [(key, part) for key, part in parts if isinstance(part, int) or part in whole]
        parts += [(RESULT + call["name"], 0) for call in (reply.tool_calls if reply else ())]
        on_edges = {reading.text for reading in self.tools.readings}
        return [*parts, *(pair for pair in request.tool_parts() if pair[1] not in on_edges)]

    def _fitted(
        self, attempt: Callable[[], Effects[Reply | None]], parts: Callable[[], RequestParts], *, looping: bool
    ) -> Effects[Reply | None]:
        """Make the call, and while it overflows, make it again with less. None ends a tool loop that cannot go on."""
        folds = self.context.config["configurable"].get(FOLD, True)
        rooms: list[int] = []
        planned_in, retried, before = -1, False, self.window
        while True:
            try:
                reply = yield from attempt()
            except BudgetSpent:
                self._out_of_budget = True
                # The last turn under a cap on the cost had better read less than not answer.
                final = self.context.is_last and not (looping and self._signatures)
                if final and self._shrink(sent := parts(), [sent.removable // 2, 0]):
                    continue
                raise
            except Exception as error:
                overflow = _overflow(error, folds)
                context, in_loop = overflow.context or self._context_size(), looping and bool(self.tools.exchange)
                if in_loop and not self.resumes:
                    return None
                if planned_in != self._rounds:
                    planned_in, rooms = self._rounds, parts().rooms(overflow, context)
                if self._shrink(parts(), rooms):
                    continue
                if in_loop:
                    return None
                too_large = parts().too_large(overflow, context)
                # A turn goes on without its repair, and should not lose its history to one that failed.
                self.window = before
                raise too_large from error
            if retried or not (reply and reply.cut_off and self._squeezed and folds) or self.context.run.answer.sent:
                return reply
            # The prompt fitted, but left the reply no room. Losing messages must buy a good deal of it.
            retried, sent = True, parts()
            if sent.removable < sent.size // 5 or not self._shrink(sent, [sent.removable // 2]):
                return reply

    def _shrink(self, parts: RequestParts, rooms: list[int]) -> bool:
        """Use up `rooms` until one makes the request smaller."""
        while rooms:
            if smaller := parts.shrunk(rooms.pop(0)):
                if smaller.exchange is not parts.exchange or smaller.window.results_room != self.window.results_room:
                    self._warn_of_cut()
                self.window = smaller.window
                if smaller.exchange:
                    self._shortened = self._still_valid(smaller.exchange), len(self.tools.exchange)
                return True
        return False

    def _warn_of_cut(self) -> None:
        if self.tools.results and not self._warned:
            self._warned, largest = True, max(self.tools.results, key=lambda result: len(result.text))
            told = "%s's tool results were cut to fit the model's context. The longest, from %s, has %d characters."
            _log.warning(told, self.context.name, largest.title, len(largest.text))


def direct_reply(results: Sequence[BaseMessage]) -> Reply:
    """The results of tools with `return_direct`, which stand as the agent's reply. Blocks without text are JSON."""
    texts = (text_of(each) or (json.dumps(each.content, default=str) if each.content else "") for each in results)
    return Reply("\n\n".join(texts), direct=True)


def _overflow(error: Exception, folds: bool) -> ContextError:
    """The overflow to make room for. Any other error is raised, and so is an overflow if folding is off."""
    overflow = as_overflow(error)
    if overflow is None or (overflow is error and not folds):
        raise error
    if not folds:
        raise overflow from error
    return overflow


class ModelLoop(AgentLoop):
    """pactgraph calls the model and the tools itself. `rewriter` changes only what the model is shown of them."""

    resumes = True

    def __init__(
        self,
        client: ModelClient,
        toolbox: Toolbox | None,
        rewriter: LoopRewriter | None,
        context: TurnContext,
        window: Window,
    ) -> None:
        super().__init__(context, window)
        self._client, self._toolbox, self._rewriter = client, toolbox, rewriter if toolbox else None
        if toolbox:
            self._schemas, self._signatures = toolbox.schemas, toolbox.signatures
        self._replies = 0
        """How many the model has given with its tools at hand."""

    def _loop(self, request: Request, rounds: int, feed: AnswerFeed | None) -> Effects[Reply | None]:
        if not self._toolbox:
            return (yield from self._call(request, feed)).reply
        yield from self.tools.open()
        failures, refused = 0, False
        while self._rounds < rounds and failures < mending.TRIES:
            *earlier, last = self._shown()
            messages = [*earlier, extended(last, mending.CALL_AGAIN) if refused else last]
            with_tools = replace(request, messages=messages, tools=self._schemas, bound=self._toolbox.bound)
            generation = yield from self._call_with_tools(with_tools)
            if generation is None or mending.was_dropped(generation.message):
                failures, refused = failures + 1, True
                continue
            asked = generation.message
            if not (asked.tool_calls or asked.invalid_tool_calls):
                return generation.reply
            results = yield from self.tools.run(self._toolbox, self.window.prompt.messages[1:], asked)
            failures, refused = 0 if results else failures + 1, False
            self._rounds += 1
            direct = all(call["name"] in self._toolbox.direct for call in asked.tool_calls)
            if direct and not asked.invalid_tool_calls and all(result.status != "error" for result in results):
                return direct_reply(results)
        return None

    def _call_with_tools(self, request: Request) -> Effects[Generation | None]:
        """None if the provider refused the model's call. A reply from before a pause is not paid for again."""
        journal = self.tools.journal
        if self._replies < len(earlier := journal.restored["reply"]):
            message, usage, chars = earlier[self._replies]
            generation = Generation(message, read_reply(message), Usage.model_validate(usage), chars, hit_budget=False)
            self._count(request, generation, replayed=True)
            self.tools.charge_again(generation.usage)
        else:
            journal.moved_on = True
            try:
                # Without a feed: tool calls come after a reply's text, so until it ends its answer may be a draft.
                generation = yield from self._call(request)
            except ModelError as error:
                if mending.is_refused_call(error):
                    return None
                raise
            generation = replace(generation, message=mending.mended(generation.message, self._signatures))
            journal.add("reply", (generation.message, generation.usage.model_dump(), generation.chars))
            yield from journal.save()
        self._replies += 1
        return generation

    def _conclude(self, request: Request) -> Effects[Reply]:
        return (yield from self._call(request)).reply

    def _call(self, request: Request, feed: AnswerFeed | None = None) -> Effects[Generation]:
        generation = yield from self._client.call(request, self.context.caller, feed, partial(self._charge, request))
        self._count(request, generation)
        return generation

    def _charge(
        self, request: Request, usage: Usage, made: Generation | None = None, *, replayed: bool = False
    ) -> None:
        read = self._read_in(request if self._shortened[1] or self._rewriter else None)
        client, private = self._client, self._private_in(request, made.message if made else None, rewritten=False)
        self._meter.add(
            client.name, usage, read, made.chars if made else request.chars(), client.count, private, replayed=replayed
        )

    def _count(self, request: Request, generation: Generation, *, replayed: bool = False) -> None:
        self._charge(request, generation.usage, generation, replayed=replayed)
        self._squeezed = self._client.squeezed(generation)
        self._generated_tokens = generation.usage.output_tokens
        self._out_of_budget |= generation.hit_budget

    def _context_size(self) -> int | None:
        return self._client.context

    def _still_valid(self, exchange: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
        return [*map(unsigned, exchange)] if binds_thinking(self._client.name) else exchange

    def _shown(self) -> list[BaseMessage]:
        prompt, exchange = self.window.prompt.messages, super()._exchange()
        if not self._rewriter:
            return [*prompt, *exchange]
        rewritten = self._rewriter.rewrite([*prompt, *exchange], self._client.model)
        # What the team has said is the protocol's to shorten.
        return [rewritten[0], *prompt[1:], *rewritten[len(prompt) :]]

    def _exchange(self) -> list[BaseMessage]:
        return self._shown()[len(self.window.prompt.messages) :]
