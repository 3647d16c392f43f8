import numpy as np
import pytest

from trustgtn_fast.answers.metrics import across, score
from trustgtn_fast.data import Levels

P = np.array([[0.9, 0.1], [0.9, 0.1], [0.3, 0.7], [0.3, 0.7]])


def test_scores_worked_by_hand():
    found = score(P, np.array([0, 1, 1, 1]), Levels(("no", "yes"), (-1, 1)))
    assert found.pop("levels") == {
        "no": {"ratings": 1, "precision": 0.5, "recall": 1.0},
        "yes": {"ratings": 3, "precision": 1.0, "recall": pytest.approx(2 / 3)},
    }
    expected = {"f1_micro": 0.75, "f1_macro": 11 / 15, "mae": 0.5, "auc": 5 / 6, "ece": 0.35}
    expected |= {"average_precision": 0.5, "log_loss": -np.log(0.9 * 0.1 * 0.7 * 0.7) / 4}
    assert found == pytest.approx({"ratings": 4, **expected})


@pytest.mark.parametrize("levels", [2, 5])
def test_scores_are_those_of_scikit_learn(levels):
    theirs = pytest.importorskip("sklearn.metrics")
    random = np.random.default_rng(0)
    p = random.dirichlet(np.ones(levels), 40)[random.integers(40, size=900)]  # with many ties
    level = np.minimum((random.random((900, 1)) ** 0.5 > p.cumsum(1)).sum(1), 3)
    found = score(p, level, Levels(tuple("abcde"[:levels])))
    assert found["f1_macro"] == pytest.approx(theirs.f1_score(level, p.argmax(1), average="macro"))
    assert found["log_loss"] == pytest.approx(theirs.log_loss(level, p, labels=range(levels)))
    if levels == 2:
        assert found["auc"] == pytest.approx(theirs.roc_auc_score(level, p[:, 1]))
        rarer = theirs.average_precision_score(level == 0, p[:, 0])
        assert found["average_precision"] == pytest.approx(rarer)


def test_scores_that_are_undefined_are_left_out():
    assert not {"mae", "auc"} & score(P, np.ones(4, int), Levels(("red", "blue"))).keys()


def test_means_keep_counts_whole():
    runs = [{"test": {"ratings": 7, "mae": mae}} for mae in (1, 3)]
    assert across(runs, np.mean) == {"test": {"ratings": 7, "mae": 2}}
    assert across(runs, np.std) == {"test": {"ratings": 7, "mae": 1}}
