"""The options that commands share: the model, prices, and tracing."""

import argparse
import json
import re
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pactgraph.base.json_text import parse_json
from pactgraph.base.secrets import masked_url, secrets_in, secrets_in_flags
from pactgraph.base.text import redacted
from pactgraph.errors import InputError

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

    from pactgraph.models.prices.rates import Prices
    from pactgraph.tracing.setup import Tracing

_SETTINGS = ("base_url", "max_tokens", "temperature", "top_p", "extra_body", "timeout", "vllm_args")


def add_model_options(parser: argparse.ArgumentParser, *, many_servers: bool = False) -> None:
    group = parser.add_argument_group("model")
    group.add_argument(
        "--model",
        metavar="SPEC",
        help="local:HUB_ID_OR_FOLDER, vllm:NAME[@URL], openai:NAME[@URL], or LangChain's PROVIDER:NAME "
        "(default: $PACTGRAPH_MODEL, else granite-3.3-2b-instruct in this process, a 5 GB download)",
    )
    group.add_argument(
        "--base-url",
        metavar="URL",
        action="append" if many_servers else "store",
        help="the server, for a SPEC without @URL" + "; repeatable, to share the work among servers" * many_servers,
    )
    group.add_argument("--max-tokens", metavar="N", type=positive, help="the cap on each reply")
    group.add_argument("--temperature", metavar="T", type=float)
    group.add_argument("--top-p", metavar="P", type=float)
    group.add_argument("--extra-body", metavar="JSON", type=_json_object, help="more fields for each request")
    group.add_argument("--timeout", metavar="SECONDS", type=float, help="how long to wait for a server's reply")
    group.add_argument(
        "--vllm-args", metavar="FLAGS", type=shlex.split, help="more flags for `vllm serve`, as --vllm-args='--flag 2'"
    )


def given_options(args: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def chosen_model(args: argparse.Namespace, spec: str | None = None, **changes: Any) -> "BaseChatModel | None":
    """The model that the options describe, or None if none was given. One role's `spec` takes --model's place."""
    from pactgraph.models import load_model

    spec, settings = spec or args.model, given_options(argparse.Namespace(**vars(args) | changes), _SETTINGS)
    return load_model(spec, **settings) if spec is not None or settings else None


def chosen_servers(args: argparse.Namespace) -> "list[BaseChatModel]":
    """For a command with `many_servers`: the model on each of them. Empty if no option describes one."""
    urls = args.base_url or [None]
    models = [chosen_model(args, base_url=url) for url in urls]
    if len(urls) > len({getattr(model, "base_url", n) for n, model in enumerate(models)}):
        raise InputError("Each --base-url must be another server, and the model's SPEC must have no @URL of its own.")
    return [model for model in models if model is not None]


def add_price_options(parser: argparse.ArgumentParser, *, currency: bool = False) -> None:
    parser.add_argument(
        "--prices",
        metavar="PRICES",
        action="append",
        help="in place of the published prices, per million tokens: "
        "[MODEL:]input=3,output=15[,cached=0.3][,cache_write=3.75], or a JSON file; repeatable",
    )
    if currency:
        parser.add_argument("--currency", metavar="SIGN", default="$", help="what --prices are in (default: $)")


def chosen_prices(args: argparse.Namespace) -> "dict[str, Prices] | None":
    from pactgraph.models.prices.parsing import parse_prices

    return parse_prices(args.prices) if args.prices else None


def add_trace_options(parser: argparse.ArgumentParser, *, content: bool = True) -> None:
    group = parser.add_argument_group("tracing")
    group.add_argument(
        "--trace", metavar="URL", nargs="?", const="", help="export a trace (default: $OTEL_*, else OTLP on localhost)"
    )
    group.add_argument("--trace-format", choices=("otlp", "zipkin"), help="default: OTLP, unless the URL is Zipkin's")
    parser.set_defaults(trace_content=False)
    if content:
        group.add_argument("--trace-content", action="store_true", help="put prompts and messages in the spans")


def chosen_tracing(args: argparse.Namespace) -> "Tracing | None":
    """The export that the options or the environment ask for."""
    from pactgraph.tracing.setup import active, enable_tracing

    if args.trace is None and not (args.trace_format or args.trace_content):
        return active()
    return enable_tracing(args.trace or None, format=args.trace_format, content=args.trace_content or None)


def typed_again(name: str, value: Any) -> str:
    """An option's value as it is typed, for a command that is printed. Each secret in it is masked."""
    if name == "vllm_args":
        return shlex.join(redacted(masked_url(word), *secrets_in_flags(value)) for word in value)
    if name == "extra_body":
        # As JSON spells them, which is with escapes.
        return redacted(json.dumps(value), *(json.dumps(secret)[1:-1] for secret in secrets_in(value)))
    return redacted(masked_url(str(value)))


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def amount(text: str) -> float:
    """Money as people type it, such as 0.5, $0.50 or 0,50. One with a thousands separator could be misread."""
    figure = re.fullmatch(r"(?i)\s*(?:US)?\$?\s*(\d*\.?\d+(?:e-\d+)?|0,\d+|\d+,\d\d?)\s*(?:\$|USD)?\s*", text)
    if not figure or not (number := float(figure[1].replace(",", "."))):
        raise argparse.ArgumentTypeError(f"{text!r} is not an amount of dollars above 0, such as 0.50")
    return number


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = parse_json(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"it is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError('it must be a JSON object, such as {"seed": 1}')
    return value
