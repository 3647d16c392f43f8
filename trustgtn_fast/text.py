"""Users' text on a terminal."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate


def literal(value: object) -> str:
    """Text as typed, with control characters spelled out so that a terminal cannot obey them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def table(
    header: Sequence[object], rows: Iterable[Sequence[object]], text: int = 1, style: str = "simple"
) -> str:
    """The first `text` columns are aligned left, and the others right."""
    cells = [[literal(cell) for cell in row] for row in rows]
    align = ["left"] * text + ["right"] * (len(header) - text)
    names = [literal(name) for name in header]
    return tabulate(cells, names, style, disable_numparse=True, colalign=align if cells else None)
