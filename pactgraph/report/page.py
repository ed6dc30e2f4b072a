"""The page: one file with no scripts, that may load nothing."""

import base64
import hashlib
from collections.abc import Sequence

from pactgraph.report import answers, changes, comparison, decisions, diagram, overview, tables
from pactgraph.report.figures import Figures
from pactgraph.report.markup import Content, Html, fields, html, joined, name, prose, shortened, stylesheet, tag
from pactgraph.report.transcript import Transcript


def page(runs: Sequence[Figures]) -> str:
    style = stylesheet("parts.css", "page.css")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    head = tag(
        "head",
        Html('<meta charset="utf-8">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        Html('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", shortened(", ".join(figures.label for figures in runs), 80), " · pactgraph report"),
        tag("style", style),
    )
    transcripts = [Transcript(figures.run.channel.turns, f"r{n}") for n, figures in enumerate(runs, 1)]
    body = _one(runs[0], transcripts[0]) if len(runs) == 1 else _several(runs, transcripts)
    return f"<!doctype html>\n{tag('html', head, tag('body', tag('main.pactgraph', body)), lang='en')}\n"


def _one(figures: Figures, transcript: Transcript) -> Html:
    return html(
        tag("header.top", tag("small", "pactgraph report"), tag("h1", name(figures.label)), overview.chips(figures)),
        overview.outcome(figures),
        answers.cards([figures], [transcript]),
        _sections(figures, transcript),
    )


def _several(runs: Sequence[Figures], transcripts: Sequence[Transcript]) -> Html:
    links = [tag("a", name(run.label), href=f"#{each.prefix}") for run, each in zip(runs, transcripts, strict=True)]
    asked = runs[0].questions if comparison.same_questions(runs) else []
    return html(
        tag("header.top", tag("small", "pactgraph report"), tag("h1", joined(" vs ", links))),
        fields([("Question", prose(asked[-1]))]) if asked else None,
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


def _sections(figures: Figures, transcript: Transcript) -> Html:
    ledger, bill = figures.ledger, figures.bill
    sections: dict[str, Content] = {
        "Team": [overview.totals(figures), diagram.team(ledger), tables.counting(ledger)],
        "Edges": tables.edges(ledger, bill),
        "Selector": decisions.summary(figures.run.channel),
        "Agents": tables.agents(ledger, bill),
        "Money": tables.spending(ledger, bill) if bill and ledger.usage.calls else None,
        "Task": changes.task(figures.run.channel.task),
        "Transcript": [tag("p", marked) if (marked := transcript.marked()) else None, transcript.render()],
    }
    shown = {title: f"{transcript.prefix}-{title.lower()}" for title, content in sections.items() if content}
    return html(
        tag("nav", (tag("a", title, href=f"#{anchor}") for title, anchor in shown.items())),
        (tag("section.card", tag("h2", title), sections[title], id=anchor) for title, anchor in shown.items()),
    )
