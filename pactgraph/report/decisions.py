"""What the selector chose, and why."""

from collections import Counter

from pactgraph.base.text import counted
from pactgraph.channel import Channel, Turn
from pactgraph.report.markup import Html, arrow, html, name, shortened, table, tag

_LISTED = 16
_ROWS = 200
_REASON = 300


def summary(channel: Channel) -> Html:
    if not (decisions := channel.decisions):
        return html()
    alike = Counter((each.sender, each.receiver, each.action, each.reason) for each in decisions)
    rows = (
        [arrow(sender, receiver), action, f"{times:,}", shortened(reason, _REASON)]
        for (sender, receiver, action, reason), times in list(alike.items())[:_ROWS]
    )
    saved = len({(each.turn, each.sender) for each in decisions if each.call_saved})
    empty = len({(each.turn, each.sender) for each in decisions if each.empty})
    return html(
        tag(
            "p",
            f"{counted(len(decisions), 'decision')}, made without a model call, saved {counted(saved, 'sender turn')}.",
        ),
        tag("p.warning", f"{counted(empty, 'message')} said nothing and reached no one.") if empty else None,
        table("decisions", ["Edge", "Action", "Times", "Reason"], rows),
        tag("p.note", f"{len(alike) - _ROWS:,} more rows are left out.") if len(alike) > _ROWS else None,
    )


def of_turn(turn: Turn) -> Html:
    lines = (
        tag(
            "div",
            [name(each.sender), " "] if each.sender != turn.sender else None,
            ["→ ", name(each.receiver), ": ", tag("b", each.action), f" ({each.remark})" if each.remark else None],
            [" ", tag("small", shortened(each.reason, _REASON))],
        )
        for each in turn.decisions[:_LISTED]
    )
    more = len(turn.decisions) - _LISTED
    return html(lines, tag("div", f"and {more:,} more") if more > 0 else None)
