"""Eq. 12 as it is written: the hops' N x N matrices are multiplied before they meet the features.

A matrix of numbers cannot hold the rotation, so these are compared with rotation off.
"""

from typing import Any

import torch
from torch import Tensor

from bench.baselines.csr import ChannelMatrices, multiply
from bench.baselines.edges import Baseline, Edges


class MetaPaths(Baseline):
    """Two hops. The first call only keeps its weights, and the second applies the product."""

    def __init__(self, edges: Edges, channels: int, rotation: bool) -> None:
        if rotation:
            raise ValueError("meta-path matrices cannot rotate")
        super().__init__(edges, channels, rotation)
        source, target = edges.edge_index
        self.nodes, self.cell = edges.num_sources, target * edges.num_sources + source
        self.pending: list[Tensor] = []

    def aggregate(self, x: Tensor, weight: Tensor, phase: None) -> Tensor:
        if not self.pending:
            self.pending.append(weight)
            return x
        return self.two_hops(x, self.pending.pop(), weight)

    def two_hops(self, x: Tensor, first: Tensor, second: Tensor) -> Tensor:
        raise NotImplementedError


class DenseMetaPaths(MetaPaths):
    @staticmethod
    def need(edges: Edges, channels: int, width: int, compiled: bool) -> int:
        return 5 * channels * edges.num_sources**2 * 4

    def two_hops(self, x: Tensor, first: Tensor, second: Tensor) -> Tensor:
        paths = self._matrix(second) @ self._matrix(first)
        return (paths @ x.transpose(0, 1)).transpose(0, 1)

    def _matrix(self, weight: Tensor) -> Tensor:
        cells = weight.new_zeros(weight.shape[1], self.nodes**2).index_add_(1, self.cell, weight.T)
        return cells.view(-1, self.nodes, self.nodes)


class SparseMetaPaths(MetaPaths):
    def __init__(self, edges: Edges, channels: int, rotation: bool) -> None:
        super().__init__(edges, channels, rotation)
        cells, self.entry = self.cell.unique(return_inverse=True)  # parallel edges share one
        self.entries, shape = len(cells), (self.nodes, self.nodes)
        self.matrices = ChannelMatrices(cells // self.nodes, cells % self.nodes, shape, channels)

    @staticmethod
    def need(edges: Edges, channels: int, width: int, compiled: bool) -> int:
        nodes = edges.num_sources
        leaving, arriving = (ends.bincount(minlength=nodes) for ends in edges.edge_index)
        paths = int((leaving * arriving).sum())
        return 16 * channels * min(paths, nodes**2)  # as if no two paths had the same ends

    def two_hops(self, x: Tensor, first: Tensor, second: Tensor) -> Tensor:
        zeros = x.new_zeros(self.entries, x.shape[1])
        values = (zeros.index_add(0, self.entry, weight).flatten() for weight in (first, second))
        return SparsePaths.apply(self.matrices, x.flatten(0, 1), *values).view_as(x)


class SparsePaths(torch.autograd.Function):
    """The backward goes hop by hop, sparing autograd's two larger sparse-by-sparse products."""

    @staticmethod
    def forward(
        ctx: Any, matrices: ChannelMatrices, x: Tensor, first: Tensor, second: Tensor
    ) -> Tensor:
        ctx.matrices = matrices
        ctx.save_for_backward(x, first, second)
        return multiply(matrices.pattern.matrix(second) @ matrices.pattern.matrix(first), x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor, Tensor]:
        x, first, second = ctx.saved_tensors
        halfway = ctx.matrices.pattern.times(first, x)
        d_second, d_halfway = ctx.matrices.gradients(second, halfway, grad.contiguous())
        d_first, d_x = ctx.matrices.gradients(first, x, d_halfway)
        return None, d_x, d_first, d_second
