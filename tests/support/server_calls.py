"""The four ways to call a server model, and pieces of what a stub server answers."""

import asyncio

from stub_server import Raw

from pactgraph.protocols.form import Field, Form

FORM = Form((Field("result", "Result"),))
TOOL = {"type": "function", "function": {"name": "look", "parameters": {"type": "object", "properties": {}}}}
KEY = "secret-key-0123456789"


def _sum(chunks):
    return sum(chunks[1:], chunks[0])


async def astream(model, prompt, **options):
    return _sum([chunk async for chunk in model.astream(prompt, **options)])


WAYS = {
    "invoke": lambda model, prompt="hi", **options: model.invoke(prompt, **options),
    "ainvoke": lambda model, prompt="hi", **options: asyncio.run(model.ainvoke(prompt, **options)),
    "stream": lambda model, prompt="hi", **options: _sum(list(model.stream(prompt, **options))),
    "astream": lambda model, prompt="hi", **options: asyncio.run(astream(model, prompt, **options)),
}


def script(*replies):
    """Give these replies in turn, then the last one for ever."""
    queue = list(replies)
    return lambda body: queue.pop(0) if len(queue) > 1 else queue[0]


def error(message, status=400, headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


def call(name, arguments, id_="c1"):
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}
