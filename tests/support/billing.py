"""A chat server that honours `max_tokens` and keeps its own bill, which genai-prices makes from its usage."""

import json

from genai_prices import Usage, calc_price
from stub_server import Raw, StubServer, tokens

LARGE, SMALL = "gpt-6-sol", "claude-haiku-4-5"
ANSWER = "Action: I report.\nState: none\nResult: It is Bergen.\nFinal Answer: Bergen"


def tool_call(name, **arguments):
    call = {"id": f"call_{name}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"tool_calls": [call]}


def calls_a_tool_once(body):
    if body.get("tools") and not any(message["role"] == "tool" for message in body["messages"]):
        schema = body["tools"][0]["function"]
        return tool_call(schema["name"], **dict.fromkeys(schema["parameters"]["properties"], "the Tern"))
    return ANSWER


class BillingServer(StubServer):
    """`write(body)` is a `StubServer`'s `reply`. `cached(body, tokens)` is how many of them a cache served."""

    def __init__(self, write=calls_a_tool_once, cached=lambda body, read: 0):
        super().__init__(self._billed)
        self.write, self.cached, self.bills = write, cached, []

    @property
    def bill(self):
        return sum(cost for _, _, cost in self.bills)

    @property
    def tokens(self):
        return sum(count for _, count, _ in self.bills)

    def model(self, name=LARGE):
        return f"openai:{name}@{self.url}"

    def _billed(self, body):
        if isinstance(reply := self.write(body), Raw):
            return reply
        message = {"content": reply} if isinstance(reply, str) else reply
        cap = body.get("max_completion_tokens") or body.get("max_tokens") or 10**6
        written = tokens(message.get("content") or json.dumps(message))
        if written > cap:
            message, written = {"content": message.get("content", "")[: 4 * cap], "finish_reason": "length"}, cap
        texts = [
            json.dumps(each.get("tool_calls")) if each.get("tool_calls") else str(each["content"])
            for each in body["messages"]
        ]
        read = sum(tokens(text) + 4 for text in texts) + sum(tokens(json.dumps(each)) for each in body.get("tools", ()))
        cached = self.cached(body, read)
        counted = Usage(input_tokens=read, cache_read_tokens=cached, output_tokens=written)
        self.bills.append((body["model"], read + written, float(calc_price(counted, body["model"]).total_price)))
        usage = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        return {**message, "usage": usage}
