"""What `pactgraph proxy` adds to a request, by its API and size, and whether it keeps many streams whole.

    python benchmarks/proxy.py [--requests N] [--streams N]

The client, the proxy and a scripted upstream are three processes on loopback. Tool results are pieces of Python's
standard library, so that they hold as many names as real code does. Wall time is that of requests through the
proxy, less that of the same requests sent straight to the upstream: between their medians, and between their fastest,
which a busy machine disturbs less. CPU time is all that the proxy's process used, as a mean.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import socket
import statistics
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, product
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

SIZES_KB = (125, 500, 2000)
CHUNKS = 100
SYSTEM = "You fix bugs."
SOURCE = "".join(
    path.read_text(encoding="utf-8", errors="replace")
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
)

Message = dict[str, Any]


def turn(n: int) -> list[Message]:
    """About 2 KB, as in recorded runs. Every fourth call writes a file."""
    start = n * 2500 % (len(SOURCE) - 2500)
    code = SOURCE[start : start + 2500]
    command, result = (
        (f"cat > src/part_{n}.py <<EOF\n{code[:1200]}\nEOF", "")
        if n % 4 == 0
        else (f"cat src/part_{n}.py", code[:1900])
    )
    call = {
        "id": f"call_{n}",
        "type": "function",
        "function": {"name": "bash", "arguments": json.dumps({"command": command})},
    }
    said = "That did not show where the value is set. The next part may hold it, so let me look at that one now."
    return [
        {"role": "assistant", "content": said, "tool_calls": [call]},
        {
            "role": "tool",
            "tool_call_id": f"call_{n}",
            "content": f"<returncode>0</returncode>\n<output>\n{result}</output>",
        },
    ]


def turns_of(kilobytes: int) -> list[Message]:
    messages: list[Message] = []
    size = 0
    while size < kilobytes * 1000:
        messages += turn(len(messages) // 2)
        size += len(json.dumps(messages[-2:]))
    return messages


def as_chat(turns: list[Message]) -> Message:
    return {"messages": [{"role": "system", "content": SYSTEM}, *turns]}


def as_messages(turns: list[Message]) -> Message:
    messages = turns[:1]
    for reply, result in zip(turns[1::2], turns[2::2], strict=True):
        key, function = result["tool_call_id"], reply["tool_calls"][0]["function"]
        use = {"type": "tool_use", "id": key, "name": function["name"], "input": json.loads(function["arguments"])}
        messages += [
            {"role": "assistant", "content": [{"type": "text", "text": reply["content"]}, use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": key, "content": result["content"]}]},
        ]
    return {"system": SYSTEM, "messages": messages, "cache_control": {"type": "ephemeral"}}


def as_responses(turns: list[Message]) -> Message:
    items = turns[:1]
    for reply, result in zip(turns[1::2], turns[2::2], strict=True):
        items += [
            {"role": "assistant", "content": reply["content"]},
            {"type": "function_call", "call_id": result["tool_call_id"], **reply["tool_calls"][0]["function"]},
            {"type": "function_call_output", "call_id": result["tool_call_id"], "output": result["content"]},
        ]
    return {"instructions": SYSTEM, "input": items}


CHAT = "chat/completions"
ROUTES = {CHAT: as_chat, "messages": as_messages, "responses": as_responses}


def body_of(route: str, task: str, turns: list[Message], **fields: Any) -> bytes:
    history = ROUTES[route]([{"role": "user", "content": task}, *turns])
    return json.dumps({"model": "scripted", **history, **fields}).encode()


def events(stream: str) -> list[bytes]:
    return [f'data: {{"stream": {stream}, "chunk": {n}}}\n\n'.encode() for n in range(CHUNKS)]


def run_upstream(port: int, streams: int, _: Connection) -> None:
    everyone = asyncio.Barrier(streams)

    async def chat(request: web.Request) -> web.StreamResponse:
        received = len(await request.read())
        if "stream" not in request.query:
            return web.json_response({"received": received, "usage": {"prompt_tokens": 1, "completion_tokens": 1}})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        # No stream goes on until all are open. If one never opens, the rest end short.
        try:
            await asyncio.wait_for(everyone.wait(), 90)
        except TimeoutError:
            return response
        for event in events(request.query["stream"]):
            await response.write(event)
            await asyncio.sleep(0.02)
        return response

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/{route:.*}", chat)
    web.run_app(app, host="127.0.0.1", port=port, print=None, backlog=2048)


def run_proxy(port: int, upstream: str, clock: Connection) -> None:
    from pactgraph.cli import main

    def tell_cpu_time() -> None:
        while clock.recv():
            clock.send(time.process_time())

    threading.Thread(target=tell_cpu_time, daemon=True).start()
    sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    main(["proxy", "--upstream", upstream, "--port", str(port)])


@contextmanager
def started(server: Callable[..., None], setting: object) -> Iterator[tuple[str, Callable[[], float]]]:
    """A server's base URL, and a function for its CPU time."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=server, args=(port, setting, theirs))
    process.start()

    def cpu_time() -> float:
        ours.send(True)
        return float(ours.recv())

    try:
        while True:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            if not process.is_alive():
                raise SystemExit(f"{server.__name__} stopped. The proxy needs the 'proxy' extra.")
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1", cpu_time
    finally:
        process.terminate()
        process.join()


async def measure(upstream: str, proxy: str, cpu_time: Callable[[], float], requests: int, streams: int) -> bool:
    tasks = (f"Fix bug {n}." for n in count())

    async def timed(url: str, body: bytes) -> tuple[float, int]:
        start = time.perf_counter()
        async with session.post(url, data=memoryview(body)) as reply:
            received = (await reply.json())["received"]
        return time.perf_counter() - start, received

    async def added(route: str, bodies: list[bytes]) -> list[float]:
        """Milliseconds: the median and the fastest wall time, and CPU time."""
        direct, through, spent = [], [], cpu_time()
        for body in bodies:
            direct.append((await timed(f"{upstream}/{route}", body))[0])
            seconds, received = await timed(f"{proxy}/{route}", body)
            through.append(seconds)
            if received > 0.75 * len(body):
                raise SystemExit("The proxy did not fold the history, so its time means nothing.")
        wall = statistics.median(through) - statistics.median(direct)
        return [1000 * wall, 1000 * (min(through) - min(direct)), 1000 * (cpu_time() - spent) / len(bodies)]

    async def outcome(n: int, body: bytes) -> str:
        async with session.post(f"{proxy}/chat/completions?stream={n}", data=body) as reply:
            data = await reply.read()
        return "whole" if data == b"".join(events(str(n))) else f"status {reply.status}, ending {data[-200:]!r}"

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        print("Milliseconds added to a request. In a run each request has one more turn than the last. A new history")
        print("is one that the proxy has not seen the start of, as after a restart.\n")
        print("| Route | Request | Turns | In a run: wall | fastest | CPU | New history: wall | fastest | CPU |")
        print("|---|---|---|---|---|---|---|---|---|")
        for route, kilobytes in product(ROUTES, SIZES_KB):
            turns, task = turns_of(kilobytes), next(tasks)
            # The run passes the stated size halfway through.
            run = turns + [message for n in range(requests // 2) for message in turn(len(turns) // 2 + n)]
            first, *growing = (body_of(route, task, run[: len(run) - 2 * n]) for n in range(requests, -1, -1))
            await timed(f"{proxy}/{route}", first)
            new = [body_of(route, next(tasks), turns) for _ in range(requests)]
            cells = [await added(route, growing), await added(route, new)]
            row = " | ".join(f"{figure:.1f}" for cell in cells for figure in cell)
            print(f"| {route} | {kilobytes:,} KB | {len(turns) // 2:,} | {row} |", flush=True)

        bodies = [body_of(CHAT, next(tasks), turns_of(100), stream=True) for _ in range(streams)]
        start, spent = time.perf_counter(), cpu_time()
        results = await asyncio.gather(*map(outcome, count(), bodies), return_exceptions=True)
        print(
            f"\n{results.count('whole')} of {streams} streams, all open at once, arrived whole and in order: {CHUNKS} "
            f"chunks each, after a new 100 KB history. {time.perf_counter() - start:.1f} s of wall time, "
            f"{cpu_time() - spent:.1f} s of the proxy's CPU."
        )
        for failure in {str(result) or repr(result) for result in results} - {"whole"}:
            print(f"Lost: {failure}")
        return results.count("whole") == streams


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=20, choices=range(2, 81), metavar="N", help="for each figure")
    parser.add_argument("--streams", type=int, default=200)
    args = parser.parse_args()
    with started(run_upstream, args.streams) as (upstream, _), started(run_proxy, upstream) as (proxy, cpu_time):
        return 0 if asyncio.run(measure(upstream, proxy, cpu_time, args.requests, args.streams)) else 1


if __name__ == "__main__":
    sys.exit(main())
