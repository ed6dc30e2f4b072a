"""A harbour's help desk that calls only the specialist whom a question needs.

Its two rules are a first guess. To replace them with measured ones:

    pactgraph calibrate graphs/adaptive.py:graph --data examples/harbour.csv --out policy.json
    pactgraph run graphs/adaptive.py:graph "What cargo does the Puffin carry?" --policy policy.json
"""

import re
from pathlib import Path

from langchain_core.language_models import BaseChatModel
from langgraph.graph import END, START

from pactgraph import Agent, PactGraph, Policy, Selector, Team

REGISTER = Path(__file__).parent.parent / "examples" / "harbour.txt"

FIRST_GUESS = Policy.model_validate(
    {
        "rules": [
            {"sender": "archivist", "kind": "sum", "action": "skip", "why": "the register holds no sums"},
            {"sender": "reckoner", "kind": "lookup", "action": "skip", "why": "there is nothing to work out"},
            {"action": "compress", "why": "the question is in this specialist's field"},
        ]
    }
)


def kind_of(question: str) -> str:
    return "sum" if re.search(r"\d", question) else "lookup"


def desk(policy: Policy | str | None = FIRST_GUESS, model: BaseChatModel | str | None = None) -> Team:
    """With no policy, both specialists speak on every question."""
    team = PactGraph(model=model, history="inbox", selector=Selector(policy, kind=kind_of))
    team.add_node(Agent("archivist", "Find what the register says about the question.", documents=[REGISTER]))
    team.add_node(Agent("reckoner", "Work out any sum in the question, step by step."))
    team.add_node(Agent("clerk", "Answer the question in a few words, from what your teammates found."))
    for specialist in ("archivist", "reckoner"):
        team.add_edge(START, specialist)
    team.add_edge(["archivist", "reckoner"], "clerk")
    team.add_edge("clerk", END)
    return team.compile(name="adaptive")


graph = desk()
