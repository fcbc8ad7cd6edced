"""What a solver returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.monitor import Monitor


class Obstacle(StrEnum):
    """A way in which ill-conditioning stops a solver. Saved files hold the values."""

    ROUNDING = auto()
    SLOW_PROGRESS = auto()
    SINGULAR_SYSTEM = auto()
    SLOW_SYSTEM = auto()

    @property
    def reason(self) -> str:
        """What happened, and what may help."""
        cause, remedies = _MESSAGES[self]
        return f"{cause}. Try scaling the data (with StandardScaler, say){remedies}"

    @property
    def reason_if_scaled(self) -> str:
        """The same, for data that are scaled already."""
        cause, remedies = _MESSAGES[self]
        others = "" if self is Obstacle.SLOW_PROGRESS else remedies
        return f"{cause}. Try a stronger penalty{others}"


_MESSAGES = {
    Obstacle.ROUNDING: ("float64 rounding hides a gap as small as tol", ", or a larger tol"),
    Obstacle.SLOW_PROGRESS: ("progress is too slow to finish", ", or a stronger penalty"),
    Obstacle.SINGULAR_SYSTEM: ("the system is singular in float64", ", or a larger alpha"),
    Obstacle.SLOW_SYSTEM: ("the system is too ill-conditioned", ", a larger alpha or cache_size"),
}

StopReason = Obstacle | str
"""Why a solver stopped short: an obstacle, or a message such as a limit's. Empty if it did not."""


@dataclass(frozen=True)
class Report:
    """The certificate of a fit.

    Attributes
    ----------
    converged : bool
        Whether ``gap`` is within the tolerance.
    gap : float
        The distance from optimality, measured in float64 on all rows; the worst of many targets.
    objective : float
        The value that was minimised, summed over the targets: the dual's for exact support vector
        and ridge kernel models, and otherwise the penalty plus the loss.
    solver : str
        The method that finished the fit.
    n_iter : int
        Its rounds; the most of many targets.
    seconds : float
        Wall-clock time.
    reason : str
        Why the fit stopped short. Empty if it converged.
    obstacle : Obstacle or None
        The kind of ill-conditioning that stopped it, if any did.
    """

    converged: bool
    gap: float
    objective: float
    solver: str
    n_iter: int
    seconds: float
    reason: str = ""
    obstacle: Obstacle | None = field(default=None, repr=False)

    @classmethod
    def from_monitor(
        cls, monitor: Monitor, solver: str, gap: float, objective: float, reason: StopReason
    ) -> "Report":
        """Return the report of a solve that has just ended. Without a reason, it converged."""
        return cls(True, gap, objective, solver, monitor.n_iter, monitor.seconds).with_reason(
            reason
        )

    def with_reason(self, reason: StopReason) -> "Report":
        """Return the same report, stopped short for this reason. Without one, it converged."""
        if isinstance(reason, Obstacle):
            return replace(self, converged=False, reason=reason.reason, obstacle=reason)
        return replace(self, converged=not reason, reason=reason, obstacle=None)

    @property
    def is_ill_conditioned(self) -> bool:
        """Whether the fit stopped short in a way that scaling the data may cure."""
        return self.obstacle is not None

    def for_scaled_data(self) -> "Report":
        """Return the same report, with advice for data that are scaled already."""
        if (obstacle := self.obstacle) is None:
            return self
        return replace(self, reason=self.reason.replace(obstacle.reason, obstacle.reason_if_scaled))

    def shortfall(self, name: str) -> str:
        """Return the warning for a fit that did not converge."""
        return f"{name} stopped short: {self.reason}. (The gap is {self.gap:.3g}.)"

    def at_tolerance(self, tol: float) -> "Report":
        """Return the report of a solve with a tighter tolerance, converged if within ``tol``."""
        return self.with_reason("") if self.gap <= tol else self

    @classmethod
    def combined(cls, reports: Sequence["Report"], n_problems: int = 0) -> "Report":
        """Sum up the reports of one fit's problems, of which one report may stand for many."""
        worst = max(reports, key=lambda report: (not report.converged, report.gap, report.n_iter))
        n_short = sum(not report.converged for report in reports)
        n_problems = n_problems or len(reports)
        reason = worst.reason
        if n_short > 1:
            reason = f"{n_short} of its {n_problems} problems are unfinished, as {reason}"
        return cls(
            converged=worst.converged,
            gap=max(report.gap for report in reports),
            objective=sum(report.objective for report in reports),
            solver=worst.solver,
            n_iter=max(report.n_iter for report in reports),
            seconds=max(report.seconds for report in reports),
            reason=reason,
            obstacle=worst.obstacle,
        )


NOTHING_TO_SOLVE = Report(
    converged=True, gap=0.0, objective=0.0, solver="none", n_iter=0, seconds=0.0
)


@dataclass(frozen=True)
class Solution:
    """The model f(x) = sum_i coef[t, i] K(x_i, x) + intercept[t], for each target t."""

    coef: Floats
    intercept: Floats
    report: Report

    def row(self, index: int | Indices) -> "Solution":
        """Return the solution for one target, or some."""
        rows = np.atleast_1d(index)
        return Solution(self.coef[rows], self.intercept[rows], self.report)

    @classmethod
    def stacked(cls, solutions: Sequence["Solution"]) -> "Solution":
        """Join solutions on the same rows."""
        return cls(
            np.concatenate([solution.coef for solution in solutions]),
            np.concatenate([solution.intercept for solution in solutions]),
            Report.combined([solution.report for solution in solutions]),
        )
