"""Scores of predicted probabilities against true levels."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from trustgtn_fast.data import Levels

Scores: TypeAlias = dict[str, Any]  # numbers, and groups of them; ready for JSON

CALIBRATION_BINS = 15


def score(probabilities: NDArray[Any], level: NDArray[Any], levels: Levels) -> Scores:
    """F1, MAE where levels are ordered, AUC where there are two, and the calibration error."""
    from sklearn import metrics  # takes a second, which `predict` need not spend

    guess = probabilities.argmax(1)
    precision, recall, f1, support = metrics.precision_recall_fscore_support(
        level, guess, labels=range(len(levels)), zero_division=0
    )
    count, confidence, accuracy = calibration(probabilities, level)
    scores: Scores = {
        "ratings": len(level),
        "f1_micro": float((guess == level).mean()),
        "f1_macro": float(f1[np.union1d(level, guess)].mean()),
    }
    if levels.values is not None:
        scale = np.array(levels.values)
        scores["mae"] = float(np.abs(scale[guess] - scale[level]).mean())
    if len(levels) == 2 and support.all():
        scores["auc"] = float(metrics.roc_auc_score(level, probabilities[:, 1]))
    scores["ece"] = float(np.average(np.abs(confidence - accuracy), weights=count))
    scores["levels"] = {
        name: {"ratings": int(n), "precision": float(p), "recall": float(r)}
        for name, n, p, r in zip(levels.names, support, precision, recall, strict=True)
    }
    return scores


def calibration(probabilities: NDArray[Any], level: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Count, mean confidence and accuracy of the answers in each occupied bin of confidence."""
    confidence, right = probabilities.max(1), probabilities.argmax(1) == level
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    count = np.bincount(bins)
    used = count > 0
    return count[used], *(np.bincount(bins, v)[used] / count[used] for v in (confidence, right))


def across(runs: Sequence[Scores], statistic: Callable[[list[float]], Any]) -> Scores:
    """A statistic of each score over several runs on the same ratings."""

    def combine(name: str, values: list[Any]) -> Any:
        if isinstance(values[0], dict):
            return across(values, statistic)
        return values[0] if name == "ratings" else float(statistic(values))

    return {name: combine(name, [run[name] for run in runs]) for name in runs[0]}
