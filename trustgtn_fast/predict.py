"""Write, as CSV, the level that each source would give if it rated its target."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trustgtn_fast import cli, options
from trustgtn_fast.errors import InputError

if TYPE_CHECKING:
    from trustgtn_fast.model import TrustModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--pairs", type=Path, metavar="FILE", help="the sources and targets to score")
    add("--known", action="store_true", help="score every rated pair, with its rating hidden")
    add("--standing", action="store_true", help="rank users from most to least trusted")
    add(
        "--risk",
        type=float,
        nargs="?",
        const=30,
        metavar="DAYS",
        help="rank users by their chance of a lowest-level rating within DAYS (default: 30)",
    )


def run(given: argparse.Namespace) -> None:
    from trustgtn_fast.data import write_csv

    if given.known and given.at is not None:
        raise InputError("--known scores each rating as of its own time; leave out --at")
    add_layout = options.layout(given)
    names = [column for column in given.columns or () if not column.isdecimal()]
    if given.pairs and len(names) < 3:  # only names can be trusted to fit a second file
        add_layout = options.chosen(given, "time_format")
    model = options.load_model(given, add_layout)
    if given.standing:
        tables = model.standing(at=given.at)
    elif given.risk is not None:
        tables = model.risk(given.risk, given.at)
    elif given.known:
        tables = model.predict_known()
    else:
        tables = model.predict_batches(*_read_questions(given, model))
    write_csv(tables, sys.stdout.buffer)


def _read_questions(given: argparse.Namespace, model: "TrustModel") -> tuple[Any, Any, Any]:
    """Sources, targets and moments. `--at` takes the place of the file's times."""
    from trustgtn_fast.data import read_pairs, read_timed_pairs
    from trustgtn_fast.models import Task

    if model.network.task is Task.FORECAST and given.at is None:
        return read_timed_pairs(given.pairs, like=model.ratings, **options.layout(given))
    layout = options.chosen(given, "columns", "header")
    return *read_pairs(given.pairs, like=model.ratings, **layout), given.at


if __name__ == "__main__":
    cli.run_as_module("predict")
