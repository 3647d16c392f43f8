"""The operators and the dense kernels under `torch.export` and `torch.func`."""

import pytest
import torch
from torch import nn

from tests.ops.samples import EXTENDED, assert_close, sample
from trustgtn_fast import RelationGraph, TrustGTNConv, edge_softmax, relation_spmm


class Attention(nn.Module):
    """Both operators and a layer, on a graph that is built inside."""

    def __init__(self):
        super().__init__()
        self.conv = TrustGTNConv(4, 4, 3)
        self.vector = nn.Parameter(torch.randn(3, 2, 4))

    def forward(self, x, edge_index, edge_type):
        graph = RelationGraph(edge_index, edge_type, x.shape[0], 3)
        h = self.conv(x, graph)
        attention = edge_softmax(graph, h[edge_index[0], :2])
        return relation_spmm(
            graph, h[:, None], torch.ones(3, 2), relation_vector=self.vector, edge_factor=attention
        )


def inputs(nodes, edges):
    torch.manual_seed(0)
    return torch.randn(nodes, 4), torch.randint(nodes, (2, edges)), torch.randint(3, (edges,))


def gradients(module, out):
    names, parameters = zip(*module.named_parameters(), strict=True)
    return dict(zip(names, torch.autograd.grad(out.square().sum(), parameters), strict=True))


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_dynamic_sizes(strict):
    model, nodes, edges = Attention(), torch.export.Dim("nodes"), torch.export.Dim("edges")
    sizes = {0: nodes}, {1: edges}, {0: edges}
    exported = torch.export.export(model, inputs(7, 20), dynamic_shapes=sizes, strict=strict)
    module, other = exported.module(), inputs(12, 700)
    found, expected = module(*other), model(*other)
    torch.testing.assert_close(found, expected)
    assert_close(gradients(module, found), gradients(model, expected), 1e-4)
    with pytest.raises(ValueError, match="holds 11"):
        module(other[0][:5], *other[1:])


def test_grad_and_vmap():
    model, (x, *edges) = Attention(), inputs(7, 20)

    def loss(parameters, x):
        return torch.func.functional_call(model, parameters, (x, *edges)).square().sum()

    batch = torch.stack([x, x.flip(0)])
    each = torch.func.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), batch)
    for n, x in enumerate(batch):
        found = {name: values[n] for name, values in each.items()}
        assert_close(found, gradients(model, model(x, *edges)), 1e-4)


def test_a_backend_that_is_named_refuses_a_transform():
    case = sample("cpu", **EXTENDED)
    factor = case.tensors.pop("edge_factor")
    for call in (
        lambda t: relation_spmm(case.graph, **case.tensors, edge_factor=t, backend="cpu"),
        lambda t: edge_softmax(case.graph, t, "cpu"),
    ):
        with pytest.raises(RuntimeError, match='use backend="reference"'):
            torch.func.vmap(call)(factor[None])
