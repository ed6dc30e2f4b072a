"""The rewrite as a pure function of one request."""

import copy
import json
import os
import re
from itertools import pairwise

import pytest
from histories import FILLER, OPENING, STYLES, history, output, requests_of, size, turn
from hypothesis import given, settings
from hypothesis import strategies as st

from pactgraph import InputError, rewrite_history
from pactgraph.compaction import epochs, memo

MODES = ("fold", "paper")
SUMMARY = "<summary>\nAction Required: read\nObserved State: it fails\nPlanned Effect: find why\n</summary>"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def folded(first, style="native", **options):
    """What becomes of the messages `first` once they are old."""
    sent = rewrite_history(history(30, style, first=first), **options)
    assert "[cut " in sent[len(OPENING) + len(first) + 1]["content"]
    return sent[len(OPENING) :][: len(first)]


@pytest.mark.parametrize("style", STYLES)
def test_old_turns_become_records_that_keep_paths_names_and_errors(style):
    messages = history(30, style)
    sent = rewrite_history(messages)
    assert size(sent) < 0.45 * size(messages)
    assert sent[:2] == messages[:2] and sent[-4:] == messages[-4:]
    assert "cat notes/step_3.txt" in json.dumps(sent[8])
    lines = sent[9]["content"].splitlines()
    assert lines[0].startswith("Result: ") and lines[-1] == "State: src/till/part_3.py add_up_3"
    assert "ValueError: price 3 is below zero" in lines
    [removed] = re.findall(r"\[cut (\d+) chars\]", sent[9]["content"])
    assert 0 < len(messages[9]["content"]) - int(removed) <= 120


@pytest.mark.parametrize("style", STYLES)
def test_a_long_call_keeps_its_shape_and_names(style):
    command = f"cat > till/cart.py <<EOF\n{FILLER}def empty_cart(): pass\n{FILLER}EOF"
    said = f"The cause is in round_price. {FILLER.replace(chr(10), ' ')}. Now I write the fix."
    reply, _ = folded(turn(99, style, said=said, command=command), style)
    action, state, *rest = reply["content"].split("\n", 2)
    assert action.startswith("Action: Now I write the fix. [cut ")
    assert state == "State: empty_cart round_price"
    call = json.loads(reply["tool_calls"][0]["function"]["arguments"])["command"] if style == "native" else rest[0]
    assert "cat > till/cart.py" in call and "[cut " in call and len(call) < 300
    assert call.endswith({"native": "EOF", "fenced": "EOF\n```", "function": "EOF</parameter>\n</function>"}[style])


@pytest.mark.parametrize(
    "result",
    [json.dumps({"returncode": 1, "output": output(99)}), output(99).replace("src/", "\x1b[31msrc/")],
    ids=["json", "coloured"],
)
def test_escapes_do_not_stick_to_names(result):
    lines = folded(turn(99, result=result))[1]["content"].splitlines()
    assert lines[-1] == "State: src/till/part_99.py add_up_99"
    assert "ValueError: price 99 is below zero" in lines


@pytest.mark.parametrize(
    "error",
    [
        "error[E0308]: mismatched types",
        "thread 'main' panicked at src/main.rs:2:5:",
        "--- FAIL: TestTotal (0.00s)",
        "FAIL\texample.com/till\t0.002s",
        "panic: assignment to entry in nil map",
        "src/till.ts(3,1): error TS2322: Type 'string' is not assignable to type 'number'.",
        "FAIL src/till.test.js",
        "npm ERR! code ELIFECYCLE",
        "Till.cs(9,4): error CS1002: ; expected",
        "BUILD FAILURE",
        "FAIL: test_total (tests.TillTest)",
        "Segmentation fault (core dumped)",
    ],
)
def test_the_errors_of_other_tools_stay_in_view(error):
    assert error in folded(turn(99, result=f"{FILLER}{error}\n{FILLER}"))[1]["content"].splitlines()


def test_a_windows_path_stays_in_view_with_its_folders_and_an_escape_is_no_path():
    result = f'{FILLER}C:\\till\\src\\cart.py:3: print("total\\nself.price")\n{FILLER}'
    names = folded(turn(99, result=result))[1]["content"].splitlines()[-1].split()
    assert [name for name in names if "\\" in name] == ["\\till\\src\\cart.py"]


def test_paths_outrank_other_names_and_the_rest_are_counted():
    names = " ".join(f"self.field_{n}" for n in range(500))
    record = folded(turn(99, result=f"{names} till/cart.py {names}"))[1]["content"]
    assert "till/cart.py (+" in record and record.endswith(" more)") and len(record) < 1500


@pytest.mark.parametrize("style", STYLES)
def test_what_a_person_wrote_stays_whole(style):
    person = {"role": "user", "content": f"Stop! {FILLER}"}
    first = [*turn(98, style), person, {"role": "assistant", "content": FILLER}, {"role": "system", "content": FILLER}]
    assert folded(first, style)[2:] == first[2:]


def test_a_person_who_answers_in_place_of_a_tool_stays_whole():
    interrupted = [turn(98, "fenced")[0], {"role": "user", "content": f"Interrupted by user: {FILLER}"}]
    merged = turn(97, "fenced")
    merged[1]["content"] = [{"type": "text", "text": text} for text in (merged[1]["content"], FILLER)]
    asked, refused = turn(96), turn(95, result=f"User rejected the call. {FILLER}")
    asked[0]["tool_calls"][0]["function"]["name"] = "ask_user"
    for first in (interrupted, merged, asked, refused):
        assert folded(first)[1] == first[1]


@pytest.mark.parametrize("style", ["native", "function"])
def test_named_tools_keep_their_results(style):
    first = json.loads(json.dumps(turn(99, style)).replace("bash", "read_plan"))
    assert folded(first, keep_tools=["read_plan"])[1] == first[1] != folded(first)[1]


def test_half_an_emoji_in_escaped_json_stays_escaped():
    broken = f"\ud83d é {FILLER}"
    reply, record = folded(turn(99, command=broken, result=json.dumps({"output": broken})))
    arguments = reply["tool_calls"][0]["function"]["arguments"]
    assert arguments.encode().startswith('{"command": "\\ud83d é the quick'.encode()) and "[cut " in arguments
    assert record["content"].encode().startswith("Result: output: \\ud83d é the quick".encode())


@pytest.mark.parametrize("style", ["fenced", "function"])
def test_a_person_who_pastes_a_result_after_the_real_one_stays_whole(style):
    pasted = turn(97, style, result=f"Mine differs. {FILLER}")[1]
    _, result, kept = folded([*turn(98, style), pasted], style)
    assert "[cut " in result["content"] and kept == pasted


@pytest.mark.parametrize("style", ["native", "fenced"])
@pytest.mark.parametrize("words", [f"Observation: you broke it. {FILLER}", f"I ran it and got: {FILLER}bash-$"])
def test_a_person_who_writes_like_another_harness_stays_whole(style, words):
    person = {"role": "user", "content": words}
    assert folded([*turn(97, style), turn(98, "fenced")[0], person], style)[3] == person
    assert "[cut " in folded([*turn(97, "function"), turn(98, "fenced")[0], person], "function")[3]["content"]


def test_a_custom_tools_free_text_is_cut_like_any_value():
    first = turn(99)
    patch = {"name": "apply_patch", "input": f"*** Begin Patch\n{FILLER}+ empty_cart()\n{FILLER}*** End Patch"}
    first[0]["tool_calls"] = [{"id": "call_99", "type": "custom", "custom": patch}]
    reply, result = folded(first, keep_tools=["apply_patch"])
    [call] = reply["tool_calls"]
    assert call.keys() == {"id", "type", "custom"} and call["custom"]["name"] == "apply_patch"
    assert re.fullmatch(r"(?s)\*\*\* Begin Patch.{,99}\[cut \d+ chars\].{,40}End Patch", call["custom"]["input"])
    assert "State: empty_cart" in reply["content"] and result == first[1]


def test_broken_json_in_a_call_stays_as_the_model_wrote_it():
    first = turn(99)
    first[0]["tool_calls"][0]["function"]["arguments"] = f'{{"command": "{FILLER}'
    assert folded(first)[0]["tool_calls"] == first[0]["tool_calls"]


def test_a_chat_about_code_is_left_alone():
    exchange = [{"role": "assistant", "content": f"{FILLER}```bash\nls\n```"}, {"role": "user", "content": FILLER}]
    assert rewrite_history(OPENING + exchange * 30) == OPENING + exchange * 30


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ("```\nopen till.py\n```", f"{output(99)}(Open file: till.py)\nbash-$"),
        ("<mswea_bash_command>ls</mswea_bash_command>", f"<returncode>0</returncode>{output(99)}"),
        ("<function=bash>\n<parameter=command>ls</parameter>\n", f"EXECUTION RESULT of [bash]:\n{output(99)}"),
    ],
)
def test_other_ways_to_write_a_call(call, result):
    reply, record = folded([{"role": "assistant", "content": f"{FILLER}{call}"}, {"role": "user", "content": result}])
    assert reply["content"].endswith(call) and len(reply["content"]) < 300 and "[cut " in record["content"]


def test_images_breakpoints_and_unknown_fields_survive():
    first, mark = turn(99), {"type": "ephemeral"}
    first[0]["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "abc"}}
    first[1]["content"] = [
        {"type": "text", "text": FILLER},
        IMAGE,
        {"type": "text", "text": "x", "cache_control": mark},
    ]
    first[1]["name"] = "bash"
    reply, result = folded(first)
    assert reply == first[0] and result["name"] == "bash"
    text, image = result["content"]
    assert (image, text["cache_control"]) == (IMAGE, mark) and "[cut " in text["text"]


@pytest.mark.parametrize("mode", MODES)
def test_plain_reasoning_goes_and_signed_reasoning_keeps_its_message(mode):
    plain, signed = turn(98), turn(99)
    plain[0]["reasoning_content"] = FILLER
    thought = {"type": "reasoning", "id": "rs_1", "encrypted_content": "abc"}
    signed[0]["content"] = [thought, {"type": "text", "text": FILLER, "id": "msg_1"}] * 2
    signed[0]["thinking_blocks"] = [{"type": "thinking", "thinking": FILLER, "signature": "abc"}]
    sent = rewrite_history(history(30, first=plain + signed), mode=mode, model="claude-haiku-4-5")
    assert sent[2]["reasoning_content"] == " "
    assert sent[4]["thinking_blocks"] == signed[0]["thinking_blocks"]
    assert [block["id"] for block in sent[4]["content"]] == ["rs_1", "msg_1"] * 2
    assert all(0 < len(block["text"]) < 200 for block in sent[4]["content"][1::2])


@pytest.mark.parametrize("style", STYLES)
def test_the_papers_hook_keeps_the_summary_and_the_calls_and_leaves_results(style):
    messages = [*OPENING, *turn(0, style, said=f"<think>```bash\nrm x\n```</think>Hm. {SUMMARY} So."), *turn(1, style)]
    system, task, first, result, second, latest = rewrite_history(messages, mode="paper")
    assert system["content"].startswith("You fix bugs.\n\n")
    assert all(field in system["content"] for field in ("Action Required", "Observed State", "Planned Effect"))
    assert [task, result, latest] == [messages[1], messages[3], messages[5]]
    calls = [turn(n, style, said="")[0]["content"].strip() for n in (0, 1)]
    assert first == {**messages[2], "content": f"{SUMMARY}\n{calls[0]}".strip()}
    assert second == {**messages[4], "content": calls[1] or None}


def test_the_summary_is_asked_for_once_with_or_without_a_system_prompt():
    blocks = {"role": "system", "content": [{"type": "text", "text": "Fix."}]}
    for messages in (OPENING, OPENING[1:], [blocks, OPENING[1]]):
        once = rewrite_history(messages, mode="paper")
        assert json.dumps(once[0]).count("Planned Effect") == 1 and once[1:] == OPENING[1:]
        assert rewrite_history(once, mode="paper") == once


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("reply", ["<summary>Action Requ", "Use <details><summary>More</summary> for that."])
def test_a_reply_with_no_usable_summary_is_not_replaced(mode, reply):
    first = [{"role": "assistant", "content": reply}, {"role": "user", "content": "Go on."}]
    assert rewrite_history(history(30, first=first), mode=mode)[2:4] == first


@pytest.mark.parametrize("style", STYLES)
def test_the_bytes_sent_stay_fixed_between_folds(style):
    sent = [json.dumps(rewrite_history(request))[:-1] for request in requests_of(history(80, style))]
    folds = [(earlier, later) for earlier, later in pairwise(sent) if not later.startswith(earlier)]
    assert 3 <= len(folds) <= len(sent) // 4
    for earlier, later in folds:
        assert len(later) < len(earlier)
        assert later.startswith(earlier[: earlier.rfind("[cut ") + 1]), "a record never changes"


def test_a_moving_cache_breakpoint_moves_no_fold():
    for request in requests_of(history(25)):
        block = {"type": "text", "text": request[-1]["content"], "cache_control": {"type": "ephemeral"}}
        assert (
            rewrite_history([*request[:-1], {**request[-1], "content": [block]}])[:-1] == rewrite_history(request)[:-1]
        )


BROKEN = {
    "no result": history(30)[:5] + history(30)[6:],
    "no call": history(30)[:4] + history(30)[5:],
    "a result first": [history(1)[-1], *history(30)],
    "a late result": [*history(30), OPENING[1], history(30)[-1]],
    "role": [*history(30), {"role": "function", "content": "secret"}],
    "content": [*history(30), {"role": "user", "content": {"secret": 1}}],
    "block": [*history(30), {"role": "user", "content": [{"type": "text", "text": 1}]}],
    "call": [*history(30), {"role": "assistant", "tool_calls": ["secret"]}],
    "message": [*history(30), "secret"],
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fault", BROKEN)
def test_a_history_that_is_not_understood_is_untouched(fault, mode, caplog):
    assert rewrite_history(BROKEN[fault], mode=mode) == BROKEN[fault]
    assert "left as it is" in caplog.text and "secret" not in caplog.text


@pytest.mark.parametrize(
    "options",
    [{"mode": "slide"}, {"keep": 0}, {"keep": True}, *({"keep_tools": tools} for tools in ("ls", None, iter(["ls"])))],
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        rewrite_history(OPENING, **options)


def test_the_memo_is_bounded(monkeypatch):
    monkeypatch.setattr(memo, "MOST_CHARACTERS", 40_000)
    for n in range(9):
        rewrite_history(history(6, first=turn(100 + n)))
    assert len(memo._recorders) == 2


MARKUP = ["```bash\n", "\n```", "```\n", "<function=f>", "</function>", "<parameter=a>", "</parameter>", "<summary>"]
MARKUP += ["</summary>", "<think>", "</think>", '"', "\\", "\ud800", "a_b.py ", "KeyError: é\n", FILLER, "x" * 300]
TEXTS = st.lists(st.sampled_from(MARKUP) | st.text(max_size=5), max_size=5).map("".join)
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=3,
)


@st.composite
def turns(draw):
    kind, said = draw(st.sampled_from([*STYLES, "native", "talk"])), draw(TEXTS)
    if kind == "talk":
        return [{"role": "assistant", "content": f"{said}."}, {"role": "user", "content": f"Person: {draw(TEXTS)}"}]
    if kind != "native":
        return turn(0, kind, said=said, command=draw(TEXTS), result=draw(TEXTS) + FILLER)
    arguments = draw(st.lists(st.dictionaries(st.sampled_from("abc"), VALUES), min_size=1, max_size=3))
    calls = [{"id": str(n), "function": {"name": "f", "arguments": json.dumps(a)}} for n, a in enumerate(arguments)]
    content = draw(st.sampled_from([None, said, [{"type": "text", "text": said}, IMAGE]]))
    results = [{"role": "tool", "tool_call_id": call["id"], "content": draw(TEXTS) + FILLER} for call in calls]
    reply = {"role": "assistant", "content": content, "tool_calls": calls, "reasoning_content": draw(TEXTS)}
    return [reply, *draw(st.permutations(results))]


# The plain turns at the end make the drawn ones old enough to fold.
HISTORIES = st.lists(turns(), max_size=6).map(lambda drawn: history(16, first=[m for one in drawn for m in one]))


@settings(max_examples=100)
@given(HISTORIES, st.sampled_from(MODES), st.integers(1, 4))
def test_every_rewritten_history_is_valid(messages, mode, keep):
    original = copy.deepcopy(messages)
    sent = rewrite_history(messages, mode=mode, keep=keep)
    assert messages == original != sent
    assert [m["role"] for m in sent] == [m["role"] for m in messages]
    waiting = set()
    for new, old in zip(sent, messages, strict=True):
        if new["role"] == "tool":
            waiting.remove(new["tool_call_id"])
        else:
            assert not waiting
        assert new["content"] or new.get("tool_calls")
        assert new["role"] != "assistant" or bool(new.get("reasoning_content")) == bool(old.get("reasoning_content"))
        for call, was in zip(new.get("tool_calls", ()), old.get("tool_calls", ()), strict=True):
            waiting.add(call["id"])
            assert (call["id"], call["function"]["name"]) == (was["id"], was["function"]["name"])
            assert json.loads(call["function"]["arguments"]).keys() == json.loads(was["function"]["arguments"]).keys()
        if str(old["content"]).startswith("Person: ") or (mode == "paper" and old["role"] in ("user", "tool")):
            assert new == old
    assert not waiting
    assert mode == "paper" or sent[-2 * keep :] == messages[-2 * keep :]


@settings(max_examples=25)
@given(HISTORIES)
def test_earlier_requests_and_restarts_change_nothing(messages):
    requests = requests_of(messages)
    in_order = [rewrite_history(request) for request in requests]
    for request, sent in zip(requests, in_order, strict=True):
        memo._recorders.clear()
        assert rewrite_history(request) == sent


@given(
    st.lists(
        st.dictionaries(
            st.sampled_from(["role", "content", "tool_calls", "tool_call_id"]),
            VALUES | st.sampled_from(["user", "assistant", "tool", "system"]),
        ),
        max_size=3,
    ),
    st.sampled_from(MODES),
)
def test_no_json_makes_it_raise(strange, mode):
    assert len(rewrite_history(history(8, first=strange), mode=mode)) == len(strange) + 18


def bills(prompts):
    """The running bill, counted on the prompts themselves."""
    total = 0
    for earlier, prompt in pairwise(["", *prompts]):
        shared = earlier if prompt.startswith(earlier) else os.path.commonprefix([earlier, prompt])  # noqa: RUF071
        yield (total := total + len(prompt) - 0.9 * len(shared))


@settings(max_examples=40)
@given(st.lists(st.sampled_from([0, 5, 10, 40, 400]), min_size=15, max_size=30), st.integers(1, 3))
def test_a_run_that_is_long_enough_is_never_more_than_two_percent_dearer(lengths, keep):
    messages = OPENING + [m for n, lines in enumerate(lengths) for m in turn(n, "fenced", result=FILLER[:44] * lines)]
    before, after = (
        list(bills("\n".join(f"<{m['role']}>{m['content']}" for m in send(r)) for r in requests_of(messages)))
        for send in (list, lambda request: rewrite_history(request, keep=keep))
    )
    start = epochs.payback_requests(keep) - 1
    assert all(ours <= 1.02 * plain for ours, plain in zip(after[start:], before[start:], strict=True))
