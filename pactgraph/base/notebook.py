"""The one hook by which a value shows itself in a notebook, without its module depending on report/."""

from pkgutil import resolve_name


def notebook_html(renderer: str, value: object) -> str:
    """`renderer` names a function in report/ as `module:function`. It is loaded when a notebook first asks."""
    return str(resolve_name(f"pactgraph.report.{renderer}")(value))
