"""A Hugging Face chat model in this process. Torch and transformers are imported when it is first used."""

from pactgraph.models.local.model import LocalModel

__all__ = ["LocalModel"]
