"""A result's memory is used again only when nothing refers to it."""

import copy
import gc
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from trustgtn_fast import Config, RelationGraph, TrustModel, empty_cache, relation_spmm
from trustgtn_fast.data import generate_ratings
from trustgtn_fast.ops import recycling
from trustgtn_fast.ops.recycling import new_rows

SHAPE = 1024, 512


@pytest.fixture(autouse=True)
def nothing_idle():
    empty_cache()


def filled(value, shape=SHAPE):
    return new_rows(torch.empty(0), *shape).fill_(value)


def idle_bytes():
    return sum(size * len(blocks) for size, blocks in recycling._idle.items())


def process_bytes(field):
    return int(re.search(rf"{field}: +(\d+)", Path("/proc/self/smaps_rollup").read_text())[1]) << 10


@pytest.mark.parametrize(
    "hold",
    [
        lambda t: t[1:],
        torch.Tensor.detach,
        torch.Tensor.numpy,
        torch.Tensor.untyped_storage,
        torch.utils.dlpack.to_dlpack,
    ],
)
def test_only_idle_memory_is_reused(hold):
    first = filled(1)
    address, holder = first.data_ptr(), hold(first)
    del first
    assert filled(2).data_ptr() != address
    del holder
    assert filled(3).data_ptr() == address


@pytest.mark.parametrize(
    "keep", [torch.Tensor.share_memory_, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))]
)
def test_shared_and_copied_results_keep_their_values(keep):
    kept = keep(filled(1))
    assert idle_bytes() == kept.nbytes
    filled(2)
    assert kept.eq(1).all() and kept.untyped_storage().nbytes() == kept.nbytes


def test_it_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("TRUSTGTN_RECYCLE", "0")
    filled(1).resize_(2 * SHAPE[0], SHAPE[1])  # which a recycled result refuses
    assert idle_bytes() == 0


def test_a_result_may_be_changed_in_place():
    graph = RelationGraph(torch.arange(1024).expand(2, -1), torch.zeros(1024).long(), 1024, 1)
    x = torch.randn(1024, 2, 256, requires_grad=True)
    relation_spmm(graph, x, torch.ones(1, 2)).relu_().sum().backward()
    assert torch.equal(x.grad, (x > 0).float())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_has_memory_of_its_own():
    result = filled(1).numpy()
    if not (child := os.fork()):
        result[:] = 2
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0 and (result == 1).all()


def test_threads_never_share_a_block():
    def work(value):
        return all(filled(value).eq(value).all() for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_a_result_outlives_the_exit_handlers():
    script = """
import atexit
atexit.register(lambda: (new_rows(kept, 2**20).zero_(), print(kept.min().item())))
import torch
from trustgtn_fast.ops.recycling import new_rows
kept = new_rows(torch.empty(0), 2**20).fill_(1)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1.0\n"


def test_changing_sizes_keep_a_bounded_amount():
    for rows in range(256, 8192, 37):
        largest = new_rows(torch.empty(0), rows, 512).nbytes
    assert largest <= idle_bytes() <= 4 * largest


@pytest.mark.skipif(not Path("/proc/self/smaps_rollup").exists(), reason="needs Linux's accounts")
def test_the_system_may_take_back_large_idle_blocks():
    before, size = process_bytes("LazyFree"), 2 * recycling.FIRM_BYTES
    filled(1, (size // 4,))
    assert process_bytes("LazyFree") - before > 0.9 * size
    again = filled(2, (size // 4,))
    assert again.eq(2).all()
    del again
    resident = process_bytes("Rss")
    empty_cache()
    assert resident - process_bytes("Rss") > 0.9 * size


def test_training_gives_the_same_bits_and_keeps_no_memory(monkeypatch):
    ratings, idle = generate_ratings(30, 150), []
    expected = TrustModel.fit(ratings, Config(epochs=4), device="cpu").network.state_dict()
    monkeypatch.setattr(recycling, "LEAST_BYTES", 16)
    model = TrustModel.fit(
        ratings, Config(epochs=4), device="cpu", on_epoch=lambda *_: idle.append(idle_bytes())
    )
    torch.testing.assert_close(model.network.state_dict(), expected, rtol=0, atol=0)
    gc.collect()
    assert idle[0] > 0 == idle_bytes()
