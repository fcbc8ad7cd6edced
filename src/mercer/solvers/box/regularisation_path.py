"""One ``BoxProblem`` at ever larger C, each solved from the last one's solution.

Most variables that are at a bound stay there as the box grows, so the solution is scaled up with
it. Its residual then follows without any kernel.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from mercer.kernels.grams.compiled_gram import CompiledGram
from mercer.kernels.grams.gram import Gram
from mercer.kernels.grams.source import Source, add_rows
from mercer.kernels.grams.stored_gram import Float32Copy, MatrixGram
from mercer.runtime.arrays import Floats, aligned_array
from mercer.runtime.jit import compiled, inlined
from mercer.runtime.late_calls import late
from mercer.runtime.monitor import Monitor
from mercer.runtime.simd import TAG_BITS, padded
from mercer.solvers.box import costs
from mercer.solvers.box.compiled_smo import minimise, new_buffer
from mercer.solvers.box.problem import BoxProblem, Iterate
from mercer.solvers.box.smo import BlockSMO, Outcome
from mercer.solvers.box.smo_steps import keep_moved, scan_gradients, solve_block
from mercer.solvers.box.stopping import max_round_steps

# With fewer of the support vectors at a bound than this, a larger C hardly changes the solution.
_MIN_BOUNDED_SHARE = 0.3
# A step can tell this many variables apart. On more, Python's share of a solve is small anyway.
_MAX_PRESOLVED_ROWS = 2**TAG_BITS
# Float32 resolves the gradients only so far below the gap at which a round began.
_MIN_GAP_SHARE = 1e-5

_max_round_steps = inlined(max_round_steps)
_solve_block = late(solve_block)
_scan_gradients = late(scan_gradients)


@compiled
def scales_with_box(state: Floats) -> bool:
    """Say whether a solution is a better start for a larger C when it is scaled up too.

    ``state`` has a row (beta, lower, upper) for every variable.
    """
    n_vectors = n_bounded = 0
    for k in range(len(state)):
        if state[k, 0]:
            n_vectors += 1
            n_bounded += not state[k, 1] < state[k, 0] < state[k, 2]
    return n_bounded >= _MIN_BOUNDED_SHARE * n_vectors


class PathSMO:
    """SMO along any number of regularisation paths on one kernel matrix.

    On a few thousand rows, each solve starts in compiled code: with one round on the whole of a
    costly matrix, which is stored, or else in working sets. Block SMO finishes whatever is left.
    """

    def __init__(self, gram: Gram, monitor: Monitor) -> None:
        self._matrix: Floats | None = None
        self._tiles: Source | None = None
        if gram.shape[0] <= _MAX_PRESOLVED_ROWS and gram.suits_float32_steps:
            if gram.entry_ns >= costs.WORTH_STORING_FOR_A_PATH_NS:
                self._matrix = whole_matrix(gram)
            if self._matrix is not None:
                gram = Float32Copy(gram, MatrixGram(self._matrix, gram.resources))
            elif isinstance(gram, CompiledGram):
                self._tiles = gram.source(np.float32)
        self._buffer = new_buffer(np.float32)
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
            if point.check_dtype == np.float32:
                self._presolve(point, float(tol))
            yield self._solver.solve_from(point, tol)
            last_C = C

    def _start_from(
        self, last: Iterate, problem: BoxProblem, divisor: float, tol: float
    ) -> Iterate:
        if not scales_with_box(last.state):
            divisor = 1.0
        if self._solver.checking_dtype(problem, tol) == np.float32:
            return last.rescaled(problem, divisor)
        # The last residual may be too rough for this C.
        return self._solver.start(problem, tol, last.beta / divisor)

    def _presolve(self, point: Iterate, tol: float) -> None:
        arguments = point.state, point.checked_beta, point.residual, point.problem.epsilon, tol
        if self._matrix is not None:
            presolve_on_matrix(self._matrix, *arguments, self._buffer)
        elif self._tiles is not None:
            _presolve_in_sets(self._tiles, *arguments, self._buffer)
        point.check()


def whole_matrix(gram: Gram) -> Floats | None:
    """Return K in float32, its rows padded to whole vectors, if there is room."""
    n_rows, width = gram.shape[0], padded(gram.shape[0])
    n_bytes = 4 * n_rows * width
    if not gram.resources.fits(n_bytes, 0.6):
        return None
    gram.resources.take(n_bytes, "The kernel matrix")
    matrix = aligned_array(n_rows * width, np.float32).reshape(n_rows, width)
    gram.fill(matrix, gram.everything, np.pad(gram.everything, (0, width - n_rows)))
    return matrix


@compiled
def presolve_on_matrix(
    matrix: Floats,
    state: Floats,
    checked: Floats,
    residual: Floats,
    epsilon: float,
    tol: float,
    buffer: Floats,
) -> None:
    """Run a round on all variables. Before and after, ``checked`` is beta, with its residual."""
    size, width = matrix.shape
    members, gradients, extremes = np.arange(size), np.empty((2, size)), np.empty((2, 2))
    gap = _scan_gradients(members, residual, state, epsilon, size, np.inf, gradients, extremes)[2]
    if not gap > tol:
        return
    changes = np.empty(size)
    _solve_block(
        matrix,
        members,
        residual,
        state,
        epsilon,
        size,
        extremes,
        gap,
        max(0.9 * tol, _MIN_GAP_SHARE * gap),
        _max_round_steps(size),
        buffer[: 5 * width],
        changes,
    )
    n_moved, _ = keep_moved(members, changes, state, np.empty(size, np.int64))
    update = np.zeros(width, np.float32)
    add_rows(matrix, members[:n_moved], changes[:n_moved].astype(np.float32), update)
    for k in range(size):
        checked[k] = state[k, 0]
        residual[k] -= update[k]


@compiled
def _presolve_in_sets(
    source: Source,
    state: Floats,
    checked: Floats,
    residual: Floats,
    epsilon: float,
    tol: float,
    buffer: Floats,
) -> None:
    size = len(state)
    minimise(source, source, np.arange(size), state, checked, residual, epsilon, size, tol, buffer)
