"""Users: text ids, and the dense indices that stand for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trustgtn_fast.data.cells import Indices, as_text, distinct, is_empty, refuse, text_column
from trustgtn_fast.errors import InputError

TRUSTER, TRUSTEE = 0, 1


@dataclass(frozen=True, eq=False)
class Users:
    """User i has the id `ids[i]`.

    Where trusters and trustees are separate sets of ids, `side[i]` is 0 for a truster and 1 for a
    trustee, and the same id may stand on both sides for two different users.
    """

    ids: pa.Array
    side: NDArray[np.int8] | None = None

    @classmethod
    def numbered(cls, count: int) -> "Users":
        """Users whose ids are their indices."""
        return cls(as_text(np.arange(count)))

    @classmethod
    def separate(cls, trusters: pa.Array, trustees: pa.Array) -> "Users":
        side = np.repeat(np.array([TRUSTER, TRUSTEE], np.int8), [len(trusters), len(trustees)])
        return cls(pa.concat_arrays([trusters, trustees]), side)

    def __len__(self) -> int:
        return len(self.ids)

    def find(self, ids: Any, side: int) -> Indices:
        """The index of each id, matched as text, or -1. `side` only counts for separate sets."""
        if self.side is None:
            return _positions(ids, self.ids)
        members = np.flatnonzero(self.side == side)
        return np.append(members, -1)[_positions(ids, self.ids.take(members))]

    def names(self, index: Any) -> pa.Array:
        """The id of each index."""
        return self.ids.take(np.asarray(index, dtype=np.int64))

    def extended(self, other: "Users") -> tuple["Users", Indices]:
        """These users followed by the new ones of `other`, and where each of `other` now is."""
        if (self.side is None) != (other.side is None):
            raise InputError("only one of the two sets of ratings has separate ids; both must")
        index = self.find(other.ids, TRUSTER)
        if other.side is not None:
            index = np.where(other.side == TRUSTER, index, self.find(other.ids, TRUSTEE))
        new = np.flatnonzero(index < 0)
        index[new] = len(self) + np.arange(len(new))
        side = None
        if self.side is not None and other.side is not None:
            side = np.concatenate([self.side, other.side[new]])
        return Users(pa.concat_arrays([self.ids, other.names(new)]), side), index


def index_users(source: Any, target: Any, separate_ids: bool) -> tuple[Users, Indices, Indices]:
    """The users that two columns of ids name, and both columns as indices."""
    source, target = id_columns(source, target)
    if separate_ids:
        (trusters, source), (trustees, target) = distinct(source), distinct(target)
        return Users.separate(trusters, trustees), source, target + len(trusters)
    ids, index = distinct(pa.chunked_array(source.chunks + target.chunks, pa.string()))
    return Users(ids), index[: len(source)], index[len(source) :]


def id_columns(source: Any, target: Any) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Both columns as text, with an id in every cell."""
    source, target = text_column(source), text_column(target)
    refuse(is_empty(source), lambda _: "the source id is missing; fill it in or remove the row")
    refuse(is_empty(target), lambda _: "the target id is missing; fill it in or remove the row")
    return source, target


def _positions(ids: Any, among: pa.Array) -> Indices:
    found = pc.index_in(text_column(ids), value_set=among).fill_null(-1)
    return np.array(found.to_numpy(), dtype=np.int64)
