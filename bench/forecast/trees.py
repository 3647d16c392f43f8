"""Boosted trees on the features that `forecast` has of a pair and its two users."""

import logging
from time import perf_counter

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier

from bench.forecast.exam import CPU, validation
from trustgtn_fast import Config
from trustgtn_fast.answers.forecaster import CACHED_PAIRS
from trustgtn_fast.answers.predictor import Questions
from trustgtn_fast.data import Ratings
from trustgtn_fast.graph import Evidence, History
from trustgtn_fast.training import new_network
from trustgtn_fast.training.batches import Moments

log = logging.getLogger(__name__)

ROWS_PER_RATING = 4
MOST_ROWS = 250_000
SHARED = {"max_features": 0.3, "min_samples_leaf": 200, "l2_regularization": 10.0}
CANDIDATES = (
    {"max_leaf_nodes": 4, "learning_rate": 0.1},
    {"max_leaf_nodes": 8, "learning_rate": 0.05},
    {"max_leaf_nodes": 31, "learning_rate": 0.05},
)
STOPPING = {"early_stopping": True, "max_iter": 500, "n_iter_no_change": 20, "tol": 1e-4}


class Trees:
    """Chooses its settings on validation ratings, then fits on all the training ratings.

    `seconds` is that last fit, with its features.
    """

    def __init__(self, train: Ratings, seed: int, most_rows: int = MOST_ROWS) -> None:
        torch.manual_seed(seed)
        start = perf_counter()
        chosen = _choose(train, seed, most_rows)
        chosen_at = perf_counter()
        self.history, features, level = _draw(train, most_rows)
        self.trees = HistGradientBoostingClassifier(
            **SHARED, **chosen, early_stopping=False, random_state=seed
        ).fit(features, level)
        self.seconds = perf_counter() - chosen_at
        self.note = f"{len(level):,} rows; choosing {chosen} took {chosen_at - start:.0f} s more"

    def probabilities(self, later: Ratings, questions: Questions) -> NDArray[np.floating]:
        history = self.history.extended(later)
        parts = [
            self.trees.predict_proba(_rows(history.evidence(*part)))
            for part in questions.split(CACHED_PAIRS)
        ]
        result = np.zeros((len(questions.source), len(later.levels)))
        result[:, self.trees.classes_] = np.concatenate(parts)  # a rare level may not be drawn
        return result


def _choose(train: Ratings, seed: int, most_rows: int) -> dict[str, float]:
    """The candidate, and its number of rounds, with the least log loss over all the leads."""
    earlier, exam = validation(train)
    history, features, level = _draw(earlier, most_rows)
    history = history.extended(exam.later)
    parts = [_rows(history.evidence(*part)) for part in exam.questions.split(CACHED_PAIRS)]
    valid_level = np.tile(exam.level, len(exam.leads))
    was_drawn = np.isin(valid_level, level)
    valid = {"X_val": np.concatenate(parts)[was_drawn], "y_val": valid_level[was_drawn]}
    tried = []
    for candidate in CANDIDATES:
        trees = HistGradientBoostingClassifier(**SHARED, **candidate, **STOPPING, random_state=seed)
        losses = -trees.fit(features, level, **valid).validation_score_[1:]  # [0] is of no trees
        settings = candidate | {"max_iter": int(losses.argmin()) + 1}
        log.info(f"trees, {settings}: validation log loss {losses.min():.4f}")
        tried.append((losses.min(), settings))
    return min(tried, key=lambda each: each[0])[1]


def _draw(
    ratings: Ratings, most_rows: int
) -> tuple[History, NDArray[np.float32], NDArray[np.int64]]:
    """The ratings' history, and the features and levels of the batches that `forecast` draws."""
    config = Config.preset("forecast")
    network = new_network(config, ratings, None, CPU, "auto")  # untrained: it sizes the batches
    history = History(ratings, network.time_scale, config, CPU)
    batches, features, level = Moments(history, network), [], []
    for _ in range(0, min(most_rows, ROWS_PER_RATING * len(ratings)), batches.size):
        batch = batches()
        features.append(_rows(batch.evidence))
        level.append(batch.level.numpy())
    return history, np.concatenate(features), np.concatenate(level)


def _rows(evidence: Evidence) -> NDArray[np.float32]:
    states, pairs = evidence.view.inputs, evidence.pairs
    return torch.cat([states[pairs.source], states[pairs.target], evidence.features], 1).numpy()
