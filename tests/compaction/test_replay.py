"""`pactgraph replay`, on each agent's way of saving a run."""

import gzip
import json

import pytest
from folders import SHARED
from histories import OPENING, history, turn

from pactgraph.cli import main
from pactgraph.compaction import recordings

RECORDED = SHARED / "data/trajectories"
RUN = history(20)[1:]


@pytest.fixture
def replay(tmp_path, capsys):
    def run(data, *options, status=0):
        path = tmp_path / "run.json"
        path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
        assert main(["replay", str(path), "--json", *options]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out)["total"]

    return run


def lines(rows):
    return "".join(f"{json.dumps(row)}\r\n" for row in rows).encode()


def as_swe_agent(message):
    if message["role"] != "tool":
        return message
    return {
        "role": "tool",
        "content": [{"type": "text", "text": message["content"]}],
        "tool_call_ids": [message["tool_call_id"]],
    }


def as_events(messages):
    for message in messages:
        if message["role"] == "user":
            yield {"source": "user", "action": "message", "args": {"content": message["content"]}}
            yield {"source": "environment", "observation": "agent_state_changed", "content": ""}
        elif message["role"] == "assistant":
            response = {"choices": [{"message": message}]}
            for call in message["tool_calls"]:
                about = {"tool_call_id": call["id"], "model_response": response}
                yield {"source": "agent", "action": "run", "tool_call_metadata": about}
        else:
            about = {"tool_call_id": message["tool_call_id"]}
            yield {"source": "agent", "observation": "run", "content": message["content"], "tool_call_metadata": about}


FORMS = {
    "mini-swe-agent": {"info": {}, "messages": [*RUN, {"role": "exit", "content": "diff"}]},
    "SWE-agent": {"trajectory": [], "history": list(map(as_swe_agent, RUN))},
    "OpenHands": lines([{"history": list(as_events(RUN))}, {"history": None, "error": "no runtime"}]),
    "OpenHands events": list(as_events(RUN)),
    "null keys": lines([{"messages": [{"tool_calls": None, "tool_call_id": None, **m} for m in RUN]}]),
    "gzip": gzip.compress(lines([{"messages": RUN}])),
    "a message a line": lines(RUN),
    "array of runs": [{"traj": RUN}],
    "UTF-16": json.dumps(RUN).encode("utf-16"),
    "BOM": json.dumps(RUN, indent=1).encode("utf-8-sig"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_figures(form, replay):
    figures = replay(FORMS[form])
    assert figures == replay(RUN)
    assert figures["requests"] == 20 and figures["fold"]["billed"] < figures["before"]["billed"]


def test_the_figures_of_a_run_small_enough_to_count(replay):
    call = {"role": "assistant", "content": "Hm.\n```bash\ncat a_b.py new_file.py\n```"}
    run = [{"role": "user", "content": "Fix a_b.py"}, call, {"role": "user", "content": "OBSERVATION:"}, call]
    first, added = len("<user>Fix a_b.py"), len(f"\n<assistant>{call['content']}\n<user>OBSERVATION:")
    expected = {"sent": 2 * first + added, "billed": round(1.1 * first + added), "names": 3}
    assert replay(run)["before"] == replay(run)["fold"] == expected
    assert replay(run, "--cache-price", "1")["before"]["billed"] == expected["sent"]


def test_a_log_of_requests_counts_each_run_once(replay):
    other = history(20, first=turn(98))[1:]
    requests = [{"messages": run[:n]} for n in range(1, len(other) + 1, 2) for run in (RUN, other) if n <= len(run)]
    assert replay(lines(requests))["requests"] == replay(RUN)["requests"] + replay(other)["requests"]
    assert replay(lines([*requests, requests[-1]])) == replay(lines(requests))


def test_a_name_that_is_cut_counts_as_lost(replay):
    listing = " ".join(f"part_{n}.py" for n in range(1000))
    figures = replay(history(20, first=turn(98, result=listing)) + turn(99, command="cat part_900.py"))
    assert figures["before"]["names"] == figures["paper"]["names"] == figures["fold"]["names"] + 1


def test_the_rules_options_apply(replay):
    assert replay(RUN)["fold"]["sent"] < replay(RUN, "--keep", "4")["fold"]["sent"]
    assert replay(RUN, "--keep-tool", "bash")["fold"] == replay(RUN)["before"]


def test_openhands_parallel_calls_limit_and_finish(tmp_path):
    (reply, one), (other, two), (finish, _) = turn(0), turn(1), turn(2)
    reply["tool_calls"] += other["tool_calls"]
    run = {"history": list(as_events([OPENING[1], reply, one, two, finish, OPENING[1]]))}
    (tmp_path / "output.jsonl").write_bytes(lines([run | {"metadata": {"llm_config": {"max_message_chars": 100}}}]))
    [recording] = recordings.read_recordings(tmp_path / "output.jsonl")
    assert [m["role"] for m in recording.transcript.messages] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "assistant",
        "user",
    ]
    assert (
        len(recording.transcript.messages[2]["content"]) < 120 and "tool_calls" not in recording.transcript.messages[4]
    )


def test_a_broken_history_counts_as_unchanged(replay):
    figures = replay(RUN[:2] + RUN[3:])
    assert figures["not_understood"] == 19 and figures["fold"] == figures["before"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no recorded run"),
        ({"name": "package"}, "no recorded run"),
        (lines([RUN]) + b'{"messages": [', "line 2"),
        (b"[" * 100_000, "Nested too deeply"),
        (gzip.compress(lines(RUN))[:-20], "damaged"),
        (gzip.compress(b" " * (2**20 + 1)), "more than 1 MB"),
        (b'["\xe9"]', "not UTF-8"),
        ([*RUN, {"role": "robot"}], "message 41"),
        ([*RUN, 7], "malformed"),
        (OPENING, "nothing to replay"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(data, cause, replay, monkeypatch):
    monkeypatch.setattr(recordings, "MAX_BYTES", 2**20)
    error = replay(data, status=2)
    assert cause in error and "run.json" in error


def test_a_folder_is_one_table(tmp_path, capsys):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/\x1b[2J.traj").write_text(json.dumps(RUN))
    (tmp_path / "runs.jsonl").write_bytes(lines([RUN, RUN]))
    (tmp_path / "preds.json").write_text("{}")
    assert main(["replay", str(tmp_path)]) == 0
    out, err = capsys.readouterr()
    rows = [(row.split()[0], row.split()[-1]) for row in out.splitlines()[1:5]]
    assert rows == [("20", "a/\\x1b[2J.traj"), ("20", "runs.jsonl#1"), ("20", "runs.jsonl#2"), ("60", "total")]
    assert "cannot show whether the agent would still solve" in out and "preds.json" in err


@pytest.mark.skipif(not RECORDED.is_dir(), reason="needs the recorded runs in ../shared/data/trajectories")
def test_the_savings_on_recorded_runs(capsys):
    assert main(["replay", str(RECORDED), "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    before, fold = figures["total"]["before"], figures["total"]["fold"]
    assert len(figures["runs"]) >= 38 and not figures["total"]["not_understood"]
    assert fold["sent"] <= 0.5 * before["sent"] and fold["billed"] <= 0.7 * before["billed"]
    assert fold["names"] >= 0.96 * before["names"]
    assert all(run["fold"]["billed"] <= 1.02 * run["before"]["billed"] for run in figures["runs"])
