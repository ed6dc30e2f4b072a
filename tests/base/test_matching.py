"""The line diff: always correct, the shortest on small edits, and with work that grows linearly."""

from difflib import SequenceMatcher
from random import Random

import pytest

from pactgraph.base.longest_first import LongestFirstMatcher
from pactgraph.base.matching import LineMatcher


class Line(str):
    """Counts comparisons and hashes, which are all that a diff does with a line."""

    looks = 0

    def __eq__(self, other):
        Line.looks += 1
        return str.__eq__(self, other)

    def __hash__(self):
        Line.looks += 1
        return str.__hash__(self)


def kept(old, new):
    """How many lines the diff keeps, after checking that it turns `old` into `new`."""
    codes = LineMatcher(old, new).get_opcodes()
    assert [line for tag, i, j, k, m in codes for line in (old[i:j] if tag == "equal" else new[k:m])] == new
    assert [line for _, i, j, _, _ in codes for line in old[i:j]] == old
    return sum(j - i for tag, i, j, _, _ in codes if tag == "equal")


def longest_common(old, new):
    row = [0] * (len(new) + 1)
    for line in old:
        above = row[:]
        for n, other in enumerate(new, 1):
            row[n] = above[n - 1] + 1 if line == other else max(above[n], row[n - 1])
    return row[-1]


def test_a_small_diff_is_the_shortest():
    random = Random(0)
    for _ in range(400):
        old, new = (random.choices("abc", k=random.randrange(12)) for _ in range(2))
        assert kept(old, new) == longest_common(old, new)


EDITS = {
    "every tenth changed": lambda old, random: [f"{line}!" if n % 10 == 0 else line for n, line in enumerate(old)],
    "every fifth deleted": lambda old, random: [line for n, line in enumerate(old) if n % 5],
    "every fifth swapped": lambda old, random: [line if n % 5 else random.choice(old) for n, line in enumerate(old)],
    "shuffled": lambda old, random: random.sample(old, len(old)),
    "sorted": lambda old, random: sorted(old),
}


def texts(size, kinds, edit):
    random = Random(1)
    old = [str(random.randrange(kinds)) for _ in range(size)]
    return old, EDITS[edit](old, random)


@pytest.mark.parametrize("kinds", [2, 300, 10**9])
@pytest.mark.parametrize("edit", list(EDITS)[:3])
def test_many_scattered_changes_keep_the_other_lines(kinds, edit):
    assert kept(*texts(4000, kinds, edit)) >= 0.78 * 4000


@pytest.mark.slow
@pytest.mark.parametrize("kinds", [2, 300])
@pytest.mark.parametrize("edit", EDITS)
def test_the_work_for_each_line_is_bounded(kinds, edit):
    old, new = ([*map(Line, text)] for text in texts(8000, kinds, edit))
    Line.looks = 0
    LineMatcher(old, new).get_opcodes()
    assert Line.looks < 400 * len(old)


def edited(random, size):
    """A text with rare and common lines and repeated passages, and a version with passages replaced or copied."""
    kinds, common = random.choice([2, 3, 10, 60, 500]), random.choice([0, 0.3, 0.9])

    def some(count):
        return [str(random.randrange(2 if random.random() < common else kinds)) for _ in range(count)]

    old = (some(random.choice([size, size, 7])) * size)[:size]
    new = old[:]
    for _ in range(random.randrange(12)):
        at, source = random.randint(0, len(new)), random.randint(0, size)
        new[at : at + random.randrange(9)] = random.choice([some(random.randrange(5)), old[source : source + 20]])
    return old, new if random.random() < 0.9 else some(size)


def changes(matcher):
    return [code for code in matcher.get_opcodes() if code[0] != "equal"]


def test_the_merge_finds_exactly_the_changes_that_difflib_finds():
    """Stored threads are replayed through the merge, so another result would change their files."""
    random = Random(0)
    for size in [*range(30)] * 20 + [230] * 40:
        (old, new), autojunk = edited(random, size), size > 200
        wanted = changes(SequenceMatcher(None, old, new, autojunk))
        assert changes(LongestFirstMatcher(old, new, autojunk=autojunk)) == wanted


def test_the_merge_does_not_search_repeated_lines_again_for_each_change():
    old, new = ([*map(Line, text)] for text in texts(8000, 300, "every tenth changed"))
    Line.looks = 0
    changes(LongestFirstMatcher(old, new, autojunk=True))
    assert Line.looks < 40 * len(old)
