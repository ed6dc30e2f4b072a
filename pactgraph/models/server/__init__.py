"""A model behind any OpenAI-compatible chat-completions server.

From the top down: `model` is the LangChain face, `request` changes a request until the server takes it, `endpoint`
retries and words failures, and `transport` holds the connections. `wire` is the format of the bodies.
"""

from pactgraph.models.server.model import ServerModel

__all__ = ["ServerModel"]
