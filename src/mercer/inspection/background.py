"""The background of explanations: made-up rows that are distributed as the training rows are.

A column's cells summarise equal strata of its sorted values, as in a Latin hypercube. They are
arranged in rows by ranks that are drawn from Gaussians, each fitted to a few neighbouring rows, so
that the columns depend on each other as they do in the data.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from mercer.runtime.arrays import Floats, Indices, Rows, dense
from mercer.tables.dependence import individuals_of, nearest_of_individuals
from mercer.tables.schema.frames import is_frame, named_rows, pandas_frame
from mercer.tables.schema.schema import Schema

WHOLE_ROW = "row"
"""The name of the one column of rows such as documents."""
_MIN_ROWS, _MAX_ROWS, _MAX_CELLS = 8, 256, 2**13
_MIN_STRATUM = 4
_N_NEIGHBOURS, _MAX_POOL = 8, 2000
_MAX_SAMPLED_ROWS, _MAX_SAMPLED_CELLS = 20_000, 2**22
_WIDEST_TABLE = 2000
_CONTINUOUS = ("length", "score", "component")
"""The roles of features that each have a meaning without the rest of their column's."""
_AVERAGEABLE = ("number", "indicator", "missing", *_CONTINUOUS)


class FeatureGroup(NamedTuple):
    """Features whose values belong together, such as a date's."""

    features: list[int]
    is_averaged: bool
    """Whether a stratum is summarised by its mean, and not by its median row."""


def feature_groups(schema: Schema) -> list[FeatureGroup]:
    """Return a group for each column, but one for each feature of a text or a vector."""
    members: dict[tuple[int, int], list[int]] = {}
    for k, feature in enumerate(schema.features):
        is_vector = schema.columns and schema.columns[feature.source].kind == "vector"
        is_alone = is_vector or feature.role in _CONTINUOUS
        members.setdefault((feature.source, k if is_alone else -1), []).append(k)
    return [
        FeatureGroup(features, all(schema.features[k].role in _AVERAGEABLE for k in features))
        for features in members.values()
    ]


def floor_power(number: float) -> int:
    """Return the largest power of two up to the number, or 1. Such sizes divide each other."""
    return 2 ** int(math.log2(max(number, 1)))


def _summaries(X: Rows, weights: Floats, count: int, is_averaged: bool) -> Rows:
    """Return the mean or the median row of each of ``count`` equal strata of sorted rows."""
    ends = weights.cumsum() * (count / weights.sum())
    medians = X[ends.searchsorted(np.arange(count) + 0.5)]
    if not is_averaged:
        return medians
    edges = np.union1d(ends.clip(max=count), np.arange(count + 1))
    middles = (edges[:-1] + edges[1:]) / 2
    strata, rows = middles.astype(int).clip(max=count - 1), ends[:-1].searchsorted(middles)
    shares = sparse.csr_array((np.diff(edges), (strata, range(len(rows)))))
    # Measured from the median, the mean of equal values is exactly that value.
    return medians + shares @ (X[rows] - medians[strata])


def _sort_keys(block: Rows, group: FeatureGroup) -> Floats:
    """Return a number for each row of a group's features, which equal rows share."""
    if group.is_averaged:
        return block @ np.arange(1.0, block.shape[1] + 1)
    return rankdata(np.unique(dense(block), axis=0, return_inverse=True)[1].ravel())


def _arrangement(keys: Floats, weights: Floats, count: int, row_groups: Indices | None) -> Indices:
    """Return each made-up row's stratum in each column of ``keys``."""
    random = np.random.default_rng(0)
    pool = random.permutation(len(keys))[:_MAX_POOL]
    ranks, n_neighbours = rankdata(keys[pool], axis=0), min(_N_NEIGHBOURS, len(pool))
    anchors = random.choice(len(pool), count, p=weights[pool] / weights[pool].sum())
    owners = individuals_of(ranks, None if row_groups is None else row_groups[pool])
    distances = cdist(ranks[anchors], ranks, "cityblock")
    near = ranks[nearest_of_individuals(distances, owners, n_neighbours)]
    means, factors = near.mean(axis=1), random.normal(size=(count, n_neighbours, 1))
    draws = means + (factors * (near - means[:, None])).sum(axis=1) / np.sqrt(n_neighbours)
    return (draws + random.uniform(0, 0.25, draws.shape)).argsort(axis=0).argsort(axis=0)


def made_up_rows(
    X: Rows,
    weights: Floats,
    groups: list[FeatureGroup],
    count: int,
    row_groups: Indices | None = None,
) -> Rows:
    """Return ``count`` rows, a power of two, that summarise X. Averaging keeps a feature's mean."""
    columns = X.tocsc() if sparse.issparse(X) else X
    blocks = [columns[:, group.features] for group in groups]
    keys = list(map(_sort_keys, blocks, groups))
    arrangement = _arrangement(np.column_stack(keys), weights, count, row_groups)
    parts = []
    for block, key, group, ranks in zip(blocks, keys, groups, arrangement.T, strict=True):
        order = key.argsort(kind="stable")
        # A mean is of several rows, so that it gives no cell away.
        n_strata = min(count, floor_power(len(key) / _MIN_STRATUM)) if group.is_averaged else count
        cells = _summaries(block[order], weights[order], n_strata, group.is_averaged)
        parts.append(cells[ranks * n_strata // count])
    rows = sparse.hstack(parts, format="csr") if sparse.issparse(X) else np.hstack(parts)
    return rows[:, np.argsort(np.concatenate([group.features for group in groups]))]


def sampled_rows(X: Any, weights: Floats) -> Indices:
    """Return the rows that have weight, or as many of them as a background is made from."""
    width = math.prod(getattr(X, "shape", ())[1:2])
    count = min(_MAX_SAMPLED_ROWS, _MAX_SAMPLED_CELLS // min(width, _WIDEST_TABLE))
    return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(weights))[:count])


def _size(n_columns: int) -> int:
    """Return the number of background rows, which is lower for a wide table."""
    return floor_power(min(max(_MAX_CELLS / n_columns, _MIN_ROWS), _MAX_ROWS))


def background_of(
    X: Rows, weights: Floats, schema: Schema, row_groups: Indices | None = None
) -> Rows:
    """Return the background of preprocessed rows. With very many columns, it is one row.

    That is the mean, or for sparse rows such as documents an empty row. ``row_groups`` are the
    user's: no row is made from one of them alone.
    """
    if schema.n_inputs > _WIDEST_TABLE:
        if sparse.issparse(X):
            return sparse.csr_array((1, X.shape[1]))
        return np.average(X, axis=0, weights=weights, keepdims=True)
    if not schema.columns:
        X = dense(X)
    groups = feature_groups(schema)
    return made_up_rows(X, weights, groups, _size(len(groups)), row_groups)


def raw_background_of(X: Any, weights: Floats) -> Any:
    """Return the background of raw rows, for a Pipeline's steps: a frame of recombined cells."""
    if sparse.issparse(X):
        return background_of(X, weights, Schema(X.shape[1]))
    if not _has_columns(X):
        rows = _summaries(np.arange(len(weights)), weights, _MAX_ROWS, is_averaged=False)
        return whole_rows(X).iloc[rows]
    frame = pandas_frame(X)
    # Any cell may be a category to the steps, so none is averaged.
    orders = [
        (cells if cells.dtype.kind in "biufmM" else cells.astype(str)).rank(na_option="top")
        for _, cells in frame.items()
    ]
    keys, count = np.column_stack(orders), _size(frame.shape[1])
    groups = [FeatureGroup([k], False) for k in range(frame.shape[1])]
    wanted = made_up_rows(keys, weights, groups, count)
    return with_cells_of(frame, (keys[:, None] == wanted).argmax(axis=0))


def _has_columns(X: Any) -> bool:
    """Say whether raw rows form a table, and are not documents, images or other objects."""
    if is_frame(X) or hasattr(X, "ndim"):
        return is_frame(X) or X.ndim == 2
    if named_rows(X):
        return len(set(map(frozenset, map(dict, X)))) == 1
    are_lists = all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) == 1 for row in X)
    return are_lists and len(set(map(len, X))) == 1


def whole_rows(X: Any) -> pd.DataFrame:
    """Return rows that have no columns as the cells of one."""
    return pd.DataFrame({WHOLE_ROW: np.fromiter(X, object)})


def with_cells_of(frame: pd.DataFrame, rows: Indices) -> pd.DataFrame:
    """Return the frame whose cell (i, j) is ``frame``'s cell (rows[i, j], j)."""
    columns = [cells.array.take(rows[:, j]) for j, (_, cells) in enumerate(frame.items())]
    return pd.DataFrame(dict(enumerate(columns))).set_axis(frame.columns, axis=1)
