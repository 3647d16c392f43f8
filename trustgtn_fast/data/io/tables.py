"""Any supported file as a table of cells that remembers the file's row numbers."""

import gzip
import logging
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import webencodings

from trustgtn_fast.data.cells import (
    Indices,
    as_mask,
    cell_text,
    is_empty,
    listed,
    matches,
    refuse,
    shown,
)
from trustgtn_fast.data.io.delimited import parse_delimited
from trustgtn_fast.data.io.header import COMMENT, SAMPLE_ROWS, Hints, Row, find_header
from trustgtn_fast.errors import InputError, RowError

log = logging.getLogger(__name__)

_Parsed: TypeAlias = tuple[Row | None, list[pa.ChunkedArray], Indices]

_DOT_ID = r'"[^"]*"|[^\s"\[\];]+'
_DOT_EDGE = (
    rf"^\s*(?P<source>{_DOT_ID})\s*->\s*(?P<target>{_DOT_ID})\s*"
    r'\[(?:[^\]]*[\s,;])?level\s*=\s*(?P<level>"[^"]*"|[^\s,;\]]+)[^\]]*\]\s*;?\s*$'
)


@dataclass(frozen=True)
class Table:
    path: Path
    header: Row | None
    columns: list[pa.ChunkedArray]
    rows: Indices  # each record's row in the file, from 1
    undirected: bool = False  # whether the file says so

    @contextmanager
    def located(self) -> Iterator[None]:
        """Add the file, and the row if there is one, to errors about these records."""
        try:
            yield
        except RowError as error:
            raise InputError(
                f"{self.path}, row {self.rows[error.index]}: {error.problem}"
            ) from None
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None


def read_table(path: str | Path, hints: Hints) -> Table:
    """Read a file in the format that its name gives, and as delimited text by default."""
    path = Path(path)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        if suffix in (".parquet", ".pq"):
            header, columns, rows = _parquet(path)
        elif suffix in (".xlsx", ".xlsm"):
            header, columns, rows = _tidy(*_workbook(path, hints))
        elif suffix in (".dot", ".gv"):
            header, columns, rows = _graphviz(_text(path))
        elif suffix in (".xls", ".ods", ".numbers", ".json", ".jsonl", ".zip"):
            raise InputError(f"{suffix} files are not read; save the table as CSV, xlsx or Parquet")
        else:
            header, columns, rows = _tidy(*parse_delimited(_text(path), hints))
    except RowError as error:
        raise InputError(f"{path}, row {error.index + 1}: {error.problem}") from None
    except (InputError, OSError, EOFError, zlib.error, pa.ArrowInvalid) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{path}: {reason}") from None
    if not columns:
        raise InputError(f"{path}: the file has no rows")
    return Table(path, header, columns, rows + 1)


def _text(path: Path) -> bytes:
    """The file as UTF-8 with LF line ends."""
    advice = 'save it as UTF-8 ("CSV UTF-8" in Excel)'
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        try:
            text: str = webencodings.decode(file.read(), "utf-8", errors="strict")[0]
        except UnicodeDecodeError as error:
            row = error.object.count(b"\n", 0, error.start)
            raise RowError(row, f"this is not UTF-8 text; {advice}") from None
    if "\0" in text:
        raise InputError(f"the file has NUL bytes, so it is not UTF-8 text; {advice}")
    return text.encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _tidy(header: Row | None, columns: list[pa.ChunkedArray], rows: Indices) -> _Parsed:
    """Trim the cells, and drop what holds no data: empty rows and columns, comments, headers."""
    if not len(rows):
        return header, columns, rows
    columns = [pc.utf8_trim_whitespace(column) for column in columns]
    drop = np.logical_and.reduce([is_empty(column) for column in columns])
    if (comments := matches(columns[0], COMMENT)).any():
        log.warning(
            f"rows that begin with # or % are skipped as comments: {comments.sum():,} among the "
            f"records, from row {rows[comments.argmax()] + 1}"
        )
        drop |= comments
    if header is not None:  # files that were joined end to end repeat it
        repeats = [as_mask(pc.equal(c, name)) for c, name in zip(columns, header, strict=False)]
        drop |= np.logical_and.reduce(repeats)
    if drop.any():
        columns, rows = [column.filter(~drop) for column in columns], rows[~drop]

    names = (header or []) + [""] * len(columns)
    used = [i for i, column in enumerate(columns) if names[i] or not is_empty(column).all()]
    if header is None:
        return None, columns[used[0] : used[-1] + 1] if used else [], rows
    width = max(i for i, name in enumerate(header) if name) + 1
    if width > len(columns):
        raise RowError(rows[0], f"there are {len(columns)} cells under the header {listed(header)}")
    for column in columns[len(header) :]:
        if (filled := ~is_empty(column)).any():
            raise RowError(rows[filled.argmax()], f"there are more cells than in {listed(header)}")
    return [names[i] for i in used], [columns[i] for i in used], rows


def _parquet(path: Path) -> _Parsed:
    import pyarrow.parquet

    path.stat()  # Arrow's own message for a missing file is only its name
    table = pyarrow.parquet.read_table(path)
    names = table.column_names
    header = None if names == [str(i) for i in range(len(names))] else names
    return header, table.columns, np.arange(len(table))


def _workbook(path: Path, hints: Hints) -> _Parsed:
    """The first visible sheet that is wide enough to be the table."""
    import openpyxl  # slow to import

    sheets: dict[str, list[Row]] = {}
    with path.open("rb") as file:
        try:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some writers understate them, which would cut rows
                    sheets[sheet.title] = [list(map(_shown_text, row)) for row in sheet.iter_rows()]
        except Exception as error:  # a damaged workbook can raise nearly anything
            raise InputError(f"this is not a readable xlsx workbook ({error})") from error
    tables = [
        title
        for title, cells in sheets.items()
        if any(sum(map(bool, row)) >= hints.needed for row in cells)
    ]
    if not tables:
        raise InputError(f"no sheet has a table of {hints.needed} or more columns")
    if len(tables) > 1:
        log.warning(f"{path}: reading the sheet {shown(tables[0])}, not {listed(tables[1:])}")
    cells = sheets[tables[0]]
    width = max(map(len, cells))
    cells = [row + [""] * (width - len(row)) for row in cells]
    header, start = find_header(cells[:SAMPLE_ROWS], hints)
    columns = [
        pa.chunked_array([[row[i] for row in cells[start:]]], pa.string()) for i in range(width)
    ]
    return header, columns, np.arange(start, len(cells))


def _shown_text(cell: Any) -> str:
    """A cell as its owner sees it: 7 in the format 000 is 007."""
    text = (cell_text(cell.value) or "").strip()
    if text.isdecimal() and cell.data_type == "n" and set(cell.number_format) == {"0"}:
        return text.zfill(len(cell.number_format))
    return text


def _graphviz(data: bytes) -> _Parsed:
    """Lines such as `a -> b [level="Master"];`, as in Advogato's dumps."""
    text = pa.array([data], pa.large_string())
    lines = pc.replace_substring_regex(
        pc.split_pattern(text, "\n").flatten(), r'("[^"]*")|/\*.*?\*/|//.*|^#.*', r"\1"
    )
    edges = pc.extract_regex(lines, _DOT_EDGE)
    is_edge = as_mask(edges.is_valid())
    refuse(
        matches(lines, "->|--") & ~is_edge,
        lambda i: f'expected one edge such as a -> b [level="Master"], found {shown(lines[i])}',
    )
    fields = edges.filter(is_edge).flatten()
    columns = [pa.chunked_array([pc.utf8_trim(field, '"')]) for field in fields]
    return ["source", "target", "level"], columns, np.flatnonzero(is_edge)
