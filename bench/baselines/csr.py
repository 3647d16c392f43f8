"""Sparse matrices of a fixed pattern, with products that autograd and `torch.compile` accept.

PyTorch's own autograd transposes a sparse matrix at every backward, and its compiler takes no
sparse tensors. Here the transpose is cached, and the products are opaque operators on the CSR
arrays. Indices are int32, which MKL would otherwise convert at every call.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _csr(offsets: Tensor, columns: Tensor, values: Tensor, width: int) -> Tensor:
    shape = len(offsets) - 1, width
    return torch.sparse_csr_tensor(offsets, columns, values, shape, check_invariants=False)


def multiply(matrix: Tensor, dense: Tensor) -> Tensor:
    """By MKL or cuSPARSE. `matrix @ dense` fills a result with zeros and then copies it."""
    out = dense.new_empty(matrix.shape[0], dense.shape[1])
    return torch.addmm(out, matrix, dense, beta=0, out=out)


@torch.library.custom_op("bench::product", mutates_args=())
def _product(offsets: Tensor, columns: Tensor, values: Tensor, dense: Tensor, bag: bool) -> Tensor:
    values, dense = values.detach(), dense.detach()
    if bag:
        options = {"mode": "sum", "per_sample_weights": values, "include_last_offset": True}
        return F.embedding_bag(columns, dense, offsets, **options)
    return multiply(_csr(offsets, columns, values, len(dense)), dense)


@torch.library.custom_op("bench::sampled_product", mutates_args=())
def _sampled_product(offsets: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    values = left.new_zeros(len(columns))
    out = _csr(offsets, columns, values, len(right))
    torch.sparse.sampled_addmm(out, left.detach(), right.detach().T, beta=0, out=out)
    return values


_product.register_fake(lambda offsets, _, __, x, bag: x.new_empty(offsets.size(0) - 1, x.size(1)))
_sampled_product.register_fake(lambda _, columns, left, right: left.new_empty(columns.shape))


class Pattern:
    """Where a matrix has entries, as CSR. Values come and go in the order of `row` and `column`.

    With `bag`, products run on `embedding_bag`, which on the CPU is FBGEMM's generated code.
    """

    def __init__(
        self, row: Tensor, column: Tensor, shape: tuple[int, int], bag: bool = False
    ) -> None:
        self.width, self.bag = shape[1], bag
        self.order = (row * self.width + column).argsort().int()
        self.offsets = F.pad(row.bincount(minlength=shape[0]).cumsum(0), (1, 0)).int()
        self.columns = column.index_select(0, self.order).int()

    def matrix(self, values: Tensor) -> Tensor:
        return _csr(self.offsets, self.columns, values.index_select(0, self.order), self.width)

    def times(self, values: Tensor, dense: Tensor) -> Tensor:
        return self.times_sorted(values.index_select(0, self.order), dense)

    def times_sorted(self, values: Tensor, dense: Tensor) -> Tensor:
        """For values that are already in the matrix's own order."""
        return _product(self.offsets, self.columns, values, dense, self.bag)


class ChannelMatrices:
    """A matrix per channel as one matrix, interleaved so that [N, C, D] needs no transposing."""

    def __init__(
        self, row: Tensor, column: Tensor, shape: tuple[int, int], channels: int, bag: bool = False
    ) -> None:
        channel = torch.arange(channels, device=row.device)
        row, column = ((index[:, None] * channels + channel).flatten() for index in (row, column))
        height, width = shape[0] * channels, shape[1] * channels
        self.pattern = Pattern(row, column, (height, width), bag)
        self.transpose = Pattern(column, row, (width, height), bag)
        self.place = torch.empty_like(self.pattern.order)
        self.place[self.pattern.order] = torch.arange(len(row), device=row.device).int()

    def __call__(self, values: Tensor, x: Tensor) -> Tensor:
        """[rows, C, D], from the entries' [E, C] values and [columns, C, D]."""
        return Product.apply(self, values.flatten(), x.flatten(0, 1)).view(-1, *x.shape[1:])

    def gradients(self, values: Tensor, dense: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        d_values = _sampled_product(self.pattern.offsets, self.pattern.columns, grad, dense)
        return d_values.index_select(0, self.place), self.transpose.times(values, grad)


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrices: ChannelMatrices, values: Tensor, dense: Tensor) -> Tensor:
        ctx.matrices = matrices
        ctx.save_for_backward(values, dense)
        return matrices.pattern.times(values, dense)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        return None, *ctx.matrices.gradients(*ctx.saved_tensors, grad.contiguous())


class Lookup:
    """`table[index]`, whose gradient is a sparse product: far faster than a contended scatter."""

    def __init__(self, index: Tensor, rows: int, bag: bool) -> None:
        places = torch.arange(len(index), device=index.device)
        pattern = Pattern(index, places, (rows, len(index)))
        self.index, self.bag = index.int(), bag
        self.csr = pattern.offsets, pattern.columns, torch.ones(len(index), device=index.device)

    def __call__(self, table: Tensor) -> Tensor:
        return Take.apply(self, table)

    def take(self, table: Tensor) -> Tensor:
        return table.index_select(0, self.index)

    def sum(self, rows: Tensor) -> Tensor:
        return _product(*self.csr, rows.flatten(1), self.bag).view(-1, *rows.shape[1:])


class Take(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, lookup: Lookup, table: Tensor) -> Tensor:
        ctx.lookup = lookup
        return lookup.take(table)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, ctx.lookup.sum(grad.contiguous())
