"""Turns the messages and options of a call into a prompt and the rules for its reply."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from pydantic import BaseModel, ConfigDict, Field, InstanceOf

from pactgraph.errors import ContextError, InputError
from pactgraph.models import template_gaps
from pactgraph.models.local import tool_prompt
from pactgraph.protocols.form import Form
from pactgraph.protocols.wrappers import REASONING

if TYPE_CHECKING:
    from pactgraph.models.local.weights import Weights

logger = logging.getLogger("pactgraph")

_CLOSER_OF = {marker: each.closes[0] for each in REASONING if not each.in_words for marker in each.opens}
_USES_TOOLS = re.compile(r"\{[%{][^}]*\btools\b")


class Options(BaseModel):
    """The settings of one call: the model's own, overridden by the call's keyword arguments."""

    model_config = ConfigDict(extra="forbid")

    max_tokens: int = Field(gt=0)
    temperature: float = Field(default=0, ge=0)
    top_p: float = Field(default=1, gt=0, le=1)
    seed: int | None = None
    stop: list[str] = []
    chat_template_kwargs: dict[str, Any] = {}
    form: InstanceOf[Form] | None = None
    repair: bool = False
    thinking: bool = True
    tools: list[dict[str, Any]] = []
    tool_choice: str | dict[str, Any] = "auto"

    @property
    def functions(self) -> list[dict[str, Any]]:
        """The name and parameters of each tool that this reply may call."""
        if self.tool_choice == "none" or (self.repair and self.form):
            return []
        functions = [tool.get("function", tool) for tool in self.tools]
        if isinstance(self.tool_choice, dict):
            name = self.tool_choice["function"]["name"]
            if not (functions := [function for function in functions if function["name"] == name]):
                raise InputError(f"tool_choice names '{name}', which is not among the tools: bind it, or name another.")
        return functions


@dataclass(frozen=True)
class LocalRequest:
    prompt: list[int]
    max_tokens: int
    """The cap, lowered to fit the context."""
    regex: str | None
    """What the answer must match."""
    call_grammar: str | None
    """If the answer must be a tool call: the grammar of what follows its tag."""
    opened: str
    """The marker that opens reasoning, if the prompt ends with one."""
    opener: str
    """The marker with which the model may start to think, if it has one and thinking is on."""
    options: Options


def build_request(weights: "Weights", messages: Sequence[BaseMessage], options: Options) -> LocalRequest:
    variables = dict(options.chat_template_kwargs)
    if options.repair or not options.thinking:
        variables |= {"enable_thinking": False, "thinking": False}  # Templates differ in their name for it.
    thinking = all(variables.get(switch) is not False for switch in ("enable_thinking", "thinking"))
    native_tools = bool(_USES_TOOLS.search(weights.template))
    marker = template_gaps.marker_by_template(weights.template) if native_tools else None
    chat = list(map(_turn, template_gaps.filled_in(messages, marker, has_tools=bool(options.tools))))
    if not native_tools:
        chat = tool_prompt.as_text(chat, options.tools)
    elif options.tools:
        variables["tools"] = options.tools
    try:
        text = weights.tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True, **variables)
    except Exception as error:  # A template is a program, and may raise anything.
        raise InputError(
            f"The chat template of '{weights.name}' refused the messages ({error}): change them or the model."
        ) from error
    opened = next(filter(text.rstrip().endswith, _CLOSER_OF), "")
    if opened and not thinking:  # This template has no switch, so the thought is closed for it.
        text, opened = f"{text}\n{_CLOSER_OF[opened]}\n\n", ""

    prompt = weights.encode(text)
    if len(prompt) >= weights.context:
        raise ContextError(
            f"The prompt has {len(prompt)} tokens, and the context of '{weights.name}' holds {weights.context} with "
            "the reply: shorten the documents or the history, or choose a model with a longer context.",
            prompt=len(prompt),
            context=weights.context,
        )
    must_call = options.functions and options.tool_choice != "auto"
    return LocalRequest(
        prompt=prompt,
        max_tokens=min(options.max_tokens, weights.context - len(prompt)),
        regex=options.form.regex() if options.form and not options.functions else None,
        call_grammar=tool_prompt.grammar(options.functions, listed=not native_tools) if must_call else None,
        opened=opened,
        opener=_opener(weights) if thinking else "",
        options=options,
    )


def _opener(weights: "Weights") -> str:
    """A model that was trained to think has a token to open its reasoning, or a template that closes it."""
    known = (
        opens for opens, closes in _CLOSER_OF.items() if closes in weights.template or len(weights.encode(opens)) == 1
    )
    return next(known, "")


def _text(message: BaseMessage) -> str:
    """These models read nothing else, and blocks of reasoning must not come back as content."""
    blocks = () if isinstance(message, AIMessage) else message.content_blocks
    if not (kinds := ", ".join(block["type"] for block in blocks if block["type"] not in ("text", "reasoning"))):
        return str(message.text)
    logger.warning("A local model reads only text, so it was told that attachments (%s) were left out.", kinds)
    return f"{message.text}\n(Attachments ({kinds}) cannot be shown to you. Say so if you need them.)".lstrip()


def _turn(message: BaseMessage) -> dict[str, Any]:
    turn: dict[str, Any] = convert_to_openai_messages([message.model_copy(update={"content": _text(message)})])[0]
    if isinstance(message, AIMessage) and (message.tool_calls or message.invalid_tool_calls):
        # Templates take arguments as an object, where OpenAI's format has a string.
        calls = [(call["id"], call["name"], call["args"]) for call in message.tool_calls]
        calls += [(call["id"], call["name"] or "", {}) for call in message.invalid_tool_calls]
        turn["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for call_id, name, arguments in calls
        ]
    return turn
