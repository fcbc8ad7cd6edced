"""The whole Hessian of Crammer and Singer's loss, in which only tied classes interact."""

import math
from functools import partial

import numpy as np

from mercer.kernels.designs.design import LinearDesign
from mercer.kernels.designs.row_loops import add_row
from mercer.runtime.arrays import Floats, Indices, csr_arrays
from mercer.runtime.jit import compiled
from mercer.solvers.conjugate_gradients import Operator
from mercer.solvers.primal.hessian import Hessian
from mercer.solvers.primal.row_blocks import Block


class JointHessian(Hessian):
    """A Hessian that is factorised on all classes' weights at once, so each step is direct."""

    def prepare(self) -> tuple[Operator, float]:
        assert isinstance(self._design, LinearDesign)
        self._select_curved_rows()
        n_classes = self._rows.shape[0]
        size = self._design.width + 1
        pairs = self._rows.sum(partial(_pair_products, self._design), is_pure=True)
        pairs += pairs.transpose(1, 0, 2, 3)
        blocks = -pairs
        blocks[range(n_classes), range(n_classes)] = pairs.sum(axis=1)
        matrix = blocks.transpose(0, 2, 1, 3).reshape(n_classes * size, -1)
        penalty = self._penalty.copy()
        penalty[-1] += 1e-9 * blocks[..., -1, -1].max()  # A shift of all intercepts is flat.
        inverse = self._inverse_of(
            matrix,
            diagonal=matrix.diagonal() + np.tile(penalty, n_classes),
            rounding=1e-16 * matrix.diagonal(),
            is_free=np.tile(self._is_free, n_classes),
        )
        self.is_exact = True

        def solve(vectors: Floats) -> Floats:
            solution = inverse(vectors.reshape(1, -1)).reshape(vectors.shape)
            return solution - solution.mean(axis=0)

        return solve, math.inf


def _pair_products(design: LinearDesign, block: Block) -> Floats:
    """Return, for each pair of classes, the weighted products of the rows in which they tie."""
    n_classes = len(block.scores)
    size = design.width + 1
    pairs = np.zeros((n_classes, n_classes, size, size))
    curved = np.arange(len(block.rows))[block.curved_rows]
    if not len(curved):
        return pairs
    arrays = csr_arrays(design.load(block.rows[curved]))
    shares = np.ascontiguousarray(block.probabilities.T[curved])
    _add_pair_products(*arrays, shares, block.weights[curved] / block.width, pairs)
    return pairs


@compiled
def _add_pair_products(
    values: Floats,
    columns: Indices,
    starts: Indices,
    shares: Floats,
    weights: Floats,
    pairs: Floats,
) -> None:
    for row in range(len(weights)):
        for first in range(len(pairs)):
            for second in range(first if shares[row, first] else 0):
                if not shares[row, second]:
                    continue
                products = pairs[first, second]
                weight = weights[row] * shares[row, first]
                products[-1, -1] += weight
                for at in range(starts[row], starts[row + 1]):
                    column, scaled = columns[at], weight * values[at]
                    products[-1, column] += scaled
                    products[column, -1] += scaled
                    add_row(values, columns, starts[row], starts[row + 1], scaled, products[column])
