"""Run the paper's experiments on Advogato. Run it again to go on where it stopped."""

import argparse
from pathlib import Path

from trustgtn_fast import cli, options

STUDIES = "table3", "table4", "table5", "table6", "figure7", "figure8", "figure9", "figure10"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, default=Path("runs/paper"), metavar="DIR", help="(default: runs/paper)")
    add("--only", nargs="+", choices=STUDIES, default=STUDIES, help="table3 includes Figures 4, 5")
    add("--runs", type=options.positive, metavar="N", help="per cell (default: 10 or 3)")
    add("--epochs", type=options.positive, metavar="N", help="for a quick trial")
    options.add_hardware(parser)


def run(given: argparse.Namespace) -> None:
    from trustgtn_fast.experiments.studies import Laboratory

    hardware = {"device": given.device, "backend": given.backend}
    laboratory = Laboratory(given.out, given.runs, given.epochs, hardware)
    page = "\n\n".join(getattr(laboratory, name)() for name in given.only)
    (given.out / "results.md").write_text(page + "\n", encoding="utf-8")
    print(page)


if __name__ == "__main__":
    cli.run_as_module("reproduce")
