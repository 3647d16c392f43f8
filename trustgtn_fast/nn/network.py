"""The TrustGTN network: users' input, layers, and a head on pairs (Eq. 14)."""

import math
from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn

from trustgtn_fast.config import Config
from trustgtn_fast.nn.layer import TrustGTNConv
from trustgtn_fast.nn.trust_graph import View, count_relations, count_statistics
from trustgtn_fast.ops import chains, dense
from trustgtn_fast.ops.dense import Pairs


class Head(nn.Module):
    """Eq. 14. Its first Linear on [Zu, Zv, pair features] is applied per user, then gathered."""

    def __init__(self, config: Config, levels: int, backend: str) -> None:
        super().__init__()
        self.dropout, self.backend = config.head_dropout, backend
        width = config.head_width or levels
        features = chains.num_features(levels) if config.pair_features else 0
        # As truster, and as trustee. Hidden units get their bias through Z, which saves a pass.
        self.users = nn.Linear(config.width, 2 * width, bias=not config.head_width)
        self.output = nn.Linear(width, levels) if config.head_width else None
        bound = 1 / math.sqrt(max(features, 1))
        self.pairs = nn.Parameter(
            torch.empty(features, width).uniform_(-bound, bound), features > 0
        )

    def project(self, z: Tensor) -> Tensor:
        return dense.linear(z, self.users, self.backend).unflatten(1, (2, -1))

    def forward(self, users: Tensor, pairs: Pairs, features: Tensor | None) -> Tensor:
        """The pairs' logits, from `project`'s result."""
        if self.output is None:
            return dense.pair_sum(users, pairs, self.backend)
        if features is None:
            features = users.new_empty(pairs.source.shape[0], 0)
        dropout = self.dropout if self.training else 0.0
        hidden = dense.pair_linear(users, pairs, features, self.pairs, dropout, self.backend)
        return dense.linear(hidden, self.output, self.backend)


class TrustGTN(nn.Module):
    """Logits of the level that each source would give its target.

    Args:
        config: the settings.
        users: N; it matters only for learnable node features.
        levels: T.
        given: how many features are given per user. They join the statistics, or take the place
            of learnable features.
        backend: as for `relation_spmm`.
    """

    def __init__(
        self, config: Config, users: int, levels: int, given: int = 0, backend: str = "auto"
    ) -> None:
        super().__init__()
        self.config, self.backend = config, backend
        inputs = count_statistics(levels, config) + given
        self.embedding = None
        if not inputs:
            inputs = config.node_dim
            self.embedding = nn.Parameter(torch.empty(users, inputs))
            nn.init.xavier_normal_(self.embedding, gain=1.414)
        self.input = nn.Linear(inputs, config.width)
        self.shortcut = nn.Linear(inputs, config.width) if config.residual else None
        self.layers = nn.ModuleList(
            TrustGTNConv(
                config.width,
                config.width,
                count_relations(levels, config),
                channels=config.channels,
                hops=config.hops,
                gamma=config.gamma,
                recalibration=config.recalibration,
                rotation=config.rotation,
                edge_dim=config.edge_dim if config.edge_features == "learnable" else None,
                normalize=config.residual,
                aggr="sum",
                backend=backend,
            )
            for _ in range(config.layers)
        )
        self.head = Head(config, levels, backend)
        if config.initialization == "xavier":
            for module in self.modules():
                if isinstance(module, nn.Linear):
                    nn.init.xavier_uniform_(module.weight)
                    if module.bias is not None:
                        nn.init.zeros_(module.bias)

    @property
    def takes_newcomers(self) -> bool:
        """Whether a user who was absent from training has an input."""
        return self.config.node_features == "statistics"

    def encode(self, view: View) -> Tensor:
        """Z, [N, D]."""
        inputs = cast(Tensor, self.embedding if view.inputs is None else view.inputs)
        dropout = self.config.input_dropout if self.training else 0.0
        z = h = dense.linear(inputs, self.input, self.backend, True, dropout)
        for depth, layer in enumerate(cast(Iterable[TrustGTNConv], self.layers)):
            out = layer.convolve(view.graph, z)
            z = z + out if self.config.residual and depth else out
        if self.shortcut is not None:
            z = z.add_(h) if len(self.layers) > 1 else z + h  # only a sum may be overwritten
            z.add_(dense.linear(inputs, self.shortcut, self.backend, elu=True))
        return z

    def forward(self, view: View, pairs: Pairs, features: Tensor | None) -> Tensor:
        return self.head(self.head.project(self.encode(view)), pairs, features)
