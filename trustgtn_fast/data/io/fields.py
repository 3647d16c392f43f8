"""A table's ids, levels and times, from the forms in which tools save them."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from trustgtn_fast.data.cells import as_numbers, matches, refuse, shown, text_column
from trustgtn_fast.data.columns import Roles
from trustgtn_fast.data.io.tables import Table
from trustgtn_fast.data.io.writer import unguarded
from trustgtn_fast.data.layout import Layout
from trustgtn_fast.data.levels import ADVOGATO_SCALE, Levels, LevelsOption
from trustgtn_fast.data.names import role_of
from trustgtn_fast.data.times import Times, parse_times
from trustgtn_fast.errors import RowError


def id_columns(table: Table, roles: Roles) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """The two columns of ids, unless the tool that saved them has taken them for numbers."""
    source, target = (text_column(table.columns[i]) for i in (roles.source, roles.target))
    for ids, other in ((source, target), (target, source)):
        damaged = matches(ids, r"^\d([.,]\d{1,14})?E\+[1-9]\d$")  # a spreadsheet's rounding
        if matches(ids[:1], r"\.0$").any() and matches(other, r"^\d+$").all():
            damaged |= matches(ids, r"^\d+\.0$").all()  # 12.0 would never meet the other's 12
        if damaged.any():
            row = int(damaged.argmax())
            raise RowError(
                row,
                f"the id {shown(ids[row])} was saved as a floating-point number; "
                "save the ids again as text",
            )
    return unguarded(source), unguarded(target)


def one_hot_level(table: Table, levels: LevelsOption) -> pa.ChunkedArray | None:
    """The level names, if the columns after the ids are one-hot with the most trusted first."""
    flags = table.columns[2:]
    if len(flags) < 2 or any(role_of(name) for name in (table.header or ())[2:]):
        return None
    ones, zeros = (
        np.stack(
            [matches(text_column(flag[:1000]), rf"^{digit}([.,]0*)?(e\+00)?$") for flag in flags]
        )
        for digit in "10"
    )
    if np.mean((ones | zeros).all(axis=0) & (ones.sum(axis=0) == 1)) <= 0.5:
        return None
    numbers = np.stack([as_numbers(text_column(flag)) for flag in flags])
    refuse(
        ((numbers == 1).sum(axis=0) != 1) | ((numbers == 0).sum(axis=0) != len(flags) - 1),
        lambda _: "the level is not one-hot like the others; it needs a single 1 among zeros",
    )
    given = levels.names if isinstance(levels, Levels) else levels
    names: Sequence[str | float]
    if table.header is not None:
        names = table.header[:1:-1]
    elif given is not None and len(given) == len(flags):
        names = given
    else:
        names = list(ADVOGATO_SCALE) if len(flags) == 4 else range(len(flags))
    return text_column(names).take(numbers[::-1].argmax(axis=0))


def times_as_before(
    column: pa.ChunkedArray, time_format: str | None, layout: Layout | None, plain: bool
) -> tuple[Times, str | None]:
    """The times and their format: the given one, or else that of `layout` if it fits."""
    if time_format is None and layout is not None and layout.time_format is not None:
        with suppress(RowError):
            return parse_times(column, layout.time_format), layout.time_format
    date_order = None if layout is None else layout.date_order
    return parse_times(column, time_format, date_order, plain), time_format
