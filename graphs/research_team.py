"""A team that answers from a folder of documents: retrieve, read in parallel, follow up, and write.

PACTGRAPH_WORKSPACE=~/notes pactgraph run graphs/research_team.py:graph "Where was the Halcyon Tern built?"
"""

import os
from pathlib import Path
from typing import Any

from langgraph.graph import END, START
from langgraph.types import Checkpointer, Send

from nodes.retriever import deal, retriever
from nodes.state import ResearchState, said
from pactgraph import Agent, InputError, PactGraph, Team, Workspace

READER = "Find what your documents say about the question. Report only what is in them."
WRITER = (
    "Answer from what the readers quoted, and name the files that they quoted. "
    "If their quotations do not answer the question, say so."
)


def research_team(
    folder: str | os.PathLike[str] | None = None,
    *,
    readers: int = 2,
    passages: int = 4,
    searches: int = 2,
    checkpointer: Checkpointer = None,
    **settings: Any,
) -> Team:
    """Each search deals `passages` new ones among the readers. The settings are `PactGraph`'s, such as `model`."""
    if min(readers, searches) < 1:
        raise InputError(f"readers and searches must be at least 1, not {readers} and {searches}.")
    names = [f"reader_{n + 1}" for n in range(readers)]

    def after_search(state: ResearchState) -> list[Send] | str:
        # With nothing to read the run ends on the retriever's word, as a writer could only guess.
        return deal(state, names) or ("writer" if state["retrieved"] else END)

    def after_reading(state: ResearchState) -> str:
        return "retriever" if len(said(state, "retriever")) < searches else "writer"

    team = PactGraph(ResearchState, **{"turns": 2 * searches + 1, **settings})
    team.add_node("retriever", retriever(Workspace(folder), passages=passages))
    team.add_node(Agent("writer", WRITER))
    team.add_edge(START, "retriever")
    team.add_conditional_edges("retriever", after_search, [*names, "writer", END])
    for name in names:
        team.add_node(Agent(name, READER))
        team.add_conditional_edges(name, after_reading, ["retriever", "writer"])
    team.add_edge("writer", END)
    return team.compile(checkpointer, name="research_team")


graph = research_team()
"""Over `$PACTGRAPH_WORKSPACE`, or else the current folder."""

example = research_team(Path(__file__).parent.parent / "examples" / "library", passages=2)
"""Over three short documents in this checkout."""
