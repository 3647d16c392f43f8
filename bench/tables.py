"""Results as Markdown tables, padded so that they also read well in a terminal."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from bench.contenders import OURS, YARDSTICK
from bench.results import Result, Row

SUITES = {
    "operator": "The operator, forward and backward",
    "distmult": "DistMult with `relation_vector`, forward and backward",
    "attention": "Attention with 4 heads of 32, forward and backward",
    "rgcn": "`RGCNConv`, forward and backward from plain tensors",
    "two-hops": "Two hops without rotation, against meta-path matrices",
    "mini-batch": "Building, forward and backward on fresh mini-batches",
    "epoch": "One epoch",
    "pair-features": "Pair features of every rating",
    "build": "Building the graph",
    "read": "Reading a CSV file with text ids",
    "predict": "Predicting 1 M pairs",
    "command": "`train`, from process start to exit",
    "standing": "`standing` of all users",
    "explain": "`explain` between two hubs",
    "top": "The top 10 for 1,000 users",
}
FOOTNOTES = {
    "†": "No compiled baseline was timed for this case.",
    "‡": "Other processes were busy while this was timed; run the case again.",
}


def ratios(rows: Sequence[Row]) -> str:
    """A line for each case and each of our backends."""
    lines = [
        [f"{row.suite}: {row.title}", ours.contender, *_time(row, ours), *_memory(row, ours)]
        for row in rows
        for ours in row.ours
    ]
    header = ["case", "backend", "time", "best baseline", "ratio", "peak", "leanest", "ratio"]
    return _table(header, lines)


def headline(rows: Sequence[Row]) -> str:
    def find(suite: str, *names: str) -> Iterator[tuple[Row, Result]]:
        chosen = (row for name in names for row in rows if (row.suite, row.case) == (suite, name))
        return ((row, ours) for row in chosen for ours in row.ours)

    lines = []

    def add(what: str, pairs: Iterable[tuple[Row, Result]], cells: Callable[..., list]) -> None:
        for row, ours in pairs:
            backend = f" (`{ours.contender}`)" if len(row.ours) > 1 else ""
            lines.append([what + backend, row.title, *cells(row, ours)])

    main = "advogato", "epinions", "10M"
    others = [row.case for row in rows if row.suite == "operator" and row.case not in main]
    add("operator", find("operator", *main), _time)
    add("operator, against `csr-compiled`", find("operator", *main[:2]), _against_vendor)
    add("operator, peak memory", find("operator", *main), _memory)
    for backend in OURS:
        pairs = [(r, ours) for r, ours in find("operator", *others) if ours.contender == backend]
        pairs = [(row, ours) for row, ours in pairs if row.best("seconds")]
        pairs.sort(key=lambda pair: pair[0].best("seconds").seconds / pair[1].seconds)
        add("operator, least lead elsewhere", pairs[:1], _time)
    for suite, what in ("distmult", "`relation_vector`"), ("attention", "attention"):
        add(what, find(suite, *(row.case for row in rows if row.suite == suite)), _time)
    epochs = (f"{graph}-{preset}" for graph in main[:2] for preset in ("paper", "default"))
    add("epoch", find("epoch", *epochs, "advogato-paper-no-rotation"), _time)
    add("epoch, peak memory", find("epoch", "advogato-paper-no-rotation"), _memory)
    largest = "10M-default", "100M-default"
    add("epoch", find("epoch", *largest), _time)
    add("training, peak memory in all", find("epoch", "pgp-paper", "pgp-default", *largest), _total)
    add("pair features", find("pair-features", "epinions"), _time)
    add("predicting 1 M pairs", find("predict", "advogato"), _time)
    add("`train`, start to exit", find("command", "advogato"), _time)
    return _table(["measure", "case", "ours", "best baseline", "ratio"], lines, text_columns=2)


def details(rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
    """Headings and tables that hold every figure."""
    alone = []
    for suite, heading in SUITES.items():
        chosen = [row for row in rows if row.suite == suite]
        if not any(row.baselines for row in chosen):
            alone += [[heading, r.title, _cell(o, "seconds")] for r in chosen for o in r.ours]
            continue
        yield heading, _side_by_side(chosen, "seconds")
        if measured := [row for row in chosen if any(ours.peak for ours in row.ours)]:
            yield f"{heading}: peak memory", _side_by_side(measured, "peak")
    if alone:
        yield "Other work", _table(["work", "data", "time"], alone, text_columns=2)


def _side_by_side(rows: Sequence[Row], measure: str) -> str:
    present = {name for row in rows for name in row.results if _cell(row.results[name], measure)}
    ours = [name for name in OURS if name in present]
    names = [*ours, *sorted(present - {*ours, YARDSTICK}), *(present & {YARDSTICK})]
    edges = any(row.edges for row in rows)
    lines = [
        [
            row.title,
            *([f"{row.edges:,}"] if edges else []),
            *(_cell(row.results.get(name), measure) for name in names),
            " / ".join(_against_best(row, result, measure)[2] for result in row.ours),
        ]
        for row in rows
    ]
    return _table(["case", *["edges"] * edges, *(f"`{name}`" for name in names), "ratio"], lines)


def _time(row: Row, ours: Result) -> list[str]:
    return _against_best(row, ours, "seconds")


def _memory(row: Row, ours: Result) -> list[str]:
    return _against_best(row, ours, "peak") if ours.peak else [""] * 3


def _total(row: Row, ours: Result) -> list[str]:
    return [_cell(ours, "total"), "", ""]


def _against_vendor(row: Row, ours: Result) -> list[str]:
    return _against(ours, row.results.get("csr-compiled"), "seconds")


def _against_best(row: Row, ours: Result, measure: str) -> list[str]:
    unfit = [result for result in row.baselines if result.need]
    best = row.best(measure) or min(unfit, key=lambda result: result.need, default=None)
    *cells, ratio = _against(ours, best, measure)
    doubtful = measure == "seconds" and any(r.disturbed for r in (ours, *row.baselines))
    return [*cells, ratio and ratio + "†" * row.lacks_compiled + "‡" * doubtful]


def _against(ours: Result, baseline: Result | None, measure: str) -> list[str]:
    """Our figure, the baseline's, and how many times larger that is."""
    if baseline is None:
        return [_cell(ours, measure), "", ""]
    own, other = getattr(ours, measure), getattr(baseline, measure)
    ratio = f"{other / own:,.{0 if other / own >= 100 else 1}f}x" if own and other else ""
    return [_cell(ours, measure), f"`{baseline.contender}` {_cell(baseline, measure)}", ratio]


def _cell(result: Result | None, measure: str) -> str:
    if result is None:
        return ""
    if result.need:
        return f"needs {size(result.need)}"
    if measure == "seconds":
        return duration(result.seconds) + "‡" * result.disturbed
    value = getattr(result, measure)
    if measure == "peak" and value and result.result_bytes and result.contender in OURS:
        return f"{size(value)} ({value / result.result_bytes:.2f}x its results)"
    return "" if value is None else size(value)


def duration(seconds: float) -> str:
    return f"{_digits(seconds)} s" if seconds >= 1 else f"{_digits(seconds * 1e3)} ms"


def size(count: int) -> str:
    return f"{_digits(count / 2**30)} GiB" if count >= 2**30 else f"{_digits(count / 2**20)} MiB"


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _table(header: list[str], lines: list[list[str]], text_columns: int = 1) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *lines, strict=True)]
    rule = ["-" * (width - 1) + "-:"[i >= text_columns] for i, width in enumerate(widths)]

    def line(cells: list[str]) -> str:
        padded = (f"{c:{'<>'[i >= text_columns]}{widths[i]}}" for i, c in enumerate(cells))
        return f"| {' | '.join(padded)} |"

    text = "\n".join(map(line, [header, rule, *lines]))
    notes = (f"{mark} {note}" for mark, note in FOOTNOTES.items() if mark in text)
    return "\n\n".join([text, *notes])
