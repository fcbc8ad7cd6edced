"""A primal-dual interior-point method for a ``BoxProblem``, whose cost hardly depends on C.

Each beta is a positive part minus a negative part, and each part x has a multiplier z for x >= 0
and w for x <= its bound. A step solves (K + D) d = rhs for a diagonal D, on a low-rank factor of K
while most rows are undecided. Parts that have clearly reached a bound are frozen there, so the last
steps are Newton's method on the true kernel of the few rows left. Residuals are always the true
kernel's, so the factor's error slows the method and cannot mislead it. Where no small factor
exists, it works on the rows near the margin, in passes that correct the choice of those rows.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from mercer.kernels.designs.factor import PivotedCholesky
from mercer.kernels.grams.gram import SubsetGram
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.monitor import Monitor
from mercer.solvers.box import costs
from mercer.solvers.box.problem import Iterate
from mercer.solvers.cholesky import BlockCholesky, cholesky_bytes, shifted_strip
from mercer.solvers.conjugate_gradients import Operator
from mercer.solvers.ridge.woodbury import Woodbury

# Cost estimates assume a factor this accurate, relative to the scores' spread.
_EXPECTED_ERROR = 0.1
# A step can bear a factor whose error is this many times the smaller entries of D.
_ERROR_OVER_DIAGONAL = 6
# A part is frozen when its effect on its own score is within this factor of its multiplier:
_FREEZE_RATIO_ALL_ROWS = 3000
_FREEZE_RATIO_NEAR_MARGIN = 100
_CORRECTORS = 2
_MAX_STEPS = 60
_MAX_PASSES = 20
_BYTES_PER_ROW = 700
_SIGNS = np.array([[1.0], [-1.0]])


class InteriorPoint:
    """The method from a point of SMO, with an estimate of its time that grows its factor."""

    name = "interior_point"

    def __init__(self, point: Iterate) -> None:
        gram, problem = point.gram, point.problem
        self._point = point
        self._gram = gram
        self._spread = float(np.std(point.scores) + np.std(problem.targets))
        self._bounds = np.maximum(problem.upper, -problem.lower)
        gram.resources.take(
            gram.resources.grant(_BYTES_PER_ROW * gram.shape[0]), "The interior point"
        )
        self._factor = PivotedCholesky(gram, self._bounds, share=0.6)

    @property
    def _is_factor_ready(self) -> bool:
        return self._factor.error < _EXPECTED_ERROR * self._spread or self._factor.is_exact

    @property
    def is_possible(self) -> bool:
        """Whether the method fits in memory, as far as is known."""
        is_dense_possible = self._dense_ns(self._gram.shape[0]) < math.inf
        return is_dense_possible or self._factor.can_grow or self._is_factor_ready

    def _dense_ns(self, size: int) -> float:
        if not self._gram.resources.fits(cholesky_bytes(size), 0.4):
            return math.inf
        return costs.dense_step_ns(size, self._gram.entry_ns)

    def _low_rank_ns(self) -> float:
        return costs.low_rank_step_ns(self._gram.shape[0], self._factor.rank)

    def _steps_ns(self, step_ns: float, size: int) -> float:
        return costs.interior_point_ns(step_ns, self._gram.shape[0], size, self._gram.product_ns)

    def _plan(self) -> tuple[float, Floats]:
        """Return the cost and the rows of the cheaper start: all, or those near the margin."""
        n_rows, near = self._gram.shape[0], _near_margin(self._point)
        low_rank_ns = self._low_rank_ns() if self._is_factor_ready else math.inf
        whole_ns = self._steps_ns(min(self._dense_ns(n_rows), low_rank_ns), n_rows)
        n_near = int(near.sum())
        near_ns = costs.NEAR_MARGIN_PASSES * self._steps_ns(self._dense_ns(n_near), n_near)
        return (near_ns, near) if near_ns < whole_ns else (whole_ns, np.ones(n_rows, bool))

    def cost_ns(self, budget_ns: float, monitor: Monitor) -> float:
        """Return what a solve would cost, spending at most about ``budget_ns`` to find out."""
        factor = self._factor

        def pays() -> bool:
            is_affordable = factor.cost_ns < budget_ns and not monitor.limit_reached
            return is_affordable and not self._is_factor_ready

        factor.grow_while(pays)
        return self._plan()[0]

    def _inverse(self, rows: Indices, diagonal: Floats, monitor: Monitor) -> Operator | None:
        """Return the inverse of K + D on these rows, or None if that is not positive definite."""
        gram, factor, dense_ns = self._gram, self._factor, self._dense_ns(len(rows))
        # The factor need only be as accurate as the smaller entries of D.
        allowed = _ERROR_OVER_DIAGONAL * np.quantile(diagonal * self._bounds[rows], 0.1)
        factor.grow_while(
            lambda: 3 * self._low_rank_ns() < dense_ns and not monitor.limit_reached,
            error_aim=allowed,
        )
        if monitor.limit_reached:
            return None
        is_accurate = factor.error <= allowed or factor.is_exact
        if dense_ns == math.inf or (is_accurate and self._low_rank_ns() < dense_ns):
            # Some of the factor's error is added back, so that steps do not overshoot.
            diagonal = diagonal + 0.1 * factor.error / self._bounds[rows]
            scales = 1 / np.sqrt(diagonal)
            inverse = Woodbury(factor, scales, 1.0, gram.resources, rows)
            return lambda vectors: inverse(vectors * scales) * scales
        diagonal = diagonal + 1e-15 * math.sqrt(len(rows)) * np.abs(gram.diagonal[rows])
        cholesky = BlockCholesky(len(rows), gram.resources)
        strip = partial(shifted_strip, SubsetGram(gram, rows), diagonal)
        return cholesky.solve if cholesky.factorise(strip, lambda: monitor.limit_reached) else None

    def improve(self, tol: float, monitor: Monitor) -> None:
        """Move the point to the optimum, or leave it no worse."""
        point, rows = self._point, self._plan()[1]
        for _ in range(_MAX_PASSES):
            beta, objective = point.checked_beta.copy(), point.objective
            freeze_ratio = _FREEZE_RATIO_ALL_ROWS if rows.all() else _FREEZE_RATIO_NEAR_MARGIN
            self._follow(
                _PrimalDualPoint(point, rows), freeze_ratio, max(tol / 2, point.rounding), monitor
            )
            point.move_to(point.beta.copy())
            if point.gap <= tol:
                return
            if not point.objective < objective:
                point.move_to(beta)
                return
            rows = _near_margin(point)
            if self._dense_ns(int(rows.sum())) == math.inf and not self._is_factor_ready:
                return

    def _follow(
        self, path: "_PrimalDualPoint", freeze_ratio: float, tol: float, monitor: Monitor
    ) -> None:
        for _ in range(_MAX_STEPS):
            if monitor.limit_reached or path.freeze(freeze_ratio) < tol:
                return
            rows, diagonal = path.newton_diagonal()
            inverse = self._inverse(rows, diagonal, monitor) if len(rows) else None
            if inverse is None or not path.step(rows, inverse):
                return
            monitor.advance(path.point.gap)


def _near_margin(point: Iterate) -> Floats:
    """Mark the rows that are free or on the wrong side of the margin, and the nearest others."""
    ups, downs = point.gradients[0], -point.gradients[1]
    multipliers = point.row_multipliers
    distances = np.minimum(multipliers - ups, downs - multipliers)
    n_near = min(len(ups) - 1, int(1.3 * np.count_nonzero(distances <= 0)) + 100)
    return distances <= np.partition(distances, n_near)[n_near]


class _Direction(NamedTuple):
    """A Newton direction, and how far along it the variables stay positive."""

    length: float
    dx: Floats
    dz: Floats
    dw: Floats
    multiplier_change: Floats


class _PrimalDualPoint:
    """The method's variables. Rows of each array are the positive and the negative parts.

    A part's slack is its distance from its bound, and theta is 1 / (z / x + w / slack).
    """

    def __init__(self, point: Iterate, rows: Floats) -> None:
        problem = point.problem
        self.point = point
        bounds = self._bounds = np.array([problem.upper, -problem.lower])
        self._is_live = (bounds > 0) & rows
        self._groups = point.groups
        self._multipliers = np.array(point.multipliers)
        # Start from the point, pushed inside by about as much as it is wrong.
        x, gradients = np.clip(_SIGNS * point.beta, 0, bounds), self._gradients()
        mu = point.duality_gap / self._is_live.sum()
        typical = np.abs(point.beta).sum() / max(1, np.count_nonzero(point.beta)) or bounds.max()
        pad = np.minimum(bounds / 2, mu / (np.abs(gradients) + 2 * mu / typical))
        pad[~self._is_live] = 0
        self._x = np.clip(x, pad, bounds - pad)
        self._slack = np.clip(bounds - x, pad, bounds - pad)
        self._z = np.maximum(mu / self._x, gradients)
        self._w = np.maximum(mu / self._slack, -gradients)
        self._is_falling = np.zeros((2, *bounds.shape), bool)
        self._update_point()

    def _gradients(self) -> Floats:
        point = self.point
        return point.problem.epsilon - _SIGNS * (point.residual - self._multipliers @ self._groups)

    def _update_point(self) -> None:
        self.point.beta[:] = self._x[0] - self._x[1]
        self.point.check()

    @property
    def _shortfalls(self) -> Floats:
        return np.array(self.point.problem.sums) - self._groups @ self.point.beta

    def freeze(self, freeze_ratio: float) -> float:
        """Fix the parts that are heading for a bound, and return how far the rest are from done."""
        gradients, sizes = self._gradients(), np.abs(self.point.gram.diagonal)
        distances, bound_multipliers = (
            np.array([self._x, self._slack]),
            np.array([self._z, self._w]),
        )
        is_leaving = self._is_falling & (np.array([gradients, -gradients]) > bound_multipliers / 2)
        # Freezing early is a gamble, which is only worth taking if it leaves far fewer rows.
        n_live = self._is_live.any(axis=0).sum()
        for limit in (freeze_ratio, freeze_ratio / 1000):
            low, high = is_leaving & (distances * sizes < limit * bound_multipliers)
            n_left = (self._is_live & ~(low | high)).any(axis=0).sum()
            if n_left < 0.75 * n_live:
                break
        self._x[low] = 0
        self._x[high] = self._bounds[high]
        self._is_live &= ~(low | high)
        self._update_point()
        drift = np.abs(self._shortfalls).max() * sizes.max()
        return 2 * np.abs(self._gradients()[self._is_live]).max(initial=0) + 4 * drift

    def newton_diagonal(self) -> tuple[Indices, Floats]:
        """Return the rows that can move, and their D."""
        barrier_curvature = self._z / self._x + self._w / self._slack
        self._theta = np.where(self._is_live, 1 / barrier_curvature, 0)
        rows = np.flatnonzero(self._is_live.any(axis=0))
        return rows, 1 / self._theta.sum(axis=0)[rows]

    def step(self, rows: Indices, inverse: Operator) -> bool:
        """Take a step of Mehrotra's method with Gondzio's correctors. False if that broke down."""
        live, theta, groups = self._is_live[:, rows], self._theta[:, rows], self._groups[:, rows]
        x, slack, z, w = (part[self._is_live] for part in (self._x, self._slack, self._z, self._w))
        gradients, shortfalls = self._gradients()[self._is_live], self._shortfalls
        shares = theta / theta.sum(axis=0)
        images = inverse(groups)
        schur_inverse = np.linalg.pinv(images @ groups.T)

        def direction(z_products: Floats | float, w_products: Floats | float) -> _Direction:
            right_sides = np.zeros(live.shape)
            right_sides[live] = z_products / x - w_products / slack - gradients
            change = inverse((_SIGNS * right_sides * shares).sum(axis=0)[None])[0]
            multiplier_change = schur_inverse @ (groups @ change - shortfalls)
            change -= multiplier_change @ images
            dx = (_SIGNS * shares * change + theta[0] * shares[1] * right_sides.sum(axis=0))[live]
            dz = (z_products - z * dx) / x - z
            dw = (w_products + w * dx) / slack - w
            worst = max((-dx / x).max(), (dx / slack).max(), (-dz / z).max(), (-dw / w).max())
            length = float(np.minimum(1, 0.995 / np.maximum(worst, 0.5)))
            return _Direction(length, dx, dz, dw, multiplier_change)

        def complementarity(step: _Direction, length: float) -> Floats:
            lower = (x + length * step.dx) * (z + length * step.dz)
            upper = (slack - length * step.dx) * (w + length * step.dw)
            return np.array([lower, upper])

        mu = (x @ z + slack @ w) / (2 * len(x))
        predictor = direction(0.0, 0.0)
        centring = (complementarity(predictor, predictor.length).mean() / mu) ** 3
        centre = mu * max(1e-3, centring)
        products = centre + np.array([-predictor.dx * predictor.dz, predictor.dx * predictor.dw])
        best = direction(*products)
        for _ in range(_CORRECTORS):
            if best.length > 0.95:
                break
            trial = complementarity(best, min(1, 1.3 * best.length + 0.2))
            products += np.maximum(trial.clip(centre / 10, 10 * centre) - trial, -10 * centre)
            best = max(best, direction(*products), key=lambda candidate: candidate.length)

        if not (best.length > 1e-6 and np.isfinite(best.dx).all()):
            return False
        dx, is_live = best.length * best.dx, self._is_live
        self._is_falling[:] = False
        self._is_falling[:, is_live] = dx < -x / 3, dx > slack / 3
        self._x[is_live] = np.minimum(x + dx, self._bounds[is_live])
        self._slack[is_live] = slack - dx
        self._z[is_live] = z + best.length * best.dz
        self._w[is_live] = w + best.length * best.dw
        self._multipliers += best.length * best.multiplier_change
        self._update_point()
        return True
