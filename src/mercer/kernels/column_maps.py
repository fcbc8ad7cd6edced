"""The row maps of a learnt kernel: a piecewise linear function of each column, and a linear map."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mercer.kernels.row_maps import RowMap
from mercer.runtime.arrays import Floats, Indices, Rows, read_only
from mercer.runtime.jit import compiled, inlined
from mercer.runtime.simd import MAX_LANES, Vector, lane_count, load, splat, store, sum_of


@inlined
def _ramp(values: Vector, low: float, high: float) -> Vector:
    return min(max((values - low) * (1 / (high - low)), 0.0), 1.0)


@inlined
def _gather(matrix: Floats, width: int, column: int, rows: range, scratch: Floats) -> Vector:
    store(scratch, 0, splat(scratch, 0.0))
    for row in rows:
        scratch[row - rows.start] = matrix[row * width + column]
    return load(scratch, 0)


@compiled
def _map_rows(
    X: Floats,
    width: int,
    segments: tuple[Floats, ...],
    increments: Floats,
    out: Floats,
    scratch: Floats,
) -> None:
    columns, starts, lows, highs = segments
    lanes = lane_count(scratch)
    for first in range(0, len(out), lanes):
        rows = range(first, min(first + lanes, len(out)))
        for output in range(len(columns)):
            values = _gather(X, width, columns[output], rows, scratch)
            total = splat(scratch, 0.0)
            for segment in range(starts[output], starts[output + 1]):
                total = total + _ramp(values, lows[segment], highs[segment]) * increments[segment]
            store(scratch, 0, total)
            for row in rows:
                out[row, output] = scratch[row - first]


@compiled
def _add_increment_gradient(
    X: Floats,
    width: int,
    segments: tuple[Floats, ...],
    by_outputs: Floats,
    out: Floats,
    scratch: Floats,
) -> None:
    columns, starts, lows, highs = segments
    lanes = lane_count(scratch)
    n_rows = len(X) // width
    for first in range(0, n_rows, lanes):
        rows = range(first, min(first + lanes, n_rows))
        for output in range(len(columns)):
            values = _gather(X, width, columns[output], rows, scratch)
            by_output = _gather(by_outputs, len(columns), output, rows, scratch)
            for segment in range(starts[output], starts[output + 1]):
                out[segment] += sum_of(_ramp(values, lows[segment], highs[segment]) * by_output)


def _is_array(value: object, dtype: type, n_dimensions: int = 1) -> bool:
    if not isinstance(value, np.ndarray) or value.dtype != dtype or value.ndim != n_dimensions:
        return False
    return bool(value.size and np.isfinite(value).all())


@dataclass(eq=False, repr=False)
class ColumnMaps(RowMap):
    """Output j is a piecewise linear function of column ``columns[j]``.

    It is the sum of the segments ``starts[j]:starts[j + 1]``. Segment k is 0 up to ``lows[k]``,
    ``increments[k]`` from ``highs[k]`` on, and linear between them.
    """

    columns: Indices
    starts: Indices
    lows: Floats
    highs: Floats
    increments: Floats

    def __post_init__(self) -> None:
        for name in ("lows", "highs", "increments"):
            value = getattr(self, name)
            is_accepted = _is_array(value, np.float64) and value.shape == self.lows.shape
            self._require(name, is_accepted, "an array with a finite float for each segment")
        self._require("highs", (self.highs > self.lows).all(), "above the lows")
        are_positions = _is_array(self.columns, np.int64) and self.columns.min() >= 0
        self._require("columns", are_positions, "an array of column positions")
        starts = self.starts
        are_edges = (
            _is_array(starts, np.int64)
            and len(starts) == len(self.columns) + 1
            and (starts[0], starts[-1]) == (0, len(self.lows))
            and (starts[1:] > starts[:-1]).all()
        )
        self._require("starts", are_edges, "each output's first segment, and then their number")

    def _arguments(self, X: Rows) -> tuple[Floats, int, tuple[Floats, ...]]:
        columns = self.columns
        if columns.max() >= X.shape[1]:
            raise ValueError(
                f"The kernel was learnt on {columns.max() + 1} columns or more, "
                f"but X has only {X.shape[1]}."
            )
        if sparse.issparse(X):
            X = X[:, columns].toarray()
            columns = np.arange(len(columns))
        segments = tuple(map(read_only, (columns, self.starts, self.lows, self.highs)))
        return read_only(X), X.shape[1], segments

    def __call__(self, X: Rows) -> Floats:
        out = np.empty((X.shape[0], len(self.columns)))
        _map_rows(*self._arguments(X), read_only(self.increments), out, np.empty(MAX_LANES))
        return out

    def increment_gradient(self, X: Rows, by_outputs: Floats) -> Floats:
        """Return a function's gradient by the increments, of shape (n_segments,).

        ``by_outputs`` is its gradient by the mapped rows, of shape (n_rows, n_outputs).
        """
        gradient = np.zeros(len(self.increments))
        by_outputs = read_only(by_outputs.astype(np.float64, order="C"))
        _add_increment_gradient(*self._arguments(X), by_outputs, gradient, np.empty(MAX_LANES))
        return gradient

    def subset(self, outputs: Indices) -> "ColumnMaps":
        """Return the map with only these outputs, which are ascending."""
        segments = np.isin(self.segment_outputs, outputs)
        starts = np.append(0, np.diff(self.starts)[outputs].cumsum())
        arrays = (each[segments] for each in (self.lows, self.highs, self.increments))
        return ColumnMaps(self.columns[outputs], starts, *arrays)

    @property
    def segment_outputs(self) -> Indices:
        """The output that each segment adds to, of shape (n_segments,)."""
        return np.repeat(np.arange(len(self.columns)), np.diff(self.starts))


@dataclass(eq=False, repr=False)
class Mixing(RowMap):
    """Multiplies the rows by a matrix of shape (n_columns, n_outputs)."""

    matrix: Floats

    def __post_init__(self) -> None:
        self._require("matrix", _is_array(self.matrix, np.float64, 2), "a matrix of finite floats")

    def __call__(self, X: Rows) -> Floats:
        if X.shape[1] != len(self.matrix):
            raise ValueError(f"The kernel mixes {len(self.matrix)} columns, not {X.shape[1]}.")
        return X @ self.matrix
