"""Real coding agents, unchanged, through `pactgraph proxy` to a scripted upstream. Each lives in a venv of its own:

PACTGRAPH_TEST_MINI_PYTHON is a Python with mini-swe-agent, PACTGRAPH_TEST_AGENTS_PYTHON one with openai-agents, and
PACTGRAPH_TEST_OPENHANDS_PYTHON one with openhands-sdk and openhands-tools.
"""

import json
import os
import re
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
from histories import FILLER
from proxied import proxy_command
from strict_apis import StrictUpstream
from stub_server import StubServer

from pactgraph.cli import main

STEPS = 24
OFFLINE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


def python_with(agent):
    variable = f"PACTGRAPH_TEST_{agent}_PYTHON"
    if not os.environ.get(variable):
        pytest.skip(f"needs the real agent: set {variable}")
    return str(Path(os.environ[variable]).absolute())


def next_command(body):
    """The script has no memory. It takes the next file from the latest result, and the last word from the first."""
    history = body.get("messages") or body["input"]
    step = sum(each.get("role") == "assistant" or each.get("type") == "function_call" for each in history)
    if step < STEPS:
        clue = re.search(r"go to (clue_\d+\.txt)", json.dumps(history[-1]))[1] if step else "clue_0.txt"
        return f"cat {clue}; echo {clue} >> trail.txt"
    if step == STEPS:
        return f"echo {re.search(r'password_[a-z]+', json.dumps(history))[0]} >> trail.txt"
    return None


def native(body, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{len(body['messages'])}", "type": "function", "function": function}
    return {"content": "On to the next clue.", "tool_calls": [call]}


def follow_the_trail(folder, server, command):
    """Run the agent that `command(url)` starts, and return what it printed and the proxy's figures."""
    work = folder / "work"
    work.mkdir()
    for n in range(STEPS):
        (work / f"clue_{n}.txt").write_text(f"{FILLER}{'password_tern' * (n == 0)} go to clue_{n + 1}.txt\n{FILLER}")
    environment = {f"LITELLM_LOCAL_{name}": "True" for name in OFFLINE} | {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "OPENAI_API_KEY": "unused",
        "MSWEA_CONFIGURED": "1",
        "MSWEA_COST_TRACKING": "ignore_errors",
    }
    with server as upstream, proxy_command(folder, upstream.url, "--json") as proxy:
        environment["OPENAI_BASE_URL"] = proxy.url
        done = subprocess.run(
            command(proxy.url), cwd=work, env=environment, input="", capture_output=True, text=True, timeout=300
        )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    assert (work / "trail.txt").read_text().split() == [*(f"clue_{n}.txt" for n in range(STEPS)), "password_tern"]
    sent = [request["messages"] for request in upstream.requests] or [each["input"] for each in upstream.accepted]
    assert len(sent) == STEPS + 2
    assert "[cut " in json.dumps(sent[-1][:5])
    cuts = [json.dumps(history).count("[cut ") for history in sent]
    assert 1 <= sum(later != earlier for earlier, later in pairwise(cuts)) <= 7
    assert not upstream.requests or sum(b[: len(a)] != a for a, b in pairwise(sent)) == len(set(cuts)) - 1
    figures = [json.loads(line) for line in proxy.out.read_text().splitlines()]
    assert not any("unchanged" in line or "failure" in line for line in figures)
    print(proxy.log.read_text().splitlines()[-1])
    return done.stdout, figures


@pytest.mark.parametrize("calls", ["native", "fenced"])
def test_mini_swe_agent_finishes_and_replay_agrees_with_the_live_figures(calls, tmp_path, capsys):
    python, saved = python_with("MINI"), tmp_path / "run.traj.json"

    def script(body):
        command = next_command(body) or "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
        fenced = f"THOUGHT: On to the next clue.\n\n```mswea_bash_command\n{command}\n```"
        return native(body, "bash", command=command) if calls == "native" else fenced

    def command(url):
        config = ["mini.yaml"] if calls == "native" else ["mini_textbased.yaml", "--model-class", "litellm_textbased"]
        options = ["-m", "openai/scripted", "-c", *config, "-c", f"model.model_kwargs.api_base={url}", "-o", saved]
        return [python, "-m", "minisweagent", *options, "-t", "Follow the trail.", "--yolo", "--exit-immediately"]

    _, live = follow_the_trail(tmp_path, StubServer(script), command)
    assert json.loads(saved.read_text())["info"]["exit_status"] == "Submitted"
    capsys.readouterr()
    assert main(["replay", str(saved), "--json"]) == 0
    replayed = json.loads(capsys.readouterr().out)["total"]
    assert sum(line["sent"] for line in live) == replayed["fold"]["sent"] < 0.6 * replayed["before"]["sent"]
    assert sum(line["billed"] for line in live) == pytest.approx(replayed["fold"]["billed"], abs=len(live))


@pytest.mark.parametrize("calls", ["native", "text"])
def test_the_openhands_sdk_finishes(calls, tmp_path):
    python = python_with("OPENHANDS")

    def script(body):
        command = next_command(body)
        tool, name, value = ("terminal", "command", command) if command else ("finish", "message", "Done.")
        text = f"On to the next clue.\n<function={tool}>\n<parameter={name}>{value}</parameter>\n"
        return native(body, tool, **{name: value}) if calls == "native" else text

    task = Path(__file__).with_name("openhands_task.py")
    printed, _ = follow_the_trail(tmp_path, StubServer(script), lambda url: [python, task, url, calls])
    assert printed.split()[-1] == "finished"


@pytest.mark.parametrize(("agent", "task"), [("AGENTS", "openai_agents_task.py"), ("OPENHANDS", "openhands_task.py")])
def test_an_sdk_finishes_over_responses(agent, task, tmp_path):
    python = python_with(agent)

    def next_step(request, number):
        return ("terminal", {"command": command}) if (command := next_command(request)) else "finished"

    upstream, file = StrictUpstream(next_step), Path(__file__).with_name(task)
    printed, figures = follow_the_trail(tmp_path, upstream, lambda url: [python, file, url, "responses"])
    assert (printed.split()[-1], upstream.refused) == ("finished", [])
    assert all(line["cost"] > 0 for line in figures)
