"""Training and scoring TGN. Both replay the ratings in batches, and ask questions between them."""

import logging
import math
from collections.abc import Iterator
from copy import deepcopy
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bench.forecast.exam import validation
from bench.forecast.tgn_network import Network, Stream
from trustgtn_fast.answers.predictor import Questions
from trustgtn_fast.data import Ratings
from trustgtn_fast.graph.history import LONGEST_LEAD, TimeScale
from trustgtn_fast.training.batches import Moments

log = logging.getLogger(__name__)

MOST_BATCHES = 10_000  # of the ratings after a cut; on large data, scoring takes larger ones


class Settings(NamedTuple):
    """The defaults were chosen on the validation ratings of Bitcoin-OTC.

    Also tried: widths of 32 and 64, 10 neighbors, a dropout of 0.1, 1e4 and 1e8 ticks, learning
    rates up to 0.01, batches of 100 and 200, and test batches up to 200.
    """

    width: int = 100
    neighbors: int = 20
    dropout: float = 0.3
    ticks: float = 1e6  # in the span of the training ratings
    learning_rate: float = 0.0005
    average_epochs: float = 0.5  # scoring uses a running mean of the weights over about so many
    batch_size: int = 50
    valid_batch_size: int = 20  # while scoring after each epoch
    test_batch_size: int = 1
    most_epochs: int = 30
    patience: int = 2  # epochs without a better validation score


CHOSEN = Settings()


class TGN:
    """Trains until the validation ratings stop gaining, then repeats its best epoch with those.

    `seconds` is the training up to the best validation score, with no scoring.
    """

    def __init__(self, train: Ratings, seed: int, settings: Settings = CHOSEN) -> None:
        torch.manual_seed(seed)
        self.train, self.settings = train, settings
        earlier, exam = validation(train)
        learner = Learner(earlier, settings)
        best_loss, best_epoch, seconds = math.inf, 0, 0.0
        for epoch in range(1, settings.most_epochs + 1):
            states = deepcopy([part.state_dict() for part in learner.parts])
            start = perf_counter()
            learner.epoch(earlier)
            seconds += perf_counter() - start
            batch_size = settings.valid_batch_size
            loss = exam.loss(learner.probabilities(earlier, exam.later, exam.questions, batch_size))
            log.info(f"TGN, epoch {epoch}: {seconds:.1f} s, validation log loss {loss:.4f}")
            if loss < best_loss:
                best_loss, best_epoch, self.seconds, before_best = loss, epoch, seconds, states
            elif epoch - best_epoch >= settings.patience:
                break
        for part, state in zip(learner.parts, before_best, strict=True):
            part.load_state_dict(state)
        learner.epoch(train)
        self.learner = learner
        self.note = f"epoch {best_epoch} of {epoch} was best (validation log loss {best_loss:.4f})"

    def probabilities(self, later: Ratings, questions: Questions) -> NDArray[np.floating]:
        batch_size = self.settings.test_batch_size
        return self.learner.probabilities(self.train, later, questions, batch_size)


class Learner:
    """A network in training, and the running mean of its weights that answers questions."""

    def __init__(self, ratings: Ratings, settings: Settings) -> None:
        self.settings, self.start, self.span = settings, ratings.time[0], TimeScale.of(ratings).span
        sizes = len(ratings.users), len(ratings.levels), settings.width, settings.neighbors
        self.network, self.average = (Network(*sizes, settings.dropout) for _ in range(2))
        self.average.load_state_dict(self.network.state_dict())
        self.average.eval().requires_grad_(False)
        self.optimizer = torch.optim.Adam(
            self.network.parameters(), settings.learning_rate, fused=True
        )
        self.parts = self.network, self.average, self.optimizer

    def epoch(self, ratings: Ratings) -> None:
        """Asks about each rating twice: as the next one, and at a lead like `forecast`'s."""
        time = torch.tensor(ratings.time)
        shortest = Moments.SHORTEST_LEAD
        lead = self.span * shortest * (LONGEST_LEAD / shortest) ** torch.rand_like(time)
        source, target, level = (column.repeat(2) for column in self._stream(ratings)[:3])
        questions = Questions(source, target, time.repeat(2), torch.cat([time, time - lead]))
        borders = _borders(time, np.arange(0, len(time), self.settings.batch_size))
        share_of_step = 1 / (1 + self.settings.average_epochs * len(borders))
        weights = list(zip(self.average.parameters(), self.network.parameters(), strict=True))
        for rows, logits in self._replay(self.network, ratings, borders, questions):
            self.optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, level[rows]).backward()
            self.optimizer.step()
            for mean, weight in weights:
                mean.lerp_(weight.detach(), share_of_step)

    @torch.no_grad()
    def probabilities(
        self, earlier: Ratings, later: Ratings, questions: Questions, batch_size: int
    ) -> NDArray[np.floating]:
        """The `earlier` ratings are replayed as in training, and `later` ones in small batches."""
        ratings, cut = earlier.extended(later), len(earlier)
        batch_size = max(batch_size, len(later) // MOST_BATCHES)
        rows = np.r_[0 : cut : self.settings.batch_size, cut : len(ratings) : batch_size]
        borders = _borders(torch.tensor(ratings.time), rows)
        result = torch.empty(len(questions.source), len(ratings.levels))
        for asked, logits in self._replay(self.average, ratings, borders, questions):
            result[asked] = logits.softmax(1)
        return result.numpy()

    def _replay(
        self, network: Network, ratings: Ratings, borders: Tensor, questions: Questions
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Rows of `questions` with their logits, from the whole batches before their moments."""
        visible = torch.searchsorted(torch.tensor(ratings.time), questions.before)
        batch = torch.searchsorted(borders, visible, right=True) - 1
        groups = batch.argsort(stable=True).split(batch.bincount().tolist())
        at = self._ticks(questions.at)
        network.begin(self._stream(ratings))
        for border, rows in zip(borders.tolist(), groups, strict=False):
            if border:
                network.tell(border)
            if len(rows):
                yield rows, network(questions.source[rows], questions.target[rows], at[rows])

    def _stream(self, ratings: Ratings) -> Stream:
        columns = ratings.source, ratings.target, ratings.level, ratings.time
        source, target, level, time = map(torch.tensor, columns)
        return Stream(source, target, level, self._ticks(time))

    def _ticks(self, time: Tensor) -> Tensor:
        return ((time - self.start) / self.span * self.settings.ticks).long()


def _borders(time: Tensor, rows: NDArray[np.int64]) -> Tensor:
    """The rows at which batches begin, moved back so that ratings of one time stay together."""
    return torch.searchsorted(time, time[rows]).unique()
