"""OpenAI's Chat Completions, whose messages are the transcript's own."""

from typing import Any

from pactgraph.compaction import marks
from pactgraph.compaction.apis.base import Api
from pactgraph.compaction.cache import takes_openais_marks
from pactgraph.compaction.rewrite import RewriteRule, Rewritten
from pactgraph.compaction.transcript import ChatHistory, Message


class ChatApi(Api):
    name = "Chat Completions"

    def transcript(self, fields: Message) -> ChatHistory:
        return ChatHistory(self.history(fields))

    def rewrite(self, fields: Message, rule: RewriteRule) -> tuple[list[Any], Rewritten]:
        rewritten = rule.apply(self.history(fields))
        sent = list(rewritten.messages)
        if rule.cache.has_marks and takes_openais_marks(str(fields.get("model"))):
            marks.mark_for_openai(sent, rewritten.marks, fields, "text")
        elif rule.cache.has_marks:
            # Gateways take Anthropic's marks on the blocks of a chat.
            marks.mark_for_anthropic(sent, [(position, -1) for position in rewritten.marks], fields)
        return sent, rewritten
