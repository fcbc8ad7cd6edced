"""Turns a whole table into a matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mercer.preparation.columns import Column, describe_column
from mercer.runtime.arrays import Floats, Rows


def _is_numeric(X: Any) -> bool:
    return sparse.issparse(X) or (not hasattr(X, "columns") and np.asarray(X).dtype.kind in "biufc")


def _frame(X: Any) -> Any:
    import pandas as pd

    if isinstance(X, pd.DataFrame):
        return X
    if hasattr(X, "columns"):
        frame = pd.DataFrame({name: X[name].to_numpy() for name in X.columns})
        marked = (name for name in X.columns if str(X[name].dtype).startswith(("Categ", "Enum")))
        return frame.astype(dict.fromkeys(marked, "category"))
    return pd.DataFrame(
        _checked_shape(np.asarray(X, None if _is_numeric(X) else object))
    ).infer_objects()


def _checked_shape(X: Rows) -> Rows:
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


@dataclass(frozen=True)
class Table:
    """How each column is read. It has no ``columns`` if the data were a matrix of numbers."""

    n_inputs: int
    columns: tuple[Column, ...] = ()

    @classmethod
    def of(cls, X: Any, missing: tuple[str, ...] = (), day_first: bool | None = None) -> "Table":
        """Describe a data frame, an array or a sparse matrix."""
        if _is_numeric(X) and (not missing or sparse.issparse(X)):
            return cls(_checked_shape(X if sparse.issparse(X) else np.asarray(X)).shape[1])
        frame = _frame(X)
        if frame.columns.has_duplicates:
            raise ValueError(
                f"Column names repeat: {set(frame.columns[frame.columns.duplicated()])}."
            )
        columns = tuple(
            describe_column(name, frame[name], missing, day_first) for name in frame.columns
        )
        if not any(column.width for column in columns):
            raise ValueError(
                "X has no usable column: each is empty, or different text in every row."
            )
        return cls(len(columns), columns)

    @property
    def width(self) -> int:
        """How many columns the matrix has."""
        return sum(column.width for column in self.columns) or self.n_inputs

    @property
    def is_indicator(self) -> Floats:
        """Which columns of the matrix only mark a category or a missing cell."""
        marks = [
            column.kind == "category" or (column.marks_missing and place == column.width - 1)
            for column in self.columns
            for place in range(column.width)
        ]
        return np.array(marks) if marks else np.zeros(self.n_inputs, bool)

    def encode(self, X: Any) -> Rows:
        """Return float64 rows, with NaN for missing cells. Named columns are matched by name."""
        if not self.columns:
            X = X.tocsr() if sparse.issparse(X) else np.asarray(X)
            matrix = self._checked_width(_checked_shape(X)).astype(np.float64, copy=False)
            if np.isinf(matrix.data if sparse.issparse(X) else matrix).any():
                raise ValueError("X contains infinity.")
            return matrix
        frame, names = _frame(X), [column.name for column in self.columns]
        if not hasattr(X, "columns"):
            self._checked_width(frame).columns = names
        used = [column for column in self.columns if column.width]
        if absent := [column.name for column in used if column.name not in frame.columns]:
            raise ValueError(f"X lacks the columns {absent}, which the model was fitted to.")
        return np.hstack([column.encode(frame[column.name]) for column in used])

    def _checked_width(self, X: Any) -> Any:
        if X.shape[1] != self.n_inputs:
            raise ValueError(
                f"X has {X.shape[1]} features, but Tuned is expecting {self.n_inputs} "
                "features as input."
            )
        return X
