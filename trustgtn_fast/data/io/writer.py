"""CSV output that is safe to open in a spreadsheet."""

from collections.abc import Iterable
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from trustgtn_fast.data.cells import NUMBER, Column, as_column

# Text that a spreadsheet would run gets an apostrophe in front. So does such text behind
# apostrophes of its own, which lets the readers undo it.
_FORMULA = r"'*[-=+@\t\r]"
_BATCH_ROWS = 1 << 16


def write_csv(tables: pa.Table | Iterable[pa.Table], file: BinaryIO) -> None:
    """Write a table, or a stream of tables under one header, as UTF-8. Nulls are empty cells."""
    for n, table in enumerate([tables] if isinstance(tables, pa.Table) else tables):
        if n == 0:
            file.write(_lines([pa.array([name]) for name in table.column_names]))
        for start in range(0, len(table), _BATCH_ROWS):
            file.write(_lines(table.slice(start, _BATCH_ROWS).columns))


def unguarded(text: Column) -> Column:
    """Cells without the apostrophe that `write_csv` puts before a formula."""
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.replace_substring_regex(text, f"^'({_FORMULA})", r"\1")


def _lines(columns: list[Column]) -> pa.Buffer:
    # Arrow's own writer quotes all text or none.
    rows = pc.binary_join_element_wise(*map(_cells, columns), ",")
    rows = pc.binary_join_element_wise(rows, "", "\n").combine_chunks()
    return pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "")[0].as_buffer()


def _cells(values: Column) -> pa.ChunkedArray:
    column = as_column(values)
    text = column.cast(pa.string()).fill_null("")
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return text
    formula = pc.match_substring_regex(text, f"^{_FORMULA}")
    if pc.any(formula).as_py():
        negative = pc.and_(pc.starts_with(text, "-"), pc.match_substring_regex(text, f"^{NUMBER}$"))
        guarded = pc.binary_join_element_wise("'", text, "")
        text = pc.if_else(pc.and_not(formula, negative), guarded, text)
    # Spreadsheets also split at semicolons and tabs, depending on the locale.
    special = pc.match_substring_regex(text, r'[",;\t\r\n]')
    if pc.any(special).as_py():
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(special, quoted, text)
    return text
