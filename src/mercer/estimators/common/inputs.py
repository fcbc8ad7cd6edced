"""Checks of rows and weights, as scikit-learn's, but without their cost for plain arrays."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from mercer.estimators.common import cluster_input
from mercer.runtime.arrays import Floats
from mercer.runtime.cluster import is_distributed

INPUT_FORMAT: dict[str, Any] = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}


def _is_plain(array: Any, n_dimensions: int, type_codes: str) -> bool:
    """Say whether this is a finite, non-empty ndarray of one of these native types."""
    if type(array) is not np.ndarray or array.ndim != n_dimensions or not array.size:
        return False
    if array.dtype.char not in type_codes or not array.dtype.isnative:
        return False
    return math.isfinite(np.einsum(array, list(range(n_dimensions)), []))


def holds_objects(X: Any) -> bool:
    """Say whether the items of X are other than numbers, or rows of numbers of one length."""
    if not isinstance(X, Sequence | np.ndarray) and not hasattr(X, "iloc"):
        return False
    if is_distributed(X) or isinstance(X, str) or not len(X):
        return False
    try:
        array = np.asarray(X)
        if array.dtype == object and array.ndim == 2:
            array = array.astype(np.float64)
    except (TypeError, ValueError):
        return True
    return array.dtype.kind not in "biufc" or array.ndim > 2


def checked_objects(X: Any) -> Any:
    """Return a copy of a collection for a kernel function. The objects in it are not copied."""
    if isinstance(X, str | bytes) or not (isinstance(X, Sequence) or hasattr(X, "take")):
        raise ValueError(f"X must be a list or an array of objects, not a {type(X).__name__}.")
    return copy.copy(X)


def validated(estimator: Any, X: Any, *y: Any, reset: bool = True, **options: Any) -> Any:
    """Return X, or X and y, as ``validate_data`` does."""
    if y and is_distributed(X):
        return cluster_input.training_rows(estimator, X, *y)
    is_plain = (
        _is_plain(X, 2, "df")
        and all(_is_plain(target, 1, "dl") and len(target) == len(X) for target in y)
        and not hasattr(estimator, "feature_names_in_")
        and (reset or X.shape[1] == estimator.n_features_in_)
    )
    if not is_plain:
        return validate_data(estimator, X, *y, reset=reset, **INPUT_FORMAT, **options)
    estimator.n_features_in_ = X.shape[1]
    return (X, *y) if y else X


def check_weights(sample_weight: Any, n_rows: int | tuple[int, ...]) -> Floats:
    """Return one finite, non-negative float64 weight for each row, or for partitions of rows."""
    if isinstance(n_rows, tuple):
        weights, ends = cluster_input.row_weights(sample_weight, n_rows)
        check_weights(ends, len(ends))
        return weights
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = sample_weight
    if not _is_plain(weights, 1, "d"):
        weights = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), not {weights.shape}.")
    if weights.min() < 0:
        raise ValueError(f"sample_weight must not be negative, but has {weights.min():g}.")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; at least one must be non-zero.")
    return weights


def check_square(shape: tuple[int, int]) -> None:
    """Refuse a precomputed kernel that cannot be the training rows' own."""
    if shape[0] != shape[1]:
        raise ValueError(
            f"A precomputed kernel must be a square matrix, of shape {shape[0], shape[0]}. "
            f"Got {shape}."
        )


def weights_for(X: Any, sample_weight: Any) -> Floats:
    """Return the checked weights of X's rows, in the same blocks if X is a Dask array."""
    return check_weights(sample_weight, getattr(X, "chunks", X.shape)[0])
