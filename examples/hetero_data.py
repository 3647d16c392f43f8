"""Node classification on PyTorch Geometric's `HeteroData`: python examples/hetero_data.py

A paper's field shows faintly in its words, and more clearly in those of its authors' other papers.
`to_hetero` copies each layer for each edge type, and -1 lets a copy read its own input sizes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import to_hetero
from torch_geometric.transforms import ToUndirected

from trustgtn_fast.pyg import TrustGTNConv

PAPERS, AUTHORS, FIELDS = 1200, 200, 4

torch.manual_seed(0)
field = torch.arange(PAPERS) % FIELDS
paper = torch.arange(PAPERS).repeat(3)
author = torch.randint(AUTHORS // FIELDS, paper.shape) * FIELDS + field[paper]

data = HeteroData()
data["paper"].x = F.one_hot(field, 8) + torch.randn(PAPERS, 8)
data["author"].x = torch.ones(AUTHORS, 1)
data["author", "writes", "paper"].edge_index = torch.stack([author, paper])
data = ToUndirected()(data)


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = TrustGTNConv((-1, -1), 16, num_relations=1)
        self.second = TrustGTNConv(16, 16, num_relations=1)
        self.classify = nn.Linear(16, FIELDS)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.classify(self.second(self.first(x, edge_index), edge_index))


network = to_hetero(Network(), data.metadata())
train, test = torch.randperm(PAPERS).chunk(2)
optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
for _ in range(40):
    optimizer.zero_grad()
    logits = network(data.x_dict, data.edge_index_dict)["paper"]
    F.cross_entropy(logits[train], field[train]).backward()
    optimizer.step()

for name, scores in ("a paper's own words", data["paper"].x[:, :FIELDS]), ("the network", logits):
    print(f"accuracy of {name}: {(scores.argmax(1) == field)[test].float().mean():.2f}")
