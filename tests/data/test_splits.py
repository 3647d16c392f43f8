from dataclasses import replace

import numpy as np
import pytest

from tests.data.helpers import published_test_rows, spelled
from trustgtn_fast.data import Ratings, generate_ratings, load_split, read_split, split_ratings
from trustgtn_fast.errors import InputError


@pytest.fixture(scope="module")
def ratings():
    return generate_ratings(100, 1000)


def test_random_splits_are_stratified_partitions(ratings):
    split = split_ratings(ratings, valid_size=0.25)
    parts = split.train, split.valid, split.test
    assert [len(part) for part in parts] == [600, 200, 200]
    assert sorted(np.concatenate(parts)) == list(range(1000))
    counts = np.bincount(ratings.level[split.test])
    assert np.abs(counts - np.bincount(ratings.level) / 5).max() < 1


def test_random_splits_draw_the_rows_that_scikit_learn_draws():
    rng = np.random.default_rng(0)
    for seed in range(150):
        # Equal counts make the levels' remainders tie.
        counts = rng.choice([11, 11, 25, 49, rng.integers(10, 300)], size=rng.integers(2, 9))
        level = rng.permutation(np.repeat(np.arange(len(counts)), counts))
        share = rng.choice([0.1, 0.15, 0.2, 0.5, 0.6])
        rated = Ratings.from_arrays(range(len(level)), ["t"] * len(level), level)
        split = split_ratings(rated, train_size=1 - share, seed=seed)
        assert np.array_equal(split.test, published_test_rows(level, share, seed))


def test_the_generated_split_stays_the_same():
    assert load_split(None, valid=0.1).hash == "425aa56104540b5c"


def test_the_seed_alone_draws_the_test_rows(ratings):
    split = split_ratings(ratings)
    assert np.array_equal(split.test, split_ratings(ratings, valid_size=0.1).test)
    assert split.hash == split_ratings(ratings).hash != split_ratings(ratings, seed=1).hash
    assert len(split_ratings(ratings, train_size=1).train) == 1000


def test_the_ratings_of_a_pair_move_together(ratings):
    twice = ratings.extended(replace(ratings, level=ratings.level[::-1]))
    split, keys = split_ratings(twice), twice.pair_keys()
    assert len(split.test) == 400
    assert not np.isin(keys[split.test], keys[split.train]).any()


def test_a_rare_level_goes_to_training():
    split = split_ratings(Ratings.from_arrays(range(21), range(21), [9] + [1, 2] * 10))
    assert 0 in split.train
    assert len(split.test) == 4


def test_time_splits_do_not_part_equal_times():
    time = [9, 8, 8, 8, 5, 4, 3, 2, 1, 0]
    ratings = Ratings.from_arrays(range(10), range(10), [0, 1] * 5, time)
    split = split_ratings(ratings, train_size=0.7, valid_size=0.3)
    assert split.kind == "time"
    assert (split.train.tolist(), split.valid.tolist()) == ([9, 8, 7, 6], [5, 4])
    assert split.test.tolist() == [1, 2, 3, 0]
    assert split_ratings(ratings, kind="random").kind == "random"


def test_fixed_files_share_ids_and_levels(write):
    split = read_split(
        write("a,b,1\nb,c,3\n", "train.csv"),
        write("to;from;score\na;d;3.0\n", "test.csv"),
        write("b a 2\n", "valid.txt"),
    )
    assert (split.kind, len(split.ratings.users)) == ("files", 4)
    assert split.ratings.levels.names == ("1", "2", "3")
    assert spelled(split.ratings[split.test]) == [("d", "a", "3")]
    assert spelled(split.ratings[split.valid]) == [("b", "a", "2")]


def test_errors_name_the_right_file(write):
    train = write("a,b,1\nb,c,2\n", "train.csv")
    with pytest.raises(InputError, match=r"test.csv, row 2: .* also in .*train.csv, row 1"):
        read_split(train, write("c,a,1\na,b,2\n", "test.csv"))
    with pytest.raises(InputError, match=r"test.csv, row 1: the level is missing"):
        read_split(train, write("c,a,NaN\n", "test.csv"))


def test_a_pair_may_be_rated_anew_in_the_test_file(write):
    train = write("a,b,1,10\nb,c,2,20\n", "train.csv")
    assert len(read_split(train, write("a,b,2,30\n", "test.csv")).test) == 1
    with pytest.raises(InputError, match="overlap"):
        read_split(train, write("a,b,1,10\n", "test.csv"))


def test_load_split_combines_files_and_shares(write):
    data = write("".join(f"u{n % 50},v,{n % 2}\n" for n in range(60)))
    other = write("v,w,1\n", "other.csv")

    def sizes(**options):
        split = load_split(data, repeats="last", **options)
        return split.kind, split.rows_read, len(split.train), len(split.valid), len(split.test)

    assert sizes() == ("random", 60, 40, 0, 10)
    assert sizes(valid=other) == ("random", 61, 40, 1, 10)
    assert sizes(test=other, valid=0.1) == ("files", 61, 45, 5, 1)
    assert len(load_split(None).test) == 4000


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b,1\nb,c,2\n", {}, "too few"),
        ("a,b,1,1\nb,c,2,2\n", {}, "too few"),
        ("a,b,1\nb,c,2\n", {"kind": "time"}, "no times"),
        ("a,b,1,7\nb,c,2,7\n", {}, "the same time"),
        ("a,b,1\nb,c,2\n", {"train_size": 80}, "--train-size"),
    ],
)
def test_impossible_splits(write, content, options, message):
    with pytest.raises(InputError, match=rf"ratings\.csv: .*{message}"):
        load_split(write(content), **options)


def test_an_unknown_name_lists_the_data_sets():
    with pytest.raises(InputError, match=r"no such file or data set \(advogato, pgp"):
        load_split("avocado")
