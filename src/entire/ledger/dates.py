"""Dates as people type them, each standing for a stretch of UTC time."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import TypeAlias

from entire.core.errors import InputError

When: TypeAlias = str | date | None
_DAYS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")
_MONTHS = ("%Y %m", "%m %Y", "%B %Y", "%b %Y", "%Y %B", "%Y %b")
_FIRST, _LAST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Span:
    """The time from `start` up to, but without, `end`."""

    start: datetime = _FIRST
    end: datetime = _LAST

    @classmethod
    def between(cls, first: When, last: When, names: tuple[str, str] = ("start", "end")) -> "Span":
        """From the beginning of `first` to the end of `last`. `names` are theirs, for a message."""
        start = _FIRST if first is None else _stretch(names[0], first).start
        end = _LAST if last is None else _stretch(names[1], last).end
        if start >= end:
            raise InputError(f"{names[0]} is {str(first)!r}, which is not before {names[1]}, {str(last)!r}. Swap them.")
        return cls(start, end)

    @property
    def words(self) -> str:
        """Empty if it is all time."""
        start = [] if self.start == _FIRST else [f"from {_moment(self.start, self.start)}"]
        end = [] if self.end == _LAST else [f"to {_moment(self.end, self.end - timedelta(days=1))}"]
        return " ".join([*start, *end, "(UTC)"]) if start or end else ""


def _moment(time: datetime, day: datetime) -> str:
    return f"{day:%Y-%m-%d}" if time.time() == datetime.min.time() else f"{time:%Y-%m-%d %H:%M:%S}"


def _stretch(name: str, when: object) -> Span:
    text = when.isoformat() if isinstance(when, date) else str(when).strip()
    readings = set[Span]()
    with suppress(ValueError, OverflowError):
        readings = _instant(text) if ":" in text else _calendar_readings(text)
    if len(readings) > 1:
        days = sorted(reading.start for reading in readings)
        either = " or ".join(f"{day.day} {day:%B %Y}" for day in days)
        raise InputError(
            f"{name} is {text!r}, which is ambiguous: it could be {either}. "
            f"Put the year first, as in {days[0]:%Y-%m-%d}."
        )
    if not readings:
        lacks_year = re.search(r"\d|^[a-z]{3,9}$", text, re.IGNORECASE) and not re.search(r"\d{4}", text)
        why = "is ambiguous, since it has no year of four digits" if lacks_year else "is no date"
        raise InputError(f"{name} is {text!r:.60}, which {why}. Write one such as 2027, 2027-03 or 2027-03-31.")
    return readings.pop()


def _instant(text: str) -> set[Span]:
    time = datetime.fromisoformat(text)
    time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    return {Span(time, time)}


def _calendar_readings(text: str) -> set[Span]:
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    words, readings = " ".join(re.findall(r"[^\s,./\-–]+", text)), set()
    for form in (*_DAYS, *_MONTHS, "%Y"):
        with suppress(ValueError):
            start = datetime.strptime(words, form).replace(tzinfo=UTC)
            later = start + timedelta(days=1 if form in _DAYS else 31 if form in _MONTHS else 366)
            readings.add(Span(start, later if form in _DAYS else later.replace(day=1)))
    return readings
