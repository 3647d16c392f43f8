"""Errors where PyTorch Geometric's tools would take a plain layer for something else.

Those tools know a graph layer by its base class, `MessagePassing`. `to_hetero` treats any other
module as a function of the edges, and an `Explainer` gives it no edge mask. Neither complains.
A plain layer cannot have that base class, since PyTorch Geometric is optional and slow to import.
"""

import sys
from functools import cache
from typing import Any, ClassVar, Self

from torch import fx, nn

ADVICE = "use trustgtn_fast.pyg.TrustGTNConv, which has the same arguments and state_dict"


class Guarded(nn.Module):
    """A graph layer that refuses `to_hetero` and edge masks."""

    guarded: ClassVar[bool] = True

    def __init__(self) -> None:
        super().__init__()
        self._add_mask_guard()

    def train(self, mode: bool = True) -> Self:
        # PyTorch Geometric may have been imported since. Its `Explainer` calls `eval` first.
        self._add_mask_guard()
        return super().train(mode)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # `to_hetero` traces the calls of a model's layers, and never enters their `forward`.
        if self.guarded and any(map(_is_traced_by_geometric, [*args, *kwargs.values()])):
            raise TypeError(f"to_hetero does not see this layer as a graph layer; {ADVICE}")
        return super().__call__(*args, **kwargs)

    def _add_mask_guard(self) -> None:
        is_missing = self.guarded and getattr(self, "mask_guard", None) is None
        if is_missing and (guard := new_mask_guard()) is not None:
            self.mask_guard = guard


def _is_traced_by_geometric(value: Any) -> bool:
    return isinstance(value, fx.Proxy) and value.tracer.__module__.startswith("torch_geometric")


def new_mask_guard() -> nn.Module | None:
    """An empty module that raises when it is given an edge mask, if anything could give it one."""
    if sys.modules.get("torch_geometric") is None:
        return None
    return _mask_guard_class()()


@cache
def _mask_guard_class() -> type[nn.Module]:
    from torch_geometric.nn import MessagePassing

    class MaskGuard(MessagePassing):  # type: ignore[misc]
        def __init__(self) -> None:
            nn.Module.__init__(self)  # that of MessagePassing would generate and compile code
            self.flow = "source_to_target"

        @property
        def explain(self) -> None:
            return None

        @explain.setter
        def explain(self, explain: bool | None) -> None:
            if explain:
                raise TypeError(f"this layer would ignore an edge mask; {ADVICE}")

        def reset_parameters(self) -> None:
            """It has none."""

        def __reduce__(self) -> tuple[Any, ...]:
            """A pickled layer must also load where PyTorch Geometric is absent."""
            return new_mask_guard, ()

    return MaskGuard
