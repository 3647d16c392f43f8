"""Gather, a message per edge, and scatter: what PyTorch Geometric's `MessagePassing` runs."""

from torch import Tensor

from bench.baselines.edges import Baseline, Edges, rotate


class GatherScatter(Baseline):
    def __init__(self, edges: Edges, channels: int, rotation: bool) -> None:
        super().__init__(edges, channels, rotation)
        self.target = edges.edge_index[1]

    @staticmethod
    def need(edges: Edges, channels: int, width: int, compiled: bool) -> int:
        return (3 if compiled else 7) * edges.num_edges * channels * width * 4

    def aggregate(self, x: Tensor, weight: Tensor, phase: Tensor | None) -> Tensor:
        message = self.of_source(x)
        if phase is not None:
            message = rotate(message, self.of_relation(phase.cos()), self.of_relation(phase.sin()))
        message = message * weight[..., None]
        index = self.target[:, None, None].expand_as(message)
        return x.new_zeros(x.shape).scatter_add_(0, index, message)
