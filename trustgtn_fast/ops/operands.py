"""The tensors of `relation_spmm` by name, as they travel from its caller to the kernels."""

from typing import NamedTuple

from torch import Tensor


class Operands(NamedTuple):
    """The operator's schema and its autograd follow these fields. Gradients come in the same form.

    A fused backend gets them checked and contiguous: no size is 0, D is even, and all but x are
    float32.
    """

    x: Tensor
    relation_weight: Tensor
    gate_weight: Tensor | None = None
    source_score: Tensor | None = None
    target_score: Tensor | None = None
    phase: Tensor | None = None
    rotation: Tensor | None = None  # [R, C, D]: the cosines, then the sines, of `phase`
