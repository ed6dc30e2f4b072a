"""The three questions that a team's owner asks, answered at the top of the page."""

from collections.abc import Sequence

from pactgraph.base.amounts import change, money, percent
from pactgraph.base.text import counted
from pactgraph.ledger import Charge, Cost, Edge
from pactgraph.report.figures import RunFigures, pair
from pactgraph.report.markup import Content, Html, arrow, html, name, tag
from pactgraph.report.transcript import Transcript, sources


def cards(runs: Sequence[RunFigures], transcripts: Sequence[Transcript]) -> Html:
    def each(answers: Sequence[Html]) -> Html:
        if len(runs) == 1:
            return answers[0]
        return html(
            tag("div.each", tag("span.chip", name(figures.label)), answer)
            for figures, answer in zip(runs, answers, strict=True)
        )

    savings = [_estimated(runs[0])] if len(runs) == 1 else [_measured(figures, runs[0]) for figures in runs]
    return tag(
        "div.answers",
        _card("Which edge costs the most?", each([_costliest(figures) for figures in runs])),
        _card("What did that agent receive?", each(list(map(_received, runs, transcripts)))),
        _card("What would another protocol save?", each(savings)),
    )


def _card(question: str, answer: Html) -> Html:
    return tag("section.card", tag("h2", question), answer)


def _answer(headline: Content, *sentences: Content) -> Html:
    return html(tag("p.headline", headline), tag("p", *sentences))


def _costliest(figures: RunFigures) -> Html:
    edge, bill = figures.costliest, figures.bill
    if edge is None:
        return _answer("None", "No agent's prompt held another's message.")
    ties = sum((other.read_tokens, other.cost) == (edge.read_tokens, edge.cost) for other in figures.edges) - 1
    sentences: list[Content] = [
        tag("b", counted(edge.read_tokens, "token")),
        f" read ({bill.show(bill.edges[pair(edge)])})" if bill else " read",
        f", {percent(edge.read_tokens, figures.ledger.usage.input_tokens)} of all input.",
        f" Sent: {counted(edge.sent_tokens, 'token')} in {counted(edge.messages, 'message')}."
        if edge.messages
        else None,
        f" It ties with {counted(ties, 'other')}." if ties else None,
    ]
    if bill and bill.unpriced:
        priciest = max(figures.edges, key=lambda other: bill.edges[pair(other)].priced)
        spent, own = bill.edges[pair(priciest)], bill.edges[pair(edge)]
        if spent.priced > own.priced * (1 + 1e-9):
            sentences += [" Of the priced edges it is ", tag("b", arrow(*pair(priciest))), f", at {bill.show(spent)}."]
    return _answer(arrow(*pair(edge)), sentences)


def _received(figures: RunFigures, transcript: Transcript) -> Html:
    edge = figures.costliest
    if edge is None:
        return _answer("Private input only" if figures.private_tokens else "Nothing", "No edge was read.")
    n, charge = _heaviest(transcript, edge)
    turn = transcript.turns[n]
    return html(
        _answer(
            [name(edge.receiver), f": {counted(charge.usage.input_tokens, 'token')}"],
            ["In ", transcript.link(n, f"turn {turn.number}"), ", where it read most over that edge: "],
            [sources(charge, named=4), "."],
        ),
        # Inside a nested team, the outer turn's messages are not this agent's prompt.
        tag("p.contents", contents) if turn.sender == edge.receiver and (contents := transcript.contents(n)) else None,
    )


def _heaviest(transcript: Transcript, edge: Edge) -> tuple[int, Charge]:
    readings = (
        (read.tokens, n, charge)
        for n, turn in enumerate(transcript.turns)
        for charge in turn.charges
        if charge.agent == edge.receiver
        for read in charge.reads
        if read.sender == edge.sender
    )
    return max(readings, key=lambda reading: reading[:2])[1:]


def _estimated(figures: RunFigures) -> Html:
    read, whole, bill = figures.read_tokens, figures.whole_tokens, figures.bill
    if read <= 0:
        return _answer("Nothing", "A protocol changes what crosses an edge, and no edge was read.")
    share = percent(read, figures.ledger.usage.input_tokens)
    measure = tag("p.contents", "To measure it, run another protocol and report both runs.")
    if whole <= read:
        ceiling = f"The edges' {counted(read, 'token')} are all that shorter messages could remove from these turns."
        return html(_answer(f"At most {share} of the input", ceiling), measure)
    extra = ""
    if bill and not bill.unpriced:
        more = sum(bill.whole.values(), Cost()).priced - sum(bill.edges.values(), Cost()).priced
        extra = f" ({money(more, bill.prices.currency)} more)"
    estimate = (
        f"Carrying whole generations, the edges would cost {counted(whole, 'token')} instead of {read:,}{extra}. "
        f"That is an estimate, with the generations and instructions held fixed. Shorter messages could save at most "
        f"{share} of the input."
    )
    return html(_answer(f"Without compression: +{counted(whole - read, 'token')}", estimate), measure)


def _measured(figures: RunFigures, first: RunFigures) -> Html:
    total, base = figures.ledger.usage.total_tokens, first.ledger.usage.total_tokens
    bill, base_bill = figures.bill, first.bill
    spent = f", {bill.show(bill.total)}" if bill else ""
    edges = f"{figures.read_tokens:,} of them read over edges"
    if figures is first:
        return _answer(counted(total, "token"), f"The baseline: {edges}{spent}.")
    if bill and base_bill and bill.total.total is not None and base_bill.total.total is not None:
        spent += f" ({change(bill.total.total, base_bill.total.total)})"
    headline = f"{abs(total - base):,} {'more' if total > base else 'fewer'} ({change(total, base)})"
    return _answer(headline if total != base else "The same", f"{counted(total, 'token')}, {edges}{spent}.")
