"""Checks Dask collections on the workers, and makes arrays of them with the same partitions."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from mercer.runtime.arrays import Floats
from mercer.runtime.partitions import aligned, lazily, per_block, persisted

_checked_rows = partial(check_array, dtype=(np.float64, np.float32), order="C", input_name="X")


def check_targets(y: Any) -> None:
    import pandas as pd

    if pd.isna(y).any():
        raise ValueError("Input y contains NaN, or another missing value.")
    check_array(y, dtype=None, ensure_2d=False, input_name="y")


def lazy_rows(estimator: Any, X: Any, reset: bool) -> Any:
    """Check the columns now, and each partition's values when it is computed."""
    if X.ndim != 2 or (hasattr(X, "chunks") and np.isnan(X.shape[1])):
        raise ValueError(f"X must have rows and a known number of columns. It has {X.ndim} axes.")
    columns = np.empty((0, X.shape[1])) if hasattr(X, "chunks") else X._meta
    validate_data(estimator, columns, reset=reset, skip_check_array=True)
    return lazily(_checked_rows, X, np.empty(columns.shape))


def training_rows(estimator: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """Return X and y as Dask arrays that stay on the workers, in memory or spilled to disk."""
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but it is None.")
    X = persisted(lazy_rows(estimator, X, reset=True))
    if not len(X):
        raise ValueError("X has no rows.")
    y = aligned(y, X.chunks[0], "y")
    per_block(check_targets, y)
    return X, y


def _ends(weights: Floats) -> list[float]:
    return [weights.min(), weights.max()]


def row_weights(sample_weight: Any, lengths: tuple[int, ...]) -> tuple[Any, Floats]:
    """Return a weight for each row, and each partition's least and greatest, to be checked."""
    import dask.array as da

    if sample_weight is None or np.isscalar(sample_weight):
        weight = 1.0 if sample_weight is None else float(sample_weight)  # type: ignore[arg-type]
        return da.full(sum(lengths), weight, chunks=(lengths,)), np.array([weight])
    weights = aligned(sample_weight, lengths, "sample_weight").astype(float)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must have one axis, not shape {weights.shape}.")
    return weights, np.ravel(per_block(_ends, weights))
