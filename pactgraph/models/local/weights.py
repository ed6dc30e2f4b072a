"""A loaded model: its tokenizer, its network, and the one thread that runs it."""

import inspect
import logging
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
import torch
import transformers
from transformers.cache_utils import DynamicCache, DynamicLayer

from pactgraph.errors import InputError, ModelError, PactError
from pactgraph.models.local import packing
from pactgraph.models.local.files import first_line, locate
from pactgraph.models.local.prefix_cache import PrefixCache
from pactgraph.models.local.widening import widen, widen_logits

logger = logging.getLogger("pactgraph")

Layers = list[tuple[torch.Tensor, torch.Tensor]]
"""The keys and values of each attention layer."""

_loaded: dict[tuple[str, str], "Weights"] = {}
_loading = threading.Lock()


def load(name: str, dtype: str) -> "Weights":
    """The weights called `name`, loaded once in each process for each type of arithmetic."""
    if (name, dtype) not in _loaded:
        with _loading:
            if (name, dtype) not in _loaded:
                _loaded[name, dtype] = _read(name, locate(name), dtype)
    return _loaded[name, dtype]


class Weights:
    """What every `LocalModel` of one name and type shares. Only `worker` may run the network or touch `prefixes`."""

    def __init__(self, name: str, tokenizer: Any, network: Any) -> None:
        self.name, self.tokenizer, self.network = name, tokenizer, network
        # A queue rather than a lock: calls are served in order, and torch keeps a single pool of threads.
        self.worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="pactgraph-local")
        self.prefixes: PrefixCache[Layers] = PrefixCache()
        self.can_batch = packing.enable(network)
        config = network.config.get_text_config()
        self.vocab_size: int = config.vocab_size
        self.context: int = getattr(config, "max_position_embeddings", None) or tokenizer.model_max_length
        self.template: str = tokenizer.get_chat_template(tools=[])
        ends = network.generation_config.eos_token_id
        ends = [tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
        self.end_tokens: list[int] = list(dict.fromkeys(token for token in ends if token is not None))
        parameters = inspect.signature(network.forward).parameters
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        # Transformers renamed this argument during version 5, and warns about the old name.
        self._cache_name = "cache" if "cache" in parameters else "past_key_values"
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.backend_tokenizer.no_padding()

    @cached_property
    def grammar_tokenizer(self) -> llguidance.LLTokenizer:
        size = max(self.vocab_size, len(self.tokenizer))
        return llguidance.hf.from_tokenizer(self.tokenizer, n_vocab=size, eos_token=self.end_tokens)

    def encode(self, text: str) -> list[int]:
        # The backend, since the wrapper warns on stderr about long texts. Lone surrogates would crash either.
        text = text.encode(errors="replace").decode()
        return list(self.tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.backend_tokenizer.decode(tokens, skip_special_tokens=False))

    @torch.inference_mode()
    def forward(self, tokens: Sequence[int], cache: Any) -> tuple[torch.Tensor, Any]:
        """Read `tokens` after those in `cache`. Returns the logits of the next token, and the longer cache."""
        inputs = torch.tensor([tokens], device=self.network.device)
        output = self.network(input_ids=inputs, use_cache=True, **{self._cache_name: cache}, **self._options)
        return output.logits[0, -1].float().cpu(), output[self._cache_name]

    def forward_all(self, chunks: Sequence[Sequence[int]], caches: Sequence[Any]) -> list[tuple[torch.Tensor, Any]]:
        """`forward` for each chunk and its cache, in one pass. More than one needs `can_batch`."""
        return packing.forward(self.network, chunks, caches) if chunks[1:] else [self.forward(chunks[0], caches[0])]

    @torch.inference_mode()
    def recall(self, prompt: Sequence[int]) -> tuple[int, Any]:
        """How many of the prompt's tokens were read before, and a cache that holds just those."""
        # The last token is always read again, for its logits.
        length, layers = self.prefixes.find(prompt[:-1])
        if layers is None:
            return 0, None
        return length, DynamicCache([(keys[..., :length, :], values[..., :length, :]) for keys, values in layers])

    def remember(self, tokens: Sequence[int], prompt_length: int, cache: Any) -> None:
        # Sliding windows and recurrent layers forget, so their state cannot be wound back to a prefix.
        if type(cache) is DynamicCache and all(type(layer) is DynamicLayer for layer in cache.layers):
            layers = [(keys, values) for keys, values, *_ in cache]
            if all(keys is not None for keys, _ in layers):
                size = sum(keys.nbytes + values.nbytes for keys, values in layers)
                self.prefixes.store(tokens, prompt_length, layers, size)


def _read(name: str, folder: Path, chosen: str) -> Weights:
    options: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    try:
        with _no_progress_bars():
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, **options)
            if not tokenizer.chat_template:
                raise InputError(f"The model '{name}' has no chat template: choose its instruct or chat version.")
            stored = transformers.AutoConfig.from_pretrained(folder, **options).dtype
            device, best = _placement(stored)
            dtype = best if chosen == "auto" else getattr(torch, chosen)
            logger.info("Loading %s on %s, to compute in %s", name, device, str(dtype).removeprefix("torch."))
            widened = (device, stored, dtype) == ("cpu", torch.bfloat16, torch.float32)
            held = stored if widened else dtype
            network: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=held, **options)
        if (device, dtype) == ("cpu", torch.bfloat16):
            widen_logits(network)
        weights = Weights(name, tokenizer, network.to(device))
        weights.worker.submit(_warm_up, weights, widened=widened, exact=chosen != "auto").result()
    except PactError:
        raise
    except Exception as error:  # Damaged files fail in many libraries, each with errors of its own.
        raise ModelError(
            f"The model '{name}' could not be loaded ({first_line(error)}): check that the files in {folder} are "
            "whole, and that it is a chat model that fits in memory and needs no code of its own."
        ) from error
    return weights


def _placement(stored: object) -> tuple[str, torch.dtype]:
    """The best device, and the fastest type to compute in there. On a CPU, no weight is rounded unasked."""
    if torch.cuda.is_available():
        return "cuda", torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float16
    if torch.backends.mps.is_available():
        return "mps", torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float16
    # Older versions of torch do not say.
    native = hasattr(torch.cpu, "get_capabilities") and torch.cpu.get_capabilities().get("avx512_bf16")
    return "cpu", torch.bfloat16 if native and stored == torch.bfloat16 else torch.float32


def _warm_up(weights: Weights, *, widened: bool, exact: bool) -> None:
    """Run one token, which brings the weights into memory and shows that the network works."""
    if widened:
        widen(weights.network, weights.network.get_output_embeddings(), exact=exact)
        try:
            weights.forward([0], None)
            return
        except (RuntimeError, AttributeError):
            # A few architectures reach past their linear layers to the weights.
            weights.network.float()
    weights.forward([0], None)


@contextmanager
def _no_progress_bars() -> Iterator[None]:
    output: Any = transformers.logging
    enabled = output.is_progress_bar_enabled()
    output.disable_progress_bar()
    try:
        yield
    finally:
        if enabled:
            output.enable_progress_bar()
