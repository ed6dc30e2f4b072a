"""The team as a graph and as a sender-by-receiver heat map, both weighted by read tokens."""

import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pactgraph.base.amounts import compact
from pactgraph.base.text import counted, printable
from pactgraph.ledger import Edge, Ledger, ranked
from pactgraph.report.figures import pair
from pactgraph.report.markup import Html, html, name, shortened, tag

_MAX_NODES = 32
_STRONG_EDGES = 12
"""In a dense team the costliest edges are drawn in full and labelled, and the others faintly."""
_RADIUS = 15
_LOOP = 46
"""How far a self-edge reaches from the centre of its node."""
_CELL = 8.0
"""The width of a character in a label, which is monospaced so that its size is known without a browser."""
_LABEL_CELLS = 20
_SHADES = 8


@dataclass(frozen=True)
class _Node:
    number: int
    at: complex
    """Points are complex numbers, which add, scale and rotate."""
    side: int
    """-1 in the left column, 1 in the right. The name and the self-edge go on that side."""


def team(ledger: Ledger) -> Html:
    # A nested team as a sender, or a source outside the team, has edges and no usage.
    ends = (end for edge in ledger.edges for end in pair(edge))
    everyone = list(dict.fromkeys([*(agent.name for agent in ledger.agents), *ends]))
    if not everyone:
        return html()
    names = _busiest(everyone, ledger.edges)
    edges = [edge for edge in ranked(ledger) if edge.sender in names and edge.receiver in names]
    caption = "Arrows run from sender to receiver, and are weighted by the tokens read." if edges else ""
    if len(edges) > _STRONG_EDGES + len(names):
        caption += f" The {_STRONG_EDGES} costliest stand out; the heat map has all."
    if len(names) < len(everyone):
        caption += f" These are the {len(names)} busiest of {len(everyone):,} agents; the tables have all."
    graph = tag("figure", tag("div.scroll", _graph(names, edges, ledger)), tag("figcaption", caption))
    legend = tag("figcaption", "Tokens that each receiver (column) read from each sender (row).")
    return tag("div.team", graph, tag("figure", tag("div.scroll", _heat_map(names, edges)), legend) if edges else None)


def _busiest(names: Sequence[str], edges: Sequence[Edge]) -> list[str]:
    traffic: Counter[str] = Counter()
    for edge in edges:
        traffic.update(dict.fromkeys(pair(edge), edge.read_tokens))
    kept = set(sorted(names, key=lambda each: -traffic[each])[:_MAX_NODES])
    return [each for each in names if each in kept]


def _graph(names: Sequence[str], edges: Sequence[Edge], ledger: Ledger) -> Html:
    nodes = _placed(names)
    most = max((edge.read_tokens for edge in edges), default=0)
    dense = len(edges) > _STRONG_EDGES + len(names)
    own = {edge.sender: edge.read_tokens for edge in edges if edge.sender == edge.receiver}
    idle = {agent.name for agent in ledger.agents if not agent.calls}
    notes = {n: f"rereads {compact(own[n])}" if own.get(n) else "no calls" if n in idle else "" for n in names}
    cells = max(max(_cells(_label(each)), len(notes[each])) for each in names)
    reach = (_LOOP if own else _RADIUS) + 14 + cells * _CELL
    taken = [(node.at + node.side * (reach - _RADIUS) / 2, complex(reach + _RADIUS, 36)) for node in nodes.values()]
    arrows, labels = [], []
    for rank, edge in enumerate(edges):
        faint = dense and rank >= _STRONG_EDGES
        weight = max(0, edge.read_tokens) / most if most > 0 else 0.0
        width = 0.5 + 1.5 * weight if faint else 1.25 + (5 if dense else 8) * weight
        kind = "faint" if faint else "unread" if edge.read_tokens <= 0 else "plain" if rank else "costliest"
        curve = _curve(nodes[edge.sender], nodes[edge.receiver], len(names))
        arrows.append(_arrow(edge, curve, width / 2 + 0.4 if edge.sender == edge.receiver else width, kind))
        if not faint and edge.sender != edge.receiver and edge.read_tokens > 0:
            labels.append(_edge_label(compact(edge.read_tokens), curve, taken, kind))
    half_width = math.ceil(max(abs(node.at.real) for node in nodes.values()) + reach)
    half_height = math.ceil(max(abs(node.at.imag) for node in nodes.values()) + (60 if len(names) <= 4 else 32))
    return tag(
        "svg.graph.wide" if half_width > 250 else "svg.graph",
        reversed(arrows),
        (_node(each, node, notes[each], _LOOP if each in own else _RADIUS) for each, node in nodes.items()),
        labels,
        viewBox=f"{-half_width} {-half_height} {2 * half_width} {2 * half_height}",
        width=2 * half_width,
        height=2 * half_height,
        role="img",
        aria_label=f"The team's graph: {counted(len(names), 'agent')} and {counted(len(edges), 'edge')}",
    )


def _placed(names: Sequence[str]) -> dict[str, _Node]:
    """Clockwise round an ellipse. Each node has a row to itself on its side, so names cannot collide."""
    rows = (len(names) + 1) // 2
    pitch, half_width = (170, 150) if rows <= 2 else (max(56, 300 / rows), min(130 + 16 * rows, 300))

    def column(size: int, side: int) -> list[tuple[complex, int]]:
        heights = [(row - (size - 1) / 2) * pitch for row in range(size)]
        return [(complex(side * half_width * math.sqrt(1 - (2 * y / rows / pitch) ** 2), y), side) for y in heights]

    left, right = column(rows, -1), column(len(names) - rows, 1)
    places = [left[0], *right, *reversed(left[1:])]
    return {each: _Node(n, *place) for n, (each, place) in enumerate(zip(names, places, strict=True), 1)}


def _curve(sender: _Node, receiver: _Node, nodes: int) -> list[complex]:
    """A cubic Bézier from rim to rim. It bends to its left, so the two directions of a pair stay apart."""
    start, end = sender.at, receiver.at
    if sender == receiver:
        first, second = (start + complex(sender.side * (_LOOP + 8), lift) for lift in (-32, 32))
    else:
        across = end - start
        bend = _unit(across * -1j) * (14 + abs(across) * (0.14 if nodes == 2 else 0.04))
        if nodes > 6 and sender.side == receiver.side:
            # Within a column both directions swing inwards, clear of the nodes between them.
            bend = bend * 0.6 - sender.side * (24 + 0.16 * abs(across))
        first, second = start + across / 3 + bend, end - across / 3 + bend
    return [start + _unit(first - start) * _RADIUS, first, second, end + _unit(second - end) * (_RADIUS + 2)]


def _arrow(edge: Edge, curve: Sequence[complex], width: float, kind: str) -> Html:
    start, first, second, tip = curve
    back, size = _unit(second - tip), 4 + 1.4 * width
    base = tip + back * size
    head = [tip, base + back * 0.6j * size, base - back * 0.6j * size]
    hint = f"{shortened(edge.sender, 60)} → {shortened(edge.receiver, 60)}: {counted(edge.read_tokens, 'token')} read"
    return tag(
        f"g.edge.{kind}",
        tag("title", hint),
        tag("path", d=f"M{_points([start])}C{_points([first, second, base])}", stroke_width=width, fill="none"),
        tag("polygon", points=_points(head)),
    )


def _edge_label(text: str, curve: Sequence[complex], taken: list[tuple[complex, complex]], kind: str) -> Html:
    """On the first spot along the edge that is clear of the boxes `taken`, each a centre and a size, if one is."""
    width = len(text) * 7.0 + 12
    for t in (0.5, 0.35, 0.65, 0.25, 0.75, 0.17):
        weights = (1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3
        at = sum((weight * point for weight, point in zip(weights, curve, strict=True)), 0j)
        gaps = ((at - centre, (size + complex(width + 4, 22)) / 2) for centre, size in taken)
        if all(abs(gap.real) > needed.real or abs(gap.imag) > needed.imag for gap, needed in gaps):
            taken.append((at, complex(width, 18)))
            box = tag("rect", x=at.real - width / 2, y=at.imag - 9, width=width, height=18, rx=9)
            return tag(f"g.weight.{kind}", box, tag("text", text, x=at.real, y=at.imag + 4, text_anchor="middle"))
    return html()


def _node(full_name: str, node: _Node, note: str, reach: int) -> Html:
    x, y = node.at.real, node.at.imag
    beside, anchor = x + node.side * (reach + 8), "start" if node.side > 0 else "end"
    return tag(
        "g.node",
        tag("title", full_name),
        tag("circle", cx=x, cy=y, r=_RADIUS),
        tag("text.number", str(node.number), x=x, y=y + 4, text_anchor="middle"),
        tag("text.name", _label(full_name), x=beside, y=y + (-3 if note else 4), text_anchor=anchor),
        tag("text.note", note, x=beside, y=y + 14, text_anchor=anchor) if note else None,
    )


def _heat_map(names: Sequence[str], edges: Sequence[Edge]) -> Html:
    tokens = {pair(edge): edge.read_tokens for edge in edges}
    most = max(tokens.values())

    def cell(sender: str, receiver: str) -> Html:
        if (read := tokens.get((sender, receiver))) is None:
            return tag("td")
        shade = math.ceil(_SHADES * read / most) if read > 0 else 0
        return tag(f"td.shade{shade}", compact(read), title=f"{_label(sender)} → {_label(receiver)}: {read:,}")

    # Names head the columns only where they fit. Otherwise the numbers of the rows and the graph do.
    named = sum(max(5, _cells(each)) for each in names) <= 100 and all(_cells(each) <= 10 for each in names)
    head = (tag("th", name(each) if named else str(n), scope="col", title=each) for n, each in enumerate(names, 1))
    rows = (
        tag(
            "tr",
            tag("th", tag("small", str(n)), " ", name(_label(sender)), scope="row", title=sender),
            (cell(sender, receiver) for receiver in names),
        )
        for n, sender in enumerate(names, 1)
    )
    return tag("table.heat", tag("thead", tag("tr", tag("th", "from \\ to"), head)), tag("tbody", rows))


def _label(full_name: str) -> str:
    text = " ".join(printable(full_name).split()) or "(unnamed)"
    return next(cut for limit in range(_LABEL_CELLS, 0, -1) if _cells(cut := shortened(text, limit)) <= _LABEL_CELLS)


def _cells(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def _unit(vector: complex) -> complex:
    return vector / abs(vector)


def _points(points: Sequence[complex]) -> str:
    return " ".join(f"{point.real:.1f},{point.imag:.1f}" for point in points)
