"""Ratings as a network's input. All that a prediction may see is decided in this package."""

from trustgtn_fast.graph.evidence import Evidence, Sizes, View
from trustgtn_fast.graph.history import History, TimeScale
from trustgtn_fast.graph.rating_graph import RatingGraph
from trustgtn_fast.graph.relations import Relations

__all__ = ["Evidence", "History", "RatingGraph", "Relations", "Sizes", "TimeScale", "View"]
