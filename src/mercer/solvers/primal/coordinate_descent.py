"""Dual coordinate descent with shrinking and momentum, for sparse or wide rows.

Between epochs the point is extrapolated as in Nesterov's method, which takes about the square root
of the epochs that an ill-conditioned problem would need. The momentum is cut whenever the dual
has stopped rising along it (adaptive restart).

An unpenalised intercept makes the dual's variables sum to zero, which single steps cannot keep.
So the intercept acts as a penalised constant column within an epoch, and is recentred after it.
"""

import math

import numpy as np

from mercer.kernels.designs.row_loops import add_row, dense_dot, dot, squared_lengths
from mercer.runtime.arrays import Floats, Indices, Rows, csr_arrays
from mercer.runtime.jit import compiled, inlined
from mercer.runtime.monitor import Monitor
from mercer.runtime.simd import prefetch
from mercer.solvers.box.smo_steps import one_sided_gradients
from mercer.solvers.losses import Loss, with_equal_sides
from mercer.solvers.piecewise_losses import HINGE

_ENTRIES_PER_CALL = 2e7
# The constant column's square, as a share of the median squared row.
_CONSTANT_SHARE = 0.01
# Beside their entries, a visit to a row and an epoch cost as much as this many.
_ENTRIES_PER_VISIT = 20
_ENTRIES_PER_EPOCH = 200
# Wrongly shrunk rows can stall a round, so it gets this many passes, or as many as all before it.
_ROUND_PASSES = 10
# Rows are shrunk if they are held at a bound by this many typical violations.
_SHRINKING_MARGIN = 1.2
# Momentum touches every column, so an epoch gets it only if it visits this share of as many.
_MIN_ENTRIES_PER_COLUMN = 0.25
# The logarithm of the odds of a logistic variable stays within this, where it is not yet a bound.
_MAX_LOGIT = 35.0
# A shorter step on it needs no exponential, and no second step.
_SHORT_LOGIT_STEP = 0.5

_BETA, _TARGET, _WEIGHT, _NORM = range(4)

Conjugate = tuple[float, float, float, float, bool, bool]
"""A piecewise loss's numbers, and whether it is the logistic loss, which has the hinge's bounds."""


def constant_square(norms: Floats, intercept_penalty: float | None) -> float:
    """Return the square of the constant column that stands for the intercept."""
    if intercept_penalty is None:
        return 0.0
    if intercept_penalty:
        return 1 / intercept_penalty
    return _CONSTANT_SHARE * float(np.median(norms)) or 1.0


@inlined
def shuffle(order: Indices, count: int, seed: Floats) -> None:
    """Shuffle the first entries, by a linear congruential generator whose state is the seed."""
    for k in range(count - 1, 0, -1):
        seed[0] = seed[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((seed[0] >> np.uint64(32)) * np.uint64(k + 1)) >> np.uint64(32)
        order[k], order[other] = order[other], order[k]


class CoordinateDescent:
    """The descent's state. ``coef`` (weights, then intercept) is the rows combined by ``beta``."""

    def __init__(
        self,
        X: Rows,
        targets: Floats,
        weights: Floats,
        loss: Loss,
        intercept_penalty: float | None,
        max_passes: int,
        unit: float = 1.0,
    ) -> None:
        """``unit`` is the size of a typical error."""
        self._rows = csr_arrays(X)
        self._conjugate = (*(loss.pieces or HINGE).numbers, loss.is_logistic)
        self._pass_entries = len(self._rows[0]) + _ENTRIES_PER_VISIT * X.shape[0]
        norms = squared_lengths(self._rows[0], self._rows[2])
        self._free_distance = unit if intercept_penalty == 0 else 0.0
        """How far off a free intercept may be, which scales beta's sum in the gap."""
        self._constant = constant_square(norms, intercept_penalty)
        # All that a step needs of a row shares a cache line.
        self._state = np.column_stack([np.zeros(len(targets)), targets, weights, norms])
        self.beta = self._state[:, _BETA]
        self.coef = np.zeros(X.shape[1] + 1)
        self._order = np.arange(len(targets))
        self._seed = np.ones(1, np.uint64)
        self._max_passes = max_passes
        self._passes = 0.0
        self._margin = math.inf
        self._streak = 0
        """The epochs since the momentum was last cut."""

    @property
    def is_stuck(self) -> bool:
        """Whether its passes over the rows are spent."""
        return self._passes >= self._max_passes

    @property
    def dual_point(self) -> Floats:
        """Beta, made to sum to 0 if the intercept is free: only then does it bound the optimum."""
        return with_equal_sides(self.beta) if self._free_distance else self.beta

    def descend(self, tol: float, objective: float, scores: Floats, monitor: Monitor) -> None:
        """Lower the gap, on the rows that ``scores`` leave active, to tol times the objective."""
        n_active = len(self._order)
        if self._passes:
            n_active = _unshrink(self._state, scores, self._conjugate, self._margin, self._order)
        self._passes += 1
        last_pass = min(self._max_passes, self._passes + max(_ROUND_PASSES, self._passes))
        earlier_beta = self.beta.copy()
        earlier_coef = self.coef.copy()
        gap = math.inf
        while gap > tol * objective and self._passes < last_pass and not monitor.limit_reached:
            n_active, self._margin, self._streak, gap, entries = _epochs(
                self._rows,
                self._state,
                self.coef,
                earlier_beta,
                earlier_coef,
                self._order,
                self._seed,
                self._conjugate,
                self._constant,
                self._free_distance,
                n_active,
                self._margin,
                self._streak,
                tol * objective,
                min(_ENTRIES_PER_CALL, (last_pass - self._passes) * self._pass_entries),
            )
            self._passes += entries / self._pass_entries
            monitor.advance(gap / (objective + 1e-300))


@inlined
def _bounds(target: float, weight: float, conjugate: Conjugate) -> tuple[float, float]:
    lower, upper, _, _, is_margin, _ = conjugate
    if is_margin and target < 0:
        return -weight * upper, -weight * lower
    return weight * lower, weight * upper


@inlined
def _piecewise_step(
    beta: float, target: float, weight: float, norm: float, score: float, conjugate: Conjugate
) -> tuple[float, float, float, float]:
    """Return the best beta, the conjugate's slope there, the violation, and the row's gap.

    A negative violation says how firmly the row is held where it is.
    """
    _, _, epsilon, quadratic, _, _ = conjugate
    lower, upper = _bounds(target, weight, conjugate)
    shift = quadratic / weight if quadratic > 0 else 0.0
    error = target - shift * beta - score
    up, down = one_sided_gradients(error, beta, lower, upper, epsilon)
    violation = max(up, -down)
    moved = beta
    gap = 0.0
    if violation > 0:
        room = upper - beta if up > 0 else beta - lower
        if quadratic > 0:
            room = min(room, violation / (2 * shift))
        gap = violation * room
        inverse_curvature = 1 / max(norm + shift, 1e-150)
        moved += error * inverse_curvature
        moved = math.copysign(max(abs(moved) - epsilon * inverse_curvature, 0.0), moved)
        moved = min(max(moved, lower), upper)
    return moved, target - shift * moved - math.copysign(epsilon, moved), violation, gap


@inlined
def _logistic_step(
    beta: float, target: float, weight: float, norm: float, score: float
) -> tuple[float, float, float, float]:
    """As ``_piecewise_step``, by Newton's method on the logit of p = |beta| / weight."""
    p = min(abs(beta) / weight, 1.0)
    stiffness = norm * weight
    logit = math.log(p / (1 - p))
    excess = logit + target * score
    variance = p * (1 - p)
    step = excess / (1 + stiffness * variance)
    if variance > 0 and abs(step) < _SHORT_LOGIT_STEP:
        moved = p - variance * step * (1 - step * (0.5 - p))
        logit -= step
    else:
        start = logit if variance > 0 else min(-target * score, 0.0)
        logit, moved = _logit_root(start, target * score - stiffness * p, stiffness)
    violation = min(abs(excess), _MAX_LOGIT)
    gap = weight * violation * abs(moved - p) * (1 + stiffness * variance) / 2
    return target * weight * moved, -target * logit, violation, gap


@inlined
def _logit_root(logit: float, offset: float, stiffness: float) -> tuple[float, float]:
    """Return roughly where logit + offset + stiffness * p is 0, and the probability p there.

    That is convex for logits under 0 and concave above, so Newton's steps pause at 0.
    """
    logit = min(max(logit, -_MAX_LOGIT), _MAX_LOGIT)
    p = 1 / (1 + math.exp(-logit))
    for _ in range(100):
        step = (logit + offset + stiffness * p) / (1 + stiffness * p * (1 - p))
        moved = min(max(logit - step, -_MAX_LOGIT), _MAX_LOGIT)
        crosses = moved * logit < 0
        is_close = abs(moved - logit) < _SHORT_LOGIT_STEP and not crosses
        logit = 0.0 if crosses else moved
        p = 1 / (1 + math.exp(-logit))
        if is_close:
            break
    return logit, p


@compiled
def _unshrink(
    state: Floats, scores: Floats, conjugate: Conjugate, margin: float, order: Indices
) -> int:
    """List the rows that are not held by more than the margin, and return their number."""
    is_logistic = conjugate[-1]
    count = 0
    for row in range(len(state)):
        beta, target, weight = state[row, _BETA], state[row, _TARGET], state[row, _WEIGHT]
        _, _, violation, _ = _piecewise_step(beta, target, weight, 1.0, scores[row], conjugate)
        order[count] = row
        if is_logistic or violation >= -margin:
            count += 1
    return count


@inlined
def _extrapolate(
    rows: tuple[Floats, Indices, Indices],
    state: Floats,
    coef: Floats,
    earlier_beta: Floats,
    earlier_coef: Floats,
    active: Indices,
    conjugate: Conjugate,
    momentum: float,
) -> float:
    """Go on by a share of the last move, within the bounds. Return the change in beta's sum."""
    values, columns, starts = rows
    _, _, epsilon, _, _, is_logistic = conjugate
    for column in range(len(coef) - 1):
        current = coef[column]
        coef[column] = current + momentum * (current - earlier_coef[column])
        earlier_coef[column] = current
    total = 0.0
    for row in active:
        beta = state[row, _BETA]
        lower, upper = _bounds(state[row, _TARGET], state[row, _WEIGHT], conjugate)
        if epsilon > 0:  # The kink at 0 is a bound too.
            lower = lower if beta < 0 else 0.0
            upper = upper if beta > 0 else 0.0
        if is_logistic:  # Its bounds are never attained.
            lower = (lower + beta) / 2
            upper = (upper + beta) / 2
        wanted = beta + momentum * (beta - earlier_beta[row])
        moved = min(max(wanted, lower), upper)
        if moved != wanted:
            add_row(values, columns, starts[row], starts[row + 1], moved - wanted, coef)
        earlier_beta[row] = beta
        state[row, _BETA] = moved
        total += moved - beta
    return total


@compiled
def _epochs(
    rows: tuple[Floats, Indices, Indices],
    state: Floats,
    coef: Floats,
    earlier_beta: Floats,
    earlier_coef: Floats,
    order: Indices,
    seed: Floats,
    conjugate: Conjugate,
    constant: float,
    free_distance: float,
    n_active: int,
    margin: float,
    streak: int,
    tol: float,
    budget: float,
) -> tuple[int, float, int, float, int]:
    """Return the new ``n_active``, ``margin`` and ``streak``, the gap, and the entries visited."""
    values, columns, starts = rows
    is_logistic = conjugate[-1]
    width = len(coef) - 1
    entries_per_visit = len(values) / len(state) + _ENTRIES_PER_VISIT
    total = state[:, _BETA].sum()
    intercept = coef[-1]
    entries = 0
    gap = np.inf
    while gap > tol and entries < budget:
        has_momentum = n_active * entries_per_visit > _MIN_ENTRIES_PER_COLUMN * width
        if has_momentum:
            momentum = max(streak - 2, 0) / (streak + 2)
            active = order[:n_active]
            change = _extrapolate(
                rows, state, coef, earlier_beta, earlier_coef, active, conjugate, momentum
            )
            intercept += constant * change
            total += change
        shuffle(order, n_active, seed)
        gap = violations = rise = moves = 0.0
        n_kept = n_violations = 0
        entries += _ENTRIES_PER_EPOCH
        for k in range(n_active):
            # Rows come in random order, so ask for their memory well ahead.
            later, soon = order[min(k + 8, n_active - 1)], order[min(k + 3, n_active - 1)]
            prefetch(starts, later)
            prefetch(state, 4 * later)
            prefetch(earlier_beta, later)
            for at in range(starts[soon], min(starts[soon + 1], starts[soon] + 96), 8):
                prefetch(values, at)
                prefetch(columns, at)

            row = order[k]
            first, last = starts[row], starts[row + 1]
            entries += last - first + _ENTRIES_PER_VISIT
            beta, target, weight = state[row, _BETA], state[row, _TARGET], state[row, _WEIGHT]
            norm = state[row, _NORM] + constant
            score = intercept + dot(values, columns, first, last, coef)
            if is_logistic:
                step = _logistic_step(beta, target, weight, norm, score)
            else:
                step = _piecewise_step(beta, target, weight, norm, score, conjugate)
            moved, gradient, violation, row_gap = step
            move = moved - earlier_beta[row]
            rise += move * gradient
            moves += move
            order[n_kept] = row
            if violation >= -margin or (has_momentum and move != 0):
                n_kept += 1
            if violation > 0:
                gap += row_gap
                violations += violation
                n_violations += 1
                state[row, _BETA] = moved
                add_row(values, columns, first, last, moved - beta, coef)
                intercept += constant * (moved - beta)
                total += moved - beta
        n_active = n_kept
        margin = _SHRINKING_MARGIN * violations / max(n_violations, 1)
        if free_distance:
            intercept += constant * total
            gap += abs(total) * free_distance
        if has_momentum:  # The slope of the dual along the move decides.
            rise -= moves * intercept
            rise += dense_dot(earlier_coef, 0, width, coef) - dense_dot(coef, 0, width, coef)
            streak = streak + 1 if rise >= 0 else streak // 2
    coef[-1] = intercept
    return n_active, margin, streak, gap, entries
