"""Adding what is new, and removing without a trace."""

import csv
import shutil
import threading
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import ids, probabilities, twin
from trustgtn_fast import InputError, Ratings, TrustModel, cli
from trustgtn_fast.data import generate_ratings

a_user = st.sampled_from("abc")
some_rows = st.lists(
    st.tuples(a_user, a_user, st.integers(1, 2), st.integers(1, 2)), min_size=1, max_size=40
)
quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module", params=["default", "forecast"])
def small(request):
    ratings = Ratings.from_arrays(list("abc"), list("bca"), [1, 2, 1], [1, 2, 3])
    return TrustModel.fit(ratings, request.param, epochs=1)


def as_ratings(model, rows):
    return Ratings.from_arrays(*zip(*rows, strict=True), levels=model.levels)


def rows_of(ratings):
    source, target = (column.to_pylist() for column in ids(ratings))
    return list(zip(source, target, ratings.level + 1, ratings.time, strict=True))


def knowing(model, rows, is_indexed):
    other = twin(model, as_ratings(model, rows))
    if is_indexed:
        other.predict(["a"], ["b"])
    return other


@quick
@given(old=some_rows, new=some_rows, is_indexed=st.booleans())
def test_the_same_pair_level_and_time_is_skipped(small, old, new, is_indexed):
    model = knowing(small, old, is_indexed)
    fresh = [row for row in dict.fromkeys(new) if row not in old]
    assert model.add_ratings(as_ratings(model, new)) == len(fresh)
    assert rows_of(model.ratings) == old + fresh
    assert model.add_ratings(as_ratings(model, new)) == 0


@quick
@given(old=some_rows, new=some_rows, is_indexed=st.booleans())
def test_without_a_time_the_pairs_latest_level_is_skipped(small, old, new, is_indexed):
    model, file = knowing(small, old, is_indexed), as_ratings(small, [row[:3] for row in new])
    before = {row[:2]: row[2] for row in sorted(old, key=lambda row: row[3])}
    after = before | {row[:2]: row[2] for row in new}
    model.add_ratings(file)
    assert {row[:2]: row[2] for row in rows_of(model.ratings.latest())} == after
    added = {row[:2] for row in rows_of(model.ratings)[len(old) :]}
    assert added == {pair for pair in after if after[pair] != before.get(pair)}
    assert model.add_ratings(file) == 0


def test_a_forecast_looks_repeats_up_in_its_index(monkeypatch):
    model = TrustModel.fit(generate_ratings(50, 500, timed=True), epochs=1)
    monkeypatch.setattr("trustgtn_fast.data.changes.of_pairs", None)
    assert model.add_ratings(model.ratings[::5]) == 0


@pytest.mark.parametrize("preset", ["default", "paper", "forecast"])
@pytest.mark.parametrize("has_features", [False, True])
def test_removing_users_is_removing_their_ratings(preset, has_features, tmp_path):
    ratings = generate_ratings(40, 400, timed=True)
    features = np.random.default_rng(0).random((40, 3)) if has_features else None
    model = TrustModel.fit(ratings, preset, features=features, epochs=2)
    gone = [int(model.seeds[0]), 17]
    stays = ~np.isin(ratings.source, gone) & ~np.isin(ratings.target, gone)
    expected, seeds = twin(model, ratings[stays]), set(model.seeds) - set(map(str, gone))
    model.remove_users([*gone, "stranger"])
    model.save(tmp_path)
    loaded = TrustModel.load(tmp_path)
    assert len(loaded.ratings.users) == 38 and set(loaded.seeds) == seeds
    source, target = ids(ratings[stays])
    table = expected.predict(source[:-1], target[1:])
    unrated = table.filter(table["known_level"].is_null())  # a rated pair's fold goes by number
    pairs = unrated["source"], unrated["target"]
    for found in model, loaded:
        np.testing.assert_allclose(
            probabilities(found, *pairs), probabilities(expected, *pairs), atol=1e-5
        )


@pytest.mark.parametrize("undirected", [False, True])
def test_removing_a_pair_takes_its_whole_history(small, undirected):
    rows = [("a", "b", 1, 1), ("b", "a", 1, 1), ("a", "b", 2, 2), ("a", "c", 2, 3)]
    model = twin(small, replace(as_ratings(small, rows), undirected=undirected))
    model.remove_ratings(["a", "c", "x"], ["b", "b", "y"])
    assert rows_of(model.ratings) == (rows[3:] if undirected else rows[1::2])
    with pytest.raises(InputError, match="every rating"):
        model.remove_users("a")


def test_an_id_on_both_sides_needs_its_side():
    ratings = Ratings.from_arrays([1, 1, 2], [1, 2, 1], [1, 2, 2], separate_ids=True)
    model = TrustModel.fit(ratings, epochs=1)
    with pytest.raises(InputError, match="both a source's and a target's"):
        model.remove_users([1])
    model.remove_users([1], side="target")
    assert [column.to_pylist() for column in ids(model.ratings)] == [["1"], ["2"]]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, ratings = tmp_path_factory.mktemp("updates"), generate_ratings(30, 300, levels=2)
    names = ["Leaving User", "=1+1", 'a "b",\nc', *(f"u{i}" for i in range(3, 30))]
    with (folder / "ratings.csv").open("w", newline="") as file:
        rows = zip(ratings.source, ratings.target, 2 * ratings.level - 1, strict=True)
        csv.writer(file).writerows(
            [["from", "to", "rating"], *((names[u], names[v], t) for u, v, t in rows)]
        )
    arguments = "train", "--data", folder / "ratings.csv", "--epochs", 1, "--out", folder / "model"
    assert cli.main(list(map(str, arguments))) == 0
    return folder / "model"


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "model")


def update(folder, **files):
    arguments = ["update", "--model", str(folder)]
    for option, text in files.items():
        (folder.parent / f"{option}.csv").write_text(text)
        arguments += [f"--{option}", str(folder.parent / f"{option}.csv")]
    return cli.main(arguments)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def report(folder, name):
    with (folder / name).open(newline="") as file:
        return list(csv.reader(file))


def test_a_file_that_is_added_twice_counts_once(folder, capfd):
    file = "from,to,rating\nu3,new,1\nnew,u4,-1\nnew,u4,1\n"
    assert update(folder, add=file) == 0
    once = contents(folder)
    assert "Added 3 ratings, and skipped 0" in capfd.readouterr().err
    assert update(folder, add=file) == 0
    assert "Added 0 ratings, and skipped 3" in capfd.readouterr().err
    assert contents(folder) | {"manifest.json": 0} == once | {"manifest.json": 0}
    assert len(TrustModel.load(folder).ratings) == 303 and "split.csv" in once


@pytest.mark.parametrize("way", ["command", "save"])
def test_a_removed_user_leaves_no_trace(folder, trained, way):
    if way == "command":
        assert update(folder, add="u3,Leaving User,1\n", remove="Leaving User\n") == 0
    else:
        model = TrustModel.load(folder)
        model.remove_users("Leaving User")
        model.save(folder)
    assert contents(folder).keys() == contents(trained).keys()
    assert not [name for name, data in contents(folder).items() if b"Leaving" in data]
    assert "Leaving User" not in pq.read_table(folder / "users.parquet")["id"].to_pylist()
    for name in "split.csv", "test_predictions.csv":
        before = report(trained, name)
        assert before != report(folder, name) == [r for r in before if "Leaving User" not in r]


def test_a_removed_pair_leaves_the_reports(folder):
    header, *rows = report(folder, "test_predictions.csv")
    row = next(row for row in rows if row[0][0] == row[1][0] == "u")
    assert update(folder, remove=f"to,from\n{row[1]},{row[0]}\n") == 0
    assert report(folder, "test_predictions.csv") == [header, *(r for r in rows if r != row)]
    assert len(report(folder, "split.csv")) - 1 == len(TrustModel.load(folder).ratings) == 299


def test_an_update_is_all_or_nothing(folder, capfd):
    before = contents(folder)
    assert update(folder, add="u3,new,1\n", remove="user,reason\nu3,spam\n") == 1
    assert "to remove users, give one column" in capfd.readouterr().err
    assert update(folder) == 1 and contents(folder) == before
    (folder / "split.csv").write_text("edited;by;hand\n1;2;3\n")
    before = contents(folder)
    assert update(folder, remove="u3\n") == 1 and contents(folder) == before
    with pytest.raises(InputError, match="no such folder"), TrustModel.updating(folder / "nowhere"):
        pass
    assert contents(folder) == before


def test_updates_at_once_lose_nothing(folder):
    together = threading.Barrier(4)

    def add(user):
        together.wait()
        with TrustModel.updating(folder) as model:
            model.add_ratings(Ratings.from_arrays([user], ["u3"], [1], levels=model.levels))

    threads = [threading.Thread(target=add, args=[user]) for user in "wxyz"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(TrustModel.load(folder).ratings.users.ids[30:].to_pylist()) == list("wxyz")
