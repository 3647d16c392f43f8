"""Prediction, new ratings and explanations."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.helpers import ids, probabilities, twin
from trustgtn_fast import InputError, Ratings, TrustModel
from trustgtn_fast.answers import gap_filler, prediction
from trustgtn_fast.graph import evidence
from trustgtn_fast.ops.dense import Pairs


def test_the_columns(model, split):
    rated, unrated = model.ratings[0], split.ratings[split.test[0]]
    table = model.predict(*ids(rated.extended(unrated)))
    p_columns = [f"p_{name}" for name in model.levels.names]
    last = ["known_level", "unknown", "expected"]
    assert table.column_names == ["source", "target", "level", *p_columns, *last]
    assert table["known_level"].to_pylist() == [model.levels.names[rated.level[0]], None]
    for row in table.to_pylist():
        assert sum(row[name] for name in p_columns) == pytest.approx(1)
        assert row[f"p_{row['level']}"] == max(row[name] for name in p_columns)
        assert row["expected"] == pytest.approx(np.dot([row[p] for p in p_columns], [1, 2, 3, 4]))
    assert model.predict([], []).schema.names == table.column_names


def test_an_answer_does_not_depend_on_the_other_pairs(model, split, monkeypatch):
    source, target = ids(split.ratings[::20])
    together = probabilities(model, source, target)
    monkeypatch.setattr(evidence, "MAX_PAIRS", 7)
    monkeypatch.setattr(prediction, "BATCH_ROWS", 50)
    backwards = probabilities(twin(model), source[::-1], target[::-1])[::-1]
    alone = [probabilities(twin(model), [source[i]], [target[i]])[0] for i in range(5)]
    np.testing.assert_allclose(backwards, together, atol=1e-6)
    np.testing.assert_allclose(alone, together[:5], atol=1e-6)


def test_a_rated_pair_is_scored_without_its_rating(model):
    for row in range(0, 500, 100):
        level = model.ratings.level.copy()
        level[row] = (level[row] + 2) % 4
        changed, pair = twin(model, replace(model.ratings, level=level)), ids(model.ratings[row])
        np.testing.assert_allclose(
            probabilities(changed, *pair), probabilities(model, *pair), atol=1e-5
        )
        assert changed.predict(*pair)["known_level"] != model.predict(*pair)["known_level"]


@pytest.mark.parametrize("preset", ["default", "forecast"])
def test_the_known_level_is_the_latest(preset):
    ratings = Ratings.from_arrays(["a"] * 3, ["b"] * 3, [1, 2, 3], [5, 9, 7])
    model = TrustModel.fit(ratings, preset, epochs=1)
    model.add_ratings(Ratings.from_arrays(["b"], ["a"], [1], levels=model.levels))
    assert model.predict(["a"], ["b"])["known_level"].to_pylist() == ["2"]
    model.add_ratings(Ratings.from_arrays(["a"], ["b"], [1], levels=model.levels))
    assert model.predict(["a"], ["b"])["known_level"].to_pylist() == ["1"]


def test_unknown_users_have_no_history_and_are_marked(models):
    source, target = ["x", "y", "1", "x", "x", "1"], ["1", "1", "x", "y", "x", "2"]
    table, p = (
        models["default"].predict(source, target),
        probabilities(models["default"], source, target),
    )
    assert table["unknown"].to_pylist() == ["source", "source", "target", "both", "both", None]
    assert np.array_equal(p[0], p[1]) and not np.array_equal(p[3], p[4])
    with pytest.raises(InputError, match="the user 'x' is unknown"):
        models["paper"].predict(source, target)


def test_new_ratings_and_users_count_without_training(models):
    model, names = twin(models["default"]), models["default"].levels.names
    raters = [str(user) for user in range(20)]
    before = probabilities(model, ["50"], ["1"])
    new = Ratings.from_arrays(
        raters * 2, ["good"] * 20 + ["bad"] * 20, [names[-1]] * 20 + [names[0]] * 20
    )
    model.add_ratings(new)
    table = model.predict(["50", "50"], ["good", "bad"])
    good, bad = map(names.index, table["level"].to_pylist())
    assert good > bad and table["unknown"].null_count == 2
    np.testing.assert_allclose(probabilities(model, ["50"], ["1"]), before, atol=0.1)
    with pytest.raises(InputError, match="'good' is unknown"):
        twin(models["paper"]).add_ratings(new)


def test_evaluation_goes_by_id_and_name_and_parts_seen_from_unseen(models, split):
    model, test = models["default"], split.ratings[split.test]
    source, target = (column.to_pylist() for column in ids(test))
    names = np.array(model.levels.names)[test.level]
    assert model.evaluate(Ratings.from_arrays(source, target, names)) == model.evaluate(test)
    scores = model.evaluate(Ratings.from_arrays(["new"] * 9 + source[9:], target, names))
    assert 9 <= scores["unseen"]["ratings"] == len(test) - scores["seen"]["ratings"]


def test_standing_ranks_a_planted_best_and_worst_user_at_the_ends(models):
    model, raters = twin(models["default"]), [str(user) for user in range(60)]
    model.add_ratings(
        Ratings.from_arrays(raters * 2, ["best"] * 60 + ["worst"] * 60, [4] * 60 + [1] * 60)
    )
    table = model.standing()
    users, standing = table["user"].to_pylist(), table["standing"].to_numpy()
    assert len(users) == 402 and (np.diff(standing) <= 0).all()
    assert users.index("best") < 40 and users.index("worst") >= 362
    assert standing[users.index("best")] > 3.5 and standing[users.index("worst")] < 1.5


def test_a_model_without_times_takes_no_moment(model):
    with pytest.raises(InputError, match="does not use times"):
        model.predict(["1"], ["2"], at="2024-01-01")
    with pytest.raises(InputError, match="no times"):
        model.risk()


def test_an_explanation_names_the_evidence(model):
    names = model.levels.names
    u, v, w, x = (model.ratings.users.ids[i].as_py() for i in range(4))
    rows = [(u, v, 3), (v, u, 2), (u, w, 1), (w, v, 0), (x, u, 3), (x, v, 3), (u, u, 0)]
    source, target, level = zip(*rows, strict=True)
    small = twin(model, model.ratings[:0])
    small.add_ratings(Ratings.from_arrays(source, target, [names[i] for i in level]))
    found = small.explain(u, v)
    assert list(found.probabilities.values()) == probabilities(small, [u], [v])[0].tolist()
    assert (found.known_level, found.reverse_level) == (names[3], names[2])
    assert list(found.truster.given.values()) == [0, 1, 0, 0]
    assert list(found.trustee.received.values()) == [1, 0, 0, 1]
    assert {(str(c.first), str(c.second)) for c in found.chains} == {
        (f"{u} -[{names[1]}]-> {w}", f"{w} -[{names[0]}]-> {v}"),
        (f"{x} -[{names[3]}]-> {u}", f"{x} -[{names[3]}]-> {v}"),
    }
    assert abs(found.chains[0].effect) >= abs(found.chains[1].effect) and found.chains[0].effect
    assert str(found.chains[0].first) in str(found)


def test_a_chains_effect_is_the_change_without_it(models):
    model = twin(models["default"], models["default"].ratings[:0])
    model.add_ratings(Ratings.from_arrays(["a", "w"], ["w", "b"], model.levels.names[-2:]))
    found, graph, network = model.explain("a", "b"), model.predictor.graph, model.network
    u, v = (torch.tensor(model.ratings.users.find([user], 0)).to(model.device) for user in "ab")
    no_chain = 0 * graph.pair_features(u, v)
    bare = network.decode(network.encode(graph.view()), Pairs(u, v), no_chain).softmax(1)
    without = bare[0, model.levels.names.index(found.level)].item()
    assert found.chains[0].effect == pytest.approx(
        found.probabilities[found.level] - without, abs=1e-5
    )
    assert "nobody has no history" in str(model.explain("nobody", "b"))


def between_hubs(model, middle):
    """Users 0 and 1, joined through each of `middle` further users by chains of two kinds."""
    others, small = np.arange(2, 2 + middle), twin(model, model.ratings[:0])
    source, target = np.append(0 * others, others), np.append(others, 0 * others + 1)
    level = np.append(0 * others + 4, 1 + 3 * (others % 2))
    small.add_ratings(Ratings.from_arrays(source, target, level))
    return small


def test_alike_chains_are_scored_once_with_the_same_result(models, monkeypatch):
    model = models["default"]
    hubs = model.ratings.users.names(np.bincount(model.ratings.source).argsort()[-2:]).to_pylist()
    grouped = model.explain(*hubs).chains
    monkeypatch.setattr(gap_filler, "_groups", lambda *columns: [torch.arange(len(columns[0]))] * 2)
    alone = {(c.first, c.second): c.effect for c in model.explain(*hubs).chains}
    assert len(alone) > 30
    assert {(c.first, c.second): c.effect for c in grouped} == pytest.approx(alone, abs=1e-6)


def test_many_chains_do_not_each_run_the_network(models, monkeypatch):
    model, runs = between_hubs(models["paper"], 300), []
    encode = model.network.encode
    monkeypatch.setattr(model.network, "encode", lambda view: runs.append(1) or encode(view))
    chains = model.explain("0", "1").chains
    assert len(chains) == 300 and len(runs) == 3 and len({c.effect for c in chains}) == 2


def test_effects_are_told_apart_near_certainty(models):
    model = between_hubs(deepcopy(models["default"]), 9)
    with torch.no_grad():
        model.network.head.output.bias[-1] += 30
    found = model.explain("0", "1")
    assert found.probabilities["4"] == 1
    assert all(c.effect * c.log_odds > 0 for c in found.chains)
    assert len({line.split()[-1] for line in str(found).splitlines()[-9:]}) == 2
