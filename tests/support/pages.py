"""Read the examples in a page of the manual."""

import re
import shlex
import textwrap
from typing import NamedTuple

FENCE = re.compile(r"^(<!-- output -->\n+)?( *)```(\w*)[^\n]*\n(.*?)^\2```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    code: str
    is_output: bool


def fenced(page):
    found = FENCE.findall(page.read_text(encoding="utf-8"))
    return [Block(language, textwrap.dedent(code), bool(marker)) for marker, _, language, code in found]


def blocks(page, languages):
    return [(block.language, block.code) for block in fenced(page) if re.fullmatch(languages, block.language)]


def commands(code):
    """The words of each line of a shell block, with continued lines joined and comments left out."""
    lines = code.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]
