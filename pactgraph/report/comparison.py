"""Several runs side by side. Differences are from the first."""

from collections.abc import Callable, Sequence

from pactgraph.base.amounts import change
from pactgraph.report.figures import RunFigures, pair
from pactgraph.report.markup import Content, Html, arrow, html, joined, name, prose, table, tag
from pactgraph.report.overview import STOPS
from pactgraph.report.sources import histories_of, models_of, protocols_of
from pactgraph.report.tables import long_table

_CACHED = "· cached, of either"
"""The one total of which more is not worse, so that its difference has no colour."""
_TOTALS: dict[str, Callable[[RunFigures], int]] = {
    "Total tokens": lambda figures: figures.ledger.usage.total_tokens,
    "Input": lambda figures: figures.ledger.usage.input_tokens,
    "· read over edges": lambda figures: figures.read_tokens,
    "· private": lambda figures: figures.private_tokens,
    _CACHED: lambda figures: figures.ledger.usage.cached_tokens,
    "Written": lambda figures: figures.ledger.usage.output_tokens,
    "Edges without compression (estimate)": lambda figures: figures.whole_tokens,
    "Calls": lambda figures: figures.ledger.usage.calls,
    "Turns": lambda figures: figures.turns,
}


def side_by_side(runs: Sequence[RunFigures], links: Sequence[Html]) -> Html:
    def row(label: str, cell: Callable[[RunFigures], Content]) -> list[Content]:
        return [label, *map(cell, runs)]

    rows = [
        *([] if same_questions(runs) else [row("Question", lambda each: prose("\n".join(each.questions)))]),
        row("Answer", lambda each: prose(each.run.answer or "–")),
        row("Stop", lambda each: STOPS[each.run.stop]),
        row("Protocol", lambda each: name(protocols_of(each.run) or "–")),
        row("History", lambda each: histories_of(each.run) or "–"),
        row("Model", lambda each: name(models_of(each.run) or "–")),
        row("Marked messages", _marked),
        *([label, *_against_first(list(map(total, runs)), label != _CACHED)] for label, total in _TOTALS.items()),
        *([row("Cost", lambda each: _cost(each, runs[0]))] if runs[0].bill else []),
    ]
    return tag(
        "section.card",
        tag("h2", "Side by side"),
        table("compared", ["Run", *links], rows),
        _edges(runs),
        tag("p.note", "Differences are from the first run. Each run is one sample, and says nothing of the spread."),
    )


def same_questions(runs: Sequence[RunFigures]) -> bool:
    return all(figures.questions == runs[0].questions for figures in runs)


def cautions(runs: Sequence[RunFigures]) -> Html:
    """What makes the differences something other than the saving of a protocol."""
    unfinished = [
        name(figures.label) for figures in runs if figures.run.stop in ("budget", "paused", "interrupted", "error")
    ]
    estimated = [name(figures.label) for figures in runs if figures.ledger.usage.estimated_calls]
    teams = {frozenset(agent.name for agent in figures.ledger.agents) for figures in runs}
    found: list[Content] = [
        None if same_questions(runs) else "These runs were asked different questions.",
        "These runs have different agents, so more than the protocol differs." if len(teams) > 1 else None,
        "These runs used different models." if len({frozenset(each.ledger.models) for each in runs}) > 1 else None,
        ["Stopped early, and so not the cost of an answer: ", joined(", ", unfinished), "."] if unfinished else None,
        ["Some usage is estimated in ", joined(", ", estimated), "."] if estimated else None,
    ]
    return tag("p.warning", joined(" ", filter(None, found))) if any(found) else html()


def _edges(runs: Sequence[RunFigures]) -> Html:
    tokens = [{pair(edge): edge.read_tokens for edge in figures.edges} for figures in runs]
    pairs = list(dict.fromkeys(key for each in tokens for key in each))
    pairs.sort(key=lambda key: -max(each.get(key, 0) for each in tokens))
    rows = [[arrow(*key), *_against_first([each.get(key) for each in tokens])] for key in pairs]
    head = ["Tokens read, by edge", *(name(figures.label) for figures in runs)]
    return long_table("compared", head, rows, "edge") if rows else html()


def _against_first(values: Sequence[int | None], coloured: bool = True) -> list[Content]:
    base = values[0]
    return [
        "–"
        if value is None
        else [f"{value:,}", _difference(value, base, coloured) if n and base is not None and (value or base) else None]
        for n, value in enumerate(values)
    ]


def _difference(value: float, base: float, coloured: bool = True) -> Html:
    kind = "" if value == base or not coloured else "more" if value > base else "less"
    return html(" ", tag(f"small.{kind}", change(value, base)))


def _cost(figures: RunFigures, first: RunFigures) -> Html:
    if not (figures.bill and first.bill):
        return html()
    total, base = figures.bill.total.total, first.bill.total.total
    difference = None if figures is first or total is None or base is None else _difference(total, base)
    return html(figures.bill.show(figures.bill.total), difference)


def _marked(figures: RunFigures) -> str:
    return ", ".join(f"{n:,} {mark.replace('_', ' ')}" for mark, n in figures.marked.items() if n) or "none"
