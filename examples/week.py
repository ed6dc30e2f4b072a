"""A week of a help desk's traffic, to try `pactgraph spend` on: python examples/week.py FOLDER

The model is scripted, and only borrows a real one's name for its prices. It shows the accounting, and nothing about
the quality of answers.
"""

import re
import sys
from datetime import datetime, timedelta
from pathlib import Path
from random import Random

from langchain_core.messages import BaseMessage

from pactgraph import Agent, Run, ScriptedModel, Team, pipeline

BERTHS = range(1, 121)
HANDBOOK = "\n\n".join(
    f"Berth {n} costs {40 + n} crowns a night. Ships at berth {n} must report to the harbour office on arrival, keep "
    "their lines doubled in winter, and leave the quay clear for the crane between six and eight in the morning."
    for n in BERTHS
)


def refund(order: str, reason: str) -> str:
    """Pay a customer back for an order. Give the order's number, and the reason in a sentence."""
    return "Refunded."


def _reply(messages: list[BaseMessage]) -> str:
    """It finds the berth's fee in whatever it is shown."""
    shown = messages[-1].text
    berth = re.findall(r"Question: .*?berth (\d+)", shown)[-1]
    fee = re.search(rf"(?:\[(\d+)\])?(Berth {berth} costs \d+ crowns a night\.)", shown)
    if not fee:
        return "State: none"
    answer = f"\nFinal Answer: {fee[2]}" if "Final Answer" in shown else ""
    return (
        f"State: {fee[1]}{answer}" if fee[1] else f"Action: I looked it up.\nState: {fee[2]}\nResult: {fee[2]}{answer}"
    )


model = ScriptedModel(_reply, model_name="gpt-6-sol")
desk: Team = pipeline(
    [
        Agent("clerk", "Find the rule that applies.", documents={"handbook": HANDBOOK}, tools=[refund]),
        Agent("writer", "Answer the customer in a sentence."),
    ],
    model=model,
    name="desk",
)


def play(folder: Path) -> None:
    """The runs are dated back. In a real app, `save_runs` writes them as they happen."""
    folder.mkdir(parents=True, exist_ok=True)
    dice, today = Random(7), datetime.now().astimezone().replace(hour=9, minute=0)
    for day, count in enumerate([9, 12, 14, 11, 16, 4, 3]):
        for n in range(count):
            out = desk.invoke({"question": f"What does a night at berth {dice.choice(BERTHS)} cost?"})
            time, tag = today - timedelta(days=7 - day, minutes=-20 * n), dice.choice(["web", "web", "email"])
            Run.of(out, team="desk").model_copy(update={"time": time, "tags": (tag,)}).save(folder / f"{day}-{n}.json")


if __name__ == "__main__":
    play(Path(sys.argv[1]))
