"""How an agent gets a reply in one turn: its model, and a private loop over its tools."""

from dataclasses import replace
from typing import Any

from pactgraph.protocols.reply import Reply
from pactgraph.steps import Steps
from pactgraph.turns.chat import AnswerFeed
from pactgraph.turns.meter import Meter
from pactgraph.turns.seat import Sitting
from pactgraph.turns.speaker import Generation, Request, Speaker
from pactgraph.turns.tool_loop import Toolbox, ToolWork


class Thinking:
    """One turn's calls. Subclasses say how they are made."""

    def __init__(self, sitting: Sitting, meter: Meter) -> None:
        self.sitting, self.meter = sitting, meter
        self.work = ToolWork(sitting, meter)
        self.generated = 0
        """The output tokens of the latest call."""
        self.out_of_budget = False
        self.feed: AnswerFeed | None = None
        self.counts: dict[str, Any] = {}
        """What this agent's next turn on the thread starts from."""

    def think(self, request: Request, rounds: int) -> Steps[Reply | None]:
        """The reply, or None if `rounds` rounds of tool calls brought none."""
        raise NotImplementedError

    def conclude(self, request: Request) -> Steps[Reply]:
        """A reply without tools."""
        raise NotImplementedError


class OwnThinking(Thinking):
    def __init__(self, speaker: Speaker, toolbox: Toolbox | None, sitting: Sitting, meter: Meter) -> None:
        super().__init__(sitting, meter)
        self.speaker, self.toolbox = speaker, toolbox

    def think(self, request: Request, rounds: int) -> Steps[Reply | None]:
        tools = self.toolbox.schemas if self.toolbox else ()
        # Tool calls come after a reply's text, so until a reply with tools ends, its answer may be only a draft.
        feed = None if tools else self.feed
        for _ in range(rounds):
            asked = replace(request, messages=[*request.messages, *self.work.exchange], tools=tools)
            generation = yield from self.speaker.call(asked, self.sitting.caller, feed)
            self._count(generation)
            if not (self.toolbox and (generation.message.tool_calls or generation.message.invalid_tool_calls)):
                return generation.reply
            yield from self.work.run(self.toolbox, generation.message)
        return None

    def conclude(self, request: Request) -> Steps[Reply]:
        generation = yield from self.speaker.call(request, self.sitting.caller)
        self._count(generation)
        return generation.reply

    def _count(self, generation: Generation) -> None:
        self.meter.add(self.speaker.name, generation.usage, self.meter.readings, generation.chars, self.speaker.count)
        self.generated = generation.usage.output_tokens
        self.out_of_budget |= generation.hit_budget
