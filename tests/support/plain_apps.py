"""Three apps written without pactgraph, and the scripts that a stub server answers them with."""

import json
import warnings
from itertools import count
from typing import Literal

from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph_supervisor import create_supervisor
from pydantic import BaseModel

QUESTION = "QUESTION-TEXT: which yard built the Halcyon Tern?"
REPORT = " ".join(f"Finding {n}: hull number {n * 37} was laid down in yard {n % 7}." for n in range(120))
DRAFT = "MESSAGE-TEXT: the Halcyon Tern came from the Solheim yard."
ANSWER = "ANSWER-TEXT: the Solheim yard, in Bergen."
ARCHIVE = "TOOL-TEXT " + " ".join(f"Folio {n} lists the tonnage as {n * 91}." for n in range(40))

_ids = count()


def chat_model(server, **settings):
    return ChatOpenAI(model="stub", base_url=server.url, api_key="none", max_retries=0, **settings)


def call(name, /, **args):
    function = {"name": name, "arguments": json.dumps(args)}
    return {"tool_calls": [{"id": f"call-{next(_ids)}", "type": "function", "function": function}]}


def role(body):
    """Who is asking: every system prompt here starts "You are the NAME."."""
    return body["messages"][0]["content"].split(".")[0].removeprefix("You are the ")


def since_question(body):
    messages = body["messages"]
    asked = max(n for n, message in enumerate(messages) if "QUESTION-TEXT" in (message["content"] or ""))
    return "\n".join(message["content"] or "" for message in messages[asked:])


@tool
def search(query: str) -> str:
    """Search the archive."""
    return ARCHIVE


def workers(model, *, named=True):
    names = ("researcher", "writer") if named else (None, None)
    return (
        create_agent(model, [search], system_prompt="You are the researcher.", name=names[0]),
        create_agent(model, system_prompt="You are the writer.", name=names[1]),
    )


def work(body):
    if role(body) == "writer":
        return DRAFT
    return REPORT if body["messages"][-1]["content"] == ARCHIVE else call("search", query="ARGUMENT-TEXT Halcyon")


class Route(BaseModel):
    next: Literal["researcher", "writer", "done"]


def handwritten(model, checkpointer=None):
    """The router is a structured-output call, and the workers' replies are copied into new, named messages."""

    def router(state):
        prompt = [SystemMessage("You are the router. Choose who acts next."), *state["messages"]]
        return {"next": model.with_structured_output(Route).invoke(prompt).next}

    def worker(name):
        def node(state):
            reply = model.invoke([SystemMessage(f"You are the {name}."), *state["messages"]])
            return {"messages": [HumanMessage(f"{name} says: {reply.content}", name=name)]}

        return node

    class State(MessagesState):
        next: str

    graph = StateGraph(State)
    graph.add_node("router", router)
    for name in ("researcher", "writer"):
        graph.add_node(name, worker(name))
        graph.add_edge(name, "router")
    graph.add_edge(START, "router")
    graph.add_conditional_edges("router", lambda state: END if state["next"] == "done" else state["next"])
    return graph.compile(checkpointer)


def handwritten_script(body):
    if role(body) != "router":
        return REPORT if role(body) == "researcher" else DRAFT
    seen = since_question(body)
    return json.dumps({"next": "done" if DRAFT in seen else "writer" if REPORT in seen else "researcher"})


def supervised(model, checkpointer=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it builds on LangGraph's deprecated create_react_agent
        graph = create_supervisor(list(workers(model)), model=model, prompt="You are the supervisor.", **options)
    return graph.compile(checkpointer)


def supervised_script(body):
    if role(body) != "supervisor":
        return work(body)
    seen = since_question(body)
    return ANSWER if DRAFT in seen else call("transfer_to_writer" if REPORT in seen else "transfer_to_researcher")


def with_subagents(model, checkpointer=None, *, named=True):
    researcher, writer = workers(model, named=named)

    @tool
    def research(task: str) -> str:
        """Look something up."""
        return researcher.invoke({"messages": [{"role": "user", "content": task}]})["messages"][-1].text

    @tool
    def write(task: str) -> str:
        """Draft an answer."""
        return writer.invoke({"messages": [{"role": "user", "content": task}]})["messages"][-1].text

    prompt = "You are the lead."
    return create_agent(model, [research, write], system_prompt=prompt, name="lead", checkpointer=checkpointer)


def with_subagents_script(body):
    if role(body) != "lead":
        return work(body)
    seen = since_question(body)
    if DRAFT in seen:
        return ANSWER
    return call("write", task="Say that it was Solheim.") if REPORT in seen else call("research", task="Find the yard.")


# Each app, its script, and the agent that reads the researcher's long report most often.
APPS = {
    "handwritten": (handwritten, handwritten_script, "router"),
    "supervised": (supervised, supervised_script, "supervisor"),
    "with_subagents": (with_subagents, with_subagents_script, "lead"),
}
