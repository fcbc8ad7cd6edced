"""Converts frames, arrays and dicts to pandas, which is imported only when used."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from mercer.runtime.arrays import Floats, Rows
from mercer.tables.schema.cells import is_sequence


def is_frame(X: Any) -> bool:
    """Say whether X is a frame of pandas, Polars, Arrow or the like."""
    return hasattr(X, "columns")


def named_rows(X: Any) -> list[Any]:
    """Return the rows of a dict, or of a list of dicts or labelled Series. Other data have none."""
    if isinstance(X, Mapping) and not sparse.issparse(X):  # SciPy's DOK format is a dict.
        return [X]
    first: Any = X[0] if isinstance(X, list | tuple) and X else None
    has_labels = hasattr(first, "keys") and list(first.keys()) != list(range(len(first)))
    return list(X) if has_labels else []


def as_array(X: Any) -> Any:
    """Return dense rows as an array: of numbers if all cells are, and otherwise of objects."""
    with suppress(ValueError):  # A cell may hold a vector.
        if (cells := np.asarray(X)).dtype.kind in "biufc":
            return cells
    cells = np.asarray(X, object)
    if cells.ndim == 1 and any(map(is_sequence, cells)):
        raise ValueError("The rows of X have different lengths.")
    return cells


def is_numeric(X: Any) -> bool:
    """Say whether X is a matrix of numbers, without names."""
    if is_frame(X) or named_rows(X):
        return False
    return sparse.issparse(X) or as_array(X).dtype != object


def _from_arrow(data: Any) -> Any:
    """Return a table or a column in pandas' usual types, with 64-bit whole numbers exact."""
    import pandas as pd

    exact = {"int64": pd.Int64Dtype(), "uint64": pd.UInt64Dtype()}
    return data.to_pandas(date_as_object=False, types_mapper=lambda kind: exact.get(str(kind)))


def pandas_frame(X: Any) -> Any:
    """Return a frame of any library, dicts or dense rows as a pandas frame of the usual types."""
    import pandas as pd
    import pyarrow as pa

    if rows := named_rows(X):
        return pd.DataFrame(list(map(dict, rows)), dtype=object).convert_dtypes()
    if not is_frame(X):
        return pd.DataFrame(checked_shape(as_array(X))).infer_objects()
    if type(X).__module__.startswith(("polars", "pyarrow")):
        return _from_arrow(X)
    if not isinstance(X, pd.DataFrame):
        return (
            X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame({c: X[c] for c in X.columns})
        )
    if typed := [
        k for k, dtype in enumerate(X.dtypes.tolist()) if isinstance(dtype, pd.ArrowDtype)
    ]:
        X = X.copy(deep=False)
        for k in typed:
            X.isetitem(k, _from_arrow(pa.array(X.iloc[:, k].array)).array)
    return X


def check_index(X: Any, **others: Any) -> None:
    """Refuse pandas inputs that have X's index in another order, since rows pair by position."""
    import pandas as pd

    for name, each in others.items():
        if not isinstance(X, pd.DataFrame) or not isinstance(each, pd.Series | pd.DataFrame):
            continue
        is_same = len(X) != len(each) or X.index.equals(each.index)
        if not is_same and set(X.index) == set(each.index):
            raise ValueError(
                f"X and {name} have the same index in different orders. Align them with "
                f"{name}.loc[X.index], or give {name}.to_numpy() if they pair by position."
            )


def column_labels(X: Any) -> list[Any]:
    """Return the columns' names; those of an array are x0, x1 and so on."""
    return list(pandas_frame(X)) if is_frame(X) else [f"x{k}" for k in range(np.shape(X)[1])]


def checked_shape(X: Rows) -> Rows:
    """Return X if it is a real, non-empty matrix. The errors are worded as scikit-learn's."""
    if X.ndim != 2:
        raise ValueError(
            f"Expected 2D data, got shape {X.shape}. Reshape your data to rows and columns: "
            "for one column, give pandas.DataFrame(X)."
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
