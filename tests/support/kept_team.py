"""The team that `pactgraph run` stored in fixtures/thread-v1.sql: it edits, folds, and waits for approval."""

from langgraph.graph import START
from langgraph.types import interrupt
from scripts import pact, text_of

from pactgraph import Agent, Edit, PactGraph, PactMessage, ScriptedModel, Step, TaskUpdate
from pactgraph.errors import ContextError


def edit(state):
    change = Edit(path="app.py", old="retries = 0", new="retries = 3", original="retries = 0\r\n")
    update = TaskUpdate(plan=[Step(id="1", text="Raise the retries", status="done")], edits=[change])
    return PactMessage(result="A line of the log. " * 150, update=update)


def approve(state):
    return interrupt({"question": "Apply it?", "detail": "+retries = 3"})


def review(messages):
    size = len(text_of(messages)) // 4
    if size > 600:
        raise ContextError("Too long.", prompt=size, context=600)
    return pact("It reads well.", answer="Applied." if "Ship it." in messages[-1].text else None)


model = ScriptedModel(review)
graph = PactGraph(model=model).add_node(edit).add_node(Agent("reviewer")).add_node(approve)
graph.add_edge(START, "edit").add_edge("edit", "reviewer").add_edge("approve", "reviewer")
graph.add_conditional_edges(
    "reviewer", lambda state: bool(state["channel"].messages[-1].answer), {True: "__end__", False: "approve"}
)
