"""The fused kernels around the operator against their definitions in float64."""

import pytest
import torch

from tests.ops.samples import assert_close
from trustgtn_fast.ops import dense

pytestmark = pytest.mark.usefixtures("instruction_set", "nan_in_empty")
widths = pytest.mark.parametrize("width", [3, 64, 150])


def run(function, backend, tensors):
    leaves = {name: t.clone().requires_grad_() for name, t in tensors.items()}
    out = function(**leaves, backend=backend)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out.dtype)
    return {
        "out": out,
        **dict(zip(leaves, torch.autograd.grad(out, [*leaves.values()], grad), strict=True)),
    }


def check(function, **shapes):
    torch.manual_seed(0)
    tensors = {name: 3 * torch.randn(shape) for name, shape in shapes.items()}
    found = run(function, "cpu", tensors)
    assert "Function" in found["out"].grad_fn.name()
    assert_close(found, run(function, "reference", {k: t.double() for k, t in tensors.items()}))


@widths
def test_activate(width):
    check(dense.activate, x=(700, width))


def test_elu_is_accurate_everywhere():
    x = torch.tensor([-torch.inf, -1e4, -88, -1, -1e-3, -1e-20, 0, 1e30, torch.inf, torch.nan])
    expected = torch.nn.functional.elu(x.double()).float()
    torch.testing.assert_close(
        dense.activate(x, "cpu"), expected, rtol=1e-6, atol=0, equal_nan=True
    )


@widths
@pytest.mark.parametrize("normalize", [False, True])
def test_mix(width, normalize):
    shape = 400, 2, width
    check(lambda x, y, backend: dense.mix(x, y, 0.3, normalize, backend), x=shape, y=shape)


@widths
def test_pair_sum(width):
    source, target = torch.randint(40, (2, 900))
    check(
        lambda nodes, backend: dense.pair_sum(nodes, source, target, backend), nodes=(50, 2, width)
    )


@widths
@pytest.mark.parametrize("size", [5, 600])
def test_pair_mlp(width, size):
    generator = torch.Generator().manual_seed(0)
    pairs = torch.randint(40, (2, 600), generator=generator)
    features = torch.randn(600, size, generator=generator).relu()

    def head(nodes, by_feature, weight, backend):
        given = features.to(nodes.dtype)
        return dense.pair_mlp(nodes, *pairs, given, by_feature, weight, 0.0, backend)

    check(head, nodes=(50, 2, width), by_feature=(size, width), weight=(3, width))


def test_dropout_is_fair_seeded_and_the_same_in_the_backward():
    x = torch.ones(2000, 100, requires_grad=True)
    torch.manual_seed(0)
    out, other = dense.activate(x, "cpu", 0.25), dense.activate(x, "cpu", 0.25)
    torch.manual_seed(0)
    assert torch.equal(out, dense.activate(x, "cpu", 0.25))
    assert out.unique().tolist() == pytest.approx([0, 4 / 3])
    assert out.mean().item() == pytest.approx(1, abs=0.005)
    for independent in other, out.roll(1, 0), out.roll(1, 1):
        assert (out * independent).mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out)


def test_the_head_drops_the_same_units_in_the_backward():
    nodes, ends = torch.full((300, 2, 64), 0.5, requires_grad=True), torch.arange(300)
    unused = torch.zeros(300, 1), torch.zeros(1, 64)
    out = dense.pair_mlp(nodes, ends, ends, *unused, torch.eye(64), 0.5, "cpu")
    assert out.unique().tolist() == [0, 2] and out.mean().item() == pytest.approx(1, abs=0.03)
    assert torch.equal(torch.autograd.grad(out.sum(), nodes)[0][:, 0], out)
