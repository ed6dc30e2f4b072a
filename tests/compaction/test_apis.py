"""One rule behind three APIs: a rewritten request is valid for its provider, and keeps all that it does not cut."""

import copy
import json
from itertools import pairwise

import pytest
from histories import FILLER, OPENING, history, output, requests_of, size, turn
from hypothesis import given, settings
from hypothesis import strategies as st
from strict_apis import MARK, as_messages, as_responses, bare, check_messages, check_responses, marks_of, signature

from pactgraph import InputError, Prices, rewrite_history
from pactgraph.compaction import epochs
from pactgraph.compaction.apis import CHAT, MESSAGES, RESPONSES
from pactgraph.compaction.cache import Cache, CachePrices
from pactgraph.compaction.rewrite import RewriteRule
from pactgraph.compaction.transcript import NotUnderstood
from pactgraph.models.prices.price_list import PriceList
from pactgraph.models.prices.table import HostedModel
from pactgraph.models.thinking import binds_thinking

HOUR = {**MARK, "ttl": "1h"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
SEARCH = [
    {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": FILLER}},
    {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []},
    {"type": "text", "text": FILLER, "citations": [{"type": "web_search_result_location"}]},
]


def sent(api, request, keep=2, **prices):
    untouched = copy.deepcopy(request)
    rule = api.rule_for(RewriteRule(keep=keep), CachePrices(**prices), HostedModel(request["model"]), request)
    result = {**request, api.key: api.rewrite(request, rule)[0]}
    assert request == untouched
    return result


def test_the_three_apis_fold_the_same_turns():
    chat = {"model": "m", "messages": history(30)}
    folded = [
        json.dumps(sent(api, request, read=0.1, write=1.25)).count("[cut ")
        for api, request in [(CHAT, chat), (MESSAGES, as_messages(30)), (RESPONSES, as_responses(30))]
    ]
    assert 20 <= min(folded) <= max(folded) <= min(folded) + 3


def test_the_note_at_a_cut_says_which_call_to_repeat():
    assert "chars] (repeat this bash call)" in sent(MESSAGES, as_messages(30))["messages"][2]["content"][0]["content"]
    assert "chars] (repeat this command)" in rewrite_history(history(30, "fenced"))[3]["content"]


@pytest.mark.parametrize(
    ("model", "cache"),
    [
        ("claude-sonnet-5", Cache(0.1, 1.25)),
        ("claude-sonnet-5-5", Cache(0.05, 1.25)),
        ("claude-of-the-future", Cache(0.1, 1.25)),
        ("gpt-6-sol", Cache(0.1, 1.25)),
        ("gpt-5.4", Cache(0.1, 1)),
        ("gpt-5.4-pro", Cache(1, 1)),
        ("Qwen/Qwen3-8B", Cache(0.1, 1)),
    ],
)
def test_the_cache_is_the_models_own(model, cache):
    assert CachePrices().cache_of(HostedModel(model)) == cache
    assert CachePrices(read=0.5, write=2).cache_of(HostedModel(model)) == Cache(0.5, 2)
    assert CachePrices().cache_of(HostedModel(model), for_an_hour=True).write == (2 if cache.has_marks else 1)


@pytest.mark.parametrize("prices", [{"cache_price": 2}, {"cache_price": "0.1"}, {"cache_write_price": 0.5}])
def test_a_wrong_price_is_named(prices):
    with pytest.raises(InputError, match=next(iter(prices))):
        rewrite_history(history(3), **prices)


def test_the_cheaper_the_reads_the_rarer_the_folds():
    def folds(read):
        return len(epochs.schedule(2000, [3000] * 60, [500] * 58, [False] * 60, 2, Cache(read, 1.25)))

    assert folds(0.5) > folds(0.1) > folds(0.05) > folds(0) == 0


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("cache", [Cache(), Cache(0.1, 1.25)], ids=str)
def test_a_long_run_folds_although_it_missed_its_first_fold(cache, signed):
    whole, records = [3000] * 72, [3000] * 14 + [1000] * 56
    folded = {
        n for each in epochs.schedule(500, whole, records, [signed] * 72, 2, cache) for n in range(each.start, each.end)
    }
    assert len(folded & set(range(14, 70))) >= 45


def test_a_fold_passes_over_turns_that_would_not_repay_their_records():
    first, *_ = epochs.schedule(500, [600] * 20 + [40_000] + [600] * 9, [550] * 28, [False] * 30, 2, Cache(0.05, 1.25))
    assert (first.turns, first.end) == (23, 21)
    assert first.start >= 19


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.sampled_from([200, 1000, 4000, 30_000]), st.sampled_from([0.05, 0.3, 1])), min_size=15, max_size=40
    ),
    st.sampled_from([Cache(), Cache(0.02), Cache(0.1, 1.25), Cache(0.05, 1.25), Cache(0.1, 2)]),
)
def test_no_run_costs_more_than_its_bound_wherever_it_ends(turns, cache):
    whole, records = [size for size, _ in turns], [int(size * share) for size, share in turns]
    made = {each.turns: each for each in epochs.schedule(1000, whole, records[:-2], [False] * len(whole), 2, cache)}
    plain = ours = 1000 * cache.write
    now, entries = list(whole), {0}
    for count in range(1, len(whole) + 1):
        start = count - 1
        if epoch := made.get(count):
            start, now[epoch.start : epoch.end] = epoch.start, records[epoch.start : epoch.end]
            assert start in entries
            entries = {entry for entry in entries if entry <= start} | {epoch.end}
        entries.add(count)
        plain += cache.read * (1000 + sum(whole[: count - 1])) + cache.write * whole[count - 1]
        ours += cache.read * (1000 + sum(now[:start])) + cache.write * sum(now[start:count])
        assert count < 14 or ours <= (1.04 if cache.has_marks else 1.02) * plain * (1 + 1e-9)


@pytest.mark.parametrize("mark", [MARK, HOUR])
def test_the_edge_has_a_mark_with_the_clients_time_to_live_and_the_fold_finds_it(mark):
    def marked(request):
        return [n for n, message in enumerate(request["messages"]) if "cache_control" in message["content"][-1]]

    requests = [sent(MESSAGES, as_messages(n, "claude-sonnet-5", mark)) for n in range(40)]
    assert requests[3] == as_messages(3, "claude-sonnet-5", mark)
    assert all(each == mark for request in requests for each in marks_of(request))
    written, folds = set(), 0
    for earlier, later in pairwise(requests):
        written |= {json.dumps(bare(earlier["messages"][: n + 1])) for n in marked(earlier)}
        changed = [
            n
            for n, pair in enumerate(zip(earlier["messages"], later["messages"], strict=False))
            if bare(pair[0]) != bare(pair[1])
        ]
        if changed:
            folds += 1
            assert marked(later)[0] == changed[0] - 2
            assert json.dumps(bare(later["messages"][: marked(later)[0] + 1])) in written
    assert folds >= 3


def test_a_client_that_does_not_cache_gets_no_mark_and_the_same_fold():
    plain, marked = (sent(MESSAGES, as_messages(30, mark=mark)) for mark in (None, MARK))
    assert (marks_of(plain), plain) == ([], bare(plain) | {"messages": plain["messages"]})
    assert bare(plain) == bare(marked)


def test_a_client_with_four_marks_keeps_its_last_and_those_before_the_history():
    request = as_messages(30) | {"tools": [{"name": "bash", "input_schema": {}, "cache_control": MARK}]}
    request["messages"][-3]["content"][-1]["cache_control"] = MARK
    messages = sent(MESSAGES, request)["messages"]
    marked = [message for message in messages if "cache_control" in message["content"][-1]]
    assert (len(marked), marked[-1], "[cut " in json.dumps(marked[0])) == (2, request["messages"][-1], True)


@pytest.mark.parametrize(("model", "count"), [("gpt-6-sol", 1), ("gpt-5.4", 0)])
def test_openais_marks_go_only_to_models_that_take_them(model, count):
    for api, request in [(RESPONSES, as_responses(31, model)), (CHAT, {"model": model, "messages": history(31)})]:
        assert min(1, json.dumps(sent(api, request)).count("prompt_cache_breakpoint")) == count
        assert "breakpoint" not in json.dumps(sent(api, request | {"prompt_cache_options": {"mode": "explicit"}}))


@pytest.mark.parametrize(
    "model", ["claude-sonnet-5-5", "us.anthropic.claude-fable-5-1-v1:0", "claude-opus-6", "an-alias"]
)
def test_models_that_bind_their_thinking(model):
    assert binds_thinking(model)


@pytest.mark.parametrize(
    "model",
    ["claude-3-7-sonnet", "claude-haiku-4-5-20251001", "claude-opus-5", "claude-sonnet-5-20260801", "gemini-3-pro"],
)
def test_models_that_do_not(model):
    assert not binds_thinking(model)


texts = st.sampled_from(["Next.", FILLER, "x" * 3000, "見る " * 300])
results = st.sampled_from(["", "ok", output(1), output(2) * 4])


@st.composite
def anthropic_turns(draw):
    """The blocks of a reply, without its thinking, and those of the message that follows it."""
    uses = [
        {"type": "tool_use", "name": "bash", "input": {"command": draw(texts)}} for _ in range(draw(st.integers(0, 3)))
    ]
    said = draw(st.sampled_from([[], [{"type": "text", "text": FILLER}], [{"type": "text", "text": "A."}] * 2, SEARCH]))
    contents = [draw(st.one_of(results, st.just([{"type": "text", "text": output(3)}, IMAGE]))) for _ in uses]
    extra = draw(st.sampled_from([[], [], [IMAGE], [{"type": "new_kind", "value": 1}]]))
    return said, uses, contents, extra if uses else [{"type": "text", "text": "Go on."}]


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(anthropic_turns(), st.sampled_from(["", "thinking", "redacted_thinking"])), min_size=6, max_size=16
    ),
    st.sampled_from([(None, 0, 0), (MARK, 1, 1), (HOUR, 2, 2), (MARK, 3, 1), (MARK, 0, 0)]),
    st.integers(1, 3),
)
def test_every_request_of_a_run_of_messages_is_valid(turns, marking, keep):
    mark, on_system, on_history = marking
    system = [
        {"type": "text", "text": f"Rule {n}.", **({"cache_control": mark} if n < on_system else {})} for n in range(3)
    ]
    messages = [{"role": "user", "content": "Fix it."}]
    for n, ((said, uses, contents, extra), thought) in enumerate(turns):
        request = copy.deepcopy({"model": "claude-fable-5-1", "system": system, "messages": messages})
        request |= {"cache_control": mark} if mark and not on_history else {}
        for message in request["messages"][2::2][::-1][:on_history]:
            message["content"][-1] = {**message["content"][-1], "cache_control": mark}
        upstream = sent(MESSAGES, request, keep, read=0.3)
        check_messages(upstream)
        for kind in ('"image"', '"new_kind"', json.dumps(SEARCH)[1:-1], '"tool_use"', "Go on."):
            assert json.dumps(bare(upstream)).count(kind) == json.dumps(bare(request)).count(kind)
        assert bare(upstream["messages"][-1]) == bare(request["messages"][-1])
        seal = {"signature" if thought == "thinking" else "data": signature(upstream, len(messages))}
        calls = [{**use, "id": f"toolu_{n}_{k}"} for k, use in enumerate(uses)]
        reply = [*([{"type": thought, **seal}] if thought else []), *said, *calls]
        answers = [
            {"type": "tool_result", "tool_use_id": c["id"], "content": each}
            for c, each in zip(calls, contents, strict=True)
        ]
        messages += [{"role": "assistant", "content": reply or "Done."}, {"role": "user", "content": answers + extra}]


def printed(text, status=0):
    return {"stdout": text, "stderr": "", "outcome": {"type": "exit", "exit_code": status}}


@pytest.mark.parametrize(
    ("call", "result", "key"),
    [
        ("local_shell_call", "function_call_output", "call_id"),
        ("local_shell_call", "local_shell_call_output", "id"),
        ("apply_patch_call", "apply_patch_call_output", "call_id"),
        ("shell_call", "shell_call_output", "call_id"),
    ],
)
def test_the_outputs_of_built_in_tools_are_folded_and_their_calls_are_not(call, result, key):
    items = [OPENING[1]]
    for n in range(30):
        shown = [printed(output(n)), printed(output(n), 2)] if call == "shell_call" else output(n)
        items += [{"type": call, "call_id": f"c{n}", "action": {}}, {"type": result, key: f"c{n}", "output": shown}]
    upstream = sent(RESPONSES, {"model": "gpt-6-sol", "input": items})["input"]
    assert upstream[1::2] == items[1::2]
    assert len(json.dumps(upstream)) < 0.5 * len(json.dumps(items))
    assert result == "function_call_output" or "breakpoint" not in json.dumps(upstream[1:])
    if call == "shell_call":
        first, second = upstream[2]["output"]
        assert ("(repeat this shell call)" in first["stdout"], second) == (True, printed("", 2))


def test_images_stay_with_their_captions():
    captions = ["Before:", f"{FILLER} After:"]
    messages, responses = as_messages(60), as_responses(60)
    blocks = [part for text in captions for part in ({"type": "text", "text": text}, IMAGE)]
    parts = [part for text in captions for part in ({"type": "input_text", "text": text}, {"type": "input_image"})]
    messages["messages"][4]["content"][0]["content"], responses["input"][6]["output"] = blocks, parts
    folded, items = sent(MESSAGES, messages)["messages"], sent(RESPONSES, responses)["input"]
    assert (folded[4]["content"][0]["content"], items[6]["output"]) == (blocks, parts)
    assert "[cut " in json.dumps(folded[6]) and "[cut " in json.dumps(items[9])


@st.composite
def openai_items(draw):
    items = [{"role": "user", "content": "Fix it."}]
    for n in range(draw(st.integers(6, 16))):
        said = [{"type": "output_text", "text": draw(texts), "annotations": [{"type": "url_citation"}]}]
        reply = [{"type": "message", "role": "assistant", "content": draw(st.sampled_from([said, "Next."]))}] * draw(
            st.integers(0, 2)
        )
        reply += [{"type": "web_search_call", "status": "completed"}] * draw(st.integers(0, 1))
        outputs = []
        for k in range(draw(st.integers(0 if reply else 1, 3))):
            kind, named = (
                draw(st.sampled_from(["function", "function", "custom_tool", "shell"])),
                {"call_id": f"c{n}.{k}"},
            )
            given = (
                {"arguments": json.dumps({"command": draw(texts)})} if kind == "function" else {"input": draw(texts)}
            )
            parts = [{"type": "input_text", "text": output(n)}, {"type": "input_image", "image_url": "data:,"}]
            reply.append({"type": f"{kind}_call", "name": "bash", **named, **given})
            shown = [printed(draw(results))] if kind == "shell" else draw(st.one_of(results, st.just(parts)))
            outputs.append({"type": f"{kind}_call_output", **named, "output": shown})
        if draw(st.booleans()):
            thought = {"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": f"sealed rs_{n}"}
            reply = [thought, {**reply[0], "id": f"fc_{n}"}, *reply[1:]]
        items += reply + (outputs or [{"role": "user", "content": [{"type": "input_text", "text": FILLER}]}])
    return items


@settings(max_examples=60)
@given(openai_items(), st.integers(1, 3))
def test_every_rewritten_request_of_responses_is_valid(items, keep):
    upstream = sent(RESPONSES, {"model": "gpt-6-sol", "input": items}, keep, read=0.3)
    check_responses(upstream)
    for before, after in zip(items, upstream["input"], strict=True):
        if before.get("type", "").endswith(("reasoning", "web_search_call", "shell_call")):
            assert after is before
        changeable = ("content", "output", "arguments", "input")
        assert {k: v for k, v in after.items() if k not in changeable} == {
            k: v for k, v in before.items() if k not in changeable
        }
        assert before.get("role") != "user" or FILLER not in str(before) or bare(after) == before
    assert json.dumps(upstream).count("input_image") == json.dumps(items).count("input_image")


@pytest.mark.parametrize("field", ["thinking_blocks", "reasoning_details"])
def test_thinking_that_a_gateway_carries_is_never_behind_a_changed_prefix(field):
    messages, kept = list(OPENING), 0
    for n in range(30):
        upstream = rewrite_history(messages)
        for position, message in enumerate(upstream):
            assert all(
                block["signature"] == json.dumps(upstream[:position])[-300:] + str(size(upstream[:position]))
                for block in message.get(field, ())
            )
            kept += field in message
        shape = (
            {"type": "thinking"}
            if field == "thinking_blocks"
            else {"type": "reasoning.text", "format": "anthropic-claude-v1"}
        )
        reply, result = turn(n)
        messages += [
            {**reply, field: [{**shape, "signature": json.dumps(upstream)[-300:] + str(size(upstream))}]},
            result,
        ]
    assert kept > 20
    assert size(upstream) < 0.5 * size(requests_of(messages)[-2])


json_values = st.recursive(
    st.sampled_from([None, 1, "", "text", "tool_use", "tool_result", "user", "assistant", "function_call", "message"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["type", "role", "content", "text", "id", "input", "call_id", "output"]), inner
        )
    ),
    max_leaves=12,
)


@settings(max_examples=150)
@given(json_values, st.sampled_from([MESSAGES, RESPONSES]))
def test_a_strange_entry_is_passed_on_or_not_understood(strange, api):
    request = as_messages(12) if api is MESSAGES else as_responses(12)
    request[api.key].insert(1, strange)
    try:
        assert bare(sent(api, request)[api.key][1]) == bare(strange)
    except NotUnderstood as error:
        assert "fox" not in str(error)


def test_prices_that_leave_out_the_cache_do_not_switch_it_off():
    model, given = HostedModel("claude-sonnet-5"), CachePrices(price_list=PriceList(Prices(input=3, output=15)))
    assert given.cache_of(model) == CachePrices().cache_of(model) == Cache(0.1, 1.25)
