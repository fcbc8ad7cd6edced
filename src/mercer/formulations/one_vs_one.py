"""C-SVC and nu-SVC: a problem for each pair of classes, and their joint model.

Within a pair the first class is +1, as in LIBSVM. Two classes are then turned round.
"""

from dataclasses import dataclass, replace
from decimal import ROUND_DOWN, Context
from itertools import combinations
from typing import Any

import numpy as np

from mercer.formulations.kernel_setup import KernelSetup, kernel_model
from mercer.formulations.support_vectors import linear_start
from mercer.formulations.training import Training
from mercer.kernels.gram import SubsetGram
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.box.problem import BoxProblem
from mercer.solvers.box.smo import BlockSMO, Outcome
from mercer.solvers.box.smo_folds import held_out_scores
from mercer.solvers.box.smo_pairs import solve_small_pairs
from mercer.solvers.piecewise_losses import HINGE
from mercer.solvers.report import NOTHING_TO_SOLVE, Report
from mercer.solvers.sigmoid import fit_sigmoid

# A pair this large keeps all threads busy by itself. Smaller ones are solved side by side.
_LARGE_PAIR_ROWS = 6000
# A margin this narrow would stand for a C of over a hundred million.
_NARROWEST_MARGIN = 1e-8


@dataclass(frozen=True)
class PairsFit:
    """Each array has an entry for each pair."""

    model: KernelModel
    report: Report
    sigmoids: Floats | None
    rounds: Floats
    objectives: Floats


def largest_feasible_nu(totals: Floats) -> float:
    """Return the largest nu that every pair of classes allows, given each class's weight."""
    lightest = totals[totals > 0].min()
    return 2 * lightest / (lightest + totals.max())


def _check_nu(nu: float, totals: Floats, labels: Any) -> None:
    if nu > (largest := largest_feasible_nu(totals)) * (1 + 1e-12):
        light, heavy = np.where(totals > 0, totals, np.inf).argmin(), totals.argmax()
        limit = Context(prec=4, rounding=ROUND_DOWN).create_decimal(str(largest)).normalize()
        raise ValueError(
            f"nu={nu} is infeasible: class {labels[light]} has a weight of {totals[light]:g} and "
            f"class {labels[heavy]} of {totals[heavy]:g}, so nu must be in (0, {limit:g}]."
        )


def _solve_nu_pair(
    solver: BlockSMO, signs: Floats, weights: Floats, nu: float, tol: float, guess: Floats | None
) -> Outcome:
    """Return the solution as one of the hinge loss's dual, whose margins are at -1 and +1."""
    total = nu * weights.sum() / 2
    problem = replace(BoxProblem.hinge(signs, weights), targets=0 * signs, sums=(total, -total))
    if guess is not None:
        guess = guess * 2 * total / np.abs(guess).sum()
    point, report = solver.solve(problem, tol, guess)
    # The scores will be divided by the margin, so a narrow one needs a smaller gap.
    narrowest = max(
        _NARROWEST_MARGIN * weights.mean() * min(1, np.abs(point.gram.diagonal).mean()),
        100 * point.rounding,
    )
    while True:
        margin = (point.levels[1] - point.levels[0]) / 2
        is_settled = point.gap <= 10 * tol * margin or max(point.gap, margin) <= narrowest
        if is_settled or not report.converged:
            break
        point, report = solver.resume(point, max(5 * tol * margin, point.gap / 100))
    if not solver.is_stopped and not margin > max(point.gap, narrowest):
        reason = (
            f"nu={nu} leaves no margin between classes that overlap this much, so their "
            "score is 0. Raise nu or gamma, or try scaling the features"
        )
        report, margin = replace(report, converged=False, reason=reason), np.inf
    margin = max(margin, point.gap) or 1.0
    return point.rescaled(BoxProblem.hinge(signs, weights / margin), margin), report


def fit_pairs(
    training: Training,
    setup: KernelSetup,
    labels: Any,
    C: float,
    nu: float,
    tol: float,
    ranks: Floats | None = None,
    guesses: Floats | None = None,
) -> PairsFit:
    """Fit nu-SVC if ``nu`` is not 0. With ``ranks``, which shuffle the rows, also fit sigmoids."""
    n_classes, resources, monitor = len(labels), training.resources, training.monitor
    _check_nu(nu, np.bincount(training.y, training.weights), labels)
    setup, flip = (setup.stored(True), 1.0) if n_classes > 2 else (setup, -1.0)
    # From here on, the rows are grouped by class.
    order = np.argsort(training.y[setup.kept], kind="stable")
    codes, costs = training.y[setup.kept[order]], C * training.weights[setup.kept[order]]
    sizes, gram = np.bincount(codes, minlength=n_classes), SubsetGram(setup.gram, order)
    members = np.split(gram.everything, sizes.cumsum()[:-1])
    coef = np.zeros((n_classes - 1, len(order)))
    coef[:], ranks = (
        0 if guesses is None else flip * guesses[:, order],
        None if ranks is None else ranks[order],
    )
    fits = solve_small_pairs(gram, sizes, costs, float(nu), float(tol), monitor, coef, ranks)
    pairs = list(combinations(range(n_classes), 2))

    def places_of(index: int) -> tuple[tuple[Indices, Indices], Floats]:
        first, second = pairs[index]
        rows = np.concatenate([members[first], members[second]])
        is_first = codes[rows] == first
        return (np.where(is_first, second - 1, first), rows), 2.0 * is_first - 1

    def solve(index: int) -> Report:
        (places, signs), (first, second) = places_of(index), pairs[index]
        if not (sizes[first] and sizes[second]):
            coef[places], fits.intercepts[index] = 0, np.sign(sizes[first] - sizes[second])
            return NOTHING_TO_SOLVE
        rows, guess = places[1], None
        solver = BlockSMO(SubsetGram(setup.gram, order[rows], resources.for_one_task()), monitor)
        if guesses is None and not nu:
            guess = linear_start(training, setup, order[rows], signs, HINGE, C)
        if guess is None and coef[places].any():
            guess = coef[places]
        if nu:
            point, report = _solve_nu_pair(solver, signs, costs[rows], nu, tol, guess)
        else:
            point, report = solver.solve(BoxProblem.hinge(signs, costs[rows]), tol, guess)
        coef[places], fits.intercepts[index] = point.checked_beta, point.intercept
        fits.rounds[index], fits.objectives[index] = report.n_iter, report.objective
        if ranks is not None:
            fits.scores[places] = held_out_scores(solver, point, ranks[rows])
        return report

    def sigmoid(index: int) -> tuple[float, float]:
        places, signs = places_of(index)
        if not sizes[list(pairs[index])].all():
            return 0.0, 0.0
        return fit_sigmoid(
            flip * fits.scores[places], flip * signs > 0, costs[places[1]] / C, n_classes
        )

    left, is_shared = (
        np.flatnonzero(~fits.is_solved).tolist(),
        n_classes > 2 and gram.is_thread_safe,
    )
    small = [k for k in left if is_shared and sizes[list(pairs[k])].sum() <= _LARGE_PAIR_ROWS]
    solved = dict(zip(small, resources.map(solve, small), strict=True))
    reports = [solved.get(index) or solve(index) for index in left] + fits.reports

    vectors = np.flatnonzero(coef.any(axis=0))
    arrays = setup.kept[order[vectors]], flip * coef.take(vectors, axis=1), flip * fits.intercepts
    class_sizes = tuple(np.bincount(codes[vectors], minlength=n_classes).tolist())
    return PairsFit(
        kernel_model(setup.kernel, setup.X, *arrays, class_sizes),
        Report.combined(reports, len(pairs)),
        None if ranks is None else np.array(list(map(sigmoid, range(len(pairs))))),
        np.maximum(fits.rounds, 1).astype(np.int32),
        fits.objectives,
    )
