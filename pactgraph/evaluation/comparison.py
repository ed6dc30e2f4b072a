"""From rows to each team's figures, and its differences from the first team."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter
from statistics import fmean

from pydantic import Field

from pactgraph.base.record import Record
from pactgraph.evaluation.bootstrap import DIFFERENCE, SHARE, Interval, Totals, Verdict, ratio_interval, verdict
from pactgraph.evaluation.row import Row

Measure = Callable[[Row], float | None]
_score, _tokens, _support = attrgetter("score"), attrgetter("usage.total_tokens"), attrgetter("support")


class Difference(Record):
    """A team less the first, for each item."""

    mean: float
    ci: Interval
    verdict: Verdict

    @classmethod
    def of(cls, gaps: Totals, bounds: Interval | None = DIFFERENCE) -> "Difference":
        interval = gaps.interval(bounds)
        return cls(mean=gaps.mean, ci=interval, verdict=verdict(gaps.sums, interval))


class Comparison(Record):
    """Over the items and seeds that both teams finished."""

    against: str
    n: int
    score: Difference
    tokens: Difference
    tokens_change: float | None
    """As a share of the first team's tokens: -0.4 is 40% fewer."""
    tokens_change_ci: Interval | None
    support: Difference | None
    cost_change: float | None = None
    """As a share of the first team's cost. None if a price is unknown."""
    cost_change_ci: Interval | None = None


class TeamSummary(Record):
    """One team's figures. Means are over finished items, each first averaged over its seeds, and None without any."""

    team: str
    n: int
    """Items that it finished with at least one seed."""
    runs: int
    errors: int
    pending: int
    """Runs that finished, that failed, and that have not been made."""
    score: float | None
    score_ci: Interval | None
    tokens_per_item: float | None
    tokens_ci: Interval | None
    input_tokens_per_item: float | None
    cached_tokens_per_item: float | None
    output_tokens_per_item: float | None
    calls_per_item: float | None
    support: float | None
    cut_off: int
    malformed: int
    estimated_calls: int
    difference: Comparison | None
    cost_per_item: float | None = None
    cost_ci: Interval | None = None
    cost_per_right_answer: float | None = None
    """The cost of all its answers, divided by the sum of their scores. These three are None if a price is unknown."""
    scores: dict[str, float] = Field(default_factory=dict)
    """Each scorer's mean, where there are several."""


Standing = TeamSummary
"""The name under which it was released."""


def summaries(teams: Sequence[str], rows: Sequence[Row], expected: int) -> list[TeamSummary]:
    """`expected` is the number of runs that a team has once the eval is complete."""
    own = {team: [row for row in rows if row.team == team] for team in teams}
    return [_summary(team, own[team], expected, own[teams[0]] if team != teams[0] else ()) for team in teams]


def _summary(team: str, rows: Sequence[Row], expected: int, first: Sequence[Row]) -> TeamSummary:
    done = [row for row in rows if row.finished]
    scores, tokens = _by_item(done, _score), _by_item(done, _tokens)

    costs = _costs(done)

    def mean(measure: Measure) -> float | None:
        return fmean(values) if (values := _by_item(done, measure)) else None

    return TeamSummary(
        team=team,
        n=len(scores),
        runs=len(done),
        errors=len(rows) - len(done),
        pending=expected - len(rows),
        score=mean(_score),
        score_ci=Totals.of(scores).interval(SHARE) if done else None,
        tokens_per_item=mean(_tokens),
        tokens_ci=Totals.of(tokens).interval() if done else None,
        input_tokens_per_item=mean(lambda row: row.usage.input_tokens),
        cached_tokens_per_item=mean(lambda row: row.usage.cached_tokens),
        output_tokens_per_item=mean(lambda row: row.usage.output_tokens),
        calls_per_item=mean(lambda row: row.usage.calls),
        support=mean(_support),
        cut_off=sum(row.cut_off for row in done),
        malformed=sum(row.malformed for row in done),
        estimated_calls=sum(row.usage.estimated_calls for row in done),
        difference=_compared(done, first),
        cost_per_item=fmean(costs) if costs else None,
        cost_ci=Totals.of(costs).interval() if costs else None,
        cost_per_right_answer=sum(costs) / sum(scores) if costs and any(scores) else None,
        scores={name: fmean(_by_item(done, partial(_by_scorer, name))) for name in (done[0].scores if done else ())},
    )


def _compared(done: Sequence[Row], first: Sequence[Row]) -> Comparison | None:
    partners = {(row.item, row.seed): row for row in first if row.finished}
    ours = [row for row in done if (row.item, row.seed) in partners]
    if not ours:
        return None
    theirs = [partners[row.item, row.seed] for row in ours]

    def gaps(measure: Measure) -> Totals:
        return Totals.of(a - b for a, b in zip(_by_item(ours, measure), _by_item(theirs, measure), strict=True))

    spent, base = _by_item(ours, _tokens), _by_item(theirs, _tokens)
    ratio = ratio_interval(tuple(spent), tuple(base)) if all(base) else None
    paid, base_paid = _costs(ours), _costs(theirs)
    paid_ratio = ratio_interval(tuple(paid), tuple(base_paid)) if paid and base_paid and all(base_paid) else None
    return Comparison(
        against=theirs[0].team,
        n=len(spent),
        score=Difference.of(gaps(_score)),
        tokens=Difference.of(gaps(_tokens), bounds=None),
        tokens_change=sum(spent) / sum(base) - 1 if ratio else None,
        tokens_change_ci=(ratio[0] - 1, ratio[1] - 1) if ratio else None,
        support=Difference.of(gaps(_support)) if _by_item(ours, _support) else None,
        cost_change=sum(paid) / sum(base_paid) - 1 if paid_ratio else None,
        cost_change_ci=(paid_ratio[0] - 1, paid_ratio[1] - 1) if paid_ratio else None,
    )


def _costs(rows: Sequence[Row]) -> list[float]:
    """Empty if the price of any is unknown."""
    return [] if any(row.usage.cost is None for row in rows) else _by_item(rows, attrgetter("usage.cost"))


def _by_scorer(name: str, row: Row) -> float | None:
    return row.scores.get(name)


def _by_item(rows: Iterable[Row], measure: Measure) -> list[float]:
    """Seeds of one item are not independent draws, so the item is the unit."""
    values = defaultdict(list)
    for row in rows:
        if (value := measure(row)) is not None:
            values[row.item].append(value)
    return [fmean(each) for each in values.values()]
