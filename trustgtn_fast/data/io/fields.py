"""A table's ids, levels and times, from the forms in which tools save them."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trustgtn_fast.data.cells import as_mask, as_numbers, matches, refuse, shown, text_column
from trustgtn_fast.data.io.table import Table
from trustgtn_fast.data.io.writer import unguarded
from trustgtn_fast.data.layout import Layout
from trustgtn_fast.data.levels import ADVOGATO_SCALE, Levels, LevelsOption
from trustgtn_fast.data.names import plain, role_of
from trustgtn_fast.data.times import Times, parse_times
from trustgtn_fast.data.users import Users
from trustgtn_fast.errors import RowError

_SPREADSHEET_ERROR = r"^#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!)( in [A-Z]+\d+)?$"
_SAVETXT = r"-?\d\.\d{18}e[+-]\d\d"  # how NumPy writes any number
_ROUNDED = r"^\d([.,]\d+)?[eE]\+\d\d$"


def id_column(table: Table, position: int, known: Users | None) -> pa.ChunkedArray:
    """Ids as text. Some tools take them for numbers, and write 12 as 12.0 or 1.2e+01."""
    ids = _usable(table.columns[position])
    if _all_match(ids, rf"^({_SAVETXT}|-?\d+\.0+)$"):
        # A model may have users whose names really are 1.0 and 2.0.
        if known is not None and as_mask(pc.is_in(ids, known.ids)).any():
            return ids
        ids = text_column(as_numbers(ids))
    refuse(
        matches(ids, _ROUNDED),
        lambda i: (
            f"the id {shown(ids[i])} was saved as a floating-point number; "
            "save the ids again as text"
        ),
    )
    return ids


def level_column(table: Table, position: int) -> pa.ChunkedArray:
    level = _usable(table.columns[position])
    return text_column(as_numbers(level)) if _all_match(level, f"^{_SAVETXT}$") else level


def says_undirected(table: Table) -> bool:
    """Whether the file says so as a whole, or for every edge in a `Type` column, as Gephi does."""
    for name, column in zip(table.header or (), table.columns, strict=False):
        if plain(name) != "type":
            continue
        if (undirected := matches(text_column(column), "(?i)^undirected$")).any():
            refuse(
                ~undirected,
                lambda _: (
                    "only some edges are Undirected; list each of their directions as Directed"
                ),
            )
            return True
    return table.undirected


def _usable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column as text, unless a formula has failed in it."""
    text = text_column(column)
    if pc.any(pc.starts_with(text, "#")).as_py():
        refuse(
            matches(text, _SPREADSHEET_ERROR),
            lambda i: f"{shown(text[i])} is a spreadsheet's error; correct it or remove the row",
        )
    return unguarded(text)


def _all_match(text: pa.ChunkedArray, pattern: str) -> bool:
    """The first cell is tried alone, which spares most columns a pass."""
    return bool(matches(text[:1], pattern).any() and matches(text, pattern).all())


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
    column: pa.ChunkedArray, time_format: str | None, layout: Layout | None, are_numbers: bool
) -> tuple[Times, str | None]:
    """The times and their format: the given one, or else that of `layout` if it fits."""
    if time_format is None and layout is not None and layout.time_format is not None:
        with suppress(RowError):
            return parse_times(column, layout.time_format), layout.time_format
    date_order = None if layout is None else layout.date_order
    return parse_times(column, time_format, date_order, are_numbers), time_format
