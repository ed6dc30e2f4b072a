"""What every page has around its content: one file with no scripts, that may load nothing."""

import base64
import hashlib
from collections.abc import Mapping

from pactgraph.report.markup import Content, Html, html, shortened, stylesheet, tag


def document(command: str, title: str, body: Content, *styles: str) -> str:
    style = stylesheet("parts.css", "page.css", *styles)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    head = tag(
        "head",
        Html('<meta charset="utf-8">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        Html('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", shortened(title, 80), f" · pactgraph {command}"),
        tag("style", style),
    )
    return f"<!doctype html>\n{tag('html', head, tag('body', tag('main.pactgraph', body)), lang='en')}\n"


def with_links(sections: Mapping[str, Content], prefix: str = "") -> Html:
    """Each section that has content as a card, under a row of links to them."""
    shown = {title: prefix + title.lower().replace(" ", "-") for title, content in sections.items() if content}
    return html(
        tag("nav", (tag("a", title, href=f"#{anchor}") for title, anchor in shown.items())),
        (tag("section.card", tag("h2", title), sections[title], id=anchor) for title, anchor in shown.items()),
    )


def results_document(command: str, title: str, cautions: Html, sections: Mapping[str, Content]) -> str:
    """The page of an eval or a diagnosis."""
    header = tag("header.top", tag("small", f"pactgraph {command}"), tag("h1", title))
    return document(command, title, [header, cautions, with_links(sections)], "results.css")


def results_cell(title: str, *content: Content) -> str:
    """An eval or a diagnosis in a notebook."""
    return str(tag("div.pactgraph", tag("style", stylesheet("parts.css", "results.css")), tag("h3", title), content))
