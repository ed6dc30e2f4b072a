"""Teams as users wrote them for d98d84a.

An eval's key holds the source text of a team's functions and classes. Editing one here, even its comments or its
layout, changes a pinned key.
"""

import os
import signal
import time

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelCallLimitMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.graph import END, START
from langgraph.types import interrupt
from pydantic import BaseModel

import pactgraph as pg
from pactgraph import Agent, PactGraph, ScriptedModel

ANSWER = "Action: I checked.\nState: Greywater is in Bergen.\nResult: It is Bergen.\nFinal Answer: Bergen"
NOTE = "Action: I checked.\nState: Nothing to quote.\nResult: Note from {}."


class Yard(BaseModel):
    city: str


class Shout(pg.Pact):
    """A user's own protocol."""


def register(ship: str) -> str:
    """Look a ship up."""
    return f"The {ship} was built in Bergen."


async def tides(port: str) -> str:
    """Look the tides up."""
    return f"High water in {port} is at noon."


def confirm(ship: str) -> str:
    """Ask the harbour master."""
    return "The master says: " + interrupt(f"May the {ship} sail?")


def edit(state):
    change = pg.Edit(path="app.py", old="retries = 0", new="retries = 3", original="retries = 0\n")
    update = pg.TaskUpdate(plan=[pg.Step(id="1", text="Raise the retries", status="done")], edits=[change])
    return pg.PactMessage(result="Edited.", update=update)


def passed(state):
    return len(state["channel"].messages) > 2


def kind_of(question):
    return "lookup"


def features_of(question):
    return {"words": len(question.split())}


def pair():
    return [Agent("a", "Find the yard."), Agent("b", "Answer.")]


def hand_built():
    graph = PactGraph(protocol="concise", history="inbox", turns=6, budget=90_000)
    graph.add_node(Agent("coder", "Fix it.")).add_node("tests", edit).add_node(Agent("closer"))
    graph.add_edge(START, "coder").add_edge("coder", "tests", protocol="pact").add_edge("closer", END)
    return graph.add_conditional_edges("tests", passed, {True: "closer", False: "coder"}, protocol="conclusion")


def own_teams(folder, policy):
    """One team for each kind of part that an eval's key describes. `folder` is a workspace, `policy` a file."""
    model = ScriptedModel(ANSWER, model_name="own", temperature=0.2)

    def alone(**settings):
        return pg.pipeline([Agent("a", "Answer.", **settings)])

    selector = pg.Selector(policy, allow_raw=True, stronger=model, kind=kind_of, features=features_of)
    approval = HumanInTheLoopMiddleware({"register": True})
    return {
        "list": pair(),
        "dialogue": pg.dialogue(pair()),
        "dialogue-settings": pg.dialogue(pair(), protocol="full", history="last", turns=2, early_stop=False),
        "pipeline": pg.pipeline(pair()),
        "debate": pg.debate(pair(), turns=2),
        "supervisor": pg.supervisor([Agent("lead"), *pair()], turns=3),
        "graph": hand_built(),
        "compiled-graph": hand_built().compile(),
        "function": pg.pipeline([edit, Agent("a")]),
        "runnable": pg.pipeline([RunnableLambda(edit), Agent("a")]),
        "agent-settings": alone(model=model, documents=[("Yards", "Bergen.")], history="last", description="Knows."),
        "tools": alone(tools=[register, tides], max_tool_rounds=3),
        "as-tool": alone(tools=[pg.as_tool(Agent("clerk"), model=model)]),
        "workspace-tools": alone(tools=pg.Workspace(folder).tools()),
        "plan-tools": alone(tools=pg.plan_tools()),
        "nested": pg.pipeline([pg.pipeline(pair(), name="squad"), Agent("c")]),
        "nested-templates": pg.pipeline(
            [
                pg.dialogue(pair(), name="talk"),
                pg.debate(pair(), turns=1, name="vote"),
                pg.supervisor(pair(), turns=2, name="crew"),
            ]
        ),
        "middleware": alone(tools=[register], middleware=[approval, ModelCallLimitMiddleware(run_limit=5)]),
        "history-middleware": alone(tools=[register], middleware=[pg.HistoryMiddleware()]),
        "langchain-agent": pg.pipeline([create_agent(model, [register], name="found"), Agent("a")]),
        "result-type": alone(result_type=Yard),
        "summary": pg.pipeline(pair(), protocol=pg.Summary(model)),
        "pact-fields": pg.pipeline(pair(), protocol=pg.Pact(("state", "result"))),
        "own-protocol": pg.pipeline(pair(), protocol=Shout()),
        "policy": pg.pipeline(pair(), selector=policy),
        "selector": pg.pipeline(pair(), selector=selector),
    }


def _die_if_asked(messages):
    if os.environ.get("RELEASE_KILL"):
        time.sleep(3)  # for the parallel turn to be stored
        os.kill(os.getpid(), signal.SIGKILL)
    return NOTE.format("right")


def killed():
    """With $RELEASE_KILL set, its process dies in `right`'s call, after `left` has finished beside it."""
    script = {name: NOTE.format(name) for name in ("planner", "checker", "left")}
    graph = PactGraph(model=ScriptedModel({**script, "right": _die_if_asked, "closer": ANSWER}))
    graph.add_sequence([Agent("planner"), edit, Agent("checker")]).add_edge(START, "planner")
    for name in ("left", "right"):
        graph.add_node(Agent(name)).add_edge("checker", name)
    return graph.add_node(Agent("closer")).add_edge(["left", "right"], "closer")


def pay(to: str) -> str:
    """Pay someone."""
    return f"Paid {to}." if interrupt("Approve this payment?") == "yes" else f"Refused {to}."


def paused_after_a_refusal():
    def clerk(messages):
        results = [message.text for message in messages if isinstance(message, ToolMessage)]
        if len(results) == 2:
            return NOTE.format(" ".join(results))
        to = ("Mallory", "Alice")[len(results)]
        return AIMessage("", tool_calls=[{"name": "pay", "args": {"to": to}, "id": to}])

    model = ScriptedModel({"clerk": clerk, "closer": ANSWER})
    return pg.pipeline([Agent("clerk", tools=[pay]), Agent("closer")], model=model).source


def paused_in_an_agent_as_a_tool():
    def calls_once(name, **arguments):
        def reply(messages):
            if isinstance(messages[-1], ToolMessage):
                return NOTE.format(messages[-1].text.splitlines()[-1])
            return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": name}])

        return reply

    model = ScriptedModel(
        {"lead": calls_once("clerk", task="Ask."), "clerk": calls_once("confirm", ship="Tern"), "closer": ANSWER}
    )
    lead = Agent("lead", tools=[pg.as_tool(Agent("clerk", tools=[confirm]), model=model)])
    return pg.pipeline([lead, Agent("closer")], model=model).source


def _paused(tool, middleware=()):
    def clerk(messages):
        if isinstance(messages[-1], ToolMessage):
            return NOTE.format(f"clerk. {messages[-1].text}")
        return AIMessage("", tool_calls=[{"name": tool.__name__, "args": {"ship": "Tern"}, "id": "call-1"}])

    model = ScriptedModel({"planner": NOTE.format("planner"), "clerk": clerk, "closer": ANSWER})
    members = [Agent("planner"), Agent("clerk", tools=[tool], middleware=middleware), Agent("closer")]
    return pg.pipeline(members, model=model).source


def paused_in_tool():
    return _paused(confirm)


def paused_for_approval():
    return _paused(register, [HumanInTheLoopMiddleware({"register": True})])
