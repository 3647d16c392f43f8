"""Train a trust model and score it."""

import argparse
import logging
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from trustgtn_fast import cli, options
from trustgtn_fast.config import PRESETS, SEED, Config

log = logging.getLogger("trustgtn_fast.train")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--data",
        metavar="NAME|FILE",
        help="advogato, pgp, bitcoin-otc, bitcoin-alpha, epinions or a file (default: generated)",
    )
    add("--preset", choices=PRESETS, default="default")
    add("--out", type=Path, metavar="DIR", help="where to save the model, scores and plots")
    add("--runs", type=options.positive, default=1, metavar="N", help="trainings on the one split")
    add("--seed", type=int, default=SEED, metavar="N", help=f"of split and runs (default: {SEED})")

    add = parser.add_argument_group("split and scoring").add_argument
    add("--train-size", type=float, default=0.8, metavar="SHARE", help="(default: 0.8)")
    add("--split", choices=["random", "time"], help="(default: time for a file that has times)")
    add("--test", type=Path, metavar="FILE", help="fixed test ratings")
    add("--valid", type=_file_or_share, metavar="FILE|SHARE", help="validation ratings")
    add("--repeats", choices=["all", "last"], default="all", help="which ratings of a pair to keep")
    add(
        "--protocol",
        choices=["final", "published"],
        default="final",
        help="score the final model, or the best test epoch as earlier papers do, which flatters",
    )

    files = parser.add_argument_group("files")
    options.add_layout(files)
    add, items = files.add_argument, options.comma_separated
    add("--levels", type=items, metavar="LOW,...,HIGH", help="the order of the levels")
    add("--bins", type=items, metavar="CUT,...", help="cut numbers into levels; 0 gives signs")
    add("--separate-ids", action="store_true", help="sources and targets are different users")
    add("--time-format", metavar="FORMAT", help="of dates, such as %%d/%%m/%%Y")
    add("--features", type=Path, metavar="FILE", help="an id and numbers for each user")

    add = parser.add_argument_group("model (defaults: default preset / paper preset)").add_argument
    for setting in fields(Config):
        values = dict.fromkeys(str(getattr(preset, setting.name)) for preset in PRESETS.values())
        how: dict[str, Any] = {"type": type(setting.default), "metavar": "N"}
        if isinstance(setting.default, bool):
            how = {"action": argparse.BooleanOptionalAction}
        elif setting.metadata["choices"]:
            how = {"choices": setting.metadata["choices"]}
        doc = f"{setting.metadata['doc']} ({' / '.join(values)})"
        add(f"--{setting.name.replace('_', '-')}", help=doc, **how)
    options.add_hardware(parser)


def _file_or_share(text: str) -> float | Path:
    try:
        return float(text)
    except ValueError:
        return Path(text)


def run(given: argparse.Namespace) -> None:
    from trustgtn_fast import report, storage
    from trustgtn_fast.data import load_split, read_features
    from trustgtn_fast.experiment import train_and_score
    from trustgtn_fast.hardware import choose_device
    from trustgtn_fast.ops import backends

    def chosen(*names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(given, name)) is not None}

    config = Config.preset(given.preset, **chosen(*(setting.name for setting in fields(Config))))
    device = choose_device(given.device, given.backend)
    backend = backends.choose(given.backend, device)
    if given.out:
        storage.check_destination(given.out)
    if given.data is None:
        log.info("Training on generated data. For real data, add --data advogato or --data FILE.")
    split = load_split(
        given.data,
        kind=given.split,
        **chosen("test", "valid", "train_size", "seed", "repeats"),
        **chosen("columns", "header", "levels", "bins", "separate_ids", "time_format"),
    )
    features = read_features(given.features, split.ratings.users) if given.features else None
    log.info(f"Training on {len(split.train):,} ratings with the {backend} backend on {device}")

    def one_run(index: int) -> Any:
        title = f"run {index + 1} of {given.runs}" if given.runs > 1 else "training"
        how = {"features": features, "device": device, "backend": given.backend}
        return train_and_score(split, config, given.protocol, title, seed=given.seed + index, **how)

    first = one_run(0)
    runs = [first.scores, *(one_run(index).scores for index in range(1, given.runs))]
    facts = chosen("preset", "protocol", "seed") | {"backend": backend, "device": str(device)}
    name = given.data or "generated data"
    summary = report.summarize(name, split, runs, **facts, config=asdict(config))
    try:
        if given.out:
            report.save(given.out, split, first, summary)
        log.info(f"Saved to {given.out}" if given.out else "Add --out DIR to keep the model.")
    finally:  # neither a full disk nor a closed pipe may cost the other result
        print(report.score_table(summary))


if __name__ == "__main__":
    cli.run_as_module("train")
