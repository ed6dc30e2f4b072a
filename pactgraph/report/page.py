"""The page for one run, or for several side by side."""

from collections.abc import Sequence

from pactgraph.report import answers, changes, comparison, decisions, diagram, overview, tables
from pactgraph.report.figures import RunFigures
from pactgraph.report.frame import document, with_links
from pactgraph.report.markup import Content, Html, fields, html, joined, name, prose, tag
from pactgraph.report.transcript import Transcript


def page(runs: Sequence[RunFigures]) -> str:
    transcripts = [Transcript(figures.run.channel.turns, f"r{n}") for n, figures in enumerate(runs, 1)]
    body = _one(runs[0], transcripts[0]) if len(runs) == 1 else _several(runs, transcripts)
    return document("report", ", ".join(figures.label for figures in runs), body)


def _one(figures: RunFigures, transcript: Transcript) -> Html:
    return html(
        tag("header.top", tag("small", "pactgraph report"), tag("h1", name(figures.label)), overview.chips(figures)),
        overview.outcome(figures),
        answers.cards([figures], [transcript]),
        _sections(figures, transcript),
    )


def _several(runs: Sequence[RunFigures], transcripts: Sequence[Transcript]) -> Html:
    links = [tag("a", name(run.label), href=f"#{each.prefix}") for run, each in zip(runs, transcripts, strict=True)]
    asked = runs[0].questions if comparison.same_questions(runs) else []
    return html(
        tag("header.top", tag("small", "pactgraph report"), tag("h1", joined(" vs ", links))),
        fields(("Question", prose(asked[-1]))) if asked else None,
        comparison.cautions(runs),
        answers.cards(runs, transcripts),
        comparison.side_by_side(runs, links),
        (
            tag(
                "section.run",
                tag("header.top", tag("h2", name(figures.label)), overview.chips(figures)),
                overview.outcome(figures),
                _sections(figures, transcript),
                id=transcript.prefix,
            )
            for figures, transcript in zip(runs, transcripts, strict=True)
        ),
    )


def _sections(figures: RunFigures, transcript: Transcript) -> Html:
    ledger, bill = figures.ledger, figures.bill
    sections: dict[str, Content] = {
        "Team": [overview.totals(figures), diagram.team(ledger), tables.counting(ledger)],
        "Edges": tables.edges(ledger, bill),
        "Selector": decisions.summary(figures.run.channel),
        "Agents": tables.agents(ledger, bill),
        "Sources": tables.sources(ledger, bill.prices.currency if bill else "$"),
        "Money": tables.spending(ledger, bill) if bill and ledger.usage.calls else None,
        "Task": changes.task(figures.run.channel.task),
        "Transcript": [tag("p", marked) if (marked := transcript.marked()) else None, transcript.render()],
    }
    return with_links(sections, f"{transcript.prefix}-")
