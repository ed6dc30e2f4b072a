"""The base of everything that is stored."""

from pydantic import BaseModel, ConfigDict

from pactgraph.errors import InputError


class Record(BaseModel):
    """An immutable value that travels as plain JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def check_version(found: object, known: int, what: str) -> None:
    """Refuse data that a later release wrote, before anything is lost by misreading it."""
    if isinstance(found, int) and found > known:
        raise InputError(
            f"{what} has format version {found}, and this pactgraph reads up to version {known}. "
            "Upgrade pactgraph to open it."
        )
