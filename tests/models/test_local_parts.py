"""The parts of a local model that need no torch."""

import pytest

from pactgraph.models import tool_calls
from pactgraph.models.local.prefix_cache import PrefixCache
from pactgraph.models.local.reply import ReplyStream


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("text", "thinking", "reasoning", "answer"),
    [
        ("plain <think> text", False, "", "plain <think> text"),
        ("\n<think>\nEND a</b></think>\n\nyes", False, "END a</b>", "yes"),
        ("hm</think>yes END no", True, "hm", "yes "),
        ("<think>cut off </thi", False, "cut off </thi", ""),
        ("[THINK]hm[/THINK]yes", False, "hm", "yes"),
        ("<think>hm</think><response>yes</response>", False, "hm", "yes"),
        ("<th", False, "", "<th"),
        ("nearly EN", False, "", "nearly EN"),
    ],
)
def test_reply_is_sorted_the_same_in_any_pieces(text, thinking, reasoning, answer, size):
    reply = ReplyStream(opened="<think>" * thinking, stop=["END"])
    deltas = [reply.add(text[n : n + size]) for n in range(0, len(text), size)] + [reply.add("", last=True)]
    assert tuple(map("".join, zip(*deltas, strict=True))) == (reasoning, answer)


def test_prefix_cache_keeps_other_agents_and_replaces_earlier_turns():
    cache = PrefixCache(max_entries=2)
    cache.store([1, 2, 3, 9], 3, "a", 1)
    cache.store([1, 5, 6, 9], 3, "b", 1)
    cache.store([1, 5, 6, 7, 9], 4, "b again", 1)
    assert cache.find([1, 2, 3, 4]) == (3, "a")
    assert cache.find([1, 5, 6, 9]) == (3, "b again")
    assert cache.find([8]) == (0, None)


def test_prefix_cache_drops_the_oldest_to_fit():
    cache = PrefixCache(max_bytes=10)
    for token in (1, 2, 3):
        cache.store([token], 1, token, 5)
    assert [cache.find([token])[1] for token in (1, 2, 3)] == [None, 2, 3]
    cache.store([4], 1, 4, 50)
    assert [cache.find([token])[1] for token in (3, 4)] == [None, 4]


@pytest.mark.parametrize(
    ("text", "prose", "calls", "invalid"),
    [
        ('So: <tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>', "So:", [("f", {"x": 1})], []),
        ('<tool_call>[{"name": "f"}, {"name": "g", "arguments": "{}"}]', "", [("f", {}), ("g", {})], []),
        ('<tool_call>[{"name": "f", "arguments": 3}, 4]</tool_call>', "", [], ["f", None]),
        ('<tool_call>{"name": "f", "arguments": {"x": "cut', "", [], ["f"]),
        ("<tool_call>[]</tool_call>", "", [], []),
        ('{"name": "f", "parameters": {"x": 1}}', "", [("f", {"x": 1})], []),
        ('{"name": "Ada"}', '{"name": "Ada"}', [], []),
    ],
)
def test_tool_calls_are_parsed(text, prose, calls, invalid):
    rest, good, bad = tool_calls.parse(text, ["f", "g"])
    assert (rest, [(c["name"], c["args"]) for c in good], [c["name"] for c in bad]) == (prose, calls, invalid)
