"""The page for an eval: score against cost, the table, and each item's transcripts."""

import os
from collections import defaultdict
from pathlib import Path

from pactgraph.base.files import write_text
from pactgraph.evaluation import wording
from pactgraph.evaluation.folder import INDEX, SUMMARY
from pactgraph.evaluation.results import Results
from pactgraph.evaluation.row import Row
from pactgraph.report.frame import results_cell, results_document
from pactgraph.report.markup import Content, Html, collapsed, fields, html, name, prose, shortened, table, tag
from pactgraph.report.plot import in_money, plot
from pactgraph.report.sources import check_output
from pactgraph.report.transcript import Transcript
from pactgraph.run import Run

TRANSCRIPTS = 500
"""The most that a page holds. A whole benchmark's would be more than a browser can open."""


def as_results(source: object) -> Results | None:
    if isinstance(source, str | os.PathLike):
        folder = Path(source).parent if Path(source).name == INDEX else Path(source)
        # A saved run may be called results.json too, but has no folder of runs beside it.
        return Results.load(folder) if (folder / INDEX).is_file() and (folder / "runs").is_dir() else None
    return source if isinstance(source, Results) else None


def write_eval(results: Results, path: Path) -> None:
    check_output(path, [results.folder / INDEX, results.folder / SUMMARY])
    write_text(path, results_document("eval", results.title, _cautions(results), _sections(results)))


def results_html(results: Results) -> str:
    """For a notebook: the plot and the figures, without the items."""
    paper = results.paper and [tag("h3", results.paper.heading), _paper(results)]
    return results_cell(
        results.title,
        plot(results.teams, results.metric, results.currency),
        _figures(results),
        _cautions(results),
        paper,
    )


def _sections(results: Results) -> dict[str, Content]:
    # Failures first: they are what a reader most needs to open.
    held = sorted(range(len(results.rows)), key=lambda n: results.rows[n].finished)[:TRANSCRIPTS]
    runs = {n: Run.load(results.path(results.rows[n])) for n in sorted(held)}
    drawn = plot(results.teams, results.metric, results.currency)
    note = tag("p.note", "Up and to the left is better. The bars are 95% intervals.")
    return {
        f"Score against {'cost' if in_money(results.teams) else 'tokens'}": [drawn, note] if drawn else None,
        "Teams": _figures(results),
        "Paper": results.paper and [tag("p.note", f"{results.paper.heading}."), _paper(results)],
        "Items": _items(results, runs),
        "Transcripts": [_transcript(results, n, run) for n, run in runs.items()],
    }


def _cautions(results: Results) -> Html:
    return html(tag("p.warning", caution) for caution in wording.cautions(results.teams, results.rows))


def _figures(results: Results) -> Html:
    head, *rows = wording.cells(results.teams, results.metric, results.currency)
    support = " Support is the share of gold sentences that reached the answering agent." if "Support" in head else ""
    differences = (
        tag("div", tag("h3", heading), (tag("div", line) for line in lines))
        for heading, lines in wording.differences(results.teams, results.metric)
    )
    return html(
        table("standings", head, ([name(team), *rest] for team, *rest in rows)),
        tag("p.note", f"Tokens, calls and cost are per item. Cached tokens are part of the input.{support}"),
        (tag("p.note", each) for each in wording.money_notes(results.teams, results.judge_usage, results.currency)),
        tag("div.differences", differences),
    )


def _paper(results: Results) -> Html:
    assert results.paper
    cells = results.paper.cells(results.teams)
    return html(
        table("standings", cells[0], ([name(team), *rest] for team, *rest in cells[1:])) if cells else None,
        tag("h3", "Where this eval departs from the paper"),
        tag("ul", (tag("li", departure) for departure in results.paper.departures)),
    )


def _items(results: Results, runs: dict[int, Run]) -> Html:
    teams = [team.team for team in results.teams]
    cells: dict[str, dict[str, list[Html]]] = defaultdict(lambda: defaultdict(list))
    for n, row in enumerate(results.rows):
        file = results.path(row).relative_to(results.folder).as_posix()
        outcome = tag("a", _outcome(row), href=f"#r{n}") if n in runs else html(_outcome(row), tag("small", file))
        cells[row.item][row.team].append(tag("div", outcome, " ", name(row.answer) if row.answer else None))
    gold = {row.item: row.gold for row in results.rows}
    asked = {results.rows[n].item: run.channel.question.partition("\n")[0] for n, run in runs.items()}
    rows: list[list[Content]] = [
        [[shortened(asked.get(item, ""), 200), tag("small", name(item))], name(gold[item]), *map(own.get, teams)]
        for item, own in cells.items()
    ]
    more = f" The page holds {len(runs):,}. For another, run `pactgraph report` on the file named under its score."
    note = f"Each score leads to its transcript.{more if len(runs) < len(results.rows) else ''}"
    return html(tag("p.note", note), table("items", ["Question", "Gold", *map(name, teams)], rows)) if rows else html()


def _transcript(results: Results, n: int, run: Run) -> Html:
    row = results.rows[n]
    told = fields(
        ("Gold", prose(row.gold)),
        ("Answer", prose(row.answer) if row.answer else None),
        ("Judge", prose(row.reason) if row.reason else None),
        ("Error", tag("div.error", row.error) if row.error else None),
        ("Tokens", run.channel.ledger.summary()),
        ("File", results.path(row).relative_to(results.folder).as_posix()),
    )
    # The id is inside the collapsed part, so that following a link to it opens that part.
    content = tag("div", told, Transcript(run.channel.turns, f"r{n}").render(), id=f"r{n}")
    return collapsed([name(row.item), " · ", name(row.team), f" · seed {row.seed} · {_outcome(row)}"], content)


def _outcome(row: Row) -> str:
    return "failed" if row.score is None else f"{row.score:.2f}"
