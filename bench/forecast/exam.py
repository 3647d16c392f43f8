"""What every contender is asked, and how its answers are scored."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from trustgtn_fast.answers import metrics
from trustgtn_fast.answers.metrics import Scores
from trustgtn_fast.answers.predictor import Questions
from trustgtn_fast.data import Ratings, Split, split_ratings
from trustgtn_fast.experiments.leads import LEAD_DAYS

CPU = torch.device("cpu")
VALID_SHARE = 0.15  # the last part of the training ratings, on which a peer's settings are chosen
MOST_VALID = 10_000  # of those ratings are scored


class Contender(Protocol):
    """It is made from the training ratings, in order of time, and a seed. Then its weights stay."""

    seconds: float  # that fitting took
    note: str  # what it chose on validation ratings, if anything

    def probabilities(self, later: Ratings, questions: Questions) -> NDArray[np.floating]:
        """[questions, levels], each from the training and `later` ratings before its moment."""


class Exam(NamedTuple):
    """Some of the ratings after a cut, each asked about at every lead."""

    later: Ratings  # all the ratings after the cut, in order of time
    leads: list[str]
    questions: Questions  # one lead after another
    level: NDArray[np.int64]  # the answers, which are the same for each lead

    @classmethod
    def of(cls, split: Split, most: int) -> "Exam":
        """On the test ratings or, if there are more than `most`, always on the same sample."""
        later = split.ratings[split.test]
        asked = later[np.sort(np.random.default_rng(0).permutation(len(later))[:most])]
        before = {"next": asked.time}
        if (day := later.clock.day) is not None:
            before = {lead: asked.time - days * day for lead, days in LEAD_DAYS.items()}
        before["frozen"] = np.full(len(asked), later.time[0])
        source, target, at = (
            torch.tensor(column).repeat(len(before))
            for column in (asked.source, asked.target, asked.time)
        )
        moments = torch.from_numpy(np.concatenate(list(before.values())))
        return cls(later, list(before), Questions(source, target, at, moments), asked.level)

    def grade(self, probabilities: NDArray[np.floating]) -> dict[str, Scores]:
        parts = np.split(probabilities, len(self.leads))
        return {
            lead: metrics.score(part, self.level, self.later.levels)
            for lead, part in zip(self.leads, parts, strict=True)
        }

    def loss(self, probabilities: NDArray[np.floating]) -> float:
        """The log loss, averaged over the leads. Settings are chosen by it."""
        return float(np.mean([scores["log_loss"] for scores in self.grade(probabilities).values()]))


def validation(train: Ratings) -> tuple[Ratings, Exam]:
    """The earlier training ratings, and an exam on the rest of them."""
    split = split_ratings(train, kind="time", train_size=1 - VALID_SHARE)
    return train[split.train], Exam.of(split, MOST_VALID)
