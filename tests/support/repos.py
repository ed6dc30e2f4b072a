"""Small repositories, git itself as the judge of diffs, and an agent that makes given tool calls."""

import os
import subprocess
import sys

from folders import ROOT
from langchain_core.messages import AIMessage, ToolMessage
from scripts import pact

from pactgraph import Agent, ScriptedModel, Workspace, pipeline, plan_tools

# nodes/ and graphs/ are not installed.
if str(ROOT) not in sys.path:
    sys.path.append(str(ROOT))


def git(folder, *args, given=None):
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(["git", *args], cwd=folder, input=given, capture_output=True, env=env)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done


def git_apply(folder, diff):
    return git(folder, "apply", "--whitespace=nowarn", given=diff.encode())


def make(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


def contents(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.relative_to(folder).parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def reply(*asked):
    """One model reply with these calls, each a (name, arguments) pair."""
    return AIMessage("", tool_calls=[{"name": n, "args": a, "id": f"call-{i}"} for i, (n, a) in enumerate(asked)])


def edit(path, old, new):
    return "edit_file", {"path": path, "old": old, "new": new}


def create(path, text):
    return "create_file", {"path": path, "text": text}


def delete(path):
    return "delete_file", {"path": path}


def read(path, **options):
    return "read_file", {"path": path, **options}


def results(request):
    return [message.text for message in request if isinstance(message, ToolMessage)]


def work(folder, *asked):
    """What an agent is told for these calls, and the task state that they leave."""
    model = ScriptedModel([reply(*asked), pact(answer="done")])
    agent = Agent("coder", tools=[*Workspace(folder).tools(), *plan_tools()])
    out = pipeline([agent], model=model).invoke({"question": "Work."})
    return results(model.requests[1]), out["channel"].task
