"""The alternating direction method of multipliers (ADMM) for a ``BoxProblem`` at large C.

It keeps two copies of beta: x meets the sums, and z the bounds. With a diagonal R of penalties,

    x <- the minimiser of 1/2 x'Kx - y'x + 1/2 |x - (2z - t)|^2 in the norm of R,
    t <- t + x - z,
    z <- t, shrunk by epsilon / R and clipped to the bounds.

One factorisation of K + R serves all the iterations of a *stage*. A stage works on the free rows,
on those that should leave their bounds, and on those nearest to it. R is small on rows that are
far inside their bounds, and large on rows that are pressed against one. The fewer rows change
sides, the sharper that contrast is made, so the last stage is Newton's step on the free rows.
"""

import math
from typing import NamedTuple

import numpy as np

from mercer.kernels.grams.gram import SubsetGram
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.monitor import Monitor
from mercer.solvers.box import costs
from mercer.solvers.box.margins import Margins
from mercer.solvers.box.problem import Iterate
from mercer.solvers.cholesky import cholesky_bytes
from mercer.solvers.conjugate_gradients import Operator
from mercer.solvers.ridge.factorisation import RidgeFactor, candidate_factors
from mercer.solvers.ridge.system import RidgeMatrix

# The uncertainty is this share of the undecided rows, over the free ones (or bounded, if fewer).
_UNCERTAINTY_SHARE = 0.6
_MIN_UNCERTAINTY = 1e-6
# With more uncertainty than this a stage is rough, and may be in float32.
_ROUGH_UNCERTAINTY = 0.03
# In a rough stage, t goes this much further than x - z, but for the last iterations.
_RELAXATION = 1.6
_PLAIN_ITERATIONS = 3
# The first stage takes this share of SMO's free rows, many of which are only passing through.
_FIRST_SHARE = 0.5
# The method is given up after this many stages without a new low in the number of undecided rows.
_MAX_IDLE_STAGES = 10
_MEMORY_SHARE = 0.4
_BYTES_PER_ROW = 200


class Admm:
    """ADMM from a point of SMO, with an estimate of its time."""

    name = "admm"

    def __init__(self, point: Iterate) -> None:
        self._point = point
        self.is_possible = True
        """Whether the method fitted in memory when its cost was last estimated."""

    def cost_ns(self, budget_ns: float, monitor: Monitor) -> float:
        """Return what a solve would cost. Finding out takes none of the budget."""
        point = self._point
        gram = point.gram
        margins = Margins(point.problem, point.beta, point.residual - point.row_multipliers)
        n_free = int(margins.is_inside.sum())
        n_bytes = cholesky_bytes(n_free) + _BYTES_PER_ROW * gram.shape[0]
        self.is_possible = gram.resources.fits(n_bytes, _MEMORY_SHARE)
        if not self.is_possible:
            return math.inf
        n_entering = int(np.count_nonzero(~margins.is_inside & (margins.dual < 0)))
        return costs.admm_ns(gram.shape[0], n_free, n_entering, gram.entry_ns, gram.product_ns)

    def improve(self, tol: float, monitor: Monitor) -> None:
        """Move the point to the optimum, or leave it no worse."""
        point = self._point
        beta, objective, duality_gap = point.beta.copy(), point.objective, point.duality_gap
        state, inner_tol = _AdmmState(point, monitor), max(tol, point.rounding)
        min_undecided = math.inf
        n_idle = 0
        best, min_disagreement = beta, math.inf
        while n_idle < _MAX_IDLE_STAGES and state.advance(inner_tol):
            if state.disagreement < inner_tol:
                point.move_to(state.z)
                if point.gap <= max(tol, point.rounding):
                    return
            if state.disagreement < min_disagreement:
                best, min_disagreement = state.z.copy(), state.disagreement
            n_idle = 0 if state.n_undecided < min_undecided else n_idle + 1
            min_undecided = min(min_undecided, state.n_undecided)
            monitor.advance(point.gap)
        point.move_to(best)
        # A z that is stopped early can have a lower objective and yet predict far worse.
        is_worse_model = monitor.limit_reached and not point.duality_gap < duality_gap
        if is_worse_model or not point.objective < objective:
            point.move_to(beta)


class _PenaltyParameters(NamedTuple):
    """R on all rows, and its value on a row that is about to change sides."""

    values: Floats
    typical: float
    is_rough: bool


class _AdmmState:
    """The method's variables. ``_errors`` are those of x."""

    def __init__(self, point: Iterate, monitor: Monitor) -> None:
        self._point = point
        self._gram = point.gram
        self._monitor = monitor
        self._random = np.random.default_rng(0)
        self._groups = point.groups
        self._x = point.beta.copy()
        self.z = point.beta.copy()
        self._errors = point.residual - point.row_multipliers
        self._margins = Margins(point.problem, self.z, self._errors)
        self._is_initial = not self._margins.is_settled
        """Whether the point is still SMO's, and far from settled."""
        self._is_free = self._margins.is_inside & self._margins.is_settled
        """Which rows the last stage left inside their bounds."""
        self.n_undecided = len(self.z) if self._is_initial else 2 * self._margins.n_near
        """The rows that changed sides in the last stage, and those that now should."""
        self._scale = 1.5
        """A factor of all of R."""
        self.disagreement = math.inf
        """The most that x - z adds to a row's own score."""

    @property
    def _is_entering(self) -> Floats:
        return ~self._is_free & (self._margins.dual < 0)

    def _working_set(self) -> Indices:
        """Return a stage's rows. Those that enter are random, since the worst all move alike."""
        margins, n_rows = self._margins, len(self.z)
        n_free = int(self._is_free.sum())
        n_wanted = self.n_undecided + int(self._is_entering.sum()) + 10
        size = n_free + min(n_wanted, costs.admm_room(n_rows, n_free))
        if self._is_initial:
            size = max(size, int(_FIRST_SHARE * margins.is_inside.sum()))
        room = self._gram.resources.grant(cholesky_bytes(size), _MEMORY_SHARE)
        size = int(size * math.sqrt(room / cholesky_bytes(size)))
        size = min(size, int(np.isfinite(margins.dual).sum()))
        ranks = np.where(self._is_entering, -self._random.random(n_rows), margins.dual)
        ranks[self._is_free] = -np.inf
        return np.sort(np.argsort(ranks)[:size])

    def _penalties(self, inner_tol: float) -> _PenaltyParameters:
        """Return R: the ratio of a row's two margins, each padded by how far off it may be."""
        margins, problem = self._margins, self._point.problem
        is_inside = margins.is_inside if self._is_initial else self._is_free
        duals = np.sort(np.abs(margins.dual[~margins.is_inside & np.isfinite(margins.dual)]))
        primals = np.sort(margins.primal[is_inside])
        # Margins that equally many rows are within are equally likely to be crossed.
        rank = min(len(duals), len(primals)) // 2
        dual_unit = max(inner_tol, duals[rank] if len(duals) else self._point.gap)
        typical_beta = float(np.mean(np.maximum(problem.upper, -problem.lower))) / 4
        primal_unit = primals[rank] if len(primals) else typical_beta
        if self._is_initial:  # SMO's coefficients are still growing.
            primal_unit = primal_unit ** (1 / 3) * typical_beta ** (2 / 3)
        uncertainty = max(
            _MIN_UNCERTAINTY, _UNCERTAINTY_SHARE * self.n_undecided / max(2, 2 * rank)
        )
        dual = min(uncertainty, 1) * dual_unit + np.maximum(margins.dual, 0)
        primal = min(uncertainty, 1) * primal_unit + np.where(is_inside, margins.primal, 0)
        # Far from the optimum, long steps would only chase the rows that are left out.
        damping = self._scale * math.sqrt(max(1, uncertainty))
        return _PenaltyParameters(
            values=damping * dual / primal,
            typical=damping * dual_unit / primal_unit,
            is_rough=uncertainty > _ROUGH_UNCERTAINTY,
        )

    def _factorise(
        self, rows: Indices, penalties: _PenaltyParameters
    ) -> tuple[Floats, RidgeFactor | None]:
        """Return R on these rows, raised above the rounding of K, and the factor of K + R."""
        gram = SubsetGram(self._gram, rows)
        sizes = math.sqrt(len(rows)) * np.abs(gram.diagonal)
        float32_noise = gram.float32_error * sizes.max()
        tries_float32 = bool(penalties.is_rough and 3 * float32_noise < penalties.typical)
        noise = float32_noise if tries_float32 else 1e-15 * sizes
        values = np.maximum(penalties.values[rows], noise)
        matrix = RidgeMatrix(gram, weights=1 / values, alpha=1.0)
        tries_float32 = tries_float32 and matrix.is_in_float32_range
        factors = candidate_factors(matrix, tries_float32, lambda: self._monitor.limit_reached)
        return values, next(factors, None)

    def _product(self, change: Floats, rows: Indices) -> Floats:
        moved = change.nonzero()[0]
        if not len(moved):
            return np.zeros(len(rows))
        return self._gram.matvec(change[None, moved], rows, moved)[0]

    def advance(self, inner_tol: float) -> bool:
        """Run one stage. False if it was stopped, or K + R is not positive definite."""
        gram, rows, penalties = self._gram, self._working_set(), self._penalties(inner_tol)
        values, factor = self._factorise(rows, penalties)
        if factor is None:
            return False
        x = self.z.copy()
        x[rows] = self._x[rows]
        errors = self._errors[rows] - self._product(x - self._x, rows)
        relaxation = _RELAXATION if penalties.is_rough else 1.0
        x[rows], z, multiplier_change = self._iterate(
            rows, factor.solve, values, x, errors, relaxation, inner_tol
        )
        if not np.isfinite(x).all():
            return False
        self._errors -= (
            self._product(x - self._x, gram.everything) + multiplier_change @ self._groups
        )
        self._x = x
        self.disagreement = float(np.abs((x[rows] - z) * gram.diagonal[rows]).max())
        self._accept(rows, z)
        return True

    def _iterate(
        self,
        rows: Indices,
        inverse: Operator,
        penalties: Floats,
        start: Floats,
        errors: Floats,
        relaxation: float,
        inner_tol: float,
    ) -> tuple[Floats, Floats, Floats]:
        """Return x and z on these rows, and the change in the sums' multipliers."""
        problem, groups = self._point.problem, self._groups[:, rows]
        lower, upper = problem.lower[rows], problem.upper[rows]
        sizes, thresholds = np.abs(self._gram.diagonal[rows]), problem.epsilon / penalties
        shortfalls = np.array(problem.sums) - self._groups @ start
        images = inverse(groups)
        schur_inverse = np.linalg.pinv(images @ groups.T)
        start, z = start[rows], self.z[rows]
        t = z + self._margins.bound_multipliers[rows] / penalties
        for n_left in range(costs.ADMM_ITERATIONS, 0, -1):
            change = inverse((errors + penalties * (2 * z - t - start))[None])[0]
            multiplier_change = schur_inverse @ (groups @ change - shortfalls)
            x = start + change - multiplier_change @ images
            t += (relaxation if n_left > _PLAIN_ITERATIONS else 1.0) * (x - z)
            last, z = z, np.clip(t - np.clip(t, -thresholds, thresholds), lower, upper)
            moves = np.abs(x - z) * sizes + np.abs(z - last) * penalties
            if moves.max() < inner_tol / 100 or self._monitor.limit_reached:
                break
        self._rebalance(float(penalties @ (x - z) ** 2), float(penalties @ (z - last) ** 2))
        return x, z, multiplier_change

    def _rebalance(self, squared_disagreement: float, squared_move: float) -> None:
        """Raise R if x and z are still apart, and lower it if they agree but keep moving."""
        if squared_move > 0:
            factor = np.clip((2 * squared_disagreement / squared_move) ** 0.25, 0.5, 2)
            self._scale = float(np.clip(self._scale * factor, 0.015, 15))

    def _accept(self, rows: Indices, z: Floats) -> None:
        before, was_inside = self.z.copy(), self._margins.is_inside
        self.z[rows] = z
        self._margins = Margins(self._point.problem, self.z, self._errors)
        is_inside = self._margins.is_inside
        self._is_free[:] = False
        self._is_free[rows] = is_inside[rows]
        has_changed = np.where(is_inside & was_inside, self.z * before < 0, self.z != before)
        self.n_undecided = int(has_changed.sum() + self._is_entering.sum())
        self._is_initial = False
