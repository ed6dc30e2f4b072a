"""A model behind any OpenAI-compatible chat-completions server.

From the top down: `model` is the LangChain face, `request` changes a request until the server takes it, `endpoint`
retries and words failures, and `transport` holds the connections. `backlog` waits for a busy server. `wire` is the
format of the bodies, and `events` that of streams. `responses_api` is for the models that refuse Chat Completions.
"""

from pactgraph.models.server.model import DeepSeekModel, ServerModel

__all__ = ["DeepSeekModel", "ServerModel"]
