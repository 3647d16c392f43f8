"""Risk, on ratings whose true risks are known."""

from dataclasses import replace

import numpy as np
import pytest

from trustgtn_fast import InputError, Ratings, TrustModel

DAYS = 600


@pytest.fixture(scope="module")
def ratings():
    """Users 0 to 19 receive a bad rating every 20 days on average, and the others every 1,000."""
    random = np.random.default_rng(0)
    bad = np.repeat(np.arange(200), random.poisson(np.where(np.arange(200) < 20, 30, 0.6)))
    target = np.concatenate([bad, random.integers(200, size=3000)])
    level, time = np.arange(len(target)) >= len(bad), DAYS * random.random(len(target))
    source = random.integers(200, 260, len(target))
    return Ratings.from_arrays(source, target, level.astype(int), time, time_unit="days")


@pytest.mark.parametrize("preset", ["forecast", "default"])
@pytest.mark.parametrize("days", [5, 30])
def test_risks_are_the_true_chances(ratings, preset, days):
    table = TrustModel.fit(ratings, preset, epochs=1).risk(days)
    risk = table["risk"].to_numpy()
    assert {int(user) for user in table["user"][:20].to_pylist()} == set(range(20))
    assert risk[:20].mean() == pytest.approx(1 - np.exp(-days / 20), abs=0.07)
    assert risk[20:].mean() < days / 500 and (np.diff(risk) <= 0).all()


def test_the_evidence_beside_the_figure(ratings):
    first = TrustModel.fit(ratings, epochs=1).risk(30, at=500).to_pylist()[0]
    user, earlier = ratings.users.find([first["user"]], 1), ratings.time < 500
    received = earlier & (ratings.target == user)
    lowest = ratings.time[received & (ratings.level == 0)]
    assert (first["all_lowest"], first["recent_lowest"]) == (len(lowest), (lowest >= 470).sum())
    assert float(first["last_activity"]) == ratings.time[received].max()


def test_later_ratings_change_no_risk(ratings):
    level = np.where(ratings.time >= 400, 0, ratings.level)
    known = ratings, ratings[ratings.time < 400], replace(ratings, level=level)
    first, *others = (TrustModel.fit(each, epochs=1).risk(at=400) for each in known)
    assert first == others[0] == others[1]


@pytest.mark.parametrize(
    ("days", "words"), [(0, "above 0"), (float("nan"), "above 0"), (DAYS, "fewer days")]
)
def test_a_wrong_number_of_days_is_named(ratings, days, words):
    with pytest.raises(InputError, match=words):
        TrustModel.fit(ratings, epochs=1).risk(days)
