"""Which column is the source, the target, the level and the time."""

import re
from collections.abc import Sequence
from typing import TypeAlias

from trustgtn_fast.data.cells import listed, shown
from trustgtn_fast.errors import InputError

ColumnsOption: TypeAlias = Sequence[str | int] | None

_USUAL_NAMES = {
    "source": "source src from truster trustor rater reviewer voter sender giver buyer certifier "
    "signer user1 usera node1",
    "target": "target tgt dst dest destination to trustee ratee rated reviewee recipient receiver "
    "seller user2 userb node2",
    "level": "level rating trust score sign weight label stars value grade vote trustlevel "
    "trustscore trustvalue trustrating edgetype edgeweight edgelabel edgeattr",
    "time": "time timestamp date datetime ts when created createdat ratedat unixtime epoch "
    "ratingdate ratingtime edgetime",
}
_ROLE_OF = {name: role for role, names in _USUAL_NAMES.items() for name in names.split()}
ROLES = tuple(_USUAL_NAMES)
_ROW_LABEL = re.compile(r"|id|no|row|index|unnamed0|indexlevel0")


def plain(name: str) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def role_of(name: str) -> str | None:
    """The role that a column of this name usually has: `FromNodeId` is a source."""
    name = plain(re.sub(r"\(.*\)|\[.*\]", "", name))
    core = re.sub(r"^(user|node|id)|(user|node)?(id|name)?$", "", name)
    return _ROLE_OF.get(name) or _ROLE_OF.get(core)


def is_position(column: str | int) -> bool:
    return str(column).strip().isdecimal()


def _named(header: Sequence[str], role: str) -> int | None:
    """The column whose name gives it this role, if any."""
    found = [i for i, name in enumerate(header) if role_of(name) == role]
    found = [i for i in found if plain(header[i]) == role] or found
    if len(found) > 1:
        names = listed(header[i] for i in found)
        raise InputError(f"each of {names} could be the {role}; choose with --columns")
    return found[0] if found else None


def find_columns(
    header: Sequence[str] | None, width: int, columns: ColumnsOption, needed: int
) -> list[int]:
    """The positions of the first `needed` of `ROLES`, followed by the time's if there is one."""
    wanted = ", ".join(ROLES[:needed])
    if columns is not None:
        if isinstance(columns, str) or not needed <= len(columns) <= len(ROLES):
            raise InputError(f"--columns takes a list of {wanted}, found {shown(columns)}")
        positions = [_position(column, header, width) for column in columns]
        if len(set(positions)) < len(positions):
            raise InputError(f"--columns names a column twice: {listed(columns)}")
        return positions
    if width < needed:
        raise InputError(f"{needed} columns are needed ({wanted}), found {width}")
    if header is None:
        if width > len(ROLES) and needed > 2:
            raise InputError(
                f"there are {width} columns and no header; choose with --columns 1,2,3"
            )
        return list(range(min(width, len(ROLES))))

    found = [_named(header, role) for role in ROLES[:needed]]
    time = _named(header, "time") if needed > 2 else None
    spare = [
        i
        for i, name in enumerate(header)
        if role_of(name) is None and not _ROW_LABEL.fullmatch(plain(name))
    ]
    # Columns of other names fill the open roles in order, provided that there is no choice.
    open_roles = found.count(None)
    unnamed_ratings = needed == 2 and len(spare) == width == 3
    if open_roles and open_roles != len(spare) and not unnamed_ratings:
        raise InputError(
            f"cannot tell the {ROLES[found.index(None)]} among the columns {listed(header)}; "
            f"give the {wanted} with --columns"
        )
    positions = [spare.pop(0) if position is None else position for position in found]
    return positions if time is None else [*positions, time]


def _position(column: str | int, header: Sequence[str] | None, width: int) -> int:
    if is_position(column):
        if not 1 <= int(column) <= width:
            raise InputError(f"there is no column {column}; --columns counts from 1 to {width}")
        return int(column) - 1
    names = list(header or ())
    found = [i for i, name in enumerate(names) if name == column]
    found = found or [i for i, name in enumerate(names) if plain(name) == plain(str(column))]
    if len(found) != 1:
        among = f"the columns are {listed(names)}" if names else "there is no header"
        raise InputError(
            f"{len(found) or 'no'} columns are named {shown(column)}: {among}; "
            "--columns takes names or positions"
        )
    return found[0]
