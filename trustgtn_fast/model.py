"""TrustModel: fit, evaluate, predict, explain, save and load, by users' own ids."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from trustgtn_fast import metrics, storage
from trustgtn_fast.config import SEED, Config
from trustgtn_fast.data import TRUSTEE, TRUSTER, Levels, Ratings, as_text
from trustgtn_fast.errors import InputError
from trustgtn_fast.explanation import Explanation, explain
from trustgtn_fast.hardware import choose_device
from trustgtn_fast.inference import Predictor
from trustgtn_fast.nn import TrustGraph, TrustGTN
from trustgtn_fast.ops import empty_cache
from trustgtn_fast.training import Trainer, check_memory

BATCH_ROWS = 2**18
STANDING_TRUSTERS = 64


class TrustModel:
    """A network and the ratings that it knows. Make one with `fit` or `load`.

    It answers "which level would u give, if u rated v?", not whether u will rate v.

    Example:
        >>> from trustgtn_fast.data import generate_ratings
        >>> model = TrustModel.fit(generate_ratings(200, 2000), epochs=20)
        >>> model.predict(["3"], ["7"]).column_names[:3]
        ['source', 'target', 'level']
    """

    def __init__(self, network: TrustGTN, ratings: Ratings, features: Tensor | None) -> None:
        self.network, self.ratings, self.features = network, ratings, features

    @property
    def config(self) -> Config:
        return self.network.config

    @property
    def levels(self) -> Levels:
        return self.ratings.levels

    @property
    def device(self) -> torch.device:
        return self.network.input.weight.device

    @classmethod
    def fit(
        cls,
        ratings: Ratings,
        preset: str | Config = "default",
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
            preset: "default", "paper" or a `Config`.
            features: [users, features] numbers about each of `ratings.users`, if any.
            seed: for the weights, the hiding and dropout. Torch's own generators are restored.
            device: a GPU where there is one, unless `backend` is "cpu".
            backend: as for `relation_spmm`.
            on_epoch: called with the model and the loss after each epoch.
            **settings: fields of `Config` to change.
        """
        if not isinstance(ratings, Ratings):
            found = type(ratings).__name__
            raise TypeError(f"ratings must be Ratings, not {found}; see Ratings.from_frame")
        if not len(ratings):
            raise InputError("there are no ratings to train on")
        base = Config.preset(preset) if isinstance(preset, str) else preset
        config, device = replace(base, **settings), choose_device(device, backend)
        users = len(ratings.users)
        given = None if features is None else _standardized(features, users)
        if device.type == "cpu":
            check_memory(config, users)

        with torch.random.fork_rng(
            range(torch.cuda.device_count()) if device.type == "cuda" else []
        ):
            (torch.manual_seed if device.type == "cuda" else torch.default_generator.manual_seed)(
                seed
            )
            width = 0 if given is None else given.shape[1]
            network = TrustGTN(config, users, len(ratings.levels), width, backend).to(device)
            model = cls(network, ratings, given)
            for loss in Trainer(network, model.predictor.graph).epochs():
                if on_epoch:
                    on_epoch(model, loss)
                    model.predictor.forget()
        empty_cache()
        return model

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes all that prediction needs. A folder that holds something else is refused."""
        with storage.replacing(Path(folder)) as draft:
            storage.write(draft, self.network, self.ratings, self.features)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        device: str | torch.device | None = None,
        backend: str = "auto",
    ) -> "TrustModel":
        device = choose_device(device, backend)
        network, ratings, features = storage.read(Path(folder), backend)
        return cls(network.to(device), ratings, features)

    def add_ratings(self, ratings: Ratings) -> None:
        """Learns of further ratings, and of their users, without training again."""
        if self.ratings.time is not None and ratings.time is None:  # they count as the latest
            ratings = replace(ratings, time=np.full(len(ratings), self.ratings.time.max()))
        extended = self.ratings.extended(ratings)
        if len(extended.users) > len(self.ratings.users):
            self._require_newcomers(extended.users.ids[len(self.ratings.users)].as_py())
        self.ratings = extended
        for cached in "predictor", "_has_history":
            vars(self).pop(cached, None)

    def predict(self, source: Any, target: Any) -> pa.Table:
        """The level that each source would give its target; `.to_pandas()` gives a DataFrame.

        The columns are `source`, `target`, `level`, `p_<level>` from low to high, `known_level`
        (the pair's latest rating, which was hidden to score it) and `unknown` ("source", "target"
        or "both" for users with no history).
        """
        return pa.concat_tables(self.predict_batches(source, target))

    def predict_batches(self, source: Any, target: Any) -> Iterator[pa.Table]:
        """The rows of `predict`, a bounded number at a time."""
        source, target = as_text(source), as_text(target)
        trusters, trustees = self.locate(source, target)
        names = pa.array(self.levels.names)
        for start in range(0, max(1, len(source)), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            u, v = trusters[rows], trustees[rows]
            p = self.predictor.probabilities(u, v).cpu().numpy()
            known = self.predictor.known_level(u, v).cpu().numpy()
            new = (~self._has_history[u] + 2 * ~self._has_history[v]).cpu().numpy()
            yield pa.table(
                {
                    "source": source[rows],
                    "target": target[rows],
                    "level": names.take(p.argmax(1)),
                    **{f"p_{name}": p[:, i] for i, name in enumerate(self.levels.names)},
                    "known_level": names.take(pa.array(known, mask=known < 0)),
                    "unknown": pa.array([None, "source", "target", "both"]).take(new),
                }
            )

    def evaluate(self, ratings: Ratings) -> metrics.Scores:
        """Scores on held-out ratings: overall, per level, and for users seen and unseen."""
        if not len(ratings):
            raise InputError("there are no ratings to evaluate on")
        both = self.ratings[:0].extended(ratings)  # in this model's levels
        source, target = self.locate(*map(both.users.names, (both.source, both.target)))
        return self.score(self.predictor.probabilities(source, target), source, target, both.level)

    def score(
        self, probabilities: Tensor, source: Tensor, target: Tensor, level: NDArray[np.int64]
    ) -> metrics.Scores:
        """What `evaluate` reports, for probabilities that are at hand."""
        p = probabilities.cpu().numpy()
        scores = metrics.score(p, level, self.levels)
        seen = (self._has_history[source] & self._has_history[target]).cpu().numpy()
        for name, rows in ("seen", seen), ("unseen", ~seen):
            if rows.any():
                scores[name] = metrics.score(p[rows], level[rows], self.levels)
        return scores

    def explain(self, source: Any, target: Any) -> Explanation:
        """One prediction, with the evidence behind it."""
        source, target = as_text([source]), as_text([target])
        u, v = self.locate(source, target)
        return explain(self.predictor, self.ratings, source[0].as_py(), target[0].as_py(), u, v)

    def standing(self) -> pa.Table:
        """Users from most to least trusted: `user`, `standing` and `ratings_received`.

        The standing is the expected level, on the levels' scale, averaged over a fixed sample of
        trusters other than the user.
        """
        if self.levels.values is None:
            raise InputError("the levels have no order, so users cannot be ranked; give --levels")
        ratings, device = self.ratings, self.device
        trusters = np.random.default_rng(0).permutation(np.unique(ratings.source))
        sample = torch.from_numpy(trusters[:STANDING_TRUSTERS]).to(device)
        users = np.arange(len(ratings.users))
        if ratings.users.side is not None:
            users = users[ratings.users.side == TRUSTEE]
        scale = torch.tensor(self.levels.values, device=device)
        means = []
        for batch in torch.from_numpy(users).to(device).split(16 * BATCH_ROWS // len(sample)):
            v, u = torch.cartesian_prod(batch, sample).T.contiguous()
            expected = self.predictor.probabilities(u, v) @ scale
            means.append(expected.where(u != v, torch.nan).view(len(batch), -1).nanmean(1))
        from_others = ratings.target[ratings.source != ratings.target]
        received = np.bincount(from_others, minlength=len(ratings.users))[users]
        standing = pa.array(torch.cat(means).cpu().numpy(), from_pandas=True)
        columns = {"user": ratings.users.names(users), "standing": standing}
        table = pa.table(columns | {"ratings_received": received})
        return table.sort_by([("standing", "descending")])

    def locate(self, source: pa.Array, target: pa.Array) -> tuple[Tensor, Tensor]:
        """The users' indices. Unknown ones stand in two spare places that have no ratings."""
        if len(source) != len(target):
            raise InputError(f"there are {len(source):,} sources but {len(target):,} targets")
        if source.null_count or target.null_count:
            raise InputError("an id is missing; every pair needs a source and a target")
        users = self.ratings.users
        u, v = users.find(source, TRUSTER), users.find(target, TRUSTEE)
        for ids, index in (source, u), (target, v):
            if (index < 0).any():
                self._require_newcomers(ids[int(index.argmin())].as_py())
        same = pc.equal(source, target).to_numpy(False) & (users.side is None)
        u, v = np.where(u < 0, len(users), u), np.where(v < 0, len(users) + ~same, v)
        return torch.from_numpy(u).to(self.device), torch.from_numpy(v).to(self.device)

    @cached_property
    def predictor(self) -> Predictor:
        ratings, features = self.ratings, self.features
        if ratings.time is not None:
            ratings = ratings[ratings.time.argsort(kind="stable")]
        users = len(ratings.users) + (2 if self.network.takes_newcomers else 0)
        if features is not None:  # newcomers get the mean
            features = torch.nn.functional.pad(features, (0, 0, 0, users - len(features)))
            features = features.to(self.device)
        rows = torch.from_numpy(np.stack([ratings.source, ratings.target, ratings.level]))
        graph = TrustGraph(rows.to(self.device), users, len(self.levels), self.config, features)
        return Predictor(self.network, graph)

    @cached_property
    def _has_history(self) -> Tensor:
        graph = self.predictor.graph
        ends = torch.cat([graph.source, graph.target])
        return torch.bincount(ends, minlength=graph.num_users) > 0

    def _require_newcomers(self, user: str) -> None:
        if not self.network.takes_newcomers:
            raise InputError(
                f"the user {user!r} is unknown, and this model has features only for the users "
                "it was trained with; train again, or use --preset default"
            )


def _standardized(features: ArrayLike, users: int) -> Tensor:
    values = torch.tensor(np.asarray(features, dtype=np.float64))
    if values.dim() != 2 or len(values) != users or not values.shape[1]:
        raise InputError(f"features has shape {list(values.shape)}; expected [{users}, features]")
    if not values.isfinite().all():
        raise InputError("features holds NaN or infinity; fill in those cells")
    deviation, mean = torch.std_mean(values, dim=0, correction=0)
    return ((values - mean) / deviation.where(deviation > 0, 1)).float()
