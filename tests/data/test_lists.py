"""Files that list users, or what is to be removed."""

import pytest

from trustgtn_fast import InputError, Ratings
from trustgtn_fast.data import UserList, read_removals, read_users

LIKE = Ratings.from_arrays(
    ["007", "Ann Lee", "site|17", "id"], ["12", "=1", "12", "12"], [1, 2, 1, 2]
)


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "list.csv").write_text(text, encoding="utf-8")
        return tmp_path / "list.csv"

    return write


@pytest.mark.parametrize("read", [read_users, read_removals])
@pytest.mark.parametrize(
    ("text", "ids", "side"),
    [
        ("007\n12", ["007", "12"], None),
        ("\ufeffUser ID\r\n007\r\n\r\n 12 \r\n", ["007", "12"], None),
        ("# banned today\nAnn Lee\n", ["Ann Lee"], None),
        ("site|17\nsite|18\n", ["site|17", "site|18"], None),
        ("id\n12\n", ["id", "12"], None),  # a user of that name
        ("stranger\n'=1\n", ["stranger", "=1"], None),
        ("user\n12.0\n", ["12"], None),
        ("target\n12\n", ["12"], "target"),
        ("user\n", [], None),
    ],
)
def test_one_column(file, read, text, ids, side):
    found = read(file(text), like=LIKE)
    assert (found.ids.to_pylist(), found.side) == (ids, side)


def test_a_table_of_standings_lists_users(file):
    assert read_users(file("user,standing\n007,0.5\n"), like=LIKE).ids.to_pylist() == ["007"]
    with pytest.raises(InputError, match="expected one column of ids"):
        read_users(file("007,12\n"), like=LIKE)
    with pytest.raises(InputError, match="row 3: "):
        read_users(file("user\n007\n1.2E+11\n"), like=LIKE)


@pytest.mark.parametrize(
    "text", ["007,12\n", "007 12\n", "007\t12\t1\n", "target;source\n12;007\n"]
)
def test_pairs_to_remove(file, text):
    found = read_removals(file(text), like=LIKE)
    assert not isinstance(found, UserList)
    assert [column.to_pylist() for column in found] == [["007"], ["12"]]
