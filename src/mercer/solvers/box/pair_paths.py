"""The hinge problems of many small pairs of classes, each at ever larger C, all in float32.

A pair's matrix is formed once for its whole path, and stays in the processor's cache.
"""

import math

import numpy as np

from mercer.kernels.costs import WORTH_STORING_NS
from mercer.kernels.grams.compiled_gram import CompiledGram
from mercer.kernels.grams.gram import Gram
from mercer.kernels.grams.source import Source, fill
from mercer.runtime.arrays import Floats, Indices, aligned_array
from mercer.runtime.jit import compiled, inlined
from mercer.runtime.simd import lane_count, padded
from mercer.solvers.box.compiled_smo import minimise, new_buffer, take
from mercer.solvers.box.regularisation_path import presolve_on_matrix, scales_with_box, whole_matrix
from mercer.solvers.box.smo_pairs import pair_index, rows_of_pair

_MAX_PAIR_ROWS = 2048


def solve_pair_paths(
    gram: Gram, points: Indices, sizes: Indices, weights: Floats, Cs: Floats, tol: float
) -> tuple[Floats, Floats]:
    """Return the coefficients, in LIBSVM's layout, and the intercepts of the first few C.

    The path ends at a C that some pair finds hard, and is empty unless all pairs are small.
    ``points`` go class by class.
    """
    n_classes, largest = len(sizes), int(np.sort(sizes)[-2:].sum())
    n_bytes = 4 * padded(largest) ** 2 + 8 * len(Cs) * n_classes * (len(points) + n_classes)
    is_possible = len(Cs) and sizes.all() and largest <= _MAX_PAIR_ROWS
    source = _source(gram) if is_possible and gram.resources.fits(n_bytes, 0.3) else None
    if source is None:
        return np.zeros(0), np.zeros(0)
    coef = np.zeros((len(Cs), n_classes - 1, len(points)))
    intercepts = np.zeros((len(Cs), math.comb(n_classes, 2)))
    edges, buffer = np.append(0, sizes.cumsum()), new_buffer(np.float32)
    space = aligned_array(padded(largest) ** 2, np.float32)
    length = len(Cs)
    for first in range(n_classes - 1):
        length = _solve_against_later(
            source, points, edges, first, weights, Cs[:length], tol, coef, intercepts, space, buffer
        )
        if not length:
            break
    return coef[:length], intercepts[:length]


def _source(gram: Gram) -> Source | None:
    if isinstance(gram, CompiledGram) and gram.entry_ns < WORTH_STORING_NS:
        return gram.source(np.float32)
    matrix = whole_matrix(gram)
    return None if matrix is None else (matrix, None)


@compiled
def _solve_against_later(
    source: Source,
    points: Indices,
    edges: Indices,
    first: int,
    weights: Floats,
    Cs: Floats,
    tol: float,
    coef: Floats,
    intercepts: Floats,
    space: Floats,
    buffer: Floats,
) -> int:
    """Solve one class against each later one, and count the C at which all were solved."""
    n_classes, length, lanes = len(edges) - 1, len(Cs), lane_count(space)
    n_first = edges[first + 1] - edges[first]
    for second in range(first + 1, n_classes):
        rows = rows_of_pair(first, second, edges)
        size = len(rows)
        columns = np.zeros(-(-size // lanes) * lanes, np.int64)
        signs, state = np.empty(size), np.zeros((size, 3))
        for k in range(size):
            columns[k] = points[rows[k]]
            signs[k] = 1.0 if k < n_first else -1.0
            state[k, 2 if k < n_first else 1] = signs[k] * weights[rows[k]]
        matrix = space[: size * len(columns)].reshape(size, len(columns))
        fill(source, matrix, take(points, rows), columns)

        pair = pair_index(first, second, n_classes)
        beta, residual, last_C = np.zeros(size), signs.copy(), 1.0
        for step in range(length):
            _scale_up(state, beta, residual, signs, Cs[step] / last_C)
            gap, intercepts[step, pair] = _solve(matrix, state, beta, residual, tol, buffer)
            if not gap <= tol:
                length = step
                break
            for k in range(size):
                coef[step, second - 1 if k < n_first else first, rows[k]] = beta[k]
            last_C = Cs[step]
    return length


@inlined
def _scale_up(state: Floats, beta: Floats, residual: Floats, signs: Floats, factor: float) -> None:
    """Widen the box, and scale the solution with it if that is the better start."""
    growth = factor if scales_with_box(state) else 1.0
    for k in range(len(state)):
        beta[k] *= growth
        residual[k] = signs[k] + (residual[k] - signs[k]) * growth
        state[k, 0] = beta[k]
        state[k, 1] *= factor
        state[k, 2] *= factor


@compiled
def _solve(
    matrix: Floats, state: Floats, beta: Floats, residual: Floats, tol: float, buffer: Floats
) -> tuple[float, float]:
    """Bring ``beta`` and its residual to the solution, and return the gap and the intercept."""
    source, size = (matrix, None), len(state)
    presolve_on_matrix(matrix, state, beta, residual, 0.0, tol, buffer)
    gap, intercept, _, _ = minimise(
        source, source, np.arange(size), state, beta, residual, 0.0, size, tol, buffer
    )
    return gap, intercept
