"""The reports that list ratings. They must forget whatever the model does."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from trustgtn_fast.data import TRUSTEE, TRUSTER, Ratings, Users, write_csv
from trustgtn_fast.data.io.writer import unguarded
from trustgtn_fast.errors import InputError

SPLIT, TEST_PREDICTIONS = "split.csv", "test_predictions.csv"
LEVEL_COLUMNS = {SPLIT: "level", TEST_PREDICTIONS: "true_level"}
_BLOCK_BYTES = 2**26


def copy_known_rows(report: Path, copy: Path, ratings: Ratings) -> None:
    """Copies the rows whose pair has been given their level in `ratings`."""
    try:
        with copy.open("wb") as file:
            write_csv(_known_rows(report, ratings), file)
    except (pa.ArrowException, KeyError, UnicodeError):
        raise InputError(
            f"{report} is not as `train` wrote it, so removed ratings cannot be taken out of it; "
            "move it out of the folder"
        ) from None


def _known_rows(report: Path, ratings: Ratings) -> Iterator[pa.Table]:
    with report.open(encoding="utf-8", newline="") as file:
        names = next(csv.reader(file), [])
    level_column = LEVEL_COLUMNS[report.name]
    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
    as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    users, levels = ratings.users, Users(pa.array(ratings.levels.names))
    known = np.sort(ratings.pair_keys() * len(levels) + ratings.level)
    yield pa.table(dict.fromkeys(names, pa.array([], pa.string())))
    reading = pyarrow.csv.ReadOptions(block_size=_BLOCK_BYTES, use_threads=False)
    for batch in pyarrow.csv.open_csv(report, reading, parsing, as_text):
        rows = pa.table([unguarded(column) for column in batch.columns], names=names)
        source, target = users.find(rows["source"], TRUSTER), users.find(rows["target"], TRUSTEE)
        key = (source * len(users) + target) * len(levels) + levels.find(rows[level_column], 0)
        is_known = known[np.searchsorted(known, key).clip(max=len(known) - 1)] == key
        yield rows.filter(is_known & (source >= 0) & (target >= 0))
