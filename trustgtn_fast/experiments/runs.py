"""Training runs on a split, scored by the final model or by the published protocol."""

import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from trustgtn_fast.answers.evaluation import grade, set_exam
from trustgtn_fast.answers.metrics import Scores
from trustgtn_fast.config import Config
from trustgtn_fast.data import Ratings, Split
from trustgtn_fast.errors import InputError
from trustgtn_fast.experiments import leads
from trustgtn_fast.model import TrustModel
from trustgtn_fast.models import Task, network_type

CURVE_POINTS = 30  # of the validation ratings


@dataclass
class Run:
    """`scores` has "test" and "valid" where there are such ratings, for the final model.

    Under the published protocol "test" is the best test epoch's, and "test_final" the final one's.
    A forecast adds the scores of `leads.score_leads`.
    """

    model: TrustModel
    scores: Scores
    losses: list[float]
    curves: dict[str, dict[int, float]]  # micro-F1 by epoch


class _Watched:
    """Held-out ratings that are scored during training. Nothing flows back from them."""

    def __init__(self, ratings: Ratings, every: int) -> None:
        self.ratings, self.every, self.best_epoch = ratings, every, 0
        self.curve: dict[int, float] = {}

    def look(self, model: TrustModel, epoch: int) -> None:
        if epoch % self.every:
            return
        if not self.curve:
            self.exam = set_exam(model.predictor, self.ratings)
            self.current = model.predictor.watch(self.exam.questions)
        probabilities = self.current()
        self.curve[epoch] = float((probabilities.argmax(1).cpu().numpy() == self.exam.level).mean())
        if self.curve[epoch] > self.curve.get(self.best_epoch, -1):
            self.best_epoch, self.best = epoch, probabilities


def train_and_score(
    split: Split, config: Config, protocol: str = "final", title: str = "training", **options: Any
) -> Run:
    """One run. `options` are those of `TrustModel.fit`."""
    forecasts = network_type(config).task is Task.FORECAST
    if forecasts and (problem := leads.objection_to_forecast(split)):
        raise InputError(
            f"{problem}, so a forecast would train on their future; use --split time, or "
            "--preset default"
        )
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
    if forecasts:
        scores |= leads.score_leads(model, split)
    if test := watched.get("test"):
        scores |= {"best_epoch": test.best_epoch, "test_final": scores["test"]}
        scores["test"] = grade(model.predictor, test.exam, test.best)
    curves = {name: part.curve for name, part in watched.items()}
    return Run(model, scores, torch.stack(losses).tolist(), curves)
