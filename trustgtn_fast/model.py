"""TrustModel: users' own ids go in, and tables come out."""

import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from trustgtn_fast import storage, training
from trustgtn_fast.answers import PREDICTORS, evaluation, explanation, prediction, risk, standing
from trustgtn_fast.answers.metrics import Scores
from trustgtn_fast.config import SEED, Config
from trustgtn_fast.data import Levels, Ratings
from trustgtn_fast.errors import InputError
from trustgtn_fast.hardware import choose_device
from trustgtn_fast.models import Network
from trustgtn_fast.ops import empty_cache
from trustgtn_fast.torch_state import RandomStream, plain_modes

_ADDING = threading.Lock()  # two threads that add ratings must not lose each other's


class TrustModel:
    """A network and the ratings that it knows. Make one with `fit` or `load`.

    It answers "which level would u give, if u rated v?", not whether u will rate v. With the
    `forecast` preset, `at` is the moment of the answer: only ratings strictly before it count. It
    is a date or a number of the ratings' own kind, and by default just after the latest rating.

    Example:
        >>> from trustgtn_fast.data import generate_ratings
        >>> model = TrustModel.fit(generate_ratings(200, 2000), epochs=20)
        >>> model.predict(["3"], ["7"]).column_names[:3]
        ['source', 'target', 'level']
    """

    def __init__(self, network: Network, ratings: Ratings, features: Tensor | None) -> None:
        self.predictor = PREDICTORS[network.task](network, ratings, features)

    @property
    def network(self) -> Network:
        return self.predictor.network

    @property
    def ratings(self) -> Ratings:
        return self.predictor.ratings

    @property
    def features(self) -> Tensor | None:
        return self.predictor.features

    @property
    def config(self) -> Config:
        return self.network.config

    @property
    def levels(self) -> Levels:
        return self.ratings.levels

    @property
    def device(self) -> torch.device:
        return self.network.device

    @classmethod
    def fit(
        cls,
        ratings: Ratings,
        preset: str | Config | None = None,
        *,
        features: ArrayLike | None = None,
        seed: int = SEED,
        device: str | torch.device | None = None,
        backend: str = "auto",
        on_epoch: Callable[["TrustModel", Tensor], None] | None = None,
        **settings: Any,
    ) -> "TrustModel":
        """Trains on all of `ratings`.

        Args:
            ratings: the training ratings.
            preset: "default", "paper", "forecast" or a `Config`. Without one, ratings with times
                get "forecast" and others "default".
            features: [users, features] numbers about each of `ratings.users`, if any.
            seed: for the weights, the batches and dropout. Torch's own generators are restored.
            device: a GPU where there is one, unless `backend` is "cpu".
            backend: as for `relation_spmm`.
            on_epoch: called with the model and the loss after each epoch.
            **settings: fields of `Config` to change.
        """
        _check_ratings(ratings)
        if not len(ratings):
            raise InputError("there are no ratings to train on")
        config = training.choose_config(ratings, preset, settings)
        device = choose_device(device, backend)
        random = RandomStream(seed, device)
        with plain_modes(device, grad=True), random.drawing():
            given = None
            if features is not None:
                given = training.standardized(features, len(ratings.users))
            network = training.new_network(config, ratings, given, device, backend)
            model = cls(network, ratings, given)
            trainer = training.Trainer(network, model.predictor.graph)
        for loss in trainer.epochs(random):
            if on_epoch:
                on_epoch(model, loss)
                model.predictor.forget()
        network.zero_grad()
        empty_cache()
        return model

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes all that prediction needs. A folder that holds something else is refused."""
        predictor = self.predictor
        storage.check_destination(Path(folder))
        saved = storage.Saved(predictor.network, predictor.ratings, predictor.features)
        storage.save(Path(folder), saved)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        device: str | torch.device | None = None,
        backend: str = "auto",
    ) -> "TrustModel":
        device = choose_device(device, backend)
        with plain_modes(device, grad=True):
            network, ratings, features = storage.load(Path(folder), backend)
            return cls(network.to(device), ratings, features)

    def add_ratings(self, ratings: Ratings) -> None:
        """Learns of further ratings, and of their users, without training again."""
        _check_ratings(ratings)
        with _ADDING:
            self.predictor = self.predictor.extended(ratings)

    def predict(self, source: Any, target: Any, at: Any = None) -> pa.Table:
        """The level that each source would give its target; `.to_pandas()` gives a DataFrame.

        The columns are `source`, `target`, `level`, `p_<level>` from low to high, `known_level`
        (the pair's latest rating) and `unknown` ("source", "target" or "both" for users with no
        history). `at` is one moment, or one for each pair.
        """
        return pa.concat_tables(self.predict_batches(source, target, at))

    def predict_batches(self, source: Any, target: Any, at: Any = None) -> Iterator[pa.Table]:
        """The rows of `predict`, a bounded number at a time."""
        return prediction.predict(self.predictor, source, target, at)

    def predict_known(self) -> Iterator[pa.Table]:
        """Such rows for the known ratings, each scored without seeing its own `known_level`."""
        return prediction.predict_known(self.predictor)

    def evaluate(self, ratings: Ratings, days_ahead: float = 0) -> Scores:
        """Scores on held-out ratings: overall, per level, and for users seen and unseen.

        A forecast scores each from what the model knows of the time before it, or `days_ahead`
        before it.
        """
        _check_ratings(ratings)
        return evaluation.evaluate(self.predictor, ratings, days_ahead)

    def explain(self, source: Any, target: Any, at: Any = None) -> explanation.Explanation:
        """One prediction, with the evidence behind it."""
        return explanation.explain(self.predictor, source, target, at)

    def standing(self, *, at: Any = None) -> pa.Table:
        """Users from most to least trusted: `user`, `standing` and `ratings_received`.

        The standing is the expected level, on the levels' scale, averaged over a fixed sample of
        trusters other than the user.
        """
        return standing.standing(self.predictor, at)

    def risk(self, days: float = 30, at: Any = None) -> pa.Table:
        """Each user's chance of receiving a lowest-level rating within `days`, the highest first.

        The columns are `user`, `risk`, `last_activity`, and how many such ratings the user received
        in the last `days` (`recent_lowest`) and ever (`all_lowest`). The ratings need times.
        """
        return risk.risk(self.ratings, days, at)


def _check_ratings(ratings: Ratings) -> None:
    if not isinstance(ratings, Ratings):
        found = type(ratings).__name__
        raise TypeError(f"ratings must be Ratings, not {found}; see Ratings.from_frame")
