"""Ratings, pairs and features from files."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trustgtn_fast.data.cells import (
    Indices,
    as_mask,
    as_numbers,
    as_text,
    is_empty,
    matches,
    refuse,
    shown,
    text_column,
)
from trustgtn_fast.data.columns import ROLES, ColumnsOption, find_columns, role_of
from trustgtn_fast.data.header import Hints
from trustgtn_fast.data.levels import ADVOGATO_SCALE, BinsOption, Levels, LevelsOption
from trustgtn_fast.data.ratings import Ratings, check_size
from trustgtn_fast.data.tables import Table, read_table
from trustgtn_fast.data.times import as_seconds
from trustgtn_fast.data.users import TRUSTEE, TRUSTER, Users, id_columns
from trustgtn_fast.data.writer import unguarded
from trustgtn_fast.errors import InputError, RowError

log = logging.getLogger(__name__)


class ReadOptions(TypedDict, total=False):
    """How to read a file of ratings. None, like leaving an option out, lets the file decide."""

    columns: ColumnsOption  # names or positions from 1: source, target, level and perhaps time
    levels: LevelsOption  # names from low to high, or the `Levels` of a trained model
    bins: BinsOption  # cuts that divide numbers into levels
    separate_ids: bool  # sources and targets are different sets of users
    header: bool | None  # whether the first row names the columns
    time_format: str | None  # as for strptime


def read_ratings(path: str | Path, **options: Unpack[ReadOptions]) -> Ratings:
    """Read delimited text (plain or gzipped), Parquet, xlsx or a Graphviz graph."""
    return read_rating_files([path], **options).ratings


@dataclass(frozen=True)
class RatingFiles:
    """The ratings of several files, one after another, and where each row came from."""

    ratings: Ratings
    origins: list[tuple[Path, Indices]]  # each file, and the row numbers of its ratings

    def rows(self) -> list[Indices]:
        """Each file's rows of `ratings`."""
        ends = np.cumsum([len(numbers) for _, numbers in self.origins])
        return np.split(np.arange(len(self.ratings)), ends[:-1])

    def place(self, index: int) -> str:
        return _place(self.origins, index)


def read_rating_files(paths: Sequence[str | Path], **options: Unpack[ReadOptions]) -> RatingFiles:
    """Read files together, so that they share their users, levels and way of writing dates."""
    if unknown := options.keys() - ReadOptions.__annotations__.keys():
        raise TypeError(f"unknown options for reading: {', '.join(sorted(unknown))}")
    hints = Hints(needed=3, columns=options.get("columns"), header=options.get("header"))
    origins, files = [], []
    for path in paths:
        table = read_table(path, hints)
        with table.located():
            files.append(_rating_columns(table, hints.columns, options.get("levels")))
        origins.append((table.path, table.rows))
    # Without `strict`, times that only some of the files have are left out.
    source, target, level, *time = (
        pa.chunked_array([chunk for part in parts for chunk in part.chunks], pa.string())
        for parts in zip(*files, strict=False)
    )
    try:
        ratings = Ratings.from_arrays(
            source,
            target,
            level,
            as_seconds(time[0], options.get("time_format")) if time else None,
            levels=options.get("levels"),
            bins=options.get("bins"),
            separate_ids=options.get("separate_ids", False),
        )
    except RowError as error:
        raise InputError(f"{_place(origins, error.index)}: {error.problem}") from None
    except InputError as error:
        raise InputError(f"{paths[0]}: {error}") from None
    _describe(ratings)
    return RatingFiles(ratings, origins)


def read_pairs(
    path: str | Path,
    *,
    columns: ColumnsOption = None,
    known: Users | None = None,
    header: bool | None = None,
) -> tuple[pa.Array, pa.Array]:
    """The source and target ids of a file. A first row of `known` users is never a header."""
    table = read_table(path, Hints(needed=2, columns=columns, header=header, known=known))
    with table.located():
        positions = find_columns(table.header, len(table.columns), columns, needed=2)
        source, target = _pair_columns(table, positions)
    return as_text(source), as_text(target)


def read_features(path: str | Path, users: Users) -> NDArray[np.float32]:
    """A row of numbers per user, as [users, features], from a file whose first column is the id.

    A user who is not in the file gets the mean of those who are. Other ids are ignored.
    """
    table = read_table(path, Hints(needed=2, known=users))
    with table.located():
        if len(table.columns) < 2:
            raise InputError("expected an id and at least one number in each row")
        row = _feature_rows(unguarded(text_column(table.columns[0])), users)
        found = row >= 0
        if not found.any():
            raise InputError(
                f"no id in the first column is a user's, such as {shown(users.ids[0])}"
            )
        values = np.stack([_feature(column) for column in table.columns[1:]], axis=1)
    features = values[row]
    if not found.all():
        features[~found] = features[found].mean(axis=0, dtype=np.float64)
        log.warning(f"{path}: {(~found).sum():,} users have no features and get the mean")
    return features


def _place(origins: list[tuple[Path, Indices]], index: int) -> str:
    for path, numbers in origins:
        if index < len(numbers):
            return f"{path}, row {numbers[index]}"
        index -= len(numbers)
    raise IndexError(index)


def _rating_columns(
    table: Table, columns: ColumnsOption, levels: LevelsOption
) -> list[pa.ChunkedArray]:
    """The source, target, level and perhaps time, as text."""
    check_size(len(table.rows))
    if not len(table.rows):
        raise InputError("there are no ratings below the header")
    if columns is None and (level := _one_hot_level(table, levels)) is not None:
        ends = find_columns(table.header and table.header[:2], 2, None, needed=2)
        log.info(f"{table.path}: one-hot levels")
        return [*_pair_columns(table, ends), level]
    positions = find_columns(table.header, len(table.columns), columns, needed=3)
    names = [shown(table.header[i]) if table.header else f"column {i + 1}" for i in positions]
    roles = ", ".join(f"{role} = {name}" for role, name in zip(ROLES, names, strict=False))
    log.info(f"{table.path}: {roles}")
    level, *time = (text_column(table.columns[i]) for i in positions[2:])
    return [*_pair_columns(table, positions), unguarded(level), *time]


def _pair_columns(table: Table, positions: list[int]) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """The two columns of ids, unless the tool that saved them has taken them for numbers."""
    source, target = id_columns(*(table.columns[i] for i in positions[:2]))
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


def _one_hot_level(table: Table, levels: LevelsOption) -> pa.ChunkedArray | None:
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


def _feature_rows(ids: pa.ChunkedArray, users: Users) -> Indices:
    """Each user's row, or -1."""
    refuse(is_empty(ids), lambda _: "the id is missing; fill it in or remove the row")
    # Tools that save ids and features as one matrix write the id 12 as 12.0.
    is_float = matches(ids, r"^-?\d+\.\d+(e\+\d+)?$") & ~as_mask(pc.is_in(ids, users.ids))
    ids = pc.if_else(is_float, text_column(as_numbers(pc.if_else(is_float, ids, None))), ids)
    rows = Users(as_text(ids))
    refuse(
        rows.find(ids, TRUSTER) != np.arange(len(ids)),
        lambda i: f"the id {shown(ids[i])} has a row already; keep one",
    )
    return rows.find(users.ids, TRUSTER)


def _feature(column: pa.ChunkedArray) -> NDArray[np.float32]:
    text = text_column(column).fill_null("")
    numbers = as_numbers(text)
    refuse(
        ~(np.abs(numbers) <= np.finfo(np.float32).max),
        lambda i: f"the feature {shown(text[i])} is not a finite number",
    )
    return numbers.astype(np.float32)


def _describe(ratings: Ratings) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    users, levels = ratings.users, ratings.levels
    if users.side is None:
        gives, gets = (
            np.bincount(end, minlength=len(users)) > 0 for end in (ratings.source, ratings.target)
        )
        both = (gives & gets).mean()
    else:
        shared = as_mask(pc.is_in(users.ids, users.ids.filter(users.side == TRUSTEE)))
        count = shared[users.side == TRUSTER].sum()
        both = count / (len(users) - count)
    log.info(
        f"{len(ratings):,} ratings among {len(users):,} users; "
        f"{both:.0%} of the ids appear in both columns"
    )
    counts = np.bincount(ratings.level, minlength=len(levels))
    order = "in no order (see --levels)" if levels.values is None else "from low to high"
    each = ", ".join(f"{shown(n)} {c:,}" for n, c in zip(levels.names, counts, strict=True))
    log.info(f"levels {order}: {each}")
