"""A model on vLLM, which can say more about its model than the OpenAI API does, and which pactgraph can start."""

import json
import os
import re
import time
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import Field, PrivateAttr, SecretStr

from pactgraph.base.effects import Effects, in_thread, run, sleep
from pactgraph.errors import InputError
from pactgraph.models import vllm_launch
from pactgraph.models.server import ServerModel
from pactgraph.models.server.endpoint import QUICK_TIMEOUT, Endpoint
from pactgraph.models.server.request import ChatRequest
from pactgraph.protocols.form import Form

_MARKERS = ("<think>", "[THINK]", "<|channel|>", "<|channel>", "<seed:think>", "<|START_THINKING|>", "<|think|>")
# Models that think with no token of their own for it, or with one that is not listed.
_THINKERS = re.compile(r"gpt-oss|think|reason|qwq|magistral|exaone-deep|glm-z1|nemotron|\br1\b", re.IGNORECASE)
_SHAPES_PROMPT = ("model", "messages", "tools", "chat_template", "chat_template_kwargs", "add_generation_prompt")
_TEMPLATE_ALLOWANCE = 1024
"""More tokens than a chat template adds of its own."""


@dataclass
class _Probe:
    """What /tokenize has told."""

    done: bool = False
    available: bool = False
    thinks: bool = False
    others_wait_until: float = 0.0


class VllmModel(ServerModel):
    """A model on the vLLM server at `base_url` or $VLLM_BASE_URL. With neither, it starts `vllm serve` itself."""

    provider: ClassVar[str] = "vllm"
    key_variables: ClassVar[tuple[str, ...]] = ("VLLM_API_KEY", "OPENAI_API_KEY")
    thinking_off: ClassVar[dict[str, Any]] = {}

    serve_args: tuple[str, ...] = Field(default=(), repr=False, exclude=True)  # they may hold --api-key or --hf-token
    """More flags for `vllm serve`. They win over pactgraph's own."""

    _probe: _Probe = PrivateAttr(default_factory=_Probe)
    _server: vllm_launch.VllmProcess | None = PrivateAttr(default=None)

    def __init__(self, model_name: str, base_url: str | None = None, **fields: Any) -> None:
        super().__init__(model_name, base_url, **fields)
        if self.serve_args and self.base_url:
            raise InputError(
                f"Flags for `vllm serve` cannot apply to the server that already runs at {self.base_url}. "
                "Drop them, or drop the URL (and $VLLM_BASE_URL) to have a server started."
            )
        if key := vllm_launch.flag_value(self.serve_args, "--api-key"):
            self.api_key = SecretStr(key)

    def prepare(self) -> None:
        """Start the server if there is no URL, wait for it, and ask it about its model."""
        run(self._connect())

    @staticmethod
    def _default_url() -> str | None:
        return os.environ.get("VLLM_BASE_URL")

    def _connect(self) -> Effects[Endpoint]:
        if self._address:
            endpoint = self._endpoint(self._address)
        else:
            server = self._server or (
                yield from in_thread(lambda: vllm_launch.launch(self.model_name, self.serve_args))
            )
            self._server, endpoint = server, self._endpoint(server.address)
            yield from server.wait(endpoint)
        probe = self._probe
        # Not a lock: a sync call made from an event loop's thread would wait for ever on a task of that loop.
        patience = probe.others_wait_until
        while not probe.done and time.monotonic() < min(patience, probe.others_wait_until):
            yield from sleep(0.01)
        if not probe.done:
            probe.others_wait_until = time.monotonic() + QUICK_TIMEOUT
            try:
                yield from self._ask_about_model(endpoint)
            finally:
                probe.others_wait_until = 0.0
        return endpoint

    def _ask_about_model(self, endpoint: Endpoint) -> Effects[None]:
        """A model that was trained to think has a single token to open its reasoning."""
        body = {"model": self._served_name(), "add_special_tokens": False, "return_token_strs": True}
        answer = yield from endpoint.ask("/tokenize", {**body, "prompt": "\n".join(_MARKERS)}, at_root=True)
        if answer and "count" in answer and not answer.get("token_strs"):  # an older vLLM only counts
            answer = yield from endpoint.ask("/tokenize", {**body, "prompt": _MARKERS[0]}, at_root=True)
        if answer is None:
            return
        has_marker = answer.get("count") == 1 or any(token in _MARKERS for token in answer.get("token_strs") or ())
        self._probe.thinks = has_marker or bool(_THINKERS.search(self.model_name))
        self._traits.thinks |= self._probe.thinks
        self._traits.context = _positive(answer.get("max_model_len"))
        self._probe.available, self._probe.done = "count" in answer, True

    def _served_name(self) -> str:
        return vllm_launch.flag_value(self.serve_args, "--served-model-name") or self.model_name

    def _fit(self, request: ChatRequest) -> Effects[None]:
        if not (context := self._traits.context):
            return
        request.cap = min(request.cap, context)
        # Recent versions lower the cap further by themselves, so counting is wasted until one has refused to.
        if not self._traits.refuses_spare_cap:
            return
        at_most = len(json.dumps(request.payload())) + _TEMPLATE_ALLOWANCE  # no token is shorter than a byte
        if (
            at_most + request.cap > context
            and (prompt := (yield from self._count_prompt(request)))
            and prompt < context
        ):
            request.cap = min(request.cap, context - prompt)

    def _count_prompt(self, request: ChatRequest) -> Effects[int | None]:
        if not self._probe.available:
            return None
        body = {name: value for name, value in request.payload().items() if name in _SHAPES_PROMPT}
        answer = yield from request.endpoint.ask("/tokenize", body, at_root=True)
        return _positive((answer or {}).get("count"))

    def _known_not_to_think(self) -> bool:
        switches = self.extra_body.get("chat_template_kwargs") or {}
        if self._probe.thinks or switches.get("thinking") or switches.get("enable_thinking"):
            return False
        return self._probe.available or super()._known_not_to_think()

    def _constraint(self, form: Form) -> dict[str, Any]:
        if self._probe.available and "structured_outputs" not in self._traits.unsupported:
            return {"structured_outputs": {"regex": form.regex()}}
        return super()._constraint(form)


def _positive(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
