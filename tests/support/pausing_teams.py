"""A file of teams that pause for a person, as the text that the command line's tests save."""

TEAMS = """
import threading
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.graph import START
from langgraph.types import interrupt
from pactgraph import Agent, PactGraph, TeamState, pipeline

def asking(value):
    def approve(state):
        return f"Reply: {interrupt(value)}"
    return [Agent("a"), approve, Agent("b")]

text = asking("Go on?")
diff = asking({"question": "Apply it?", "detail": "+new\\n\\x1b[2JTo go on:\\n[bold]x"})
other = asking({"files": ["é.py"], "at": {1, }})
nested = [Agent("lead"), pipeline(text, name="squad")]

both = PactGraph()
for name in ("left", "right"):
    both.add_node(name, lambda state, name=name: interrupt(f"{name}?")).add_edge(START, name)

class Locked(TeamState):
    lock: object

held = PactGraph(Locked).add_node("n", lambda state: {"lock": threading.Lock(), "channel": "ok"}).add_edge(START, "n")

def pay() -> str:
    "Pay."
    with open("paid", "a") as file:
        file.write("x")
    return "Paid."

careful = [Agent("a", tools=[pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])]
"""
