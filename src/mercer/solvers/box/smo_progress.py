"""Watches SMO's progress, and says when to hand over to a method for large C, or give up."""

import math

import numpy as np

from mercer.runtime.monitor import Monitor
from mercer.solvers.box import costs
from mercer.solvers.box.admm import Admm
from mercer.solvers.box.interior_point import InteriorPoint
from mercer.solvers.box.problem import Iterate

# A fit is given up once it has taken this many steps,
_MIN_STEPS_TO_GIVE_UP = 4_000_000
# and would need this many times more.
_HOPELESS_FACTOR = 1000


class SmoProgress:
    """The history of one SMO solve, which is updated after each check."""

    def __init__(self, point: Iterate, tol: float) -> None:
        self._point = point
        self._tol = tol
        self._history: list[tuple[float, float, float]] = []
        """The work, the best gap so far and the objective at each check."""
        self._alternatives: list[Admm | InteriorPoint] = [Admm(point)]
        """The methods not yet tried. The interior point, costly to assess, joins if SMO is slow."""
        self._was_slow = False
        self._next_review = _MIN_STEPS_TO_GIVE_UP // 2
        self._reviewed_objective = math.inf

    def _remaining_ns(self) -> float:
        """Return SMO's remaining cost, extrapolated from the second half of its work so far."""
        work, gap, objective = self._history[-1]
        earlier_work, earlier_gap, earlier_objective = max(
            entry for entry in self._history if entry[0] <= work / 2
        )
        # The gap can stay flat while the objective is well on its way.
        if self._point.duality_gap < earlier_objective - objective:
            return 0.0
        if gap >= earlier_gap or not self._tol:
            return math.inf
        return (work - earlier_work) * math.log(gap / self._tol) / math.log(earlier_gap / gap)

    def faster_method(self, work_ns: float, monitor: Monitor) -> Admm | InteriorPoint | None:
        """Return a method that should now finish sooner. Each is returned at most once."""
        point = self._point
        best_gap = min(point.gap, self._history[-1][1]) if self._history else point.gap
        self._history.append((work_ns, best_gap, point.objective))
        if work_ns <= costs.MIN_SMO_NS:
            return None
        remaining_ns = self._remaining_ns() if len(self._history) > 2 else 0.0
        is_slow = costs.is_smo_slow(work_ns, remaining_ns)
        if is_slow and not self._was_slow:
            self._was_slow = True
            self._alternatives.append(InteriorPoint(point))
        if is_slow:
            allowed_ns = costs.slow_smo_allowance_ns(work_ns, remaining_ns)
        else:
            allowed_ns = costs.finishing_ns(work_ns, point.gap, self._tol)
        if monitor.time_share:  # A method that runs out of time has nothing to show.
            allowed_ns = min(allowed_ns, 0.7 * work_ns * (1 / monitor.time_share - 1))
        budget_ns = work_ns * costs.ESTIMATION_SHARE if is_slow else 0.0
        estimates_ns = [method.cost_ns(budget_ns, monitor) for method in self._alternatives]
        if min(estimates_ns, default=math.inf) > allowed_ns:
            return None
        return self._alternatives.pop(int(np.argmin(estimates_ns)))

    def is_hopeless(self, steps: int) -> bool:
        """Say whether the last half of the steps closed almost none of the duality gap."""
        if steps < self._next_review:
            return False
        point = self._point
        gain = self._reviewed_objective - point.objective
        self._next_review = 2 * steps
        self._reviewed_objective = point.objective
        has_alternative = self._was_slow and any(
            method.is_possible for method in self._alternatives
        )
        return not has_alternative and point.duality_gap > _HOPELESS_FACTOR * gain
