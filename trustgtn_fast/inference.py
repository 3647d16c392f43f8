"""Probabilities from a trained network, for users given by index."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from trustgtn_fast.nn import TrustGraph, TrustGTN
from trustgtn_fast.ops.dense import Pairs
from trustgtn_fast.training import batch_limit

FOLDS = 5


class Predictor:
    """Scores pairs in batches of bounded memory.

    A pair that is already rated must not see its own answer. The rated pairs are therefore dealt
    into five fixed folds, and each is scored on the graph without its fold. Which view a pair
    gets depends on that pair alone.
    """

    def __init__(self, network: TrustGTN, graph: TrustGraph) -> None:
        self.network, self.graph = network, graph
        self._encoded: dict[int, Tensor] = {}

    def forget(self) -> None:
        """Drops what was computed with weights that have changed since."""
        self._encoded.clear()

    def find(self, source: Tensor, target: Tensor) -> Tensor:
        """Each pair's place in `graph.pairs`, or -1 where it is not rated."""
        pairs, key = self.graph.pairs, self.graph.pair_key(source, target)
        place = torch.searchsorted(pairs, key).clamp_(max=len(pairs) - 1)
        return place.where(pairs[place] == key, -1)

    def known_level(self, source: Tensor, target: Tensor) -> Tensor:
        """The level of each pair's latest rating, or -1."""
        graph, place = self.graph, self.find(source, target)
        return graph.level[graph.first[place] + graph.repeats[place] - 1].where(place >= 0, -1)

    def fold(self, source: Tensor, target: Tensor) -> Tensor:
        """The fold to hide for each pair; `FOLDS`, an empty one, where it is not rated."""
        return _fold(source, target).where(self.find(source, target) >= 0, FOLDS)

    def hidden(self, fold: int) -> Tensor:
        graph = self.graph
        return (_fold(graph.source[graph.first], graph.target[graph.first]) == fold).nonzero()[:, 0]

    @torch.no_grad()
    def encode(self, hidden: Tensor) -> Tensor:
        return self.network.eval().encode(self.graph.view(hidden))

    @torch.no_grad()
    def users(self, fold: int) -> Tensor:
        """The head's table of users on the graph without a fold."""
        if fold not in self._encoded:
            self._encoded[fold] = self.encode(self.hidden(fold))
        return self.network.head.project(self._encoded[fold])

    @torch.no_grad()
    def score(
        self, users: Tensor, source: Tensor, target: Tensor, features: Tensor | None
    ) -> Tensor:
        return self.network.head.eval()(users, Pairs(source, target), features).softmax(1)

    def probabilities(self, source: Tensor, target: Tensor) -> Tensor:
        """[pairs, levels]."""
        folds = self.fold(source, target)
        out = torch.empty(len(source), self.graph.num_levels, device=source.device)
        for fold in folds.unique().tolist():
            rows = (folds == fold).nonzero()[:, 0]
            out[rows] = self._score_all(self.users(fold), source[rows], target[rows])
        return out

    def watch(self, source: Tensor, target: Tensor) -> Callable[[], Tensor]:
        """A quick way to score held-out pairs again and again while the network changes."""
        view, network = self.graph.view(), self.network

        @torch.no_grad()
        def current() -> Tensor:
            users = network.head.project(network.eval().encode(view))
            return self._score_all(users, source, target)

        return current

    def _score_all(self, users: Tensor, source: Tensor, target: Tensor) -> Tensor:
        def batches() -> Iterator[Tensor]:
            limit = batch_limit(self.network)
            for u, v in zip(source.split(limit), target.split(limit), strict=True):
                yield self.score(users, u, v, self.graph.pair_features(u, v))

        return torch.cat(list(batches()))


def _fold(source: Tensor, target: Tensor) -> Tensor:
    """A hash of the pair, which stays the same when ratings and users are added."""
    mixed = (source * 1_000_003 + target) % 2_147_483_647
    return (mixed * mixed + mixed * 48_271) % 2_147_483_647 % FOLDS
