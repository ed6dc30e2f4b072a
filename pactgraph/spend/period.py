"""The first and the last moment that `spend` covers, as people write them."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from pactgraph.errors import InputError

Moment = str | date | None

_SPELLINGS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d")
_DAYS_AGO = {"today": 0, "yesterday": 1}


def period(since: Moment, until: Moment) -> tuple[datetime | None, datetime | None]:
    """Both ends count. A day is one of local time, as is a time without a zone."""
    first, last = _moment(since, "since", time.min), _moment(until, "until", time.max)
    if first and last and first > last:
        raise InputError(f"The period ends ({last:%Y-%m-%d}) before it starts ({first:%Y-%m-%d}). Swap the two dates.")
    return first, last


def _moment(given: Moment, name: str, time_of_day: time) -> datetime | None:
    if given is None:
        return None
    try:
        day = _parsed(given.strip(), name) if isinstance(given, str) else given
        return (day if isinstance(day, datetime) else datetime.combine(day, time_of_day)).astimezone()
    except (OverflowError, TypeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"--{name} takes a date such as 2026-12-31, or 7d for a week ago, not {given!r:.40}."
        ) from None


def _parsed(text: str, name: str) -> date:
    if ago := re.fullmatch(r"(?i)(\d{1,5}) ?(?:d|days?)(?: ago)?|today|yesterday", text):
        return date.today() - timedelta(days=int(ago[1]) if ago[1] else _DAYS_AGO[text.lower()])
    with suppress(ValueError):
        return date.fromisoformat(text)
    words = " ".join(re.split(r"[\s,./-]+", re.sub(r"(?i)(?<=\d)(?:st|nd|rd|th)\b", "", text))).strip()
    days = set()
    for spelling in _SPELLINGS:
        with suppress(ValueError):
            days.add(datetime.strptime(words, spelling).date())
    if len(days) > 1:
        raise InputError(f"--{name} {text} may be {min(days)} or {max(days)}. Write the one that you mean in that way.")
    return days.pop() if days else datetime.fromisoformat(text.upper())
