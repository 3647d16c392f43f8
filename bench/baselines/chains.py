"""Pair features from SciPy's sparse products, sampled at the pairs asked for."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from trustgtn_fast.data import Ratings

BLOCK_PATHS = 2**22  # the whole product would take gigabytes


class ScipyChains:
    """`ChainIndex.features`. One complex product gives both the counts and their weighted sums."""

    def __init__(self, ratings: Ratings) -> None:
        self.users, self.levels = users, levels = len(ratings.users), len(ratings.levels)
        steps = ratings[ratings.source != ratings.target]
        start, end = np.r_[steps.source, steps.target], np.r_[steps.target, steps.source]
        kind, kinds = np.r_[steps.level, steps.level + levels], 2 * levels
        degree = np.bincount(start, minlength=users)
        worth = 1 + 4j / np.sqrt(1 + degree)
        # Row (u, first kind) of `first`, times `second`, has a chain in column (v, second kind).
        self.first = _matrix(worth[end], start * kinds + kind, end, (users * kinds, users))
        self.second = _matrix(np.ones(len(end)), start, end * kinds + kind, (users, users * kinds))
        paths = np.bincount(start, degree[end], minlength=users).cumsum()
        cuts = np.searchsorted(paths, np.arange(BLOCK_PATHS, paths[-1], BLOCK_PATHS))
        self.blocks = np.unique(np.r_[0, cuts, users])

    def features(self, source: NDArray, target: NDArray) -> NDArray[np.float32]:
        pairs, place = np.unique(source * self.users + target, return_inverse=True)
        source, target = np.divmod(pairs, self.users)
        kinds = 2 * self.levels
        chains = np.zeros((len(pairs), kinds, kinds), np.complex64)
        for low, high in pairwise(self.blocks):
            span = slice(*np.searchsorted(source, [low, high]))
            entries = np.ones(span.stop - span.start), source[span] - low, target[span]
            wanted = _matrix(*entries, (high - low, self.users))
            wanted = sparse.kron(wanted, np.ones((kinds, kinds), np.complex64), "csr")
            found = (self.first[low * kinds : high * kinds] @ self.second).multiply(wanted).tocoo()
            (u, first), (v, second) = (np.divmod(i.astype(np.int64), kinds) for i in found.coords)
            chains[np.searchsorted(pairs, (u + low) * self.users + v), first, second] = found.data

        same = source == target
        chains[same] = 0
        chains = chains.reshape(len(pairs), -1)
        replies = [self.second[target, source * kinds + level].real for level in range(self.levels)]
        shares = np.column_stack(replies) / np.maximum(sum(replies), 1)[:, None]
        return np.column_stack([same, shares, np.log1p(chains.real), np.log1p(chains.imag)])[place]


def _matrix(
    values: NDArray, row: NDArray, column: NDArray, shape: tuple[int, int]
) -> sparse.csr_array:
    indices = row.astype(np.int32), column.astype(np.int32)
    return sparse.csr_array((values, indices), shape, dtype=np.complex64)
