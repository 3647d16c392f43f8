"""The plots that training writes."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from trustgtn_fast.metrics import calibration
from trustgtn_fast.text import literal

_STYLE: Any = {
    "text.parse_math": False,  # a level may be called "$5 to $10"
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def figure(path: Path, columns: int = 1, size: tuple[float, float] = (5, 4)) -> Iterator[Any]:
    """Axes to draw on, saved on leaving."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Figure((size[0] * columns, size[1]), dpi=110, layout="constrained")
        yield canvas.subplots(1, columns)
        canvas.savefig(path)


def learning_curve(path: Path, losses: list[float], curves: dict[str, dict[int, float]]) -> None:
    with figure(path, 2 if curves else 1) as axes:
        left, right = axes if curves else (axes, None)
        left.plot(range(1, len(losses) + 1), losses)
        left.set(xlabel="epoch", ylabel="training loss")
        if right is not None:
            for name, curve in curves.items():
                right.plot(list(curve), list(curve.values()), label=name)
            right.set(xlabel="epoch", ylabel="micro-F1")
            right.legend()


def confusion_matrix(
    path: Path, probabilities: NDArray[Any], level: NDArray[Any], names: Sequence[str]
) -> None:
    size = len(names)
    counts = np.bincount(level * size + probabilities.argmax(1), minlength=size**2)
    counts = counts.reshape(size, size)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    with figure(path, size=(3 + size / 2.2, 2.5 + size / 2.2)) as axes:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in zip(*counts.nonzero(), strict=True):
            color = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=color)
        labels = [literal(name) for name in names]
        axes.set_xticks(range(size), labels, rotation=45, ha="right")
        axes.set_yticks(range(size), labels)
        axes.set(xlabel="predicted level", ylabel="true level")


def calibration_curve(path: Path, probabilities: NDArray[Any], level: NDArray[Any]) -> None:
    count, confidence, accuracy = calibration(probabilities, level)
    with figure(path) as axes:
        axes.plot([0, 1], [0, 1], "--", color="grey", label="perfectly calibrated")
        area = 10 + 200 * count / count.max()
        axes.scatter(confidence, accuracy, area, label="answers (area: how many)")
        axes.set(xlabel="probability of the predicted level", ylabel="share that is right")
        axes.legend(loc="upper left")
