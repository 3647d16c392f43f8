"""A buffer is given out again only when nothing refers to it."""

import weakref

import torch

from trustgtn_fast import Config, TrustModel
from trustgtn_fast.data import generate_ratings
from trustgtn_fast.ops import recycling
from trustgtn_fast.ops.recycling import Recycler, new_rows


def test_only_idle_buffers_are_reused():
    like, shape = torch.empty(0), (1024, 512)
    with Recycler().active():
        first = new_rows(like, *shape)
        address, view = first.data_ptr(), first[0]
        del first
        assert new_rows(like, *shape).data_ptr() != address
        del view
        assert address in {rows.data_ptr() for rows in [new_rows(like, *shape) for _ in range(2)]}


def test_training_gives_the_same_bits_and_keeps_no_buffer(monkeypatch):
    ratings, recyclers = generate_ratings(30, 150), []
    expected = TrustModel.fit(ratings, Config(epochs=4), device="cpu").network.state_dict()
    monkeypatch.setattr(recycling, "LEAST_BYTES", 1)
    take = Recycler.take

    def noted_take(self, size):
        recyclers.append(weakref.ref(self))
        return take(self, size)

    monkeypatch.setattr(Recycler, "take", noted_take)
    found = TrustModel.fit(ratings, Config(epochs=4), device="cpu").network.state_dict()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert recyclers and recyclers[0]() is None
