"""Options that several commands share."""

import argparse
from pathlib import Path
from typing import Any


def comma_separated(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, found {text!r}")
    return int(text)


def add_hardware(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("hardware")
    group.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    group.add_argument(
        "--backend", choices=["auto", "cpu", "triton", "cuda", "reference"], default="auto"
    )


def add_layout(group: Any) -> None:
    group.add_argument(
        "--columns",
        type=comma_separated,
        metavar="SOURCE,TARGET,...",
        help="names or positions from 1 (default: by their usual names, or in order)",
    )
    group.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row names the columns, where the file leaves that unclear",
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", type=Path, required=True, metavar="DIR", help="a folder from `train --out`"
    )
    parser.add_argument(
        "--add", type=Path, metavar="FILE", help="new ratings to take into account, for this call"
    )
    add_hardware(parser)


def load_model(options: argparse.Namespace) -> Any:
    from trustgtn_fast.data import read_ratings
    from trustgtn_fast.model import TrustModel

    model = TrustModel.load(options.model, options.device, options.backend)
    if options.add:
        separate = model.ratings.users.side is not None
        model.add_ratings(read_ratings(options.add, levels=model.levels, separate_ids=separate))
    return model
