"""Score against tokens, with each team's intervals."""

import math
from collections.abc import Sequence

from pactgraph.evaluation.comparison import TeamSummary
from pactgraph.report.markup import Html, html, name, tag

_WIDTH, _HEIGHT = 680, 380
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 650, 18, 330
_COLOURS = 6


def plot(teams: Sequence[TeamSummary], metric: str) -> Html:
    """Points carry numbers and the key has the names, which would collide where teams are close."""
    shown = [(n, team) for n, team in enumerate(teams) if team.n]
    if not shown:
        return html()
    across = _ticks(max(team.tokens_ci[1] for _, team in shown if team.tokens_ci))
    up = _ticks(max(team.score_ci[1] for _, team in shown if team.score_ci))

    def x(tokens: float | None) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (tokens or 0) / across[-1]

    def y(score: float | None) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (score or 0) / up[-1]

    def point(n: int, team: TeamSummary) -> Html:
        (left, right), (low, high) = map(x, team.tokens_ci or ()), map(y, team.score_ci or ())
        cx, cy = x(team.tokens_per_item), y(team.score)
        return tag(
            f"g.point.team{n % _COLOURS}",
            tag("title", f"{team.team}: {metric} {team.score:.3f}, {team.tokens_per_item:,.0f} tokens"),
            tag("path", d=f"M{left:.1f} {cy:.1f}H{right:.1f}M{cx:.1f} {low:.1f}V{high:.1f}"),
            tag("path", d=f"M{cx - 4:.1f} {low:.1f}h8M{cx - 4:.1f} {high:.1f}h8"),
            tag("circle", cx=cx, cy=cy, r=9),
            tag("text", str(n + 1), x=cx, y=cy + 4),
        )

    drawing = tag(
        "svg.plot",
        (tag("line", x1=x(tick), x2=x(tick), y1=_TOP, y2=_BOTTOM) for tick in across),
        (tag("line", x1=_LEFT, x2=_RIGHT, y1=y(tick), y2=y(tick)) for tick in up),
        (tag("text", f"{tick:,.10g}", x=x(tick), y=_BOTTOM + 22) for tick in across),
        (tag("text.up", f"{tick:.10g}", x=_LEFT - 10, y=y(tick) + 4) for tick in up),
        tag("text.axis", "Tokens per item", x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6),
        tag("text.axis", metric, transform=f"translate(14 {(_TOP + _BOTTOM) / 2}) rotate(-90)"),
        (point(n, team) for n, team in shown),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=f"{metric} against tokens per item. The table has the same figures.",
    )
    key = (tag("li", tag(f"b.team{n % _COLOURS}", str(n + 1)), name(team.team)) for n, team in shown)
    return tag("div.plotted", drawing, tag("ul", key))


def _ticks(highest: float) -> list[float]:
    """Round steps from zero, five at most."""
    highest = highest or 1
    unit = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(size * unit for size in (1, 2, 5, 10) if size * unit * 5 >= highest * (1 - 1e-9))
    return [n * step for n in range(math.ceil(highest / step - 1e-9) + 1)]
