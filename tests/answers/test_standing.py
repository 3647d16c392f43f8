"""A standing that fake accounts cannot buy, and the reasons for one."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.rings import SIZES, Attack, foresight
from tests.helpers import needs, twin
from trustgtn_fast import InputError, Ratings, TrustModel, split_ratings
from trustgtn_fast.answers import metrics
from trustgtn_fast.data import Levels, generate_ratings
from trustgtn_fast.graph.credit import credit, votes_of

SIGNS = Levels(("-1", "1"), (-1, 1))


@pytest.fixture(scope="module", params=[True, False], ids=["forecast", "default"])
def honest(request):
    return TrustModel.fit(generate_ratings(1000, 14_000, 2, timed=request.param), epochs=1)


@pytest.fixture(params=[False, True], ids=["condemns", "praises"])
def attack(request, honest):
    return Attack(honest, praises=request.param)


def knowing(rows):
    columns = zip(*rows, strict=True)
    return TrustModel.fit(Ratings.from_arrays(*columns, levels=SIGNS), epochs=1)


def by_user(table):
    return {row["user"]: row for row in table.to_pylist()}


@pytest.mark.parametrize("size", SIZES)
def test_a_ring_that_nobody_vouches_for_moves_nobody(attack, size):
    ring = attack.ring(size)
    assert not attack.move(ring).any()
    assert np.abs(attack.move(ring, before_training=True)).max() < 1
    table = attack.told_of(ring).standing().to_pylist()
    assert {row["weight"] for row in table if row["user"].startswith("fake")} == {0}


@pytest.mark.parametrize("size", SIZES)
def test_three_dupes_buy_less_than_six_raters(attack, size):
    six = attack.move(attack.by(attack.established[:6]))
    for dupes in attack.established[6:9], attack.model.predictor.seeds.users[:3]:
        assert 0 < attack.move(attack.ring(size, dupes)).mean() <= six.mean()


def test_thirty_repeats_are_one_vote(attack):
    rater = attack.established[:1]
    once = attack.move(attack.by(rater))
    assert once.mean() > 0 and np.array_equal(attack.move(attack.by(rater.repeat(30))), once)


def test_a_ring_cannot_elect_a_seed(honest):
    """Its accounts all vouch for one of their own, and have ratings to and from honest users."""
    attack = Attack(honest, praises=True)
    attack.targets = np.append(attack.targets[:1], len(honest.ratings.users))
    ratings = honest.ratings.extended(attack.ring(500, attack.established[:3]))
    seeds = TrustModel.fit(ratings, epochs=1).seeds
    assert len(set(seeds) & set(honest.seeds)) > 0.7 * len(seeds)
    assert not [seed for seed in seeds if seed.startswith("fake")]


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), min_size=1, max_size=60))
def test_a_group_weighs_at_most_what_its_vouches_carry(pairs):
    ratings = generate_ratings(12, len(pairs), levels=2)
    source, target = np.array(pairs).T
    votes = votes_of(replace(ratings, source=source, target=target, level=0 * source + 1))
    weight, capacity = credit(votes, np.array([0, 1]))
    vouches = ((votes.source < 6) & (votes.target >= 6)).sum()
    assert weight[6:].sum() <= vouches * capacity + 1e-5 and 0 <= weight.min() <= weight.max() == 1


def test_a_low_standing_foretells_lowest_ratings():
    split = split_ratings(generate_ratings(1000, 20_000, 2, timed=True))
    past, later = split.ratings[split.train], split.ratings[split.test]
    table = TrustModel.fit(past, epochs=1).standing()
    high = np.empty(len(past.users))
    high[past.users.find(table["user"], 1)] = table["standing"].to_numpy() - 1
    shares = (np.bincount(past.target, past.level, 1000) + 1) / (
        np.bincount(past.target, minlength=1000) + 2
    )
    ours, plain = (
        metrics.score(np.stack([1 - p, p], 1)[later.target], later.level, past.levels)["auc"]
        for p in (high, shares)
    )
    assert ours > plain > 0.6


@needs("soc-sign-bitcoinotc.csv.gz")
def test_bitcoin_otc():
    """The mean prediction of 64 trusters, which was once the standing, reaches 0.53."""
    assert min(foresight(timed=True), foresight(timed=False)) > 0.55


WORKED = [
    ("seed", "a", 1, 1),
    ("a", "b", 1, 2),
    ("seed", "x", 1, 3),
    ("b", "x", 1, 4),
    ("seed", "x", -1, 5),  # takes the place of the earlier one
    ("x", "x", 1, 6),
    ("fake", "x", 1, 7),
]


@pytest.fixture
def least_capacity(monkeypatch):
    monkeypatch.setattr("trustgtn_fast.graph.credit.SUPPLY", 0)


def test_one_seed_with_one_vouch_feeds_everyone(honest):
    model = twin(honest)
    model.add_ratings(Ratings.from_arrays(["admin"], honest.seeds[:1], [2], levels=model.levels))
    assert np.mean(model.standing(["admin"])["weight"].to_numpy() == 1) > 0.5


def test_a_standing_worked_by_hand(least_capacity):
    """The seed's vouch carries 1.5. `a` keeps 1 and passes 0.5, of which `b` keeps a third."""
    rows = by_user(knowing(WORKED).standing(["seed"]))
    weights = {"seed": 1, "a": 1, "b": 1 / 3, "x": 1 / 9, "fake": 0}
    assert {user: row["weight"] for user, row in rows.items()} == pytest.approx(weights)
    start, faded = (2 + 1 / 3 - 1) / (3 + 1 / 3), 0.95 / 3
    assert rows["x"] == {
        "user": "x",
        "standing": pytest.approx((start + faded - 1) / (1 + faded + 1)),
        "ratings_received": 4,
        "evidence": pytest.approx(4 / 3),
        "weight": pytest.approx(1 / 9),
        "last_activity": "7",
        "scale_min": -1,
        "scale_max": 1,
    }
    assert rows["fake"]["standing"] == pytest.approx(start)


def test_an_explanation_worked_by_hand(least_capacity):
    model = knowing(WORKED)
    found = model.explain("x", seeds="seed")
    assert found.standing == pytest.approx(by_user(model.standing("seed"))["x"]["standing"])
    assert [(v.rater, v.level, v.time) for v in found.raters] == [
        ("seed", "-1", "5"),
        ("b", "1", "4"),
        ("fake", "1", "7"),
    ]
    without = (found.start + 1 / 3) / (1 + 1 / 3), (found.start - 1) / 2, found.standing
    assert [v.effect for v in found.raters] == pytest.approx(found.standing - np.array(without))
    assert "x stands at -0.122, on a scale from -1 to 1" in str(found)
    assert [v.level for v in model.explain("x", at=4, seeds="seed").raters] == ["1"]
    assert "Nobody else has rated" in str(model.explain("fake"))


def test_the_order_of_rows_with_one_time_does_not_matter():
    rows = [("s", u, 1, 0) for u in "abc"] + [("a", "x", 1, 1), ("b", "x", -1, 1), ("c", "x", 1, 2)]
    first, second = (knowing(each).explain("x", seeds="s") for each in (rows, rows[::-1]))
    assert first.standing == pytest.approx(second.standing)


def test_seeds_come_from_training_and_are_saved(honest, tmp_path):
    model, attack = twin(honest), Attack(honest, praises=True)
    model.add_ratings(attack.ring(2000, attack.established[:3]))
    model.save(tmp_path)
    loaded = TrustModel.load(tmp_path)
    assert loaded.seeds == honest.seeds and 20 < len(loaded.seeds) <= 100
    assert loaded.standing() == model.standing() == model.standing(honest.seeds)
    assert by_user(model.standing(["fake 0"]))["fake 1"]["weight"] == 1


@pytest.mark.parametrize("separate_ids", [False, True])
def test_where_raters_are_not_rated_each_has_one_full_vote(separate_ids):
    source, target = ["a"] * 30 + ["b", "c"], ["shop"] * 32
    ratings = Ratings.from_arrays(source, target, [-1] * 30 + [1, 1], separate_ids=separate_ids)
    model = TrustModel.fit(ratings, epochs=1)
    shop = by_user(model.standing())["shop"]
    assert not model.seeds and (shop["evidence"], shop["standing"]) == (3, pytest.approx(1 / 3))


def test_mistakes_are_named():
    model = knowing(WORKED)
    for call, words in [
        (lambda: model.standing(["seed", "sead"]), "the seed 'sead' is unknown"),
        (lambda: model.standing([]), "no seeds were named"),
        (lambda: model.standing(at=0), "no ratings before"),
        (lambda: model.explain("nobody"), "'nobody' is unknown"),
        (lambda: model.explain("a", "b", seeds=["a"]), "leave them out for a pair"),
    ]:
        with pytest.raises(InputError, match=words):
            call()
