"""nu-SVC on one pair of classes, by block SMO."""

import math
from dataclasses import replace

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.solvers.box.problem import BoxProblem, Iterate
from mercer.solvers.box.smo import BlockSMO, Outcome
from mercer.solvers.box.stopping import min_margin, nu_tol


def _margin(point: Iterate) -> float:
    return (point.multipliers[1] - point.multipliers[0]) / 2


def solve_nu_pair(
    solver: BlockSMO,
    signs: Floats,
    weights: Floats,
    nu: float,
    tol: float,
    guess: Floats | None,
) -> Outcome:
    """Return the solution as one of the hinge loss's dual, whose margins are at -1 and +1.

    The rows whose sign is +1 must come first.
    """
    total = nu * weights.sum() / 2
    hinge = BoxProblem.hinge(signs, weights)
    problem = replace(hinge, targets=np.zeros_like(signs), sums=(total, -total))
    if guess is not None:
        guess = guess * 2 * total / np.abs(guess).sum()
    point, report = solver.solve(problem, tol, guess)
    mean_entry = np.abs(point.gram.diagonal).mean()
    threshold = min_margin(weights.mean(), mean_entry, point.rounding)
    while True:
        margin = _margin(point)
        gap_tol = nu_tol(tol, margin)
        is_settled = point.gap <= gap_tol or max(point.gap, margin) <= threshold
        if is_settled or not report.converged:
            break
        # The margin moves as the gap falls, so it is looked at again on the way.
        point, report = solver.resume(point, max(gap_tol / 2, point.gap / 100))
    if not solver.is_stopped and not margin > max(point.gap, threshold):
        reason = (
            f"nu={nu} leaves no margin between classes that overlap this much, so their "
            "score is 0. Raise nu or gamma, or try scaling the features"
        )
        report = report.with_reason(reason)
        margin = math.inf
    margin = max(margin, point.gap) or 1.0
    return point.rescaled(BoxProblem.hinge(signs, weights / margin), margin), report
