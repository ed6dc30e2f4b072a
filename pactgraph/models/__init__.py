"""Chat models, and the strings that name them."""

import os
import re
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from pactgraph.errors import InputError

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

DEFAULT_MODEL = "local:ibm-granite/granite-3.3-2b-instruct"
EARLIER_DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
"""Results that were stored with no model named may have been made with it."""

_SPEC = re.compile(r"(?:(?P<kind>[\w-]+):)?(?P<name>.+?)(?:@(?P<url>\w+://.*|[\w.-]+:\d+(?:/.*)?))?")


def load_model(
    spec: "str | BaseChatModel | None" = None,
    *,
    base_url: str | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    extra_body: dict[str, Any] | None = None,
    timeout: float | None = None,
    vllm_args: str | Sequence[str] = (),
    small: bool | None = None,
    **options: Any,
) -> "BaseChatModel":
    """Make a chat model from a string that names it. Nothing is loaded or contacted until the first call.

    Args:
        spec: `local:HUB_ID_OR_FOLDER`, `vllm:NAME[@URL]`, `openai:NAME[@URL]`, or whatever LangChain's
            `init_chat_model` knows. By default $PACTGRAPH_MODEL, or else Granite 3.3 2B in this process. A chat
            model is returned as it is.
        base_url: The server's address, if `spec` has none.
        max_tokens: The most tokens in a reply.
        temperature: The sampling temperature.
        top_p: The share of probability that sampling keeps.
        extra_body: More fields for the body of each request.
        timeout: Seconds that a server may stay silent.
        vllm_args: More flags for `vllm serve`, when pactgraph starts it: a list, or one string.
        small: Whether the model gets the aids for tiny models: terse prompts, forced openings, short fields and a
            shortlist of quotations. By default only SmolLM and SmolLM2 do. With it, a chat model is copied.
        **options: Other settings of that kind of model, such as `api_key` or `max_retries`.

    Raises:
        InputError: `spec` names no known kind of model, or a setting does not apply to it.

    Example:
        >>> model = load_model("openai:Qwen/Qwen3-8B@http://localhost:8000/v1", max_tokens=512)
        >>> model.model_name, model.base_url
        ('Qwen/Qwen3-8B', 'http://localhost:8000/v1')
    """
    # Not at the top, as a report needs the models' prices and should not wait for LangChain.
    from langchain_core.language_models import BaseChatModel

    from pactgraph.models.small import marked

    if isinstance(spec, BaseChatModel):
        return marked(spec, small)
    if spec is None:
        spec = os.environ.get("PACTGRAPH_MODEL") or DEFAULT_MODEL
    if not isinstance(spec, str):
        raise InputError(f"A model is a LangChain BaseChatModel or a string, not a {type(spec).__name__}.")
    match = _SPEC.fullmatch(spec.strip())
    if not match:
        raise _unknown(spec)
    given = {
        "base_url": match["url"] or base_url,
        "max_tokens": max_tokens,
        "temperature": temperature,
        "top_p": top_p,
        "extra_body": extra_body,
        "timeout": timeout,
        "serve_args": _flags(vllm_args) or None,
    }
    settings = {**{name: value for name, value in given.items() if value is not None}, **options}
    try:
        return marked(_build(match["kind"], match["name"], settings), small)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
            raise cause from None
        setting = {"serve_args": "vllm_args"}.get(str(problem["loc"][0]), problem["loc"][0]) if problem["loc"] else "it"
        reason = "does not apply to it" if problem["type"] == "extra_forbidden" else f"is wrong: {problem['msg']}"
        raise InputError(f"Cannot set up the model {match['kind']}:{match['name']}, as {setting} {reason}.") from None


def _build(kind: str | None, name: str, settings: dict[str, Any]) -> "BaseChatModel":
    if kind == "local":
        from pactgraph.models.local import LocalModel

        return LocalModel(model_name=name, **settings)
    if kind == "vllm":
        from pactgraph.models.vllm import VllmModel

        return VllmModel(model_name=name, **settings)
    if kind == "openai":
        from pactgraph.models.server import ServerModel

        return ServerModel(model_name=name, **settings)
    if kind == "deepseek":
        from pactgraph.models.server import DeepSeekModel

        # A setting that only LangChain's own class has, such as `api_base`, asks for that class.
        if settings.keys() <= DeepSeekModel.model_fields.keys():
            return DeepSeekModel(model_name=name, **settings)
    from pactgraph.models.hosted import hosted_model

    spec = f"{kind}:{name}" if kind else name
    if (model := hosted_model(spec, settings)) is None:
        raise _unknown(spec)
    return model


def _unknown(spec: str) -> InputError:
    return InputError(
        f"Unknown model {spec.partition('@')[0]!r}. Write local:HUB_ID_OR_FOLDER, vllm:NAME[@URL] or "
        "openai:NAME[@URL]; or, with langchain and the provider's package installed, PROVIDER:NAME."
    )


def _flags(given: str | Sequence[str]) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(given) if isinstance(given, str) else given)
    except ValueError as error:
        raise InputError(f"vllm_args cannot be split into flags: {error}.") from None
