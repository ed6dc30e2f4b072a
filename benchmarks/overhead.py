"""The framework's own cost, against a stub server, beside hand-written LangGraph + ChatOpenAI and AutoGen.

python benchmarks/overhead.py      (AutoGen's row needs: pip install autogen-agentchat 'autogen-ext[openai]')

Every framework runs the same conversation: two agents in rotation over a shared history, with the same reply. The
server is another process, so the CPU time is the client's alone. The frameworks take turns, and medians are shown.
"""

import argparse
import asyncio
import json
import math
import multiprocessing
import socket
import time
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from statistics import median
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from pydantic import SecretStr

from pactgraph import Agent, dialogue

QUESTION = "In which city was the Halcyon Tern built?"
REPLY = (
    "Action: I need to know where the yard is.\nState: The Halcyon Tern was built at the Greywater shipyard.\n"
    "Result: The ship comes from Greywater, whose city is still to be found."
)
NAMES = ("a", "b")
BASELINE = "LangGraph + ChatOpenAI"

Conversation = Callable[[], Awaitable[object]]


def serve(listener: socket.socket) -> None:
    """Answer at once, or after a second under /slow."""
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": REPLY}}
    completion = {"id": "1", "object": "chat.completion", "created": 0, "model": "stub", "choices": [choice]}

    def response(request_bytes: int) -> bytes:
        usage = {"prompt_tokens": request_bytes // 4, "completion_tokens": 40, "total_tokens": request_bytes // 4 + 40}
        body = json.dumps({**completion, "usage": usage}).encode()
        return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                request = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
                await asyncio.sleep(head.startswith(b"post /slow"))
                writer.write(response(len(request)))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def forever() -> None:
        await (await asyncio.start_server(answer, sock=listener, backlog=1024)).serve_forever()

    asyncio.run(forever())


def with_pactgraph(url: str, turns: int, sync: bool = False) -> Conversation:
    agents = [Agent(name, "Share what you know.") for name in NAMES]
    team = dialogue(agents, model=f"openai:stub@{url}", turns=turns, early_stop=False)

    async def converse() -> None:
        out = team.invoke({"question": QUESTION}) if sync else await team.ainvoke({"question": QUESTION})
        assert out["channel"].ledger.usage.calls == turns

    return converse


def with_langgraph(url: str, turns: int, sync: bool = False) -> Conversation:
    model = ChatOpenAI(model="stub", base_url=url, api_key=SecretStr("unused"))
    graph = StateGraph(MessagesState)

    def add(name: str, other: str) -> None:
        system = SystemMessage(f"You are {name}. Share what you know.")

        def speak(state: MessagesState) -> dict[str, Any]:
            return {"messages": [AIMessage(model.invoke([system, *state["messages"]]).content, name=name)]}

        async def aspeak(state: MessagesState) -> dict[str, Any]:
            return {"messages": [AIMessage((await model.ainvoke([system, *state["messages"]])).content, name=name)]}

        def onward(state: MessagesState) -> str:
            return END if len(state["messages"]) > turns else other

        async def aonward(state: MessagesState) -> str:
            return onward(state)

        graph.add_node(name, speak if sync else aspeak)
        graph.add_conditional_edges(name, onward if sync else aonward, [other, END])

    add(*NAMES)
    add(*reversed(NAMES))
    app = graph.add_edge(START, NAMES[0]).compile()

    async def converse() -> None:
        given: MessagesState = {"messages": [HumanMessage(QUESTION)]}
        assert len((app.invoke(given) if sync else await app.ainvoke(given))["messages"]) == turns + 1

    return converse


def with_autogen(url: str, turns: int) -> Conversation:
    agents, teams = import_module("autogen_agentchat.agents"), import_module("autogen_agentchat.teams")
    abilities = dict.fromkeys(("vision", "function_calling", "json_output", "structured_output"), False)
    client = import_module("autogen_ext.models.openai").OpenAIChatCompletionClient(
        model="stub", base_url=url, api_key="unused", model_info={**abilities, "family": "unknown"}
    )

    async def converse() -> None:
        # An AutoGen team holds its conversation, so each run needs its own.
        members = [agents.AssistantAgent(name, client, system_message="Share what you know.") for name in NAMES]
        result = await teams.RoundRobinGroupChat(members, max_turns=turns).run(task=QUESTION)
        assert len(result.messages) == turns + 1

    return converse


async def cpu_per_turn(conversations: dict[str, Conversation], turns: int, repeats: int) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in conversations}
    for _ in range(repeats + 1):
        for name, converse in conversations.items():
            started = time.process_time()
            await converse()
            samples[name].append((time.process_time() - started) * 1000 / turns)
    return {name: median(taken[1:]) for name, taken in samples.items()}


async def seconds_for(converse: Conversation, at_once: int) -> float:
    """Infinite if the runs have not ended in a minute."""
    started = time.perf_counter()
    done, pending = await asyncio.wait([asyncio.ensure_future(converse()) for _ in range(at_once)], timeout=60)
    for run in done:
        run.result()
    return math.inf if pending else time.perf_counter() - started


async def measure(address: str, repeats: int) -> None:
    both_ways: dict[str, Callable[..., Conversation]] = {"pactgraph": with_pactgraph, BASELINE: with_langgraph}
    frameworks = both_ways | ({"AutoGen": with_autogen} if find_spec("autogen_agentchat") else {})
    sync: dict[str, Callable[..., Conversation]] = {name: partial(make, sync=True) for name, make in both_ways.items()}
    for (way, makers), turns in product({"async": frameworks, "sync": sync}.items(), (9, 64)):
        cpu = await cpu_per_turn({name: make(f"{address}/v1", turns) for name, make in makers.items()}, turns, repeats)
        for name, ms in cpu.items():
            print(f"{way}, {turns} turns, {name}: {ms:.2f} ms of CPU a turn ({ms / cpu[BASELINE]:.2f}x)", flush=True)
    for name, make in frameworks.items():
        converse = make(f"{address}/slow/v1", 4)
        one, hundred = await seconds_for(converse, 1), await seconds_for(converse, 100)
        print(f"100 runs of 4 one-second calls, {name}: {hundred:.2f} s against {one:.2f} s ({hundred / one:.2f}x)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=15)
    repeats = parser.parse_args().repeats
    listener = socket.create_server(("127.0.0.1", 0))
    server = multiprocessing.Process(target=serve, args=(listener,), daemon=True)
    server.start()
    try:
        asyncio.run(measure(f"http://127.0.0.1:{listener.getsockname()[1]}", repeats))
    finally:
        server.kill()


if __name__ == "__main__":
    main()
