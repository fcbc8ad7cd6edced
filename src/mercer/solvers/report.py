"""What a solver returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.monitor import Monitor

_SCALING_ADVICE = "Try scaling the data (with StandardScaler, say)"


class Obstacle(Enum):
    """The ways in which ill-conditioning stops a solver: what happened, and what else may help."""

    ROUNDING = ("float64 rounding hides a gap as small as tol", ", or a larger tol")
    SLOW_PROGRESS = ("progress is too slow to finish", ", or a stronger penalty", "")
    SINGULAR_SYSTEM = ("the system is singular in float64", ", or a larger alpha")
    SLOW_SYSTEM = ("the system is too ill-conditioned", ", a larger alpha or cache_size")

    def __init__(self, cause: str, remedies: str, remedies_if_scaled: str | None = None) -> None:
        if remedies_if_scaled is None:
            remedies_if_scaled = remedies
        self.reason = f"{cause}. {_SCALING_ADVICE}{remedies}"
        self.reason_if_scaled = f"{cause}. Try a stronger penalty{remedies_if_scaled}"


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
    """

    converged: bool
    gap: float
    objective: float
    solver: str
    n_iter: int
    seconds: float
    reason: str = ""

    @classmethod
    def from_monitor(
        cls, monitor: Monitor, solver: str, gap: float, objective: float, reason: str
    ) -> "Report":
        """Return the report of a solve that has just ended. Without a reason, it converged."""
        return cls(not reason, gap, objective, solver, monitor.n_iter, monitor.seconds, reason)

    @property
    def _obstacle(self) -> Obstacle | None:
        """The obstacle that ``reason`` was made from. Saved files keep only its text."""
        return next((each for each in Obstacle if self.reason.endswith(each.reason)), None)

    @property
    def is_ill_conditioned(self) -> bool:
        """Whether the fit stopped short in a way that scaling the data may cure."""
        return self._obstacle is not None

    def for_scaled_data(self) -> "Report":
        """Return the same report, with advice for data that are scaled already."""
        if (obstacle := self._obstacle) is None:
            return self
        prefix = self.reason.removesuffix(obstacle.reason)
        return replace(self, reason=prefix + obstacle.reason_if_scaled)

    def shortfall(self, name: str) -> str:
        """Return the warning for a fit that did not converge."""
        return f"{name} stopped short: {self.reason}. (The gap is {self.gap:.3g}.)"

    def judged_at(self, tol: float) -> "Report":
        """Return the verdict at ``tol`` on a solve that aimed lower."""
        return replace(self, converged=True, reason="") if self.gap <= tol else self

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
        )


NOTHING_TO_SOLVE = Report(
    converged=True, gap=0.0, objective=0.0, solver="none", n_iter=0, seconds=0.0
)


@dataclass(frozen=True)
class Solution:
    """f(x) = sum_i coef[t, i] K(x_i, x) + intercept[t], for each target t."""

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
