"""Score an answer by the rules of its benchmark."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from pactgraph.evaluation.words import SPACED_LETTER, usual_signs, words_of

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_VERDICTS = (["yes"], ["no"], ["noanswer"])

_THOUSANDS = r"\d{1,3}(?:,\d{3})+(?!\d)"
# A hyphen is a minus only where nothing is joined to its left: 10-25 is a range.
_NUMBER = re.compile(rf"(?:(?<!{SPACED_LETTER}|\))-)?(?:(?:{_THOUSANDS}|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)")
_SPACED_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:[ '’]\d{3})+(?!\d)")
_DOTTED_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:\.\d{3})+(?=,\d)")
_DECIMAL_COMMA = re.compile(r"(?<![\d.,])(0(?=,)|\d{4,}|\d{1,3}(?!,\d{3}(?!\d))),(?=\d+(?![.,]?\d))")

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_LATEX_TEXT = re.compile(r"\\(?:text|math)(?:bf|rm|it)?\s*\{([^{}]*)\}")
_LATEX_FILLER = re.compile(r"\^\s*\{?\\circ\}?|\\[,;!()\[\]]|\$|\*\*|`")
_ANSWER_CUE = re.compile(r"\banswer(?: is:?|:) ?", re.IGNORECASE)
_REASON = re.compile(r"\b(?:because|since|explanation)\b", re.IGNORECASE)
_ARTICLE_A = re.compile(r"(^|[.:] )A (?!(?:or|and|is|seems)\b)(?=[a-z0-9])")


def token_f1(prediction: str, gold: str, *, yes_no_rule: bool = True) -> float:
    """HotpotQA's and 2WikiMultiHopQA's answer F1. The PACT paper leaves the yes/no rule out."""
    if any(map(str.isalpha, gold)) and not any("LATIN" in unicodedata.name(char, "") for char in gold):
        # The official rule knows only spaces and ASCII punctuation, which a translated data set may not use.
        return value_f1(prediction, gold)
    predicted, wanted = (
        _ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION)).split() for text in (prediction, gold)
    )
    return _f1(predicted, wanted, yes_no_rule)


def value_f1(prediction: str, gold: str) -> float:
    """Token F1 for text in any script, with numbers compared by value. The official rule makes 3.5 equal 35."""
    predicted, wanted = _tokens(prediction), _tokens(gold)
    if not wanted:
        return float(prediction.strip() == gold.strip())
    return _f1(predicted, wanted, yes_no_rule=True)


def same_integer(prediction: str, gold: str) -> float:
    """AIME's rule: the last box, or else the last number, equals the answer as an integer."""
    box = _last_box(prediction)
    text = _plain(prediction if box is None else box)
    if box is not None:
        # A box that holds an expression is that expression, not the last number in it.
        text = text.rpartition("=")[2]
        if len(_NUMBER.findall(text)) != 1 or re.search(r"\\(?:sqrt|pi|d?frac)|[!^√π]", text):
            return 0.0
    numbers = _NUMBER.findall(text)
    return float(bool(numbers) and _value(numbers[-1]) == _value(gold))


def chosen_letter(prediction: str, options: Sequence[str]) -> str | None:
    """The one option that an answer names, by letter or by text. None if it names none, or hedges over several."""
    letters = string.ascii_uppercase[: len(options)]
    texts = {letter: _plain(option).rstrip(".") for letter, option in zip(letters, options, strict=True)}
    if re.search(r"\}[\s$]*(?:or|and|,)[\s$]*\\boxed", prediction):
        return None
    box = _last_box(prediction)
    text = _ANSWER_CUE.split(_plain(prediction if box is None else box))[-1].rstrip(".")

    if bare := re.fullmatch(rf"\W*(?:option |choice )?([{letters}])\W*", text, re.IGNORECASE | re.ASCII):
        return bare[1].upper()
    # Case is tried first, as it alone may tell two options apart (CO, Co).
    for fold in (str, str.casefold):
        for letter, option in texts.items():
            if fold(text) in [fold(label + option) for label in (f"{letter}. ", f"{letter}) ", f"({letter}) ")]:
                return letter
        for letter, option in texts.items():
            if fold(text) == fold(option):
                return letter

    named = set()
    # Longest first, and each taken out once found: one option may contain another, or a capital letter.
    for letter, option in sorted(texts.items(), key=lambda pair: -len(pair[1])):
        if option and option.upper() not in texts:
            pattern = rf"(?<!{SPACED_LETTER}|[.-]){re.escape(option)}(?!{SPACED_LETTER}|\.\d)"
            text = re.sub(pattern, f"({letter})", text, flags=re.IGNORECASE)
    text = _ARTICLE_A.sub(r"\1", text)
    lone_letter = rf"((?i:not) \(?)?(?<!{SPACED_LETTER}|°)([{letters}])(?!{SPACED_LETTER})"
    for clause in _REASON.split(text):
        for denied, letter in re.findall(lone_letter, clause):
            if not denied:
                named.add(letter)
        if named:
            break
    return named.pop() if len(named) == 1 else None


def _f1(predicted: list[str], wanted: list[str], yes_no_rule: bool) -> float:
    if yes_no_rule and predicted != wanted and (predicted in _VERDICTS or wanted in _VERDICTS):
        return 0.0
    shared = (Counter(predicted) & Counter(wanted)).total()
    return 2 * shared / (len(predicted) + len(wanted)) if shared else 0.0


def _tokens(text: str) -> list[str]:
    box = _last_box(text)
    text = _plain(unicodedata.normalize("NFKC", usual_signs(text if box is None else box))).casefold()
    for grouped in (_SPACED_THOUSANDS, _DOTTED_THOUSANDS):
        text = grouped.sub(lambda match: re.sub(r"\D", "", match[0]), text)
    text = _DECIMAL_COMMA.sub(r"\1.", text)
    words = [_value(number) for number in _NUMBER.findall(text)]
    words += words_of(_NUMBER.sub(" ", text))
    # An answer may be nothing but an article: grade A.
    return [word for word in words if not _ARTICLES.fullmatch(word)] or words


def _value(number: str) -> str:
    digits = f"{Decimal(number.replace(',', '')):f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _plain(text: str) -> str:
    """Without LaTeX and Markdown dressing, on one line."""
    text = _LATEX_FILLER.sub("", _LATEX_TEXT.sub(r"\1", text))
    return " ".join(usual_signs(text).replace("{,}", ",").split())


def _last_box(text: str) -> str | None:
    start = max((match.end() for match in _BOX.finditer(text)), default=None)
    if start is None:
        return None
    depth = 1
    for end in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[end], 0)
        if not depth:
            return text[start:end]
    return None
