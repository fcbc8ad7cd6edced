"""Kernel ridge for many alphas at once: leave-one-out values, and rough fits for ranking."""

import math

import numpy as np
from scipy import linalg

from mercer.kernels.factor import PivotedCholesky
from mercer.kernels.gram import FLOP_NS, Gram
from mercer.kernels.stored_gram import stored
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.conjugate_gradients import conjugate_gradients
from mercer.solvers.ridge.woodbury import core_inverse, expand, project, weighted_products

# Enough to settle a validation score to well under 1e-3.
_PATH_TOL = 5e-4
_MOST_STEPS = 150


def leave_one_out(
    gram: Gram, targets: Floats, weights: Floats, alphas: Floats, has_intercept: bool
) -> Floats:
    """Return each row's score under a fit to all others, of shape (alphas, targets, rows).

    With C the inverse that maps S y to u, row i's error when it is left out is u_i / (C_ii s_i).
    """
    n_rows, scales = gram.shape[0], np.sqrt(weights)
    gram.resources.take(32 * n_rows**2, f"Leave-one-out on {n_rows:,} rows")
    matrix = gram.block(gram.everything, gram.everything) * scales * scales[:, None]
    values, vectors = linalg.eigh(matrix, driver="evd", overwrite_a=True)
    squares, rotated, normal = vectors**2, targets * scales @ vectors, scales @ vectors
    scores = np.empty((len(alphas), *targets.shape))
    for index, alpha in enumerate(alphas):
        inverses = 1 / (values + alpha)
        u, diagonal = rotated * inverses @ vectors.T, squares @ inverses
        if has_intercept:
            image = vectors @ (normal * inverses)
            u -= np.outer(u @ scales, image) / (image @ scales)
            diagonal -= image**2 / (image @ scales)
        scores[index] = targets - u / (diagonal * scales)
    return scores


def ridge_path(
    gram: Gram, targets: Floats, weights: Floats, alphas: Floats, has_intercept: bool
) -> tuple[Floats, Floats, Floats]:
    """Return coefficients (alphas, targets, rows), intercepts, and which alphas were solved.

    All alphas share one low-rank factor, and every kernel product.
    """
    gram, resources, scales = stored(gram), gram.resources, np.sqrt(weights)
    n_rows, everything, shape = gram.shape[0], gram.everything, (len(alphas), *targets.shape)
    resources.take(100 * math.prod(shape), "A path of alphas")
    factor = PivotedCholesky(gram, weights, share=0.7)
    step_ns = (
        n_rows**2 * (gram.product_ns + 2 * FLOP_NS * math.prod(shape[:2])) / gram.float32_speedup
    )
    while factor.can_grow and factor.error > 2 * alphas.min():
        factor.grow()
        n_steps = min(_MOST_STEPS, 3 * math.sqrt(1 + factor.error / alphas.min()))
        if (
            factor.cost_ns * 1.7 + len(alphas) * factor.rank**3 * FLOP_NS / 2
            > n_steps * step_ns / 2
        ):
            break
    is_solved = 3 * np.sqrt(factor.error / alphas) < _MOST_STEPS
    is_solved &= alphas > 1e-12 * (weights @ np.abs(gram.diagonal))
    coef, intercept = np.zeros(shape), np.zeros(shape[:2])
    if factor.is_indefinite or not is_solved.any():
        return coef, intercept, is_solved & False

    shifts, core = alphas[is_solved, None], weighted_products(factor.rows, scales, resources)
    cores = [core_inverse(core.copy(), alpha, resources) for alpha in shifts.ravel()]
    noise = gram.float32_error * np.abs(gram.diagonal * weights).max() * math.sqrt(n_rows)
    dtype = np.float32 if gram.float32_speedup > 1 and noise < shifts.min() / 8 else np.float64
    # The intercept comes from one more right-hand side. Each alpha's are solved as one long vector.
    offsets = targets @ weights / weights.sum() * has_intercept
    sides = np.vstack([targets - offsets[:, None], *[np.ones(n_rows)] * has_intercept]) * scales
    sizes = np.linalg.norm(sides, axis=1, keepdims=True) + 1e-300
    unsolved = np.arange(len(shifts))

    def select(rows: Indices) -> None:
        nonlocal unsolved
        unsolved = rows

    def apply(vectors: Floats) -> Floats:
        sums = gram.matvec(vectors.reshape(-1, n_rows) * scales, everything, everything, dtype)
        return (sums * scales).reshape(vectors.shape) + shifts[unsolved] * vectors

    def precondition(vectors: Floats) -> Floats:
        rows = vectors.reshape(-1, n_rows)
        parts = np.split(project(factor.rows, rows * scales, resources), len(vectors))
        inner = [cores[index](part) for index, part in zip(unsolved, parts, strict=True)]
        rest = rows - expand(factor.rows, np.concatenate(inner), resources) * scales
        return rest.reshape(vectors.shape) / shifts[unsolved]

    steps = iter(range(2 * _MOST_STEPS, -1, -1))
    right_sides = np.tile((sides / sizes).ravel(), (len(shifts), 1))
    aims = np.full(len(shifts), _PATH_TOL)
    u, is_finished = conjugate_gradients(
        apply, precondition, right_sides, aims, lambda _: next(steps) > 0, select=select
    )
    beta = u.reshape(len(shifts), *sides.shape) * sizes * scales
    if has_intercept:
        levels = beta[:, :-1].sum(axis=2) / beta[:, -1:].sum(axis=2)
        beta, intercept[is_solved] = (
            beta[:, :-1] - levels[:, :, None] * beta[:, -1:],
            levels + offsets,
        )
    coef[is_solved] = beta
    return coef, intercept, is_solved & is_finished
