"""Kernel ridge for many alphas at once: leave-one-out values, and rough fits for ranking."""

import math
from contextlib import suppress
from itertools import count

import numpy as np

from mercer.kernels.costs import product_ns
from mercer.kernels.designs.factor import PivotedCholesky
from mercer.kernels.grams.gram import Gram
from mercer.kernels.grams.stored_gram import stored
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.conjugate_gradients import conjugate_gradients
from mercer.solvers.ridge import costs
from mercer.solvers.ridge.factorisation import RidgeFactor
from mercer.solvers.ridge.spectrum import Spectrum
from mercer.solvers.ridge.system import RidgeMatrix
from mercer.solvers.ridge.woodbury import Woodbury

# Enough to settle a validation score to well under 1e-3.
_PATH_TOL = 5e-4
# An alpha under this share of the trace gets a fit of its own: here it would be lost in rounding.
_MIN_ALPHA = 1e-12


def leave_one_out(
    gram: Gram, targets: Floats, weights: Floats, alphas: Floats, has_intercept: bool
) -> Floats:
    """Return each row's score under a fit to all others, of shape (alphas, targets, rows)."""
    matrices = [RidgeMatrix(gram, weights, alpha, has_intercept) for alpha in alphas]
    if len(alphas) <= costs.FACTORS_PER_EIGENDECOMPOSITION:
        with suppress(np.linalg.LinAlgError):  # Eigenvalues also serve an indefinite kernel.
            return targets - np.array([_errors_by_factor(each, targets) for each in matrices])
    spectrum = Spectrum.from_kernel(gram, gram.everything, weights, has_intercept)
    return targets - spectrum.fitted_to(targets).left_out(alphas).errors()


def _errors_by_factor(matrix: RidgeMatrix, targets: Floats) -> Floats:
    with matrix.gram.resources.borrowed():
        factor = RidgeFactor.from_matrix(matrix)
        u = matrix.constrained(factor.solve_weighted)(targets * matrix.scales)
        return factor.leave_one_out_errors(u * matrix.scales, len(matrix.weights))


def ridge_path(
    gram: Gram, targets: Floats, weights: Floats, alphas: Floats, has_intercept: bool
) -> tuple[Floats, Floats, Floats]:
    """Return coefficients (alphas, targets, rows), intercepts, and which alphas were solved.

    All alphas share one low-rank factor, and every kernel product.
    """
    gram = stored(gram)
    shape = (len(alphas), *targets.shape)
    gram.resources.take(100 * math.prod(shape), "A path of alphas")
    factor = _shared_factor(gram, weights, alphas, len(targets))
    n_steps = np.array([costs.path_steps(factor.error / alpha) for alpha in alphas])
    is_solved = n_steps < costs.MAX_PATH_STEPS
    is_solved &= alphas > _MIN_ALPHA * (weights @ np.abs(gram.diagonal))
    coef, intercept = np.zeros(shape), np.zeros(shape[:2])
    if factor.is_indefinite or not is_solved.any():
        return coef, intercept, np.zeros_like(is_solved)

    matrix = RidgeMatrix(gram, weights, alphas[is_solved].min())
    if not has_intercept:
        coef[is_solved], is_finished = _solve_together(matrix, factor, alphas[is_solved], targets)
        return coef, intercept, is_solved & is_finished
    # The intercept comes from one more right-hand side, of ones.
    means = targets @ weights / weights.sum()
    sides = np.vstack([targets - means[:, None], np.ones(len(weights))])
    solved, is_finished = _solve_together(matrix, factor, alphas[is_solved], sides)
    of_targets, of_ones = solved[:, :-1], solved[:, -1:]
    offsets = of_targets.sum(axis=2) / of_ones.sum(axis=2)
    coef[is_solved] = of_targets - offsets[:, :, None] * of_ones
    intercept[is_solved] = offsets + means
    return coef, intercept, is_solved & is_finished


def _shared_factor(gram: Gram, weights: Floats, alphas: Floats, n_targets: int) -> PivotedCholesky:
    factor = PivotedCholesky(gram, weights, share=0.7)
    n_vectors = len(alphas) * n_targets
    step_ns = product_ns(len(weights), n_vectors, gram.product_ns, gram.float32_speedup)
    factor.grow_while(
        lambda: costs.growing_pays_for_path(factor, alphas.min(), len(alphas), step_ns),
        error_aim=2 * alphas.min(),
    )
    return factor


def _solve_together(
    matrix: RidgeMatrix, factor: PivotedCholesky, alphas: Floats, sides: Floats
) -> tuple[Floats, bool]:
    """Return beta (alphas, sides, rows), and whether it converged. An alpha's sides are joined."""
    n_rows, dtype = sides.shape[1], matrix.product_dtype
    inverse = Woodbury(factor, matrix.scales, alphas, matrix.gram.resources)
    sides = sides * matrix.scales
    sizes = np.linalg.norm(sides, axis=1, keepdims=True) + 1e-300
    unsolved = np.arange(len(alphas))
    steps = count(1)

    def select(rows: Indices) -> None:
        nonlocal unsolved
        unsolved = rows

    def apply(vectors: Floats) -> Floats:
        products = matrix.kernel_product(vectors.reshape(-1, n_rows), dtype)
        return products.reshape(vectors.shape) + alphas[unsolved, None] * vectors

    def precondition(vectors: Floats) -> Floats:
        return inverse(vectors.reshape(-1, n_rows), unsolved.tolist()).reshape(vectors.shape)

    u, is_finished = conjugate_gradients(
        apply,
        precondition,
        right_sides=np.tile((sides / sizes).ravel(), (len(alphas), 1)),
        tols=np.full(len(alphas), _PATH_TOL),
        keep_going=lambda _: next(steps) <= 2 * costs.MAX_PATH_STEPS,
        select=select,
    )
    return u.reshape(len(alphas), *sides.shape) * sizes * matrix.scales, is_finished
