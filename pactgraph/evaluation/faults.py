"""What a job's failure is due to, which decides whether the other jobs go on."""

import re
from typing import Literal

from pactgraph.errors import ContextError, InputError, ModelError, PactError

_NO_SERVICE = re.compile(
    r"^Cannot connect to|^The server at \S+ (refused the credentials|wants an API key|has no |redirects to)"
)

Fault = Literal["item", "server", "setup", "unknown"]
"""This item, this server, something that every job would meet, or any of them."""


class Stopped(PactError):
    """The jobs that are left were given up."""


def fault_of(error: Exception) -> Fault:
    if isinstance(error, ContextError):
        return "item"
    if isinstance(error, InputError):
        return "setup"
    # Providers' own clients put the HTTP status on their errors.
    refused = getattr(error, "status_code", None) == 401
    return "server" if refused or (isinstance(error, ModelError) and _NO_SERVICE.search(str(error))) else "unknown"
