"""The pairs that are to be scored, from a file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trustgtn_fast.data.cells import Floats, as_numbers, text_column
from trustgtn_fast.data.clock import Clock
from trustgtn_fast.data.columns import ColumnsOption, Roles
from trustgtn_fast.data.ids import as_given, as_text
from trustgtn_fast.data.io.fields import id_column, one_hot_level, times_as_before
from trustgtn_fast.data.io.formats import read_table
from trustgtn_fast.data.io.header import Hints
from trustgtn_fast.data.io.table import Table
from trustgtn_fast.data.names import hint_of, role_of
from trustgtn_fast.data.ratings import Ratings
from trustgtn_fast.data.times import holds_dates, parse_times
from trustgtn_fast.data.users import Users, require_ids
from trustgtn_fast.errors import RowError


def read_pairs(
    path: str | Path,
    *,
    like: Ratings | None = None,
    columns: ColumnsOption = None,
    known: Users | None = None,
    header: bool | None = None,
) -> tuple[pa.Array, pa.Array]:
    """The source and target ids of a file, in the layout of the ratings `like` where that fits.

    A first row of `known` users, or of those of `like`, is never a header.
    """
    hints = _hints(like, columns, header)
    if known is not None:
        hints = replace(hints, known=known)
    table = read_table(path, hints)
    with table.located(path):
        roles = hints.find_columns(table.header, table.columns, timed=False)
        return _ids(table, roles, hints.known)


def read_timed_pairs(
    path: str | Path,
    *,
    like: Ratings,
    columns: ColumnsOption = None,
    header: bool | None = None,
    time_format: str | None = None,
) -> tuple[pa.Array, pa.Array, Floats | None]:
    """Like `read_pairs`, with each pair's time on the clock of `like`, if both have times."""
    hints = _hints(like, columns, header)
    table = read_table(path, hints)
    with table.located(path):
        roles = hints.find_columns(table.header, table.columns, timed=like.time is not None)
        source, target = _ids(table, roles, like.users)
        if like.time is None or not len(source):
            return source, target, None
        position = roles.time
        if position is None and roles.level is not None:
            is_time = time_format is not None or _is_time(table, roles.level, like, columns)
            position = roles.level if is_time else None
        elif table.header is None and columns is None and like.layout is None:
            position = position if one_hot_level(table, None) is None else None
        if position is None:
            return source, target, None
        plain = not like.clock.is_calendar
        times, _ = times_as_before(table.columns[position], time_format, like.layout, plain)
        return source, target, like.on_own_clock(times.values, Clock.of_parsed(times))


def _hints(like: Ratings | None, columns: ColumnsOption, header: bool | None) -> Hints:
    if like is None:
        return Hints(needed=2, columns=columns, header=header)
    return Hints(2, columns, header, known=like.users, levels=like.levels, layout=like.layout)


def _ids(table: Table, roles: Roles, known: Users | None) -> tuple[pa.Array, pa.Array]:
    source = spelled(id_column(table, roles.source, known), known)
    target = spelled(id_column(table, roles.target, known), known)
    require_ids(source, target)
    return source, target


def spelled(column: pa.ChunkedArray, known: Users | None) -> pa.Array:
    """Ids in their normal form, except where a saved model has a user of that very spelling."""
    given, normal = as_given(column), as_text(column)
    if known is None or given.equals(normal):
        return normal
    return pc.if_else(pc.is_in(given, known.ids), given, normal)


def _is_time(table: Table, position: int, like: Ratings, columns: ColumnsOption) -> bool:
    """Whether the one column beside the ids holds times. In a file of ratings it is the level."""
    column = table.columns[position]
    name = table.header[position] if table.header else ""
    if "time" in (role_of(name), hint_of(name)) or holds_dates(column):
        return True
    if role_of(name) == "level" or np.isnan(as_numbers(text_column(column))).any():
        return False
    if Clock.of_parsed(parse_times(column)).is_calendar:
        return True
    try:
        like.levels.encode(column)
    except RowError:
        return columns is not None  # the user chose the column, and it is not the level
    return False
