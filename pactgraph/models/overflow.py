"""Recognise a prompt that was too large for the context, whichever model refused it."""

from langchain_core.exceptions import ContextOverflowError

from pactgraph.errors import ContextError, ModelError
from pactgraph.models.refusal import Refusal


def as_overflow(error: Exception) -> ContextError | None:
    if isinstance(error, ContextError):
        return error
    # A provider's own exception is the cause of the error that callers see.
    cause = error.__cause__ if isinstance(error, ModelError) else None
    cause = error if isinstance(error, ContextOverflowError) else cause
    if cause is None:
        return None
    status, body = getattr(cause, "status_code", None) or getattr(cause, "code", None), getattr(cause, "body", None)
    status = status if isinstance(status, int) else 400
    found = (isinstance(body, dict) and Refusal.from_json(status, body).overflow()) or None
    found = found or Refusal(status, str(cause)).overflow()
    if not (found or isinstance(cause, ContextOverflowError)):
        return None
    return ContextError(
        str(error), prompt=found.prompt if found and found.exact else None, context=found.context if found else None
    )
