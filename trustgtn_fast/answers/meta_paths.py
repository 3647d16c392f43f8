"""The meta-paths that a network has learned."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import torch

from trustgtn_fast.graph import Relations
from trustgtn_fast.models import Network

MAX_META_PATHS = 200  # per layer and channel


def meta_paths(network: Network, levels: Sequence[str]) -> Iterator[pa.Table]:
    """Each layer's and channel's heaviest meta-paths, weighed as in Eq. 6."""
    relations = Relations.of(network.config, len(levels)).names(levels)
    for depth, logits in enumerate(network.filters(), start=1):
        filters = logits.detach().softmax(-1).cpu()
        for channel, alphas in enumerate(filters.unbind(1), start=1):
            paths: list[list[str]] = [[]]
            weights = filters.new_ones(1)
            for alpha in alphas:
                longer = torch.outer(weights, alpha).flatten()
                weights, kept = longer.topk(min(MAX_META_PATHS, len(longer)))
                steps = (divmod(index, len(relations)) for index in kept.tolist())
                paths = [[*paths[path], relations[relation]] for path, relation in steps]
            yield pa.table(
                {
                    "layer": [depth] * len(paths),
                    "channel": [channel] * len(paths),
                    "meta_path": [" > ".join(path) for path in paths],
                    "weight": weights.numpy(),
                }
            )
