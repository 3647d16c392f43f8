"""Ratings as the network's input: relations, edge weights, statistics and pair features."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from trustgtn_fast.config import Config
from trustgtn_fast.ops import ChainIndex, RelationGraph


class View(NamedTuple):
    """What the network sees when some ratings are hidden."""

    graph: RelationGraph
    inputs: Tensor | None  # [N, features]: statistics, then given features; None if learnable


def relation_names(levels: tuple[str, ...], config: Config) -> list[str]:
    reverse = [f"{level} (reversed)" for level in levels] * config.both_directions
    return [*levels, *reverse, *["identity"] * config.self_loops]


def count_relations(levels: int, config: Config) -> int:
    return levels * (1 + config.both_directions) + config.self_loops


def count_statistics(levels: int, config: Config) -> int:
    return 5 * levels if config.node_features == "statistics" else 0


class TrustGraph:
    """Ratings on a device, ordered by pair, so that a pair's ratings are hidden together.

    Args:
        ratings: int64 [3, ratings]: trusters, trustees and levels.
        num_users: N.
        num_levels: T.
        config: says which relations and inputs the network wants.
        features: [N, features] given for the users, if any.
    """

    def __init__(
        self,
        ratings: Tensor,
        num_users: int,
        num_levels: int,
        config: Config,
        features: Tensor | None = None,
    ) -> None:
        self.num_users, self.num_levels = num_users, num_levels
        self.config, self.features, self.device = config, features, ratings.device
        key, order = self.pair_key(ratings[0], ratings[1]).sort(stable=True)
        self.source, self.target, self.level = ratings[:, order]
        self.pairs, self.repeats = key.unique_consecutive(return_counts=True)
        self.first = self.repeats.cumsum(0) - self.repeats  # each pair's first rating

        ends = torch.stack([self.source, self.target]).int()
        blocks = [(ends, self.level.int())]
        if config.both_directions:
            blocks.append((ends.flip(0), self.level.int() + num_levels))
        relations = count_relations(num_levels, config)
        if config.self_loops:
            users = torch.arange(num_users, dtype=torch.int32, device=self.device)
            blocks.append((users.expand(2, -1), torch.full_like(users, relations - 1)))
        edge_index, edge_type = (torch.cat(part, dim=-1) for part in zip(*blocks, strict=True))
        self.graph = RelationGraph(edge_index, edge_type, num_users, relations)

        # Where each rating is counted in a [(given, received, to oneself), levels, users] table.
        # A self-rating goes twice to the last, and is halved there.
        own = self.source == self.target
        self._given = (2 * own * num_levels + self.level) * num_users + self.source
        self._received = ((1 + own) * num_levels + self.level) * num_users + self.target

    def pair_key(self, source: Tensor, target: Tensor) -> Tensor:
        return source * self.num_users + target

    @cached_property
    def chains(self) -> ChainIndex:
        ends = torch.stack([self.source, self.target])
        return ChainIndex(ends, self.level, self.num_users, self.num_levels)

    @cached_property
    def _pair_of_rating(self) -> Tensor | None:
        return None if len(self.pairs) == len(self.level) else torch.repeat_interleave(self.repeats)

    def pair_features(self, source: Tensor, target: Tensor) -> Tensor | None:
        if not self.config.pair_features:
            return None
        return self.chains.features(source, target, check=False)

    def view(self, hidden: Tensor | None = None) -> View:
        """The input without the pairs at the given places of `pairs`. It never waits for a GPU."""
        visible = torch.ones(len(self.pairs), device=self.device)
        if hidden is not None:
            visible.index_fill_(0, hidden, 0)
        if self._pair_of_rating is not None:
            visible = visible.index_select(0, self._pair_of_rating)

        counts = visible.new_zeros(self.num_users * 3 * self.num_levels)
        counts.scatter_add_(0, self._given, visible).scatter_add_(0, self._received, visible)
        counts = counts.view(3, self.num_levels, self.num_users)
        totals = counts.sum(1)
        by_given, by_received = (totals[:2].add(totals[2], alpha=0.5) + 1).reciprocal_()

        weight, scale = [by_received.index_select(0, self.target)], [visible]
        if self.config.both_directions:
            weight.append(by_given.index_select(0, self.source))
            scale.append(visible)
        if self.config.self_loops:
            scale.append(torch.ones_like(by_received))
            weight.append(scale[-1] if self.config.both_directions else by_received)
        graph = self.graph.reweighted(
            torch.cat(weight), None if hidden is None else torch.cat(scale)
        )

        inputs = [] if self.features is None else [self.features]
        if self.config.node_features == "statistics":
            shares = counts[:2] / (totals[:2, None] + 1)
            own = counts[2:] / totals[2].clamp(min=1)
            inputs = [torch.cat([counts[:2].log1p(), shares, own]).flatten(0, 1).T, *inputs]
        return View(graph, torch.cat(inputs, dim=1).contiguous() if inputs else None)
