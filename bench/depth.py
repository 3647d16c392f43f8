"""Default layers against as many `RGCNConv`, trained alike: python -m bench.depth

The task is node classification, on a generated graph and, if `TRUSTGTN_DATA` holds HeCo's `acm`
folder, on ACM. A run reports macro-F1 at the epoch that is best on the validation nodes.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from sklearn.metrics import f1_score
from tabulate import tabulate
from torch import Tensor, nn
from torch_geometric.nn import RGCNConv

from trustgtn_fast import TrustGTNConv

WIDTH, EPOCHS, TRAINED_PER_CLASS, VALIDATED = 64, 200, 60, 1000
LAYERS = {"TrustGTNConv": TrustGTNConv, "RGCNConv": RGCNConv}


class Task(NamedTuple):
    """The nodes with features and labels come first. The others start from zeros."""

    features: Tensor
    labels: Tensor
    edge_index: Tensor
    edge_type: Tensor


def acm(folder: Path) -> Task:
    """Papers with their words, linked to their authors and subjects in both directions."""
    words = torch.from_numpy(scipy.sparse.load_npz(folder / "p_feat.npz").toarray()).float()
    nodes, by_relation = len(words), []
    for name in "pa.txt", "ps.txt":
        paper, other = torch.from_numpy(np.loadtxt(folder / name, np.int64)).T
        by_relation += [torch.stack([paper, nodes + other]), torch.stack([nodes + other, paper])]
        nodes += int(other.max()) + 1
    edge_type = torch.repeat_interleave(torch.tensor([edges.shape[1] for edges in by_relation]))
    labels = torch.from_numpy(np.load(folder / "labels.npy")).long()
    return Task(words, labels, torch.cat(by_relation, dim=1), edge_type)


def generated(nodes: int = 3000, classes: int = 4, degree: int = 12) -> Task:
    """Noisy features and six relations, which keep within a class from mostly to never."""
    random = torch.Generator().manual_seed(0)
    labels = torch.arange(nodes) % classes
    features = 1.5 * F.one_hot(labels, 32) + torch.randn(nodes, 32, generator=random)
    anyone, target = torch.randint(nodes, (2, nodes * degree), generator=random)
    edge_type = torch.randint(6, target.shape, generator=random)
    loyalty = torch.tensor([0.9, 0.9, 0.7, 0.5, 0.0, 0.0])[edge_type]
    is_loyal = torch.rand(target.shape, generator=random) < loyalty
    source = torch.where(is_loyal, anyone - labels[anyone] + labels[target], anyone)
    return Task(features, labels, torch.stack([source, target]), edge_type)


class Classifier(nn.Module):
    def __init__(self, task: Task, layer: Callable[..., nn.Module], depth: int) -> None:
        super().__init__()
        self.nodes, relations = int(task.edge_index.max()) + 1, int(task.edge_type.max()) + 1
        self.embed = nn.Linear(task.features.shape[1], WIDTH)
        self.layers = nn.ModuleList(layer(WIDTH, WIDTH, relations) for _ in range(depth))
        self.classify = nn.Linear(WIDTH, int(task.labels.max()) + 1)

    def forward(self, task: Task) -> Tensor:
        labelled = len(task.labels)
        x = F.pad(self.embed(task.features), (0, 0, 0, self.nodes - labelled))
        for layer in self.layers:
            x = layer(x, task.edge_index, task.edge_type)
            if not isinstance(layer, TrustGTNConv):  # which ends in an ELU of its own
                x = F.elu(x)
        return self.classify(x[:labelled])


def split(labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Training, validation and test nodes."""
    order = torch.randperm(len(labels))
    train = torch.cat([order[labels[order] == c][:TRAINED_PER_CLASS] for c in labels.unique()])
    rest = order[~torch.isin(order, train)]
    return train, rest[:VALIDATED], rest[VALIDATED:]


def scores(
    task: Task, layer: Callable[..., nn.Module], depth: int, seed: int, epochs: int = EPOCHS
) -> tuple[float, float]:
    """Macro-F1 in percent on the validation and the test nodes."""
    torch.manual_seed(seed)
    train, valid, test = split(task.labels)
    model = Classifier(task, layer, depth)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=0.001)
    predictions = []
    for _ in range(epochs):
        optimizer.zero_grad()
        logits = model(task)
        F.cross_entropy(logits[train], task.labels[train]).backward()
        optimizer.step()
        predictions.append(logits.argmax(1))

    def f1(predicted: Tensor, nodes: Tensor) -> float:
        return 100 * f1_score(task.labels[nodes], predicted[nodes], average="macro")

    best = max(predictions, key=lambda predicted: f1(predicted, valid))
    return f1(best, valid), f1(best, test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", choices=["acm", "generated"], default="generated")
    parser.add_argument("--depths", type=int, nargs="+", default=[2, 3, 4])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    options = parser.parse_args()
    folder = Path(os.environ.get("TRUSTGTN_DATA", "."), "acm").expanduser()
    if options.graph == "acm" and not folder.is_dir():
        parser.error(f"{folder} is missing; set TRUSTGTN_DATA to the folder that holds acm")
    task = acm(folder) if options.graph == "acm" else generated()

    lines = []
    for depth in options.depths:
        for name, layer in LAYERS.items():
            seeds = range(options.seeds)
            runs = np.array([scores(task, layer, depth, seed, options.epochs) for seed in seeds])
            lines.append([depth, name, *runs.mean(0), runs[:, 1].std()])
    print(tabulate(lines, ["layers", "layer", "validation", "test", "sd"], "github", ".1f"))


if __name__ == "__main__":
    main()
