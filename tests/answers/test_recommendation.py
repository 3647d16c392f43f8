"""Whom each user would trust most."""

import numpy as np
import pytest

from tests.helpers import twin
from trustgtn_fast import InputError, Ratings, TrustModel
from trustgtn_fast.answers import recommendation
from trustgtn_fast.data import generate_ratings


@pytest.fixture(scope="module")
def forecast():
    return TrustModel.fit(generate_ratings(300, 4000, timed=True), epochs=20, batch_size=256)


def best_scores(model, source, k, at=None):
    """By scoring everybody."""
    users = model.ratings.users.ids.to_pylist()
    rows = model.predict([source] * len(users), users, at).to_pylist()
    if at is not None:
        rows = [row for row in rows if row["unknown"] not in ("target", "both")]
    scores = [r["expected"] for r in rows if not r["known_level"] and r["target"] != source]
    return sorted(scores, reverse=True)[:k]


@pytest.mark.parametrize(
    ("preset", "at"), [("default", None), ("forecast", None), ("forecast", "2021-01-01")]
)
def test_they_are_the_best_of_all_who_are_not_rated(models, forecast, preset, at, monkeypatch):
    monkeypatch.setattr(recommendation, "PAIRS_AT_ONCE", 1000)
    model, sources = models.get(preset, forecast), ["3", "stranger", "7", "3", "12"]
    table = model.recommend(sources, 4, at)
    assert table["source"].to_pylist() == np.repeat(sources, 4).tolist()
    assert table["rank"].to_pylist() == [1, 2, 3, 4] * 5
    expected = [score for source in sources for score in best_scores(model, source, 4, at)]
    assert table["score"].to_pylist() == pytest.approx(expected, abs=1e-5)
    asked = model.predict(table["source"], table["target"], at)
    assert asked["expected"].to_pylist() == pytest.approx(expected, abs=1e-5)
    assert asked["known_level"].null_count == len(table)


def test_the_shortlist_of_a_large_graph_finds_nearly_all(models, monkeypatch):
    sources = [str(user) for user in range(30)]
    exact = models["default"].recommend(sources, 5).to_pylist()
    for name, size in ("EVERYONE", 100), ("LIKED", 20), ("NEAREST", 40):
        monkeypatch.setattr(recommendation, name, size)
    found = twin(models["default"]).recommend(sources, 5).to_pylist()
    pairs = [{(row["source"], row["target"]) for row in rows} for rows in (exact, found)]
    assert len(pairs[1]) == 150 and len(pairs[0] & pairs[1]) >= 140


def test_few_candidates_and_separate_ids():
    ratings = Ratings.from_arrays(list("aabb"), list("axxy"), [1, 2, 2, 1], separate_ids=True)
    model = TrustModel.fit(ratings, epochs=1)
    table = model.recommend(None)
    assert table.select(["source", "target"]).to_pydict() == {
        "source": ["a", "b"],
        "target": ["y", "a"],
    }
    assert model.recommend([]).schema == table.schema and len(model.recommend("new")) == 3
    with pytest.raises(InputError, match="at least 1"):
        model.recommend("a", 0)
