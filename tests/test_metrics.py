import numpy as np
import pytest

from trustgtn_fast.data import Levels
from trustgtn_fast.metrics import across, score

P = np.array([[0.9, 0.1], [0.9, 0.1], [0.3, 0.7], [0.3, 0.7]])


def test_scores_worked_by_hand():
    found = score(P, np.array([0, 1, 1, 1]), Levels(("no", "yes"), (-1, 1)))
    assert found.pop("levels") == {
        "no": {"ratings": 1, "precision": 0.5, "recall": 1.0},
        "yes": {"ratings": 3, "precision": 1.0, "recall": pytest.approx(2 / 3)},
    }
    expected = {"f1_micro": 0.75, "f1_macro": 11 / 15, "mae": 0.5, "auc": 5 / 6, "ece": 0.35}
    assert found == pytest.approx({"ratings": 4, **expected})


def test_scores_that_are_undefined_are_left_out():
    assert not {"mae", "auc"} & score(P, np.ones(4, int), Levels(("red", "blue"))).keys()


def test_means_keep_counts_whole():
    runs = [{"test": {"ratings": 7, "mae": mae}} for mae in (1, 3)]
    assert across(runs, np.mean) == {"test": {"ratings": 7, "mae": 2}}
    assert across(runs, np.std) == {"test": {"ratings": 7, "mae": 1}}
