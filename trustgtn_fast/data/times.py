"""Times of ratings, from numbers, timestamps or written dates."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trustgtn_fast.data.cells import (
    Column,
    Floats,
    as_column,
    as_mask,
    as_numbers,
    distinct,
    is_empty,
    matches,
    refuse,
    shown,
    text_column,
)

_LEAVE_OUT = "leave the column out with --columns"
_ZONE = r"(:\d\d(?:\.\d+)?) ?(Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_DATE_AND_CLOCK = r"^(?P<date>.*?)(?:[T,\s]+(?P<clock>\d+:\d.*))?$"
# Dates are matched once their punctuation has become spaces. Two-digit years come first because
# %Y would take 24 for the year 24.
_DAY_FIRST, _MONTH_FIRST = ("%d %m %y", "%d %m %Y"), ("%m %d %y", "%m %d %Y")
_MONTH_NAMED = ("%d %b %y", "%d %b %Y", "%b %d %y", "%b %d %Y")
_CLOCKS = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p")


def as_seconds(values: Any, time_format: str | None = None) -> Floats:
    """Epoch seconds. Numbers are taken as they are, and dates with no zone as UTC."""
    column = as_column(values)
    temporal = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    if not temporal:
        column = text_column(column)
    refuse(
        as_mask(column.is_null()) if temporal else is_empty(column),
        lambda _: f"the time is missing; fill it in, or {_LEAVE_OUT}",
    )
    seconds = _seconds(column) if temporal else _parse(column, time_format)
    refuse(
        np.isnan(seconds),
        lambda i: f"cannot read the time {shown(column[i])}; give --time-format, or {_LEAVE_OUT}",
    )
    return seconds


def _parse(text: pa.ChunkedArray, time_format: str | None) -> Floats:
    if time_format is not None:
        return _any_of(text, (time_format,))
    if not np.isnan(as_numbers(text[:1])).any():
        return as_numbers(text)
    try:
        return _iso(text)
    except pa.ArrowInvalid:
        return _written(text)


def _iso(text: pa.ChunkedArray) -> Floats:
    try:
        return _seconds(text.cast(pa.timestamp("ns")))
    except pa.ArrowInvalid:
        # Arrow wants a zone on every time or on none.
        text = pc.replace_substring(pc.replace_substring_regex(text, _ZONE, r"\1\2"), "UTC", "Z")
        zoned = pc.match_substring_regex(text, _ZONE)
        with_zone = pc.if_else(zoned, text, None).cast(pa.timestamp("ns", "UTC"))
        without = pc.if_else(zoned, None, text).cast(pa.timestamp("ns"))
        return np.fmax(_seconds(with_zone), _seconds(without))


def _written(text: pa.ChunkedArray) -> Floats:
    """Times such as 31/01/2024 14:30 or Jan 31, 2024. The column decides if days come first."""
    # Apart, dates and clock times have few distinct values, so many formats can be tried.
    parts = pc.extract_regex(text, _DATE_AND_CLOCK).flatten()
    (dates, date_index), (clocks, clock_index) = (distinct(p.fill_null("")) for p in parts)

    words = pc.replace_substring_regex(dates, r"[-/.,\s]+", " ")
    # A year in front has four digits, and nobody who writes dots puts the month first.
    year_first = pc.if_else(matches(dates, r"^\d{4}\D"), words, None)
    undotted = pc.if_else(matches(dates, r"^\d+\."), None, words)
    plain = np.fmax(_any_of(year_first, ("%Y %m %d",)), _any_of(words, _MONTH_NAMED))
    day_first = np.fmax(plain, _any_of(words, _DAY_FIRST))[date_index]
    month_first = np.fmax(plain, _any_of(undotted, _MONTH_FIRST))[date_index]
    failures = [np.isnan(reading).sum() for reading in (day_first, month_first)]
    if not any(failures):
        refuse(
            day_first != month_first,
            lambda i: (
                f"the date {shown(text[i])} may have the day or the month first; "
                "say which with --time-format, such as %d/%m/%Y"
            ),
        )

    clocks = pc.replace_substring_regex(clocks, r"[.,]\d+|\x{202f}", "")
    clock = np.where(is_empty(clocks), 0, _any_of(clocks, _CLOCKS) % 86400)
    return (day_first if failures[0] <= failures[1] else month_first) + clock[clock_index]


def _any_of(text: Column, formats: tuple[str, ...]) -> Floats:
    """Each cell by the first format that fits it."""
    return _seconds(pc.coalesce(*(pc.strptime(text, f, "s", error_is_null=True) for f in formats)))


def _seconds(stamps: Column) -> Floats:
    since_epoch = stamps.to_numpy(zero_copy_only=False).astype("datetime64[us]") - np.datetime64(
        0, "us"
    )
    return np.asarray(since_epoch / np.timedelta64(1, "s"))
