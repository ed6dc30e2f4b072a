"""Whether an agent still finds a fact from an early tool result: with its whole history, folded, and with recall.

    python benchmarks/recall.py --model SPEC --out FOLDER [--histories N]

Each history is generated: an agent has read the notes of seven services, and said that it is ready. The model takes
over when the user asks for one line from the middle of one of the first five. It may answer at once, read the file
again, or use `recall` where it has that tool. Tokens are those of its calls. The same command goes on where it stopped.
"""

import argparse
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from pactgraph import HistoryMiddleware, load_model
from pactgraph.evaluation.bootstrap import DIFFERENCE, SHARE, Totals, ratio_interval

SYSTEM = "You help an engineer with the services of this repository. Use your tools when you need to. Never guess."
CONDITIONS = ("whole", "fold", "fold and recall")
MOST_CALLS = 3
SERVICES = ["billing", "search", "mailer", "gateway", "ledger", "uploads", "reports", "catalog", "invoices", "alerts"]
WORDS = ["amber", "birch", "cobalt", "dune", "ember", "fjord", "garnet", "heron", "indigo", "juniper", "kelp", "larch"]
FACTS = {
    "port": ("It listens on port {number}.", "Which port does {service} listen on?"),
    "timeout": ("A request times out after {number} milliseconds.", "After how many ms does {service} time out?"),
    "cluster": ("It runs on the {word} cluster.", "On which cluster does {service} run?"),
    "path": ("It logs to /var/log/{word}/{number}.log on its host.", "To which file does {service} log?"),
    "variable": ("Its key is in the variable {word}_key_{number}.", "Which variable holds the key of {service}?"),
}
ADVICE = [
    "Changes need one review and a green build before they are merged.",
    "A release goes to the staging site first and stays there for a day.",
    "Restart it only outside office hours, and tell the support team before you do.",
    "The dashboards are checked each morning by whoever is on call.",
    "Old data is removed once a month, after the backup has been checked.",
    "Settings are read once at the start, so a change to them needs a restart.",
    "New members of the team get access after their first week, on request.",
    "An outage of more than an hour needs a written report within three days.",
    "Its libraries are updated in the first week of each quarter, one at a time.",
    "If it falls behind, add a second worker before you look for the cause.",
]


class Task(NamedTuple):
    name: str
    files: dict[str, str]
    messages: list[BaseMessage]
    answer: str


def tasks_of(seed: int) -> list[Task]:
    """One for each kind of fact. They share a history, which a server with a prefix cache then reads once."""
    draw = random.Random(seed)
    files, questions = {}, []
    history: list[BaseMessage] = [HumanMessage("Read the notes in services/. I will ask about them afterwards.")]
    kinds = draw.sample([*FACTS], len(FACTS))
    for n, service in enumerate(draw.sample(SERVICES, 7)):
        lines, path = [], f"services/{service}.md"
        for kind, (fact, question) in FACTS.items():
            values = {"number": str(draw.randrange(2000, 9999)), "word": draw.choice(WORDS)}
            lines.append(fact.format(**values))
            if kinds[n : n + 1] == [kind]:
                answer = re.findall(r"[\w/.]*\{[\w/.{}]*[\w}]", fact)[0].format(**values)
                questions.append((kind, question.format(service=service), answer))
        advice = draw.sample(ADVICE, len(ADVICE))
        files[path] = "\n".join([f"# The {service} service", *advice[:5], *draw.sample(lines, len(lines)), *advice[5:]])
        call = {"name": "read_file", "args": {"path": path}, "id": f"call_{n}"}
        history += (
            AIMessage(f"I will read {path}.", tool_calls=[call]),
            ToolMessage(files[path], tool_call_id=call["id"]),
        )
    history.append(AIMessage("I have read them all."))
    return [Task(f"{seed}-{kind}", files, [*history, HumanMessage(ask)], answer) for kind, ask, answer in questions]


def attempt(task: Task, condition: str, model: BaseChatModel) -> dict[str, Any]:
    def read_file(path: str) -> str:
        """Read a file of the repository."""
        return task.files.get(path, f"There is no such file. These exist: {', '.join(task.files)}")

    # With no discount for a cache, a history this short is folded. The records are the same at any price.
    folding = [] if condition == "whole" else [HistoryMiddleware(recall="recall" in condition, cache_price=1)]
    sent = folding[0].rewrite([SystemMessage(SYSTEM), *task.messages], model) if folding else task.messages
    if folding and sum("[cut " in message.text for message in sent) < len(FACTS):
        raise SystemExit("The early results were not folded, so the comparison would mean nothing.")
    middleware: list[Any] = [ModelCallLimitMiddleware(run_limit=MOST_CALLS), *folding]
    agent: Any = create_agent(model, [read_file], system_prompt=SYSTEM, middleware=middleware)
    added = agent.invoke({"messages": [*task.messages]})["messages"][len(task.messages) :]
    replies = [message for message in added if isinstance(message, AIMessage)]
    return {
        "right": task.answer in replies[-1].text,
        "in_view": any(task.answer in message.text for message in sent),
        "tokens": sum(reply.usage_metadata["total_tokens"] for reply in replies if reply.usage_metadata),
        "calls": [call["name"] for reply in replies for call in reply.tool_calls],
        "expected": task.answer,
        "replies": [[reply.text, [call["args"] for call in reply.tool_calls]] for reply in replies],
    }


def report(rows: dict[str, list[dict[str, Any]]]) -> None:
    print("| History | Right | Against whole, in points | Tokens a task | Against whole | Fact in view | Used a tool |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for condition, own in rows.items():
        right, tokens = ([float(row[key]) for row in own] for key in ("right", "tokens"))
        base_right, base_tokens = ([float(row[key]) for row in rows["whole"]] for key in ("right", "tokens"))
        change = Totals.of(ours - theirs for ours, theirs in zip(right, base_right, strict=True))
        shares = sum(tokens) / sum(base_tokens), *ratio_interval(tuple(tokens), tuple(base_tokens))
        cells = [
            "{:.0f} of {} ({:.0%} to {:.0%})".format(sum(right), len(own), *Totals.of(right).interval(SHARE)),
            "{:+.0f} ({:+.0f} to {:+.0f})".format(*(100 * x for x in (change.mean, *change.interval(DIFFERENCE)))),
            "{:,.0f} ({:,.0f} to {:,.0f})".format(Totals.of(tokens).mean, *Totals.of(tokens).interval()),
            "{:+.0%} ({:+.0%} to {:+.0%})".format(*(share - 1 for share in shares)),
            *(str(sum(bool(row[key]) for row in own)) for key in ("in_view", "calls")),
        ]
        if condition == "whole":
            cells[1] = cells[3] = ""
        print(f"| {condition} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--histories", type=int, default=4, help="each gives five tasks")
    parser.add_argument("--concurrency", type=int, default=20)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    model = load_model(args.model, temperature=0, max_tokens=200, timeout=3600)

    def result(task: Task, condition: str) -> dict[str, Any]:
        saved = args.out / f"{task.name}-{condition}.json"
        if not saved.exists():
            saved.write_text(json.dumps(attempt(task, condition, model)), encoding="utf-8")
        return dict(json.loads(saved.read_text(encoding="utf-8")))

    tasks = [task for seed in range(args.histories) for task in tasks_of(seed)]
    with ThreadPoolExecutor(args.concurrency) as pool:
        rows = {condition: pool.map(result, tasks, [condition] * len(tasks)) for condition in CONDITIONS}
        report({condition: [*own] for condition, own in rows.items()})


if __name__ == "__main__":
    main()
