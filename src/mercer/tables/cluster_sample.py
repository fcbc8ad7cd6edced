"""A bounded sample of Dask's rows for the search. The final fit is to all, on the workers."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mercer.estimators.common.cluster_input import check_targets
from mercer.estimators.common.inputs import check_weights
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.partitions import aligned, block_lengths, per_block, sample_rows, take

MAX_ROWS, _MIN_ROWS, _MAX_CELLS = 50_000, 5000, 10**7
_ROWS_PER_CLASS, _MAX_CLASSES = 10, 10_000


@dataclass(frozen=True)
class ClusterRows:
    """All the rows, and where the sample's are among them."""

    X: Any
    y: Any
    weights: Any
    lengths: tuple[int, ...]
    """The rows in each partition."""
    sampled: Indices = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def from_collections(cls, X: Any, y: Any, sample_weight: Any) -> "ClusterRows":
        """Return the rows with y and the weights partitioned as X is, and no sample yet."""
        lengths = block_lengths(X)
        return cls(X, aligned(y, lengths, "y"), check_weights(sample_weight, lengths), lengths)

    def with_sample(self, has_classes: bool, random: Any, factor: int) -> "ClusterRows":
        """Check y, and draw a sample with every class, of ``factor`` times the usual size."""
        per_block(check_targets, self.y)
        size = factor * min(MAX_ROWS, max(_MIN_ROWS, _MAX_CELLS // self.X.shape[1]))
        rows = sample_rows(self.weights, size, random)
        if has_classes and len(rows) == size:
            rows = np.union1d(rows, _rows_of_rare_classes(self.y, self.weights, rows))
        return replace(self, sampled=rows)

    def sample(self) -> tuple[Any, Any, Floats]:
        """Return the sample's X, y and weights."""
        X = take(self.X, self.sampled, self.lengths)
        return X, take(self.y, self.sampled), take(self.weights, self.sampled)

    def sample_of(self, values: Any, name: str) -> Any:
        """Return the sample's share of one more column, if there is one."""
        return None if values is None else take(aligned(values, self.lengths, name), self.sampled)


def _class_examples(y: Any, weights: Floats) -> tuple[Indices, int]:
    """Return a block's first few rows of each class, and its length."""
    rows = weights.nonzero()[0]
    labels = y[rows].ravel().astype(str)
    order = np.argsort(labels, kind="stable")
    ranks = np.arange(len(order)) - labels[order].searchsorted(labels[order])
    return rows[order[ranks < _ROWS_PER_CLASS]][: _MAX_CLASSES * _ROWS_PER_CLASS], len(y)


def _rows_of_rare_classes(y: Any, weights: Any, rows: Indices) -> Indices:
    """Return a few rows of each class that has too few among ``rows``."""
    examples, counts = zip(*per_block(_class_examples, y, weights), strict=True)
    starts = np.cumsum([0, *counts[:-1]])
    extra = np.concatenate([each + start for each, start in zip(examples, starts, strict=True)])
    labels, seen = np.unique(take(y, rows).astype(str), return_counts=True)
    is_common = np.isin(take(y, extra).ravel().astype(str), labels[seen >= _ROWS_PER_CLASS])
    return extra[~is_common]
