"""The Triton kernels compile for A100 and H100. No GPU is needed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

CAPABILITIES = [80, 90]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """By capability and case, the Triton kernels that the case was the first to need."""
    pytest.importorskip("triton")
    settings = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton"))}
    jobs = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.ops.compile_triton", str(capability)],
            cwd=Path(__file__).parents[2],
            env=os.environ | settings,
            stdout=subprocess.PIPE,
        )
        for capability in CAPABILITIES
    ]
    outputs = [job.communicate()[0] for job in jobs]
    assert not any(job.returncode for job in jobs)
    return dict(zip(CAPABILITIES, map(json.loads, outputs), strict=True))


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_every_triton_kernel_compiles(compiled, capability):
    from trustgtn_fast.ops.backends.triton import kernels, softmax_kernels

    cases = compiled[capability]
    names = vars(kernels) | vars(softmax_kernels)
    assert set(cases["everything"]) == {name for name in names if name.endswith("_kernel")}
    assert cases["bare"] and cases["odd"] and cases["extended"]


@pytest.mark.parametrize("case", ["one edge", "round sizes", "larger"])
def test_a_new_graph_size_needs_no_new_triton_kernel(compiled, case):
    assert compiled[90][case] == []
