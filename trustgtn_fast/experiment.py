"""Training runs on a split, scored by the final model or by the published protocol."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from trustgtn_fast import metrics
from trustgtn_fast.config import Config
from trustgtn_fast.data import Ratings, Split
from trustgtn_fast.errors import InputError
from trustgtn_fast.metrics import Scores
from trustgtn_fast.model import TrustModel

CURVE_POINTS = 30  # of the validation ratings


@dataclass
class Run:
    """`scores` has "test" and "valid" where there are such ratings, for the final model.

    Under the published protocol "test" is the best test epoch's, and "test_final" the final one's.
    """

    model: TrustModel
    scores: Scores
    losses: list[float]
    curves: dict[str, dict[int, float]]  # micro-F1 by epoch


@dataclass
class _Watched:
    """Held-out ratings that are scored during training. Nothing flows back from them."""

    ratings: Ratings
    every: int
    curve: dict[int, float] = field(default_factory=dict)
    best_epoch: int = 0

    def look(self, model: TrustModel, epoch: int) -> None:
        if epoch % self.every:
            return
        if not self.curve:
            rows = np.stack([self.ratings.source, self.ratings.target, self.ratings.level])
            self.source, self.target, self.level = torch.from_numpy(rows).to(model.device)
            self.current = model.predictor.watch(self.source, self.target)
        probabilities = self.current()
        self.curve[epoch] = (probabilities.argmax(1) == self.level).float().mean().item()
        if self.curve[epoch] > self.curve.get(self.best_epoch, -1):
            self.best_epoch, self.best = epoch, probabilities


def train_and_score(
    split: Split, config: Config, protocol: str = "final", title: str = "training", **options: Any
) -> Run:
    """One run. `options` are those of `TrustModel.fit`."""
    parts = {"valid": split.ratings[split.valid], "test": split.ratings[split.test]}
    watched = {}
    if len(split.valid):
        watched["valid"] = _Watched(parts["valid"], max(1, config.epochs // CURVE_POINTS))
    if protocol == "published":
        if not len(split.test):
            raise InputError("--protocol published needs test ratings; lower --train-size")
        watched["test"] = _Watched(parts["test"], 1)

    losses: list[Tensor] = []
    start = time.perf_counter()
    with tqdm(total=config.epochs, desc=title, unit="epoch", leave=False, disable=None) as bar:

        def on_epoch(model: TrustModel, loss: Tensor) -> None:
            losses.append(loss)
            for part in watched.values():
                part.look(model, len(losses))
            bar.update()

        model = TrustModel.fit(split.ratings[split.train], config, on_epoch=on_epoch, **options)

    scores: Scores = {"seconds": time.perf_counter() - start}
    scores |= {name: model.evaluate(part) for name, part in parts.items() if len(part)}
    if test := watched.get("test"):
        scores |= {"best_epoch": test.best_epoch, "test_final": scores["test"]}
        scores["test"] = model.score(test.best, test.source, test.target, test.ratings.level)
    curves = {name: part.curve for name, part in watched.items()}
    return Run(model, scores, torch.stack(losses).tolist(), curves)


def commonest_level(split: Split, rows: NDArray[np.int64]) -> Scores:
    """The scores of always answering the commonest level of the training ratings."""
    level, levels = split.ratings.level, split.ratings.levels
    shares = np.bincount(level[split.train], minlength=len(levels)) / len(split.train)
    return metrics.score(np.tile(shares, (len(rows), 1)), level[rows], levels)
