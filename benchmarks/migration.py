"""Tokens at each step of docs/migrating.md, with a scripted model and recorded tool results.

    python benchmarks/migration.py TRAJECTORIES/mini_swe_agent_deepseek_chat

The folder holds mini-swe-agent runs (*.traj.json.gz) with native tool calls. The model is scripted, so the figures
show the mechanism, and nothing about the quality of answers.
"""

import argparse
import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, StructuredTool

from pactgraph import Agent, Ledger, Measure, as_tool, supervisor
from pactgraph.models.engine import Engine

STEPS = ("unchanged", "as_tool", "supervisor")
WORKERS = {
    "long": "Quotes its tool results, then concludes",
    "short": "Returns only its conclusion",
    "stubborn": "Quotes its tool results, and ignores the format",
}
COMMANDS = 8


@dataclass(frozen=True)
class Recording:
    question: str
    commands: list[str]
    results: list[str]
    conclusion: str

    @classmethod
    def load(cls, path: Path) -> "Recording":
        messages = json.loads(gzip.decompress(path.read_bytes()))["messages"]
        replies = [message for message in messages if message["role"] == "assistant"]
        results = {message["tool_call_id"]: message["content"] for message in messages if message["role"] == "tool"}
        calls = [call for reply in replies for call in reply.get("tool_calls") or ()][:COMMANDS]
        said = [reply["content"] for reply in replies if reply["content"]]
        if not (calls and said):
            raise ValueError("it has no tool calls or no text")
        return cls(
            question=messages[1]["content"].partition("PR description:")[2].strip().splitlines()[0],
            commands=[json.loads(call["function"]["arguments"])["command"] for call in calls],
            results=[results[call["id"]] for call in calls],
            conclusion=" ".join(said[-1].split()),
        )

    @property
    def evidence(self) -> str:
        lines = (line.strip() for result in self.results for line in result.splitlines())
        return max((line for line in lines if len(line) <= 200), key=len)


class Script(Engine):
    """It reports no usage, so that all three steps get the same estimate, with tool schemas and calls included."""

    model_name: str = "script"
    reply: Callable[[list[BaseMessage]], str | AIMessage]

    @property
    def _llm_type(self) -> str:
        return "script"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        reply = self.reply(messages)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(reply) if isinstance(reply, str) else reply)])


def calling(tool: str, number: int, **args: str) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": tool, "args": args, "id": f"{tool}-{number}"}])


def in_form(messages: list[BaseMessage], action: str, state: str, result: str) -> str:
    asked = any("Action:" in message.text for message in messages[:2])
    return f"Action: {action}\nState: {state}\nResult: {result}" if asked else result


def subagents(recording: Recording, worker: str) -> list[Any]:
    results, turns = iter(recording.results), iter(enumerate(recording.commands))

    def bash(command: str) -> str:
        """Run a shell command in the repository."""
        return next(results)

    def research(messages: list[BaseMessage]) -> str | AIMessage:
        for number, command in turns:
            return calling("bash", number, command=command)
        notes = [] if worker == "short" else recording.results
        closing = in_form(messages, "I read the code.", recording.evidence, recording.conclusion)
        if worker == "long" and closing != recording.conclusion:
            # Prose before the labels would be part of the message. A model that keeps to the format reasons in private.
            notes = ["<think>", *notes, "</think>"]
        return "\n\n".join([*notes, recording.conclusion if worker == "stubborn" else closing])

    def write(messages: list[BaseMessage]) -> str:
        return in_form(messages, "I wrote the reply.", "The researcher's conclusion.", answer_to(recording))

    return [
        create_agent(Script(reply=research), [bash], system_prompt="You are the researcher.", name="researcher"),
        create_agent(Script(reply=write), system_prompt="You are the writer.", name="writer"),
    ]


def answer_to(recording: Recording) -> str:
    return f"Here is what we found. {recording.conclusion}"


def wrapped(agent: Any, name: str, description: str) -> BaseTool:
    def run(task: str) -> str:
        return str(agent.invoke({"messages": [{"role": "user", "content": task}]})["messages"][-1].text)

    return StructuredTool.from_function(run, name=name, description=description)


def build(step: str, recording: Recording, worker: str) -> Runnable[Any, Any]:
    researcher, writer = subagents(recording, worker)
    look, draft = f"Investigate: {recording.question}", f"Write a reply that says: {recording.conclusion}"
    lines: list[str | AIMessage]
    if step == "supervisor":
        lines = [f"To researcher: {look}", f"To writer: {draft}", "Forward: writer"]
        return supervisor([Agent("lead"), researcher, writer], model=Script(reply=lambda _: lines.pop(0)))
    first = as_tool(researcher) if step == "as_tool" else wrapped(researcher, "research", "Look something up.")
    lines = [calling(first.name, 0, task=look), calling("write", 0, task=draft), answer_to(recording)]
    tools = [first, wrapped(writer, "write", "Draft an answer.")]
    return create_agent(Script(reply=lambda _: lines.pop(0)), tools, system_prompt="You are the lead.", name="lead")


def measure(step: str, recordings: list[Recording], worker: str) -> Ledger:
    measured = Measure(name=step)
    for recording in recordings:
        asked = {"messages": [{"role": "user", "content": recording.question}]}
        output = build(step, recording, worker).invoke(asked, {"callbacks": [measured]})
        if output["messages"][-1].text != answer_to(recording):
            raise RuntimeError(f"The step {step} gave another answer, so its figures would not compare.")
    return measured.ledger


def hand_off(ledger: Ledger) -> int:
    return sum(edge.read_tokens for edge in ledger.edges if (edge.sender, edge.receiver) == ("researcher", "lead"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder, recordings = parser.parse_args().folder, []
    for path in sorted(folder.glob("*.traj.json.gz")):
        try:
            recordings.append(Recording.load(path))
        except (OSError, ValueError, LookupError) as error:
            parser.error(f"{path} is not a mini-swe-agent run with tool calls: {error}")
    if not recordings:
        parser.error(f"{folder} has no *.traj.json.gz files")
    print(f"Totals over {len(recordings)} runs.\n")
    print("| The researcher | Step | Calls | All tokens | Read on researcher → lead |\n|---|---|---|---|---|")
    for worker, described in WORKERS.items():
        ledgers = {step: measure(step, recordings, worker) for step in STEPS}
        base = ledgers[STEPS[0]]
        for step, ledger in ledgers.items():
            pairs = (ledger.usage.total_tokens, base.usage.total_tokens), (hand_off(ledger), hand_off(base))
            cells = [f"{now:,}" + ("" if ledger is base else f" ({now / was - 1:+.0%})") for now, was in pairs]
            print(f"| {described if ledger is base else ''} | {step} | {ledger.usage.calls} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
