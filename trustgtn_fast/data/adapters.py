"""Other libraries' containers as plain columns. None of those libraries is imported."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trustgtn_fast.data.cells import Indices, as_column, cell_text, listed, shown
from trustgtn_fast.data.columns import ColumnsOption, find_columns
from trustgtn_fast.data.ids import as_text
from trustgtn_fast.data.levels import Levels, LevelsOption
from trustgtn_fast.data.limits import check_size
from trustgtn_fast.data.names import given_names, hint_of, role_of
from trustgtn_fast.data.times import holds_dates
from trustgtn_fast.data.users import Users
from trustgtn_fast.errors import InputError

log = logging.getLogger(__name__)


class Edges(NamedTuple):
    """Ratings whose users are indexed, and whose levels and times are still raw."""

    users: Users
    source: Indices
    target: Indices
    level: Any
    time: Any = None
    undirected: bool = False  # whether the source says so


def frame_columns(frame: Any, columns: ColumnsOption) -> list[Any]:
    samples = [as_column(frame.iloc[:100, i]) for i in range(frame.shape[1])]
    roles = find_columns(given_names(frame.columns), samples, columns)
    return [frame.iloc[:, i] for i in roles if i is not None]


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
    stored = sum(getattr(matrix, "nnz", 0) for matrix in matrices.values())
    check_size(stored, rows + columns if separate_ids else rows)
    entries = [matrix.nonzero() for matrix in matrices.values()]
    source, target = np.concatenate(entries, axis=1, dtype=np.int64)
    counts = [len(row) for row, _ in entries]
    level = as_text(list(matrices)).take(np.repeat(np.arange(len(counts)), counts))
    users = Users.numbered(rows)
    if separate_ids:
        users, target = Users.separate(users.ids, Users.numbered(columns).ids), target + rows
    return Edges(users, source, target, level)


def networkx_edges(graph: Any, level: str | None, time: str | None) -> Edges:
    check_size(graph.number_of_edges(), len(graph))
    ids = as_text([cell_text(node) for node in graph])
    if len(ids.unique()) < len(ids):
        raise InputError("two nodes have the same id as text, as 7 and '7' do; relabel one")
    index = {node: i for i, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    attributes = edge_attributes(edges)
    level = _level_attribute(attributes, level)
    return Edges(
        Users(ids),
        source=np.array([index[u] for u, _, _ in edges], np.int64),
        target=np.array([index[v] for _, v, _ in edges], np.int64),
        level=attributes[level],
        time=_time_values(attributes, time, level),
        undirected=not graph.is_directed(),
    )


def edge_attributes(edges: Sequence[tuple[Any, Any, Mapping[Any, Any]]]) -> dict[str, list[Any]]:
    """The attributes of NetworkX's edges as columns."""
    names = dict.fromkeys(name for _, _, attributes in edges for name in attributes)
    return {str(name): [attributes.get(name) for _, _, attributes in edges] for name in names}


def pyg_edges(data: Any, level: str | None, time: str | None) -> Edges:
    if getattr(data, "edge_index", None) is None:
        raise InputError("expected a Data with an edge_index; for HeteroData use to_homogeneous()")
    check_size(users=data.num_nodes)
    stored = data.to_dict()
    per_edge, index_of = {}, {}
    for name, value in stored.items():
        # Link splits put `edge_label` and its like on pairs of their own, not on `edge_index`.
        own_index = re.sub(r"(edge_label).*", r"\1_index", name)
        index_of[name] = own_index if "edge_label" in name and own_index in stored else "edge_index"
        count = stored[index_of[name]].shape[1]
        if getattr(value, "shape", None) not in ((count,), (count, 1)):
            continue
        if count != data.num_nodes or "edge" in name or name in (level, time):
            per_edge[name] = value.reshape(count)
        elif role_of(name) == "time":
            log.warning(f"{name!r} may be the nodes' and is left out; if not, give time={name!r}")

    level = _level_attribute(per_edge, level)
    index_name = index_of[level]
    index = np.array(stored[index_name].cpu().numpy(), np.int64)
    if index.size and not 0 <= index.min() <= index.max() < data.num_nodes:
        raise InputError(f"{index_name} must lie in [0, {data.num_nodes}), the range of the nodes")
    beside_level = {name: per_edge[name] for name in per_edge if index_of[name] == index_name}
    times = _time_values(beside_level, time, level)
    return Edges(Users.numbered(data.num_nodes), index[0], index[1], per_edge[level], times)


def _level_attribute(attributes: Mapping[str, Any], given: str | None) -> str:
    usual = [name for name in attributes if role_of(name) == "level"]
    return _chosen(attributes, usual if given is None else [given], "level")


def _time_values(attributes: Mapping[str, Any], given: str | None, level: str) -> Any:
    """The attribute that was given, or is named like a time, or holds dates, if there is one."""
    if given is not None:
        return attributes[_chosen(attributes, [given], "time")]
    others = [name for name in attributes if name != level]
    found = [name for name in others if role_of(name) == "time"] or [
        name
        for name in others
        if hint_of(name) == "time" or holds_dates(as_column(attributes[name][:100]))
    ]
    return attributes[_chosen(attributes, found, "time")] if found else None


def _chosen(attributes: Mapping[str, Any], candidates: list[str], role: str) -> str:
    if len(candidates) != 1:
        raise InputError(
            f"the edges' attributes with one value each are [{listed(attributes)}]; "
            f"say which is the {role} with {role}="
        )
    if (name := candidates[0]) not in attributes:
        raise InputError(f"{shown(name)} is not among the edges' attributes: {listed(attributes)}")
    return name
