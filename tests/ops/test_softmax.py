"""`edge_softmax` on every backend, against `torch.softmax` of each target's logits in float64."""

import pytest
import torch

from tests.ops.samples import (
    TOLERANCE,
    assert_close,
    assert_same_bits,
    fused,
    interpreted,
    sample,
    two_stars,
)
from trustgtn_fast import RelationGraph, edge_softmax

pytestmark = pytest.mark.usefixtures("nan_in_empty")


def by_target(graph, logits, backend=None):
    out, targets, scale = torch.zeros_like(logits), graph.edge_index[1], graph.edge_scale
    for target in targets.unique():
        edges = (targets == target) & (True if scale is None else scale != 0)
        out[edges] = logits[edges].softmax(0)
    return out


def inputs(device, channels=2, edges=300, hidden=True):
    """A graph with a hub and a target with no edges, its logits, and a gradient."""
    graph = sample(device, (9, 10), edge_index=two_stars(edges, 9), hidden=hidden).graph
    values = torch.randn(2, 2 * edges, channels, generator=torch.Generator().manual_seed(0))
    return graph, *values.to(device)


def run(call, graph, logits, grad, backend=None):
    logits = logits.detach().requires_grad_()
    out = call(graph, logits, backend)
    return {"out": out.detach(), "logits": torch.autograd.grad(out, logits, grad)[0]}


def check(graph, logits, grad, backend, call=edge_softmax):
    found = run(call, graph, logits, grad, backend)
    assert found["out"].dtype == logits.dtype
    expected = run(by_target, graph, logits.double(), grad.double())
    assert_close(found, expected, TOLERANCE[logits.dtype])
    return found


@pytest.mark.parametrize(
    ("channels", "dtype", "hidden"),
    [
        (1, torch.float32, False),
        (31, torch.float32, True),
        (4, torch.bfloat16, True),
        (2, torch.float16, False),
    ],
    ids=str,
)
def test_values_and_gradients(backend, device, channels, dtype, hidden):
    graph, logits, grad = inputs(device, channels, hidden=hidden)
    assert len(graph.plan.by_target.hubs)
    check(graph, logits.to(dtype), grad.to(dtype), backend)


def test_instruction_sets(instruction_set):
    check(*inputs("cpu", 31), "cpu")


def test_extreme_logits(backend, device):
    graph, logits, grad = inputs(device, 3)
    logits[:, 0] += 1e4
    logits[:, 1] -= 1e4
    logits[graph.plan.by_target.order[:280], 2] = -torch.inf  # whole chunks of the hub
    assert check(graph, logits, grad, backend)["out"].isfinite().all()


def test_nan_stays_with_its_target_and_hidden_edges_get_0(backend, device):
    graph, logits, grad = inputs(device)
    target = graph.edge_index[1]
    graph = graph.reweighted(edge_scale=graph.edge_scale * (target != 5))
    hidden = graph.edge_scale == 0
    logits[hidden] = grad[hidden] = torch.nan
    for channel, node in enumerate([0, 3]):
        logits[(~hidden & (target == node)).nonzero()[0], channel] = torch.nan
    found = check(graph, logits, grad, backend)
    assert found["out"].isnan().any() and not found["out"][hidden].any()


@fused
def test_a_large_hub_gives_the_same_bits_twice(backend, device):
    arguments = *inputs(device, edges=300 if interpreted(backend) else 1_000_000), backend
    assert_same_bits(check(*arguments), run(edge_softmax, *arguments))


def test_strided_inputs_are_read_and_never_written(backend, device):
    graph, logits, grad = inputs(device, 4, edges=20)
    before = logits.clone()
    check(graph, logits[:, ::2], grad[:, :1].expand(-1, 2), backend)
    assert torch.equal(logits, before)


def test_no_edges(backend, device):
    none = torch.zeros(2, 0, dtype=torch.long, device=device)
    empty = torch.zeros(0, 2, device=device)
    found = run(edge_softmax, RelationGraph(none, none[0], 3, 1), empty, empty, backend)
    assert found["out"].shape == found["logits"].shape == (0, 2)


def test_bad_calls():
    graph, logits, _ = inputs("cpu")
    with pytest.raises(ValueError, match=r"logits has shape \[600\]; expected \[600, C\]"):
        edge_softmax(graph, logits[:, 0])
    with pytest.raises(TypeError, match="must be a RelationGraph"):
        edge_softmax(graph.edge_index, logits)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(
            edge_softmax(graph, logits.requires_grad_()).sum(), logits, create_graph=True
        )


def test_reference_passes_gradcheck():
    graph, logits, _ = inputs("cpu", edges=8)
    for verify in torch.autograd.gradcheck, torch.autograd.gradgradcheck:
        assert verify(lambda t: edge_softmax(graph, t), logits.double().requires_grad_())


@fused
def test_opcheck_and_compile(backend, device):
    graph, logits, grad = inputs(device, edges=8)
    side = graph.plan.by_target
    rows = side.chunks, side.hubs, side.order, side.scale, graph.num_targets
    for arguments in (logits, grad), (logits.clone().requires_grad_(), None):
        torch.library.opcheck(torch.ops.trustgtn_fast.edge_softmax, (*arguments, backend, *rows))
    torch.compiler.reset()
    check(
        graph,
        logits,
        grad,
        backend,
        torch.compile(edge_softmax, fullgraph=True, backend="aot_eager"),
    )
