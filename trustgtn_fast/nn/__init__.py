"""The layer, and the trust network built from it."""

from trustgtn_fast.nn.layer import TrustGTNConv
from trustgtn_fast.nn.network import TrustGTN
from trustgtn_fast.nn.trust_graph import TrustGraph, View

__all__ = ["TrustGTN", "TrustGTNConv", "TrustGraph", "View"]
