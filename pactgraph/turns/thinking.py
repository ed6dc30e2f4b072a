"""How an agent gets a reply in one turn: its model, and a private loop over its tools."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage

from pactgraph.base.effects import Effects
from pactgraph.protocols.reply import Reply
from pactgraph.turns.client import Generation, ModelClient, Request
from pactgraph.turns.meter import Meter
from pactgraph.turns.seat import Sitting
from pactgraph.turns.streaming import AnswerFeed
from pactgraph.turns.tool_loop import Toolbox, ToolWork


class Thinking:
    """One turn's calls. Subclasses say how they are made."""

    resumes_its_loop = False
    """Whether `think`, called again after a refusal, goes on from its last tool call and repeats none."""

    def __init__(self, sitting: Sitting, meter: Meter) -> None:
        self.sitting, self.meter = sitting, meter
        self.work = ToolWork(sitting, meter)
        self.generated = 0
        """The output tokens of the latest call."""
        self.out_of_budget = False
        self.feed: AnswerFeed | None = None
        self.counts: dict[str, Any] = {}
        """What this agent's next turn on the thread starts from."""
        self.tools: Sequence[dict[str, Any]] = ()
        self.rounds = 0
        self.squeezed = False
        """Whether the latest reply was cut off by the end of the context."""
        self._recalled: list[BaseMessage] = []
        self._recalled_up_to = 0

    @property
    def context(self) -> int | None:
        """The size of the model's context in tokens, if it is known."""
        return None

    def recalled(self) -> list[BaseMessage]:
        """The tool loop so far, as the model is shown it."""
        return [*self._recalled, *self.work.exchange[self._recalled_up_to :]]

    def recall_only(self, messages: list[BaseMessage]) -> None:
        self._recalled, self._recalled_up_to = messages, len(self.work.exchange)

    def think(self, request: Request, rounds: int) -> Effects[Reply | None]:
        """The reply, or None if `rounds` rounds of tool calls brought none."""
        raise NotImplementedError

    def conclude(self, request: Request) -> Effects[Reply]:
        """A reply without tools."""
        raise NotImplementedError


class OwnThinking(Thinking):
    resumes_its_loop = True
    cuts_results = False

    def __init__(self, speaker: ModelClient, toolbox: Toolbox | None, sitting: Sitting, meter: Meter) -> None:
        super().__init__(sitting, meter)
        self.speaker, self.toolbox = speaker, toolbox
        self.tools = toolbox.schemas if toolbox else ()

    @property
    def context(self) -> int | None:
        return self.speaker.context

    def think(self, request: Request, rounds: int) -> Effects[Reply | None]:
        # Tool calls come after a reply's text, so until a reply with tools ends, its answer may be only a draft.
        feed = None if self.tools else self.feed
        while self.rounds < rounds:
            asked = replace(request, messages=self.shown(request), tools=self.tools)
            generation = yield from self.speaker.call(asked, self.sitting.caller, feed)
            self._count(asked, generation)
            if not (self.toolbox and (generation.message.tool_calls or generation.message.invalid_tool_calls)):
                return generation.reply
            yield from self.work.run(self.toolbox, generation.message)
            self.rounds += 1
        return None

    def conclude(self, request: Request) -> Effects[Reply]:
        generation = yield from self.speaker.call(request, self.sitting.caller)
        self._count(request, generation)
        return generation.reply

    def shown(self, request: Request) -> list[BaseMessage]:
        return [*request.messages, *self.recalled()]

    def _count(self, request: Request, generation: Generation) -> None:
        read = self.meter.readings
        if self._recalled_up_to or self.cuts_results:
            # What an agent that was called as a tool replied may be among the results that were left out.
            texts = request.texts()
            read = [reading for reading in read if any(reading.text in text for text in texts)]
        self.meter.add(self.speaker.name, generation.usage, read, generation.chars, self.speaker.count)
        self.squeezed = self.speaker.squeezed(generation)
        self.generated = generation.usage.output_tokens
        self.out_of_budget |= generation.hit_budget
