"""Teams to trace, and what must hold for the spans that a collector got, in whatever format."""

from collections import Counter
from dataclasses import dataclass

from langchain.agents.middleware import ModelCallLimitMiddleware
from scripts import agents, calls, pact

from pactgraph import Agent, PactMessage, ScriptedModel, debate, dialogue, pipeline, supervisor


@dataclass
class Span:
    trace: str
    id: str
    parent: str | None
    name: str
    service: str
    tags: dict


def look_up(city: str) -> str:
    """Look up a city."""
    return "TOOL-TEXT"


def check(state):
    return PactMessage(result="checked")


def speak(messages):
    if messages[0].text.startswith("You are clerk") and messages[-1].type != "tool":
        return calls("look_up", city="ARGUMENT-TEXT")
    return "<think>THOUGHT-TEXT</think>" + pact("MESSAGE-TEXT", answer="ANSWER-TEXT")


def team(shape):
    model = ScriptedModel(speak)
    if shape == "dialogue":
        return dialogue(agents("ann", "bob"), model=model, turns=5, early_stop=False)
    if shape == "pipeline":
        return pipeline([Agent("planner"), Agent("clerk", tools=[look_up]), check, Agent("solver")], model=model)
    if shape == "debate":
        return debate(agents("red", "green", "blue"), model=model, turns=3)
    if shape == "supervisor":
        lead = Agent("boss", model=ScriptedModel(["To w1: a task\nTo w2: another", "Forward: w2"]))
        return supervisor(
            [lead, Agent("w1"), Agent("w2", middleware=[ModelCallLimitMiddleware(run_limit=5)])], model=model
        )
    squad = pipeline(agents("x", "y"), model=model, name="squad")
    return dialogue([Agent("lead"), squad], model=model, early_stop=False, name="nested")


SHAPES = ["dialogue", "pipeline", "debate", "supervisor", "nested"]


def assert_trace_matches(spans, ledger):
    """One trace with one root and no orphan, whose edges and usage are the ledger's."""
    assert len({span.trace for span in spans}) == 1
    by_id = {span.id: span for span in spans}
    [root] = [span for span in spans if span.parent not in by_id]
    assert (root.parent, root.name.split()[0]) == (None, "invoke_workflow")

    counted = Counter()
    for span in spans:
        if "pactgraph.edge.sender" in span.tags:
            edge = span.tags["pactgraph.edge.sender"], span.tags["pactgraph.edge.receiver"]
            assert (span.name, by_id[span.parent].name) == (" → ".join(edge), f"invoke_agent {edge[0]}")
            counted[*edge, "messages"] += 1
            for figure in ("sent_tokens", "read_tokens"):
                counted[*edge, figure] += int(span.tags[f"pactgraph.edge.{figure}"])
    figures = ("messages", "sent_tokens", "read_tokens")
    assert dict(counted) == {(e.sender, e.receiver, name): getattr(e, name) for e in ledger.edges for name in figures}

    chats = [span for span in spans if any(tag.startswith("gen_ai.usage.") for tag in span.tags)]
    assert {span.tags["gen_ai.operation.name"] for span in chats} == {"chat"}
    assert all(by_id[span.parent].name.startswith("invoke_agent ") for span in chats)
    assert len(chats) == ledger.usage.calls
    for figure in ("input_tokens", "output_tokens"):
        assert sum(int(span.tags[f"gen_ai.usage.{figure}"]) for span in chats) == getattr(ledger.usage, figure)
