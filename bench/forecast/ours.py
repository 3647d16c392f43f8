"""The package's own answers: the `forecast` preset, and the plain rule that stands beside it."""

from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from bench.forecast.exam import CPU
from trustgtn_fast import Config, TrustModel
from trustgtn_fast.answers.predictor import Questions
from trustgtn_fast.data import Ratings, split_ratings
from trustgtn_fast.experiments.rules import received_shares
from trustgtn_fast.graph import History, TimeScale

UPDATE_SIZE = 100  # ratings added, and pairs scored, in a round
UPDATE_ROUNDS = 200


class Forecast:
    note = ""

    def __init__(self, train: Ratings, seed: int) -> None:
        start = perf_counter()
        self.model = TrustModel.fit(train, "forecast", seed=seed, device=CPU)
        self.seconds = perf_counter() - start

    def probabilities(self, later: Ratings, questions: Questions) -> NDArray[np.floating]:
        return self.model.predictor.extended(later).probabilities(questions).numpy()

    def time_updates(self, later: Ratings) -> list[float]:
        """The seconds of each round of adding some of `later` and scoring the pairs rated next.

        The ratings come with ids and levels of their own, as a user's would. The model keeps them.
        """
        names, level_names, seconds = later.users.names, np.array(later.levels.names), []
        for index in range(min(UPDATE_ROUNDS, len(later) // UPDATE_SIZE - 1)):
            rows = index * UPDATE_SIZE + np.arange(UPDATE_SIZE)
            new, asked = later[rows], later[rows + UPDATE_SIZE]
            added = Ratings.from_arrays(
                names(new.source),
                names(new.target),
                level_names[new.level],
                new.time,
                levels=later.levels,
            )
            source, target = names(asked.source).to_pylist(), names(asked.target).to_pylist()
            start = perf_counter()
            self.model.add_ratings(added)
            self.model.predict(source, target)
            seconds.append(perf_counter() - start)
        return seconds


class Rule:
    """The shares of the levels that the trustee has received so far."""

    note = ""

    def __init__(self, train: Ratings, seed: int) -> None:
        start = perf_counter()
        self.split = split_ratings(train, train_size=1)
        self.history = History(train, TimeScale.of(train), Config.preset("forecast"), CPU)
        self.seconds = perf_counter() - start

    def probabilities(self, later: Ratings, questions: Questions) -> NDArray[np.floating]:
        received = self.history.extended(later).received(questions.target, questions.before)
        return received_shares(received.numpy(), self.split)
