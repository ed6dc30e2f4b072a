"""`pactgraph proxy`: a server that shortens a coding agent's history on its way upstream."""

import argparse
import contextlib
import gc
import logging
import signal
import sys

from pactgraph.cli.options import add_trace_options, chosen_tracing, positive
from pactgraph.cli.replay import add_rule_options, chosen_cache_prices
from pactgraph.errors import InputError, missing_extra

SUMMARY = "shorten a coding agent's history on its way to Chat Completions, Messages or Responses"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--upstream", metavar="URL", required=True, help="the server, such as https://HOST/v1")
    parser.add_argument("--port", metavar="N", type=_port, default=8787, help="0 takes any free one (default: 8787)")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument(
        "--mode",
        choices=("fold", "paper"),
        default="fold",
        help="fold old turns into records (the default), or apply the PACT paper's hook",
    )
    add_rule_options(parser)
    parser.add_argument(
        "--measure-only", action="store_true", help="change nothing, and log what the mode would have saved"
    )
    parser.add_argument("--max-body", metavar="MB", type=positive, default=32, help="the largest request (default: 32)")
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=positive, default=900, help="how long the upstream may be silent (900)"
    )
    parser.add_argument("--json", action="store_true", help="also print each request's figures as a line of JSON")
    add_trace_options(parser, content=False)


def execute(args: argparse.Namespace) -> int:
    try:
        from pactgraph.proxy.app import Proxy
        from pactgraph.proxy.server import listen, server_for, url_of
    except ImportError:
        raise missing_extra("The proxy", "proxy") from None
    from pactgraph.compaction.rewrite import RewriteRule
    from pactgraph.models.prices.table import HostedModel
    from pactgraph.proxy.journal import RequestJournal, log
    from pactgraph.proxy.upstream import Upstream

    upstream = Upstream(args.upstream, args.timeout)
    journal = RequestJournal(
        args.mode, measure_only=args.measure_only, as_json=args.json, prices=chosen_cache_prices(args)
    )
    proxy = Proxy(upstream, RewriteRule(args.mode, args.keep, args.keep_tool), journal, args.max_body * 2**20)
    chosen_tracing(args)
    with listen(args.host, args.port) as listener:
        url = url_of(listener)
        if upstream.address.base.replace("//localhost:", "//127.0.0.1:").startswith(url.removesuffix("v1")):
            raise InputError(f"The upstream {upstream.address.base} is the proxy itself. Name the model's server.")
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
        journal.prices.cache_of(HostedModel("any"))  # loads the table of prices, which no request should wait for
        gc.freeze()  # or every full collection would walk all that was imported, in the middle of a request
        gc.set_threshold(10_000)  # more objects than a request makes, and frees again without a collection
        # uvicorn lets the replies in flight finish, and then raises the signal again.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            mode = f"{args.mode}, measuring only" if args.measure_only else args.mode
            log.info("Listening on %s for %s (mode: %s). Ctrl-C stops it.", url, upstream.address.base, mode)
            server_for(proxy).run([listener])
    if journal.requests or journal.usage.calls:
        log.info(journal.totals())
    return 0


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)
