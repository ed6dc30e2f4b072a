"""An agent's own tool loop, shown to its model through a rewrite. The loop itself keeps every result whole."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from pactgraph.turns.client import ModelClient, Request
from pactgraph.turns.meter import Meter
from pactgraph.turns.seat import Sitting
from pactgraph.turns.thinking import OwnThinking
from pactgraph.turns.tool_loop import Toolbox


class LoopRewriter:
    """Middleware that does nothing but rewrite messages, one for one, and so needs no `create_agent` graph."""

    def rewrite(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        raise NotImplementedError


class RewrittenLoop(OwnThinking):
    cuts_results = True

    def __init__(
        self, rewriter: LoopRewriter, speaker: ModelClient, toolbox: Toolbox | None, sitting: Sitting, meter: Meter
    ) -> None:
        super().__init__(speaker, toolbox, sitting, meter)
        self.rewriter = rewriter
        self._prompt: Sequence[BaseMessage] = ()

    def shown(self, request: Request) -> list[BaseMessage]:
        self._prompt = request.messages
        if not self.toolbox:
            return list(request.messages)
        system, loop = self._rewritten()
        # What the team has said is the protocol's to shorten.
        return [system, *request.messages[1:], *loop]

    def recalled(self) -> list[BaseMessage]:
        """As it was sent, so that an overflow is measured and mended on the right sizes."""
        return self._rewritten()[1] if self._prompt else super().recalled()

    def _rewritten(self) -> tuple[BaseMessage, list[BaseMessage]]:
        messages = self.rewriter.rewrite([*self._prompt, *super().recalled()])
        return messages[0], messages[len(self._prompt) :]
