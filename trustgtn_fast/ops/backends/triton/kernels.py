"""The Triton kernels of `relation_spmm`.

An item is one chunk of the plan in one channel. A program walks ITEMS of them in lockstep, one to
a row of its tile, so every sum stays in its thread's registers until the chunk ends. The plan puts
chunks of similar length side by side, and a chunk's channels share their index loads.

Rows of features are taken as two halves, the real and the imaginary one, padded to BLOCK. Absent
operands are None, which removes their code. Outputs are `Sums`: pairs of rows and slots.
X_C and FACTOR_C are the channels of the gathered rows and of `edge_factor`: C, or 1 for all.
"""

import triton
import triton.language as tl


@triton.jit
def _items(
    chunks: tl.tensor, num_chunks: tl.tensor, C: tl.constexpr, ITEMS: tl.constexpr
) -> tl.tuple:
    """Columns: whether the item exists, its channel, and its chunk's four fields."""
    item = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)[:, None]
    live = item // C < num_chunks
    chunk = chunks + item // C * 4
    return (
        live,
        (item % C).to(tl.int32),
        tl.load(chunk, live, 0),
        tl.load(chunk + 1, live, 0),
        tl.load(chunk + 2, live, 0),
        tl.load(chunk + 3, live, 0),
    )


@triton.jit
def _load(
    table: tl.tensor, row: tl.tensor, WIDTH: tl.constexpr, column: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    return tl.load(table + row.to(tl.int64) * WIDTH + column, mask, 0).to(tl.float32)


@triton.jit
def _store_sum(
    sums: tl.tuple,
    row: tl.tensor,
    slot: tl.tensor,
    WIDTH: tl.constexpr,
    column: tl.tensor,
    value: tl.tensor,
    mask: tl.tensor,
) -> None:
    out, slots = sums
    tl.store(out + row.to(tl.int64) * WIDTH + column, value, mask & (slot < 0))
    tl.store(slots + slot.to(tl.int64) * WIDTH + column, value, mask & (slot >= 0))


@triton.jit
def _edge_factors(
    edge_weight: tl.tensor, edge_scale: tl.tensor, edge: tl.tensor, exists: tl.tensor
) -> tl.tuple:
    """Whether the edge is visible; and what multiplies its relation's weight, and its gate."""
    if edge_scale is None:
        visible, scale = exists, exists.to(tl.float32)
    else:
        scale = tl.load(edge_scale + edge, exists, 0)
        visible = scale != 0
    base = scale
    if edge_weight is not None:
        base *= tl.load(edge_weight + edge, visible, 0)
    return visible, base, scale


@triton.jit
def _gate(score: tl.tensor) -> tl.tuple:
    """exp(-elu(score)), and elu's derivative. No exponent is above 1, and NaN stays NaN."""
    slope = tl.exp(tl.where(score > 0, 0.0, score))
    return tl.exp(tl.where(score > 0, -score, 1 - slope)), slope


@triton.jit
def _rotate(re: tl.tensor, im: tl.tensor, cos: tl.tensor, sin: tl.tensor) -> tl.tuple:
    return re * cos - im * sin, re * sin + im * cos


@triton.jit(do_not_specialize=["num_chunks"])
def spmm_kernel(
    chunks: tl.tensor,
    num_chunks: tl.tensor,
    neighbors: tl.tensor,
    relations: tl.tensor,
    edge_weight: tl.tensor,
    edge_scale: tl.tensor,
    gathered: tl.tensor,
    relation_weight: tl.tensor,
    gate_weight: tl.tensor,
    row_score: tl.tensor,
    neighbor_score: tl.tensor,
    rotation: tl.tensor,
    relation_vector: tl.tensor,
    edge_factor: tl.tensor,
    order: tl.tensor,
    out: tl.tuple,
    d_score: tl.tensor,
    d_row_score: tl.tuple,
    BACKWARD: tl.constexpr,
    C: tl.constexpr,
    X_C: tl.constexpr,
    FACTOR_C: tl.constexpr,
    D: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Sums each row's weighted messages, two edges a step to keep more loads in flight.

    The gradient of x is the same sum over the transposed graph, rotated back. That walk passes
    every edge of a source, so it also adds up `d_score`.
    """
    live, c, row, first, length, slot = _items(chunks, num_chunks, C, ITEMS)
    inside = tl.arange(0, BLOCK)[None, :] < D // 2
    real = c * D + tl.arange(0, BLOCK)[None, :]
    imaginary = real + D // 2
    x_real = real if X_C == C else real - c * D
    x_imaginary = x_real + D // 2
    if gate_weight is not None:
        own_score = _load(row_score, row, C, c, live)

    total_re, total_im = tl.zeros((ITEMS, BLOCK), tl.float32), tl.zeros((ITEMS, BLOCK), tl.float32)
    total_d_score = tl.zeros((ITEMS, 1), tl.float32)
    step, longest = 0, tl.max(length)
    while step < longest:
        fetched: tl.tuple = ()
        for ahead in tl.static_range(2):
            edge, exists = first + step + ahead, step + ahead < length
            neighbor = tl.load(neighbors + edge, exists, 0)
            relation = tl.load(relations + edge, exists, 0)
            visible, base, scale = _edge_factors(edge_weight, edge_scale, edge, exists)
            re = _load(gathered, neighbor, X_C * D, x_real, visible & inside)
            im = _load(gathered, neighbor, X_C * D, x_imaginary, visible & inside)
            score = 0.0
            if gate_weight is not None:
                score = own_score + _load(neighbor_score, neighbor, C, c, visible)
            if d_score is not None:
                total_d_score += _load(d_score, edge, C, c, exists)
            if edge_factor is not None:
                place = tl.load(order + edge, visible, 0)
                factor = _load(edge_factor, place, FACTOR_C, c % FACTOR_C, visible)
                base, scale = base * factor, scale * factor
            fetched += ((relation, visible, base, scale, score, re, im),)

        for ahead in tl.static_range(2):
            relation, visible, base, scale, score, re, im = fetched[ahead]
            w = _load(relation_weight, relation, C, c, visible) * base
            if gate_weight is not None:
                gate, _ = _gate(tl.where(visible, score, 0.0))
                w += _load(gate_weight, relation, C, c, visible) * gate * scale
            if rotation is not None:
                cos = _load(rotation, relation, C * D, real, visible & inside)
                sin = _load(rotation, relation, C * D, imaginary, visible & inside)
                re, im = _rotate(re, im, cos, -sin if BACKWARD else sin)
            if relation_vector is not None:
                re *= _load(relation_vector, relation, C * D, real, visible & inside)
                im *= _load(relation_vector, relation, C * D, imaginary, visible & inside)
            total_re += w * re
            total_im += w * im
        step += 2

    _store_sum(out, row, slot, C * D, real, total_re, live & inside)
    _store_sum(out, row, slot, C * D, imaginary, total_im, live & inside)
    if d_score is not None:
        _store_sum(d_row_score, row, slot, C, c, total_d_score, live)


@triton.jit(do_not_specialize=["num_chunks"])
def relation_gradient_kernel(
    chunks: tl.tensor,
    num_chunks: tl.tensor,
    edges: tl.tensor,
    edge_weight: tl.tensor,
    edge_scale: tl.tensor,
    grad: tl.tensor,
    x: tl.tensor,
    relation_weight: tl.tensor,
    gate_weight: tl.tensor,
    source_score: tl.tensor,
    target_score: tl.tensor,
    rotation: tl.tensor,
    relation_vector: tl.tensor,
    edge_factor: tl.tensor,
    order: tl.tensor,
    d_score: tl.tensor,
    d_relation_weight: tl.tuple,
    d_gate_weight: tl.tuple,
    d_phase: tl.tuple,
    d_relation_vector: tl.tuple,
    d_edge_factor: tl.tensor,
    C: tl.constexpr,
    X_C: tl.constexpr,
    FACTOR_C: tl.constexpr,
    D: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Walks chunks of one relation each, whose sums then need no table, whatever R is.

    An edge's product <grad, message> is the gradient of its weight w. From it follow those of
    the relation's two weights, and `d_score`, that of the sum of the edge's two scores.
    """
    live, c, relation, first, length, slot = _items(chunks, num_chunks, C, ITEMS)
    inside = tl.arange(0, BLOCK)[None, :] < D // 2
    real = c * D + tl.arange(0, BLOCK)[None, :]
    imaginary = real + D // 2
    x_real = real if X_C == C else real - c * D
    x_imaginary = x_real + D // 2
    own_weight = _load(relation_weight, relation, C, c, live)
    if gate_weight is not None:
        own_gate_weight = _load(gate_weight, relation, C, c, live)
    if rotation is not None:
        cos = _load(rotation, relation, C * D, real, live & inside)
        sin = _load(rotation, relation, C * D, imaginary, live & inside)
    if relation_vector is not None:
        vector_re = _load(relation_vector, relation, C * D, real, live & inside)
        vector_im = _load(relation_vector, relation, C * D, imaginary, live & inside)

    total_re, total_im = tl.zeros((ITEMS, BLOCK), tl.float32), tl.zeros((ITEMS, BLOCK), tl.float32)
    total_weight = tl.zeros((ITEMS, BLOCK), tl.float32)
    total_gate = tl.zeros((ITEMS, BLOCK), tl.float32)
    total_phase = tl.zeros((ITEMS, BLOCK), tl.float32)
    step, longest = 0, tl.max(length)
    while step < longest:
        fields, exists = edges + (first + step).to(tl.int64) * 3, step < length
        source, target = tl.load(fields, exists, 0), tl.load(fields + 1, exists, 0)
        edge = tl.load(fields + 2, exists, 0)
        visible, base, scale = _edge_factors(edge_weight, edge_scale, edge, exists)
        re = _load(x, source, X_C * D, x_real, visible & inside)
        im = _load(x, source, X_C * D, x_imaginary, visible & inside)
        grad_re = _load(grad, target, C * D, real, visible & inside)
        grad_im = _load(grad, target, C * D, imaginary, visible & inside)
        if gate_weight is not None:
            score = _load(source_score, source, C, c, visible)
            gate, slope = _gate(score + _load(target_score, target, C, c, visible))
        if rotation is not None:
            re, im = _rotate(re, im, cos, sin)
        if relation_vector is not None:
            by_vector_re, by_vector_im = grad_re * re, grad_im * im
            re, im = re * vector_re, im * vector_im

        # d_w stays in columns until a sum is stored. Given a plain column to store, the compiler
        # repeats all its loads in a second layout, ahead of the rows'.
        d_w = tl.where(visible, grad_re * re + grad_im * im, 0.0)
        if edge_factor is not None:
            before_factor = own_weight * base
            if gate_weight is not None:
                before_factor += own_gate_weight * gate * scale
            place = tl.load(order + edge, exists, 0)
            d_factor = tl.sum(tl.where(visible, d_w * before_factor, 0.0), 1)[:, None]
            tl.store(d_edge_factor + place.to(tl.int64) * C + c, d_factor, exists)
            factor = _load(edge_factor, place, FACTOR_C, c % FACTOR_C, visible)
            base, scale = base * factor, scale * factor
        w = own_weight * base
        total_weight += d_w * base
        if gate_weight is not None:
            gate *= scale
            w += own_gate_weight * gate
            total_gate += d_w * gate
            slope = tl.where(visible, -own_gate_weight * gate * slope, 0.0)
            d_edge = tl.sum(d_w * slope, 1)[:, None]
            tl.store(d_score + edge.to(tl.int64) * C + c, d_edge, exists)
        if rotation is not None:
            total_phase += tl.where(visible, w * (grad_im * re - grad_re * im), 0.0)
        if relation_vector is not None:
            total_re += tl.where(visible, w * by_vector_re, 0.0)
            total_im += tl.where(visible, w * by_vector_im, 0.0)
        step += 1

    _store_sum(d_relation_weight, relation, slot, C, c, tl.sum(total_weight, 1)[:, None], live)
    if gate_weight is not None:
        _store_sum(d_gate_weight, relation, slot, C, c, tl.sum(total_gate, 1)[:, None], live)
    if rotation is not None:
        column = c * (D // 2) + tl.arange(0, BLOCK)[None, :]
        _store_sum(d_phase, relation, slot, C * D // 2, column, total_phase, live & inside)
    if relation_vector is not None:
        _store_sum(d_relation_vector, relation, slot, C * D, real, total_re, live & inside)
        _store_sum(d_relation_vector, relation, slot, C * D, imaginary, total_im, live & inside)


@triton.jit(do_not_specialize=["num_chunks"])
def row_sum_kernel(
    chunks: tl.tensor,
    num_chunks: tl.tensor,
    position: tl.tensor,
    values: tl.tensor,
    out: tl.tuple,
    C: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Sums values[position[e], c] over each row's edges e, BLOCK of them a step."""
    live, c, row, first, length, slot = _items(chunks, num_chunks, C, ITEMS)
    total = tl.zeros((ITEMS, BLOCK), tl.float32)
    step, longest = 0, tl.max(length)
    while step < longest:
        at = step + tl.arange(0, BLOCK)[None, :]
        total += _load(values, tl.load(position + first + at, at < length, 0), C, c, at < length)
        step += BLOCK
    _store_sum(out, row, slot, C, c, tl.sum(total, 1)[:, None], live)


@triton.jit
def join_kernel(
    hubs: tl.tensor,
    outputs: tl.tuple,
    WIDTHS: tl.constexpr,
    DEPTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Adds up BLOCK columns of one hub's slots, DEPTH slots a step and always in the same order.

    The grid's second axis runs through the columns of all the outputs, which saves launches.
    """
    hub = hubs + tl.program_id(0).to(tl.int64) * 3
    row, first, end = tl.load(hub), tl.load(hub + 1), tl.load(hub + 2)
    start = tl.program_id(1) * BLOCK
    for k in tl.static_range(len(outputs)):
        if (start >= 0) & (start < WIDTHS[k]):
            column = start + tl.arange(0, BLOCK)[None, :]
            total = tl.zeros((DEPTH, BLOCK), tl.float32)
            at = first
            while at < end:
                slot = at + tl.arange(0, DEPTH)[:, None]
                mask = (slot < end) & (column < WIDTHS[k])
                total += _load(outputs[k][1], slot, WIDTHS[k], column, mask)
                at += DEPTH
            to = outputs[k][0] + row.to(tl.int64) * WIDTHS[k] + column
            tl.store(to, tl.sum(total, 0)[None, :], column < WIDTHS[k])
        start -= (WIDTHS[k] + BLOCK - 1) // BLOCK * BLOCK
