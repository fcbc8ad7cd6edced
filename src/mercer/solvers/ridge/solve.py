"""Kernel ridge and LS-SVM: choose the cheapest way through a ``RidgeSystem``.

Conjugate gradients is tried first where it looks cheaper than a Cholesky factorisation: with a
low-rank preconditioner, or with Vecchia's if the spectrum decays slowly. Singular or indefinite
systems that defeat them all are solved by eigenvalues.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg

from mercer.kernels.costs import WORTH_CACHING_NS
from mercer.kernels.designs.factor import PivotedCholesky
from mercer.kernels.grams.gram import Gram
from mercer.kernels.grams.stored_gram import stored
from mercer.kernels.grams.triangle_gram import TriangleGram, triangle_bytes
from mercer.runtime.arrays import Floats
from mercer.runtime.monitor import Monitor
from mercer.solvers.cholesky import cholesky_bytes
from mercer.solvers.conjugate_gradients import IterationLimit, Operator
from mercer.solvers.report import Obstacle, Report, Solution
from mercer.solvers.ridge import costs
from mercer.solvers.ridge.factorisation import RidgeFactor, candidate_factors
from mercer.solvers.ridge.system import RidgeMatrix, RidgeSystem
from mercer.solvers.ridge.vecchia import Vecchia, vecchia_bytes
from mercer.solvers.ridge.woodbury import Woodbury
from mercer.solvers.target_scale import centred_winsorised

# Float32 is given up once a round misses its tolerance by this factor.
_FLOAT32_SHORTFALL = 30
# A float32 factor that leaves no more of a residual than this needs no conjugate gradients.
_PLAIN_REFINEMENT = 5e-3
# Vecchia's factor is given up after this many times the steps that were expected of it.
_VECCHIA_STEP_FACTOR = 4
# It is given up after this many steps if, at their rate, a factorisation would finish sooner.
_VECCHIA_TRIAL_STEPS = 10
# A copy of half of K may take this share of the free memory.
_TRIANGLE_SHARE = 0.4
# The vectors of n numbers that a solve holds for each target.
_VECTORS_PER_TARGET = 16
# Steps after a factorisation. It has failed if more are needed.
_MAX_REFINEMENTS = 20
# About the smallest relative residual that float64 reaches on a well-conditioned system.
_MIN_TOL = 1e-13
# A solution with a larger gap than this says nothing, so rounding is not all that is wrong.
_MEANINGFUL_GAP = 0.01
# An eigendecomposition cannot be interrupted, so it is tried on no more rows than this.
_MAX_SPECTRAL_ROWS = 1500


def solve_ridge(
    gram: Gram,
    targets: Floats,
    weights: Floats,
    alphas: Floats,
    has_intercept: bool,
    tol: float,
    monitor: Monitor,
    guess: Floats | None = None,
) -> Solution:
    """Solve (K + alpha / weights) beta + b = y for each row of ``targets`` and its alpha."""
    n_targets, n_rows = targets.shape
    gram.resources.take(
        8 * n_rows * (8 + _VECTORS_PER_TARGET * n_targets),
        f"Kernel ridge on {n_rows:,} rows and {n_targets:,} targets",
    )
    distinct = np.unique(alphas)
    if len(distinct) > 1 or not _may_do_without_copy(RidgeMatrix(gram, weights, distinct[0])):
        gram = stored(gram)
    coef, intercept, reports = np.empty(targets.shape), np.empty(n_targets), []
    for alpha in distinct:
        group = alphas == alpha
        matrix = RidgeMatrix(gram, weights, alpha, has_intercept)
        start = None if guess is None else guess[group]
        solution = _solve(matrix, targets[group], tol, monitor, guess=start)
        coef[group] = solution.coef
        intercept[group] = solution.intercept
        reports.append(solution.report)
    return Solution(coef, intercept, Report.combined(reports))


def _may_do_without_copy(matrix: RidgeMatrix) -> bool:
    """With float32 for the rest, K is needed in float64 only for two or three checks."""
    if 2 * matrix.gram.product_ns >= WORTH_CACHING_NS:
        return False
    return len(matrix.weights) <= costs.MAX_DIRECT_ROWS or matrix.is_float32_worth_trying


def solve_factorised(
    factor: RidgeFactor, targets: Floats, tol: float, monitor: Monitor
) -> Solution:
    """Solve for each row of ``targets`` from a kept factor, refined and certified in float64."""
    return _solve(factor.matrix, targets, tol, monitor, factor=factor)


def _solve(
    matrix: RidgeMatrix,
    targets: Floats,
    tol: float,
    monitor: Monitor,
    guess: Floats | None = None,
    factor: RidgeFactor | None = None,
) -> Solution:
    medians, winsorised = centred_winsorised(targets)
    offsets = medians if matrix.has_intercept else np.zeros_like(medians)
    units = np.abs(targets - offsets).max(axis=1, keepdims=True)
    units[units == 0] = 1
    targets = (targets - offsets) / units
    system = RidgeSystem(matrix, targets)
    if guess is not None:
        system.try_solution(guess / units / matrix.scales)
    problem_monitor = monitor.for_problem(tol)
    solver = _RidgeSolver(
        system, _tols(winsorised / units, matrix.weights, system.sizes, tol), problem_monitor
    )
    with matrix.gram.resources.borrowed():
        solver.run(factor)
    gap = float(system.gaps.max())
    is_converged = gap <= tol and (solver.is_solved or not problem_monitor.limit_reached)
    reason = "" if is_converged else problem_monitor.limit_reached or solver.obstacle
    objective = float(system.objectives @ units[:, 0] ** 2)
    report = Report.from_monitor(problem_monitor, solver.method, gap, objective, reason)
    coef = system.u * matrix.scales * units
    return Solution(coef, system.intercepts * units[:, 0] + offsets[:, 0], report)


def _tols(winsorised: Floats, weights: Floats, sizes: Floats, tol: float) -> Floats:
    """Return each target's tolerance, which is relative to its winsorised spread.

    So it is under ``tol`` where the target's norm comes from its mean, or from a few outliers.
    """
    centred = winsorised - (winsorised @ weights / weights.sum())[:, None]
    shares = np.minimum(np.sqrt(centred**2 @ weights) / sizes, 1)
    return np.maximum(tol * shares, min(tol, _MIN_TOL))


class _RidgeSolver:
    """Tries the methods in order of cost, each from where the last one stopped."""

    def __init__(self, system: RidgeSystem, tols: Floats, monitor: Monitor) -> None:
        self._system = system
        self._matrix = system.matrix
        self._tols = tols
        self._monitor = monitor
        self._resources = system.matrix.gram.resources
        self._n_rows = system.matrix.gram.shape[0]
        self.method = "none"
        self.obstacle = Obstacle.SLOW_SYSTEM

    @property
    def is_solved(self) -> bool:
        """Whether every target is within its tolerance."""
        return bool((self._system.gaps <= self._tols).all())

    @property
    def _is_over(self) -> bool:
        is_stopped = self.obstacle is Obstacle.ROUNDING or bool(self._monitor.limit_reached)
        return is_stopped or self.is_solved

    def run(self, factor: RidgeFactor | None) -> None:
        if factor is not None and not self._is_over:
            self._solve_by(factor)
        n_rows, resources = self._n_rows, self._resources
        is_required = n_rows <= costs.MAX_DIRECT_ROWS or self._matrix.alpha == 0
        can_factorise = is_required or resources.fits(cholesky_bytes(n_rows))
        tries_float32 = False
        if not is_required and not self._is_over:
            cost = self._costs()
            tries_float32 = cost.has_float32_factors
            direct_ns = cost.direct_ns if can_factorise else math.inf
            with resources.borrowed():
                self._iterate(cost, direct_ns)
        if can_factorise and not self._is_over:
            with resources.borrowed():
                self._factorise(tries_float32)
        if n_rows <= _MAX_SPECTRAL_ROWS and resources.fits(48 * n_rows**2) and not self._is_over:
            self._diagonalise()

    @property
    def _product_dtype(self) -> DTypeLike:
        is_quicker = self._matrix.gram.float32_speedup > 1
        return np.float32 if is_quicker and self._matrix.is_float32_worth_trying else np.float64

    @property
    def _factor_dtype(self) -> DTypeLike:
        """The precision of Cholesky factors, and of a copy of K."""
        suits_float32 = self._matrix.is_in_float32_range and self._matrix.is_float32_worth_trying
        return np.float32 if suits_float32 else np.float64

    @property
    def _triangle_bytes(self) -> int:
        return triangle_bytes(self._n_rows, self._factor_dtype)

    def _costs(self) -> costs.RidgeCosts:
        matrix = self._matrix
        return costs.RidgeCosts(
            n_rows=self._n_rows,
            n_targets=len(self._tols),
            alpha=matrix.alpha,
            digits=max(1.0, math.log10((self._system.gaps / self._tols).max())),
            entry_ns=matrix.gram.entry_ns,
            product_entry_ns=matrix.gram.product_ns,
            speedup=matrix.gram.float32_speedup if self._product_dtype == np.float32 else 1.0,
            has_float32_factors=self._factor_dtype == np.float32,
            may_keep_triangle=self._resources.fits(self._triangle_bytes, _TRIANGLE_SHARE),
        )

    def _iterate(self, cost: costs.RidgeCosts, direct_ns: float) -> None:
        """Run conjugate gradients, for no longer than the direct method would take."""
        resources = self._resources
        has_room = resources.fits(
            vecchia_bytes(self._n_rows, resources.n_threads), 1 - _TRIANGLE_SHARE
        )
        if has_room and cost.vecchia_ns < direct_ns:
            self._iterate_on_low_rank(cost, other_ns=cost.vecchia_ns)
            if not self._is_over:
                self._iterate_on_vecchia(cost, direct_ns)
        if not self._is_over:
            self._iterate_on_low_rank(cost, other_ns=direct_ns)

    def _iterate_on_low_rank(self, cost: costs.RidgeCosts, other_ns: float) -> None:
        system, matrix, monitor = self._system, self._matrix, self._monitor
        factor = PivotedCholesky(matrix.gram, matrix.weights, share=0.85)

        def pays() -> bool:
            if factor.rank == 0:
                return True
            return cost.growing_pays(factor, other_ns) and monitor.time_share <= 0.3

        factor.grow_while(pays, error_aim=matrix.alpha / 10)
        is_slower = not factor.is_indefinite and cost.is_slower(factor, other_ns)
        # Under a time limit, get a rough model first: a factorisation that is stopped gives none.
        if is_slower and not monitor.time_share:
            return
        self.method = "conjugate_gradients"
        inverse = Woodbury(factor, matrix.scales, matrix.alpha, self._resources)
        if monitor.limit_reached:
            system.try_solution(matrix.constrained(inverse)(system.residuals))
        n_steps = cost.low_rank_steps(factor.error)
        share = other_ns / cost.low_rank_steps_ns(factor.rank, factor.error)
        max_steps = 30 if is_slower else max(2 * share * n_steps, 30)
        # Under a time limit the copy could take all the time. A large factor may leave it no room.
        has_room = self._resources.fits(self._triangle_bytes + factor.rows.nbytes, 0.85)
        keeps_triangle = has_room and cost.triangle_pays(n_steps) and not monitor.time_share
        self._refine_roughly(inverse, IterationLimit(max_steps), keeps_triangle)

    def _refine_roughly(
        self, inverse: Operator, limit: IterationLimit, keeps_triangle: bool
    ) -> None:
        """Refine with the quickest products that are likely to do."""
        if not keeps_triangle:
            self._refine(inverse, limit, self._product_dtype)
            return
        dtype = self._factor_dtype
        with self._resources.borrowed():
            copy = replace(self._matrix, gram=TriangleGram(self._matrix.gram, dtype))
            self._refine(inverse, limit, dtype, copy)

    def _iterate_on_vecchia(self, cost: costs.RidgeCosts, direct_ns: float) -> None:
        affordable_steps = cost.vecchia_steps * direct_ns / cost.vecchia_steps_ns
        limit = IterationLimit(min(_VECCHIA_STEP_FACTOR * cost.vecchia_steps, affordable_steps))
        if direct_ns < math.inf:
            # On smooth kernels it is slow, and its first steps are as good as its later ones.
            digits_needed = cost.digits * _VECCHIA_TRIAL_STEPS / affordable_steps
            limit.require(self._system.gaps.max() / 10**digits_needed, _VECCHIA_TRIAL_STEPS)
        keeps_triangle = cost.triangle_pays(cost.vecchia_steps)
        for dtype in [np.float32, np.float64] if cost.has_float32_factors else [np.float64]:
            inverse = Vecchia.from_matrix(self._matrix, dtype, lambda: self._monitor.limit_reached)
            if inverse is not None:
                self.method = "conjugate_gradients"
                self._refine_roughly(inverse, limit, keeps_triangle)
                return

    def _factorise(self, tries_float32: bool) -> None:
        """Solve by Cholesky, with more and more jitter where rounding swamps alpha."""
        monitor = self._monitor
        for factor in candidate_factors(self._matrix, tries_float32, lambda: monitor.limit_reached):
            self._solve_by(factor)
            if self._is_over:
                return
            del factor  # Its memory is needed for the next.

    def _solve_by(self, factor: RidgeFactor) -> None:
        inverse = self._matrix.constrained(factor.solve_weighted)
        if factor.dtype == np.float32:  # What this cannot finish is left to the other methods.
            self._correct_while_quick(inverse)
            self._refine(
                factor.solve_weighted, IterationLimit(_MAX_REFINEMENTS), self._product_dtype
            )
            return
        self._apply("cholesky", inverse)
        self.obstacle = Obstacle.SINGULAR_SYSTEM
        if self._system.gaps.max() < _MEANINGFUL_GAP:
            self._refine(factor.solve_weighted, IterationLimit(_MAX_REFINEMENTS))
            self.obstacle = Obstacle.ROUNDING

    def _correct_while_quick(self, inverse: Operator) -> None:
        """Add the inverse of the residual, for as long as that gains several digits at a time."""
        system = self._system
        self.method = "cholesky"
        while True:
            before = system.gaps
            system.try_solution(system.u + inverse(system.residuals))
            self._monitor.advance(float(system.gaps.max()))
            is_slow = system.gaps > np.maximum(_PLAIN_REFINEMENT * before, self._tols)
            if self._is_over or is_slow.any():
                return

    def _diagonalise(self) -> None:
        """Take the least-squares solution of least norm."""
        matrix = self._matrix.weighted_kernel()
        matrix.flat[:: self._n_rows + 1] += self._matrix.alpha
        matrix = self._matrix.project(self._matrix.project(matrix).T)
        values, vectors = linalg.eigh(matrix, driver="evd")
        kept = np.abs(values) > 4 * math.sqrt(self._n_rows) * math.ulp(1.0) * np.abs(values).max()
        self.obstacle = Obstacle.SINGULAR_SYSTEM
        inverses = np.where(kept, 1 / values, 0)
        self._apply("eigenvalues", lambda rows: (rows @ vectors * inverses) @ vectors.T, slack=1.01)

    def _apply(self, method: str, inverse: Operator, slack: float = 1.0) -> None:
        """Solve directly, and keep the result unless it is worse than the last."""
        system, before = self._system, self._system.gaps
        system.try_solution(inverse(self._matrix.project(system.right_sides)), slack)
        if (system.gaps != before).any():
            self.method = method
        self._monitor.advance(float(system.gaps.max()))

    def _refine(
        self,
        inverse: Operator,
        limit: IterationLimit,
        dtype: DTypeLike = np.float64,
        copy: RidgeMatrix | None = None,
    ) -> None:
        """Correct by conjugate gradients, on any copy of the matrix, until solved or stuck."""
        system, monitor = self._system, self._monitor
        if self._is_over:
            return
        precondition = self._matrix.constrained(inverse)
        matrix = self._matrix if copy is None else copy
        while not self._is_over:
            gaps = system.gaps
            tols = 0.7 * self._tols
            if dtype == np.float32:
                tols = np.maximum(tols, gaps * self._matrix.float32_reduction)
            tols[gaps <= self._tols] = np.inf

            def keep_going(excess: float, min_tol: float = tols.min()) -> bool:
                monitor.advance(excess * min_tol)
                return limit.allows_step(excess * min_tol) and not monitor.limit_reached

            multiply = partial(matrix.multiply, dtype=dtype)
            step, finished = system.correction(multiply, precondition, tols, keep_going)
            # A step that was cut short lowers the error, if not yet the residual.
            system.try_solution(system.u + step, math.inf if monitor.limit_reached else 1.0)
            if not finished:
                return
            is_stuck = (system.gaps > np.maximum(gaps / 3, self._tols)).any()
            if dtype == np.float32:
                if is_stuck or (system.gaps > _FLOAT32_SHORTFALL * tols).any():
                    dtype = np.float64
            elif is_stuck:
                if system.gaps.max() < _MEANINGFUL_GAP:
                    self.obstacle = Obstacle.ROUNDING
                return
