"""What a RelationGraph holds, and how it is built."""

import pytest
import torch

from tests.ops.samples import assert_same_bits, sample
from trustgtn_fast import RelationGraph
from trustgtn_fast.ops import plan
from trustgtn_fast.ops.backends import cpu_plan


def random_edges(device, seed=0, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    edges = {
        "edge_index": torch.randint(9, (2, 60), generator=generator),
        "edge_type": torch.randint(3, (60,), generator=generator),
        "edge_weight": torch.randn(60, generator=generator, dtype=dtype),
        "edge_scale": torch.randn(60, generator=generator, dtype=dtype).relu(),
    }
    return {name: tensor.to(device) for name, tensor in edges.items()}


def graph_of(edges):
    return RelationGraph(**edges, num_nodes=(11, 9), num_relations=3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_it_gives_back_its_edges_exactly(device, dtype):
    edges = random_edges(device, dtype=dtype)
    graph = graph_of(edges)
    assert_same_bits({name: getattr(graph, name) for name in edges}, edges)
    assert graph.reweighted(edge_weight=torch.ones(60, device=device)).edge_weight.eq(1).all()
    assert graph.to(device) is graph


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_edges_changed_in_place_reach_no_backend(backend, device, dtype):
    case, edges = sample(device), random_edges(device, dtype=dtype)
    case.graph = graph_of(edges)
    expected = case.run(backend)
    for name, tensor in edges.items():
        tensor.zero_()
        getattr(case.graph, name).zero_()
        with pytest.raises(AttributeError, match=name):
            setattr(case.graph, name, tensor)
    assert_same_bits(case.run(backend), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_graph_refilled_through_its_tensors_is_the_other_one(backend, device, dtype):
    case = sample(device)
    old, case.graph = (graph_of(random_edges(device, seed, dtype)) for seed in range(2))
    expected = case.run(backend)
    for mine, theirs in zip(old.tensors(), case.graph.tensors(), strict=True):
        mine.copy_(theirs)
    case.graph = old
    assert_same_bits(case.run(backend), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_averaging_divides_by_the_visible_edges(device, dtype):
    edges = random_edges(device, dtype=dtype)
    target, scale = edges["edge_index"][1], edges["edge_scale"]
    visible = target[scale != 0].bincount(minlength=9).clamp(min=1)
    expected = graph_of(edges | {"edge_scale": scale / visible[target]})
    torch.testing.assert_close(graph_of(edges).averaged().tensors(), expected.tensors())


@pytest.mark.parametrize("sorted_by", [(), ("target",), ("relation", "source")], ids=str)
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32], ids=str)
@pytest.mark.parametrize(
    ("edges", "sizes"),
    [(1, (1, 1, 1)), (40, (300, 2, 70)), (30_000, (50, 8000, 3)), (20_000, (5, 700, 2**31 - 1024))],
)
def test_the_cpu_kernel_builds_the_plan_of_the_definition(edges, sizes, dtype, sorted_by):
    skewed = torch.rand(3, edges, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    columns = (skewed**3 * torch.tensor(sizes)[:, None]).to(dtype)
    for name in sorted_by:
        key = columns[["source", "target", "relation"].index(name)]
        columns = columns[:, key.argsort(stable=True)]
    arguments = columns[:2], columns[2], *sizes
    found, expected = cpu_plan.build(*arguments), plan.build(*arguments)
    torch.testing.assert_close(found.tensors(), expected.tensors())
    for row, size in enumerate(sizes):
        for place, wrong in (0, -1), (-1, size):
            bad = columns.clone()
            bad[row, place] = wrong
            assert cpu_plan.build(bad[:2], bad[2], *sizes) is None
