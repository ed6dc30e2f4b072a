"""One chat request, changed and sent again for as long as the server's refusals say how."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import httpx2

from pactgraph.base.effects import Effects
from pactgraph.errors import ContextError
from pactgraph.models.refusal import Overflow, Refusal
from pactgraph.models.server.endpoint import Endpoint

logger = logging.getLogger("pactgraph")

# OpenAI's reasoning models refuse the first spelling, and Ollama ignores the second.
CAPS = ("max_tokens", "max_completion_tokens")
CONSTRAINTS = ("response_format", "structured_outputs")
_MOST_RESENDS = 16

CountPrompt = Callable[["ChatRequest"], Effects[int | None]]


@dataclass
class ServerTraits:
    """What calls have shown about a server and its model. Threads share it, and no race on it does harm."""

    unsupported: set[str] = field(default_factory=set)
    context: int | None = None
    output_limit: int | None = None
    refuses_spare_cap: bool = False
    """It refuses a cap that the context has no room for, where other servers lower it themselves."""
    thinks: bool = False
    warned_of_lost_thinking: bool = False


@dataclass
class ChatRequest:
    model_name: str
    endpoint: Endpoint
    traits: ServerTraits
    body: dict[str, Any]
    """What the caller asked for, without the cap."""
    added: dict[str, Any]
    """What pactgraph adds, and can do without if the server refuses it."""
    cap: int
    may_think: bool
    """Thinking is on and this is no repair, so a reply without reasoning says something about the model."""

    def send(self, count_prompt: CountPrompt) -> Effects[httpx2.Response]:
        """Get a successful response, or raise."""
        resends = 0
        while True:
            caps = self._cap_spellings()
            response = yield from self.endpoint.chat({**self.body, **self.added, **dict.fromkeys(caps, self.cap)})
            if response.is_success:
                return response
            refusal = Refusal.from_response(response)
            resends += 1
            if resends > _MOST_RESENDS or not (yield from self._adjust(refusal, caps, count_prompt)):
                raise (yield from self.endpoint.refused(response, refusal, self.body["model"]))

    def _cap_spellings(self) -> list[str]:
        if self.endpoint.address.is_openai:
            return ["max_completion_tokens"]
        return [name for name in CAPS if name not in self.traits.unsupported] or ["max_tokens"]

    def _adjust(self, refusal: Refusal, caps: list[str], count_prompt: CountPrompt) -> Effects[bool]:
        """Change the request so that the server may accept it. False if there is no such change."""
        limit = refusal.output_limit()
        if limit and limit < self.cap:
            self.cap = self.traits.output_limit = limit
            return True
        if overflow := refusal.overflow():
            yield from self._make_room(overflow, count_prompt)
            return True
        name = refusal.blamed([*self.added, *caps]) if refusal.status in (400, 422) else None
        if name is None or caps == [name]:
            return False
        if refusal.is_unsupported():
            self.traits.unsupported.add(name)
            logger.info("The server at %s does not take %s; going on without it.", self.endpoint.address.base, name)
        elif name in CONSTRAINTS:
            said = self.endpoint.quote(refusal.message)
            logger.warning("The server cannot enforce this reply's form (%s); asking without it.", said)
        else:
            return False
        self.added.pop(name, None)
        return True

    def _make_room(self, overflow: Overflow, count_prompt: CountPrompt) -> Effects[None]:
        """Lower the cap to what the prompt leaves of the context."""
        context, prompt, exact = overflow.context or self.traits.context, overflow.prompt, overflow.exact
        self.traits.context = context
        if not exact and (counted := (yield from count_prompt(self))):
            prompt, exact = counted, True
        room = context - prompt if context and prompt else None
        if room is not None and exact and 0 < room < self.cap:
            self.cap = room
        elif overflow.blames_cap and self.cap > 1 and (room is None or room > 0):
            self.cap = max(1, min(self.cap, room or self.cap) // 2)  # no exact size to go by
        else:
            size = f" of {'' if exact else 'at least '}{prompt} tokens" if prompt else ""
            if not prompt and overflow.characters:
                size = f" of {overflow.characters} characters"
            limit = f" of {context} tokens" if context else ""
            raise ContextError(
                f"The prompt{size} does not fit in {self.model_name}'s context{limit}. "
                "Use shorter documents or a shorter history, or a model with a longer context.",
                prompt=prompt if exact else None,
                context=context,
            )
        self.traits.refuses_spare_cap = True
