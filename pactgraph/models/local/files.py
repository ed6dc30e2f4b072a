"""Finds a model's files: in a folder, in the Hugging Face cache, or else by downloading them."""

import logging
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils.tqdm import tqdm

from pactgraph.base.json_text import parse_json
from pactgraph.base.text import redacted
from pactgraph.errors import InputError, ModelError

logger = logging.getLogger("pactgraph")

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_TOKENIZER = ("tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt")
_SETTINGS = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
)
_TIMEOUT_S = 10


def locate(name: str) -> Path:
    """The folder that holds the model called `name`. The network is used only if files are missing."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise InputError(f"The folder '{name}' has no config.json: give one that holds a Hugging Face model.")
        return folder
    try:
        config = hub.try_to_load_from_cache(name, "config.json")
    except hub_errors.HFValidationError:
        raise InputError(
            f"There is no model folder at '{name}': check the path, or give a Hugging Face id such as owner/name."
        ) from None
    if isinstance(config, str) and _is_complete(Path(config).parent):
        return Path(config).parent
    try:
        return _download(name)
    except InputError:
        raise
    except hub_errors.GatedRepoError as error:
        raise InputError(
            f"The model '{name}' is gated: accept its terms on Hugging Face, then run 'hf auth login'."
        ) from error
    except hub_errors.RepositoryNotFoundError as error:
        raise InputError(
            f"'{name}' is neither a folder nor a model on Hugging Face: check the spelling, "
            "or run 'hf auth login' if it is private."
        ) from error
    except Exception as error:  # The hub lets through its HTTP client's errors, which share no base with its own.
        raise ModelError(
            f"The model '{name}' is not in the cache and could not be downloaded ({first_line(error)}): "
            "check the network, the disk and HF_HUB_OFFLINE, or give the path of a folder that holds it."
        ) from error


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote inside a sentence."""
    return redacted(str(error)).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _is_complete(folder: Path) -> bool:
    present = {path.name for path in folder.iterdir() if path.is_file()}
    weights = _weight_files(folder, present)
    return bool(weights) and {"tokenizer_config.json", *weights} <= present and not present.isdisjoint(_TOKENIZER)


def _weight_files(folder: Path, available: Collection[str]) -> list[str]:
    for file in _WEIGHTS:
        if file in available:
            return [file]
        if f"{file}.index.json" in available:
            return sorted(set(parse_json((folder / f"{file}.index.json").read_bytes())["weight_map"].values()))
    return []


def _download(name: str) -> Path:
    listed = {file.rfilename for file in hub.model_info(name, timeout=_TIMEOUT_S).siblings or ()}
    indexes = [f"{file}.index.json" for file in _WEIGHTS]
    if "config.json" not in listed or listed.isdisjoint([*_WEIGHTS, *indexes]):
        raise InputError(f"'{name}' has no weights that transformers can load: choose a model with safetensors files.")
    folder = Path(hub.snapshot_download(name, allow_patterns=[*_SETTINGS, *_TOKENIZER, *indexes]))
    weights = _weight_files(folder, listed)
    size = sum(hub.hf_hub_download(name, file, revision=folder.name, dry_run=True).file_size or 0 for file in weights)
    # A warning, so that a program that has not set up logging shows it too.
    logger.warning(
        "Downloading %s (%s) to %s. To use another model, press Ctrl-C and name it with --model, model= or "
        "$PACTGRAPH_MODEL.",
        name,
        f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB",
        hub.constants.HF_HUB_CACHE,
    )
    # snapshot_download makes Ctrl-C wait for the files under way, so the weights come in this thread instead.
    for file in weights:
        hub.hf_hub_download(name, file, revision=folder.name, tqdm_class=_Progress)
    return folder


class _Progress(tqdm):
    """The hub hides its bar when stderr is a pipe, where minutes of silence would look like a hang."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options.update(disable=False, mininterval=0.1 if sys.stderr.isatty() else 10)
        super().__init__(*args, **options)  # type: ignore[no-untyped-call]
