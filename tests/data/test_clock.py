import datetime
import json
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pytest

from tests.data.helpers import spelled
from trustgtn_fast.data import Clock, Ratings
from trustgtn_fast.errors import InputError

DAY = 1705276800  # 15 January 2024
SECONDS, MILLISECONDS, YEARS = Clock("seconds"), Clock("milliseconds"), Clock("years")


def timed(time, **options):
    count = 2 if time is None else len(time)
    return Ratings.from_arrays(range(count), ["t"] * count, np.arange(count) % 2, time, **options)


@pytest.mark.parametrize(
    ("time", "unit", "clock", "first", "day"),
    [
        ([1, 2], None, Clock(), 1, None),
        ([5, DAY], None, Clock(), 5, None),
        ([DAY, DAY + 1], None, SECONDS, DAY, 86400),
        ([0] + [DAY] * 200, None, SECONDS, 0, 86400),
        ([DAY * 10**3] * 2, None, MILLISECONDS, DAY * 1e3, 864e5),
        ([DAY * 10**6] * 2, None, Clock("microseconds"), DAY * 1e6, 864e8),
        ([str(DAY * 10**9)] * 2, None, Clock("nanoseconds"), DAY * 1e9, 864e11),
        ([1998, 2026], None, YEARS, 1998, pytest.approx(1 / 365.25, rel=1e-3)),
        ([20240115, 20231231], None, SECONDS, DAY, 86400),
        (["2024011501", "2023123123"], None, SECONDS, DAY + 3600, 86400),
        ([20240115, 20240199], None, Clock(), 20240115, None),
        ([20240115, 20231231], "seconds", Clock("seconds", relative=True), 20240115, 86400),
        (["1970-01-02", "2024-01-15"], "days", SECONDS, 86400, 86400),
        ([1998, 2026], "hours", Clock("hours", relative=True), 1998, 24),
        ([DAY, DAY], "seconds", SECONDS, DAY, 86400),
    ],
)
def test_the_unit_is_given_or_evident(time, unit, clock, first, day):
    ratings = timed(time, time_unit=unit)
    assert (ratings.clock, ratings.time[0], ratings[:1].clock.day) == (clock, first, day)
    assert Clock(**json.loads(json.dumps(asdict(clock)))) == clock


def test_saved_numbers_are_never_taken_for_written_dates():
    assert Clock.of(np.array([20240115.0])) == Clock.of([]) == Clock()
    with pytest.raises(InputError, match="--time-unit is one of 'seconds'"):
        timed([1, 2], time_unit="fortnights")


@pytest.mark.parametrize(
    "moment",
    [
        "2024-01-15",
        " Jan 15, 2024",
        "2024-01-15T01:00+01:00",
        20240115,
        datetime.date(2024, 1, 15),
        datetime.datetime(2024, 1, 15, tzinfo=datetime.UTC),
        np.datetime64("2024-01-15"),
        np.datetime64("2024-01-15T00:00:00.000000000"),
        np.array(["2024-01-15"], "datetime64[D]"),
        pa.scalar(DAY, pa.timestamp("s")),
        pa.array([DAY], pa.timestamp("s", "Asia/Tokyo")),
    ],
)
def test_a_date_is_read_on_any_calendar(moment):
    assert SECONDS.read(moment).tolist() == [DAY]
    assert MILLISECONDS.read(moment).tolist() == [DAY * 1000]
    assert YEARS.read(moment).tolist() == [2024]


def test_numbers_are_read_as_they_are():
    assert SECONDS.read([DAY, str(DAY + 1)]).tolist() == [DAY, DAY + 1]
    assert SECONDS.read(np.array(DAY)).tolist() == SECONDS.read(np.float64(DAY)).tolist() == [DAY]
    assert Clock().read(["7", 2015, 20240115]).tolist() == [7, 2015, 20240115]
    assert YEARS.read("2015").tolist() == [2015]
    assert SECONDS.read([]).shape == (0,)
    mixed = [datetime.date(2024, 1, 15), datetime.datetime(2024, 1, 15, 1)]
    assert SECONDS.read(mixed).tolist() == [DAY, DAY + 3600]


@pytest.mark.parametrize(
    ("clock", "moment", "message"),
    [
        (Clock(), "2024-01-15", "are plain numbers, but these are dates.*'2024-01-15'"),
        (Clock("days", relative=True), "2024-01-15", "a count of days"),
        (SECONDS, DAY * 1000, "these are epoch milliseconds"),
        (SECONDS, 2015, "these are calendar years"),
        (SECONDS, [DAY, 7], "these are plain numbers"),
        (YEARS, DAY, "times are calendar years"),
        (SECONDS, "soon", "cannot read the time 'soon'; give a date"),
        (SECONDS, "2023-02-30", "cannot read"),
        (SECONDS, "01/02/2024", "day or the month first; give a date"),
        (Clock(), float("nan"), "missing; give a number"),
        (Clock(), float("inf"), "cannot read"),
        (SECONDS, None, "missing"),
    ],
)
def test_times_of_another_kind_are_refused(clock, moment, message):
    with pytest.raises(InputError, match=message):
        clock.read(moment)


def test_show():
    times = np.array([DAY, DAY + 61.5, np.nan])
    assert SECONDS.show(times).to_pylist() == ["2024-01-15", "2024-01-15 00:01:01", None]
    assert MILLISECONDS.show(times * 1000) == SECONDS.show(times)
    assert Clock().show([2, 0.5, np.nan]).to_pylist() == ["2", "0.5", None]
    assert YEARS.show([2015]).to_pylist() == ["2015"]


@pytest.mark.parametrize(
    ("old", "new", "added"),
    [
        (timed([DAY * 1000] * 2), timed(["2024-01-15", "2024-01-15"]), [DAY * 1000] * 2),
        (timed([DAY, DAY]), timed([DAY * 1000] * 2), [DAY, DAY]),
        (timed([1, 2], time_unit="days"), timed([3, 2000]), [3, 2000]),
        (timed([1, 2], time_unit="days"), timed([48, 72], time_unit="hours"), [2, 3]),
        (timed([1, 1999]), timed([2000, 2001]), [2000, 2001]),
        (timed([1, DAY]), timed([DAY, DAY + 1]), [DAY, DAY + 1]),
        (timed([9, 4]), timed(None), [9, 9]),
    ],
)
def test_new_ratings_join_the_old_clock(old, new, added):
    both = old.extended(new)
    assert (both.clock, both.time[2:].tolist()) == (old.clock, added)
    assert both.extended(timed(None)).time[-1] == both.time.max()


@pytest.mark.parametrize(
    ("old", "new"), [([1, 2], ["2024-01-15"] * 2), ([DAY, DAY], [1, 2]), ([DAY, DAY], [2015, 2016])]
)
def test_new_ratings_with_times_of_another_kind_are_refused(old, new):
    with pytest.raises(InputError, match="the ratings' times are"):
        timed(old).extended(timed(new))


def test_dated_ratings_keep_their_order_among_undated_ones():
    new = Ratings.from_arrays(["a", "a"], ["b", "b"], [1, 0], ["2024-02-01", "2024-01-01"])
    both = timed(None).extended(new)
    assert both.time is None
    assert spelled(both.latest())[-1] == ("a", "b", "1")
