"""The markers that models put around their reasoning and their answers, and a splitter that follows them."""

import re
from typing import NamedTuple

from pactgraph.protocols.labels import Fences


class Wrapper(NamedTuple):
    """What one family of models writes around its reasoning."""

    opens: tuple[str, ...]
    closes: tuple[str, ...]
    """Each also ends reasoning that the chat template opened, and so needs no opening marker before it."""
    ends: tuple[str, ...] = ()
    """These end any of its messages, so alone they say nothing of the text before them."""
    in_words: bool = False
    """Whether the markers are ordinary words, which count only if the reply starts with one."""


def _tag(name: str) -> Wrapper:
    return Wrapper((f"<{name}>",), (f"</{name}>",))


REASONING = (
    # DeepSeek, Qwen, GLM, Kimi K2, MiniMax M2, Nemotron, OLMo, ERNIE, Hunyuan, Step, SmolLM3, Granite 3.3 and more
    _tag("think"),
    *map(_tag, ("thinking", "reasoning", "thought", "THINK", "THINKING", "Think", "Thinking")),
    _tag("seed:think"),  # Seed-OSS
    _tag("mm:think"),  # MiniMax M3
    *map(_tag, ("ifm|think", "ifm|think_fast", "ifm|think_faster")),  # K2 Horizon
    Wrapper(("[THINK]",), ("[/THINK]",)),  # Mistral
    Wrapper(("◁think▷",), ("◁/think▷",)),  # Kimi VL
    Wrapper(("<|open|>think<|sep|>",), ("<|close|>think<|sep|>", "<|open|>response<|sep|>")),  # Kimi K3
    Wrapper(("<|START_THINKING|>",), ("<|END_THINKING|>",)),  # Cohere Command
    Wrapper(("<|channel>thought", "<|channel>"), ("<channel|>",)),  # Gemma 4
    Wrapper(("<|begin_of_thought|>",), ("<|end_of_thought|>",)),  # OpenThinker, Sky-T1
    Wrapper(("<|plamo:begin_think:plamo|>",), ("<|plamo:end_think:plamo|>",)),  # PLaMo
    Wrapper(("<|content_thinking|>",), ("<|content_text|>",), ("<|end_message|>",)),  # Inkling
    Wrapper(  # gpt-oss's harmony, and Muse. Only the channel to the user is public.
        ("<|channel|>analysis", "<|channel|>commentary", "<|start|>assistant to=", "to=self<|message|>"),
        ("<|channel|>final", "<|start|>assistant to=user", "to=user<|message|>", "assistantfinal"),
        ("<|end|>", "<|call|>", "<|return|>", "<|eom|>", "<|eot|>"),
    ),
    Wrapper(("analysis",), ("assistantfinal",), in_words=True),  # harmony, from a server that strips special tokens
    Wrapper(  # Granite 3.2
        ("Here is my thought process:", "Here's my thought process:"),
        ("Here is my response:", "Here's my response:"),
        in_words=True,
    ),
)
ANSWERS = {
    "<response>": "</response>",  # Granite 3.3, ERNIE
    "<answer>": "</answer>",  # Hunyuan
    "final": "",  # harmony without its special tokens
}
"""What opens and closes an answer. These have other uses, so they count only at the start of the public text."""
FRAMING = (
    *("<|start|>assistant", "<|message|>", " <|constrain|>json", "<|constrain|>json", " json<|message|>"),
    *("<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|START_TEXT|>", "<|END_TEXT|>"),
    *("<|begin_of_solution|>", "<|end_of_solution|>", "<|begin_of_box|>", "<|end_of_box|>"),
    *("<|close|>response<|sep|>", "<|close|>message<|sep|>"),
    *("<|message_model|>", "<|content_model_end_sampling|>", "<turn|>"),
)
"""Special tokens around a message, which are neither reasoning nor text."""
OPENED_BY_TEMPLATE = re.compile(r"deepseek-r1|qwq|-think|minimax-m2|step-?3|qwen3\.[5-9]|glm-(4\.7|5)", re.IGNORECASE)
"""The names of models whose chat template writes the opening marker, so that a reply starts inside its reasoning."""

_OPENS = {marker: wrapper for wrapper in REASONING for marker in wrapper.opens}
_CLOSES = {marker for wrapper in REASONING if not wrapper.in_words for marker in wrapper.closes}
_DROPPED = {*FRAMING, *(marker for wrapper in REASONING for marker in wrapper.ends)}
_ALL = {*_OPENS, *(m for wrapper in REASONING for m in wrapper.closes), *_DROPPED, *ANSWERS, *ANSWERS.values()} - {""}
_PREFIXES = {marker[:n] for marker in _ALL for n in range(1, len(marker))}
_LONGEST = max(map(len, _ALL))
# Hunyuan's tags carry a suffix that differs from one checkpoint to the next.
_SUFFIXED = r"(?P<tag></?think):\w{1,16}>"
_UNFINISHED_SUFFIX = re.compile(r"</?think:\w{0,16}")
MARKER = re.compile("|".join([*map(re.escape, sorted(_ALL, key=lambda m: (-len(m), m))), _SUFFIXED]))

_LOOKAHEAD = 200
_NAMED_PAIR = 20
"""A closing marker this soon after an opening one that is only named is named too."""
_QUOTES = "`'\"‘’“”«»「」"
_NAMED = re.compile(r" (tag|block|marker|token|element|section|span)s?\b|-[^\W\d_]{2}| ?(标签|標籤|标记|タグ|태그)")
_SENTENCE_GOES_ON = re.compile(r"\s*\Z|[.,;:)!?](\s|\Z)| [a-zà-ÿа-я\u3040-\u9fff]")
_DESCRIBED = re.compile(r" (is|opens|closes|starts|ends|marks|holds|wraps|contains)\b|: [a-z]| \|")
_ITEM = re.compile(r"\s*(([-*+]|\d+[.)]|#+|\|)\s+)?[*_]{0,2}")
_MID_SENTENCE = re.compile(r"([\w,] |\()\Z")
_ENDS_A_WORD = re.compile(r"(?!\b[rfb])[A-Za-z0-9.!?)]\Z")
"""The prefix of a string in code is no word."""
_EMPHASIS_ENDS = re.compile(r"[*_]{1,2}(?![\w*])")
_STARTS_JSON_VALUE = re.compile(r'": ?"\Z')
_RUNS_INTO = {"analysis": re.compile(r"[^\W_]"), "final": re.compile(r'[A-Z][a-z]*(:|,? \w)|\{\s*"|\*\*|#+ ')}


class Settled(NamedTuple):
    """What is new and certain in a reply."""

    reasoning: str = ""
    text: str = ""
    restart: bool = False
    """Whether all the `text` of earlier pieces has turned out to be reasoning, which the chat template opened."""


class ReplySplitter:
    """Sorts a reply into reasoning and public text as it is written. How it is cut into pieces makes no difference.

    Args:
        opened: The marker that the prompt ends with, if the reply starts inside its reasoning.
        separate: Whether the reasoning came in a field of its own, so that a bare closing marker is only text.

    Example:
        >>> splitter = ReplySplitter()
        >>> splitter.add("<think>17 * 23</thi"), splitter.thinking
        (Settled(reasoning='17 * 23', text='', restart=False), True)
        >>> splitter.add("nk>391").text, splitter.thinking
        ('391', False)
    """

    def __init__(self, *, opened: str = "", separate: bool = False) -> None:
        self.wrapper = _OPENS[opened] if opened else None
        """That of the reasoning which is being written."""
        self.has_thought = bool(opened) or separate
        self._held = self._answer_end = ""
        self._seen = _Surroundings()
        self._last = ""
        """The three characters before what is held."""
        self._thought_nothing = not (opened or separate)
        self._reasoning: list[str] = []
        self._text: list[str] = []
        self._restart = False

    @property
    def thinking(self) -> bool:
        return self.wrapper is not None

    def add(self, content: str, *, last: bool = False) -> Settled:
        """What `content` settles. Whatever may yet prove to be a marker is held back, until the `last` call."""
        held, at = self._held + content, 0
        certain = len(held) if last else _before_unfinished_marker(held)
        while (found := MARKER.search(held, at)) and found.start() < certain:
            self._write(held[at : found.start()])
            at = found.start()
            line, newline, rest = held[found.end() : found.end() + _LOOKAHEAD].partition("\n")
            whole = last or bool(rest) or len(held) >= found.end() + _LOOKAHEAD
            marker = f"{found['tag']}>" if found["tag"] else found[0]
            taken = self._take(marker, line + newline + rest[:1] if whole else None)
            if taken is None:
                certain = at
                break
            if not taken:
                self._write(found[0])
            at = found.end()
        self._write(held[at:certain])
        self._held = held[max(at, certain) :]
        piece = Settled("".join(self._reasoning), "".join(self._text), self._restart)
        self._reasoning, self._text, self._restart = [], [], False
        return piece

    def _write(self, text: str) -> None:
        self._last = (self._last + text[-3:])[-3:]
        if self.wrapper:
            self._thought_nothing &= not text.strip()
            self._reasoning.append(text)
        else:
            self._text.append(text)
            self._seen.add(text)

    def _take(self, marker: str, after: str | None) -> bool | None:
        """Act on a marker. False if it is only text, and None if that depends on an `after` that is yet to come."""
        if self.wrapper:
            return self._take_in_reasoning(self.wrapper, marker, after)
        seen, opens = self._seen, _OPENS.get(marker)
        at_the_start = marker in ANSWERS or bool(opens and opens.in_words)
        if at_the_start and (seen.any_text or (opens and self.has_thought)):
            return False
        if not (at_the_start or opens or marker in _CLOSES or marker in _DROPPED or marker == self._answer_end):
            return False
        if at_the_start or seen.any_text:
            if after is None:
                return None
            if self._thought_nothing and marker in _CLOSES and not (seen.line or seen.in_code) and after == "\n\n":
                # A model that was told not to think may write an empty block, and think after it all the same.
                self.has_thought &= seen.named_a_marker
            if self._is_text(marker, after):
                seen.named_a_marker |= bool(opens)
                seen.named_in_line |= bool(opens and opens.closes[0] in after[:_NAMED_PAIR])
                return False
        if opens:
            self._reasoning.append("\n" * self.has_thought)
            self.wrapper, self.has_thought, self._last = opens, True, ""
        elif marker in ANSWERS or marker == self._answer_end:
            self._answer_end = ANSWERS.get(marker, "")
        elif marker in _CLOSES and not self.has_thought:
            self._reasoning, self._text, self._seen = self._text, [], _Surroundings()
            self.has_thought = self._restart = True
            self._thought_nothing = False
        return True

    def _take_in_reasoning(self, wrapper: Wrapper, marker: str, after: str | None) -> bool | None:
        if marker not in wrapper.closes + wrapper.ends:
            return marker in FRAMING
        # In `"Bergen"</think>"Bergen"`, the first mark closes a quotation, and so opens none around the marker.
        if self._last and self._last[-1] in _QUOTES and not _ENDS_A_WORD.search(self._last[:-1]):
            if after is None:
                return None
            if after and after[0] in _QUOTES and not after.startswith("```"):
                return False
        self.wrapper = None
        return True

    def _is_text(self, marker: str, after: str) -> bool:
        """Whether the reply only talks about a marker, or has another use for the same characters."""
        seen = self._seen
        if marker in _RUNS_INTO:
            return not _RUNS_INTO[marker].match(after)
        if marker in ANSWERS:
            is_xml = after.lstrip().startswith("<") and not self.has_thought
            return is_xml or bool(_NAMED.match(after))
        if (marker == self._answer_end or marker in _DROPPED) and after in ("", "\n"):
            return False
        if marker in _CLOSES and not self.has_thought and not seen.line and after == "\n\n":
            # Reasoning may leave a code block open, and this is how a template's closing marker stands.
            return seen.in_code and seen.named_a_marker
        if seen.in_code or (seen.indented and (marker in _OPENS or seen.named_a_marker)):
            return True
        if (
            seen.quotes(after)
            or _NAMED.match(after)
            or (seen.tail.endswith(("*", "_")) and _EMPHASIS_ENDS.match(after))
        ):
            return True
        if marker in _CLOSES and seen.named_in_line and after.partition("\n")[0].strip():
            return True
        if _ITEM.fullmatch(seen.line) and _DESCRIBED.match(after) and "</" not in after:
            return True
        if wrapper := _OPENS.get(marker):
            inside, closed, rest = after.partition(wrapper.closes[0])
            if closed:
                is_shown = not inside and _MID_SENTENCE.search(seen.tail) and _SENTENCE_GOES_ON.match(rest)
                return inside.strip() in ("and", "or", "...", "…", ".*?") or bool(is_shown or _NAMED.match(rest))
            return bool(_MID_SENTENCE.search(seen.tail) and _SENTENCE_GOES_ON.match(after))
        if marker in _CLOSES and self.has_thought and "|>" not in marker:
            return True
        # Words in another script go on with the sentence only after a word of such a script.
        same_script = after[:2].isascii() or (seen.tail[-2:-1].isalpha() and not seen.tail.isascii())
        return seen.tail.endswith(" ") and same_script and bool(_SENTENCE_GOES_ON.match(after))


class _Surroundings:
    """What a marker stands in. It keeps only the ends of the line, so that a long one costs no more."""

    def __init__(self) -> None:
        self.any_text = self.named_a_marker = self.named_in_line = False
        self.line = self.tail = ""
        self._fences = Fences()
        self._ticks = self._quotes = 0
        self._may_indent = False
        """Whether an indent would make this line code: it follows a blank line, or more such code."""

    @property
    def in_code(self) -> bool:
        closes = self._fences.depth == 1 and self.line.strip() in ("```", "~~~")
        return bool(self._fences.depth) and not closes

    @property
    def indented(self) -> bool:
        return self._may_indent and self.line.startswith(("    ", "\t"))

    def add(self, text: str) -> None:
        self.any_text = self.any_text or bool(text.strip())
        for n, part in enumerate(text.split("\n")):
            if n:
                self._may_indent = self.indented or not self.line.strip()
                self._fences.add(self.line)
                self.named_in_line = False
                self.line, self.tail, self._ticks, self._quotes = "", "", 0, 0
            self.line, self.tail = (self.line + part)[:_LOOKAHEAD], (self.tail + part)[-4:]
            self._ticks += part.count("`")
            self._quotes += sum(map(part.count, '"“”'))

    def quotes(self, after: str) -> bool:
        """Whether the next characters are inside a quotation or inline code, which `after` closes."""
        if self.line.lstrip().startswith("> "):
            return True
        if (self._ticks % 2 or self.tail.endswith("``")) and "`" in after:
            return True
        if self._quotes % 2 and not _STARTS_JSON_VALUE.search(self.tail):
            return '"' in after or "”" in after or self.line.lstrip().startswith(("{", '"'))
        return self.tail.endswith(("'", "‘", "«", "「")) and any(mark in after for mark in "'’»」")


def starts_inside_reasoning(content: str) -> bool:
    """Whether a whole reply ends reasoning that it never opened."""
    return ReplySplitter().add(content, last=True).restart


def _before_unfinished_marker(text: str) -> int:
    starts = range(max(0, len(text) - _LONGEST), len(text))
    return next((n for n in starts if text[n:] in _PREFIXES or _UNFINISHED_SUFFIX.fullmatch(text, n)), len(text))
