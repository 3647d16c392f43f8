"""The operators' tensors by name, as they travel from the caller to the kernels."""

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
    relation_vector: Tensor | None = None
    edge_factor: Tensor | None = None
    rotation: Tensor | None = None  # [R, C, D]: the cosines, then the sines, of `phase`

    @property
    def row_shape(self) -> tuple[int, int]:
        """C and D, of a row of the output."""
        return self.relation_weight.shape[1], self.x.shape[2]

    @property
    def shares_x(self) -> bool:
        return self.x.shape[1] != self.relation_weight.shape[1]


class TargetRows(NamedTuple):
    """What `edge_softmax` needs of the plan's side by target."""

    chunks: Tensor
    hubs: Tensor
    order: Tensor
    scale: Tensor | None
    targets: int
