"""Reuse of large CPU buffers from one training step to the next.

malloc hands such a buffer back to the system, which must then zero its pages again: a seventh of a
step on a large graph. A GPU needs none of this, as PyTorch caches its memory.
"""

import math
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

LEAST_BYTES = 2**23  # malloc reuses smaller ones by itself

_active: ContextVar["Recycler | None"] = ContextVar("recycler", default=None)


class Recycler:
    """Keeps the buffers that `new_rows` gave out while it was active, for as long as it lives."""

    def __init__(self) -> None:
        self.idle: dict[int, list[Tensor]] = defaultdict(list)  # by size

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def take(self, size: int) -> memoryview:
        idle = self.idle[size]
        buffer = idle.pop() if idle else torch.empty(size, dtype=torch.uint8, device="cpu")
        loan = buffer.numpy().data
        weakref.finalize(loan, idle.append, buffer).atexit = False
        return loan


def new_rows(like: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """`like.new_empty`, for a kernel's large result."""
    dtype, recycler = dtype or like.dtype, _active.get()
    if recycler is None or not like.is_cpu or math.prod(shape) * dtype.itemsize < LEAST_BYTES:
        return like.new_empty(shape, dtype=dtype)
    loan = recycler.take(math.prod(shape) * dtype.itemsize)
    return torch.frombuffer(loan, dtype=dtype).resize_(shape)
