"""Registration with `torch.library`, through which `torch.compile` sees the operators."""

from collections.abc import Callable
from typing import Any

import torch

from trustgtn_fast.ops import backends
from trustgtn_fast.ops.torch_internals import in_dispatch_mode, in_function_transform

# `torch.library.custom_op` costs more per call than the kernels take on a small graph.
LIBRARY = torch.library.Library("trustgtn_fast", "DEF")


def define(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Callable[..., Any]:
    """Registers an operator with the function that runs it and one that only gives its shapes."""
    name = LIBRARY.define(schema)
    LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"{LIBRARY.ns}::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.trustgtn_fast, name).default


def is_traced(x: torch.Tensor) -> bool:
    """Whether a compiler, transform, dispatch mode or subclass must see what is done to x."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined]
        return True
    plain = type(x) in (torch.Tensor, torch.nn.Parameter)
    return not plain or in_dispatch_mode() or in_function_transform()


def runs_reference(backend: str, x: torch.Tensor) -> bool:
    """Whether an operator's definition runs on x. `torch.func` cannot transform the kernels."""
    if backends.is_reference(backend, x.device, x.dtype):
        return True
    if not in_function_transform():
        return False
    if backend != "auto":
        raise RuntimeError(
            f"the {backend} backend cannot run under torch.func (grad, vmap, jvp); "
            'use backend="reference", as "auto" does there'
        )
    return True


def refuse_second_derivative(name: str) -> None:
    """Called in a fused backward. `once_differentiable` would let some come out as zero."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            f"the fused {name} has no second derivative (create_graph=True); "
            "use backend='reference'"
        )
