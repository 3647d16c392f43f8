"""What both layers take from PyTorch Geometric's conventions: its edges, and its edge masks."""

from typing import NoReturn

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from trustgtn_fast.ops.checks import INDEX_DTYPES, check_tensor
from trustgtn_fast.ops.graph import check_edges


class FusedMessagePassing(MessagePassing):  # type: ignore[misc]
    """A layer whose messages exist only inside `relation_spmm`."""

    num_relations: int

    def _typed_edges(self, edge_index: Tensor, edge_type: Tensor | None) -> tuple[Tensor, Tensor]:
        """Plain tensors. One relation needs no `edge_type`, as in each copy `to_hetero` makes."""
        if isinstance(edge_index, EdgeIndex):
            edge_index = edge_index.as_tensor()
        if edge_type is None:
            check_tensor("edge_index", edge_index, (2, "E"), INDEX_DTYPES)
            if self.num_relations != 1:
                raise ValueError(
                    f"edge_type is missing, and the layer has {self.num_relations} relations; "
                    "under to_hetero, which makes a layer per edge type, use num_relations=1"
                )
            edge_type = torch.zeros_like(edge_index[0])
        check_edges(edge_index, edge_type)
        return edge_index, edge_type

    def _explainer_mask(self, edges: int) -> Tensor | None:
        """[E], what an `Explainer` multiplies each message by, while one is at work."""
        if not self.explain:
            return None
        if "explain_message" in vars(self):
            raise NotImplementedError(
                "this explainer rewrites each message, and the fused layers store none; "
                "use one that sets an edge mask, such as GNNExplainer"
            )
        mask = self._edge_mask
        if mask is None or mask.shape != (edges,):
            found = "no edge mask" if mask is None else f"an edge mask of shape {list(mask.shape)}"
            raise ValueError(f"the layer is being explained with {found}, but has {edges} edges")
        return mask.sigmoid() if self._apply_sigmoid else mask

    def __prepare_scriptable__(self) -> NoReturn:
        raise NotImplementedError(
            "torch.jit.script cannot compile the fused layers; use torch.compile"
        )
