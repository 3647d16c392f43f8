"""The public data sets that go by name."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from trustgtn_fast.data.io.features import read_features
from trustgtn_fast.data.io.readers import ReadOptions, read_ratings
from trustgtn_fast.data.ratings import Ratings
from trustgtn_fast.data.users import Users
from trustgtn_fast.errors import InputError

_SNAP = "https://snap.stanford.edu/data/"
_GUARDIAN = (
    "https://raw.githubusercontent.com/wanyu-lin/INFOCOM2020-Guardian/"
    "8818fc893c46ba48b977ee926d690295ba221d6a/data/Main_Graph/"
)
_TRUSTGNN = (
    "https://raw.githubusercontent.com/jindi-tju/TrustGNN/"
    "e395c952743dd77a3371b96533536968fc135f90/dataset/"
)


@dataclass(frozen=True)
class Dataset:
    site: str
    file: str
    sha256: str | None = None
    level_counts: tuple[int, ...] | None = None  # low to high; the check where no hash is known
    bins: tuple[float, ...] | None = None
    by_row: bool = False  # the published split parts the ratings of a pair

    def fetch(self) -> Path:
        return _local(self.file) or _download(self.site, self.file, self.sha256)

    def options(self, given: ReadOptions) -> ReadOptions:
        """The published task, unless the caller sets other levels."""
        if given.get("bins") is None and given.get("levels") is None:
            return {**given, "bins": self.bins}
        return given


DATASETS = {
    "advogato": Dataset(
        _GUARDIAN,
        "advogato-rating_4_label.txt",
        "2ee8ef4757cbd5bed9673953a3000270a5337c72667733ae91a59881e9f2d1e1",
        by_row=True,
    ),
    "pgp": Dataset(
        _GUARDIAN,
        "pgp-rating_4_label.txt",
        level_counts=(198_208, 715, 22_178, 95_980),
        by_row=True,
    ),
    "bitcoin-otc": Dataset(
        _SNAP,
        "soc-sign-bitcoinotc.csv.gz",
        "6424ac981dad3a019f697fc1b9fcd85c19d8d9f039797758e9ffb6fea100c373",
        bins=(0,),
    ),
    "bitcoin-alpha": Dataset(
        _SNAP,
        "soc-sign-bitcoinalpha.csv.gz",
        "3a178611b9c2f39c9a0dc75936f28557317f1733319b49da4838232b3757cd76",
        bins=(0,),
    ),
    "epinions": Dataset(
        _SNAP,
        "soc-sign-epinions.txt.gz",
        "214513a32f1375695ceab7d7581e463ebe44daa573492de699b0c5d1cf3dde60",
    ),
}


def load_dataset(name: str, **options: Unpack[ReadOptions]) -> Ratings:
    """A named data set: from the folder `TRUSTGTN_DATA`, the cache or a checked download."""
    if name not in DATASETS:
        raise InputError(f"there is no data set {name!r}; the names are {', '.join(DATASETS)}")
    dataset = DATASETS[name]
    path = dataset.fetch()
    ratings = read_ratings(path, **dataset.options(options))
    counts = tuple(np.bincount(ratings.level).tolist())
    if dataset.level_counts not in (None, counts):
        raise InputError(
            f"{path}: the levels' counts are {counts}, not {dataset.level_counts}; "
            f"replace the file with {dataset.site}{dataset.file}"
        )
    return ratings


def load_node2vec(users: Users) -> NDArray[np.float32]:
    """TrustGNN's node2vec vectors for the users of `advogato`, as [users, 128]."""
    file = "advogato_node_vec.txt"
    path = _local(f"{file}.gz") or _local(file)
    return read_features(
        path or _download(_TRUSTGNN, "advogato.zip", None, f"advogato/{file}"), users
    )


def _local(file: str) -> Path | None:
    folder = os.environ.get("TRUSTGTN_DATA")
    return path if folder and (path := Path(folder, file).expanduser()).is_file() else None


def _download(site: str, file: str, sha256: str | None, member: str | None = None) -> Path:
    """The cached file, or a `member` of it if it is an archive, downloaded first if need be."""
    import pooch  # slow to import

    cache = Path(pooch.os_cache("trustgtn-fast"))
    unzip = pooch.Unzip([member]) if member else None
    try:
        found = pooch.retrieve(site + file, sha256, fname=file, path=cache, processor=unzip)
    except (OSError, ValueError, BadZipFile) as error:
        reason = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
        raise InputError(
            f"could not download {site}{file} ({reason}); fetch it yourself and put it in {cache}"
            + ("" if member else ", or in the folder that TRUSTGTN_DATA names")
        ) from error
    return Path(found[0] if member else found)
