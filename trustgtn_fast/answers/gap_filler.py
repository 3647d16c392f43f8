"""Predictions from the whole graph, in which only the pair that is asked about is hidden."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trustgtn_fast.answers.predictor import NEWCOMERS, FoundChains, Predictor, Questions
from trustgtn_fast.errors import InputError
from trustgtn_fast.graph import RatingGraph
from trustgtn_fast.graph.evidence import as_tensor, pairs_at_once
from trustgtn_fast.ops.chains import Chains
from trustgtn_fast.ops.dense import Pairs

FOLDS = 5
NOT_RATED = FOLDS  # the fold of pairs that need nothing hidden


class GapFiller(Predictor):
    """A pair that is already rated must not see its own answer.

    The rated pairs are therefore dealt into five fixed folds, and each is scored on the graph
    without its fold. Which view a pair gets depends on that pair alone.
    """

    hides_own_ratings = True

    @cached_property
    def graph(self) -> RatingGraph:
        ratings, features = self.ratings, self.features
        if ratings.time is not None:
            ratings = ratings[ratings.time.argsort(kind="stable")]
        users = len(ratings.users) + (NEWCOMERS if self.network.takes_newcomers else 0)
        if features is not None:  # they are standardised, so newcomers get the mean
            features = F.pad(features, (0, 0, 0, users - len(features))).to(self.device)
        rows, levels = as_tensor(ratings, self.device), len(ratings.levels)
        return RatingGraph(rows, users, levels, self.network.config, features, ratings.undirected)

    def moments(self, at: Any, count: int) -> None:
        if at is not None:
            raise InputError(
                "this model does not use times, so it takes no moment; leave out `at` (--at), or "
                "train with --preset forecast"
            )

    def probabilities(self, questions: Questions) -> Tensor:
        with self.answering():
            folds = self._fold(questions)
            out = folds.new_empty(len(folds), self.graph.num_levels, dtype=torch.float32)
            for fold in folds.unique().tolist():
                rows = (folds == fold).nonzero()[:, 0]
                out[rows] = self._score_all(self._users(fold), questions.rows(rows))
            return out

    def known_level(self, questions: Questions) -> Tensor:
        with self.answering():
            return self.graph.latest_level(questions.source, questions.target)

    def has_history(self, questions: Questions) -> tuple[Tensor, Tensor]:
        with self.answering():
            return self._is_active[questions.source], self._is_active[questions.target]

    def chains(self, question: Questions) -> FoundChains:
        with self.answering():
            graph = self.graph
            found = graph.chains.chains(int(question.source), int(question.target))
            if graph.config.pair_features:
                without = self._without_in_features(question, found)
            else:
                without = self._without_in_graph(question, found)
            nothing = torch.empty(0, graph.num_levels, dtype=torch.float32, device=self.device)
            return FoundChains(
                found.through, found.first, found.second, torch.cat([nothing, *without])
            )

    def watch(self, questions: Questions) -> Callable[[], Tensor]:
        """It hides nothing, which saves encoding the graph once for each fold."""
        with self.answering():
            view = self.graph.view()

        def current() -> Tensor:
            with self.answering():
                return self._score_all(self.network.encode(view), questions)

        return current

    def forget(self) -> None:
        self._encoded.clear()

    @cached_property
    def _encoded(self) -> dict[int, Tensor]:
        return {}

    @cached_property
    def _is_active(self) -> Tensor:
        graph = self.graph
        ends = torch.cat([graph.source, graph.target])
        return torch.bincount(ends, minlength=graph.num_users) > 0

    def _fold(self, questions: Questions) -> Tensor:
        pair = questions.source, questions.target
        return _hash(*self.graph.ends(*pair)).where(self.graph.find(*pair) >= 0, NOT_RATED)

    def _pairs_of(self, fold: int) -> Tensor:
        graph = self.graph
        ends = graph.ends(graph.source[graph.first], graph.target[graph.first])
        return (_hash(*ends) == fold).nonzero()[:, 0]

    def _users(self, fold: int) -> Tensor:
        """The encoded users on the graph without a fold."""
        if fold not in self._encoded:
            self._encoded[fold] = self.network.encode(self.graph.view(self._pairs_of(fold)))
        return self._encoded[fold]

    def _score_all(self, users: Tensor, questions: Questions) -> Tensor:
        parts = []
        for part in questions.split(pairs_at_once(self.network.sizes.pair_features)):
            features = self.graph.pair_features(part.source, part.target)
            parts.append(self._score(users, part.source, part.target, features))
        return torch.cat(parts)

    def _score(
        self, users: Tensor, source: Tensor, target: Tensor, features: Tensor | None
    ) -> Tensor:
        if len(users) > len(source) // 4:  # `decode` works on every row, so give it those in use
            used, place = torch.cat([source, target]).unique(return_inverse=True)
            users, (source, target) = users[used], place.chunk(2)
        return self.network.decode(users, Pairs(source, target), features).softmax(1)

    def _without_in_features(self, question: Questions, found: Chains) -> list[Tensor]:
        """Chains reach the head through the pair's features, so each is taken out of those."""
        u, v = question.source, question.target
        users = self._users(int(self._fold(question)))
        limit, results = pairs_at_once(self.network.sizes.pair_features), []
        for start in range(0, len(found.through), limit):
            some = Chains(*(column[start : start + limit] for column in found))
            features = self.graph.pair_features_without(u, v, some)
            count = len(features)
            results.append(self._score(users, u.expand(count), v.expand(count), features))
        return results

    def _without_in_graph(self, question: Questions, found: Chains) -> list[Tensor]:
        """With no pair features, the network runs again with each chain's two ratings hidden."""
        graph, u, v = self.graph, question.source, question.target
        hidden, results = self._pairs_of(int(self._fold(question))), []

        def pair_of_step(start: Tensor, end: Tensor, relation: int) -> Tensor:
            if graph.relations.is_reversed(relation):
                return graph.find(end, start)
            return graph.find(start, end)

        through = found.through.to(self.device)[:, None]
        for w, first, second in zip(
            through, found.first.tolist(), found.second.tolist(), strict=True
        ):
            steps = pair_of_step(u, w, first), pair_of_step(w, v, second)
            users = self.network.encode(graph.view(torch.cat([hidden, *steps])))
            results.append(self._score(users, u, v, None))
        return results


def _hash(source: Tensor, target: Tensor) -> Tensor:
    """A pair's fold, which stays the same when ratings and users are added."""
    mixed = (source * 1_000_003 + target) % 2_147_483_647
    return (mixed * mixed + mixed * 48_271) % 2_147_483_647 % FOLDS
