"""The CPU's counterpart of a CUDA graph: kernels that ran once, to run again on the same buffers.

Between two kernels Python runs on one core and on cold caches, which is a sixth of a training step
on a small graph. A tape skips it. It keeps every tensor alive, so it suits small work only.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

aten = torch.ops.aten
_ALLOCATIONS = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.resize_}
_UNREPEATABLE = {Tag.data_dependent_output, Tag.dynamic_output_shape, Tag.inplace_view}


class Tape(TorchDispatchMode):
    """Records PyTorch's operations and our launches while it is entered.

    As for a CUDA graph, what the code does must not depend on its tensors' values.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Callable[[], object]] = []
        self.playable = True  # until an operation shows that it does

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = partial(op, *args, **kwargs or {})
        out = call()
        if op.overloadpacket in _ALLOCATIONS:
            return out
        if _UNREPEATABLE.intersection(op.tags) or op is aten.lift_fresh.default:
            self.playable = False
        # Judged by the memory, since a schema calls `contiguous` a view even where it copies.
        elif _memory(_tensors(out)) - _memory(_tensors(args)):
            self.calls.append(partial(_refill, _tensors(out), call))
        elif op._schema.is_mutable:
            self.calls.append(call)
        return out

    def play(self) -> None:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for call in self.calls:
                call()


def recording() -> Tape | None:
    mode = _get_current_dispatch_mode()
    return mode if isinstance(mode, Tape) else None


def _tensors(values: Any) -> list[Tensor]:
    values = values if isinstance(values, tuple | list) else [values]
    return [value for value in values if isinstance(value, Tensor)]


def _memory(tensors: list[Tensor]) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors}


def _refill(results: list[Tensor], call: Callable[[], Any]) -> None:
    """Later calls read the tensors that this one first returned."""
    for old, new in zip(results, _tensors(call()), strict=True):
        old.copy_(new)
