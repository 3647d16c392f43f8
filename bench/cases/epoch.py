"""One epoch, as the `train` command runs it: batch, forward, backward and optimiser."""

from dataclasses import dataclass
from functools import lru_cache, partial

import torch
from torch import Tensor

from bench import contenders, graphs
from bench.baselines import OPERATORS
from bench.baselines.network import BaselineGraph, BaselineNetwork, BaselineTrainer
from bench.cases.base import Case, Job
from trustgtn_fast import Config, Ratings, split_ratings
from trustgtn_fast.graph import RatingGraph
from trustgtn_fast.graph.evidence import as_tensor
from trustgtn_fast.models import build_network, network_sizes
from trustgtn_fast.training import Trainer


@dataclass(frozen=True)
class Epoch(Case):
    """A baseline is the same network in plain PyTorch, on a baseline operator.

    Batches, pair features and the fused optimiser are the library's for everyone. A compiled
    baseline has the whole loss compiled as one graph.
    """

    suite = "epoch"

    preset: str = "default"
    rotation: bool = True  # without it, the baseline is the dense product
    precision: str = "float32"
    alone: bool = False  # only the backend that `auto` takes

    @property
    def config(self) -> Config:
        return Config.preset(self.preset, rotation=self.rotation, precision=self.precision)

    @property
    def variant(self) -> list[str]:
        narrow = [self.precision] * (self.precision != "float32")
        return [self.preset, *["no rotation"] * (not self.rotation), *narrow]

    def contenders(self, device: str, large: bool) -> list[str]:
        baselines = contenders.eager(device) + (contenders.compiled(device) if large else [])
        if not self.rotation:
            baselines = ["dense"]
        return contenders.default(device) if self.alone else baselines + contenders.ours(device)

    def need(self, contender: str) -> int:
        config, operator = self.config, OPERATORS[contenders.method(contender)]
        edges = self._graph(BaselineGraph, "cpu").edges
        need = operator.need(
            edges, config.channels, config.width, contenders.is_compiled(contender)
        )
        # While one hop's backward runs, the other holds about half as much.
        return need * 3 // 2 if self.rotation else need

    def prepare(self, contender: str, device: str) -> Job:
        config, ours = self.config, contender in contenders.OURS
        graph = self._graph(RatingGraph if ours else BaselineGraph, device)
        sizes = network_sizes(config, graph.num_users, graph.num_levels, features=None)
        torch.manual_seed(0)
        if ours:
            trainer = Trainer(build_network(config, sizes, contender).to(device), graph)
        else:
            operator = OPERATORS[contenders.method(contender)]
            hop = operator(graph.edges, config.channels, config.rotation)
            network = BaselineNetwork(config, sizes, hop).to(device)
            trainer = BaselineTrainer(network, graph, contenders.is_compiled(contender))
        values = None if self.alone else partial(_loss_and_gradients, trainer)
        return Job(trainer.step, values)

    def _graph(self, kind: type[RatingGraph], device: str) -> RatingGraph:
        rated = _training_part(self.graph)
        return kind(as_tensor(rated, device), len(rated.users), len(rated.levels), self.config)


@lru_cache(maxsize=1)
def _training_part(name: str) -> Ratings:
    """The usual 80% of a public data set, and all of a generated one."""
    rated = graphs.ratings(name)
    return rated[split_ratings(rated, by_row=True).train] if name in graphs.PUBLIC else rated


def _loss_and_gradients(trainer: Trainer) -> list[Tensor]:
    """On one batch, and without dropout, which every contender draws in its own way."""
    torch.manual_seed(0)
    trainer.network.eval()
    loss = trainer.loss(trainer.batches())
    trainer.network.train()
    return [loss.detach(), *torch.autograd.grad(loss, trainer.parameters)]
