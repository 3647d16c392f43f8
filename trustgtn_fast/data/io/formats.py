"""Which format a file has, and who reads it."""

import re
import zlib
from collections.abc import Callable
from lzma import LZMAError
from pathlib import Path
from zipfile import BadZipFile

import pyarrow as pa

from trustgtn_fast.data.io import graphs
from trustgtn_fast.data.io.columnar import read_json_lines, read_parquet
from trustgtn_fast.data.io.delimited import read_delimited
from trustgtn_fast.data.io.dot import read_dot
from trustgtn_fast.data.io.files import as_utf8, unpacked
from trustgtn_fast.data.io.header import Hints
from trustgtn_fast.data.io.table import Table
from trustgtn_fast.data.io.workbook import read_workbook
from trustgtn_fast.errors import InputError, RowError

_SAVE_AS_TABLE = "save the table as CSV, xlsx or Parquet"
_FROM_SPARSE = "load the matrices with SciPy and pass them to Ratings.from_sparse"
_NOT_READ = {
    ".xls": f"Excel's old .xls format is not read; {_SAVE_AS_TABLE}",
    ".xlsb": f"Excel's binary .xlsb format is not read; {_SAVE_AS_TABLE}",
    ".ods": f"OpenDocument spreadsheets are not read; {_SAVE_AS_TABLE}",
    ".numbers": f"Numbers spreadsheets are not read; {_SAVE_AS_TABLE}",
    ".feather": f"Feather files are not read; {_SAVE_AS_TABLE}",
    ".mat": f"MATLAB files are not read; {_FROM_SPARSE}",
    ".npz": f"NumPy archives are not read; {_FROM_SPARSE}",
    ".npy": "NumPy files are not read; load the array and pass it to Ratings.from_arrays",
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar"), "such archives are not read; unpack it"),
}
# These text formats go by many suffixes, but each declares itself in its first lines.
_COMMENTS = rb"\s*(?:[#%].*\n\s*)*"
_TEXT_FORMATS: dict[bytes, Callable[[bytes], Table]] = {
    rb"%%MatrixMarket": graphs.read_matrix_market,
    rb'\s*(\[\s*[{\[]|\{\s*")': read_json_lines,
    rb"\s*<(\?xml|graphml|gexf)": graphs.read_xml,
    _COMMENTS + rb"(?i:\*(vertices|network))\s": graphs.read_pajek,
    _COMMENTS + rb"((Creator|Version) .*\n)*graph\s*\[": graphs.read_gml,
    _COMMENTS + rb"\S+ \S+ \{('|\})": graphs.read_edge_dictionaries,
    rb"\s*(strict )?(di)?graph( .*)?\s*\{": read_dot,
}
_HEAD_BYTES = 4096


def read_table(path: str | Path, hints: Hints) -> Table:
    """Read a file in the format that its name or first lines give, or else as delimited text."""
    try:
        table = _read(Path(path), hints)
    except RowError as error:
        raise InputError(f"{path}, row {error.index + 1}: {error.problem}") from None
    except (
        *(InputError, OSError, pa.ArrowException),
        *(EOFError, zlib.error, LZMAError, BadZipFile, RuntimeError),  # from a damaged archive
    ) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{path}: {reason}") from None
    if not table.columns:
        raise InputError(f"{path}: the file has no rows")
    return table


def _read(path: Path, hints: Hints) -> Table:
    # Parquet compresses its own content, even where the file's name ends in .gz.
    if re.search(r"\.(parquet|pq)(\.gz|\.gzip)?$", path.name.lower()):
        return read_parquet(path)
    suffix, content = unpacked(path)
    if suffix in _NOT_READ:
        raise InputError(_NOT_READ[suffix])
    if suffix in (".parquet", ".pq"):
        raise InputError("Parquet is not read from inside an archive; unpack it")
    if suffix in (".xlsx", ".xlsm"):
        return read_workbook(content, hints)
    content = as_utf8(content)
    if suffix in (".dot", ".gv"):
        return read_dot(content)
    for opening, reader in _TEXT_FORMATS.items():
        if re.match(opening, content[:_HEAD_BYTES]):
            return reader(content)
    return read_delimited(content, hints)
