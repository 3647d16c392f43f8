"""Reuse of large CPU buffers from one training step to the next.

malloc hands such a buffer back to the system, which must then zero its pages again: a seventh of a
step on a large graph. A GPU needs none of this, as PyTorch caches its memory.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, UntypedStorage

LEAST_BYTES = 2**20

_active: ContextVar["Recycler | None"] = ContextVar("recycler", default=None)


class Recycler:
    """Keeps the buffers that `new_rows` gave out while it was active, for as long as it lives."""

    def __init__(self) -> None:
        self.storages: dict[int, list[UntypedStorage]] = defaultdict(list)  # by size

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def take(self, size: int) -> UntypedStorage:
        """The idle one that was taken last, since it may still be in the cache."""
        storages = self.storages[size]
        idle = (i for i, s in enumerate(storages) if torch._C._storage_Use_Count(s._cdata) == 1)
        place = next(idle, None)
        storage = UntypedStorage(size, device="cpu") if place is None else storages.pop(place)
        storages.insert(0, storage)
        return storage


def new_rows(like: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """`like.new_empty`, for a kernel's large result."""
    dtype, recycler = dtype or like.dtype, _active.get()
    if recycler is None or not like.is_cpu or math.prod(shape) * dtype.itemsize < LEAST_BYTES:
        return like.new_empty(shape, dtype=dtype)
    storage = recycler.take(math.prod(shape) * dtype.itemsize)
    return like.new_empty(0, dtype=dtype).set_(storage).resize_(shape)
