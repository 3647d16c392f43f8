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
    add(
        "--top",
        type=options.positive,
        metavar="K",
        help="list the K users whom each would trust most, among those not yet rated",
    )
    parser.add_argument(
        "--users", type=Path, metavar="FILE", help="for --top, the sources (default: everyone)"
    )


def run(given: argparse.Namespace) -> None:
    from trustgtn_fast.data import write_csv

    if given.known and given.at is not None:
        raise InputError("--known scores each rating as of its own time; leave out --at")
    if given.seeds and not given.standing:
        raise InputError("--seeds weighs the raters of --standing alone; leave it out")
    if given.users and not given.top:
        raise InputError("--users names the sources of --top alone; leave it out")
    add_layout = options.layout_beside_pairs(given) if given.pairs else options.layout(given)
    model = options.load_model(given, add_layout)
    if given.standing:
        tables = model.standing(options.read_ids(given.seeds, model), at=given.at)
    elif given.top:
        tables = model.recommend_batches(options.read_ids(given.users, model), given.top, given.at)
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
