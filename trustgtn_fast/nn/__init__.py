"""Layers that any model can use. They know nothing of trust."""

from trustgtn_fast.nn.layer import TrustGTNConv

__all__ = ["TrustGTNConv"]
