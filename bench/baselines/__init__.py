"""What the library is measured against: the same mathematics in plain PyTorch and SciPy.

An operator is built from a graph, and then called like `relation_spmm`. Whatever depends only on
the graph's structure is done while building, and is not timed.
"""

from bench.baselines.edges import Edges
from bench.baselines.gather import GatherScatter, GatherTable
from bench.baselines.meta_paths import DenseMetaPaths, SparseMetaPaths
from bench.baselines.table import BagTable, SparseTable

OPERATORS = {
    "csr": SparseTable,
    "bag": BagTable,
    "gather": GatherScatter,
    "table": GatherTable,
    "spgemm": SparseMetaPaths,
    "dense": DenseMetaPaths,
}

__all__ = ["OPERATORS", "Edges"]
