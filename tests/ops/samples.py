"""One generator of inputs for the value, gradient and opcheck tests, and one way to compare."""

from dataclasses import dataclass, replace

import pytest
import torch

from trustgtn_fast import RelationGraph, relation_spmm
from trustgtn_fast.ops import backends, plan

TOLERANCE = {torch.float32: 1e-5, torch.bfloat16: 2e-2, torch.float16: 2e-2}

fused = pytest.mark.parametrize("backend", backends.NAMES[1:], indirect=True)
EXTENDED = {"vector": True, "factor": "each", "shared": True}
# Arguments of `sample`, for a test that every operand must pass.
forms = pytest.mark.parametrize("form", [{}, EXTENDED], ids=["plain", "extended"])
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def interpreted(backend):
    return backend == "triton" and not torch.cuda.is_available()


def plan_with(monkeypatch, chunks_of, gpu=True):
    """Graphs are then planned as for a GPU or the CPU, wherever they are."""
    monkeypatch.setattr(plan, "chunk_limit", lambda *_: chunks_of)
    monkeypatch.setattr(plan, "is_gpu", lambda _: gpu)


@dataclass
class Sample:
    graph: RelationGraph
    tensors: dict
    grad: torch.Tensor

    def run(self, backend, call=relation_spmm):
        """The output and every gradient, by name."""
        leaves = {name: t.detach().requires_grad_() for name, t in self.tensors.items()}
        out = call(self.graph, **leaves, backend=backend)
        gradients = torch.autograd.grad(out, list(leaves.values()), self.grad)
        return {"out": out.detach(), **dict(zip(leaves, gradients, strict=True))}

    def expected(self):
        tensors = {name: t.double() for name, t in self.tensors.items()}
        return replace(self, tensors=tensors, grad=self.grad.double()).run("reference")

    def check(self, backend, call=relation_spmm):
        found = self.run(backend, call)
        assert found["out"].dtype == self.tensors["x"].dtype
        assert_close(found, self.expected(), TOLERANCE[self.tensors["x"].dtype])


def assert_close(found, expected, tolerance=1e-5):
    for name, right in expected.items():
        assert found[name].shape == right.shape, name
        assert torch.equal(found[name].isnan(), right.isnan()), name
        error = (found[name].double() - right).nan_to_num().norm()
        assert error <= tolerance * right.nan_to_num().norm(), f"{name}: {error / right.norm()}"


def assert_same_bits(found, expected):
    for name, right in expected.items():
        assert torch.equal(found[name], right), name


def sample(
    device,
    nodes=(11, 9),
    edges=60,
    relations=3,
    channels=2,
    width=8,
    dtype=torch.float32,
    gate=True,
    rotation=True,
    weighted=True,
    hidden=False,
    edge_index=None,
    vector=False,
    factor=None,
    shared=False,
):
    """`vector` takes the place of the rotation. `factor` is "each" or "all", for the channels."""
    generator = torch.Generator().manual_seed(0)
    sources, targets = nodes
    if edge_index is None:
        edge_index = torch.stack(
            [torch.randint(max(n, 1), (edges,), generator=generator) for n in nodes]
        )
    edges = edge_index.shape[1]

    def normal(*shape):
        return torch.randn(shape, generator=generator).to(device)

    graph = RelationGraph(
        edge_index.to(device),
        torch.randint(relations, (edges,), generator=generator).to(device),
        nodes,
        relations,
        edge_weight=normal(edges) if weighted else None,
        edge_scale=(normal(edges) + 0.5).relu() if hidden else None,
    )
    tensors = {
        "x": normal(sources, 1 if shared else channels, width).to(dtype),
        "relation_weight": normal(relations, channels),
    }
    if gate:
        tensors["gate_weight"] = normal(relations, channels)
        tensors["source_score"] = normal(sources, channels)
        tensors["target_score"] = normal(targets, channels)
    if vector:
        tensors["relation_vector"] = normal(relations, channels, width)
    elif rotation:
        tensors["phase"] = 2 * normal(relations, channels, width // 2)
    if factor:
        tensors["edge_factor"] = normal(edges, {"each": channels, "all": 1}[factor])
    return Sample(graph, tensors, normal(targets, channels, width).to(dtype))


def two_stars(edges, leaves):
    """Node 0 receives `edges` edges and node 1 sends as many."""
    spokes, zeros = torch.arange(edges) % leaves, torch.zeros(edges, dtype=torch.long)
    return torch.cat([torch.stack([spokes, zeros]), torch.stack([zeros + 1, spokes])], dim=1)
