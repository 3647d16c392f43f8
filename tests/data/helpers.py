import numpy as np
import pytest


def published_test_rows(level, share, seed):
    """The rows that scikit-learn holds out, as it did for the published results."""
    splitter = pytest.importorskip("sklearn.model_selection").StratifiedShuffleSplit
    _, test = next(splitter(1, test_size=share, random_state=seed).split(level, level))
    return np.sort(test)


def spelled(ratings):
    """The ratings as (source id, target id, level name)."""
    source = ratings.users.names(ratings.source).to_pylist()
    target = ratings.users.names(ratings.target).to_pylist()
    level = [ratings.levels.names[i] for i in ratings.level]
    return list(zip(source, target, level, strict=True))
