"""Every private name of PyTorch that the package uses, for questions with no public answer.

A new release of PyTorch may move them. The tests then fail here, and nowhere else.
"""

import torch
from torch import nn
from torch.nn.modules import module as modules


def in_dispatch_mode() -> bool:
    """Whether a `TorchDispatchMode`, such as a tracer or a FLOP counter, watches each operator."""
    return torch._C._len_torch_dispatch_stack() > 0


def in_function_transform() -> bool:
    """Whether the caller runs under `torch.func.grad`, `vmap` or their like."""
    return torch._C._are_functorch_transforms_active()


def has_hooks(module: nn.Module) -> bool:
    """Whether calling the module would run a hook, its own or a global one."""
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or modules._global_forward_pre_hooks
        or modules._global_forward_hooks
        or modules._global_backward_pre_hooks
        or modules._global_backward_hooks
    )


def current_stream(device_index: int) -> int:
    """The stream's handle. `torch.cuda.current_stream` builds an object, at every launch."""
    return torch._C._cuda_getCurrentRawStream(device_index)
