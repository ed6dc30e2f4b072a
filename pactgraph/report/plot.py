"""Score against cost, or against tokens where a price is unknown, with each team's intervals."""

import math
from collections.abc import Sequence

from pactgraph.base.amounts import money
from pactgraph.evaluation.comparison import TeamSummary
from pactgraph.report.markup import Html, html, name, tag

_WIDTH, _HEIGHT = 680, 380
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 650, 18, 330
_COLOURS = 6


def in_money(teams: Sequence[TeamSummary]) -> bool:
    return any(team.cost_per_item for team in teams) and all(team.cost_ci for team in teams if team.n)


def plot(teams: Sequence[TeamSummary], metric: str, currency: str = "$") -> Html:
    """Points carry numbers and the key has the names, which would collide where teams are close."""
    shown = [(n, team) for n, team in enumerate(teams) if team.n]
    if not shown:
        return html()
    priced = in_money(teams)
    spent = {n: (t.cost_per_item, t.cost_ci) if priced else (t.tokens_per_item, t.tokens_ci) for n, t in shown}
    unit, across = "Cost" if priced else "Tokens", ticks(max(ends[1] for _, ends in spent.values() if ends))
    up = ticks(max(team.score_ci[1] for _, team in shown if team.score_ci))

    def x(amount: float | None) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (amount or 0) / across[-1]

    def y(score: float | None) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (score or 0) / up[-1]

    def point(n: int, team: TeamSummary) -> Html:
        (left, right), (low, high) = map(x, spent[n][1] or ()), map(y, team.score_ci or ())
        cx, cy = x(spent[n][0]), y(team.score)
        cost = f", {money(team.cost_per_item or 0, currency)}" if priced else ""
        return tag(
            f"g.point.team{n % _COLOURS}",
            tag("title", f"{team.team}: {metric} {team.score:.3f}, {team.tokens_per_item:,.0f} tokens{cost}"),
            tag("path", d=f"M{left:.1f} {cy:.1f}H{right:.1f}M{cx:.1f} {low:.1f}V{high:.1f}"),
            tag("path", d=f"M{cx - 4:.1f} {low:.1f}h8M{cx - 4:.1f} {high:.1f}h8"),
            tag("circle", cx=cx, cy=cy, r=9),
            tag("text", str(n + 1), x=cx, y=cy + 4),
        )

    drawing = tag(
        "svg.plot",
        (tag("line", x1=x(tick), x2=x(tick), y1=_TOP, y2=_BOTTOM) for tick in across),
        (tag("line", x1=_LEFT, x2=_RIGHT, y1=y(tick), y2=y(tick)) for tick in up),
        (
            tag("text", money(tick, currency) if priced else f"{tick:,.10g}", x=x(tick), y=_BOTTOM + 22)
            for tick in across
        ),
        (tag("text.up", f"{tick:.10g}", x=_LEFT - 10, y=y(tick) + 4) for tick in up),
        tag("text.axis", f"{unit} per item", x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6),
        tag("text.axis", metric, transform=f"translate(14 {(_TOP + _BOTTOM) / 2}) rotate(-90)"),
        (point(n, team) for n, team in shown),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=f"{metric} against {unit.lower()} per item. The table has the same figures.",
    )
    key = (tag("li", tag(f"b.team{n % _COLOURS}", str(n + 1)), name(team.team)) for n, team in shown)
    return tag("div.plotted", drawing, tag("ul", key))


def ticks(highest: float) -> list[float]:
    """Round steps from zero, five at most."""
    highest = highest or 1
    unit = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(size * unit for size in (1, 2, 5, 10) if size * unit * 5 >= highest * (1 - 1e-9))
    return [n * step for n in range(math.ceil(highest / step - 1e-9) + 1)]
