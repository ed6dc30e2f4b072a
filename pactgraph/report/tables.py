"""The ledger as tables: edges, agents, money, and how they were counted."""

from collections.abc import Sequence

from pactgraph.base.amounts import money, percent
from pactgraph.base.text import counted
from pactgraph.ledger import Cost, Edge, Ledger, ranked
from pactgraph.report.figures import Bill, pair
from pactgraph.report.markup import Content, Html, arrow, bar, collapsed, html, name, table, tag

_OPEN_ROWS = 12
_SPLITS = {
    "tokenizer": "Each call's input was split between its senders and private input by the model's tokenizer.",
    "length": "Input was split between senders and private input by length, so an edge's tokens are approximate.",
}


def long_table(kind: str, head: Sequence[Content], rows: Sequence[Sequence[Content]], noun: str) -> Html:
    """The first rows, and the others collapsed."""
    if len(rows) <= _OPEN_ROWS + 4:
        return table(kind, head, rows)
    rest = rows[_OPEN_ROWS:]
    return html(
        table(kind, head, rows[:_OPEN_ROWS]), collapsed(counted(len(rest), f"more {noun}"), table(kind, head, rest))
    )


def edges(ledger: Ledger, bill: Bill | None = None) -> Html:
    if not ledger.edges:
        return tag("p.note", "No agent read another, so there are no edges.")
    longest = max(max(edge.read_tokens, edge.whole_tokens) for edge in ledger.edges)

    def row(edge: Edge) -> list[Content]:
        figures = edge.messages, edge.sent_tokens, edge.read_tokens
        spent = (bill.edges[pair(edge)], bill.whole[pair(edge)]) if bill else ()
        return [
            arrow(*pair(edge)),
            name(edge.protocol or "free text"),
            *(f"{figure:,}" for figure in figures),
            percent(edge.read_tokens, ledger.usage.input_tokens),
            f"{edge.whole_tokens:,}",
            *(bill.show(each) for each in spent if bill),
            bar([("read", edge.read_tokens), ("whole", edge.whole_tokens - edge.read_tokens)], longest),
        ]

    head = ["Edge", "Protocol", "Messages", "Sent", "Read", "Of input", "Tokens without compression"]
    head += ["Cost", "Cost without compression"] if bill else []
    note = (
        "Sent counts a message once, and Read every time that it was in the receiver's prompt. Tokens without "
        "compression is what Read would have been had each message been the sender's whole generation, reasoning "
        "included. It is an estimate that holds the generations fixed: under another protocol, agents get other "
        "instructions and write other things."
    )
    priced = (
        " An edge is priced as input to the receiver's model. Servers do not say which tokens were cached, so a "
        "turn's cached input and cache writes are spread over its edges and private input in proportion to their "
        "tokens. Cost without compression uses the same rate."
    )
    rows = [row(edge) for edge in ranked(ledger)]
    return html(
        long_table("edges", [*head, _key(read="read", whole="uncompressed")], rows, "edge"),
        tag("p.note", note, priced if bill else None),
    )


def agents(ledger: Ledger, bill: Bill | None = None) -> Html:
    if not ledger.agents:
        return html()
    longest = max(agent.total_tokens for agent in ledger.agents)
    columns = {"Calls": "calls", "Private": "private_tokens", "Read": "read_tokens", "Cached": "cached_tokens"}
    columns |= {"Cache writes": "cache_write_tokens"} if ledger.usage.cache_write_tokens else {}
    columns |= {"Written": "output_tokens"}
    columns |= {"Reasoning": "reasoning_tokens"} if ledger.usage.reasoning_tokens else {}
    rows: list[list[Content]] = []
    for agent in ledger.agents:
        parts = ("private", agent.private_tokens), ("read", agent.read_tokens), ("written", agent.output_tokens)
        spent = [bill.show(bill.agents[agent.name])] if bill else []
        figures = (f"{getattr(agent, field):,}" for field in columns.values())
        rows.append([name(agent.name), *figures, *spent, bar(parts, longest)])
    head = ["Agent", *columns, *(["Cost"] if bill else []), _key(private="private", read="read", written="written")]
    note = (
        "Private is instructions, documents, the question and tool results. Private and Read add up to the input. "
        "Cached tokens are part of the input, and reasoning is part of what was written."
    )
    return html(long_table("agents", head, rows, "agent"), tag("p.note", note))


def sources(ledger: Ledger, currency: str = "$") -> Html:
    if not ledger.sources:
        return html()
    priced = any(source.cost for source in ledger.sources)
    longest = max(source.tokens for source in ledger.sources)
    rows: list[list[Content]] = [
        [
            [source.kind, ": " if source.name else None, name(source.name) if source.name else None],
            f"{source.tokens:,}",
            f"{source.schema_tokens:,}" if source.kind == "tool" else "",
            percent(source.tokens, ledger.usage.total_tokens),
            *(["unknown" if source.cost is None else money(source.cost, currency)] if priced else []),
            bar([({"edge": "read", "output": "written"}.get(source.kind, "private"), source.tokens)], longest),
        ]
        for source in ledger.sources
    ]
    head = ["Source", "Tokens", "Of them its schema", "Share", *(["Cost"] if priced else []), ""]
    note = (
        "A source is counted in every call that read it. Instructions include the request for the reply's form. A "
        "tool is its schema, its calls and their results. Unattributed is private input whose source was not recorded."
    )
    return html(long_table("sources", head, rows, "source"), tag("p.note", note))


def spending(ledger: Ledger, bill: Bill) -> Html:
    def row(label: Content, spent: Cost) -> list[Content]:
        parts = spent.input, spent.cached, spent.cache_write, spent.output, None
        return [label, *(bill.show(spent, part) for part in parts)]

    def rates(model: str) -> str:
        if unpriced := bill.models[model].unpriced_tokens:
            return f"no price for its {counted(unpriced, 'token')}"
        if (prices := bill.prices.given_for(model)) is None:
            return "at the prices of the time of each call"
        given = ((kind.replace("_", " "), price) for kind, price in vars(prices).items() if price is not None)
        return f"per million: {', '.join(f'{money(price, bill.prices.currency)} {kind}' for kind, price in given)}"

    head = ["Uncached input", "Cached input", "Cache writes", "Output", "Total"]
    by_model = [row([name(model), tag("small", rates(model))], bill.models[model]) for model in ledger.models]
    by_agent = [row(name(agent.name), bill.agents[agent.name]) for agent in ledger.agents if agent.calls]
    return html(
        table("money", ["Model", *head], [*by_model, *([row("All models", bill.total)] if len(by_model) != 1 else [])]),
        long_table("money", ["Agent", *head], by_agent, "agent") if by_agent else None,
        tag("p.note", "Cached input and cache writes without a price of their own are priced as input."),
    )


def counting(ledger: Ledger) -> Html:
    usage = ledger.usage
    if not usage.calls:
        return tag("p.note", "No model was called.")
    if not usage.estimated_calls:
        return tag("p.note", f"Totals are the usage that the model reported. {_SPLITS[ledger.split]}")
    estimated = f"The model reported no usage for {usage.estimated_calls:,} of {counted(usage.calls, 'call')}"
    return tag("p.warning", f"{estimated}, so those tokens are estimates. {_SPLITS[ledger.split]}")


def _key(**labels: str) -> Html:
    return tag("span.key", (tag(f"span.{kind}", label) for kind, label in labels.items()))
