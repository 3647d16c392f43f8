"""Numbers about users, from a file."""

import logging
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trustgtn_fast.data.cells import (
    Indices,
    as_mask,
    as_numbers,
    is_empty,
    matches,
    refuse,
    shown,
    text_column,
)
from trustgtn_fast.data.ids import as_text
from trustgtn_fast.data.io.formats import read_table
from trustgtn_fast.data.io.header import Hints
from trustgtn_fast.data.io.writer import unguarded
from trustgtn_fast.data.users import TRUSTER, Users
from trustgtn_fast.errors import InputError

log = logging.getLogger(__name__)


def read_features(path: str | Path, users: Users) -> NDArray[np.float32]:
    """A row of numbers per user, as [users, features], from a file whose first column is the id.

    A user who is not in the file gets the mean of those who are. Other ids are ignored.
    """
    table = read_table(path, Hints(needed=2, known=users))
    with table.located(path):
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
