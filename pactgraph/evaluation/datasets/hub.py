"""Fetch a data set's files from the Hugging Face hub, or find them in its cache."""

from dataclasses import dataclass
from pathlib import Path

from pactgraph.errors import InputError, missing_extra


@dataclass(frozen=True)
class HubFiles:
    repo: str
    pattern: str
    """A pattern, because the hub's file names carry a shard count and sometimes a hash."""


def fetch(files: HubFiles) -> list[Path]:
    try:
        from huggingface_hub import snapshot_download
        from huggingface_hub.errors import GatedRepoError
    except ImportError:
        raise missing_extra("Fetching a data set (without --data FILE)", "eval") from None
    by_hand = f"download its {files.pattern} yourself and name it with --data FILE"
    try:
        folder = snapshot_download(files.repo, repo_type="dataset", allow_patterns=files.pattern)
    except GatedRepoError:
        raise InputError(
            f"The data set {files.repo} is gated. Accept its terms on its Hugging Face page and set HF_TOKEN, "
            f"or {by_hand}."
        ) from None
    # The hub's client lets through the errors of whichever HTTP library and file store it uses.
    except Exception as error:
        raise InputError(
            f"Cannot fetch the data set {files.repo} from the Hugging Face hub ({type(error).__name__}). "
            f"Check the connection, or {by_hand}."
        ) from error
    if paths := sorted(Path(folder).glob(files.pattern)):
        return paths
    raise InputError(f"Found no {files.pattern} in the data set {files.repo}. Name a copy with --data FILE.")
