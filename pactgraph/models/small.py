"""Which models get the aids for tiny models. The choice is kept in a model's metadata, which every chat model has."""

import logging
import re
from functools import cache

from langchain_core.language_models import BaseChatModel

from pactgraph.errors import InputError
from pactgraph.models.usage import model_name

SMALL = "pactgraph_small"
UNANNOUNCED = "pactgraph_unannounced"
"""For a model that is not the user's."""

_NEEDS_AIDS = re.compile(r"smollm(2|[-:_ ]|$)", re.IGNORECASE)


def marked(model: BaseChatModel, small: bool | None) -> BaseChatModel:
    """A copy with the aids on or off, or with None the model itself."""
    if small is None:
        return model
    if not isinstance(small, bool):
        raise InputError(f"small must be True, False or None, not {small!r:.40}.")
    return model.model_copy(update={"metadata": {**(model.metadata or {}), SMALL: small}})


def is_small(model: BaseChatModel) -> bool:
    return bool((model.metadata or {}).get(SMALL, is_small_by_name(model)))


def is_small_by_name(model: BaseChatModel) -> bool:
    return bool(_NEEDS_AIDS.search(model_name(model)))


def announce_aids(model: BaseChatModel) -> None:
    """Say once that the aids are on: as a warning, unless the user asked for them."""
    if UNANNOUNCED not in (metadata := model.metadata or {}):
        _announce(model_name(model), logging.INFO if SMALL in metadata else logging.WARNING)


@cache
def _announce(name: str, level: int) -> None:
    logging.getLogger("pactgraph").log(
        level,
        "%s gets the aids for tiny models: short fields, set openings and a shortlist of quotations. "
        "load_model(..., small=False) turns them off.",
        name,
    )
