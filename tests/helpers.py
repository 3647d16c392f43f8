import os
from pathlib import Path

import numpy as np
import pytest

WHOLE_GRAPH = "default", "paper"


def needs(file):
    folder = os.environ.get("TRUSTGTN_DATA")
    present = folder and Path(folder, file).exists()
    return pytest.mark.skipif(not present, reason=f"needs {file} in the folder TRUSTGTN_DATA")


def ids(ratings):
    return ratings.users.names(ratings.source), ratings.users.names(ratings.target)


def twin(model, ratings=None):
    """The same network, with ratings of its own."""
    return type(model)(model.network, model.ratings if ratings is None else ratings, model.features)


def probabilities(model, source, target, at=None):
    table = model.predict(source, target, at)
    return np.stack([table[f"p_{name}"] for name in model.levels.names], axis=1)
