"""The peers of bench/forecast learn, and see nothing at or after a question's moment."""

import re
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("sklearn")
pytest.importorskip("torch_geometric")

from bench.forecast import risk, tgn
from bench.forecast.__main__ import main
from bench.forecast.exam import Exam
from bench.forecast.ours import Forecast, Rule
from bench.forecast.trees import Trees
from trustgtn_fast import TrustModel
from trustgtn_fast.data import generate_ratings, split_ratings
from trustgtn_fast.experiments.leads import score_leads
from trustgtn_fast.experiments.rules import commonest_level

DAY = 86400
QUICK_TGN = tgn.Settings(
    width=16,
    dropout=0,
    learning_rate=0.02,
    batch_size=100,
    valid_batch_size=100,
    test_batch_size=25,
    most_epochs=4,
)


@pytest.fixture(scope="module")
def split():
    """Times are whole weeks, so that most ratings share theirs with others."""
    ratings = generate_ratings(100, 2000, levels=2, timed=True)
    return split_ratings(replace(ratings, time=ratings.time - ratings.time % (7 * DAY)))


@pytest.fixture(scope="module")
def exam(split):
    return Exam.of(split, most=1000)


@pytest.fixture(scope="module", params=["trees", "tgn"])
def peer(request, split):
    train = split.ratings[split.train]
    if request.param == "trees":
        return Trees(train, seed=0, most_rows=2000)
    return tgn.TGN(train, seed=0, settings=QUICK_TGN)


def test_a_peer_learns(peer, split, exam):
    scores = exam.grade(peer.probabilities(exam.later, exam.questions))
    assert scores["next"]["auc"] > 0.75
    assert scores["next"]["log_loss"] < commonest_level(split, split.test)["log_loss"] - 0.05


@pytest.mark.parametrize("row", [0, 110, 333])
def test_levels_from_a_moment_on_never_change_its_predictions(peer, exam, row):
    later, moment = exam.later, exam.later.time[row]
    assert (later.time == moment).sum() > 1
    flipped = replace(later, level=np.where(later.time >= moment, 1 - later.level, later.level))
    before, after = (peer.probabilities(each, exam.questions) for each in (later, flipped))
    is_blind = exam.questions.before.numpy() <= moment
    np.testing.assert_array_equal(before[is_blind], after[is_blind])
    assert np.abs(before - after)[~is_blind].max() > 0.01


def test_tgn_keeps_to_moments_before_the_cut(split, exam):
    """Long leads reach back into the training ratings, which are replayed in large batches."""
    train = split.ratings[split.train]
    learner, moment = tgn.Learner(train, QUICK_TGN), train.time[-1] - 14 * DAY
    flipped = replace(train, level=np.where(train.time >= moment, 1 - train.level, train.level))
    before, after = (
        learner.probabilities(each, exam.later, exam.questions, 100) for each in (train, flipped)
    )
    is_blind = exam.questions.before.numpy() <= moment
    assert is_blind.any() and not np.array_equal(before, after)
    np.testing.assert_array_equal(before[is_blind], after[is_blind])


def test_the_leads_are_those_that_train_reports(split, exam):
    train = split.ratings[split.train]
    forecast, rule = Forecast(train, seed=0), Rule(train, seed=0)
    reported = score_leads(forecast.model, split)
    reported["forecast"]["frozen"] = forecast.model.evaluate(exam.later)
    for contender, name in (forecast, "forecast"), (rule, "received_shares"):
        scores = exam.grade(contender.probabilities(exam.later, exam.questions))
        assert scores.keys() == reported[name].keys()
        for lead, each in scores.items():
            assert each["log_loss"] == pytest.approx(reported[name][lead]["log_loss"], rel=1e-5)


def test_the_backtest_knows_only_earlier_ratings(monkeypatch):
    ratings = generate_ratings(100, 1000, levels=2, timed=True)
    moments, real_risk, known = ratings.time[[600, 700]], TrustModel.risk, []

    def watched_risk(model, days):
        known.append(model.ratings.time.tolist())
        return real_risk(model, days)

    monkeypatch.setattr(TrustModel, "risk", watched_risk)
    monkeypatch.setattr(risk, "FLAGGED", 100)
    hits = risk.backtest(ratings, moments)
    assert known == [ratings.time[:600].tolist(), ratings.time[:700].tolist()]
    days = (ratings.time - moments[:, None]) / DAY
    everyone_hit = [set(ratings.target[(d >= 0) & (d < 30) & (ratings.level == 0)]) for d in days]
    assert hits["negatives in the last 30 days"] == sum(map(len, everyone_hit))
    assert 0 < hits["`risk(30)`"] <= sum(map(len, everyone_hit))


def test_the_command_prints_one_table(capsys):
    main(["--generated", "1500", "--only", "forecast"])
    printed = capsys.readouterr().out
    assert re.search(r"\| log loss +\| next rating .* frozen +\| time to fit", printed)
    for label in "`forecast`", "shares received so far":
        assert re.search(rf"\| {label}( +\| \d\.\d{{4}}){{4}} +\| [\d.]+ s +\| [\d.]+ GiB", printed)
    assert "the median of 2 rounds" in printed
