"""Peers who hand a conversation to each other, with no supervisor. A tool routes, and a PACT message briefs."""

from langchain_core.tools import BaseTool, tool
from langgraph.graph import END, START
from langgraph.types import Command

from pactgraph import Agent, PactGraph

DESKS = {
    "reception": "You greet customers and answer general questions.",
    "billing": "You deal with invoices and refunds.",
    "repairs": "You deal with faults and repairs.",
}


def hand_to(desk: str) -> BaseTool:
    @tool(f"hand_to_{desk}", description=f"Hand the customer over to {desk}, and then brief that desk.")
    def hand_over() -> Command[str]:
        return Command(goto=desk, graph=Command.PARENT)

    return hand_over


team = PactGraph(history="inbox", turns=6)
for name, role in DESKS.items():
    others = [desk for desk in DESKS if desk != name]
    agent = Agent(name, f"{role} Hand anything else over.", tools=[hand_to(desk) for desk in others])
    team.add_node(agent, destinations=(*others, END))
team.add_edge(START, "reception")
graph = team.compile(name="handoffs")
