"""Counts, shares and money in words."""

import math


def compact(number: int) -> str:
    """At most five characters, for a cell or a label."""
    if number < 1000:
        return str(number)
    for size, suffix in ((1e3, "k"), (1e6, "M"), (1e9, "G")):
        if number / size < 999.5:
            return f"{number / size:.{int(number / size < 99.95)}f}{suffix}"
    return f"{number:.0e}"


def percent(part: float, whole: float) -> str:
    if whole <= 0:
        return "–"
    share = 100 * part / whole
    return "<0.1%" if 0 < share < 0.1 else f"{share:.{int(0 < share < 9.95 or 99.5 <= share < 100)}f}%"


def change(value: float, base: float) -> str:
    if value == base:
        return "same"
    return f"{'+' if value > base else '−'}{percent(abs(value - base), base)}" if base > 0 else "up from 0"


def money(amount: float, currency: str) -> str:
    """Three significant digits at least: a run often costs a fraction of a cent."""
    digits = max(2, 2 - math.floor(math.log10(abs(amount)))) if amount else 0
    figure = f"{amount:,.{digits}f}"
    return f"{figure}\xa0{currency}" if currency[-1:].isalpha() else f"{currency}{figure}"
