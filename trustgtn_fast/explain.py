"""Show the evidence behind one pair's prediction, or behind one user's standing."""

import argparse

from trustgtn_fast import cli, options
from trustgtn_fast.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("user", metavar="USER", help="a user, or the truster of a pair")
    parser.add_argument("trustee", metavar="TRUSTEE", nargs="?")
    options.add_model(parser)
    parser.add_argument(
        "--chains",
        "--raters",
        type=options.positive,
        default=10,
        metavar="N",
        help="how many to show",
    )


def run(given: argparse.Namespace) -> None:
    if given.seeds and given.trustee is not None:
        raise InputError("--seeds weighs a standing, not a prediction; leave it out for a pair")
    model = options.load_model(given, options.layout(given))
    if given.trustee is None:
        seeds = options.read_ids(given.seeds, model)
        print(model.explain(given.user, at=given.at, seeds=seeds).summary(given.chains))
    else:
        print(model.explain(given.user, given.trustee, given.at).summary(given.chains))


if __name__ == "__main__":
    cli.run_as_module("explain")
