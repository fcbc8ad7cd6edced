"""The Gram operator of a kernel that the user wrote."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from mercer.kernels import costs
from mercer.kernels.grams.gram import BLOCK_ROWS, Gram
from mercer.runtime.arrays import Floats, Indices, Rows, dense, spans
from mercer.runtime.resources import Resources


class CallableGram(Gram):
    """Calls a function of two matrices on blocks, from the calling thread only."""

    entry_ns = costs.FUNCTION_ENTRY_NS
    is_thread_safe = False

    def __init__(
        self, function: Callable[[Rows, Rows], Floats], X: Rows, Z: Rows, resources: Resources
    ) -> None:
        self.shape = (X.shape[0], Z.shape[0])
        self.resources = resources
        self._function, self._X, self._Z = function, X, Z

    def fill(self, out: Floats, rows: Indices, columns: Indices) -> None:
        for down in spans(len(rows), BLOCK_ROWS):
            X = self._X[rows[down]]
            for across in spans(len(columns), BLOCK_ROWS**2 // X.shape[0]):
                Z = self._Z[columns[across]]
                block = dense(self._function(X, Z))
                if block.shape != (X.shape[0], Z.shape[0]):
                    raise ValueError(
                        f"The kernel function got matrices of {X.shape[0]} and {Z.shape[0]} rows, "
                        f"so it must return shape {X.shape[0], Z.shape[0]}, not {block.shape}."
                    )
                if not np.isfinite(block).all():
                    raise ValueError("The kernel function returned NaN or infinity.")
                out[down, across] = block

    def matvec(
        self, weights: Floats, rows: Indices, columns: Indices, dtype: DTypeLike = np.float64
    ) -> Floats:
        return self._matvec_by_blocks(weights, rows, columns)
