"""``Tuned`` on Dask's rows: it learns from a bounded sample, and refits to all where they lie."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mercer.estimators.base import check_weights
from mercer.estimators.cluster_input import check_targets
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.partitions import aligned, block_lengths, per_block, sample_rows, take

MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS, _ROWS_PER_CLASS, _MOST_CLASSES = (
    50_000,
    5000,
    10**7,
    10,
    10_000,
)


@dataclass(frozen=True)
class ClusterRows:
    """All the rows, and where the sample's are among them."""

    X: Any
    y: Any
    weights: Any
    sampled: Indices


def _class_examples(y: Any, weights: Floats) -> tuple[Indices, int]:
    """Return a block's first few rows of each class, and its length."""
    rows = weights.nonzero()[0]
    labels = y[rows].ravel().astype(str)
    order = np.argsort(labels, kind="stable")
    ranks = np.arange(len(order)) - labels[order].searchsorted(labels[order])
    return rows[order[ranks < _ROWS_PER_CLASS]][: _MOST_CLASSES * _ROWS_PER_CLASS], len(y)


def draw_sample(
    X: Any, y: Any, sample_weight: Any, groups: Any, has_classes: bool, random: Any
) -> tuple[ClusterRows, tuple[Any, Any, Any, Any]]:
    """Return all rows, and a local X, y, weights and groups in which every class occurs."""
    lengths = block_lengths(X)
    y, weights = aligned(y, lengths, "y"), check_weights(sample_weight, lengths)
    per_block(check_targets, y)
    size = min(MOST_ROWS, max(_FEWEST_ROWS, _MOST_CELLS // X.shape[1]))
    rows = sample_rows(weights, size, random)
    if has_classes and len(rows) == size:
        examples, counts = zip(*per_block(_class_examples, y, weights), strict=True)
        extra = np.concatenate(
            [each + start for each, start in zip(examples, np.cumsum([0, *counts]), strict=False)]
        )
        labels, (known, seen) = (
            take(y, extra).ravel(),
            np.unique(take(y, rows).astype(str), return_counts=True),
        )
        rows = np.union1d(rows, extra[~np.isin(labels.astype(str), known[seen >= _ROWS_PER_CLASS])])
    groups = None if groups is None else take(aligned(groups, lengths, "groups"), rows)
    sample = take(X, rows, lengths), take(y, rows), take(weights, rows), groups
    return ClusterRows(X, y, weights, rows), sample
