"""Maps of the rows, which a kernel applies before its formula."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mercer.kernels.parameters import Parameterised, items_of
from mercer.kernels.points import squared_norms
from mercer.runtime.arrays import Floats, Rows, dense


class RowMap(Parameterised, ABC):
    """A function of one row, applied to many."""

    @abstractmethod
    def __call__(self, X: Rows) -> Rows:
        """Return new rows of any width, for float64 rows that are dense or CSR. X is not changed.

        It may be called from several threads at once.
        """


@dataclass(eq=False, repr=False)
class Columns(RowMap):
    """Keeps the columns at these positions."""

    columns: Any

    def __post_init__(self) -> None:
        items = items_of(self.columns)
        are_whole = all(type(item) is int or isinstance(item, np.integer) for item in items)
        is_accepted = items and are_whole and min(items) >= 0
        self._require("columns", is_accepted, "a list of column positions, counted from 0")

    def __call__(self, X: Rows) -> Rows:
        columns = np.asarray(self.columns)
        if columns.max() >= X.shape[1]:
            raise ValueError(
                f"The kernel's columns include {columns.max()}, but X has only {X.shape[1]} "
                "columns, counted from 0."
            )
        return X[:, columns] if sparse.issparse(X) else X.take(columns, axis=1)


@dataclass(eq=False, repr=False)
class LengthScales(RowMap):
    """Divides each column by its length scale."""

    length_scale: Any

    def __post_init__(self) -> None:
        self._check_positive("length_scale", may_be_vector=True)

    def __call__(self, X: Rows) -> Rows:
        lengths = np.asarray(self.length_scale, float)
        if lengths.size not in (1, X.shape[1]):
            raise ValueError(
                f"The kernel has {lengths.size} length scales, but it acts on {X.shape[1]} columns."
            )
        if not sparse.issparse(X):
            return X / lengths
        of_entries = np.broadcast_to(lengths, X.shape[1])[X.indices]
        return type(X)((X.data / of_entries, X.indices, X.indptr), X.shape)


def _divided(X: Rows, sizes: Floats) -> Rows:
    factors = 1 / np.where(sizes > 1e-300, sizes, 1.0)
    return sparse.diags_array(factors) @ X if sparse.issparse(X) else X * factors[:, None]


@dataclass(eq=False, repr=False)
class UnitRows(RowMap):
    """Scales each row to length 1. A row of zeros stays zero."""

    def __call__(self, X: Rows) -> Rows:
        # Dividing by the largest entry first keeps the squares in range.
        X = _divided(X, dense(abs(X).max(axis=1)).ravel())
        return _divided(X, np.sqrt(squared_norms(X)))
