"""A bounded sample of Dask's rows, for the search and for the default models."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mercer.estimators.common.cluster_input import check_targets
from mercer.estimators.common.inputs import check_weights
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.cluster import is_distributed
from mercer.runtime.memory import free_memory
from mercer.runtime.pairing import check_pairing, joined, retried, without_data_loss
from mercer.runtime.partitions import (
    aligned,
    block_lengths,
    count_weighted,
    lazily,
    per_block,
    sample_rows,
    take,
)
from mercer.runtime.row_order import unordered_sources

MAX_ROWS, _MIN_ROWS, _MAX_CELLS = 50_000, 5000, 10**7
_ROWS_PER_CLASS, _MAX_CLASSES = 10, 10_000
_MIN_SHARE = 0.3
_BYTES_PER_CELL = 200
"""Measured, at the peak of a default model's fit, and with a quarter to spare."""


@dataclass(frozen=True)
class ClusterRows:
    """All the rows, and where the sample's are among them."""

    X: Any
    y: Any
    weights: Any
    lengths: tuple[int, ...]
    """The rows in each partition."""
    sampled: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    factors: Floats | float = 1.0
    """Of the sample's weights. They undo the excess of the rare classes' rows."""
    is_partial: bool = False
    """Whether the sample lacks some of the rows that have weight."""
    others: dict[str, Any] = field(default_factory=dict)
    """Further columns, such as the groups, as Dask arrays or None."""

    def with_sample(self, has_classes: bool, random: Any, factor: int) -> "ClusterRows":
        """Check y, and draw a sample with every class, of ``factor`` times the usual size."""
        per_block(check_targets, self.y)
        size = factor * min(MAX_ROWS, max(_MIN_ROWS, _MAX_CELLS // self.X.shape[1]))
        n_rows = count_weighted(self.weights)
        if factor > 1:
            size = _default_models_size(size, n_rows, self.X.shape[1])
        rows, is_partial = sample_rows(self.weights, size, random), n_rows > size
        if not (has_classes and is_partial):
            return replace(self, sampled=rows, is_partial=is_partial)
        rows, factors = _with_rare_classes(self.y, self.weights, rows)
        return replace(self, sampled=rows, factors=factors, is_partial=True)


def _default_models_size(size: int, n_rows: int, width: int) -> int:
    """Return the size of a sample that a default model is fitted to, at most ``size``.

    The more rows there are besides, the less that model counts beside the members of all rows.
    """
    share = min(max(2 * size / max(n_rows, 1), _MIN_SHARE), 1)
    return min(int(share * size), max(free_memory() // (_BYTES_PER_CELL * width), _MIN_ROWS))


def sample_cluster_rows(
    draw: Callable[[ClusterRows], ClusterRows], X: Any, y: Any, sample_weight: Any, **others: Any
) -> tuple[ClusterRows, list[Any]]:
    """Return all the rows, and the sample's X, y, weights and ``others`` as local data.

    ``draw`` returns the rows with a sample. It is called again if shuffled rows are lost.
    """

    def sample(rows: ClusterRows, columns: list[Any]) -> tuple[ClusterRows, list[Any]]:
        rows = replace(draw(rows), others=dict(zip(others, columns, strict=True)))
        features, targets, weights, *columns = (
            None if each is None else take(each, rows.sampled, rows.lengths)
            for each in (rows.X, rows.y, rows.weights, *columns)
        )
        return rows, [features, targets, weights * np.asarray(rows.factors), *columns]

    def sample_shuffled() -> tuple[ClusterRows, list[Any]]:
        with without_data_loss():
            # The final fit joins the columns again, and checks them itself.
            features, targets, weights, *columns = joined(is_checked=False, **inputs)
            lengths = targets.chunks[0]
            check_weights(weights, lengths)
            if not is_distributed(weights):
                constant = partial(_constant, 1.0 if weights is None else weights)
                weights = lazily(constant, targets, np.empty(0))
            return sample(ClusterRows(features, targets, weights.astype(float), lengths), columns)

    inputs = {"X": X, "y": y, "sample_weight": sample_weight, **others}
    check_pairing(**inputs)
    if y is not None and unordered_sources(X):
        return retried(sample_shuffled)
    lengths = block_lengths(X)
    rows = ClusterRows(X, aligned(y, lengths, "y"), check_weights(sample_weight, lengths), lengths)
    columns = [
        None if each is None else aligned(each, lengths, name) for name, each in others.items()
    ]
    return sample(rows, columns)


def _constant(weight: float, block: Any) -> Floats:
    return np.full(len(block), weight, float)


def _class_totals(labels: Any, weights: Floats) -> Any:
    """Return a Series of each class's weight, by label."""
    return pd.Series(weights).groupby(labels).sum()


def _class_examples(y: Any, weights: Floats) -> tuple[Indices, int, Any]:
    """Return a block's first few rows of each class, its length, and its classes' weights."""
    rows = weights.nonzero()[0]
    labels = y[rows].ravel().astype(str)
    order = np.argsort(labels, kind="stable")
    ranks = np.arange(len(order)) - labels[order].searchsorted(labels[order])
    examples = rows[order[ranks < _ROWS_PER_CLASS]][: _MAX_CLASSES * _ROWS_PER_CLASS]
    return examples, len(y), _class_totals(labels, weights[rows])


def _with_rare_classes(y: Any, weights: Any, rows: Indices) -> tuple[Indices, Floats]:
    """Return ``rows`` and a few more of each class that has too few, and their weights' factors.

    With those factors, such a class has the share of the weight that it has among all rows.
    """
    examples, counts, totals = zip(*per_block(_class_examples, y, weights), strict=True)
    starts = np.cumsum([0, *counts[:-1]])
    extra = np.concatenate([each + start for each, start in zip(examples, starts, strict=True)])
    labels, seen = np.unique(take(y, rows).astype(str), return_counts=True)
    common = labels[seen >= _ROWS_PER_CLASS]
    rows = np.union1d(rows, extra[~np.isin(take(y, extra).ravel().astype(str), common)])
    labels = take(y, rows).ravel().astype(str)
    sampled = _class_totals(labels, take(weights, rows))
    ratios = pd.concat(totals).groupby(level=0).sum()[sampled.index] / sampled
    usual = ratios.max()
    if len(common):  # Their rows are a random sample, and keep their weights.
        ratios[common] = usual = np.average(ratios[common], weights=sampled[common])
    return rows, ratios[labels].to_numpy() / usual
