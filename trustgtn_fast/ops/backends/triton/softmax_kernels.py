"""The Triton kernels of `edge_softmax`, in the three stages that csrc/common/softmax.h explains.

An item is a chunk, or a hub, in one channel, and a program takes BLOCK edges or slots of ITEMS of
them at each step. `grad` is None in the forward.
"""

import triton
import triton.language as tl

from trustgtn_fast.ops.backends.triton.kernels import _items, _load

LOWEST = tl.constexpr(-3.4028234e38)  # a peak of -inf would turn a chunk's whole hub into NaN


@triton.jit
def _edges(order: tl.tensor, scale: tl.tensor, edge: tl.tensor, exists: tl.tensor) -> tl.tuple:
    """Each edge's place in the caller's order, and whether it is visible."""
    visible = exists
    if scale is not None:
        visible = tl.load(scale + edge, exists, 0) != 0
    return tl.load(order + edge, exists, 0), visible


@triton.jit(do_not_specialize=["num_chunks"])
def softmax_kernel(
    chunks: tl.tensor,
    num_chunks: tl.tensor,
    order: tl.tensor,
    scale: tl.tensor,
    values: tl.tensor,
    grad: tl.tensor,
    out: tl.tensor,
    slots: tl.tensor,
    JOINED: tl.constexpr,
    C: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Tallies the chunks and finishes the whole rows or, once JOINED, finishes the hubs' chunks."""
    live, c, _, first, length, slot = _items(chunks, num_chunks, C, ITEMS)
    lanes, cut = tl.arange(0, BLOCK)[None, :], live & (slot >= 0)
    tally = slots + slot.to(tl.int64) * 2 * C + c
    if JOINED:
        peak, total = tl.load(tally, cut, 0), tl.load(tally + C, cut, 1)
        length = tl.where(cut, length, 0)
    else:
        peak, total = tl.full((ITEMS, 1), LOWEST, tl.float32), tl.zeros((ITEMS, 1), tl.float32)
        step, longest = 0, tl.max(length)
        while step < longest:
            place, visible = _edges(order, scale, first + step + lanes, step + lanes < length)
            value = _load(values, place, C, c, visible)
            if grad is None:
                value = tl.where(visible, value, -float("inf"))
                higher = tl.maximum(peak, tl.max(value, 1)[:, None])
                total = total * tl.exp(peak - higher) + tl.sum(tl.exp(value - higher), 1)[:, None]
                peak = higher
            else:
                total += tl.sum(value * _load(grad, place, C, c, visible), 1)[:, None]
            step += BLOCK
        tl.store(tally, peak, cut)
        tl.store(tally + C, total, cut)
        length = tl.where(cut, 0, length)

    step, longest = 0, tl.max(length)
    while step < longest:
        exists = step + lanes < length
        place, visible = _edges(order, scale, first + step + lanes, exists)
        value = _load(values, place, C, c, visible)
        if grad is None:
            result = tl.exp(tl.where(visible, value - peak, 0.0)) / tl.where(visible, total, 1.0)
        else:
            result = value * (_load(grad, place, C, c, visible) - total)
        tl.store(out + place.to(tl.int64) * C + c, tl.where(visible, result, 0.0), exists)
        step += BLOCK


@triton.jit
def softmax_join_kernel(
    hubs: tl.tensor, slots: tl.tensor, C: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """Leaves one hub's tally, in one channel, in each of its slots."""
    hub, c = hubs + (tl.program_id(0) // C).to(tl.int64) * 3, tl.program_id(0) % C
    first, end = tl.load(hub + 1), tl.load(hub + 2)
    lanes = tl.arange(0, BLOCK)
    peaks, totals = tl.full((BLOCK,), LOWEST, tl.float32), tl.zeros((BLOCK,), tl.float32)
    at = first
    while at < end:
        tally, exists = slots + (at + lanes).to(tl.int64) * 2 * C + c, at + lanes < end
        own = tl.load(tally, exists, LOWEST)
        higher = tl.maximum(peaks, own)
        totals *= tl.exp(peaks - higher)
        totals += tl.load(tally + C, exists, 0) * tl.exp(own - higher)
        peaks = higher
        at += BLOCK
    peak = tl.max(peaks)
    total = tl.sum(totals * tl.exp(peaks - peak))
    at = first
    while at < end:
        tally, exists = slots + (at + lanes).to(tl.int64) * 2 * C + c, at + lanes < end
        tl.store(tally, peak, exists)
        tl.store(tally + C, total, exists)
        at += BLOCK
