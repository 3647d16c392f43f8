"""The layer on sampled mini-batches: python examples/node_classification.py

A node's class is the class of its neighbours along relation 0; those along relation 1 are noise.
PyTorch Geometric's `NeighborLoader` yields batches that the layer takes in the same way.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trustgtn_fast import TrustGTNConv

NODES, CLASSES, DEGREE, FANOUT = 4000, 4, 40, 20

torch.manual_seed(0)
label = torch.arange(NODES) % CLASSES
x = F.one_hot(label) + 1.5 * torch.randn(NODES, CLASSES)  # too noisy to be enough alone
relation = torch.randint(2, (NODES, DEGREE))
anyone = torch.randint(NODES, (NODES, DEGREE))
neighbor = torch.where(relation == 0, anyone - anyone % CLASSES + label[:, None], anyone)

conv = TrustGTNConv(CLASSES, 32, num_relations=2, aggr="mean")  # a mean survives sampling
classifier = nn.Linear(32, CLASSES)


def logits(seeds: Tensor) -> Tensor:
    picks = seeds[:, None], torch.randint(DEGREE, (len(seeds), FANOUT))
    sampled, source = neighbor[picks].flatten().unique(return_inverse=True)
    edge_index = torch.stack([source, torch.arange(len(seeds)).repeat_interleave(FANOUT)])
    return classifier(conv((x[sampled], x[seeds]), edge_index, relation[picks].flatten()))


train, test = torch.randperm(NODES).split([3000, 1000])
optimizer = torch.optim.Adam([*conv.parameters(), *classifier.parameters()], lr=0.02)
for _ in range(10):
    for seeds in train[torch.randperm(len(train))].split(256):
        optimizer.zero_grad()
        F.cross_entropy(logits(seeds), label[seeds]).backward()
        optimizer.step()

print(
    f"accuracy from a node's own features: {(x[test].argmax(1) == label[test]).float().mean():.2f}"
)
print(f"accuracy with the layer: {(logits(test).argmax(1) == label[test]).float().mean():.2f}")
