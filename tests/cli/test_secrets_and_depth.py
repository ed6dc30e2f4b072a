"""No command prints or saves a key, and none is crashed by deeply nested JSON."""

import argparse
import json
import shlex
from pathlib import Path

import pytest
from stub_server import Raw, StubServer

from pactgraph.cli import main
from pactgraph.cli.approval import resume_command


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("q.csv").write_text("question,answer\nWhere?,Bergen\n")


def everything(capsys):
    """What was printed, and what is in the folder's files and their names."""
    saved = [f"{path} {path.read_bytes()!r}" for path in Path().rglob("*") if path.is_file()]
    return "\n".join([*capsys.readouterr(), *saved])


@pytest.mark.parametrize(
    "command",
    [
        ["run", "pact", "q", "--checkpoint", "runs.db", "--out", "run.json"],
        ["eval", "qa", "--data", "q.csv", "--team", "solo", "--out", "results"],
    ],
)
def test_a_server_that_quotes_its_request(command, capsys):
    def refuse(body):
        return Raw(400, {"error": {"message": f"Not HIDDEN-1, HIDDEN-2, {body['login']['pwd']} or HIDDEN-4."}})

    with StubServer(refuse, routes={}) as server:
        spec = f"openai:stub@{server.url.replace('://', '://me:HIDDEN-1@')}?code=HIDDEN-2"
        body = json.dumps({"seed": 7, "login": {"pwd": 'HIDDEN "3" é'}, "extra_headers": {"X-Tenant": "HIDDEN-4"}})
        assert main([*command, "--model", spec, "--extra-body", body]) != 0
    shown = " ".join(everything(capsys).split())
    assert "Not ***, ***, *** or ***" in shown
    assert "HIDDEN" not in shown
    assert command[0] == "eval" or ("with each *** filled in" in shown and '{"seed": 7, "login"' in shown)


def test_the_resume_command_keeps_all_but_the_secrets(monkeypatch):
    monkeypatch.setenv("PACTGRAPH_MODEL", "openai:m@http://127.0.0.1:1/v1?k=HIDDEN")
    flags = ["--api-key", "HIDDEN", "HIDDEN2", "--hf-token=HIDDEN3", "--max-model-len", "900"]
    args = argparse.Namespace(team="pact", vllm_args=flags, trace="http://127.0.0.1:1?t=HIDDEN", doc=["a b", "c"])
    words = shlex.split(resume_command(args, "runs.db", "t"))
    assert "HIDDEN" not in str(words)
    assert words[4].endswith("--max-model-len 900")
    assert words[-8:] == ["--doc", "a b", "--doc", "c", "--checkpoint", "runs.db", "--thread", "t"]


def test_a_key_in_a_teams_spec_is_not_in_its_results(capsys):
    Path("policy.json").write_bytes((Path(__file__).parents[1] / "release/fixtures/policy.json").read_bytes())
    with StubServer(lambda body: "Final Answer: Bergen") as server:
        model = f"openai:stub@{server.url}"
        team = f"pact,policy=policy.json,stronger={model}?code=HIDDEN,turns=2"
        assert main(["eval", "qa", "--data", "q.csv", "--team", team, "--model", model, "--out", "results"]) == 0
    shown = everything(capsys)
    assert "?code=***,turns=2" in shown
    assert "hidden" not in shown.lower()


def test_an_unknown_flags_key_is_not_repeated(capsys):
    with pytest.raises(SystemExit):
        main(["run", "pact", "q", "--api-key", "HIDDEN-123"])
    assert "unrecognized arguments: --api-key ***" in capsys.readouterr().err


@pytest.mark.parametrize("depth", [400, 50_000])
@pytest.mark.parametrize(
    "command",
    [
        "run pact q --extra-body DEEP",
        "run pact q --policy deep.json",
        "eval qa --data deep.json",
        "diagnose steps --data deep.json",
        "report deep.json --json",
        "eval qa --data q.csv --team solo --out folder",
        "report RUN --prices DEEP --json",
        "report RUN --prices deep.json --json",
        "apply deep.json",
        "replay deep.json",
    ],
)
def test_deep_json_is_bad_input(command, depth, capsys, monkeypatch):
    deep = '{"a":' * depth + "1" + "}" * depth
    Path("folder").mkdir()
    for name in ("deep.json", "folder/results.json"):
        Path(name).write_text(deep)
    given = {"DEEP": deep, "RUN": str(Path(__file__).parents[1] / "fixtures/run-v1.json")}
    with StubServer() as server:
        monkeypatch.setenv("PACTGRAPH_MODEL", f"openai:stub@{server.url}")
        try:
            status = main([given.get(word, word) for word in command.split()])
        except SystemExit as usage:
            status = usage.code
    said = capsys.readouterr().err
    assert status == 2
    assert ("is not the index" if "folder" in command else "nested too deeply") in said.lower()
