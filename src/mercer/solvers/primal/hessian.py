"""The Hessian of a loss summed over row blocks: its product, and approximations to its inverse."""

import math
from functools import partial

import numpy as np

from mercer.runtime.arrays import OVERFLOW, Floats, Indices, spans
from mercer.runtime.lapack import multiply_by_triangle
from mercer.solvers.cholesky import inverse_of
from mercer.solvers.conjugate_gradients import Operator
from mercer.solvers.losses import Loss
from mercer.solvers.primal import costs
from mercer.solvers.primal.row_blocks import Block, RowBlocks

# A Hessian is summed over a sample of this many rows a feature, or as many as cost this many
# products, whichever is more.
_SAMPLE_PER_FEATURE = 12
_PRODUCTS_PER_SAMPLE = 5
# One well-conditioned ridge system takes so few, and such cheap, products that less is worth it.
_SAMPLE_PER_FEATURE_FOR_FEW_PRODUCTS = 7
_SPARSE_DAMPING = 100
_MAX_DIRECT_RIDGE_WIDTH = 1000


def scores_of(block_times: Operator, coef: Floats) -> Floats:
    """Return the scores (n_scores, n_rows) of coefficients whose last column is the intercept."""
    scores = block_times(coef[:, :-1])
    scores += coef[:, -1:]
    return scores


def sums_of(transposed_times: Operator, values: Floats) -> Floats:
    """Return the transpose of ``scores_of``."""
    return np.concatenate([transposed_times(values), values.sum(axis=1, keepdims=True)], axis=1)


def _multiply(loss: Loss, coef: Floats, is_rough: bool, block: Block) -> Floats:
    features, rows = block.curved
    if not isinstance(rows, slice) and not len(rows):
        return np.zeros_like(coef)
    features = features.in_float32() if is_rough else features
    if len(coef) == 1:
        sums = features.hessian_product(coef[0], block.curvature[0, rows])
        if sums is not None:
            return sums[None]
    change = scores_of(features.times, coef)
    return sums_of(features.transposed_times, loss.curve(block, change, rows))


def _select_curved(block: Block) -> Floats:
    is_curved = block.curvature.max(axis=0) > 0
    count = np.count_nonzero(is_curved)
    block.curved_rows = is_curved.nonzero()[0] if count < 0.6 * len(is_curved) else slice(None)
    block.curved_features = None
    return np.array([count, block.total_weight, *block.curvature.sum(axis=1).tolist()])


def _squares(block: Block) -> Floats:
    features, rows = block.curved
    return sums_of(features.squares, block.curvature[:, rows])


def _products(score: int, rate: float, block: Block) -> Floats | float:
    features, rows = block.curved
    weights = block.curvature[score, rows]
    if rate < math.inf:
        leverages = block.leverages
        importances = weights if leverages is None else weights * leverages[rows]
        probabilities = np.minimum(importances * rate, 1)
        # Systematic sampling: a row is kept where the running total passes a whole number.
        kept: Indices = np.diff(np.floor(probabilities.cumsum()), prepend=0).nonzero()[0]
        features = features.subset(kept)
        weights = weights[kept] / probabilities[kept]
    return features.products(weights) if len(weights) else 0.0


class Hessian:
    """The Hessian of the objective, as an operator.

    Vectors have shape (n_scores, width + 1): whitened coefficients, then the intercept.
    ``penalty`` is the penalty's diagonal. An intercept that is held at zero has ``is_free`` 0.
    """

    def __init__(
        self, rows: RowBlocks, loss: Loss, penalty: Floats, is_free: Floats, unit: float
    ) -> None:
        self._rows = rows
        self._loss = loss
        self._penalty = penalty.copy()
        self._is_free = is_free
        self._unit = unit
        self._intercept_penalty = penalty[-1]
        self._design = rows.design
        self._inverse: Operator | None = None
        self._steps_since_built = 0
        self.n_curved = 0
        self.is_exact = False
        self.is_rough = False
        self.may_be_rough = True

    def unwhitened(self, vectors: Floats) -> Floats:
        """Return coefficients of the blocks' own features."""
        whitening = self._design.whitening
        if whitening is None:
            return vectors
        return np.column_stack([vectors[:, :-1] @ whitening.T, vectors[:, -1]])

    def whitened(self, sums: Floats) -> Floats:
        """Return the transpose of ``unwhitened``."""
        whitening = self._design.whitening
        if whitening is None:
            return sums
        return np.column_stack([sums[:, :-1] @ whitening, sums[:, -1]])

    def times(self, vectors: Floats) -> Floats:
        """Return the Hessian times the vectors."""
        coef = self.unwhitened(vectors)
        unit = np.abs(coef).max() + 1e-300 if self.is_rough else 1.0  # For float32's range.
        multiply = partial(_multiply, self._loss, coef / unit, self.is_rough)
        self._steps_since_built += 1
        sums = self.whitened(self._rows.sum(multiply, is_pure=True))
        return (sums * unit + self._penalty * vectors) * self._is_free

    def forget(self) -> None:
        """Make the next preconditioner of a whitened design a new one."""
        self._inverse = None

    def prepare(self) -> tuple[Operator, float]:
        """Return a preconditioner for the current curvature, and how many steps it deserves."""
        totals = self._select_curved_rows()
        is_quadratic = self._loss.is_quadratic
        if is_quadratic and self._inverse is not None:
            return self._inverse, math.inf
        sample, cost = self._sample_and_cost(len(totals))
        # Make do with what there is until the steps taken with it have cost as much as a new one.
        is_cheap = cost < (40 if is_quadratic else 8)
        is_due = is_cheap or self._steps_since_built >= cost
        is_needed = self._inverse is None and self._design.whitening is not None
        self.is_exact = False
        if not (is_due or is_needed):
            return self._inverse or self._diagonal(), max(cost, 20)
        self._steps_since_built = 0
        self._inverse = self._factorised(sample, totals)
        self.is_exact = sample == math.inf and not self._loss.is_coupled
        return self._inverse, max(4 * cost, 100)

    def _select_curved_rows(self) -> list[float]:
        """Set each block's curved rows, and return the total curvature of each distinct Hessian."""
        count, total_weight, *totals = self._rows.sum(_select_curved, is_light=True).tolist()
        self.n_curved = int(count)
        # Where no row has curvature, lend the intercept one row's, so that its step has a size.
        lent = 0 if min(totals) else total_weight / self._rows.shape[1] / self._unit
        self._penalty[-1] = self._intercept_penalty + lent
        # Errors in the features add their square to the Hessian, which must be under the penalty.
        noise = self._design.float32_error**2 * max(totals)
        self.is_rough = self.may_be_rough and bool(noise < 0.3 * self._penalty[0])
        return totals

    def _sample_and_cost(self, n_hessians: int) -> tuple[float, float]:
        """Return how many rows to sum a Hessian over (inf for all), and its cost in products."""
        design = self._design
        resources = self._rows.resources
        n_scores = self._rows.shape[0]
        size = design.width + 1
        entries = design.entries_per_row
        is_linear = design.whitening is None
        if is_linear and not resources.fits(8 * size**2 * (n_hessians + 3 * resources.n_threads)):
            return math.inf, math.inf
        row_ns = n_hessians * costs.hessian_row_ns(entries, design.entry_ns, design.is_sparse)
        product_ns = costs.hessian_product_ns(
            self.n_curved, entries, design.entry_ns, size, n_scores, is_float32=self.is_rough
        )
        per_feature = _SAMPLE_PER_FEATURE
        if self._loss.is_quadratic and self.is_rough and n_scores == 1:
            per_feature = _SAMPLE_PER_FEATURE_FOR_FEW_PRODUCTS
        sample = max(per_feature * size, _PRODUCTS_PER_SAMPLE * product_ns / row_ns)
        is_direct_ridge = self._loss.is_quadratic and is_linear and size < _MAX_DIRECT_RIDGE_WIDTH
        if is_direct_ridge or 1.5 * sample > self.n_curved:
            sample = math.inf
        factor_ns = n_hessians * costs.hessian_factor_ns(size)
        return sample, (min(sample, self.n_curved) * row_ns + factor_ns) / product_ns

    def _diagonal(self) -> Operator:
        diagonal = self._rows.sum(_squares, is_pure=True) + self._penalty
        if self._design.is_sparse:  # On text, a mild scaling beats both none and the full one.
            diagonal = diagonal + np.median(self._penalty) * _SPARSE_DAMPING
        inverse = self._is_free / np.where(diagonal > 0, diagonal, 1)
        return lambda vectors: vectors * inverse

    def _factorised(self, sample: float, totals: list[float]) -> Operator:
        factors = [
            self._factor(score, sample / total if total else math.inf)
            for score, total in enumerate(totals)
        ]
        if len(factors) == 1:
            return factors[0]
        return lambda vectors: np.concatenate(
            [solve(row[None]) for solve, row in zip(factors, vectors, strict=True)]
        )

    def _factor(self, score: int, rate: float) -> Operator:
        """Factorise one score's Hessian, keeping rows with a probability that ``rate`` scales."""
        size = self._design.width + 1
        matrix = self._rows.sum(partial(_products, score, rate), is_pure=True)
        if np.ndim(matrix) == 0:  # No block has a curved row.
            matrix = np.zeros((size, size))
        if not math.isfinite(matrix.trace()):
            raise ValueError(OVERFLOW)
        whitening = self._design.whitening
        resources = self._rows.resources
        rounding = 1e-16 * matrix.diagonal()
        if whitening is not None:
            rounding[:-1] = np.einsum("i,ij,ij->j", rounding[:-1], whitening, whitening)
            multiply = partial(multiply_by_triangle, upper=whitening)
            resources.map(multiply, (matrix[: size // 2, :-1], matrix[size // 2 :, :-1]))
            matrix = np.ascontiguousarray(matrix.T)

            def multiply_strip(part: slice) -> None:
                """Only the lower triangle is factorised, so a row ends at the diagonal."""
                end = min(part.stop, size - 1)
                multiply_by_triangle(matrix[part, :end], whitening[:end, :end])

            resources.map(multiply_strip, reversed(list(spans(size, max(128, size / 8)))))
        return self._inverse_of(matrix, matrix.diagonal() + self._penalty, rounding, self._is_free)

    def _inverse_of(
        self, matrix: Floats, diagonal: Floats, rounding: Floats, is_free: Floats
    ) -> Operator:
        """Factorise the matrix with this diagonal, raised by as much rounding as it takes."""
        held = np.flatnonzero(is_free == 0)
        matrix[held] = 0
        matrix[:, held] = 0
        diagonal[held] = 1
        # Without a penalty the matrix may be singular, and barely factorising it is no help.
        first_exponent = 0 if self._penalty[0] else 3
        for exponent in range(first_exponent, 17, 2):
            shifted = matrix.copy()
            np.fill_diagonal(shifted, np.maximum(diagonal + 10.0**exponent * rounding, 1e-300))
            solve = inverse_of(shifted, self._rows.resources)
            if solve is not None:
                return solve
        raise ValueError(OVERFLOW)
