"""What the times of ratings count, and how other times are put on the same scale."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trustgtn_fast.data.cells import Floats, cell_text, listed, shown, text_column
from trustgtn_fast.data.times import Times, parse_times
from trustgtn_fast.errors import InputError, RowError

_DAY = 86400.0
_SECONDS_IN = {
    "seconds": 1.0,
    "milliseconds": 1e-3,
    "microseconds": 1e-6,
    "nanoseconds": 1e-9,
    "minutes": 60.0,
    "hours": 3600.0,
    "days": _DAY,
    "weeks": 7 * _DAY,
    "months": 365.2425 * _DAY / 12,
    "years": 365.2425 * _DAY,
}
TIME_UNITS = tuple(_SECONDS_IN)
_PER_SECOND = {"seconds": 1.0, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_EVIDENT_SECONDS = 3e8, 4.2e9  # 1979 to 2103
_POSSIBLE_SECONDS = 1e8, 1e11  # up to where milliseconds begin
_YEARS = 1900, 2100


@dataclass(frozen=True)
class Clock:
    """What the times of ratings count. Without a `unit`, they only give an order.

    Seconds and their fractions count from 1970 in UTC, and years are those of the calendar,
    unless the clock is `relative`: then the unit is known, but not the moment at which it began.
    """

    unit: str | None = None
    relative: bool = False

    def __post_init__(self) -> None:
        if self.unit is not None and self.unit not in TIME_UNITS:
            raise InputError(f"--time-unit is one of {listed(TIME_UNITS)}, not {shown(self.unit)}")

    @classmethod
    def of(cls, times: Any, unit: str | None = None) -> "Clock":
        """The clock of plain numbers: in the given `unit`, or else in the one that is evident."""
        evident = _evident_unit(np.asarray([] if times is None else times, np.float64).ravel())
        return cls(evident) if unit in (None, evident) else cls(unit, relative=True)

    @classmethod
    def of_parsed(cls, times: Times, unit: str | None = None) -> "Clock":
        """Like `of`, but dates are in epoch seconds whatever `unit` says."""
        clock = cls.of(times.values, unit)  # a misspelt unit is refused either way
        return cls("seconds") if times.are_dates else clock

    @property
    def is_calendar(self) -> bool:
        """Whether a time stands for a date."""
        return not self.relative and (self.unit == "years" or self.unit in _PER_SECOND)

    @property
    def day(self) -> float | None:
        """The length of a day in the times' own unit."""
        if self.unit in _PER_SECOND:
            return _DAY * _PER_SECOND[self.unit]
        return None if self.unit is None else _DAY / _SECONDS_IN[self.unit]

    def read(self, values: Any) -> Floats:
        """One moment or a sequence of them, as dates or in this clock's numbers, on this clock."""
        is_single = isinstance(values, str) or not isinstance(values, Iterable)
        is_single = is_single or getattr(values, "ndim", None) == 0
        try:
            times = parse_times([values] if is_single else values, plain=not self.is_calendar)
        except RowError as error:
            problem = error.problem.partition(";")[0]  # the advice is for a file's column
            advice = "a date such as 2024-01-31" if self.is_calendar else "a number"
            raise InputError(f"{problem}; give {advice}") from None
        return self.convert(times.values, Clock("seconds") if times.are_dates else Clock())

    def convert(self, times: Floats, clock: "Clock") -> Floats:
        """The `times` of another clock on this one. Without a unit, they must be in this one's."""
        if clock == self or not len(times):
            return times
        if clock.unit is None:
            if self.is_calendar and not self._could_count(times):
                raise self._another_kind(times, Clock.of(times))
            return times
        if self.is_calendar and clock.is_calendar and clock.unit != "years":
            seconds = times / _PER_SECOND[clock.unit]
            if self.unit == "years":
                return 1970.0 + seconds.astype("datetime64[s]").astype("datetime64[Y]").astype(int)
            return seconds * _PER_SECOND[str(self.unit)]
        if clock.is_calendar or (self.is_calendar and clock.unit != self.unit):
            raise self._another_kind(times, clock)
        if self.unit is None:
            return times
        return times * (_SECONDS_IN[clock.unit] / _SECONDS_IN[self.unit])

    def show(self, times: Any) -> pa.Array:
        """Text for people: ISO dates in UTC, to the second, or else the numbers. NaN is null."""
        numbers = np.atleast_1d(np.asarray(times, np.float64))
        if not self.is_calendar or self.unit == "years":
            return text_column(numbers).combine_chunks()
        known = np.isfinite(numbers)
        seconds = np.floor(np.where(known, numbers, 0) / _PER_SECOND[str(self.unit)])
        stamps = pa.array(seconds.astype(np.int64), pa.timestamp("s"), mask=~known)
        return pc.replace_substring(stamps.cast(pa.string()), " 00:00:00", "")

    def _could_count(self, times: Floats) -> bool:
        """Whether plain numbers have the size of this calendar's."""
        if self.unit == "years":
            return _share_within(times, (1000, 3000)) == 1
        seconds = times / _PER_SECOND[str(self.unit)]
        return _share_within(seconds, _POSSIBLE_SECONDS) == 1 or Clock.of(times) == self

    def _another_kind(self, times: Floats, clock: "Clock") -> InputError:
        advice = "dates, or numbers of that kind" if self.is_calendar else "numbers of that kind"
        example = clock.show(times[:1])[0] if clock.unit == "seconds" else cell_text(times[0])
        return InputError(
            f"the ratings' times are {self._kind()}, but these are {clock._kind()}, "
            f"such as {shown(example)}; give {advice}"
        )

    def _kind(self) -> str:
        if not self.is_calendar:
            return "plain numbers" if self.unit is None else f"a count of {self.unit}"
        if self.unit == "years":
            return "calendar years"
        return "dates or epoch seconds" if self.unit == "seconds" else f"epoch {self.unit}"


def _evident_unit(times: Floats) -> str | None:
    if not len(times):
        return None
    if _share_within(times, _YEARS) == 1 and (times == np.floor(times)).all():
        return "years"
    for unit, per_second in _PER_SECOND.items():
        low, high = (per_second * bound for bound in _EVIDENT_SECONDS)
        # Published files give a few ratings the time 0, for "unknown".
        if low <= times.max() <= high and _share_within(times, (low, high)) >= 0.99:
            return unit
    return None


def _share_within(times: Floats, bounds: tuple[float, float]) -> float:
    return float(np.mean((bounds[0] <= times) & (times <= bounds[1])))
