"""States and chains as of a moment: the index, its kernels' launches, and their definition."""

from trustgtn_fast.ops.timeline.index import Recent, Timeline
from trustgtn_fast.ops.timeline.layout import TimedEdges

__all__ = ["Recent", "TimedEdges", "Timeline"]
