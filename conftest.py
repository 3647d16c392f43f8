"""The benchmarks' options. A run takes either the tests or the benchmarks, and loads only those."""

import os
from pathlib import Path

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # workers share the cores, so idle threads must not spin
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("benchmark")
    group.addoption("--large", action="store_true", help="add large cases and compiled baselines")
    group.addoption("--device", choices=["cpu", "cuda"], help="default: cuda if there is a GPU")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.benchmark_only:
        # Huge pages for every contender, as in `train`. torch reads this at its first allocation.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        config.pluginmanager.import_plugin("bench.plugin")


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    unwanted = config.rootpath / ("tests" if config.option.benchmark_only else "bench")
    return collection_path.is_relative_to(unwanted) or None
