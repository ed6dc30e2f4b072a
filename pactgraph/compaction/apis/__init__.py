"""An adapter for each API. It reads a request as a transcript, and makes the fold's changes in it."""

from pactgraph.compaction.apis.base import Api
from pactgraph.compaction.apis.chat import ChatApi
from pactgraph.compaction.apis.messages import MessagesApi
from pactgraph.compaction.apis.responses import ResponsesApi

CHAT, MESSAGES, RESPONSES = ChatApi(), MessagesApi(), ResponsesApi()

__all__ = ["CHAT", "MESSAGES", "RESPONSES", "Api"]
