"""What a run was asked, how it ended, and its totals."""

from pactgraph.channel import how_much_was_read
from pactgraph.report.figures import RunFigures
from pactgraph.report.markup import Html, fields, html, joined, name, prose, tag
from pactgraph.report.sources import histories_of, models_of, protocols_of

STOPS = {
    "answered": "Answered",
    "turn_limit": "Stopped at the turn limit",
    "budget": "Stopped at its budget",
    "not_found": "Not found in the documents",
    "paused": "Paused for a reply",
    "interrupted": "Interrupted",
    "error": "Failed",
}


def chips(figures: RunFigures) -> Html:
    run = figures.run
    settings = {"protocol": protocols_of(run), "history": histories_of(run), "model": models_of(run)}
    return tag(
        "div.chips",
        tag("span.chip.done" if run.stop == "answered" else "span.mark", STOPS[run.stop]),
        (tag("span.chip", f"{label} ", tag("b", name(value))) for label, value in settings.items() if value),
    )


def outcome(figures: RunFigures) -> Html:
    run, questions = figures.run, figures.questions
    earlier = tag("small", f"The last of {len(questions):,} questions. The figures cover them all.")
    failed = (tag("div.error", name(each.agent), ": ", prose(each.error)) for each in run.channel.failures)
    skipped = (tag("div", name(each.file), ": ", prose(each.cause)) for each in run.channel.skipped)
    unpriced = figures.bill.unpriced if figures.bill else []
    return html(
        fields(
            ("Question", html(prose(questions[-1]), earlier if len(questions) > 1 else None) if questions else ""),
            ("Answer", tag("div.answer", prose(run.answer)) if run.answer else tag("small", "none")),
            ("Reading", how_much_was_read(run.channel)),
            ("Error", tag("div.error", prose(run.error)) if run.error else ""),
            ("Failed turns", html(failed)),
            ("Skipped files", html(skipped)),
        ),
        tag("p.warning", "No price is known for ", joined(", ", map(name, unpriced)), ".") if unpriced else None,
    )


def totals(figures: RunFigures) -> Html:
    usage, bill = figures.ledger.usage, figures.bill
    counts = {
        "tokens in all, with estimates" if usage.estimated_calls else "tokens in all": usage.total_tokens,
        "read over edges": figures.read_tokens,
        "private input": figures.private_tokens,
        "written": usage.output_tokens,
        "of the input cached": usage.cached_tokens,
        "model call" + "s" * (usage.calls != 1): usage.calls,
    }
    shown = {label: f"{number:,}" for label, number in counts.items()}
    shown |= {"cost": bill.show(bill.total) if bill else "unknown"}
    return tag("div.totals", (tag("div", tag("b", figure), tag("small", label)) for label, figure in shown.items()))
