"""What `train` tells: the table of scores, metrics.json, and the files beside it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from trustgtn_fast import metrics, storage
from trustgtn_fast.data import Split, write_csv
from trustgtn_fast.experiment import Run, commonest_level
from trustgtn_fast.metrics import Scores
from trustgtn_fast.model import BATCH_ROWS, TrustModel
from trustgtn_fast.nn.trust_graph import relation_names
from trustgtn_fast.text import table

MAX_META_PATHS = 200  # per layer and channel
_COLUMNS = {"f1_micro": "F1", "f1_macro": "macro-F1", "mae": "MAE", "auc": "AUC", "ece": "ECE"}
_TEST_FILES = "test_predictions.csv", "confusion_matrix.png", "calibration.png"


def summarize(name: str, split: Split, runs: list[Scores], **facts: Any) -> Scores:
    """The contents of metrics.json."""
    ratings = split.ratings
    parts = {"train": split.train, "valid": split.valid, "test": split.test}
    held_out = [part for part in ("test", "valid") if len(parts[part])]
    data = {"users": len(ratings.users), "ratings": split.rows_read, "levels": ratings.levels.names}
    return {
        "data": {"name": name, **data},
        **facts,
        "split": {"kind": split.kind, "hash": split.hash} | {k: len(v) for k, v in parts.items()},
        **metrics.across(runs, np.mean),
        "deviation": metrics.across(runs, np.std),
        "commonest_level": {part: commonest_level(split, parts[part]) for part in held_out},
        "runs": runs,
    }


def score_table(summary: Scores) -> str:
    runs = len(summary["runs"])
    title = (
        f"{summary['data']['name']}, {summary['split']['kind']} split, preset {summary['preset']}, "
        f"backend {summary['backend']}, {runs} run{'s' * (runs > 1)} of {summary['seconds']:.1f} s"
    )
    if not summary["commonest_level"]:
        return f"{title}\nTrained on every rating, so there is nothing to score."
    part = "test" if "test" in summary else "valid"
    labels = {"test": "test", "valid": "validation"}
    if summary["protocol"] == "published":
        best = "test, best test epoch (published protocol)"
        labels = {"test": best, "test_final": "test, final model", "valid": "validation"}
    columns = [name for name in _COLUMNS if name in summary[part]]

    def row(label: str, scores: Scores, deviation: Scores | None = None) -> list[str]:
        cells = [f"{scores[name]:.4f}" if name in scores else "" for name in columns]
        if deviation and runs > 1:
            cells = [
                f"{c} +-{deviation.get(n, 0):.4f}" for c, n in zip(cells, columns, strict=True)
            ]
        return [label, f"{scores['ratings']:,}", *cells]

    rows = []
    for name, label in labels.items():
        if name in summary:
            rows.append(row(label, summary[name], summary["deviation"][name]))
        if name == part and {"seen", "unseen"} <= summary[part].keys():
            rows.append(row("- both users seen in training", summary[part]["seen"]))
            rows.append(row("- with an unseen user", summary[part]["unseen"]))
    rows.append(row("always the commonest level", summary["commonest_level"][part]))
    levels = [
        [level, f"{s['ratings']:,}", f"{s['precision']:.4f}", f"{s['recall']:.4f}"]
        for level, s in summary[part]["levels"].items()
    ]
    overall = table(["", "ratings", *(_COLUMNS[name] for name in columns)], rows)
    return f"{title}\n\n{overall}\n\n{table(['level', 'ratings', 'precision', 'recall'], levels)}"


def save(folder: Path, split: Split, run: Run, summary: Scores) -> None:
    """Writes the run's model, which now gets to know every rating, and the reports on it."""
    from trustgtn_fast import plots  # matplotlib is slow to import

    model, ratings = run.model, split.ratings
    names = pa.array(ratings.levels.names)
    with storage.replacing(folder, _TEST_FILES) as draft:
        storage.write(draft, model.network, ratings, model.features)
        storage.write_json(draft / "metrics.json", summary)
        _write_csv(draft / "split.csv", _split_rows(split))
        _write_csv(draft / "meta_paths.csv", meta_paths(model))
        plots.learning_curve(draft / "learning_curve.png", run.losses, run.curves)
        if not len(split.test):
            return
        test = ratings[split.test]
        answers = model.predict(*map(ratings.users.names, (test.source, test.target)))
        predictions, confusion, calibration = (draft / name for name in _TEST_FILES)
        _write_csv(predictions, [answers.append_column("true_level", names.take(test.level))])
        p = np.stack([answers[f"p_{name}"] for name in ratings.levels.names], axis=1)
        plots.confusion_matrix(confusion, p, test.level, ratings.levels.names)
        plots.calibration_curve(calibration, p, test.level)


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


@torch.no_grad()
def meta_paths(model: TrustModel) -> Iterator[pa.Table]:
    """Each layer's and channel's heaviest meta-paths, weighed as in Eq. 6."""
    relations = relation_names(model.levels.names, model.config)
    for depth, layer in enumerate(model.network.layers, start=1):
        filters = layer.get_parameter("filters").softmax(-1).cpu()
        for channel, alphas in enumerate(filters.unbind(1), start=1):
            paths: list[list[str]] = [[]]
            weights = torch.ones(1)
            for alpha in alphas:
                longer = torch.outer(weights, alpha).flatten()
                weights, kept = longer.topk(min(MAX_META_PATHS, len(longer)))
                steps = (divmod(index, len(relations)) for index in kept.tolist())
                paths = [[*paths[path], relations[relation]] for path, relation in steps]
            yield pa.table(
                {
                    "layer": [depth] * len(paths),
                    "channel": [channel] * len(paths),
                    "meta_path": [" > ".join(path) for path in paths],
                    "weight": weights.numpy(),
                }
            )
