"""A team that answers from a folder of documents: retrieve, read in parallel, follow up, and write."""

import os
from typing import Any

from langgraph.graph import END, START
from langgraph.types import Checkpointer, Send

from pactgraph.agent import Agent
from pactgraph.document import as_documents
from pactgraph.errors import InputError
from pactgraph.graph.builder import PactGraph
from pactgraph.graph.team import Team
from pactgraph.teams.retriever import deal, retriever
from pactgraph.teams.state import ResearchState, said
from pactgraph.workspace.folder import Workspace

READER = "Find what your documents say about the question. Report only what is in them."
WRITER = (
    "Answer from what the readers quoted, and name the files that they quoted. "
    "If their quotations do not answer the question, say so."
)


def research_team(
    folder: str | os.PathLike[str] | None = None,
    *,
    documents: Any = (),
    readers: int = 2,
    passages: int = 4,
    searches: int = 2,
    checkpointer: Checkpointer = None,
    **settings: Any,
) -> Team:
    """Each search deals `passages` new ones among the readers. The settings are `PactGraph`'s, such as `model`.

    `documents`, as for an `Agent`, are searched in place of a folder.
    """
    held = as_documents(documents)
    if held and folder:
        raise InputError("The research team searches a folder or documents, not both. Give the folder as a document.")
    if min(readers, searches) < 1:
        raise InputError(f"readers and searches must be at least 1, not {readers} and {searches}.")
    names = [f"reader_{n + 1}" for n in range(readers)]

    def after_search(state: ResearchState) -> list[Send] | str:
        # With nothing to read the run ends on the retriever's word, as a writer could only guess.
        return deal(state, names) or ("writer" if state["retrieved"] else END)

    def after_reading(state: ResearchState) -> str:
        return "retriever" if len(said(state, "retriever")) < searches else "writer"

    team = PactGraph(ResearchState, **{"turns": 2 * searches + 1, **settings})
    team.add_node("retriever", retriever(held or Workspace(folder), passages=passages))
    team.add_node(Agent("writer", WRITER))
    team.add_edge(START, "retriever")
    team.add_conditional_edges("retriever", after_search, [*names, "writer", END])
    for name in names:
        team.add_node(Agent(name, READER))
        team.add_conditional_edges(name, after_reading, ["retriever", "writer"])
    team.add_edge("writer", END)
    return team.compile(checkpointer, name="research_team")
