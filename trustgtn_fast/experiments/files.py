"""What `train --out` writes: the model, and the reports beside it."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from trustgtn_fast import storage
from trustgtn_fast.answers.meta_paths import meta_paths
from trustgtn_fast.answers.metrics import Scores
from trustgtn_fast.answers.prediction import BATCH_ROWS
from trustgtn_fast.data import Split, write_csv
from trustgtn_fast.errors import InputError
from trustgtn_fast.experiments.leads import lead_curve
from trustgtn_fast.experiments.runs import Run
from trustgtn_fast.models import Task
from trustgtn_fast.storage.reports import SPLIT, TEST_PREDICTIONS


def save_run(folder: Path, split: Split, run: Run, summary: Scores) -> None:
    """The saved model knows every rating. Whatever fails, it is kept somewhere if it can be."""
    model = run.model
    saved = storage.Saved(model.network, split.ratings, model.features, model.predictor.seeds)
    try:
        storage.save(folder, saved, partial(_write_reports, split=split, run=run, summary=summary))
    except Exception as error:
        place = _rescue(folder, saved)
        raise InputError(
            f"could not save the run to {folder} ({error}); the model itself is saved in {place}"
        ) from error


def _rescue(folder: Path, saved: storage.Saved) -> Path:
    with suppress(OSError, InputError):
        storage.save(folder, saved)
        return folder
    elsewhere = Path(tempfile.mkdtemp(prefix="trustgtn-model-"))
    storage.save(elsewhere, saved)
    return elsewhere


def _write_reports(folder: Path, split: Split, run: Run, summary: Scores) -> None:
    from trustgtn_fast.experiments import plots  # matplotlib is slow to import

    model, ratings, names = run.model, split.ratings, split.ratings.levels.names
    storage.write_json(folder / "metrics.json", summary)
    _write_csv(folder / SPLIT, _split_rows(split))
    _write_csv(folder / "meta_paths.csv", meta_paths(model.network, names))
    plots.learning_curve(folder / "learning_curve.png", run.losses, run.curves)
    if not len(split.test):
        return

    test, at = ratings[split.test], None
    if model.network.task is Task.FORECAST:
        at = test.time
        in_days = ratings.clock.day is not None
        plots.score_by_lead(folder / "score_by_lead.png", lead_curve(model, split), in_days)
    answers = model.predict(ratings.users.names(test.source), ratings.users.names(test.target), at)
    truth = pa.array(names).take(test.level)
    _write_csv(folder / TEST_PREDICTIONS, [answers.append_column("true_level", truth)])
    p = np.stack([answers[f"p_{name}"] for name in names], axis=1)
    plots.confusion_matrix(folder / "confusion_matrix.png", p, test.level, names)
    plots.calibration(folder / "calibration.png", p, test.level, names)


def _write_csv(path: Path, tables: Iterable[pa.Table]) -> None:
    with path.open("wb") as file:
        write_csv(tables, file)


def _split_rows(split: Split) -> Iterator[pa.Table]:
    part = np.zeros(len(split.ratings), np.int8)
    part[split.valid], part[split.test] = 1, 2
    for start in range(0, len(part), BATCH_ROWS):
        rows = slice(start, start + BATCH_ROWS)
        ratings = split.ratings[rows]
        yield pa.table(
            {
                "source": ratings.users.names(ratings.source),
                "target": ratings.users.names(ratings.target),
                "level": pa.array(ratings.levels.names).take(ratings.level),
                "part": pa.array(["train", "valid", "test"]).take(part[rows]),
            }
        )
