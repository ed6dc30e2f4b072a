"""How a reply ended, in any provider's words: whole, cut off at a limit, or as something that is no answer."""

from langchain_core.messages import AIMessage

from pactgraph.base.text import printable
from pactgraph.errors import ModelError

CONTEXT_FULL = "model_context_window_exceeded"

_KEYS = ("finish_reason", "normalized_finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_CUT_OFF = {"length", "model_length", "max_tokens", "max_output_tokens", "incomplete", "pause_turn", "continuation"}
_FILTERED = {
    *("content_filter", "content_filtered", "refusal", "guardrail_intervened", "sensitive", "error_toxic", "safety"),
    *("recitation", "blocklist", "prohibited_content", "spii", "language", "model_armor", "escalation"),
}
_FAILED = {
    *("abort", "aborted", "cancelled", "canceled", "error", "failed", "timeout", "network_error", "repetition"),
    *("insufficient_system_resource", "schema_enforcement_failed", "malformed_model_output", "malformed_response"),
    *("missing_thought_signature", "too_many_tool_calls", "pup_limited_disabled", "unload"),
}


def is_cut_off(message: AIMessage) -> bool:
    return any(reason in _CUT_OFF or reason == CONTEXT_FULL for reason in _reasons(message))


def check_finished(message: AIMessage, provider: str, model: str) -> None:
    """Raise if the provider withheld the reply or gave up on it. What it had written by then may read as whole."""
    reasons, ended = _reasons(message), message.response_metadata
    blocks = [] if isinstance(message.content, str) else [b for b in message.content if isinstance(b, dict)]
    refusals = [message.additional_kwargs.get("refusal"), *(block.get("refusal") for block in blocks)]
    filters = [reason for reason in reasons if reason in _FILTERED] or list(filter(None, refusals))
    if (feedback := ended.get("prompt_feedback")) and feedback.get("block_reason"):
        filters.append(str(feedback["block_reason"]).rpartition(".")[2].lower())
    if filters:
        raise ModelError(
            f"A content filter withheld {model}'s reply ({printable(str(filters[0]))[:200]}). "
            "Reword the question or the documents."
        )
    failures = [reason for reason in reasons if reason in _FAILED]
    # Gemini's word. LangChain says "other" for any reason that it does not know.
    failures += ["other"] if ended.get("finish_reason") == "OTHER" else []
    failures += ["the stream ended early"] if provider == "ollama" and not (ended.get("done") or reasons) else []
    if failures:
        raise ModelError(f"The server broke off {model}'s reply ({failures[0]}). Try again, or see the server's log.")


def served_before(error: BaseException) -> AIMessage | None:
    """The part of a reply that came before `error`. LangChain's own errors keep it under the same name."""
    found = (getattr(each, "raw_message", None) for each in (error, error.__cause__))
    return next((message for message in found if isinstance(message, AIMessage)), None)


def _reasons(message: AIMessage) -> list[str]:
    ended = message.response_metadata
    reasons = [*map(ended.get, _KEYS), (ended.get("incomplete_details") or {}).get("reason")]
    # Gemini's OpenAI endpoint adds its own word, as in "content_filter: RECITATION".
    return [reason.partition(":")[0].lower() for reason in reasons if isinstance(reason, str)]
