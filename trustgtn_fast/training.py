"""The one training loop."""

import math
import os
from collections.abc import Iterator

import torch
from torch import Tensor

from trustgtn_fast.config import Config
from trustgtn_fast.errors import InputError
from trustgtn_fast.nn import TrustGraph, TrustGTN, View
from trustgtn_fast.ops import backends, dense
from trustgtn_fast.ops.dense import Pairs
from trustgtn_fast.replay import Replay

WARM_UP_STEPS = 10
MAX_TARGETS = 2**18  # pairs scored in one step
MAX_FEATURES = 2**25  # numbers of pair features held at once: 128 MiB

Batch = tuple[View, Pairs, Tensor | None, Tensor]  # the network's arguments, and levels


def batch_limit(network: TrustGTN) -> int:
    """How many pairs may be scored at once, whatever the number of ratings and levels."""
    return min(MAX_TARGETS, MAX_FEATURES // max(1, len(network.head.pairs)))


def least_bytes(config: Config, users: int) -> int:
    """What a step holds for its users, at the least."""
    features = config.layers * (config.hops + 1) * config.channels * config.width
    learnable = 3 * config.node_dim * (config.node_features == "learnable")  # with Adam's state
    return users * (
        4 * learnable
        + (4 if config.precision == "float32" else 2) * (features + 2 * config.head_width)
    )


def check_memory(config: Config, users: int) -> None:
    """Refuses a model that cannot fit, since Linux would end the process without a word."""
    least = least_bytes(config, users)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if least > memory:
        raise InputError(
            f"training on {users:,} users needs more than {least / 2**30:,.0f} GiB, and this "
            f"machine has {memory / 2**30:,.0f}; lower --width, --channels, --layers or --node-dim"
        )


class Batches:
    """Draws each step's targets and hides them. Shapes are fixed and nothing waits for a GPU."""

    def __init__(self, graph: TrustGraph, network: TrustGTN) -> None:
        self.graph, config, pairs = graph, graph.config, len(graph.pairs)
        self.view = None if config.hidden_share else graph.view()
        self.grouped = backends.choose(network.backend, graph.device) == "cuda"
        self.whole: Batch | None = None  # the only batch, if every step has the same
        if self.view is not None and not config.head_width:
            self.whole = (
                self.view,
                self._ready(Pairs(graph.source, graph.target)),
                None,
                graph.level,
            )
        size = min(max(1, round(pairs * (config.hidden_share or 1))), batch_limit(network))
        # One pair is drawn from each of `size` runs of the sorted pairs. That needs no shuffle,
        # and leaves the targets in order of truster.
        bounds = torch.arange(size + 1, device=graph.device) * pairs // size
        self.start, self.length = bounds[:-1], bounds.diff()
        self.features = None
        if pairs * len(network.head.pairs) <= MAX_FEATURES:
            self.features = graph.pair_features(
                graph.source[graph.first], graph.target[graph.first]
            )

    def __call__(self) -> Batch:
        graph = self.graph
        if self.whole is not None:
            return self.whole
        pair = rating = _draw(self.start, self.length)
        if len(graph.pairs) < len(graph.level):
            rating = _draw(graph.first.index_select(0, pair), graph.repeats.index_select(0, pair))
        columns = graph.source, graph.target, graph.level
        source, target, level = (column.index_select(0, rating) for column in columns)
        if self.features is None:
            pairs, features = Pairs(source, target), graph.pair_features(source, target)
        else:
            pairs, features = Pairs(source, target, pair), self.features
        return self.view or graph.view(pair), self._ready(pairs), features, level

    def _ready(self, pairs: Pairs) -> Pairs:
        return pairs.grouped(self.graph.num_users) if self.grouped else pairs


def _draw(start: Tensor, length: Tensor) -> Tensor:
    return start + torch.randint_like(start, 2**31) % length


class Trainer:
    """Optimiser steps on one graph. On a GPU they are replayed."""

    def __init__(self, network: TrustGTN, graph: TrustGraph) -> None:
        self.network, self.config, self.device = network, graph.config, graph.device
        self.batches = Batches(graph, network)
        self.parameters: list[Tensor] = [p for p in network.parameters() if p.requires_grad]
        self.optimizer = self.new_optimizer(network.backend)
        self.replay = self._new_replay(graph)

    def _new_replay(self, graph: TrustGraph) -> Replay | None:
        config = self.config
        per_batch = config.pair_features and self.batches.features is None
        if per_batch and not graph.chains.offsets.is_cuda:  # the host's work, and most of a step
            return None
        if self.device.type == "cuda":
            return Replay(self.device)
        return None

    def new_optimizer(self, backend: str) -> dense.Adam:
        settings = self.config.learning_rate, self.config.weight_decay
        return dense.Adam(self.parameters, *settings, self.config.optimizer == "adamw", backend)

    def loss(
        self,
        view: View,
        pairs: Pairs,
        features: Tensor | None,
        level: Tensor,
    ) -> Tensor:
        narrow = self.config.precision == "bfloat16"
        with torch.autocast(self.device.type, torch.bfloat16, narrow, cache_enabled=False):
            logits = self.network(view, pairs, features)
            return dense.cross_entropy(logits, level, self.network.backend)

    def step(self) -> Tensor:
        if self.replay is None:
            return self._learn(self.batches())
        return self.replay(self._learn, self.batches)

    def _learn(self, batch: Batch) -> Tensor:
        self.optimizer.zero_grad()
        loss = self.loss(*batch)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def epochs(self) -> Iterator[Tensor]:
        """Trains, giving each epoch's loss as a tensor that may not have been computed yet."""
        config = self.config
        for epoch in range(config.epochs):
            if config.schedule == "cosine":
                warm = min(1, (epoch + 1) / WARM_UP_STEPS)
                decay = (1 + math.cos(math.pi * epoch / config.epochs)) / 2
                self.optimizer.rate.fill_(config.learning_rate * warm * decay)
            if not self.network.training:
                self.network.train()
            loss = self.step()
            if (epoch % 25 == 24 or epoch == config.epochs - 1) and not loss.isfinite():
                raise InputError(
                    f"the loss is not finite by epoch {epoch + 1}; lower --learning-rate (now "
                    f"{config.learning_rate}) or --hops"
                )
            yield loss
