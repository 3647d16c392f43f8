"""Boosted trees on the features that `forecast` has of a pair and its two users."""

from itertools import islice
from time import perf_counter
from typing import NamedTuple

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

ROWS_PER_RATING = 4
MOST_ROWS = 250_000
SHARED = {"max_features": 0.3, "min_samples_leaf": 200, "l2_regularization": 10.0}
CANDIDATES = (
    {"max_leaf_nodes": 4, "learning_rate": 0.1},
    {"max_leaf_nodes": 8, "learning_rate": 0.05},
    {"max_leaf_nodes": 31, "learning_rate": 0.05},
)
MOST_ROUNDS = 300


class Choice(NamedTuple):
    candidate: int
    rounds: int


class Trees:
    """Chooses its settings for each lead on validation ratings, then fits on all training ratings.

    One choice for all leads would suit the long ones, which want few rounds, and cost the short.
    `seconds` is the last fits, with their features.
    """

    def __init__(self, train: Ratings, seed: int, most_rows: int = MOST_ROWS) -> None:
        torch.manual_seed(seed)
        start = perf_counter()
        self.choices = _choose(train, seed, most_rows)
        chosen_at = perf_counter()
        self.history, features, level = _draw(train, most_rows)
        rounds = dict(sorted(self.choices))  # the most that any lead wants of each candidate
        self.trees = {
            candidate: _fit(Choice(candidate, most), features, level, seed)
            for candidate, most in rounds.items()
        }
        self.seconds = perf_counter() - chosen_at
        chosen = [
            (CANDIDATES[each.candidate]["max_leaf_nodes"], each.rounds) for each in self.choices
        ]
        self.note = (
            f"{len(level):,} rows; choosing the leaves and rounds {chosen} took "
            f"{chosen_at - start:.0f} s more"
        )

    def probabilities(self, later: Ratings, questions: Questions) -> NDArray[np.floating]:
        """The questions are one lead after another, as in an `Exam`."""
        history, size = self.history.extended(later), len(questions.source) // len(self.choices)
        result = np.zeros((len(self.choices), size, len(later.levels)))
        for out, choice, asked in zip(result, self.choices, questions.split(size), strict=True):
            trees = self.trees[choice.candidate]
            stages = trees.staged_predict_proba(_features(history, asked))
            # A rare level may not have been drawn.
            out[:, trees.classes_] = next(islice(stages, choice.rounds - 1, None))
        return np.concatenate(result)


def _choose(train: Ratings, seed: int, most_rows: int) -> list[Choice]:
    """For each lead, the candidate and the number of rounds with the least log loss."""
    earlier, exam = validation(train)
    history, features, level = _draw(earlier, most_rows)
    valid = _features(history.extended(exam.later), exam.questions)
    valid_level = np.tile(exam.level, len(exam.leads))
    losses = {}
    for candidate in range(len(CANDIDATES)):
        trees = _fit(Choice(candidate, MOST_ROUNDS), features, level, seed)
        is_true = trees.classes_ == valid_level[:, None]
        for rounds, p in enumerate(trees.staged_predict_proba(valid), start=1):
            loss = -(np.log(p.clip(min=1e-15)) * is_true).sum(1)
            losses[Choice(candidate, rounds)] = loss.reshape(len(exam.leads), -1).mean(1)
    choices = list(losses)
    return [choices[best] for best in np.argmin(list(losses.values()), axis=0)]


def _fit(
    choice: Choice, features: NDArray[np.float32], level: NDArray[np.int64], seed: int
) -> HistGradientBoostingClassifier:
    settings = SHARED | CANDIDATES[choice.candidate]
    return HistGradientBoostingClassifier(
        **settings, max_iter=choice.rounds, early_stopping=False, random_state=seed
    ).fit(features, level)


def _features(history: History, questions: Questions) -> NDArray[np.float32]:
    return np.concatenate(
        [_rows(history.evidence(*part)) for part in questions.split(CACHED_PAIRS)]
    )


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
