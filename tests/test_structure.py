"""The package keeps to its map, and a new network needs nothing but the protocol."""

import ast
import re
from pathlib import Path

import pytest
from torch import nn

from tests.helpers import ids
from trustgtn_fast import Config, InputError, TrustModel
from trustgtn_fast.experiments.rules import commonest_level
from trustgtn_fast.models import Network, network

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "trustgtn_fast"


def rows_of_the_map():
    """Each top-level file and folder, with its row in the table of docs/development.md."""
    page = (ROOT / "docs" / "development.md").read_text(encoding="utf-8")
    table = page.split("## Map")[1].split("\n\n")[2]
    cells = [line.split("|")[1] for line in table.splitlines()[2:]]
    return {
        name: row
        for row, cell in enumerate(cells)
        for name in re.findall(r"`(\w+)(?:\.py|/)`", cell)
    }


def imported_parts(source):
    """The top-level parts of the package, and `bench`, that are imported anywhere in the code."""
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        for top, *rest in (name.split(".") for name in names):
            if top == "bench":
                yield top
            elif top == PACKAGE.name and rest != ["__version__"]:
                yield rest[0] if rest else "__init__"


def upward_imports(part, source):
    rows = rows_of_the_map()
    return {other for other in imported_parts(source) if rows.get(other, -1) < rows[part]}


def test_imports_point_down_the_map():
    for path in PACKAGE.rglob("*.py"):
        part = Path(path.relative_to(PACKAGE).parts[0]).stem
        assert not upward_imports(part, path.read_text(encoding="utf-8")), path


@pytest.mark.parametrize(
    "line",
    ["from trustgtn_fast.models import Task", "from trustgtn_fast import Config", "import bench"],
)
def test_an_upward_import_is_found(line):
    assert upward_imports("nn", f"def late():\n    {line}")


def test_a_network_of_ones_own(split, tmp_path, monkeypatch):
    monkeypatch.setattr(network, "_NETWORKS", {})

    class Additive(Network, name="additive"):
        def __init__(self, config, sizes, backend):
            super().__init__(config, sizes, backend)
            self.roles = nn.Linear(sizes.inputs, 2 * sizes.levels)

        def encode(self, view):
            return self.roles(view.inputs).unflatten(1, (2, -1))

        def decode(self, users, pairs, features):
            return users[pairs.source, 0] + users[pairs.target, 1]

    config = Config(network="additive", epochs=60, learning_rate=0.1)
    model, test = TrustModel.fit(split.ratings[split.train], config), split.ratings[split.test]
    assert model.evaluate(test)["f1_micro"] > commonest_level(split, split.test)["f1_micro"] + 0.08
    model.save(tmp_path)
    loaded = TrustModel.load(tmp_path)
    assert type(loaded.network) is Additive and loaded.predict(*ids(test)) == model.predict(
        *ids(test)
    )
    assert len(loaded.standing()) == 400 and loaded.explain("1", "2").level in model.levels.names

    network._NETWORKS.clear()
    with pytest.raises(InputError, match="first import the module that defines it"):
        TrustModel.load(tmp_path)
