"""An NBFNet-style network, with a batch of queries as channels: python examples/link_prediction.py

A query (head, relation, ?) marks its head, and each layer spreads that mark along the edges by
DistMult. Here the answers are "the parent of a friend" and "the friend of a parent". Nothing is
learned about any one node, so the network also answers on a graph that it has never seen.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trustgtn_fast import RelationGraph, relation_spmm

NODES, RELATIONS, QUESTIONS, WIDTH, BATCH = 200, 4, 2, 16, 16


class BellmanFordLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.vectors = nn.Linear(WIDTH, RELATIONS * WIDTH)
        self.update = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU())

    def forward(self, graph: RelationGraph, x: Tensor, start: Tensor, query: Tensor) -> Tensor:
        """`x` and `start` are [nodes, queries, WIDTH]. Each query has its own relation vectors."""
        vector = self.vectors(query).view(len(query), RELATIONS, WIDTH).transpose(0, 1)
        received = relation_spmm(graph, x, x.new_ones(vector.shape[:2]), relation_vector=vector)
        return self.update(torch.cat([x, received + start], dim=-1))


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Embedding(QUESTIONS, WIDTH)
        self.layers = nn.ModuleList(BellmanFordLayer() for _ in range(2))
        self.score = nn.Linear(WIDTH, 1)

    def forward(self, graph: RelationGraph, head: Tensor, question: Tensor) -> Tensor:
        """[queries, nodes]: each node's score as the answer."""
        query = self.query(question)
        x = start = F.one_hot(head, graph.num_sources).T[..., None] * query
        for layer in self.layers:
            x = layer(graph, x, start, query)
        return self.score(x).squeeze(-1).T


def new_world() -> tuple[RelationGraph, Tensor]:
    """A graph in which each node has one edge of each relation, and [QUESTIONS, NODES] answers."""
    tail = torch.stack([torch.randperm(NODES) for _ in range(RELATIONS)])
    edge_index = torch.stack([torch.arange(NODES).repeat(RELATIONS), tail.flatten()])
    edge_type = torch.arange(RELATIONS).repeat_interleave(NODES)
    friend, parent = tail[:2]
    answers = torch.stack([parent[friend], friend[parent]])
    return RelationGraph(edge_index, edge_type, NODES, RELATIONS), answers


def ask(graph: RelationGraph, answers: Tensor, queries: int) -> tuple[Tensor, Tensor]:
    head, question = torch.randint(NODES, (queries,)), torch.randint(QUESTIONS, (queries,))
    return network(graph, head, question), answers[question, head]


def report(when: str) -> None:
    scores, answer = ask(*unseen, queries=100)
    print(
        f"hits@1 on a new graph, {when} training: {(scores.argmax(1) == answer).float().mean():.2f}"
    )


torch.manual_seed(0)
network, seen, unseen = Network(), new_world(), new_world()
report("before")
optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
for _ in range(60):
    optimizer.zero_grad()
    F.cross_entropy(*ask(*seen, BATCH)).backward()
    optimizer.step()
report("after")
