"""Graph attention from `edge_softmax` and `edge_factor`: python examples/attention.py

A node's class is told by its few reliable neighbours; the others name a class at random.
A mean cannot tell them apart. Attention learns to, and never stores a message per edge.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trustgtn_fast import RelationGraph, edge_softmax, relation_spmm


class Attention(nn.Module):
    """GAT's layer, with heads as channels and a learned score for each relation."""

    def __init__(self, inputs: int, heads: int, width: int, relations: int) -> None:
        super().__init__()
        self.project = nn.Linear(inputs, heads * width, bias=False)
        self.score = nn.Parameter(torch.randn(2, heads, width) / width)
        self.relation_score = nn.Parameter(torch.zeros(relations, heads))

    def forward(self, x: Tensor, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        relations, heads = self.relation_score.shape
        graph = RelationGraph(edge_index, edge_type, len(x), relations)
        x = self.project(x).unflatten(1, (heads, -1))
        as_source, as_target = torch.einsum("shd,nhd->snh", self.score, x)
        source, target = edge_index
        logits = as_source[source] + as_target[target] + self.relation_score[edge_type]
        attention = edge_softmax(graph, F.leaky_relu(logits, 0.2))
        return relation_spmm(graph, x, x.new_ones(relations, heads), edge_factor=attention)


NODES, CLASSES, DEGREE = 1000, 4, 20

torch.manual_seed(0)
label, is_reliable = torch.arange(NODES) % CLASSES, torch.arange(NODES) < NODES // 5
x = torch.cat([F.one_hot(label), is_reliable[:, None]], dim=1).float()
target = torch.arange(NODES).repeat_interleave(DEGREE)
anyone = torch.randint(NODES, target.shape)
source = torch.where(is_reliable[anyone], anyone - label[anyone] + label[target], anyone)
edge_index, edge_type = torch.stack([source, target]), torch.zeros_like(target)

layer = Attention(CLASSES + 1, heads=2, width=CLASSES, relations=1)
train, test = torch.randperm(NODES).chunk(2)
optimizer = torch.optim.Adam(layer.parameters(), lr=0.1)
for _ in range(60):
    optimizer.zero_grad()
    logits = layer(x, edge_index, edge_type).mean(1)
    F.cross_entropy(logits[train], label[train]).backward()
    optimizer.step()

votes = F.one_hot(label[source]).view(NODES, DEGREE, CLASSES).sum(1)
for name, scores in ("a vote of all neighbours", votes), ("attention", logits):
    print(f"accuracy of {name}: {(scores.argmax(1) == label)[test].float().mean():.2f}")
