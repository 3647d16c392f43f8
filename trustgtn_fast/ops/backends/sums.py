"""The buffers into which the backends sum each row of a plan."""

import torch
from torch import Tensor

# The rows' sums, and the float32 slots of the chunks of hubs, which are then joined into them.
Sums = tuple[Tensor, Tensor]


def new_sums(like: Tensor, rows: int, slots: int, *shape: int) -> Sums:
    return like.new_empty(rows, *shape), like.new_empty(slots, *shape, dtype=torch.float32)


def result(sums: Sums | None) -> Tensor | None:
    return None if sums is None else sums[0]
