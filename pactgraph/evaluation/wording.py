"""Teams' figures as a table and as sentences. The terminal and the page both show these."""

from collections.abc import Iterator, Sequence

from pactgraph.base.amounts import money
from pactgraph.base.text import counted
from pactgraph.evaluation.bootstrap import Interval
from pactgraph.evaluation.comparison import Comparison, Difference, TeamSummary
from pactgraph.evaluation.row import Row
from pactgraph.ledger import Usage


def cells(teams: Sequence[TeamSummary], metric: str, currency: str = "$") -> list[list[str]]:
    """The heading, then a row for each team."""
    others = list(dict.fromkeys(name for team in teams for name in team.scores))[1:]
    costs = {
        "Cost": [_amount(team.cost_per_item, currency, "unknown" if team.n else "–") for team in teams],
        "Per right answer": [_amount(team.cost_per_right_answer, currency, "–") for team in teams],
    }
    columns = {
        "Team": [team.team for team in teams],
        "n": [f"{team.n:,}" for team in teams],
        "Errors": [f"{team.errors:,}" for team in teams],
        f"{metric} (95%)": [figure(team.score, ".3f") + interval(team.score_ci, ".3f") for team in teams],
        **{name: [figure(team.scores.get(name), ".3f") for team in teams] for name in others},
        **(costs if any(team.cost_per_item is not None for team in teams) else {}),
        "Tokens": [figure(team.tokens_per_item, ",.0f") for team in teams],
        "Input": [figure(team.input_tokens_per_item, ",.0f") for team in teams],
        "Cached": [figure(team.cached_tokens_per_item, ",.0f") for team in teams],
        "Output": [figure(team.output_tokens_per_item, ",.0f") for team in teams],
        "Calls": [figure(team.calls_per_item, ".1f") for team in teams],
        "Cut off": [f"{team.cut_off:,}" for team in teams],
        "Malformed": [f"{team.malformed:,}" for team in teams],
    }
    if any(team.support is not None for team in teams):
        columns["Support"] = [figure(team.support, ".0%") for team in teams]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def differences(teams: Sequence[TeamSummary], metric: str) -> Iterator[tuple[str, list[str]]]:
    """For each team after the first, a heading and a line for each measure."""
    for team in teams[1:]:
        heading, found = f"{team.team} against {teams[0].team}", team.difference
        if found is None:
            yield heading, ["No item was finished by both."]
            continue
        lines = [_difference(metric, found.score, "+.3f"), _tokens(found)]
        if found.cost_change is not None:
            lines.append(f"Cost {found.cost_change:+.1%}{interval(found.cost_change_ci, '+.1%')}.")
        support = [_difference("Support", found.support, "+.0%")] if found.support else []
        yield f"{heading}, on {counted(found.n, 'item')}", [*lines, *support]


def money_notes(teams: Sequence[TeamSummary], judge: Usage, currency: str) -> Iterator[str]:
    if any(team.n and team.cost_per_item is None for team in teams):
        yield "The cost is unknown where a model has no published price. Give one with --prices."
    if judge.calls:
        took = f"{counted(judge.total_tokens, 'token')} in {counted(judge.calls, 'call')}"
        yield f"The judge took {took}, which are in no team's figures. Its cost: {judge.spent.show(currency)}."


def _amount(amount: float | None, currency: str, otherwise: str) -> str:
    return otherwise if amount is None else money(amount, currency)


def cautions(teams: Sequence[TeamSummary], rows: Sequence[Row]) -> Iterator[str]:
    for team in teams:
        if failed := next((row for row in rows if row.team == team.team and not row.finished), None):
            yield (
                f"{team.team}: {counted(team.errors, 'run')} failed, not scored. Running the eval again retries. "
                f"Item {failed.item}: {failed.error}"
            )
        if team.pending:
            yield f"{team.team}: {counted(team.pending, 'run')} not yet made."
        if team.estimated_calls:
            yield f"{team.team}: tokens are estimates for {counted(team.estimated_calls, 'call')} that had no usage."


def _tokens(found: Comparison) -> str:
    change = f", or {found.tokens_change:+.1%}{interval(found.tokens_change_ci, '+.1%')}" if found.tokens_change else ""
    return _difference("Tokens", found.tokens, "+,.0f", change)


def _difference(what: str, found: Difference, form: str, more: str = "") -> str:
    return f"{what} {found.mean:{form}}{interval(found.ci, form)}{more}: {found.verdict}."


def figure(value: float | None, form: str) -> str:
    return "–" if value is None else format(value, form)


def interval(ends: Interval | None, form: str) -> str:
    return f" ({ends[0]:{form}} to {ends[1]:{form}})" if ends else ""
