"""Converts frames and arrays of any library to pandas, which is imported only when used."""

from typing import Any

import numpy as np
from scipy import sparse

from mercer.runtime.arrays import Floats, Rows


def is_numeric(X: Any) -> bool:
    """Say whether X is a matrix of numbers, without names."""
    return sparse.issparse(X) or (not hasattr(X, "columns") and np.asarray(X).dtype.kind in "biufc")


def pandas_frame(X: Any) -> Any:
    """Return another library's frame, or dense rows, as a pandas frame."""
    import pandas as pd

    if isinstance(X, pd.DataFrame):
        return X
    if hasattr(X, "to_pandas") and hasattr(X, "columns"):
        return X.to_pandas()
    if hasattr(X, "columns"):
        return pd.DataFrame({name: X[name].to_numpy() for name in X.columns})
    return pd.DataFrame(
        checked_shape(np.asarray(X, None if is_numeric(X) else object))
    ).infer_objects()


def column_labels(X: Any) -> list[Any]:
    """Return the columns' names; those of an array are x0, x1 and so on."""
    return list(getattr(X, "columns", [f"x{k}" for k in range(np.shape(X)[1])]))


def checked_shape(X: Rows) -> Rows:
    """Return X if it is a real, non-empty matrix. The errors are worded as scikit-learn's."""
    if X.ndim != 2:
        raise ValueError(
            f"Expected 2D data, got shape {X.shape}. Reshape your data to rows and columns."
        )
    if not X.shape[0] or not X.shape[1]:
        raise ValueError(
            f"X has {X.shape[0]} sample(s) and {X.shape[1]} feature(s) (shape={X.shape}) "
            "while a minimum of 1 is required."
        )
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    return X


def holds_numbers(dtype: Any) -> bool:
    """Say whether a column's type is of real numbers or truth values."""
    return dtype.kind in "biuf"


def numbers_at(frame: Any, positions: list[int]) -> Floats:
    """Return these columns as a matrix, with NaN for missing cells."""
    return frame.iloc[:, positions].to_numpy(float, na_value=np.nan)
