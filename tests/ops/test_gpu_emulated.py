"""The values of the CUDA kernels with no GPU: their source, compiled against emulator/.

The shared suite's tests are imported, and so run again with this module's `backend`. For a check
of memory accesses, add -fsanitize=address to CXXFLAGS and libasan.so to LD_PRELOAD.
"""

import pytest
import torch

from tests.ops import test_dense, test_gpu_schedules, test_pitfalls, test_spmm, test_timeline
from tests.ops.samples import forms, plan_with, sample, two_stars
from tests.ops.test_pitfalls import (  # noqa: F401
    test_extreme_scores,
    test_inputs_are_never_written,
    test_isolated_nodes_and_unused_relations,
    test_nan_comes_out_as_nan_and_spreads_no_further,
)
from tests.ops.test_softmax import (  # noqa: F401
    test_extreme_logits,
    test_nan_stays_with_its_target_and_hidden_edges_get_0,
    test_values_and_gradients,
)
from tests.ops.test_spmm import (  # noqa: F401
    test_16_bits,
    test_a_hidden_edge_ignores_its_factor,
    test_extended_shapes,
    test_hidden_edges_are_as_good_as_absent,
    test_odd_width_without_rotation,
    test_optional_parts,
    test_shapes,
    test_vectors_factors_and_shared_x,
)
from trustgtn_fast import RelationGraph, relation_spmm
from trustgtn_fast.ops import backends
from trustgtn_fast.ops.chains import ChainIndex

pytestmark = pytest.mark.usefixtures("nan_in_empty")


@pytest.fixture
def backend(emulated, monkeypatch):
    monkeypatch.setattr(backends, "load", lambda name: emulated)
    plan_with(monkeypatch, chunks_of=32)
    return "cuda"


@pytest.fixture
def device():
    return torch.device("cpu")


@forms
def test_the_shared_tests_that_name_their_backends(backend, device, form, monkeypatch):
    test_pitfalls.test_strided_inputs(backend, device, form)
    test_gpu_schedules.test_nan_in_a_relation_whose_edges_are_hidden(backend, device, form)
    test_gpu_schedules.test_many_programs_and_a_deep_hub(backend, device, form, monkeypatch)
    test_gpu_schedules.test_the_kernels_build_the_same_plan(backend, device)
    for dtype in test_spmm.DTYPES:
        test_spmm.test_rows_cut_into_chunks(backend, device, dtype, form, monkeypatch)


@pytest.mark.parametrize("relations", [5, 33], ids=["tables", "by relation"])
@pytest.mark.parametrize("width", [16, 32, 34, 64, 128, 264])
def test_every_layout_with_full_chunks(backend, device, width, relations, monkeypatch):
    plan_with(monkeypatch, chunks_of=256)
    shape = {"width": width, "relations": relations, "channels": 4 if width < 64 else 2}
    sample(device, edge_index=two_stars(270, 9), hidden=True, **shape).check(backend)


@pytest.mark.parametrize("part", ["gate", "rotation"])
@pytest.mark.parametrize("form", [{}, {"factor": "all", "shared": True}], ids=str)
def test_optional_parts_by_relation(backend, device, part, form):
    sample(device, relations=33, **{part: False}, **form).check(backend)


@pytest.mark.parametrize(
    "case",
    [
        ("linear", (10, 64), True, True),
        ("linear", (64, 256), False, False),
        ("linear", (601, 21), True, False),
        ("project", 3, False),
        ("project", 64, True),
        ("mixed_linear", 3, 5, False, True),
        ("mixed_linear", 2, 64, True, False),
        ("pair_sum", 3, True),
        ("pair_linear", 76, 133, 0.5),
        ("cross_entropy", 21),
        ("the_loss_of_equal_logits_is_the_log_of_the_levels", 5),
        ("phases", 6, None),
        ("phases", 76, 70),
        ("hop_weights", True, (3, 5, 70)),
        ("adam_is_that_of_pytorch", False),
        ("elu_is_accurate_everywhere",),
        ("slices_and_gradients_that_are_not_contiguous",),
    ],
    ids=str,
)
def test_dense_kernels(backend, case):
    """A few cases of each; the CPU runs the same source on all of them."""
    name, *arguments = case
    getattr(test_dense, f"test_{name}")(test_dense.Kernels(backend, "cpu", 141), *arguments)


def test_reading_past_2_to_the_31(backend):
    nodes, ends = 2**19 + 2, torch.tensor([[2**19 + 1], [0]])
    x = torch.empty(0, dtype=torch.bfloat16).set_(torch.UntypedStorage(nodes * 8192))  # untouched
    x = x.view(nodes, 8, 512)
    x[-1] = 3
    graph = RelationGraph(ends, ends[1], (nodes, 1), 1)
    assert (relation_spmm(graph, x, torch.full((1, 8), 2.0), backend=backend) == 6).all()


def test_pair_features(emulated, monkeypatch):
    graph = sample("cpu", (20, 20), edges=300).graph
    index = ChainIndex(graph.edge_index, graph.edge_type, 20, 3)
    expected = index.features(*graph.edge_index)
    monkeypatch.setattr(backends, "load", lambda name: emulated)
    torch.testing.assert_close(index.features(*graph.edge_index), expected)


def test_the_timeline(backend, monkeypatch):
    monkeypatch.setattr(backends, "choose", lambda *_: backend)
    edges = test_timeline.timed_edges(12, 600, 7)
    timeline = test_timeline.indexed(edges, 7, cuts=(570, 599))
    assert timeline.on_gpu and len(timeline.segments) == 3
    test_timeline.assert_as_defined(timeline, edges, 12)
