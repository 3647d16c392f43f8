"""What each file of a saved model holds, in this version and the earlier ones."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from torch import Tensor

from trustgtn_fast import __version__
from trustgtn_fast.config import Config
from trustgtn_fast.data import MAX_RATINGS, MAX_USERS, Clock, Layout, Levels, Ratings, Users
from trustgtn_fast.errors import InputError, UnknownNetworkError
from trustgtn_fast.graph import TimeScale
from trustgtn_fast.models import Network, Task, build_network, network_sizes
from trustgtn_fast.storage.folder import commit, drafting, opened, read_manifest
from trustgtn_fast.torch_state import RandomStream, shapes_only

VERSION = 2
FILES = SETTINGS, WEIGHTS, USERS, RATINGS = (
    "settings.json",
    "weights.safetensors",
    "users.parquet",
    "ratings.parquet",
)
VERSION_1_REPORTS = (  # its manifest does not list them
    "metrics.json",
    "split.csv",
    "test_predictions.csv",
    "meta_paths.csv",
    "learning_curve.png",
    "confusion_matrix.png",
    "calibration.png",
)


class Saved(NamedTuple):
    network: Network
    ratings: Ratings
    features: Tensor | None


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def save(folder: Path, saved: Saved, add_reports: Callable[[Path], None] | None = None) -> None:
    """`add_reports` writes further files into the folder that it is given.

    The reports of an earlier save are removed, unless there are no new ones and they describe
    these very weights.
    """
    with drafting(folder) as draft:
        _write(draft, saved)
        digests = {}
        for name in FILES:
            with (draft / name).open("rb") as file:
                digests[name] = _digest(file)
        if add_reports:
            add_reports(draft)
        reports = {path.name for path in draft.iterdir()} - set(FILES)

        old = read_manifest(folder)
        old_reports = set(old.get("reports", VERSION_1_REPORTS) if old else ())
        if old and not add_reports and old.get("sha256", {}).get(WEIGHTS) == digests[WEIGHTS]:
            reports = old_reports
        manifest = {
            "version": VERSION,
            "written_by": __version__,
            "sha256": digests,
            "reports": sorted(reports),
        }
        commit(draft, manifest, outdated=old_reports - reports, private=RATINGS)


def load(folder: Path, backend: str) -> Saved:
    with opened(folder, FILES) as (manifest, files):
        if (version := manifest.get("version")) not in range(1, VERSION + 1):
            raise InputError(
                f"{folder} has format version {version}, but this release reads only up to "
                f"{VERSION}; upgrade trustgtn_fast"
            )
        try:
            for name in FILES:
                if name not in files:
                    raise ValueError(f"{name} is missing")
                if _digest(files[name]) != manifest["sha256"][name]:
                    raise ValueError(f"{name} does not match its checksum")
                files[name].seek(0)
            return _read(files, manifest["version"], backend)
        except UnknownNetworkError:
            raise
        except (
            OSError,
            LookupError,
            TypeError,
            ValueError,
            RuntimeError,
            SafetensorError,
        ) as error:
            problem = " ".join(str(error).split())
            raise InputError(f"{folder} is damaged: {problem}; restore it or train again") from None


def _write(folder: Path, saved: Saved) -> None:
    network, ratings, features = saved
    settings = {
        "config": asdict(network.config),
        "levels": asdict(ratings.levels),
        "undirected": ratings.undirected,
        "layout": ratings.layout and asdict(ratings.layout),
        "clock": asdict(ratings.clock),
        "time_scale": network.time_scale and network.time_scale._asdict(),
    }
    write_json(folder / SETTINGS, settings)
    tensors = network.state_dict() | ({} if features is None else {"features": features})
    weights = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(weights))
    tables = {
        USERS: {"id": ratings.users.ids, "side": ratings.users.side},
        RATINGS: {name: getattr(ratings, name) for name in ("source", "target", "level", "time")},
    }
    for name, columns in tables.items():
        present = {key: column for key, column in columns.items() if column is not None}
        with (folder / name).open("wb") as file:
            pq.write_table(pa.table(present), file)


def _read(files: dict[str, BinaryIO], version: int, backend: str) -> Saved:
    settings = json.load(files[SETTINGS])
    people = _table(files[USERS], USERS, MAX_USERS)
    rows = _table(files[RATINGS], RATINGS, MAX_RATINGS)
    time = rows["time"].to_numpy() if "time" in rows.column_names else None
    if time is not None and not np.isfinite(time).all():
        raise ValueError(f"{RATINGS} has a time that is not finite")
    if version == 1:
        clock = Clock() if time is None else Clock.of(time)
        settings |= {
            "undirected": False,
            "layout": None,
            "clock": asdict(clock),
            "time_scale": None,
        }

    side = people["side"].to_numpy() if "side" in people.column_names else None
    users, levels = Users(people["id"].combine_chunks(), side), Levels(**settings["levels"])
    ratings = Ratings(
        source=_indices(rows, "source", len(users)),
        target=_indices(rows, "target", len(users)),
        level=_indices(rows, "level", len(levels)),
        users=users,
        levels=levels,
        time=time,
        undirected=settings["undirected"],
        layout=settings["layout"] and Layout(**settings["layout"]),
        clock=Clock(**settings["clock"]),
    )
    weights = safetensors.torch.load(files[WEIGHTS].read())
    features = weights.pop("features", None)
    network = _network(Config(**settings["config"]), ratings, features, weights, backend)
    if network.task is Task.FORECAST:
        network.time_scale = TimeScale(**settings["time_scale"])
    return Saved(network, ratings, features)


def _network(
    config: Config,
    ratings: Ratings,
    features: Tensor | None,
    weights: dict[str, Tensor],
    backend: str,
) -> Network:
    sizes = network_sizes(config, len(ratings.users), len(ratings.levels), features)
    with shapes_only():  # so that settings which the weights do not bear out cost no memory
        expected = build_network(config, sizes, backend).state_dict()
    for name, tensor in expected.items():
        if name not in weights or weights[name].shape != tensor.shape:
            raise ValueError(f"{SETTINGS} asks for {name} of shape {list(tensor.shape)}")
    with RandomStream(0, torch.device("cpu")).drawing():  # the initial weights are thrown away
        network = build_network(config, sizes, backend)
    network.load_state_dict(weights)
    return network


def _table(file: BinaryIO, name: str, limit: int) -> pa.Table:
    parquet = pq.ParquetFile(file)
    if not 0 < parquet.metadata.num_rows <= limit:
        raise ValueError(f"{name} has {parquet.metadata.num_rows:,} rows")
    return parquet.read()


def _indices(rows: pa.Table, column: str, size: int) -> NDArray[np.int64]:
    values = rows[column].to_numpy()
    if values.dtype != np.int64 or values.min() < 0 or values.max() >= size:
        raise ValueError(f"{RATINGS} has a {column} that is no index below {size:,}")
    return values


def _digest(file: Any) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()
