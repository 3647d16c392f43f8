"""Write, as CSV, the level that each source would give if it rated its target."""

import argparse
import sys
from pathlib import Path

from trustgtn_fast import cli, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--pairs", type=Path, metavar="FILE", help="the sources and targets to score")
    add("--known", action="store_true", help="score every rated pair, with its rating hidden")
    add("--standing", action="store_true", help="rank users from most to least trusted")
    options.add_layout(parser.add_argument_group("the file of pairs"))


def run(given: argparse.Namespace) -> None:
    from trustgtn_fast.data import read_pairs, write_csv

    model = options.load_model(given)
    users = model.ratings.users
    if given.standing:
        tables = model.standing()
    elif given.known:
        rated = model.ratings.latest()
        tables = model.predict_batches(users.names(rated.source), users.names(rated.target))
    else:
        pairs = read_pairs(given.pairs, columns=given.columns, header=given.header, known=users)
        tables = model.predict_batches(*pairs)
    write_csv(tables, sys.stdout.buffer)


if __name__ == "__main__":
    cli.run_as_module("predict")
