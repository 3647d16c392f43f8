"""Times of ratings, from numbers, timestamps or written dates."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trustgtn_fast.data.cells import (
    Column,
    Floats,
    Indices,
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
from trustgtn_fast.errors import InputError, RowError

_LEAVE_OUT = "leave the column out with --columns"
_ZONE = r"(:\d\d(?:\.\d+)?) ?(Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_DATE_AND_CLOCK = r"^(?P<date>.*?)(?:[T,\s]+(?P<clock>\d+:\d.*))?$"
# Dates are matched once their punctuation has become spaces.
# Two-digit years come first, as %Y would take 24 for the year 24.
_YEAR_FIRST = ("%Y %m %d", "%Y %m")
_MONTH_NAMED = ("%d %b %y", "%d %b %Y", "%b %d %y", "%b %d %Y")
_ORDERS = {"dmy": ("%d %m %y", "%d %m %Y"), "mdy": ("%m %d %y", "%m %d %Y"), "ymd": ("%y %m %d",)}
_CLOCKS = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by their digits
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_SHAPES = (
    r"[12]\d{3}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.][12]\d{3}",
    r"\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d",  # but not a version such as 1.2.10
    r"(19|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])",
    rf"([a-z]+,? )?(\d\d?[-. ]*{_MONTH}[-, ]*\d{{2,4}}|{_MONTH} +\d\d?)",  # perhaps after a weekday
)


class Times(NamedTuple):
    values: Floats
    are_dates: bool  # then the values are epoch seconds
    date_order: str | None = None  # "dmy", "mdy" or "ymd", where the dates had to show it


def parse_times(
    values: Any, time_format: str | None = None, date_order: str | None = None, plain: bool = False
) -> Times:
    """Numbers as they are, and dates as epoch seconds. A date with no zone is taken as UTC.

    `date_order` settles dates that could be read in several ways. If the times are known to be
    `plain` numbers, 20240115 is one too.
    """
    column = as_column(values)
    if pa.types.is_date(column.type) and isinstance(values, list | tuple):
        column = text_column([str(value) for value in values])  # some may have a time of day
    is_stamp = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if is_stamp or (is_number and time_format is None):
        missing = as_mask(column.is_null(nan_is_null=True))
    else:
        column, is_number = pc.utf8_trim_whitespace(text_column(column)), False
        missing = is_empty(column)
    refuse(missing, lambda _: f"the time is missing; fill it in, or {_LEAVE_OUT}")

    if is_stamp:
        times = Times(_seconds(column), are_dates=True)
    elif time_format is not None:
        times = Times(_formatted(column, time_format), are_dates=True)
    elif is_number or not np.isnan(as_numbers(column[:1])).any():
        numbers = column.to_numpy().astype(np.float64) if is_number else as_numbers(column)
        times = Times(numbers, are_dates=False) if plain else _numbers_or_dates(numbers, column)
    else:
        try:
            times = Times(_iso(column), are_dates=True)
        except pa.ArrowInvalid:
            times = _written(column, date_order)
    refuse(
        ~np.isfinite(times.values),
        lambda i: f"cannot read the time {shown(column[i])}; give --time-format, or {_LEAVE_OUT}",
    )
    return times


def holds_dates(column: Column) -> bool:
    """Whether most of a column's first cells look like dates, even ones that need a format."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return True
    text = text_column(column[:100])
    dates = matches(text, rf"(?i)^({'|'.join(_DATE_SHAPES)})($|[\sT,])")
    return bool(2 * dates.sum() > (~is_empty(text)).sum())


def _numbers_or_dates(numbers: Floats, column: Column) -> Times:
    """Some dates pass for numbers: 20240115 keeps its order, but 12.2023 would not."""
    if not len(numbers) or not np.isfinite(numbers).all():
        return Times(numbers, are_dates=False)
    if numbers.max() < 13:
        text = text_column(column)
        if matches(text, r"^(0?[1-9]|1[0-2])\.(19|20)\d\d$").all():
            raise RowError(
                0,
                f"the time {shown(text[0])} may be a month or a number; "
                "say which with --time-format %m.%Y or --time-unit",
            )
    digits = len(f"{numbers.max():.0f}")
    year = 10.0 ** (digits - 4)
    if digits in _COMPACT and numbers.min() >= 1900 * year and numbers.max() < 2100 * year:
        with suppress(ValueError):
            spellings, index = np.unique(numbers, return_inverse=True)
            if (spellings == np.floor(spellings)).all():
                dates = [datetime.strptime(f"{n:.0f}", _COMPACT[digits]) for n in spellings]
                return Times(_seconds(pa.array(dates))[index], are_dates=True)
    return Times(numbers, are_dates=False)


def _formatted(text: pa.ChunkedArray, time_format: str) -> Floats:
    if "%Z" in time_format:
        raise InputError(
            "a zone's name (%Z) does not give its offset; write offsets such as +0100 and use %z, "
            "or spell the name out in --time-format if every time has the same"
        )
    spellings, index = distinct(text)
    return _any_of(spellings, (time_format,))[index]


def _iso(text: pa.ChunkedArray) -> Floats:
    try:
        return _seconds(text.cast(pa.timestamp("us")))
    except pa.ArrowInvalid:
        # Arrow wants a zone on every time or on none, and no digits past the microseconds.
        text = pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")
        text = pc.replace_substring(pc.replace_substring_regex(text, _ZONE, r"\1\2"), "UTC", "Z")
        zoned = pc.match_substring_regex(text, _ZONE)
        with_zone = pc.if_else(zoned, text, None).cast(pa.timestamp("us", "UTC"))
        without = pc.if_else(zoned, None, text).cast(pa.timestamp("us"))
        return np.fmax(_seconds(with_zone), _seconds(without))


def _written(text: pa.ChunkedArray, date_order: str | None) -> Times:
    """Times such as 31/01/2024 14:30 or Jan 31, 2024. The whole column has one order."""
    # Apart, dates and clock times have few distinct values, so many formats can be tried.
    parts = pc.extract_regex(text, _DATE_AND_CLOCK).flatten()
    (dates, date_index), (clocks, clock_index) = (distinct(p.fill_null("")) for p in parts)
    clocks = pc.replace_substring_regex(clocks, r"[.,]\d+|\x{202f}", "")
    time_of_day = np.where(is_empty(clocks), 0, _any_of(clocks, _CLOCKS) % 86400)[clock_index]

    words = pc.replace_substring_regex(dates, r"[-/.,\s]+", " ")
    year_first = pc.if_else(matches(dates, r"^\d{4}\D"), words, None)
    unmistakable = np.fmax(_any_of(year_first, _YEAR_FIRST), _any_of(words, _MONTH_NAMED))
    if not np.isnan(unmistakable).any():
        return Times(unmistakable[date_index] + time_of_day, are_dates=True)
    readings = {order: _any_of(words, formats) for order, formats in _ORDERS.items()}
    readings["mdy"][matches(dates, r"^\d+\.")] = np.nan  # nobody who writes dots puts months first
    readings["ymd"][~matches(dates, r"^\d\d\D\d\d\D\d\d$")] = np.nan
    readings = {order: np.fmax(unmistakable, days)[date_index] for order, days in readings.items()}

    fitting = [order for order, days in readings.items() if not np.isnan(days).any()]
    if date_order in fitting:
        fitting = [date_order]
    for other in fitting[1:]:
        refuse(
            readings[fitting[0]] != readings[other],
            lambda i: (
                f"the date {shown(text[i])} may have "
                f"{'the year first or last' if 'ymd' in fitting else 'the day or the month first'}"
                "; say which with --time-format, such as %d/%m/%Y or %y-%m-%d"
            ),
        )
    best = min(fitting or readings, key=lambda order: np.isnan(readings[order]).sum())
    return Times(readings[best] + time_of_day, True, best if len(fitting) == 1 else None)


def _any_of(text: Column, formats: tuple[str, ...]) -> Floats:
    """Each cell by the first format that fits it, or NaN."""
    seconds = np.full(len(text), np.nan)
    for time_format in reversed(formats):
        found = _seconds(pc.strptime(text, time_format, "s", error_is_null=True))
        found[_past_the_months_end(text, time_format)] = np.nan
        seconds = np.where(np.isnan(found), seconds, found)
    return seconds


def _past_the_months_end(text: Column, time_format: str) -> Indices:
    """The cells such as 30 February, which Arrow up to version 25 at least moves into March."""
    if not re.search("%[deDF]", time_format):
        return np.empty(0, np.int64)
    late = np.flatnonzero(matches(text, "29|30|31"))

    def day(suffix: str, suffix_format: str) -> pa.Array:
        longer = pc.binary_join_element_wise(text.take(late), suffix, " ")
        stamps = pc.strptime(longer, f"{time_format} {suffix_format}", "s", error_is_null=True)
        return pc.day(stamps.cast(pa.timestamp("s")))

    # A field that is repeated overrules the first, and January has room for every day.
    return late[as_mask(pc.not_equal(day("+0000", "%z"), day("+0000 01", "%z %m")))]


def _seconds(stamps: Column) -> Floats:
    moments = stamps.to_numpy(zero_copy_only=False).astype("datetime64[us]")
    return np.asarray((moments - np.datetime64(0, "us")) / np.timedelta64(1, "s"))
