"""The one training loop."""

import math
import os
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.optim.adam import adam

from trustgtn_fast.config import Config
from trustgtn_fast.errors import InputError
from trustgtn_fast.nn import TrustGraph, TrustGTN, View
from trustgtn_fast.nn.network import cross_entropy

WARM_UP_STEPS = 10
MAX_TARGETS = 2**18  # pairs scored in one step
MAX_FEATURES = 2**25  # numbers of pair features held at once: 128 MiB

Batch = tuple[View, Tensor, Tensor, Tensor | None, Tensor]  # the network's arguments, and levels


def batch_limit(network: TrustGTN) -> int:
    """How many pairs may be scored at once, whatever the number of ratings and levels."""
    return min(MAX_TARGETS, MAX_FEATURES // max(1, len(network.head.pairs)))


def check_memory(config: Config, users: int) -> None:
    """Refuses a model that cannot fit, since Linux would end the process without a word."""
    features = config.layers * (config.hops + 1) * config.channels * config.width
    learnable = 4 * config.node_dim * (config.node_features == "learnable")  # with Adam's state
    least = users * (
        4 * learnable
        + (4 if config.precision == "float32" else 2) * (features + 2 * config.head_width)
    )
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
        self.whole = not config.hidden_share and not config.head_width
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
        if self.whole and self.view is not None:
            return self.view, graph.source, graph.target, None, graph.level
        pair = rating = _draw(self.start, self.length)
        if len(graph.pairs) < len(graph.level):
            rating = _draw(graph.first.index_select(0, pair), graph.repeats.index_select(0, pair))
        columns = graph.source, graph.target, graph.level
        source, target, level = (column.index_select(0, rating) for column in columns)
        if self.features is None:
            features = graph.pair_features(source, target)
        else:
            features = self.features.index_select(0, pair)
        return self.view or graph.view(pair), source, target, features, level


def _draw(start: Tensor, length: Tensor) -> Tensor:
    return start + torch.randint_like(start, 2**31) % length


class Trainer:
    """Optimiser steps on one graph. On a GPU the whole step is replayed as a CUDA graph."""

    def __init__(self, network: TrustGTN, graph: TrustGraph) -> None:
        self.network, self.config, self.device = network, graph.config, graph.device
        self.batches = Batches(graph, network)
        self.rate = torch.tensor(float(self.config.learning_rate), device=self.device)
        self.parameters: list[Tensor] = [p for p in network.parameters() if p.requires_grad]
        self.moments = [[torch.zeros_like(p) for p in self.parameters] for _ in range(2)]
        self.counts = [p.new_zeros(()) for p in self.parameters]
        uses_host = (
            self.config.pair_features
            and self.batches.features is None
            and not graph.chains.offsets.is_cuda
        )
        self.step: Callable[[], Tensor] = self._step
        if self.device.type == "cuda" and not uses_host:
            self.step = Replay(self._step, self.device)

    def loss(
        self, view: View, source: Tensor, target: Tensor, features: Tensor | None, level: Tensor
    ) -> Tensor:
        narrow = self.config.precision == "bfloat16"
        with torch.autocast(self.device.type, torch.bfloat16, narrow, cache_enabled=False):
            return cross_entropy(self.network(view, source, target, features), level)

    def _step(self) -> Tensor:
        loss = self.loss(*self.batches())
        gradients = torch.autograd.grad(loss, self.parameters)
        with torch.no_grad():
            # The class `Adam` would spend seconds on importing the compiler.
            adam(
                self.parameters,
                [gradient.contiguous() for gradient in gradients],
                self.moments[0],
                self.moments[1],
                [],
                self.counts,
                fused=True,
                decoupled_weight_decay=self.config.optimizer == "adamw",
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self.rate,
                weight_decay=self.config.weight_decay,
                eps=1e-8,
                maximize=False,
            )
        return loss.detach()

    def epochs(self) -> Iterator[Tensor]:
        """Trains, giving each epoch's loss as a tensor that may not have been computed yet."""
        config = self.config
        for epoch in range(config.epochs):
            if config.schedule == "cosine":
                warm = min(1, (epoch + 1) / WARM_UP_STEPS)
                decay = (1 + math.cos(math.pi * epoch / config.epochs)) / 2
                self.rate.fill_(config.learning_rate * warm * decay)
            if not self.network.training:
                self.network.train()
            loss = self.step()
            if (epoch % 25 == 24 or epoch == config.epochs - 1) and not loss.isfinite():
                raise InputError(
                    f"the loss is not finite by epoch {epoch + 1}; lower --learning-rate (now "
                    f"{config.learning_rate}) or --hops"
                )
            yield loss


class Replay:
    """Runs a step a few times, which compiles its kernels, and from then on replays a capture."""

    EAGER_STEPS = 3

    def __init__(self, step: Callable[[], Tensor], device: torch.device) -> None:
        self.step, self.device, self.calls = step, device, 0
        self.stream, self.graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()

    def __call__(self) -> Tensor:
        self.calls += 1
        with torch.cuda.device(self.device):
            if self.calls <= self.EAGER_STEPS:
                torch.cuda.synchronize()
                with torch.cuda.stream(self.stream):
                    loss = self.step()
                torch.cuda.synchronize()
                return loss
            if self.calls == self.EAGER_STEPS + 1:
                with torch.cuda.graph(self.graph, stream=self.stream):
                    self.loss = self.step()
            self.graph.replay()
            return self.loss.clone()
