import os
from pathlib import Path

import pytest


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file, and gives its path."""

    def write(content, name="ratings.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def public_file():
    """Gives the path of a public data file, or skips the test."""

    def find(name):
        folder = os.environ.get("TRUSTGTN_DATA")
        if not folder or not Path(folder, name).is_file():
            pytest.skip(f"needs {name} in the folder that TRUSTGTN_DATA names")
        return Path(folder, name)

    return find


def pytest_make_parametrize_id(val):
    """An archive's bytes hold the time, and parallel workers must agree on every test's name."""
    return "bytes" if isinstance(val, bytes) else None
