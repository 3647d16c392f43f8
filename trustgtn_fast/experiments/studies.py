"""The paper's tables and figures, as Markdown, beside the published numbers."""

import hashlib
import json
import logging
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from trustgtn_fast.answers import metrics
from trustgtn_fast.answers.metrics import Scores
from trustgtn_fast.config import SEED, Config
from trustgtn_fast.data import Split, load_node2vec, load_split
from trustgtn_fast.experiments import plots
from trustgtn_fast.experiments.runs import train_and_score
from trustgtn_fast.storage import write_json
from trustgtn_fast.text import table

log = logging.getLogger(__name__)

# Published F1 in percent, and MAE.
TABLE_3 = {
    "TrustGTN": (75.0, 0.079),
    "TrustGNN": (74.4, 0.081),
    "NeuralWalk": (74.0, 0.082),
    "Guardian": (73.0, 0.087),
    "Matri": (65.0, 0.141),
    "OpinionWalk": (63.3, 0.232),
}
TABLE_4 = {0.8: TABLE_3["TrustGTN"], 0.6: (73.0, 0.087), 0.4: (70.8, 0.094)}
TABLE_5 = {
    ("learnable", "learnable"): TABLE_3["TrustGTN"],
    ("learnable", "one-hot"): (73.5, 0.084),
    ("node2vec", "learnable"): (66.0, 0.108),
    ("node2vec", "one-hot"): (65.8, 0.109),
}
TABLE_6 = {  # a row per edge dimension, a column per node dimension
    64: (69.4, 71.6, 73.6, 74.4, 74.6),
    128: (70.4, 72.6, 74.1, 74.8, 74.7),
    256: (71.3, 73.2, 74.5, 74.9, 74.6),
    512: (71.8, 73.4, 74.6, 75.0, 74.6),
    1024: (71.9, 73.6, 74.7, 74.9, 74.6),
}
_SCORES = ["best test epoch", "final model"]


@cache
def _split(train_size: float) -> Split:
    return load_split("advogato", train_size=train_size)


class Laboratory:
    """Runs studies. Each finished run is kept in a file named for its settings, and reused."""

    def __init__(
        self, folder: Path, runs: int | None, epochs: int | None, hardware: dict[str, Any]
    ) -> None:
        self.folder, self.runs, self.epochs, self.hardware = folder, runs, epochs, hardware

    def cell(
        self,
        preset: str = "paper",
        train_size: float = 0.8,
        runs: int = 3,
        node2vec: bool = False,
        **settings: Any,
    ) -> list[Scores]:
        config, split = Config.preset(preset, **settings), _split(train_size)
        config = replace(config, epochs=self.epochs or config.epochs)
        results = []
        for seed in range(SEED, SEED + (self.runs or runs)):
            key = {
                "config": {k: v for k, v in config.in_use().items() if k != "network"},
                "split": split.hash,
                "node2vec": node2vec,
                "seed": seed,
            }
            digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]
            path = self.folder / "runs" / f"{digest}.json"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                log.info(f"{preset}, {train_size:.0%} training, seed {seed} {settings or ''}")
                features = load_node2vec(split.ratings.users) if node2vec else None
                run = train_and_score(
                    split, config, "published", features=features, seed=seed, **self.hardware
                )
                write_json(draft := path.with_suffix(".draft"), key | {"scores": run.scores})
                draft.replace(path)
            results.append(json.loads(path.read_bytes())["scores"])
        return results

    def table3(self) -> str:
        cells = {preset: self.cell(preset, runs=10) for preset in ("default", "paper")}
        with plots.figure(self.folder / "spread.png", 2, (4.5, 3)) as panels:
            for axes, name, label in zip(panels, ("f1_micro", "mae"), ("F1", "MAE"), strict=True):
                for preset, runs in cells.items():
                    values = [run["test"][name] for run in runs]
                    axes.plot(range(1, len(runs) + 1), values, "o-", label=preset)
                axes.set(xlabel="run", ylabel=f"{label}, best test epoch")
            panels[0].legend()
        rows = [[f"`{preset}`", *_both(runs)] for preset, runs in cells.items()]
        rows += [[f"{name}, as published", _pair(*pair), ""] for name, pair in TABLE_3.items()]
        text = _section("Table 3, Figures 4 and 5: methods", ["method", *_SCORES], rows)
        return f"{text}\n\n![F1 and MAE of each run](spread.png)"

    def table4(self) -> str:
        rows = [
            [f"`{preset}`, {size:.0%}", _pair(*published), *_both(self.cell(preset, size, runs=10))]
            for preset, (size, published) in product(("paper", "default"), TABLE_4.items())
        ]
        return _section("Table 4: training share", ["", "published", *_SCORES], rows)

    def table5(self) -> str:
        rows = []
        for (node, edge), published in TABLE_5.items():
            runs = self.cell(node2vec=node == "node2vec", edge_features=edge)
            rows.append([f"{node}, {edge}", _pair(*published), *_both(runs)])
        return _section("Table 5: features", ["node, edge", "published", *_SCORES], rows)

    def table6(self) -> str:
        rows = [
            [edge]
            + [
                f"{_f1(self.cell(node_dim=node, edge_dim=edge))} ({theirs})"
                for node, theirs in zip(TABLE_6, published, strict=True)
            ]
            for edge, published in TABLE_6.items()
        ]
        header = ["edge dimension", *(f"node {node}" for node in TABLE_6)]
        return _section("Table 6: dimensions, best F1 (published)", header, rows)

    def figure7(self) -> str:
        variants = {"with": {}, "without": {"self_loops": False}}
        return self._variants("Figure 7: self-loops", "self-loops", variants)

    def figure8(self) -> str:
        rows = [
            [layers, *(_f1(self.cell(train_size=size, hops=layers + 1)) for size in TABLE_4)]
            for layers in (1, 2, 3)
        ]
        header = ["TrustGT layers", *(f"{size:.0%} training" for size in TABLE_4)]
        return _section("Figure 8: depth, best F1", header, rows)

    def figure9(self) -> str:
        variants = {str(gamma): {"gamma": gamma} for gamma in (0.1, 0.3, 0.5, 0.7, 0.9)}
        return self._variants("Figure 9: gamma", "gamma", variants)

    def figure10(self) -> str:
        variants = {
            "TrustGTN-1: neither": {"recalibration": False, "rotation": False},
            "TrustGTN-2: recalibration": {"rotation": False},
            "TrustGTN-3: rotation": {"recalibration": False},
            "TrustGTN: both": {},
        }
        return self._variants("Figure 10: ablation", "model", variants)

    def _variants(self, title: str, column: str, variants: dict[str, Any]) -> str:
        rows = [[name, *_both(self.cell(**settings))] for name, settings in variants.items()]
        return _section(title, [column, *_SCORES], rows)


def _section(title: str, header: list[str], rows: list[Any]) -> str:
    return f"### {title}\n\n{table(header, rows, style='pipe')}"


def _pair(f1: float, mae: float) -> str:
    return f"{f1:.1f} / {mae:.3f}"


def _f1(runs: list[Scores]) -> str:
    return f"{100 * np.mean([run['test']['f1_micro'] for run in runs]):.1f}"


def _both(runs: list[Scores]) -> list[str]:
    mean, deviation = metrics.across(runs, np.mean), metrics.across(runs, np.std)
    return [
        f"{100 * mean[part]['f1_micro']:.1f} ± {100 * deviation[part]['f1_micro']:.1f} / "
        f"{mean[part]['mae']:.3f}"
        for part in ("test", "test_final")
    ]
