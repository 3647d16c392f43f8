"""Other libraries' containers as plain columns. None of those libraries is imported."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trustgtn_fast.data.cells import Indices, as_column, cell_text, listed, shown
from trustgtn_fast.data.columns import ColumnsOption, find_columns
from trustgtn_fast.data.ids import as_text
from trustgtn_fast.data.levels import Levels, LevelsOption
from trustgtn_fast.data.names import role_of
from trustgtn_fast.data.users import Users
from trustgtn_fast.errors import InputError


class Edges(NamedTuple):
    """Ratings whose users are indexed, and whose levels and times are still raw."""

    users: Users
    source: Indices
    target: Indices
    level: Any
    time: Any = None
    undirected: bool = False  # whether the source says so


def frame_columns(frame: Any, columns: ColumnsOption) -> list[Any]:
    names = [str(name) for name in frame.columns]
    header = None if names == [str(i) for i in range(len(names))] else names
    samples = [as_column(frame.iloc[:100, i]) for i in range(len(names))]
    found = find_columns(header, samples, columns)
    return [frame.iloc[:, i] for i in found if i is not None]


def name_matrices(matrices: Sequence[Any], levels: LevelsOption) -> dict[Any, Any]:
    if hasattr(matrices, "tocoo"):
        raise InputError("expected a list with one matrix per level, found a single matrix")
    names = levels.names if isinstance(levels, Levels) else levels or range(len(matrices))
    if len(names) != len(matrices):
        raise InputError(f"there are {len(matrices)} matrices for {len(names)} levels")
    return dict(zip(names, matrices, strict=True))


def sparse_edges(matrices: Mapping[Any, Any], separate_ids: bool) -> Edges:
    shapes = {matrix.shape for matrix in matrices.values()}
    if len(shapes) != 1:
        raise InputError(f"the matrices must have one shape, found {sorted(shapes)}")
    rows, columns = shapes.pop()
    if rows != columns and not separate_ids:
        raise InputError(f"the matrices are {rows} x {columns}, not square; set separate_ids=True")
    entries = [matrix.nonzero() for matrix in matrices.values()]
    source, target = np.concatenate(entries, axis=1, dtype=np.int64)
    counts = [len(row) for row, _ in entries]
    level = as_text(list(matrices)).take(np.repeat(np.arange(len(counts)), counts))
    users = Users.numbered(rows)
    if separate_ids:
        users, target = Users.separate(users.ids, Users.numbered(columns).ids), target + rows
    return Edges(users, source, target, level)


def networkx_edges(graph: Any, level: str | None, time: str | None) -> Edges:
    ids = as_text([cell_text(node) for node in graph])
    if len(ids.unique()) < len(ids):
        raise InputError("two nodes have the same id as text, as 7 and '7' do; relabel one")
    index = {node: i for i, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    names = sorted({str(name) for *_, attributes in edges for name in attributes})
    level, time = _attributes(names, level, time)
    return Edges(
        Users(ids),
        np.array([index[u] for u, _, _ in edges], np.int64),
        np.array([index[v] for _, v, _ in edges], np.int64),
        [attributes.get(level) for *_, attributes in edges],
        None if time is None else [attributes.get(time) for *_, attributes in edges],
        undirected=not graph.is_directed(),
    )


def pyg_edges(data: Any, level: str | None, time: str | None) -> Edges:
    if getattr(data, "edge_index", None) is None:
        raise InputError("expected a Data with an edge_index; for HeteroData use to_homogeneous()")
    edge_index = np.array(data.edge_index.cpu().numpy(), np.int64)
    if edge_index.size and not 0 <= edge_index.min() <= edge_index.max() < data.num_nodes:
        raise InputError(f"edge_index must lie in [0, {data.num_nodes}), the range of the nodes")
    count = edge_index.shape[1]
    per_edge = {
        name: value.reshape(count)
        for name, value in data.to_dict().items()
        if getattr(value, "shape", None) in ((count,), (count, 1))
    }
    level, time = _attributes(list(per_edge), level, time)
    users = Users.numbered(data.num_nodes)
    return Edges(users, edge_index[0], edge_index[1], per_edge[level], per_edge.get(time))


def _attributes(names: list[str], level: str | None, time: str | None) -> tuple[str, str | None]:
    """The edge attributes that hold the level and the time."""
    for name in (level, time):
        if name is not None and name not in names:
            raise InputError(f"{shown(name)} is not among the edges' attributes: {listed(names)}")
    levels = [level] if level else [name for name in names if role_of(name) == "level"]
    times = [time] if time else [name for name in names if role_of(name) == "time"]
    if len(levels) != 1 or len(times) > 1:
        raise InputError(
            f"the edges' attributes with one value each are [{listed(names)}]; "
            "say which to use with level= and time="
        )
    return levels[0], next(iter(times), None)
