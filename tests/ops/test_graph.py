"""What a RelationGraph holds."""

import pytest
import torch

from tests.ops.samples import assert_same_bits, sample
from trustgtn_fast import RelationGraph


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
