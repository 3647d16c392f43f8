"""Turns saved benchmark results into the tables of docs/speed.md and the plots in docs/img/.

    pytest --benchmark-only --large --benchmark-json=all.json
    python -m bench.report all.json [again.json ...]

Results in later files take the place of earlier ones. Each device has its own part of the page.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from bench import plots, tables
from bench.results import Result, by_case

NAMES = {"cpu": "CPU", "cuda": "GPU"}


def section(device: str, runs: list[dict[str, Any]], images: Path) -> str:
    rows = by_case(Result(**result) for run in runs for result in run["results"])
    settings = dict.fromkeys(f"{run['setting']}." for run in runs)
    parts = [f"## On the {NAMES[device]}", *settings, tables.headline(rows)]
    images.mkdir(exist_ok=True)
    for measure, name in ("seconds", "time"), ("peak", "memory"):
        file = f"{device}-{name}.png"
        plots.plot(rows, measure, images / file)
        parts.append(f"![{name.capitalize()} against graph size]({images.name}/{file})")
    for heading, table in tables.details(rows):
        parts += [f"### {heading}", table]
    return "\n\n".join(parts)


def replace_region(page: str, device: str, text: str) -> str:
    """Puts `text` between the device's markers, or in a new region at the end of the page."""
    begin, end = f"<!-- begin {device} results -->", f"<!-- end {device} results -->"
    if begin not in page:
        page += f"\n{begin}\n{end}\n"
    return f"{page[: page.index(begin)]}{begin}\n\n{text}\n\n{page[page.index(end) :]}"


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m bench.report", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.json")
    parser.add_argument("--page", type=Path, default=Path(__file__).parents[1] / "docs/speed.md")
    options = parser.parse_args()

    runs = defaultdict(list)
    for file in options.files:
        try:
            run = json.loads(file.read_text())
            runs[run["device"]].append(run)
        except (OSError, ValueError, KeyError) as error:
            parser.error(f"{file} holds no results of `pytest --benchmark-only` ({error!r})")
    page = options.page.read_text("utf-8")
    for device in runs:
        text = section(device, runs[device], options.page.parent / "img")
        page = replace_region(page, device, text)
    options.page.write_text(page, "utf-8")
    print(f"Wrote {options.page}")


if __name__ == "__main__":
    main()
