"""What crosses an edge."""

from collections.abc import Callable

from pactgraph.errors import InputError
from pactgraph.protocols.base import EdgeProtocol
from pactgraph.protocols.baselines import Artifact, Concise, Conclusion, Full, Summary
from pactgraph.protocols.numbered import Numbered
from pactgraph.protocols.pact import Pact

PROTOCOLS: dict[str, Callable[[], EdgeProtocol]] = {
    "pact": Pact,
    "numbered": Numbered,
    "full": Full,
    "concise": Concise,
    "conclusion": Conclusion,
    "summary": Summary,
    "artifact": Artifact,
}


def as_protocol(protocol: object) -> EdgeProtocol:
    """Accept a protocol, its class, its name, or `pact:FIELD,FIELD`."""
    if isinstance(protocol, type) and issubclass(protocol, EdgeProtocol):
        protocol = protocol()
    if isinstance(protocol, EdgeProtocol):
        if not protocol.name:
            raise InputError(f"The protocol {type(protocol).__name__} has no name. Give the class a `name`.")
        return protocol
    if isinstance(protocol, str) and protocol.startswith("pact:"):
        return Pact(protocol.removeprefix("pact:"))
    if isinstance(protocol, str) and protocol in PROTOCOLS:
        return PROTOCOLS[protocol]()
    raise InputError(f"Unknown protocol {protocol!r}. Choose one of: {', '.join(PROTOCOLS)}; or give an EdgeProtocol.")
