"""Users from a file of one column, and what is to be removed: such users, or pairs."""

import re
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from trustgtn_fast.data.cells import is_empty, listed, matches, refuse
from trustgtn_fast.data.columns import ColumnsOption
from trustgtn_fast.data.io.fields import id_column
from trustgtn_fast.data.io.formats import read_table
from trustgtn_fast.data.io.header import Hints
from trustgtn_fast.data.io.pairs import read_pairs, spelled
from trustgtn_fast.data.io.table import Table
from trustgtn_fast.data.names import hint_of, plain, role_of
from trustgtn_fast.data.ratings import Ratings
from trustgtn_fast.errors import InputError, RowError

_LIST_NAMES = r"(user|account|seed|node|member)s?(id|name)?s?|ids?|names?"


class UserList(NamedTuple):
    ids: pa.Array
    side: str | None = None  # "source" or "target", if the header says so


def read_users(path: str | Path, *, like: Ratings, header: bool | None = None) -> UserList:
    """One column of ids, or the column `user` of a table such as `--standing` writes.

    A first row that names a user of `like` is never taken for a header.
    """
    table = _read(path, like)
    with table.located(path):
        found = _user_list(table, like, header)
        if found is None:
            raise InputError(
                f"expected one column of ids, or one named `user`, found {len(table.columns)}"
            )
        return found


def read_removals(
    path: str | Path, *, like: Ratings, columns: ColumnsOption = None, header: bool | None = None
) -> UserList | tuple[pa.Array, pa.Array]:
    """Users if the file has one column, and otherwise sources and targets."""
    table = _read(path, like)
    if len(table.columns) == 1:
        with table.located(path):
            users = _user_list(table, like, header)
        assert users is not None
        has_spaces = len(users.ids) and matches(users.ids, r"\s").all()
        if not has_spaces or like.users.has_any(users.ids):  # or else they separate two columns
            return users
    source, target = read_pairs(path, like=like, columns=columns, header=header)
    if like.users.has_any(source) and not like.users.has_any(target):
        raise InputError(
            f"{path}: it has several columns, so it lists pairs, but no target is known: "
            f"{listed(target[:3].to_pylist())}; to remove users, give one column"
        )
    return source, target


def _read(path: str | Path, like: Ratings) -> Table:
    return read_table(path, Hints(needed=1, header=False, known=like.users))


def _user_list(table: Table, like: Ratings, header: bool | None) -> UserList | None:
    names = table.header or [str(column[0].as_py()) for column in table.columns]
    position = 0
    if len(names) > 1:
        if "user" not in map(plain, names):
            return None
        position, header = list(map(plain, names)).index("user"), True
    name, side = names[position], None
    if like.layout is not None and like.layout.header is not None:
        ends = [plain(like.layout.header[i]) for i in like.layout.positions[:2]]
        side = dict(zip(ends, ("source", "target"), strict=True)).get(plain(name))
    side = side or {"source": "source", "target": "target"}.get(role_of(name) or "")
    if header is None:
        is_usual = side or hint_of(name) or re.fullmatch(_LIST_NAMES, plain(name))
        header = bool(is_usual) and not like.users.has_any([name])
    skipped = int(header and table.header is None)
    body = Table(None, [table.columns[position][skipped:]], table.rows[skipped:])
    try:
        ids = spelled(id_column(body, 0, like.users), like.users)
        refuse(is_empty(ids), lambda _: "the id is missing; fill it in or remove the row")
    except RowError as error:
        raise RowError(error.index + skipped, error.problem) from None
    return UserList(ids, side if header or table.header else None)
