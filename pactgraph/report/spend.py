"""The page for `spend`: the days as a chart, where the money went, the runs behind it, and what would save most."""

import shlex
from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import get_args

from pactgraph.base.amounts import compact, money
from pactgraph.base.files import write_text
from pactgraph.base.text import counted
from pactgraph.ledger import SourceKind, cost_in_words
from pactgraph.report.frame import results_cell, results_document
from pactgraph.report.markup import Content, Html, bar, collapsed, fields, html, name, prose, shortened, table, tag
from pactgraph.report.plot import ticks
from pactgraph.report.sources import check_output
from pactgraph.report.tables import long_table
from pactgraph.spend.spend import HEADINGS, Spend, cautions, cells, headline, sections, worth
from pactgraph.spend.totals import RunSummary, Total

_ROWS = 100
"""The most in a table, so that the page stays small however many runs there are."""
_FOLLOWED = 30
"""How many of the sources lead to their runs."""
_OPEN_RUNS = 8
_SAVINGS = 10
_BARS = 92
_TEXT_CHARS = 400
_KINDS: tuple[SourceKind, ...] = get_args(SourceKind)
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 1000, 260, 84, 12, 230


def write_spend(spend: Spend, path: Path) -> None:
    check_output(path, spend._paths)
    tables, followed = sections(spend), spend.sources[:_FOLLOWED]
    costliest = [run for run, _, _ in spend._totals.whole.runs_behind()]
    runs = {run.number: run for run in (*costliest, *(run for each in followed for run, _, _ in each.runs_behind()))}
    cards = [_run(spend, run) for run in runs.values()]
    rest = cards[_OPEN_RUNS:]
    others = {title: totals for title, totals in tables.items() if title not in ("Day", "Source")}
    content: dict[str, Content] = {
        "By day": [_chart(spend), collapsed("As a table", _table(spend, "Day", spend.days[::-1]))]
        if spend.days
        else None,
        "By source": _table(spend, "Source", spend.sources, linked=len(followed)) if followed else None,
        **{f"By {title.lower()}": _table(spend, title, totals) for title, totals in others.items()},
        "Behind each source": [_behind(spend, n, source) for n, source in enumerate(followed)],
        "The most expensive runs": [
            cards[:_OPEN_RUNS],
            collapsed(counted(len(rest), "more run"), rest) if rest else None,
        ]
        if cards
        else None,
        "Skipped files": _skipped(spend) if spend.skipped else None,
        "What would save most": _savings(spend) if spend.days else None,
    }
    write_text(path, results_document("spend", headline(spend), _cautions(spend), content))


def spend_html(spend: Spend) -> str:
    """For a notebook: without the runs."""
    tables = (_table(spend, title, totals) for title, totals in sections(spend).items() if title in ("Team", "Source"))
    shown = [_chart(spend), tables, tag("h3", "What would save most"), _savings(spend)] if spend.days else None
    return results_cell(headline(spend), _cautions(spend), shown)


def _cautions(spend: Spend) -> Html:
    return html(tag("p.warning", shortened(caution, _TEXT_CHARS)) for caution in cautions(spend))


def _size(spend: Spend, cost: float, tokens: int) -> float:
    """What a bar shows: money, or tokens if any price is unknown."""
    return cost if spend.cost else tokens


def _chart(spend: Spend) -> Html:
    """A bar for each day, or for a few days each if there are many, in a colour for each kind of source."""
    by_day = {date.fromisoformat(day): kinds for day, kinds in spend._totals.kinds_by_day.items()}
    if not by_day:
        return html()
    first, days = min(by_day), (max(by_day) - min(by_day)).days + 1
    step = -(-days // _BARS)
    bars = [dict.fromkeys(_KINDS, 0.0) for _ in range(-(-days // step))]
    for day, kinds in by_day.items():
        for kind, tally in kinds.items():
            bars[(day - first).days // step][kind] += _size(spend, tally.cost, tally.tokens)
    up, slot = ticks(max(sum(sizes.values()) for sizes in bars)), (_WIDTH - _LEFT) / len(bars)

    def y(size: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * size / up[-1]

    def label(size: float) -> str:
        return money(size, spend.currency) if spend.cost else compact(round(size))

    def column(n: int, sizes: dict[SourceKind, float]) -> Html:
        day, middle, width, below = first + timedelta(n * step), _LEFT + (n + 0.5) * slot, min(80.0, slot * 0.8), 0.0
        boxes = []
        for kind, size in ((kind, size) for kind, size in sizes.items() if size):
            place = {"x": middle - width / 2, "y": y(below + size), "width": width, "height": y(0) - y(size)}
            boxes.append(tag(f"rect.of-{kind}", tag("title", f"{day}, {kind}: {label(size)}"), **place))
            below += size
        named = n % -(-len(bars) // 10) == 0
        return tag("g.column", boxes, tag("text", f"{day:%b} {day.day}", x=middle, y=_BOTTOM + 20) if named else None)

    unit = f"{'Cost' if spend.cost else 'Tokens'} for each {'day' if step == 1 else f'{step} days'}"
    drawing = tag(
        "svg.plot.days",
        (tag("line", x1=_LEFT, x2=_WIDTH, y1=y(tick), y2=y(tick)) for tick in up),
        (tag("text.up", label(tick), x=_LEFT - 10, y=y(tick) + 4) for tick in up),
        (column(n, sizes) for n, sizes in enumerate(bars)),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=f"{unit}, by kind of source.",
    )
    key = (tag(f"span.of-{kind}", kind) for kind in _KINDS if any(sizes[kind] for sizes in bars))
    return html(tag("p.note", f"{unit}."), drawing, tag("span.key.kinds", key))


def _table(spend: Spend, title: str, totals: Sequence[Total], linked: int = 0) -> Html:
    longest = max(_size(spend, total.known_cost, total.tokens) for total in totals)
    rows: list[list[Content]] = [
        [
            tag("a", _label(total), href=f"#source-{n}") if n < linked else _label(total),
            *cells(spend, total),
            bar(
                [(f"of-{total.kind}" if total.kind else "share", _size(spend, total.known_cost, total.tokens))], longest
            ),
        ]
        for n, total in enumerate(totals[:_ROWS])
    ]
    notes = [
        "A run counts under each of its tags." if title == "Tag" else "",
        f"There are {len(totals) - _ROWS:,} more, which --json lists." if len(totals) > _ROWS else "",
    ]
    note = tag("p.note", " ".join(notes).strip()) if any(notes) else None
    return html(long_table("spent", [title, *HEADINGS, ""], rows, title.lower()), note)


def _label(total: Total) -> Html:
    own = name(shortened(total.name, _TEXT_CHARS))
    return html(total.kind, [": ", own] if total.name else None) if total.kind else own


def _behind(spend: Spend, n: int, source: Total) -> Html:
    rows: list[list[Content]] = [
        [
            tag("a", f"{run.time:%Y-%m-%d %H:%M}", href=f"#run-{run.number}"),
            name(shortened(run.team, _TEXT_CHARS)),
            name(run.question) if run.question else "",
            f"{tokens:,}",
            cost_in_words(cost, bool(source.unpriced_tokens and run.total.unpriced_tokens), spend.currency),
        ]
        for run, cost, tokens in source.runs_behind()
    ]
    schema = source.counts.get("schema_tokens")
    told = f"The runs that spent most on it, of {source.runs:,}."
    told += f" Its schema took {counted(schema, 'token')} of {source.tokens:,}." if schema else ""
    # The id is inside the collapsed part, so that following a link to it opens that part.
    shown = tag(
        "div",
        tag("p.note", told),
        table("behind", ["Run", "Team", "Question", "Tokens", "Cost"], rows),
        id=f"source-{n}",
    )
    return collapsed([_label(source), f" · {source.show(spend.currency)}"], shown)


def _run(spend: Spend, run: RunSummary) -> Html:
    totals = (Total(key[1], key[0], 1, each.tokens, each.cost, each.unpriced_tokens) for key, each in run.sources)
    largest = (
        tag("div", _label(each), f" · {counted(each.tokens, 'token')} · {each.show(spend.currency)}") for each in totals
    )
    told = fields(
        ("Question", prose(run.question) if run.question else None),
        ("Ended", run.stop.replace("_", " ")),
        ("Sources", html(largest)),
        ("Open it", tag("code", f"pactgraph report {shlex.quote(run.file)} -o run.html")),
    )
    summary = [
        f"{run.time:%Y-%m-%d %H:%M} · ",
        name(shortened(run.team, _TEXT_CHARS)),
        f" · {run.total.show(spend.currency)}",
    ]
    return collapsed([*summary, f" · {counted(run.total.tokens, 'token')}"], tag("div", told, id=f"run-{run.number}"))


def _skipped(spend: Spend) -> Html:
    more = len(spend.skipped) - _ROWS
    causes = (tag("li", shortened(each.cause, _TEXT_CHARS)) for each in spend.skipped[:_ROWS])
    return html(tag("ul", causes), tag("p.note", f"There are {more:,} more, which --json lists.") if more > 0 else None)


def _savings(spend: Spend) -> Html:
    if not spend.savings:
        return tag("p", "These runs show no document, tool, protocol or cache miss that a setting would save on.")
    items = (
        tag(
            "li",
            tag("b", worth(spend, saving)),
            tag("div", name(shortened(saving.team, _TEXT_CHARS)), ": ", shortened(saving.finding, _TEXT_CHARS)),
            tag("div.setting", shortened(saving.setting, _TEXT_CHARS)),
        )
        for saving in spend.savings[:_SAVINGS]
    )
    note = (
        "Each figure is the most that the change would have saved on these runs, and they overlap. Check with an eval."
    )
    return html(tag("ol.savings", items), tag("p.note", note))
