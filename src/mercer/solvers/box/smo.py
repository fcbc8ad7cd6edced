"""Block SMO for a ``BoxProblem``.

A *round* solves the problem on some hundreds of variables, and updates the residual of the rows
that can still matter, usually with float32 kernels. A *check* brings the residual of all rows up
to date in float64. Only a check can end a fit, so rounding in the rounds costs time at worst.
"""

import math

import numpy as np
from numpy.typing import DTypeLike

from mercer.kernels.grams.gram import DoubledGram, Gram
from mercer.kernels.grams.stored_gram import stored, with_cache
from mercer.runtime.arrays import Floats, Indices, aligned_array
from mercer.runtime.monitor import Monitor
from mercer.runtime.simd import MAX_LANES, padded
from mercer.solvers.box import costs, smo_steps
from mercer.solvers.box.problem import BoxProblem, Iterate
from mercer.solvers.box.smo_progress import SmoProgress
from mercer.solvers.box.stopping import max_round_steps
from mercer.solvers.report import Obstacle, Report, StopReason

# The working set grows within these sizes with the number of free variables that keep moving.
_MIN_SET = 576
_MAX_SET = 1344
# Up to this many rows it starts smaller: a large block costs more than updating them all.
_FEW_ROWS = 6000
_SET_OF_FEW_ROWS = 320
# Up to this many rows, most of a costly matrix would be needed anyway, so all of it is stored.
_MAX_STORED_ROWS = 2500
_BYTES_PER_ROW = 160
# A round ends when the gap within its working set is this share of the whole gap.
_ROUND_REDUCTION = 0.2
# With every row in the set, the only use of ending a round is to renew float32's gradients.
_WHOLE_ROUND_REDUCTION = 1e-4
# A row stays active while it is within this many gaps of being in a violating pair.
_SHRINKING_MARGIN = 0.1
# Rounds go on until they have cost this many checks: a check undoes drift and wrong shrinking.
_WORK_PER_CHECK = 12

Outcome = tuple[Iterate, Report]


def _block_width(size: int) -> int:
    """Return an odd number of vectors: rows a power of two apart compete for the cache."""
    return padded(size) | MAX_LANES


def checking_dtype(gram: Gram, bounds: Floats, tol: float, monitor: Monitor) -> DTypeLike:
    """Return float64, unless this is a trial and float32 errs by less than ``tol``."""
    if not (monitor.is_trial and gram.suits_float32_steps):
        return np.float64
    # A few entries of each row have the worst error, and all the others float32's own.
    noise = 5 * gram.float32_error * bounds.max() + 2e-7 * np.linalg.norm(bounds)
    is_safe = noise * np.abs(gram.diagonal).max() < tol
    return np.float32 if is_safe else np.float64


class BlockSMO:
    """Block SMO for any number of problems on one kernel matrix, which share its cache."""

    def __init__(self, gram: Gram, monitor: Monitor, is_doubled: bool = False) -> None:
        """If ``is_doubled``, the problems have two variables for each point."""
        n_rows = 2 * gram.shape[0] if is_doubled else gram.shape[0]
        resources = gram.resources
        resources.take(_BYTES_PER_ROW * n_rows, f"SMO on {n_rows:,} rows")
        room = resources.grant(8 * min(_MAX_SET, n_rows) ** 2, 0.3)
        self.max_set = min(n_rows, max(MAX_LANES, math.isqrt(int(room / 8))))
        width = _block_width(self.max_set)
        resources.take(8 * width**2, "SMO's working set")
        self._buffer = aligned_array(width * (width + 5), np.float64)
        if gram.shape[0] <= _MAX_STORED_ROWS:
            gram = stored(gram)
        self.first_dtype = np.float32 if gram.suits_float32_steps else np.float64
        gram = with_cache(gram, self.first_dtype, self.max_set)
        self._gram = DoubledGram(gram) if is_doubled else gram
        self._fit_monitor = self._monitor = monitor
        self._steps = 0
        self._work_ns = 0.0
        self._method = "smo"

    def solve(self, problem: BoxProblem, tol: float, guess: Floats | None = None) -> Outcome:
        """Return a point whose gap is within ``tol``, or whose report says why not."""
        return self.solve_from(self.start(problem, tol, guess), tol)

    def start(self, problem: BoxProblem, tol: float, guess: Floats | None) -> Iterate:
        """Return a feasible point near the guess."""
        return Iterate(self._gram, problem, guess, self.checking_dtype(problem, tol))

    def checking_dtype(self, problem: BoxProblem, tol: float) -> DTypeLike:
        """Return the precision that this problem's checks need."""
        return checking_dtype(self._gram, problem.upper - problem.lower, tol, self._fit_monitor)

    def solve_from(self, point: Iterate, tol: float) -> Outcome:
        """Solve a new problem from a point of it."""
        self._monitor = self._fit_monitor.for_problem(tol)
        return self.resume(point, tol)

    @property
    def is_stopped(self) -> bool:
        """Whether a limit on time or rounds ended the last problem."""
        return bool(self._monitor.limit_reached)

    def resume(self, point: Iterate, tol: float) -> Outcome:
        """Go on with the last problem, to a smaller gap."""
        with self._gram.resources.borrowed():
            reason = self._minimise(point, tol)
        report = Report.from_monitor(
            self._monitor, self._method, point.gap, point.objective, reason
        )
        return point, report

    def _minimise(self, point: Iterate, tol: float) -> StopReason:
        """Alternate rounds and checks, and return the reason for stopping short, if any."""
        dtype = self.first_dtype
        self._steps = 0
        self._work_ns = 0.0
        self._method = "smo"
        progress = SmoProgress(point, tol)
        while True:
            self._monitor.show(point.gap)
            rounding = point.rounding
            if point.gap <= max(tol, rounding):
                return "" if rounding <= tol else Obstacle.ROUNDING
            if self._monitor.limit_reached:
                return self._monitor.limit_reached
            faster = progress.faster_method(self._work_ns, self._monitor)
            if faster is not None:
                self._method = faster.name
                point.check_dtype = np.float64
                faster.improve(tol, self._monitor)
                continue
            if progress.is_hopeless(self._steps):
                return Obstacle.SLOW_PROGRESS

            gap, steps = point.gap, self._steps
            active, estimate = self._descend(point, 0.9 * max(tol, rounding), dtype)
            point.check()
            drift = np.abs(point.residual[active] - estimate).max(initial=0)
            if drift > gap / 4 or self._steps == steps:
                if dtype == np.float64 and point.gap >= gap and not self._monitor.limit_reached:
                    return Obstacle.ROUNDING
                dtype = point.check_dtype = np.float64

    def _descend(self, point: Iterate, tol: float, dtype: DTypeLike) -> tuple[Indices, Floats]:
        """Run rounds until a check is due. Return the rows still active, and their residual."""
        n_rows = len(point.beta)
        gradients, extremes = point.gradients, point.extremes
        active, residual = np.arange(n_rows), point.residual.copy()
        speedup = self._gram.float32_speedup if dtype == np.float32 else 1
        entry_ns = 2 * self._gram.product_ns / speedup
        is_carried = np.zeros(n_rows, np.int64)
        min_size = _SET_OF_FEW_ROWS if _MIN_SET < n_rows <= _FEW_ROWS else _MIN_SET
        size = min(min_size, self.max_set)
        work = check_due = 0
        while True:
            cut, n_active, gap = point.scan_gradients(active, residual, _SHRINKING_MARGIN)
            active, residual = active[:n_active], residual[:n_active]
            if not gap > tol or self._monitor.limit_reached:
                break
            if work > check_due:
                n_moved = int(np.count_nonzero(point.beta != point.checked_beta))
                check_due = _WORK_PER_CHECK * n_rows * max(n_moved, _MIN_SET)
                if work > check_due:
                    break

            places = np.empty(size, np.int64)
            size = smo_steps.select_working_set(
                active, cut, gradients, extremes, places, is_carried
            )
            places = places[:size]
            members, changes = active[places], np.empty(size)
            block, scratch = self.form_block(members, dtype)
            reduction = _WHOLE_ROUND_REDUCTION if size == n_rows else _ROUND_REDUCTION
            steps = smo_steps.solve_block(
                block,
                members,
                residual[places],
                point.state,
                epsilon=point.problem.epsilon,
                boundary=point.boundary,
                extremes=extremes,
                gap=gap,
                tol=max(tol / 2, gap * reduction),
                max_steps=max_round_steps(size),
                scratch=scratch,
                changes=changes,
            )
            self._steps += steps
            self._monitor.advance(gap)
            n_moved, n_free = smo_steps.keep_moved(members, changes, point.state, is_carried)
            if not n_moved:
                self._steps -= steps
                break
            members, changes = members[:n_moved], changes[:n_moved]
            residual -= self._gram.matvec(changes[None], active, members, dtype)[0]
            work += n_moved * n_active + size * (size + 2 * steps)
            self._work_ns += costs.smo_round_ns(n_moved, n_active, size, steps, entry_ns)

            # The free variables that moved most are the likeliest to move again.
            size = min(max(min_size, _block_width(3 * n_free)), self.max_set)
            if n_free > size // 2:
                moves = np.where(is_carried[members], np.abs(changes), 0)
                order = np.argpartition(-moves, size // 2)
                is_carried[members[order[size // 2 :]]] = 0
        return active, residual

    def form_block(self, members: Indices, dtype: DTypeLike) -> tuple[Floats, Floats]:
        """Return the members' kernel matrix, padded to whole vectors, and scratch space."""
        size, width = len(members), _block_width(len(members))
        buffer = self._buffer.view(dtype)
        block = buffer[5 * width : (5 + size) * width].reshape(size, width)
        columns = np.full(width, members[0])
        columns[:size] = members
        self._gram.fill(block, members, columns)
        return block, buffer[: 5 * width]
