"""Show one prediction with the evidence behind it."""

import argparse

from trustgtn_fast import cli, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("truster", metavar="TRUSTER")
    parser.add_argument("trustee", metavar="TRUSTEE")
    options.add_model(parser)
    parser.add_argument(
        "--chains", type=options.positive, default=10, metavar="N", help="how many to show"
    )


def run(given: argparse.Namespace) -> None:
    model = options.load_model(given, options.layout(given))
    print(model.explain(given.truster, given.trustee, given.at).summary(given.chains))


if __name__ == "__main__":
    cli.run_as_module("explain")
