"""What keeps a long run cheap. benchmarks/long_runs.py has the times."""

from hypothesis import given
from hypothesis import strategies as st
from langgraph.checkpoint.sqlite import SqliteSaver
from scripts import agents, pact

from pactgraph import PactMessage, ScriptedModel, dialogue
from pactgraph.channel import Turn, TurnIndex, reduce_channel
from pactgraph.protocols import history

NAMES = st.sampled_from("abc")
TURNS = st.builds(
    Turn,
    number=st.integers(0, 6),
    sender=NAMES,
    branch=st.integers(0, 1),
    addressed=st.booleans(),
    messages=st.lists(st.builds(PactMessage, to=st.lists(NAMES, max_size=2).map(tuple)), max_size=2).map(tuple),
).filter(lambda turn: turn.messages or not turn.addressed)
QUESTIONS = st.builds(Turn, number=st.integers(0, 6), sender=st.just("user"), messages=st.just((PactMessage(),)))


@given(st.lists(st.lists(TURNS | TURNS | QUESTIONS, max_size=3), max_size=6))
def test_the_index_selects_what_a_pass_over_every_turn_does(batches):
    channel = reduce_channel(None, [])
    for batch in batches:
        channel = reduce_channel(channel, [turn.as_write() for turn in batch])
        assert channel._index == TurnIndex().of(channel.turns)
        assert channel._index.spoken == {turn.sender for turn in channel.current}
        for reader in "abc":
            for rule in ("last", "round"):
                assert history.select_now(channel, reader, rule) == history.select(channel.turns, reader, rule)


def test_a_checkpoint_grows_in_proportion_to_the_turns(tmp_path):
    def size(turns):
        path = tmp_path / f"{turns}.db"
        with SqliteSaver.from_conn_string(str(path)) as saver:
            team = dialogue(agents("a", "b"), model=ScriptedModel(pact()), turns=turns, checkpointer=saver)
            team.invoke({"question": "q"}, {"configurable": {"thread_id": "t"}})
        return path.stat().st_size

    assert size(120) < min(4.1 * size(30), 120 * 10_000)
