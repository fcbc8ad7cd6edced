"""Watches SMO's progress, and says when to hand over to the interior-point method or give up."""

import math

import numpy as np

from mercer.runtime.monitor import Monitor
from mercer.solvers.box.interior_point import InteriorPoint
from mercer.solvers.box.problem import Iterate

# No fit that is cheaper than this is worth a second thought.
_FIRST_LOOK_NS = 2e7
# SMO often starts slowly and speeds up, so it gets this share of the other method's cost anyway.
_TRIAL_SHARE = 0.15
# A fit is given up once it has taken this many steps, and would need that many times more.
_PATIENCE_STEPS, _HOPELESS_FACTOR = 4_000_000, 1000


class Pace:
    """Ask it after each check."""

    def __init__(self, point: Iterate, tol: float) -> None:
        self._point, self._tol = point, tol
        self._history: list[tuple[float, float, float]] = []
        self._rival: InteriorPoint | None = None
        self._has_handed_over = False
        self._next_review, self._reviewed_objective = _PATIENCE_STEPS // 2, math.inf

    def _remaining_ns(self) -> float:
        """Extend the fall of the best gap over the second half of the work so far."""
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

    def faster_method(self, work_ns: float, monitor: Monitor) -> InteriorPoint | None:
        """Return the interior-point method, once, if it should now finish sooner."""
        point = self._point
        best_gap = min(point.gap, self._history[-1][1]) if self._history else point.gap
        self._history.append((work_ns, best_gap, point.objective))
        if self._has_handed_over or work_ns <= _FIRST_LOOK_NS or len(self._history) <= 2:
            return None
        remaining_ns = self._remaining_ns()
        if remaining_ns < 2 * work_ns:
            return None
        if self._rival is None:
            spread = np.std(point.scores) + np.std(point.problem.targets)
            self._rival = InteriorPoint(point.gram, point.problem, float(spread))
        cost_ns = self._rival.cost_ns(point, work_ns / 8, monitor)
        if cost_ns > min(remaining_ns, work_ns / _TRIAL_SHARE):
            return None
        rival, self._rival, self._has_handed_over = self._rival, None, True
        return rival

    def is_hopeless(self, steps: int) -> bool:
        """Say whether the last half of the steps closed almost none of the duality gap."""
        if steps < self._next_review:
            return False
        point, gain = self._point, self._reviewed_objective - self._point.objective
        self._next_review, self._reviewed_objective = 2 * steps, point.objective
        is_rival_coming = self._rival is not None and self._rival.is_possible
        return not is_rival_coming and point.duality_gap > _HOPELESS_FACTOR * gain
