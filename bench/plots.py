"""Time and peak memory against the size of the graph."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from bench.contenders import OURS, YARDSTICK, is_compiled, method
from bench.graphs import GENERATED
from bench.results import Row

COLORS = {
    "cpu": "#d62728",
    "cuda": "#d62728",
    "triton": "#ff7f0e",
    "csr": "#1f77b4",
    "bag": "#17becf",
    "gather": "#2ca02c",
    "table": "#bcbd22",
    "spgemm": "#9467bd",
    "dense": "#8c564b",
    YARDSTICK: "#999999",
}
MEASURES = {"seconds": ("forward and backward, ms", 1e-3), "peak": ("peak memory, MiB", 2**20)}


def plot(rows: Sequence[Row], measure: str, path: Path) -> None:
    """`measure` is "seconds" or "peak"."""
    figure = Figure(figsize=(9.6, 3.9), layout="constrained")
    left, right = figure.subplots(1, 2)
    power_laws = [row for row in rows if row.suite == "operator" and row.case in GENERATED]
    _panel(left, power_laws, measure, "One hop, generated graphs")
    _panel(right, [r for r in rows if r.suite == "two-hops"], measure, "Two hops, no rotation")
    left.set_ylabel(MEASURES[measure][0])
    lines = {line.get_label(): line for line in (*left.lines, *right.lines)}
    handles = [line for label, line in lines.items() if not label.startswith("_")]
    figure.legend(handles=handles, loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def _panel(axes: Axes, rows: Sequence[Row], measure: str, title: str) -> None:
    rows, unit = sorted(rows, key=lambda row: row.edges), MEASURES[measure][1]
    names = {name for row in rows for name in row.results}
    for name in sorted(names, key=lambda name: (list(COLORS).index(method(name)), name)):
        results = [row.results[name] for row in rows if name in row.results]
        color = COLORS[method(name)]
        if points := [
            (r.edges, getattr(r, measure) / unit) for r in results if getattr(r, measure)
        ]:
            axes.plot(
                *zip(*points, strict=True),
                "o--" if is_compiled(name) else "o-",
                color=color,
                linewidth=2.5 if name in OURS else 1.2,
                markersize=3.5,
                label=f"{name} (ours)" if name in OURS else name,
            )
        for result in results:
            if result.need and measure == "peak":
                axes.plot(result.edges, result.need / unit, "x", color=color)
                axes.plot([], [], "kx", label="would not fit")
    axes.set(xscale="log", yscale="log", xlabel="stored edges", title=title)
    axes.xaxis.set(major_formatter=EngFormatter(), minor_formatter=NullFormatter())
    axes.yaxis.set_major_formatter("{x:,.10g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
