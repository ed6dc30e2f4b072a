"""How to fetch, read and score one data set."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random

from pactgraph.errors import InputError, missing_extra
from pactgraph.evaluation.datasets.rows import Columns, DataRow
from pactgraph.evaluation.item import Item


@dataclass(frozen=True)
class HubFiles:
    repo: str
    pattern: str
    """A pattern, because the hub's file names carry a shard count and sometimes a hash."""

    def fetch(self) -> list[Path]:
        """Fetch them from the Hugging Face hub, or find them in its cache."""
        try:
            from huggingface_hub import snapshot_download
            from huggingface_hub.errors import GatedRepoError
        except ImportError:
            raise missing_extra("Fetching a data set (without --data FILE)", "eval") from None
        by_hand = f"download its {self.pattern} yourself and name it with --data FILE"
        try:
            folder = snapshot_download(self.repo, repo_type="dataset", allow_patterns=self.pattern)
        except GatedRepoError:
            raise InputError(
                f"The data set {self.repo} is gated. Accept its terms on its Hugging Face page and set HF_TOKEN, "
                f"or {by_hand}."
            ) from None
        # The hub's client lets through the errors of whichever HTTP library and file store it uses.
        except Exception as error:
            raise InputError(
                f"Cannot fetch the data set {self.repo} from the Hugging Face hub ({type(error).__name__}). "
                f"Check the connection, or {by_hand}."
            ) from error
        if paths := sorted(Path(folder).glob(self.pattern)):
            return paths
        raise InputError(f"Found no {self.pattern} in the data set {self.repo}. Name a copy with --data FILE.")


@dataclass(frozen=True)
class DatasetSpec:
    metric: str
    score: Callable[[str, Item], float]
    columns: Columns
    item: Callable[[DataRow, Random], Item]
    """Raises `BadRow`. An item with an empty id is numbered. All rows share the generator, in file order."""
    hub: HubFiles | None = None
    seed: int = 0
