"""Newton's method for  penalty/2 |w|^2 + sum of losses,  over the features of row blocks."""

import math
from functools import partial

import numpy as np

from mercer.kernels.gram import OVERFLOW
from mercer.runtime.arrays import Floats
from mercer.runtime.monitor import Monitor
from mercer.solvers.conjugate_gradients import Operator, conjugate_gradients
from mercer.solvers.losses import Loss, MarginLoss
from mercer.solvers.primal.hessian import Hessian, scores_of, sums_of
from mercer.solvers.primal.row_blocks import Block, RowBlocks
from mercer.solvers.report import ROUNDING, TOO_SLOW

_IDLE_STEPS, _DETOUR = 8, 1e3
_ROUGH_REDUCTION = 2e-4
_NARROWEST_KINK = 1e-6
# The kink narrows by the first factor, or by the second when its centre moves too.
_NARROWING, _NARROWING_IF_RECENTRED = 5, 2


def _rescore(
    loss: Loss, coef: Floats, is_constant: bool, beta: Floats | None, block: Block
) -> float:
    if is_constant:
        block.scores = coef[:, -1:].repeat(len(block.weights), axis=1)
    else:
        block.scores = scores_of(block.features.times, coef)
    loss.differentiate(block, 0.0)
    if beta is not None:
        block.beta = beta[:, block.part].copy()
    return 0.0


def _collect(loss: Loss, block: Block) -> Floats:
    sums = sums_of(block.features.transposed_times, block.beta)
    return np.concatenate([loss.totals(block).ravel(), sums.ravel()])


def _smooth_anew(loss: Loss, recentres: bool, block: Block) -> float:
    if recentres:
        block.centre = block.beta
    loss.differentiate(block, 0.0)
    return 0.0


def _begin_step(loss: Loss, direction: Floats, block: Block) -> Floats:
    block.change = scores_of(block.features.times, direction)
    return loss.differentiate(block, 1.0)


def _finish_step(length: float, block: Block) -> float:
    block.scores = block.scores + length * block.change
    return 0.0


class Newton:
    """``coef`` has a row for each score: its weights, then its intercept.

    ``intercept_penalty`` is to the intercept what 1 is to a weight. None holds it at 0.
    """

    _energy_share = 0.0
    """Relative to the residual's share: see ``conjugate_gradients``."""

    def __init__(
        self, rows: RowBlocks, loss: Loss, strength: float, intercept_penalty: float | None
    ) -> None:
        self.rows, self.loss, self._strength = rows, loss, strength
        size = rows.design.width + 1
        self._penalty, self._is_free = np.full(size, strength), np.ones(size)
        self._penalty[-1] *= intercept_penalty or 0
        self._is_free[-1] = intercept_penalty is not None
        self._half_inverses = np.where(self._penalty > 0, 0.5 / self._penalty, 0)
        self.hessian = Hessian(rows, loss, self._penalty, self._is_free)
        self.coef = np.zeros((rows.shape[0], size))
        self._first_norms: Floats | None = None
        self._bias_before = math.inf
        self.gap = self.objective = math.inf

    def _per_problem(self, values: Floats) -> Floats:
        return values.sum(keepdims=True) if self.loss.is_coupled else values

    def move_to(self, coef: Floats, beta: Floats | None = None) -> None:
        """Set the coefficients, and measure the gap there: against ``beta``, if one is known."""
        self.coef, self._travel = coef * self._is_free, np.zeros(coef.shape)
        unwhitened, is_constant = self.hessian.unwhitened(self.coef), not coef[:, :-1].any()

        rescore = partial(_rescore, self.loss, unwhitened, is_constant, beta)
        self.rows.sum(rescore, is_light=is_constant)
        self.measure()

    def measure(self) -> None:
        """Find the gradient, the objective and the gap, from each block's scores and beta."""
        n_problems = 1 if self.loss.is_coupled else len(self.coef)
        collected = self.rows.sum(partial(_collect, self.loss), is_pure=True)
        losses, biases = collected[: 2 * n_problems].reshape(2, -1)
        sums = self.hessian.whitened(collected[2 * n_problems :].reshape(self.coef.shape))
        pull = self._penalty * self.coef
        gradient = self.gradient = (pull - sums) * self._is_free
        objectives = losses + self._per_problem(np.vecdot(pull, self.coef)) / 2
        self.objective, self._bias = sum(objectives.tolist()), sum(biases.tolist())
        norms = np.sqrt(self._per_problem(np.vecdot(gradient, gradient)))
        if not math.isfinite(self.objective + sum(norms.tolist())):
            raise ValueError(OVERFLOW)

        # beta is a dual point but for its sum, whose effect is bounded to first order.
        excess = (gradient * gradient) @ self._half_inverses
        if self._strength and not self._penalty[-1] and not self.loss.is_quadratic:
            excess += np.abs(gradient[:, -1]) * self.loss.unit
        self.duality_gap = max(
            ((biases + self._per_problem(excess)) / (objectives + 1e-300)).tolist()
        )
        if self._first_norms is None:
            # A gradient that is only rounding to begin with cannot be reduced.
            self._first_norms = np.maximum(
                norms, 1e-6 * np.sqrt(self._strength * objectives) + 1e-300
            )
        self.gap = self._gradient_gap = max((norms / self._first_norms).tolist())
        if self.loss.has_kinks:
            self.gap = max(0.0, self.duality_gap)
        elif not (self.loss.is_quadratic and self.hessian.is_exact):
            self.gap = max(self.gap, self.duality_gap)

    def minimise(self, tol: float, monitor: Monitor, most_steps: int = 5000) -> str:
        """Step until the gap is within ``tol``, and return any reason for stopping short."""
        best_gap, best_coef, idle, reason = self.gap, self.coef.copy(), 0, TOO_SLOW
        for _ in range(most_steps):
            if self.gap <= tol or monitor.limit_reached:
                return "" if self.gap <= tol else monitor.limit_reached
            objective, (promise, gain) = self.objective, self._step(tol, monitor)
            idle = 0 if gain > 1e-14 * objective and not self.loss.is_quadratic else idle + 1
            is_rounding_felt = self._bias > max(2 * promise, tol * objective / 2)
            if isinstance(self.loss, MarginLoss) and self.loss.has_kinks and is_rounding_felt:
                idle = 0 if self._sharpen(self.loss) else idle
            if self._has_drifted:
                self.move_to(self.coef)
            else:
                self.measure()
            monitor.advance(self.gap)
            if self.loss.is_quadratic and self.gap > best_gap / 10:
                self.hessian.may_be_rough = False
            if self.gap < best_gap:
                best_gap, best_coef, idle = (
                    self.gap,
                    self.coef.copy(),
                    idle * (self.gap > best_gap / 2),
                )
            if idle > _IDLE_STEPS:
                reason = ROUNDING
                break
        if self.gap <= tol:
            return ""
        self.move_to(best_coef)
        self.gap = best_gap
        return reason

    @property
    def _has_drifted(self) -> bool:
        """Scores are updated step by step, so a long detour leaves its rounding in them."""
        travel, coef = self._travel, self.coef
        is_far = np.vdot(travel[:, :-1], travel[:, :-1]) > _DETOUR**2 * np.vdot(
            coef[:, :-1], coef[:, :-1]
        )
        return bool(is_far or travel[0, -1] > _DETOUR * (abs(coef[0, -1]) + self.loss.unit))

    def _sharpen(self, loss: MarginLoss) -> bool:
        """Narrow the rounding of the kink. Returns False if it is as narrow as it gets."""
        # While many rows lie in the kink, narrowing alone converges fast and keeps Newton's steps
        # long. After that, only moving the centre helps.
        is_crowded = self.hessian.n_curved > 4 * self.coef.size
        recentres = not is_crowded or self._bias > self._bias_before / (1.5 * _NARROWING)
        is_fast = self._bias < self._bias_before / 30
        self._bias_before, width = self._bias, loss.width
        # A narrow kink magnifies rounding, so leave it while recentring does the work.
        if recentres and is_fast and width < 1e-2 * loss.unit:
            width *= _NARROWING_IF_RECENTRED
        loss.width = max(
            width / (_NARROWING_IF_RECENTRED if recentres else _NARROWING),
            _NARROWEST_KINK * loss.unit,
        )
        self.rows.sum(partial(_smooth_anew, loss, recentres), is_light=True)
        return loss.width < width

    def _solve(
        self,
        apply: Operator,
        inverse: Operator,
        gradient: Floats,
        share: float,
        most: float,
        monitor: Monitor,
    ) -> Floats:
        """Run conjugate gradients until the residual is this share of the gradient."""
        shape, steps = (
            gradient.shape,
            iter(range(int(min(most, 10**4, 10 * gradient.size)), -1, -1)),
        )
        right_sides = -gradient.reshape(1, -1) if self.loss.is_coupled else -gradient
        if self.loss.is_coupled:
            # The solution's scores sum to zero over the classes, and so must every direction's.
            def on_flat(operator: Operator) -> Operator:
                def flat(vectors: Floats) -> Floats:
                    result = operator(vectors.reshape(shape))
                    return (result - result.mean(axis=0)).reshape(1, -1)

                return flat

            apply, inverse = on_flat(apply), on_flat(inverse)
        aims = share * np.linalg.norm(right_sides, axis=1)
        direction, _ = conjugate_gradients(
            apply,
            inverse,
            right_sides,
            aims,
            lambda _: next(steps) > 0 and not monitor.limit_reached,
            share * self._energy_share,
        )
        return direction.reshape(shape)

    def _forcing(self, tol: float) -> float:
        """How accurately to solve for the next step."""
        needed = 0.5 * tol / self.gap
        if self.gap == self.duality_gap:  # That falls with the gradient's square.
            needed = 0.5 * min(math.sqrt(tol / self.gap), tol / (self._gradient_gap + 1e-300))
        if self.hessian.is_rough:
            needed = max(needed, _ROUGH_REDUCTION)
        return needed if self.loss.is_quadratic else min(0.3, max(needed, 0.05))

    def _step(self, tol: float, monitor: Monitor) -> tuple[float, float]:
        """Take one step. Return roughly what there was to gain, and what it gained."""
        inverse, most = self.hessian.prepare()
        if self.hessian.is_exact:
            direction = -inverse(self.gradient)
        else:
            direction = self._solve(
                self.hessian.times, inverse, self.gradient, self._forcing(tol), most, monitor
            )
        begin = partial(_begin_step, self.loss, self.hessian.unwhitened(direction))
        slope = float(np.vdot(self.gradient, direction))
        pull, bend = (float(np.vdot(self._penalty * direction, v)) for v in (self.coef, direction))
        length = self._search(slope, pull, bend, self.rows.sum(begin))
        self.coef += length * direction
        self._travel += length * np.abs(direction)
        return -slope * max(length, 0.5) / 2, -slope * length / 2

    def _search(self, first_slope: float, pull: float, bend: float, at_one: Floats) -> float:
        """Find where the objective flattens along the line, and move the scores there.

        The penalty's slope is pull + length * bend, and ``at_one`` is the loss's two derivatives.
        """
        length, low, high, (slope, curvature) = 1.0, 0.0, math.inf, at_one
        if not first_slope < 0:
            self.rows.sum(partial(self.loss.differentiate, step=0.0), is_light=True)
            return 0.0
        for _ in range(0 if self.loss.is_quadratic else 60):
            slope, curvature = slope + pull + length * bend, curvature + bend
            if (
                -0.1 * abs(first_slope) <= slope <= 0.02 * abs(first_slope)
                or high - low < 1e-3 * low
            ):
                break
            low, high = (length, high) if slope < 0 else (low, length)
            guess = length - slope / curvature if curvature > 0 else math.inf
            if not low < guess < min(high, 10 * length):
                guess = 4 * length if high == math.inf else math.sqrt(max(low, high / 50) * high)
            length = guess
            differentiate = partial(self.loss.differentiate, step=length)
            slope, curvature = self.rows.sum(differentiate, is_light=True)
        self.rows.sum(partial(_finish_step, length), is_light=True)
        return length
