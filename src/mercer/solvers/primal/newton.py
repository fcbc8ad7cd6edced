"""Newton's method for  penalty/2 |w|^2 + sum of losses,  over the features of row blocks."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from mercer.runtime.arrays import OVERFLOW, Floats
from mercer.runtime.monitor import Monitor
from mercer.solvers.conjugate_gradients import Operator, conjugate_gradients
from mercer.solvers.losses import Loss
from mercer.solvers.primal.hessian import Hessian, scores_of, sums_of
from mercer.solvers.primal.row_blocks import Block, RowBlocks
from mercer.solvers.report import Obstacle, StopReason
from mercer.solvers.target_scale import TargetScale, winsorised_sum

_IDLE_STEPS = 8
# Steps that add up to this many times the coefficients leave rounding in the scores.
_MAX_TRAVEL = 1e3
_MAX_CONJUGATE_STEPS = 10_000
_MAX_LINE_STEPS = 60
# About as far as products in float32 can reduce a residual.
_ROUGH_REDUCTION = 5e-5
# Of a kink's width: the minimum, in typical errors, and what each sharpening divides it by.
_MIN_KINK_WIDTH = 1e-6
_NARROWING = 5
_NARROWING_IF_RECENTRED = 2


def _rescore(
    loss: Loss, coef: Floats, is_constant: bool, width: float, beta: Floats | None, block: Block
) -> float:
    if is_constant:
        block.scores = coef[:, -1:].repeat(len(block.weights), axis=1)
    else:
        block.scores = scores_of(block.features.times, coef)
    block.width = width
    loss.differentiate(block, 0.0)
    if beta is not None:
        block.beta = beta[:, block.part].copy()
    return 0.0


def _collect(loss: Loss, scale: TargetScale, block: Block) -> Floats:
    sums = sums_of(block.features.transposed_times, block.beta)
    return np.concatenate([loss.totals(block, scale).ravel(), sums.ravel(), [block.total_weight]])


def _winsorised_derivative(direction: Floats, block: Block) -> float:
    """Return the sum of the sizes of the rows' derivatives along a direction, winsorised."""
    changes = scores_of(block.features.times, direction)
    return winsorised_sum(np.abs(np.einsum("ij,ij->j", block.beta, changes)))


def _smooth_anew(loss: Loss, width: float, recentres: bool, block: Block) -> float:
    block.width = width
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


def within_limits(max_steps: int, monitor: Monitor) -> Callable[[float], bool]:
    """Return the ``keep_going`` of conjugate gradients that may take this many steps."""
    n_steps = 0

    def keep_going(excess: float) -> bool:
        nonlocal n_steps
        n_steps += 1
        return n_steps <= max_steps and not monitor.limit_reached

    return keep_going


class Newton:
    """The method's state. ``coef`` (n_scores, width + 1) is the weights, then the intercept.

    ``intercept_penalty`` is to the intercept what 1 is to a weight. None holds it at 0.
    """

    _energy_share = 0.0
    """Relative to the residual's share: see ``conjugate_gradients``."""

    def __init__(
        self,
        rows: RowBlocks,
        loss: Loss,
        strength: float,
        intercept_penalty: float | None,
        scale: TargetScale | None = None,
        hessian_type: type[Hessian] = Hessian,
    ) -> None:
        self.rows = rows
        self.loss = loss
        self.scale = scale or TargetScale(np.zeros(rows.shape[0]))
        self.width = self.scale.unit
        """The range of scores over which the loss's kinks are smoothed."""
        self._strength = strength
        size = rows.design.width + 1
        self._penalty = np.full(size, strength)
        self._is_free = np.ones(size)
        if intercept_penalty is None:
            self._penalty[-1] = 0
            self._is_free[-1] = 0
        else:
            self._penalty[-1] *= intercept_penalty
        self._half_inverse_penalty = np.where(self._penalty > 0, 0.5 / self._penalty, 0)
        self.hessian = hessian_type(rows, loss, self._penalty, self._is_free, self.scale.unit)
        self.coef = np.zeros((rows.shape[0], size))
        self._first_norms: Floats | None = None
        self._smoothing_gap_before = math.inf
        self.gap = math.inf
        """The certificate. It, and all that ``measure`` finds, are of ``coef``."""
        self.duality_gap = math.inf
        self.objective = math.inf
        self.winsorised_objective = math.inf
        """What gaps are relative to: see ``TargetScale``."""

    def _per_problem(self, values: Floats) -> Floats:
        """Return a value for each independent problem, given one for each score."""
        return values.sum(keepdims=True) if self.loss.is_coupled else values

    def move_to(self, coef: Floats, beta: Floats | None = None) -> None:
        """Set the coefficients, and measure the gap there: against ``beta``, if one is known."""
        self.coef = coef * self._is_free
        self._travel = np.zeros(coef.shape)
        unwhitened = self.hessian.unwhitened(self.coef)
        is_constant = not coef[:, :-1].any()
        rescore = partial(_rescore, self.loss, unwhitened, is_constant, self.width, beta)
        self.rows.sum(rescore, is_light=is_constant)
        self.measure()

    def gradient_given(self, sums: Floats) -> Floats:
        """Return the gradient, given the blocks' own features combined by beta."""
        return (self._penalty * self.coef - self.hessian.whitened(sums)) * self._is_free

    def smooth_about_beta(self) -> None:
        """Smooth the kinks about another method's dual point, to go on from there."""
        if self.loss.has_kinks:
            self.width = 0.1 * self.scale.unit
            self.rows.sum(partial(_smooth_anew, self.loss, self.width, True), is_light=True)
        self.move_to(self.coef)

    def measure(self) -> None:
        """Find the gradient, the objective and the gap, from each block's scores and beta."""
        n_totals = 3 if self.loss.is_coupled else 3 * len(self.coef)
        collected = self.rows.sum(partial(_collect, self.loss, self.scale), is_pure=True)
        losses, winsorised_losses, smoothing_gaps = collected[:n_totals].reshape(3, -1)
        self.total_weight = float(collected[-1])
        self.gradient = self.gradient_given(collected[n_totals:-1].reshape(self.coef.shape))
        gradient = self.gradient
        penalties = self._per_problem(np.vecdot(self._penalty * self.coef, self.coef)) / 2
        winsorised_objectives = winsorised_losses + penalties
        self.objective = sum(losses.tolist()) + sum(penalties.tolist())
        self.winsorised_objective = sum(winsorised_objectives.tolist())
        self._smoothing_gap = sum(smoothing_gaps.tolist())
        norms = np.sqrt(self._per_problem(np.vecdot(gradient, gradient)))
        if not math.isfinite(self.objective + sum(norms.tolist())):
            raise ValueError(OVERFLOW)

        # beta is a dual point but for its sum, whose effect is bounded to first order.
        excess = (gradient * gradient) @ self._half_inverse_penalty
        if self._strength and not self._penalty[-1] and not self.loss.is_quadratic:
            # The intercept is off by no more than a typical error, of the targets or the scores.
            distance = self.scale.unit
            if self.loss.has_kinks:
                distance = max(distance, winsorised_losses[0] / self.total_weight)
            excess += np.abs(gradient[:, -1]) * distance
        duality_gaps = smoothing_gaps + self._per_problem(excess)
        self.duality_gap = max((duality_gaps / (winsorised_objectives + 1e-300)).tolist())
        if self._first_norms is None:
            self._first_norms = self._reference_norms(norms, winsorised_objectives)
        self._gradient_gap = max((norms / self._first_norms).tolist())
        if self.loss.has_kinks:
            self.gap = max(0.0, self.duality_gap)
        elif self.loss.is_quadratic and self.hessian.is_exact:
            self.gap = self._gradient_gap
        else:
            self.gap = max(self._gradient_gap, self.duality_gap)

    def _reference_norms(self, norms: Floats, objectives: Floats) -> Floats:
        """Return what later gradients are measured against, given the first."""
        if not self._strength and not self.loss.is_quadratic and norms.all():
            # Without a penalty there is no duality gap, so no one row may make up this norm.
            direction = self.hessian.unwhitened(self.gradient / norms[:, None])
            slope = self.rows.sum(partial(_winsorised_derivative, direction), is_pure=True)
            norms = np.minimum(norms, slope)
        # A gradient that is only rounding to begin with cannot be reduced.
        return np.maximum(norms, 1e-6 * np.sqrt(self._strength * objectives) + 1e-300)

    def minimise(self, tol: float, monitor: Monitor, max_steps: int = 5000) -> StopReason:
        """Step until the gap is within ``tol``, and return any reason for stopping short."""
        best_gap = self.gap
        best_coef = self.coef.copy()
        idle_steps = 0
        reason: StopReason = Obstacle.SLOW_PROGRESS
        for _ in range(max_steps):
            if self.gap <= tol:
                return ""
            if monitor.limit_reached:
                return monitor.limit_reached
            predicted_gain, gain = self._step(tol, monitor)
            has_gained = gain > 1e-14 * self.winsorised_objective and not self.loss.is_quadratic
            idle_steps = 0 if has_gained else idle_steps + 1
            is_too_smooth = self._smoothing_gap > max(
                2 * predicted_gain, tol * self.winsorised_objective / 2
            )
            if self.loss.has_kinks and is_too_smooth and self._sharpen():
                idle_steps = 0
            if self._has_drifted:
                self.move_to(self.coef)
            else:
                self.measure()
            monitor.advance(self.gap)
            if self.loss.is_quadratic and self.gap > best_gap / 10:
                self.hessian.may_be_rough = False
            if self.gap <= best_gap / 2:
                idle_steps = 0
            if self.gap < best_gap:
                best_gap = self.gap
                best_coef = self.coef.copy()
            if idle_steps > _IDLE_STEPS:
                reason = Obstacle.ROUNDING
                break
        if self.gap <= tol:
            return ""
        self.move_to(best_coef)
        self.gap = best_gap
        return reason

    @property
    def _has_drifted(self) -> bool:
        """Whether the steps have gone so far that their rounding has built up in the scores."""
        travel = self._travel[:, :-1]
        weights = self.coef[:, :-1]
        if np.vdot(travel, travel) > _MAX_TRAVEL**2 * np.vdot(weights, weights):
            return True
        return bool(self._travel[0, -1] > _MAX_TRAVEL * (abs(self.coef[0, -1]) + self.scale.unit))

    def _sharpen(self) -> bool:
        """Narrow the smoothing of the kinks. Returns False if it is as narrow as it gets."""
        # While many rows lie in the kink, narrowing alone converges fast and keeps Newton's steps
        # long. After that, only moving the centre helps.
        gap = self._smoothing_gap
        gap_before = self._smoothing_gap_before
        self._smoothing_gap_before = gap
        has_many_curved = self.hessian.n_curved > 4 * self.coef.size
        recentres = not has_many_curved or gap > gap_before / (1.5 * _NARROWING)
        width = self.width
        # A narrow kink magnifies rounding, so leave it while recentring does the work.
        if recentres and gap < gap_before / 30 and width < 1e-2 * self.scale.unit:
            width *= _NARROWING_IF_RECENTRED
        narrowing = _NARROWING_IF_RECENTRED if recentres else _NARROWING
        self.width = max(width / narrowing, _MIN_KINK_WIDTH * self.scale.unit)
        self.rows.sum(partial(_smooth_anew, self.loss, self.width, recentres), is_light=True)
        return self.width < width

    def _solve(
        self,
        apply: Operator,
        inverse: Operator,
        gradient: Floats,
        share: float,
        step_limit: float,
        monitor: Monitor,
    ) -> Floats:
        """Run conjugate gradients until the residual is this share of the gradient."""
        shape = gradient.shape
        max_steps = int(min(step_limit, _MAX_CONJUGATE_STEPS, 10 * gradient.size))
        right_sides = -gradient.reshape(1, -1) if self.loss.is_coupled else -gradient
        if self.loss.is_coupled:
            # The solution's scores sum to zero over the classes, and so must every direction's.
            def on_flat(operator: Operator) -> Operator:
                def flat(vectors: Floats) -> Floats:
                    result = operator(vectors.reshape(shape))
                    return (result - result.mean(axis=0)).reshape(1, -1)

                return flat

            apply, inverse = on_flat(apply), on_flat(inverse)
        tols = share * np.linalg.norm(right_sides, axis=1)
        direction, _ = conjugate_gradients(
            apply,
            inverse,
            right_sides,
            tols,
            within_limits(max_steps, monitor),
            share * self._energy_share,
        )
        return direction.reshape(shape)

    def _forcing(self, tol: float) -> float:
        """Return the forcing term: the relative residual to which the next step is solved."""
        needed = 0.5 * tol / self.gap
        if self.gap == self.duality_gap:  # That falls with the gradient's square.
            needed = 0.5 * min(math.sqrt(tol / self.gap), tol / (self._gradient_gap + 1e-300))
        if self.hessian.is_rough:
            needed = max(needed, _ROUGH_REDUCTION)
        return needed if self.loss.is_quadratic else min(0.3, max(needed, 0.05))

    def direction(
        self,
        gradient: Floats,
        inverse: Operator,
        forcing: float,
        step_limit: float,
        monitor: Monitor,
    ) -> Floats:
        """Return Newton's step, given what ``hessian.prepare`` returned."""
        if self.hessian.is_exact:
            return -inverse(gradient)
        return self._solve(self.hessian.times, inverse, gradient, forcing, step_limit, monitor)

    def _step(self, tol: float, monitor: Monitor) -> tuple[float, float]:
        """Take one step. Return roughly what there was to gain, and what it gained."""
        inverse, step_limit = self.hessian.prepare()
        direction = self.direction(self.gradient, inverse, self._forcing(tol), step_limit, monitor)
        begin = partial(_begin_step, self.loss, self.hessian.unwhitened(direction))
        slope = float(np.vdot(self.gradient, direction))
        penalised = self._penalty * direction
        length = self._search(
            slope,
            penalty_slope=float(np.vdot(penalised, self.coef)),
            penalty_curvature=float(np.vdot(penalised, direction)),
            at_one=self.rows.sum(begin),
        )
        self.coef += length * direction
        self._travel += length * np.abs(direction)
        return -slope * max(length, 0.5) / 2, -slope * length / 2

    def _search(
        self, first_slope: float, penalty_slope: float, penalty_curvature: float, at_one: Floats
    ) -> float:
        """Find where the objective flattens along the line, and move the scores there.

        The penalty's derivatives are at length 0, and ``at_one`` is the loss's two at length 1.
        """
        if not first_slope < 0:
            self.rows.sum(partial(self.loss.differentiate, step=0.0), is_light=True)
            return 0.0
        length = 1.0
        if not self.loss.is_quadratic:
            length = self._flat_length(first_slope, penalty_slope, penalty_curvature, at_one)
        self.rows.sum(partial(_finish_step, length), is_light=True)
        return length

    def _flat_length(
        self, first_slope: float, penalty_slope: float, penalty_curvature: float, at_one: Floats
    ) -> float:
        """Run Newton's method on the length, kept within a bracket."""
        length = 1.0
        low, high = 0.0, math.inf
        slope, curvature = at_one
        for _ in range(_MAX_LINE_STEPS):
            slope = slope + penalty_slope + length * penalty_curvature
            curvature += penalty_curvature
            is_flat = 0.1 * first_slope <= slope <= -0.02 * first_slope
            if is_flat or high - low < 1e-3 * low:
                break
            if slope < 0:
                low = length
            else:
                high = length
            guess = length - slope / curvature if curvature > 0 else math.inf
            if not low < guess < min(high, 10 * length):
                guess = 4 * length if high == math.inf else math.sqrt(max(low, high / 50) * high)
            length = guess
            differentiate = partial(self.loss.differentiate, step=length)
            slope, curvature = self.rows.sum(differentiate, is_light=True)
        return length
