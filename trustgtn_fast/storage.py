"""The saved format, which docs/saved-format.md describes. Nothing in it is a pickle."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import torch
from torch import Tensor

from trustgtn_fast import __version__
from trustgtn_fast.config import Config
from trustgtn_fast.data import Levels, Ratings, Users
from trustgtn_fast.errors import InputError
from trustgtn_fast.nn import TrustGTN

FORMAT, VERSION = "trustgtn_fast model", 1
MANIFEST = "manifest.json"
FILES = SETTINGS, WEIGHTS, USERS, RATINGS = (
    "settings.json",
    "weights.safetensors",
    "users.parquet",
    "ratings.parquet",
)


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def write(folder: Path, network: TrustGTN, ratings: Ratings, features: Tensor | None) -> None:
    write_json(
        folder / SETTINGS, {"config": asdict(network.config), "levels": asdict(ratings.levels)}
    )
    tensors = network.state_dict() | ({} if features is None else {"features": features})
    weights = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(weights))
    tables = {
        USERS: {"id": ratings.users.ids, "side": ratings.users.side},
        RATINGS: {name: getattr(ratings, name) for name in ("source", "target", "level", "time")},
    }
    for name, columns in tables.items():
        present = {key: column for key, column in columns.items() if column is not None}
        pq.write_table(pa.table(present), folder / name)
    digests = {name: _digest(folder / name) for name in FILES}
    manifest = {"format": FORMAT, "version": VERSION, "written_by": __version__, "sha256": digests}
    write_json(folder / MANIFEST, manifest)


def read(folder: Path, backend: str) -> tuple[TrustGTN, Ratings, Tensor | None]:
    manifest = _manifest(folder)
    if manifest is None:
        problem = f"its {MANIFEST} is missing or damaged" if folder.is_dir() else "no such folder"
        raise InputError(f"{folder} is not a saved model ({problem}); `train --out` writes one")
    if (version := manifest.get("version")) != VERSION:
        raise InputError(
            f"{folder} has format version {version}, but this release reads only up to "
            f"{VERSION}; upgrade trustgtn_fast"
        )
    try:
        for name in FILES:
            if _digest(folder / name) != manifest["sha256"][name]:
                raise ValueError(f"{name} does not match its checksum")
        return _read(folder, backend)
    except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        problem = " ".join(str(error).split())
        raise InputError(f"{folder} is damaged: {problem}; restore it or train again") from None


def _read(folder: Path, backend: str) -> tuple[TrustGTN, Ratings, Tensor | None]:
    settings = json.loads((folder / SETTINGS).read_bytes())
    people, rows = (pq.ParquetFile(folder / name).read() for name in (USERS, RATINGS))
    side = people["side"].to_numpy() if "side" in people.column_names else None
    users, levels = Users(people["id"].combine_chunks(), side), Levels(**settings["levels"])
    columns = {name: rows[name].to_numpy() for name in rows.column_names}
    weights = safetensors.torch.load((folder / WEIGHTS).read_bytes())
    features = weights.pop("features", None)
    given = 0 if features is None else features.shape[1]
    with torch.random.fork_rng([]):  # the initial weights are thrown away
        network = TrustGTN(Config(**settings["config"]), len(users), len(levels), given, backend)
    network.load_state_dict(weights)
    return network, Ratings(**columns, users=users, levels=levels), features


def _manifest(folder: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    return manifest if isinstance(manifest, dict) and manifest.get("format") == FORMAT else None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_destination(folder: Path) -> None:
    """Refuses a place where `replacing` would fail or destroy something."""
    path = folder.resolve()
    if path.exists() and not (path.is_dir() and (_manifest(path) or not any(path.iterdir()))):
        raise InputError(f"{folder} exists and is not a saved model; choose a new or empty folder")
    if path.is_mount() or Path.cwd().is_relative_to(path):
        raise InputError(f"{folder} is in use and cannot be replaced; choose a folder inside it")
    parent = next(parent for parent in path.parents if parent.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise InputError(f"{folder} cannot be written, as {parent} is not a writable folder")


@contextmanager
def replacing(folder: Path, outdated: Collection[str] = ()) -> Iterator[Path]:
    """Gives an empty draft, which takes the place of `folder` only once it is complete.

    What the folder held is carried over, unless the draft has that name or it is `outdated`.
    """
    check_destination(folder)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent))
    draft, old = scratch / "new", scratch / "old"
    try:
        draft.mkdir()
        yield draft
        written = list(draft.iterdir())
        for path in written:
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        if folder.exists():
            check_destination(folder)
            replaced = {*outdated, *(path.name for path in written)}
            shutil.copytree(
                folder,
                draft,
                symlinks=True,
                ignore=lambda at, _: replaced if Path(at) == folder else (),
                dirs_exist_ok=True,
            )
            folder.rename(old)
        draft.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        shutil.rmtree(scratch)
