import logging

import numpy as np
import pytest

from tests.data.helpers import spelled
from trustgtn_fast.data import Ratings, load_split, read_ratings, read_split, split_ratings
from trustgtn_fast.errors import InputError


def both_ways(edges=400, mirrored=1.0, timed=False, **options):
    """Random levels on distinct edges, a share of which is listed in the other direction too."""
    rng = np.random.default_rng(0)
    low, high = np.triu_indices(2 * int(edges**0.5), 1)
    chosen = rng.choice(len(low), edges, replace=False)
    rows = np.stack(
        [low[chosen], high[chosen], rng.integers(3, size=edges), rng.permutation(edges)]
    )
    mirrors = rows[[1, 0, 2, 3], : int(mirrored * edges)]
    rows = rng.permutation(np.concatenate([rows, mirrors], axis=1), axis=1)
    return Ratings.from_arrays(*rows[: 3 + timed], **options)


@pytest.mark.parametrize("edges", [400, 20_000])  # the larger is sampled first
def test_nine_tenths_with_a_mirror_make_ratings_undirected(edges, caplog):
    caplog.set_level(logging.INFO)
    assert not both_ways(edges, mirrored=0.8).undirected  # 1.6 of 1.8 rows
    assert not both_ways(edges, mirrored=0.1).undirected
    assert "undirected" not in caplog.text
    assert both_ways(edges, mirrored=0.83)[:5].undirected
    assert "undirected, as 91%" in caplog.text


def test_a_mirror_has_the_same_level_and_time():
    ends = ["a", "b", "c"], ["b", "a", "c"]
    assert Ratings.from_arrays(*ends, [1, 1, 2], [5, 5, 6]).undirected
    assert not Ratings.from_arrays(*ends, [1, 1, 2], [5, 6, 6]).undirected
    assert not Ratings.from_arrays(*ends, [1, 2, 2]).undirected
    assert not both_ways(separate_ids=True).undirected


@pytest.mark.parametrize(
    "options", [{"kind": "random"}, {"kind": "random", "by_row": True}, {"kind": "time"}]
)
def test_splits_keep_both_directions_together(options):
    ratings = both_ways(timed=True)
    split = split_ratings(ratings, valid_size=0.25, **options)
    for rows, size in ((split.train, 480), (split.valid, 160), (split.test, 160)):
        part = spelled(ratings[rows])
        assert len(part) == size
        assert set(part) == {(target, source, level) for source, target, level in part}


def test_the_last_of_repeats_is_kept_in_both_directions(write):
    rows = [*spelled(both_ways()), ("x", "y", "1"), ("y", "x", "1")]
    split = load_split(write("".join(",".join(row) + "\n" for row in rows * 2)), repeats="last")
    keys = split.ratings.group_keys()
    assert (split.rows_read, len(keys), len(set(keys))) == (1604, 802, 401)
    assert not np.isin(keys[split.test], keys[split.train]).any()


def test_a_test_file_may_not_hold_the_mirrors_of_training_ratings(write):
    with pytest.raises(InputError, match=r"test.csv, row 1: .* also in .*train.csv, row 1"):
        read_split(write("a,b,1\nb,c,2\n", "train.csv"), write("b,a,1\nc,b,2\n", "test.csv"))


@pytest.mark.parametrize(
    "content",
    [
        "% sym signed\n1 2 5\n2 3 7\n3 2 7\n",
        "# Undirected graph: a test\n1\t2\t5\n2\t3\t7\n",
        "Source,Target,Type,Weight\n1,2,Undirected,5\n2,3,Undirected,7\n",
        "%%MatrixMarket matrix coordinate integer symmetric\n%%a note\n3 3 2\n2 1 5\n3 2 7\n",
        "graph {\n1 -- 2 [level=5]\n2--3 [level=7]\n}\n",
        "*Vertices 3\n1 1\n2 2\n3 3\n*Edges\n1 2 5\n2 3 7\n",
    ],
)
def test_a_file_may_say_that_it_is_undirected(write, content):
    ratings = read_ratings(write(content))
    assert ratings.undirected
    assert sorted(map("".join, spelled(ratings))) == ["125", "215", "237", "327"]


def test_undirected_files_keep_their_own_rows(write):
    train = write("% sym\n1 2 5\n2 3 7\n", "train.txt")
    split = read_split(train, write("3 4 5\n", "test.txt"))
    assert spelled(split.ratings[split.test]) == [("3", "4", "5"), ("4", "3", "5")]
    with pytest.raises(InputError, match=r"test.txt, row 2: .* also in .*train.txt, row 3"):
        read_split(train, write("3 4 5\n3 2 5\n", "test.txt"))


def test_new_ratings_follow_the_old(write):
    old = both_ways()
    new = Ratings.from_arrays(list("abx"), list("bax"), [0, 1, 2])
    added = old.extended(new)[len(old) :]
    assert added.undirected
    assert spelled(added.latest()) == [("b", "a", "1"), ("a", "b", "1"), ("x", "x", "2")]
    read = read_ratings(write("a,b,1\n"), like=old)
    assert spelled(old.extended(read)[len(old) :]) == [("a", "b", "1"), ("b", "a", "1")]
    assert not new.extended(old).undirected
    assert not read_ratings(write("a,b,1\nb,a,1\n"), like=new).undirected
