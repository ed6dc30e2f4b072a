import copy
import json

from hypothesis import given
from hypothesis import strategies as st

from pactgraph import Channel, Edit, PactMessage, Step, TaskUpdate
from pactgraph.channel import Turn, as_channel, reduce_channel

ORIGINAL = "".join(f"line {n}.\n" for n in range(6))


def write(number, sender, *edits, plan=(), settle=(), branch=0):
    message = PactMessage(sender=sender, update=TaskUpdate(edits=edits, plan=plan, settle=settle))
    return Turn(number=number, sender=sender, branch=branch, messages=(message,)).as_write()


def replace(line, new, path="a.py"):
    return Edit(path=path, old=f"line {line}.", new=new, original=ORIGINAL)


def task_of(*writes):
    return reduce_channel(None, writes).task


@st.composite
def runs(draw, whole_files=True):
    """The writes of several steps. Every edit brings a text of its own, so that it can be looked for."""
    writes = []
    for number in range(1, draw(st.integers(1, 5)) + 1):
        for sender, branch in sorted(draw(st.sets(st.tuples(st.sampled_from("abc"), st.integers(0, 1)), min_size=1))):
            edits = []
            for n in range(draw(st.integers(0, 2))):
                path, mark = draw(st.sampled_from(["a.py", "b.py"])), f"<{number}{sender}{branch}{n}>"
                line = draw(st.integers(0, 5))
                kinds = [replace(line, mark, path), replace(line, f"line {line}.\n{mark}", path)]
                if whole_files:
                    kinds += [
                        Edit(path=path, new=mark, original=ORIGINAL),
                        Edit(path=path, new=None, original=ORIGINAL),
                    ]
                edits.append(draw(st.sampled_from(kinds)))
            steps = st.builds(Step, id=st.sampled_from("12"), text=st.sampled_from(["", "x", "y"]))
            writes.append(write(number, sender, *edits, plan=draw(st.lists(steps, max_size=2)), branch=branch))
    return writes


@given(runs())
def test_a_repeated_write_changes_nothing(writes):
    once = reduce_channel(None, writes)
    assert len(once.turns) == len(writes)
    assert reduce_channel(once, writes) == once
    assert reduce_channel(None, writes + writes) == once


@given(runs(), st.data())
def test_batching_and_order_do_not_matter(writes, data):
    arrival = data.draw(st.permutations(writes) | st.just(writes))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(writes)), max_size=6)))
    state = Channel()
    for start, end in zip([0, *cuts], [*cuts, len(writes)], strict=True):
        state = reduce_channel(state, arrival[start:end])
    whole = reduce_channel(None, writes)
    assert (state, state.messages, state.ledger) == (whole, whole.messages, whole.ledger)


@given(runs(whole_files=False))
def test_every_edit_is_applied_or_held_in_a_conflict(writes):
    channel = reduce_channel(None, writes)
    held = [edit for conflict in channel.task.conflicts for edit in conflict.edits]
    for message in channel.messages:
        for edit in message.update.edits:
            file, mark = channel.task.files.get(edit.path), edit.new.rpartition("\n")[2]
            assert (file is not None and file.text.count(mark) == 1) != (edit in held)


@given(runs())
def test_whole_file_edits_are_applied_in_their_step_or_held(writes):
    for number in {w["number"] for w in writes}:
        channel = reduce_channel(None, [w for w in writes if w["number"] <= number])
        held = [edit for conflict in channel.task.conflicts for edit in conflict.edits]
        for turn in (turn for turn in channel.turns if turn.number == number):
            for path, last in {edit.path: edit for edit in turn.messages[0].update.edits}.items():
                if last.old is None and last.new and last not in held:
                    assert last.new in channel.task.files[path].text


@given(runs())
def test_the_reducer_mutates_nothing_and_writes_are_plain_json(writes):
    before = reduce_channel(None, writes[:2])
    state, given_writes = copy.deepcopy(before), copy.deepcopy(writes)
    after = reduce_channel(before, writes)
    assert (before, writes) == (state, given_writes)
    assert json.loads(json.dumps(writes)) == writes
    assert as_channel(json.loads(after.model_dump_json())) == after


@given(
    st.lists(
        st.recursive(
            st.none() | st.integers() | st.text(), lambda c: st.lists(c) | st.dictionaries(st.text(), c), max_leaves=4
        ),
        min_size=1,
        max_size=3,
    )
)
def test_junk_never_raises_and_is_kept(junk):
    channel = reduce_channel(None, [*junk, write(1, "a")])
    assert len(channel.turns) == 1
    assert channel.unreadable


def test_two_writes_that_claim_one_place_are_both_kept():
    first, second = write(1, "a", replace(0, "x")), write(1, "a", replace(4, "y"))
    assert task_of(first, second) == task_of(second, first)
    assert task_of(first, second).files["a.py"].text == ORIGINAL.replace("line 0.", "x").replace("line 4.", "y")


def test_parallel_edits_to_one_line_conflict_even_if_the_old_text_survives():
    task = task_of(write(1, "a", replace(2, "line 2. and more")), write(1, "b", replace(2, "other")))
    assert "line 2. and more" in task.files["a.py"].text
    [conflict] = task.conflicts
    assert (conflict.authors, conflict.edits) == (("a", "b"), (replace(2, "other"),))


def test_edits_in_successive_steps_are_no_conflict_when_replayed_in_one_batch():
    task = task_of(write(1, "b", replace(2, "first")), write(2, "a", Edit(path="a.py", old="first", new="second")))
    assert not task.conflicts
    assert task.files["a.py"].text == ORIGINAL.replace("line 2.", "second")


def test_an_edit_that_matches_nothing_or_twice_is_held_until_settled():
    writes = write(1, "a", replace(9, "x")), write(2, "a", Edit(path="a.py", old="line", new="x", original=ORIGINAL))
    missing, ambiguous = task_of(*writes).conflicts
    assert "not in the file" in missing.reason
    assert "more than once" in ambiguous.reason
    assert task_of(*writes, write(3, "a", settle=[missing.id])).conflicts == (ambiguous,)


def test_a_step_keeps_its_text_and_parallel_changes_to_it_conflict():
    planned = write(1, "a", plan=[Step(id=1, text="Read")])
    task = task_of(
        planned, write(2, "a", plan=[Step(id=1, status="done")]), write(2, "b", plan=[Step(id=1, status="dropped")])
    )
    assert task.plan == (Step(id="1", text="Read", status="done"),)
    assert task.conflicts[0].step.status == "dropped"


@given(runs(), st.integers(0, 5))
def test_changes_since_turns_one_state_into_the_other(writes, split):
    early = [w for w in writes if w["number"] <= split]
    later = task_of(*writes)
    update = later.changes_since(task_of(*early))
    rebuilt = Turn(number=9, sender="team", messages=(PactMessage(update=update),)).as_write()
    assert task_of(*early, rebuilt) == later
    assert not later.changes_since(later)


def test_edits_among_repeated_lines_merge_as_they_did_when_they_were_stored():
    original, ours, theirs, merged = ("\n".join(text) + "\n" for text in ("bbcba", "bbbba", "bbccbb", "bbbcbb"))
    edits = [Edit(path="a.py", original=original, new=new) for new in (ours, theirs)]
    assert task_of(write(1, "a", edits[0]), write(1, "b", edits[1])).files["a.py"].text == merged
