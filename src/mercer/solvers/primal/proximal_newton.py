"""Proximal Newton's method with working sets, for  a penalty with a kink + a smooth loss.

Each step minimises a quadratic model on the weights that are not 0 and those that most want to
leave it. The certificate is a duality gap. Its dual point is the loss's negated derivative, beta,
made to sum to 0 if the intercept is free, and scaled until no weight's gradient exceeds its kink.
"""

import math
from functools import partial

import numpy as np

from mercer.kernels.designs.design import LinearDesign
from mercer.runtime.arrays import OVERFLOW, Floats, Indices
from mercer.runtime.monitor import Monitor
from mercer.solvers.losses import Loss
from mercer.solvers.primal.hessian import scores_of, sums_of
from mercer.solvers.primal.penalty import ElasticNet, Penalties
from mercer.solvers.primal.row_blocks import Block, RowBlocks
from mercer.solvers.primal.working_set import ModelBuilder
from mercer.solvers.report import Obstacle, StopReason
from mercer.solvers.target_scale import TargetScale

_MAX_STEPS = 2000
_IDLE_STEPS = 8
# Where rows have next to no curvature, a model's step can be too long by any factor.
_LENGTHS = (
    *(0.5**k for k in range(6)),
    *(0.1**k for k in (2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 30)),
    0.0,
)
_MIN_NEW_VARIABLES = 150
_ARMIJO_SHARE = 0.01
_OBJECTIVE_ROUNDING = 1e-14


def _begin_step(direction: Floats, block: Block) -> float:
    block.origin = block.scores
    block.change = scores_of(block.features.times, direction)
    return 0.0


def _advance(loss: Loss, scale: TargetScale, length: float, block: Block) -> float:
    """Put the scores this far along the step, and return the loss there."""
    block.scores = block.origin + length * block.change
    loss.differentiate(block, 0.0)
    return float(loss.totals(block, scale)[0].sum())


def _neg_gradient(beta: Floats | None, block: Block) -> Floats:
    own = block.beta if beta is None else beta[:, block.part]
    return sums_of(block.features.transposed_times, own).ravel()


class ProximalNewton:
    """The method's state. ``coef`` (n_scores, width + 1) is the weights, then the intercept.

    The loss has one score, or is coupled. ``intercept_penalty`` is as in ``Newton``.
    """

    def __init__(
        self, rows: RowBlocks, loss: Loss, net: ElasticNet, intercept_penalty: float | None
    ) -> None:
        design = rows.design
        assert isinstance(design, LinearDesign)
        n_scores = rows.shape[0]
        self._rows = rows
        self._loss = loss
        self._net = net
        self._penalties = Penalties.from_elastic_net(net, n_scores, design.width, intercept_penalty)
        self._is_smooth = self._penalties.is_smooth
        self._has_free_intercept = intercept_penalty == 0
        self._builder = ModelBuilder(rows, design, loss)
        self._targets = rows.gathered("targets")
        self._weights = rows.gathered("weights")
        self._move = partial(_advance, loss, TargetScale(np.zeros(n_scores)))
        self._damping = 0.5
        self._column_forcing = 0.3
        self.coef = np.zeros((n_scores, design.width + 1))
        self._x = self.coef.reshape(-1)
        start = np.zeros_like(self.coef)
        if intercept_penalty is not None:
            start[:, -1] = loss.best_constants(self._targets, self._weights)
        self._jump_to(start)
        # The start may be optimal, and a gradient that is only rounding cannot be reduced.
        rounding = 1e-6 * math.sqrt(net.l2 * self.objective)
        rounding += 1e-10 * math.sqrt(self._weights.sum() * self.objective) + 1e-300
        first_violation = np.linalg.norm(self._violations) if net.l1 else self._gradient_norm
        self._first_violation = max(float(first_violation), net.l1, rounding)
        self.gap = math.inf

    def start_from(self, guess: Floats) -> None:
        """Move to the guess, unless it is worse."""
        before = self.coef.copy()
        objective = self.objective
        is_allowed = np.isfinite(self._penalties.linear_gradient(guess.ravel())).reshape(
            guess.shape
        )
        self._jump_to(np.where(is_allowed, guess, 0.0))
        if self.objective > objective:
            self._jump_to(before)

    def _jump_to(self, coef: Floats) -> None:
        self.coef[:] = coef
        for block in self._rows.blocks:
            block.origin = np.zeros_like(block.scores)
            if coef[:, :-1].any():
                block.change = scores_of(block.features.times, coef)
            else:
                block.change = block.origin + coef[:, -1:]
        self._measure(self._rows.sum(partial(self._move, 1.0), is_light=True))

    def _measure(self, total_loss: float) -> None:
        """Find the objective, and the variables that are or should be other than 0."""
        penalties = self._penalties
        neg_gradient = self._rows.sum(partial(_neg_gradient, None))
        is_violating = (neg_gradient > penalties.above) | (-neg_gradient > penalties.below)
        self._active = np.flatnonzero(is_violating | (self._x != 0) | self._is_smooth)
        self._active_penalties = own = penalties[self._active]
        x = self._x[self._active]
        self._active_neg_gradient = neg_gradient[self._active]
        self._gradient = own.l2 * x - self._active_neg_gradient
        self._violations = own.violations(x, self._gradient)
        self._gradient_norm = np.linalg.norm(neg_gradient)
        self._penalty = own.value(x)
        self.objective = total_loss + self._penalty
        if not math.isfinite(self.objective + neg_gradient.sum()):
            raise ValueError(OVERFLOW)

    def _shares_to_try(self, penalties: Penalties, neg_gradient: Floats) -> list[float]:
        """Return the factors on beta that make it a dual point. With l2, it is one as it is."""
        share = penalties.max_feasible_scale(neg_gradient)
        return [1.0, share] if self._net.l2 and share < 1 else [share]

    def _rough_gap(self) -> float:
        """Return the penalty's part of the duality gap, which needs no pass over the rows."""
        penalties, neg_gradient = self._active_penalties, self._active_neg_gradient
        work = neg_gradient @ self._x[self._active]
        gaps = (
            self._penalty + penalties.conjugate(share * neg_gradient) - share * work
            for share in self._shares_to_try(penalties, neg_gradient)
        )
        return min(gaps) / (self.objective + 1e-300)

    def _duality_gap(self) -> float:
        beta = self._rows.gathered("beta")
        penalties, neg_gradient = self._active_penalties, self._active_neg_gradient
        if self._has_free_intercept:
            beta = self._loss.balanced(self._targets, self._weights, beta)
            penalties = self._penalties
            neg_gradient = self._rows.sum(partial(_neg_gradient, beta))
        dual = max(
            self._loss.dual_value(self._targets, self._weights, share * beta)
            - penalties.conjugate(share * neg_gradient)
            for share in self._shares_to_try(penalties, neg_gradient)
        )
        return max(0.0, self.objective - dual) / (self.objective + 1e-300)

    def _measure_gap(self, tol: float) -> None:
        """Set ``gap``. Over ``tol``, it may be only a part of the true one."""
        self.gap = float(np.linalg.norm(self._violations)) / self._first_violation
        if self._net.l1 or self._net.l2:  # Otherwise the dual has no point to offer.
            self.gap = max(self.gap, self._rough_gap())
            if self.gap <= tol:
                self.gap = max(self.gap, self._duality_gap())

    def minimise(self, tol: float, monitor: Monitor) -> StopReason:
        """Step until the gap is within ``tol``, and return any reason for stopping short."""
        self._measure_gap(tol)
        best_gap = self.gap
        idle_steps = 0
        reason: StopReason = Obstacle.SLOW_PROGRESS
        for _ in range(_MAX_STEPS):
            if self.gap <= tol:
                return ""
            if monitor.limit_reached or idle_steps > _IDLE_STEPS:
                reason = monitor.limit_reached or Obstacle.ROUNDING
                break
            objective = self.objective
            self._step(monitor)
            self._measure_gap(tol)
            monitor.advance(self.gap)
            if self.objective > objective * (1 - 1e-3):  # Loose steps now only crawl.
                self._column_forcing = 0.05
            has_gained = self.objective < objective * (1 - _OBJECTIVE_ROUNDING)
            idle_steps = 0 if has_gained or self.gap < best_gap / 2 else idle_steps + 1
            best_gap = min(best_gap, self.gap)
        self._measure_gap(math.inf)
        return reason

    def _working_set(self) -> Indices:
        """Return places among the active variables: all that are not 0, and the worst others."""
        is_new = (self._x[self._active] == 0) & ~self._is_smooth[self._active]
        n_new = int(np.count_nonzero(is_new))
        n_kept = len(is_new) - n_new
        room = max(_MIN_NEW_VARIABLES, n_kept, n_new // 10)
        if n_new <= room:
            return np.arange(len(is_new))
        ranks = np.where(is_new, -self._violations, -math.inf)
        return np.sort(ranks.argpartition(n_kept + room)[: n_kept + room])

    def _step(self, monitor: Monitor) -> None:
        chosen = self._working_set()
        variables = self._active[chosen]
        penalties = self._active_penalties[chosen]
        gradient = self._gradient[chosen]
        x = self._x[variables]
        model = self._builder.model(variables, x, gradient, penalties, self._damping)
        model.minimise(self._forcing(len(variables)), monitor)
        step = model.x - x
        direction = np.zeros_like(self.coef)
        direction.flat[variables] = step
        self._rows.sum(partial(_begin_step, direction))

        predicted_change = (
            penalties.value(model.x) - self._penalty - self._active_neg_gradient[chosen] @ step
        )
        allowed = self.objective * (1 + _OBJECTIVE_ROUNDING)
        for length in _LENGTHS:
            moved = model.x if length == 1 else x + length * step
            total_loss = self._rows.sum(partial(self._move, length), is_light=True)
            if (
                total_loss + penalties.value(moved)
                <= allowed + _ARMIJO_SHARE * length * predicted_change
            ):
                break
        self._x[variables] = moved
        self._adapt_damping(length)
        self._measure(total_loss)

    def _forcing(self, n_variables: int) -> float:
        """Return the share of the violations that a step's model may leave."""
        if not self._builder.has_matrix(n_variables):
            return self._column_forcing
        return 1e-8 if self._loss.is_quadratic else 0.01

    def _adapt_damping(self, length: float) -> None:
        """Raise the damping after a short step, which shows that flat rows curve further on."""
        if length < 1:
            self._damping = min(1.0, max(0.05, self._damping / math.sqrt(length + 1e-6)))
        else:
            self._damping /= 2
