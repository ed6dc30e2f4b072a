"""fixtures/run-v2.json is a lean dialogue in which one agent failed, with the fields that version 2 added."""

import json

from folders import FIXTURES

from pactgraph import Run


def test_a_saved_run_of_version_2_opens_whole():
    path = FIXTURES / "run-v2.json"
    run = Run.load(path)
    assert [turn.as_write() | {"version": 2} for turn in run.channel.turns] == json.loads(path.read_text())["turns"]
    assert (run.answer, [failure.agent for failure in run.channel.failures]) == ("Bergen", ["c"])
    assert [citation.label for citation in run.channel.messages[-1].citations] == [
        "Halcyon Tern, line 1",
        "Greywater, line 1",
    ]
    assert 0.8 < run.channel.unread < 1
