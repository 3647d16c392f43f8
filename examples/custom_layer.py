"""The operator in a layer of one's own: python examples/custom_layer.py"""

import torch
from torch import Tensor, nn

from trustgtn_fast import RelationGraph, relation_spmm


class RotatingSum(nn.Module):
    """Sums neighbours, each weighed and rotated by its relation."""

    def __init__(self, relations: int, channels: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.rand(relations, channels))
        self.phase = nn.Parameter(torch.randn(relations, channels, width // 2))

    def forward(self, graph: RelationGraph, x: Tensor) -> Tensor:
        return relation_spmm(graph, x, self.weight, phase=self.phase)


torch.manual_seed(0)
graph = RelationGraph(torch.randint(1000, (2, 10_000)), torch.randint(3, (10_000,)), 1000, 3)
x = torch.randn(1000, 2, 16)
teacher, student = RotatingSum(3, 2, 16), RotatingSum(3, 2, 16)
wanted = teacher(graph, x).detach()

optimizer = torch.optim.Adam(student.parameters(), lr=0.1)
for _ in range(200):
    optimizer.zero_grad()
    loss = (student(graph, x) - wanted).square().mean() / wanted.square().mean()
    loss.backward()
    optimizer.step()
print(f"share of the teacher's output explained: {1 - loss.item():.2f}")
