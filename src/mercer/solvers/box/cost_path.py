"""One ``BoxProblem`` at ever larger C, each solved from the last one's solution.

Most variables that are at a bound stay there as the box grows, so the solution is scaled up with
it (DeCoste and Wagstaff, 2000). Its residual then follows without any kernel.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from mercer.kernels.compiled_gram import CompiledGram
from mercer.kernels.gram import Gram
from mercer.kernels.source import Source
from mercer.kernels.stored_gram import MatrixGram, RoughCopy
from mercer.runtime import costs
from mercer.runtime.arrays import Floats, Indices, aligned_array
from mercer.runtime.jit import compiled
from mercer.runtime.monitor import Monitor
from mercer.runtime.simd import TAG_BITS
from mercer.solvers.box import smo_steps
from mercer.solvers.box.problem import BoxProblem, Iterate
from mercer.solvers.box.smo import BlockSMO, Outcome, padded
from mercer.solvers.box.smo_sets import minimise, new_buffer
from mercer.solvers.box.stopping import most_steps

# With fewer of the support vectors at a bound than this, a larger C hardly changes the solution.
_FEWEST_BOUNDED_SHARE = 0.3
# A step can tell this many variables apart. On more, Python's share of a solve is small anyway.
_MOST_OPENED_ROWS = 2**TAG_BITS
# Float32 resolves the slopes only so far below the gap at which a round began.
_LARGEST_REDUCTION = 1e-5


def grows_with_cost(beta: Floats, lower: Floats, upper: Floats) -> bool:
    """Say whether a solution is a better start for a larger C when it is scaled up too."""
    is_bounded = (beta != 0) & ((beta == lower) | (beta == upper))
    return np.count_nonzero(is_bounded) >= _FEWEST_BOUNDED_SHARE * np.count_nonzero(beta)


class PathSMO:
    """Solves any number of paths on one kernel matrix.

    On a few thousand rows, each solve opens in compiled code: with one round on the whole of a
    costly matrix, which is stored, or else in working sets. Block SMO finishes whatever is left.
    """

    def __init__(self, gram: Gram, monitor: Monitor) -> None:
        self._opening: Callable[[Iterate, float], None] | None = None
        if gram.shape[0] <= _MOST_OPENED_ROWS and costs.float32_suits_smo(gram.float32_error):
            if (matrix := _whole_matrix(gram)) is not None:
                self._opening = partial(_open_on_whole, matrix)
                gram = RoughCopy(gram, MatrixGram(matrix, gram.resources))
            elif isinstance(gram, CompiledGram):
                self._opening = partial(_open_in_sets, gram, new_buffer(np.float32))
        self._solver = BlockSMO(gram, monitor)

    def solve(
        self, unit: BoxProblem, Cs: Iterable[float], tol: float, guess: Floats | None
    ) -> Iterator[Outcome]:
        """Yield the solution at each C, given the problem at C = 1 and a guess for the first."""
        problem, last_C, point = unit, 1.0, None
        for C in Cs:
            # The bounds are divided just as beta is, so that a variable at one stays exactly there.
            divisor = last_C / C
            problem = replace(problem, lower=problem.lower / divisor, upper=problem.upper / divisor)
            if point is None:
                point = self._solver.start(problem, tol, guess)
            else:
                point = self._start_from(point, problem, divisor, tol)
            if self._opening and point.check_dtype == np.float32 and point.gap > tol:
                self._opening(point, tol)
                point.check()
            yield self._solver.solve_from(point, tol)
            last_C = C

    def _start_from(
        self, last: Iterate, problem: BoxProblem, divisor: float, tol: float
    ) -> Iterate:
        if not grows_with_cost(last.beta, last.problem.lower, last.problem.upper):
            divisor = 1.0
        if self._solver.checking_dtype(problem, tol) == np.float32:
            return last.rescaled(problem, divisor)
        # The last residual may be too rough for this C.
        return self._solver.start(problem, tol, last.beta / divisor)


def _whole_matrix(gram: Gram) -> Floats | None:
    """Return K in float32 as ``solve_block`` takes it, if that is possible and pays."""
    n_rows, width = gram.shape[0], padded(gram.shape[0])
    n_bytes = 4 * n_rows * width
    if gram.entry_ns < costs.WORTH_STORING_FOR_A_PATH_NS or not gram.resources.fits(n_bytes, 0.6):
        return None
    gram.resources.take(n_bytes, "The kernel matrix")
    matrix = aligned_array(n_rows * width, np.float32).reshape(n_rows, width)
    gram.fill(matrix, gram.everything, np.pad(gram.everything, (0, width - n_rows)))
    return matrix


def _open_on_whole(matrix: Floats, point: Iterate, tol: float) -> None:
    n_rows, width = matrix.shape
    smo_steps.solve_block(
        matrix,
        point.gram.everything,
        point.residual,
        point.state,
        epsilon=point.problem.epsilon,
        boundary=point.boundary,
        extremes=point.extremes,
        gap=point.gap,
        aim=max(0.9 * tol, _LARGEST_REDUCTION * point.gap),
        max_steps=most_steps(n_rows),
        scratch=aligned_array(5 * width, np.float32),
        changes=np.empty(n_rows),
    )


def _open_in_sets(gram: CompiledGram, buffer: Floats, point: Iterate, tol: float) -> None:
    _minimise(
        gram.source(np.float32),
        gram.everything,
        point.state,
        point.checked_beta,
        point.residual,
        point.problem.epsilon,
        float(tol),
        buffer,
    )


@compiled
def _minimise(
    source: Source,
    points: Indices,
    state: Floats,
    checked: Floats,
    residual: Floats,
    epsilon: float,
    tol: float,
    buffer: Floats,
) -> None:
    minimise(source, source, points, state, checked, residual, epsilon, len(state), tol, buffer)
