"""One agent with tools, in each form that a team takes."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langchain_core.messages import AIMessage

from pactgraph import Agent

KINDS = ["plain", "middleware", "langchain"]
every_kind = pytest.mark.parametrize("kind", KINDS)


def member(kind, model, tools, name="a", **settings):
    if kind == "langchain":
        return create_agent(model, list(tools), name=name)
    middleware = [PIIMiddleware("ip")] if kind == "middleware" else ()
    return Agent(name, model=model, tools=tools, middleware=middleware, **settings)


def several(name, argument, *values, ids=None):
    """One reply that calls a tool once for each value."""
    pairs = zip(values, ids or values, strict=True)
    return AIMessage("", tool_calls=[{"name": name, "args": {argument: value}, "id": id_} for value, id_ in pairs])


def results(request):
    return [message.text for message in request if message.type == "tool"]
