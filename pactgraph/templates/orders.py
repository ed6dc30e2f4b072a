"""Read a supervisor's reply. An order that is nearly right is understood or refused, never taken for the answer."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field

from pactgraph.protocols.reply import find_answer

_LEAD = r"\s*(?:[-*•]\s+|[・·]\s*|\d+(?:[.)]\s+|[、．）]\s*)|#+\s+)?[*_`]*"
_GAP = r"(?:\s+|(?![\x00-\u024f]))"
"""Scripts that have no spaces need none after a word of ours."""
_TO = re.compile(
    _LEAD + rf"(?:delegat(?:e|ing)\s+)?to{_GAP}(?P<names>[^:：\n]{{1,200}}?)[*_`]*\s*[:：][*_]*(?P<task>.*)", re.I
)
_TO_WITHOUT_COLON = re.compile(_LEAD + rf"to{_GAP}(?P<name>.{{1,60}}?)(?:[,，、،]|\s[-–—]|$)", re.I)
_FORWARD = re.compile(_LEAD + r"forward(?:ing)?(?![a-z0-9])[*_`]*\s*(?P<colon>[:：]?)(?P<name>.*)", re.I)
_BETWEEN_NAMES = re.compile(r"[,，、،;；&＆/／+]|\band\b", re.I)
_POSSESSIVE = re.compile(r"['’]s\b")
_TITLES = {"the", "agent", "worker"}
_ABOUT_A_REPLY = _TITLES | {"answer", "reply", "response", "report", "result", "message", "output"}
_ABOUT_A_REPLY |= {"latest", "last", "final", "from", "of", "to", "user"}
_EVERYONE = re.compile(r"every(one|body)|(all|both|each)( the)?( workers?| agents?)?")
_PROSE = re.compile(
    r"(be|sum|summari[sz]e|conclude|recap|clarify|answer|put|do|reproduce|verify|confirm|note|start|begin|install|run"
    r"|fix|avoid|include|consider|illustrate)\b|(the )?user$"
)


@dataclass
class Orders:
    tasks: dict[str, str] = field(default_factory=dict)
    forward: str | None = None
    fault: str = ""


def read_orders(text: str, workers: Collection[str]) -> Orders:
    lines = text.strip().splitlines()
    end = next((n for n, line in enumerate(lines) if find_answer(line, required=True, labelled=True)), None)
    answers = end is not None or bool(find_answer(text, required=True, labelled=True))
    orders = Orders()
    addressed: list[str] = []
    for n, line in enumerate(lines[:end]):
        to, forward = _TO.match(line), _FORWARD.match(line)
        if to and (named := _addressees(to["names"], workers)):
            addressed = named
            for worker in named:
                orders.tasks[worker] = f"{orders.tasks.get(worker, '')}\n{to['task'].strip()}".strip()
        elif forward and (sender := _worker(forward["name"], workers, _ABOUT_A_REPLY)):
            orders.forward = sender
        elif forward and forward["colon"]:
            orders.fault = _unknown(forward["name"], workers)
        elif to and _is_meant_as_order(to["names"], workers, opens=n == 0, in_prose=answers or bool(addressed)):
            orders.fault = _unknown(to["names"], workers)
        elif not answers and (loose := _TO_WITHOUT_COLON.match(line)) and _worker(loose["name"], workers):
            orders.fault = "To delegate, put a colon after the name. To WORKER: the task"
        elif line.strip() != "```":
            for worker in addressed:
                orders.tasks[worker] += f"\n{line}"
    return orders


def _words(name: str) -> list[str]:
    """Marks are part of a word: in Thai or Hindi, they are often all that tells two names apart."""
    text = _POSSESSIVE.sub("", unicodedata.normalize("NFKC", name).casefold())
    return "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in text).split()


def _worker(name: str, workers: Collection[str], filler: Collection[str] = _TITLES) -> str | None:
    """The one worker that `name` can mean: by its exact name, else whatever the spacing, else less the filler."""
    said = _words(name)
    for matches in (
        lambda worker: worker == name.strip(" *_`@."),
        lambda worker: worker.casefold() == name.strip(" *_`@.").casefold(),
        lambda worker: said and "".join(_words(worker)) == "".join(said),
        lambda worker: (own := set(_words(worker))) and own <= set(said) <= own | set(filler),
    ):
        if len(found := list(filter(matches, workers))) == 1:
            return found[0]
    return None


def _addressees(names: str, workers: Collection[str]) -> list[str]:
    if worker := _worker(names, workers):
        return [worker]
    # In another script, the word for "and" is a few characters between the names.
    parts = re.split(f"({'|'.join(map(re.escape, sorted(workers, key=len, reverse=True)))})", names.strip())
    joined = all(0 < len(word := part.strip()) <= 3 and not word.isascii() for part in parts[2:-1:2])
    if len(parts) > 3 and joined and not (parts[0] or parts[-1]):
        return list(dict.fromkeys(parts[1::2]))
    if _EVERYONE.fullmatch(" ".join(_words(names))):
        return list(workers)
    found = [_worker(name, workers) for name in _BETWEEN_NAMES.split(names) if name.strip()]
    return list(dict.fromkeys(filter(None, found))) if all(found) else []


def _is_meant_as_order(names: str, workers: Collection[str], *, opens: bool, in_prose: bool) -> bool:
    """Tell "To legal:", a worker who is not there, from "To be brief:". A doubt costs only one more turn."""
    said = _words(names)
    if _PROSE.match(" ".join(said)):
        return False
    if " " not in names.strip() or any(_worker(name, workers) for name in _BETWEEN_NAMES.split(names)):
        return True
    mentions = any(set(_words(worker)) <= set(said) for worker in workers)
    return bool(_TITLES & {*said[:1], *said[-1:]}) or (not in_prose and (opens or mentions))


def _unknown(name: str, workers: Collection[str]) -> str:
    return f"There is no worker named {name.strip(' *_`@.')[:80]!r}. Your workers are: {', '.join(workers)}."
