"""Compiles, and does not run, what the Triton backend launches. Needs no GPU.

It is a program of its own, since a process that has Triton's interpreter on cannot compile. It
prints, for each case, the kernels that the case was the first to need.
"""

import contextlib
import json
import sys

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget

from tests.ops.samples import EXTENDED, plan_with, sample, two_stars
from trustgtn_fast import edge_softmax
from trustgtn_fast.ops import backends


class AbsentGPU:
    """All that Triton asks of its driver before it loads a kernel."""

    def __init__(self, capability):
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = lambda: capability  # Triton keeps its kernels by device
        self.get_current_stream = lambda device: 0


def cases():
    hubs = two_stars(40, 9)
    yield "everything", sample("cpu", edge_index=hubs, width=64, hidden=True)
    # Triton would specialise on sizes of 1 and on multiples of 16.
    yield "one edge", sample("cpu", (1, 1), edges=1, relations=1, width=64, hidden=True)
    yield "round sizes", sample("cpu", (64, 32), edges=64, relations=16, width=64, hidden=True)
    yield "larger", sample("cpu", (999, 99), edges=9999, relations=7, width=64, hidden=True)
    yield "extended", sample("cpu", edge_index=hubs, width=64, hidden=True, **EXTENDED)
    bare = {"gate": False, "rotation": False, "weighted": False}
    yield "bare", sample("cpu", channels=1, width=2, dtype=torch.float16, **bare)
    yield "odd", sample("cpu", channels=3, width=1030, dtype=torch.bfloat16)


def compile_all(capability):
    triton.runtime.driver.set_active(AbsentGPU(capability))
    compiled, run = {}, triton.JITFunction.run

    def compile_only(*arguments, warmup, **settings):
        kernel = run(*arguments, warmup=True, **settings)
        assert kernel.asm["cubin"] and f".target sm_{capability}" in kernel.asm["ptx"]
        compiled.setdefault(kernel.hash, kernel)

    triton.JITFunction.run = compile_only
    backends.load("triton")._on_device_of = contextlib.nullcontext
    plan_with(pytest.MonkeyPatch(), chunks_of=32)
    for name, case in cases():
        known = len(compiled)
        case.run("triton")
        if name not in ("bare", "odd"):
            logits = torch.zeros(case.graph.num_edges, 2, requires_grad=True)
            edge_softmax(case.graph, logits, "triton").sum().backward()
        yield name, list(compiled.values())[known:]


if __name__ == "__main__":
    kernels = compile_all(int(sys.argv[1]))
    print(json.dumps({case: [kernel.name for kernel in new] for case, new in kernels}))
