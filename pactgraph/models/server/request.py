"""One chat request, changed and sent again for as long as the server's refusals say how."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import httpx2
from langchain_core.messages import AIMessage, BaseMessage

from pactgraph.base.effects import Effects
from pactgraph.errors import ContextError, ModelError
from pactgraph.models import attachments
from pactgraph.models.refusal import Overflow, Refusal
from pactgraph.models.server.endpoint import Endpoint
from pactgraph.models.server.responses_api import respond
from pactgraph.models.server.wire import ECHOED, write_messages

logger = logging.getLogger("pactgraph")

# OpenAI's reasoning models refuse the first spelling, and Ollama ignores the second.
CAPS = ("max_tokens", "max_completion_tokens")
CONSTRAINTS = ("response_format", "structured_outputs")
SAMPLING = ("temperature", "top_p", "seed")
"""Models that reason often take none of these, so a call goes on without them, and says so."""
THINKING_OFF: dict[str, Any] = {"reasoning_effort": "none", "thinking": {"type": "disabled"}}
"""The switch of OpenAI, Gemini, OpenRouter and Ollama, and that of DeepSeek."""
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
    needs_responses_api: set[bool] = field(default_factory=set)
    """For which requests: those with tools (True), or those without."""
    needs_reasoning_field: bool = False
    thinks: bool = False
    warned_of_lost_thinking: bool = False


@dataclass
class ChatRequest:
    model_name: str
    endpoint: Endpoint
    traits: ServerTraits
    messages: Sequence[BaseMessage]
    body: dict[str, Any]
    """What the caller asked for, without the messages and the cap."""
    added: dict[str, Any]
    """What pactgraph adds, and can do without if the server refuses it."""
    cap: int
    may_think: bool
    """Thinking is on and this is no repair, so a reply without reasoning says something about the model."""
    _left_out: set[str] = field(default_factory=set)
    _padded: bool = False

    def send(self, count_prompt: CountPrompt) -> Effects[httpx2.Response | AIMessage]:
        """Get a successful response, or the reply itself from the Responses API, or raise."""
        resends = 0
        while True:
            caps, over_responses = self._cap_spellings(), self._has_tools in self.traits.needs_responses_api
            if over_responses:
                response = yield from respond(self.endpoint, self.payload(), self.messages)
            else:
                response = yield from self.endpoint.chat(self.payload)
            if isinstance(response, AIMessage) or response.is_success:
                return response
            refusal = Refusal.from_response(response)
            resends += 1
            if refusal.wants_responses_api() and not over_responses:
                self.traits.needs_responses_api.add(self._has_tools)
            elif resends > _MOST_RESENDS or not (yield from self._adjust(refusal, caps, count_prompt)):
                raise (yield from self._refused(response, refusal))

    def payload(self) -> dict[str, Any]:
        """The body to send now, by all that is known of the server."""
        traits = self.traits
        if self.endpoint.backlog.slow and "stream" not in self.body:
            self.added |= {"stream": True, "stream_options": {"include_usage": True}}
        messages = write_messages(self.messages, self.model_name, traits.unsupported)
        if traits.needs_reasoning_field:
            messages = [{"reasoning_content": "", **m} if m["role"] == "assistant" else m for m in messages]
        body = {
            name: value for name, value in self.body.items() if not (name in SAMPLING and name in traits.unsupported)
        }
        added = {name: value for name, value in self.added.items() if name not in traits.unsupported}
        return {**body, "messages": messages, **added, **dict.fromkeys(self._cap_spellings(), self.cap)}

    @property
    def _has_tools(self) -> bool:
        return "tools" in self.body

    def _refused(self, response: httpx2.Response, refusal: Refusal) -> Effects[ModelError]:
        if refusal.status not in (401, 403, 429) and attachments.are_blamed(refusal.message, self.messages):
            said = self.endpoint.quote(refusal.message)
            return ModelError(f"{self.model_name} refused the request ({said}). {attachments.NOT_TAKEN}.")
        return (yield from self.endpoint.refused(response, refusal, self.body["model"]))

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
        return refusal.status in (400, 422) and self._leave_out(refusal, caps)

    def _leave_out(self, refusal: Refusal, caps: list[str]) -> bool:
        traits, said = self.traits, self.endpoint.quote(refusal.message)
        if refusal.wants_reasoning_back():
            traits.needs_reasoning_field = True
            changed, self._padded = not self._padded, True
            return changed
        has_calls = any(isinstance(message, AIMessage) and message.tool_calls for message in self.messages)
        optional = [*self.added, *caps, *(name for name in SAMPLING if name in self.body), *(ECHOED * has_calls)]
        name = refusal.blamed(name for name in optional if name not in self._left_out)
        if name is None:
            # Some servers refuse a field that they do not know without naming it.
            sent, self.added = self.added, {k: v for k, v in self.added.items() if k not in THINKING_OFF}
            return self.added != sent
        if caps == [name]:
            return False
        if refusal.is_unsupported() or name in THINKING_OFF:
            if name in SAMPLING and name not in traits.unsupported:
                logger.warning("%s does not take %s, so it is left out (%s).", self.model_name, name, said)
            logger.info("The server at %s does not take %s; going on without it.", self.endpoint.address.base, name)
            traits.unsupported.add(name)
        elif name in CONSTRAINTS:
            logger.warning("The server cannot enforce this reply's form (%s); asking without it.", said)
        else:
            return False
        self.added.pop(name, None)
        self._left_out.add(name)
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
