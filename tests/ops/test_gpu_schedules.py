"""The GPU backends on a GPU's plan and tiles, where the shared suite's graphs are too small."""

import pytest
import torch

from tests.ops import test_spmm
from tests.ops.samples import forms, interpreted, plan_with, sample, two_stars
from trustgtn_fast.ops import backends, plan
from trustgtn_fast.ops.backends import cuda_plan

pytestmark = pytest.mark.usefixtures("nan_in_empty")
gpu_backends = pytest.mark.parametrize("backend", ["triton", "cuda"], indirect=True)


@gpu_backends
@forms
def test_many_programs_and_a_deep_hub(backend, device, form, monkeypatch):
    if interpreted(backend):
        monkeypatch.setattr(backends.load(backend), "TILE_FACTOR", 1)
    plan_with(monkeypatch, chunks_of=2)
    shape = {"relations": 2, "channels": 3, "width": 12, **form}
    sample(device, (4, 4), edge_index=two_stars(60, 4), hidden=True, **shape).check(backend)


def test_only_a_gpu_plan_is_grouped_by_relation(monkeypatch):
    assert sample("cpu").graph.plan.by_relation is None
    plan_with(monkeypatch, chunks_of=4)
    graph = sample("cpu", hidden=True).graph
    chunks, _, edges = graph.plan.by_relation
    edge = graph.plan.by_source.order[edges[:, 2]]
    assert sorted(edge.tolist()) == list(range(graph.num_edges))
    assert torch.equal(edges[:, :2].T.long(), graph.edge_index[:, edge])
    for relation, first, length, _ in chunks.tolist():
        assert (graph.edge_type[edge[first : first + length]] == relation).all()
    test_spmm.test_opcheck_of_the_plan("cpu")


@gpu_backends
@forms
def test_nan_in_a_relation_whose_edges_are_hidden(backend, device, form):
    case = sample(device, edges=20, **form)
    case.graph = case.graph.reweighted(edge_scale=case.graph.edge_type != 0)
    for name in "relation_weight", "gate_weight", "relation_vector" if form else "phase":
        case.tensors[name][0] = torch.nan
    case.check(backend)


def test_triton_refuses_a_device_that_it_cannot_use(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(backends.load("triton"), "INTERPRETED", False)
    with pytest.raises(ValueError, match="triton backend needs tensors on a GPU"):
        sample("cpu").run("triton")


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_the_kernels_build_the_same_plan(backend, device):
    generator = torch.Generator().manual_seed(0)
    for edges, *sizes in (1, 1, 1, 1), (40, 300, 2, 70), (3000, 50, 80, 3):
        skewed = torch.rand(3, edges, generator=generator) ** 3 * torch.tensor(sizes)[:, None]
        *ends, edge_type = skewed.int().to(device)
        arguments = torch.stack(ends), edge_type, *sizes
        assert cuda_plan.takes(edges, *sizes)
        found, expected = cuda_plan.build(*arguments), plan.build(*arguments)
        torch.testing.assert_close(found.tensors(), expected.tensors())
        for wrong in -1, sizes[2], 2**31 - 1:
            edge_type[-1] = wrong
            assert cuda_plan.build(*arguments) is None
