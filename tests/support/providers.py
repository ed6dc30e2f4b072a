"""Mocks of the providers' APIs. Each refuses what its provider is documented to refuse.

Each model thinks unless it is told not to. It calls a tool once, and wants its reasoning back with the result.
"""

import json
from contextlib import contextmanager
from dataclasses import dataclass, field

from scripts import pact
from server_calls import call, error
from stub_server import Raw, StubServer

from pactgraph import load_model

ANSWER = pact("391", answer="391")
THOUGHT, SIGNATURE = "A PRIVATE THOUGHT", "c2lnbmVkIHRob3VnaHQ="
ARGUMENTS = {"what": "x"}
USAGE = {"prompt_tokens": 50, "completion_tokens": 9, "total_tokens": 59}


@dataclass
class Mock:
    finish: str | None = None
    """How every reply ends, in the provider's own word."""
    bodies: list = field(default_factory=list)
    """The requests that were answered."""
    thought: list = field(default_factory=list)
    """Whether the model thought, in each of them."""

    def answers(self, body, thinks):
        self.bodies.append(body)
        self.thought.append(thinks)

    def chat(self, body, thinks, thinking, signed=None):
        """A chat completion. `thinking` is the fields that hold its reasoning."""
        if any(m["role"] == "tool" and "image" in json.dumps(m["content"]) for m in body["messages"]):
            return error("Image URLs are only allowed for messages with role 'user'.")
        self.answers(body, thinks)
        message = {"role": "assistant", "content": ANSWER, **(thinking if thinks else {})}
        if body.get("tools") and not _asking(body):
            message |= {"content": None, "tool_calls": [call("look", json.dumps(ARGUMENTS)) | (signed or {})]}
        finish = self.finish or ("tool_calls" if "tool_calls" in message else "stop")
        head = {"id": "c", "object": "chat.completion", "created": 0, "model": "m", "system_fingerprint": "f"}
        return Raw(
            200, {**head, "choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": USAGE}
        )

    def openai(self, body):
        if unknown := body.keys() & {"chat_template_kwargs", "thinking"}:
            return error(f"Unknown parameter: '{min(unknown)}'.", param=min(unknown))
        thinks = body.get("reasoning_effort") != "none"
        if thinks and body.get("tools"):
            said = "Function tools with reasoning_effort are not supported in /v1/chat/completions."
            return error(f"{said} To use function tools, use /v1/responses.", param="reasoning_effort")
        return (thinks and _no_sampling(body)) or self.chat(body, thinks, {})

    def responses(self, body):
        kinds = [item.get("type") for item in body["input"]]
        if refusal := _no_sampling(body):
            return refusal
        if "function_call" in kinds and body["input"][kinds.index("function_call") - 1].get("id") != "rs_1":
            return error("Item 'fc_1' of type 'function_call' was provided without its required 'reasoning' item.")
        self.answers(body, True)
        reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}
        text = {"type": "output_text", "text": ANSWER, "annotations": []}
        item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]}
        if body.get("tools") and "function_call_output" not in kinds:
            item = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "look"}
            item["arguments"] = json.dumps(ARGUMENTS)
        ended = {
            None: {"status": "completed"},
            "failed": {"status": "failed", "error": {"code": "server_error", "message": "It failed."}},
            "content_filter": {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
        }[self.finish]
        usage = {"input_tokens": 50, "output_tokens": 9, "total_tokens": 59}
        return {"id": "r", "object": "response", "model": "m", "output": [reasoning, item], "usage": usage, **ended}

    def deepseek(self, body):
        thinks = body.get("thinking") != {"type": "disabled"}
        if body.get("reasoning_effort") not in (None, "low", "high", "max"):
            return error("Failed to deserialize the JSON body: reasoning_effort: unknown variant")
        earlier = [m for m in body["messages"] if m["role"] == "assistant" and body.get("tools") and thinks]
        if any(m.get("reasoning_content") != (THOUGHT if "tool_calls" in m else "") for m in earlier):
            return error("The `reasoning_content` in the thinking mode must be passed back to the API.")
        return self.chat(body, thinks, {"reasoning_content": THOUGHT})

    def openrouter(self, body):
        thinks = "none" not in (body.get("reasoning_effort"), (body.get("reasoning") or {}).get("effort"))
        details = [{"type": "reasoning.text", "text": THOUGHT, "signature": SIGNATURE, "index": 0}]
        if thinks and any(m.get("reasoning_details") != details for m in _asking(body)):
            return error("Expected `thinking` or `redacted_thinking`, but found `tool_use`.", code=400)
        return self.chat(body, thinks, {"reasoning": THOUGHT, "reasoning_details": details})

    def gemini_chat(self, body):
        signed = {"extra_content": {"google": {"thought_signature": SIGNATURE}}}
        if unknown := body.keys() & {"chat_template_kwargs", "thinking", "seed"}:
            return error(f'Invalid JSON payload received. Unknown name "{min(unknown)}": Cannot find field.')
        if {"max_tokens", "max_completion_tokens"} <= body.keys():
            return error("max_tokens and max_completion_tokens cannot both be set")
        if any(m["tool_calls"][0].get("extra_content") != signed["extra_content"] for m in _asking(body)):
            return error("Function call is missing a thought_signature in functionCall parts.")
        return self.chat(body, body.get("reasoning_effort") != "none", {}, signed)

    def gemini(self, body):
        asking = [part for turn in body["contents"] for part in turn["parts"] if "functionCall" in part]
        if any(part.get("thoughtSignature") != SIGNATURE for part in asking):
            return error("Function call is missing a thought_signature in functionCall parts.", code=400)
        self.answers(body, "minimal" not in json.dumps(body["generationConfig"]).lower())
        part = {"text": ANSWER}
        if body.get("tools") and not asking:
            part = {"functionCall": {"name": "look", "args": ARGUMENTS}, "thoughtSignature": SIGNATURE}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": self.finish or "STOP"}
        usage = {"promptTokenCount": 50, "candidatesTokenCount": 9, "totalTokenCount": 59}
        return {"candidates": [candidate], "usageMetadata": usage}

    def anthropic(self, body):
        thinking = body.get("thinking") or {"type": "disabled" if "haiku" in body["model"] else "adaptive"}
        thinks, block = (
            thinking["type"] != "disabled",
            {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE},
        )
        asking = [m["content"] for m in body["messages"] if m["role"] == "assistant" and "tool_use" in json.dumps(m)]
        if "budget_tokens" in thinking and not 1024 <= thinking["budget_tokens"] < body["max_tokens"]:
            return error("`max_tokens` must be greater than `thinking.budget_tokens`.")
        if {"temperature", "top_p"} <= body.keys():
            return error("`temperature` and `top_p` cannot both be specified for this model.")
        if thinks and any(content[0] != block for content in asking):
            return error("Expected `thinking` or `redacted_thinking`, but found `tool_use`.")
        self.answers(body, thinks)
        said = {"type": "text", "text": ANSWER}
        if body.get("tools") and not asking:
            said = {"type": "tool_use", "id": "c1", "name": "look", "input": ARGUMENTS}
        ended = {"stop_reason": self.finish or "end_turn", "usage": {"input_tokens": 50, "output_tokens": 9}}
        return {"id": "m", "model": "m", "role": "assistant", "content": [*[block] * thinks, said], **ended}

    def bedrock(self, body):
        if "cache_control" in json.dumps(body) or "cacheControl" in json.dumps(body):
            return Raw(400, {"message": "Malformed input request."})
        self.answers(body, False)
        said = {"text": ANSWER}
        if body.get("toolConfig") and "toolUse" not in json.dumps(body["messages"]):
            said = {"toolUse": {"toolUseId": "c1", "name": "look", "input": ARGUMENTS}}
        usage = {"inputTokens": 50, "outputTokens": 9, "totalTokens": 59}
        ended = {"stopReason": self.finish or "end_turn", "usage": usage, "metrics": {"latencyMs": 1}}
        return {"output": {"message": {"role": "assistant", "content": [said]}}, **ended}

    def ollama(self, body):
        """A prompt over `num_ctx` loses its first messages, with no sign but its count. "old" always does so."""
        if body.get("think") and body["model"] == "plain":
            return Raw(400, {"error": '"plain" does not support thinking'})
        thinks = body.get("think") is not False and body["model"] != "plain"
        sizes = [len(m.get("content", "").split()) for m in body["messages"]]
        refuses = body.get("truncate") is False and body["model"] != "old"
        if refuses and sum(sizes) > body["options"].get("num_ctx", 4096):
            return Raw(400, {"error": "the input length exceeds the context length"})
        self.answers(body, thinks)
        while sum(sizes) > body["options"].get("num_ctx", 4096) and len(sizes) > 2:
            del sizes[1]
        message = {"role": "assistant", "content": ANSWER, **({"thinking": THOUGHT} if thinks else {})}
        if body.get("tools") and not _asking(body):
            message |= {"content": "", "tool_calls": [{"function": {"name": "look", "arguments": ARGUMENTS}}]}
        count = min(sum(sizes), body["options"].get("num_ctx", 4096))
        ended = {"done": True, "done_reason": self.finish or "stop", "prompt_eval_count": count, "eval_count": 9}
        return {"model": "m", "message": message, **({"done": False} if self.finish == "hung up" else ended)}


def _asking(body):
    return [message for message in body["messages"] if message.get("tool_calls")]


def _no_sampling(body):
    for name in body.keys() & {"temperature", "top_p"}:
        return error(f"Unsupported parameter: '{name}' is not supported with this model.", param=name)
    return None


CLAUDE_ON_BEDROCK = "us.anthropic.claude-sonnet-5-5"
KEY = {"api_key": "unused", "max_retries": 0}
AWS = {"region_name": "us-east-1", "aws_access_key_id": "unused", "aws_secret_access_key": "unused"}
PROVIDERS = {
    "openai": ("openai:gpt-6-luna", Mock.openai, KEY),
    "anthropic": ("anthropic:claude-sonnet-5", None, KEY),
    "gemini": ("google_genai:gemini-3.6-flash", None, {**KEY, "max_retries": 1, "vertexai": False}),
    "gemini as openai": ("openai:gemini-3.6-flash", Mock.gemini_chat, KEY),
    "deepseek": ("deepseek:deepseek-flash", Mock.deepseek, KEY),
    "deepseek as openai": ("openai:deepseek-flash", Mock.deepseek, KEY),
    "openrouter": ("openrouter:anthropic/claude-sonnet-5", Mock.openrouter, KEY),
    "openrouter as openai": ("openai:anthropic/claude-sonnet-5", Mock.openrouter, KEY),
    "ollama": ("ollama:qwen3:8b", None, {}),
    "bedrock": (f"bedrock_converse:{CLAUDE_ON_BEDROCK}", None, AWS),
}


@contextmanager
def served_by(provider, *, finish=None, spec=None, **settings):
    """A model as a user would load it, and the mock that it calls."""
    mock, (usual, chat, needed) = Mock(finish), PROVIDERS[provider]
    routes = {
        "/v1/responses": mock.responses,
        "/v1/messages": mock.anthropic,
        "/v1beta/models/gemini-3.6-flash:generateContent": mock.gemini,
        f"/model/{CLAUDE_ON_BEDROCK}/converse": mock.bedrock,
        "/api/chat": mock.ollama,
    }
    with StubServer(lambda body: chat(mock, body), routes) as stub:
        mock.url = stub.url if chat else stub.url.removesuffix("/v1")
        yield load_model(f"{spec or usual}@{mock.url}", **needed, **settings), mock
