"""How much of the gold evidence reached the agent that answered."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from statistics import fmean

from pactgraph.channel import Channel, Turn
from pactgraph.evaluation.item import Item
from pactgraph.message import USER
from pactgraph.protocols import history

_COMMON = frozenset(
    re.findall(
        r"\w+",
        "a also an and are as at be been but by for from had has have he her his in is it its of on or s she that the "
        "their they this to was were which who with",
    )
)


def support_reached(item: Item, channel: Channel, prompt_of: Callable[[str], str]) -> float | None:
    """The share of the item's supporting sentences, averaged over the agents of the last turn that called a model.

    `prompt_of` gives the text of an agent's last prompt. None if the item has no such sentences.
    """
    sentences = [words for sentence in item.support if (words := _words(sentence))]
    if not sentences:
        return None
    telling = _telling_words(item, sentences)

    def share(turn: Turn) -> float:
        prompt, messages = _words(prompt_of(turn.sender)), _messages_read(channel, turn)
        return fmean(
            _within(sentence, prompt) or any(words and 2 * len(words & message) >= len(words) for message in messages)
            for sentence, words in zip(sentences, telling, strict=True)
        )

    spoken = [turn for turn in channel.current if any(charge.usage.calls for charge in turn.charges)]
    return fmean([share(turn) for turn in spoken if turn.number == spoken[-1].number] or [0.0])


def _telling_words(item: Item, sentences: Sequence[list[str]]) -> list[set[str]]:
    """For each sentence, the words that repeating the question or a distractor would not give."""
    documents = (_words(document.text) for document in item.documents)
    distractors = [words for words in documents if not any(_within(sentence, words) for sentence in sentences)]
    given = _COMMON.union(_words(item.question))
    elsewhere = given.union(*distractors)
    return [set(sentence) - elsewhere or set(sentence) - given for sentence in sentences]


def _messages_read(channel: Channel, turn: Turn) -> list[set[str]]:
    earlier = [other for other in channel.turns if other.number < turn.number]
    selected = (message for _, message in history.select(earlier, turn.sender, turn.history or "all"))
    return [set(_words(f"{m.action} {m.state} {m.text} {m.answer or ''}")) for m in selected if m.sender != USER]


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold())


def _within(part: list[str], whole: list[str]) -> bool:
    return f" {' '.join(part)} " in f" {' '.join(whole)} "
