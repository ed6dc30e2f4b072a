"""Build HTML and SVG so that text is escaped unless this module made it."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from pactgraph.base.text import printable, well_formed

_LONG_CHARS = 1500
_LONG_LINES = 20
_NAME_CHARS = 60


class Html(str):
    """Markup. Any string operation on it gives a plain `str`, which is escaped again: a slip shows, and is safe."""

    __slots__ = ()


Content = str | Iterable["Content"] | None


def html(*content: Content) -> Html:
    return Html("".join(map(_rendered, content)))


def tag(element: str, /, *content: Content, **attributes: str | float | None) -> Html:
    """`element` may carry classes, as `td.number`. In an attribute's name, `_` stands for `-`."""
    element, *classes = element.split(".")
    given = {"class": " ".join(filter(None, classes)) or None, **attributes}
    written = "".join(
        f' {key.replace("_", "-")}="{_value(value)}"' for key, value in given.items() if value is not None
    )
    return Html(f"<{element}{written}>{html(*content)}</{element}>")


def joined(separator: str, items: Iterable[Content]) -> Html:
    return Html(html(separator).join(map(_rendered, items)))


def shortened(text: str, limit: int) -> str:
    """Cut in the middle: names in a family tend to differ at their ends."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[len(text) - (limit - 1) // 2 :]}"


def name(text: str) -> Html:
    """A name within a sentence, isolated so that a right-to-left one cannot reorder its neighbours."""
    if text.isascii() and 0 < len(text) <= _NAME_CHARS:
        return html(text)
    return tag("bdi", shortened(text, _NAME_CHARS) or "(unnamed)", title=text if len(text) > _NAME_CHARS else None)


def arrow(sender: str, receiver: str) -> Html:
    return html(name(sender), " → ", name(receiver))


def prose(text: str) -> Html:
    """A user's or a model's text, whole. A long one scrolls in its own box."""
    long = len(text) > _LONG_CHARS or text.count("\n") > _LONG_LINES
    return tag("div.text.long", text, dir="auto", tabindex=0) if long else tag("div.text", text, dir="auto")


def fields(*rows: tuple[str, Content]) -> Html:
    return tag("dl", ([tag("dt", label), tag("dd", value)] for label, value in rows if value))


def table(kind: str, head: Sequence[Content], rows: Iterable[Sequence[Content]]) -> Html:
    """The first cell of each row is its heading."""
    top = tag("thead", tag("tr", (tag("th", cell, scope="col") for cell in head)))
    body = (tag("tr", tag("th", first, scope="row"), (tag("td", cell) for cell in rest)) for first, *rest in rows)
    return tag("div.scroll", tag(f"table.{kind}", top, tag("tbody", body)))


def collapsed(summary: Content, *content: Content) -> Html:
    return tag("details", tag("summary", summary), *content)


def bar(parts: Iterable[tuple[str, float]], full: float) -> Html:
    """Lengths, end to end, as shares of `full`. It is SVG because the page's policy forbids `style` attributes."""
    boxes, left = [], 0.0
    for kind, size in parts:
        width = 100 * max(0, size) / full if full > 0 else 0.0
        boxes.append(tag(f"rect.{kind}", x=f"{left:.1f}%", width=f"{width:.1f}%", height=10))
        left += width
    return tag("svg.bar", boxes, width=140, height=10, aria_hidden="true")


def stylesheet(*names: str) -> Html:
    return Html("".join(files("pactgraph.report").joinpath(each).read_text(encoding="utf-8") for each in names))


def _rendered(content: Content) -> str:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return escape(printable(well_formed(content)))
    return "".join(map(_rendered, content or ()))


def _value(value: str | float) -> str:
    return f"{value:.5g}" if isinstance(value, float) else escape(printable(well_formed(str(value))))
