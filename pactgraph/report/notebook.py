"""How a run and a ledger display themselves in a notebook."""

from uuid import uuid4

from pactgraph.base.text import counted
from pactgraph.ledger import Ledger
from pactgraph.report import changes, diagram, overview, tables
from pactgraph.report.figures import RunFigures
from pactgraph.report.markup import Content, collapsed, html, stylesheet, tag
from pactgraph.report.transcript import Transcript
from pactgraph.run import Run

_MAX_TURNS = 200
"""A cell's output is stored in the notebook and redrawn with it."""


def ledger_html(ledger: Ledger) -> str:
    shown = diagram.team(ledger), tables.edges(ledger), tables.agents(ledger), tables.sources(ledger)
    return _output(tag("p", ledger.summary()), shown)


def run_html(run: Run) -> str:
    figures, ledger = RunFigures(run, run.team), run.channel.ledger
    # Ids must differ even between two displays of one run, or links in the second would jump to the first.
    transcript = Transcript(run.channel.turns, f"pactgraph-{uuid4().hex[:8]}")
    more = len(run.channel.turns) - _MAX_TURNS
    rest = tag("p.note", f"{counted(more, 'more turn')}: write_report shows them all.") if more > 0 else None
    task = changes.task(run.channel.task)
    return _output(
        overview.chips(figures),
        overview.outcome(figures),
        overview.totals(figures),
        diagram.team(ledger),
        tables.edges(ledger, figures.bill),
        collapsed("Agents", tables.agents(ledger, figures.bill)) if ledger.agents else None,
        collapsed("Sources", tables.sources(figures.ledger)) if ledger.sources else None,
        collapsed("Task", task) if task else None,
        collapsed(f"Transcript: {counted(figures.turns, 'turn')}", transcript.render(_MAX_TURNS), rest),
        tables.counting(ledger),
    )


def _output(*content: Content) -> str:
    # Notebooks typeset whatever stands between dollar signs, except under these two classes.
    return str(html(tag("style", stylesheet("parts.css")), tag("div.pactgraph.tex2jax_ignore.mathjax_ignore", content)))
