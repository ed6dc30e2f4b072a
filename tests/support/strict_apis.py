"""Scripted Messages and Responses APIs that refuse what their providers' documentation says they refuse."""

import hashlib
import json

from histories import OPENING, output
from stub_server import Raw, StubServer

MARK = {"type": "ephemeral"}
THOUGHTS = ("thinking", "redacted_thinking")


class Refused(Exception):
    pass


def require(condition, rule):
    if not condition:
        raise Refused(rule)


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def bare(value):
    """Without marks, and with text in one spelling."""
    if isinstance(value, dict):
        kept = {key: each for key, each in value.items() if key not in ("cache_control", "prompt_cache_breakpoint")}
        return {key: bare(blocks_of(each) if key == "content" else each) for key, each in kept.items()}
    return [*map(bare, value)] if isinstance(value, list) else value


def signature(request, before):
    """Bound to the system prompt, the tools, and the first messages with the thinking that they still have."""
    prefix = [blocks_of(request.get("system") or []), request.get("tools"), request["messages"][:before]]
    return hashlib.sha256(json.dumps(bare(prefix), sort_keys=True).encode()).hexdigest()


def marks_of(request):
    blocks = [*request.get("tools", ()), *blocks_of(request.get("system") or [])]
    blocks += [block for message in request["messages"] for block in blocks_of(message["content"])]
    return [block["cache_control"] for block in [*blocks, request] if block.get("cache_control")]


def check_messages(request):
    hours = [mark.get("ttl") == "1h" for mark in marks_of(request)]
    require(len(hours) <= 4, "A maximum of 4 blocks with cache_control may be provided.")
    require(hours == sorted(hours, reverse=True), "A ttl of 1h must not come after one of 5m.")
    called = []
    for n, message in enumerate(request["messages"]):
        blocks = blocks_of(message["content"])
        require(blocks, f"messages.{n} is empty.")
        answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        opening = [block.get("tool_use_id") for block in blocks[: len(called)]]
        require(sorted(called) == sorted(answered) and answered == opening, f"messages.{n} must open with the results.")
        called = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for block in blocks:
            inner = blocks_of(block.get("content") or []) if block["type"] == "tool_result" else []
            require(all(each["text"].strip() for each in [block, *inner] if each["type"] == "text"), "Blank text.")
            require(not any("cache_control" in each for each in inner), "A mark is within a tool_result's content.")
            require(block["type"] != "tool_use" or isinstance(block["input"], dict), "An input is not an object.")
            if block["type"] in THOUGHTS:
                require("cache_control" not in block, "Thinking cannot be marked.")
                require(block.get("signature", block.get("data")) == signature(request, n), "Invalid `signature`.")
    require(not called, "A tool_use has no tool_result.")


def check_responses(request):
    items, waiting, marks = request["input"], set(), 0
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "reasoning":
            require(item["encrypted_content"] == f"sealed {item['id']}", "The encrypted content is not valid.")
            require(following.get("id") == item["id"].replace("rs", "fc"), "Reasoning lacks its following item.")
        elif kind.endswith("_call") and "call_id" in item:
            waiting.add(item["call_id"])
            require(kind != "function_call" or isinstance(json.loads(item["arguments"]), dict), "Invalid arguments.")
        elif kind.endswith("_call_output"):
            require(item["call_id"] in waiting, "No tool call found for an output.")
            waiting.remove(item["call_id"])
        content = item.get("output" if kind.endswith("_output") else "content", "")
        require(kind != "message" or content, "A message is empty.")
        if kind == "shell_call_output":
            require(all(each.keys() == {"stdout", "stderr", "outcome"} for each in content), "A shell's output is odd.")
            continue
        for part in content if isinstance(content, list) else ():
            require((part["type"] == "output_text") == (item.get("role") == "assistant"), "A part has the wrong type.")
            require("prompt_cache_breakpoint" not in part or part["type"].startswith("input_"), "A mark is on output.")
            marks += "prompt_cache_breakpoint" in part
    require(not waiting, "No tool output found for a call.")
    require(marks <= 3, "Too many explicit breakpoints.")


def as_messages(turns, model="claude-sonnet-5-5", mark=MARK):
    """A request as a coding agent makes it, with a mark on the system prompt and one at the end."""
    messages = [{"role": "user", "content": [{"type": "text", "text": OPENING[1]["content"]}]}]
    for n in range(turns):
        use = {"type": "tool_use", "id": f"toolu_{n}", "name": "bash", "input": {"command": f"cat step_{n}.txt"}}
        messages.append({"role": "assistant", "content": [{"type": "text", "text": "Next."}, use]})
        messages.append(
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": use["id"], "content": output(n)}]}
        )
    system = [{"type": "text", "text": OPENING[0]["content"]}]
    for blocks in (system, messages[-1]["content"]) if mark else ():
        blocks[-1]["cache_control"] = mark
    return {"model": model, "max_tokens": 1000, "system": system, "messages": messages}


def as_responses(turns, model="gpt-6-sol"):
    items = [OPENING[1]]
    for n in range(turns):
        call = {"call_id": f"call_{n}", "name": "bash", "arguments": json.dumps({"command": f"cat step_{n}.txt"})}
        items.append({"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": f"sealed rs_{n}"})
        items.append({"type": "function_call", "id": f"fc_{n}", **call})
        items.append({"type": "function_call_output", "call_id": f"call_{n}", "output": output(n)})
    return {"model": model, "instructions": OPENING[0]["content"], "input": items}


def events(*data):
    lines = [f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in data]
    return Raw(200, "".join(lines), {"Content-Type": "text/event-stream"})


class StrictUpstream(StubServer):
    """`next_step(request, number)` gives a tool's name and arguments, or the final text. Every reply thinks first."""

    def __init__(self, next_step=lambda request, number: "Done."):
        routes = {
            "/v1/messages": self._messages,
            "/v1/messages/count_tokens": self._counted,
            "/v1/responses": self._responses,
            "/v1/responses/input_tokens": self._counted,
        }
        super().__init__(routes=routes)
        self.next_step, self.accepted, self.refused, self.counted = next_step, [], [], []

    def _counted(self, request):
        self.counted.append(request)
        return {"input_tokens": len(json.dumps(request)) // 4}

    def _step(self, request, check):
        try:
            check(request)
        except Refused as refusal:
            self.refused.append(str(refusal))
            return Raw(400, {"type": "error", "error": {"type": "invalid_request_error", "message": str(refusal)}})
        self.accepted.append(request)
        return self.next_step(request, len(self.accepted) - 1)

    def _messages(self, request):
        if isinstance(step := self._step(request, check_messages), Raw):
            return step
        thought = {"type": "thinking", "thinking": "", "signature": signature(request, len(request["messages"]))}
        if isinstance(step, str):
            block, delta = {"type": "text", "text": step}, {"type": "text_delta", "text": step}
        else:
            block = {"type": "tool_use", "id": f"toolu_{len(self.accepted)}", "name": step[0], "input": step[1]}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(step[1])}
        usage = {"input_tokens": 10, "cache_read_input_tokens": 9000, "cache_creation_input_tokens": 990}
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"]}
        ending = {"stop_reason": "end_turn" if isinstance(step, str) else "tool_use", "stop_sequence": None}
        if not request.get("stream"):
            return {**head, **ending, "content": [thought, block], "usage": {**usage, "output_tokens": 50}}
        empty = {**block, **({"text": ""} if isinstance(step, str) else {"input": {}})}
        return events(
            {"type": "message_start", "message": {**head, "content": [], "usage": {**usage, "output_tokens": 1}}},
            {"type": "content_block_start", "index": 0, "content_block": {**thought, "signature": ""}},
            {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": "signature_delta", "signature": thought["signature"]},
            },
            {"type": "content_block_stop", "index": 0},
            {"type": "content_block_start", "index": 1, "content_block": empty},
            {"type": "content_block_delta", "index": 1, "delta": delta},
            {"type": "content_block_stop", "index": 1},
            {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 50}},
            {"type": "message_stop"},
        )

    def _responses(self, request):
        on_server = request.get("previous_response_id") or isinstance(request["input"], str)
        if isinstance(step := self._step(request, (lambda _: None) if on_server else check_responses), Raw):
            return step
        n = len(self.accepted)
        if isinstance(step, str):
            item = {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": step, "annotations": []}],
            }
        else:
            item = {"type": "function_call", "call_id": f"call_{n}", "name": step[0], "arguments": json.dumps(step[1])}
        thought = {"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": f"sealed rs_{n}"}
        usage = {
            "input_tokens": 10_000,
            "input_tokens_details": {"cached_tokens": 9000, "cache_write_tokens": 990},
            "output_tokens": 50,
            "output_tokens_details": {"reasoning_tokens": 20},
            "total_tokens": 10_050,
        }
        head = {"id": f"resp_{n}", "object": "response", "created_at": 0, "model": request["model"], "tools": []}
        head |= {"tool_choice": "auto", "parallel_tool_calls": True}
        output = [thought, {**item, "id": f"fc_{n}", "status": "completed"}]
        whole = {**head, "status": "completed", "output": output, "usage": usage}
        if not request.get("stream"):
            return whole
        return events(
            {"type": "response.created", "sequence_number": 0, "response": {**head, "output": [], "usage": None}},
            {"type": "response.completed", "sequence_number": 1, "response": whole},
        )
