"""Support vector classification: the hinge loss, with a kernel."""

from collections.abc import Callable
from dataclasses import replace
from decimal import ROUND_DOWN, Context
from itertools import combinations
from typing import Any

import numpy as np

from mercer.estimators.base import Training
from mercer.estimators.kernel_setup import KernelSetup
from mercer.estimators.one_vs_one import OneVsOneClassifier
from mercer.estimators.primal_fitter import PrimalFitter
from mercer.model.kernel_model import KernelModel
from mercer.model.link import Link
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.partitions import take
from mercer.solvers.box_problem import BoxProblem
from mercer.solvers.losses import MarginLoss
from mercer.solvers.report import NOTHING_TO_SOLVE, Report, Solution
from mercer.solvers.smo import BlockSMO, Outcome

# A margin this narrow would stand for a C of over a hundred million.
_NARROWEST_MARGIN = 1e-8


def largest_feasible_nu(totals: Floats) -> float:
    """Return the largest nu that every pair of classes allows, given each class's weight."""
    lightest = totals[totals > 0].min()
    return 2 * lightest / (lightest + totals.max())


class SVC(OneVsOneClassifier):
    """Support vector classification: minimise |w|^2 / 2 + C sum max(0, 1 - y f(x)).

    More than two classes are fitted one against one.

    Parameters
    ----------
    C : float, default=1.0
        The cost of each unit by which a row is inside the margin.
    probability : bool, default=False
        Also fit a sigmoid to out-of-fold scores, for ``predict_proba``. ``predict`` then gives
        the most probable class.
    tol : float, default=1e-3
        The gap at which the fit ends.
    class_weight : dict or "balanced", optional
        Multiplies each class's sample weights. "balanced" gives all classes the same total.
    decision_function_shape : "ovr" or "ovo", default="ovr"
        Whether ``decision_function`` has a column for each class or for each pair.
    break_ties : bool, default=True
        Settle tied votes by the margins. If False, the earliest class wins, as in LIBSVM.
    random_state : int or RandomState, optional
        Draws the folds of ``probability``, and the centres. By default, the same in every fit.
    kernel, degree, gamma, coef0, shrinking, cache_size, verbose, max_iter
        As in ``SVR``, like ``kernel_params``, ``n_centers``, ``max_time``, ``n_jobs`` and
        ``warm_start``.

    Attributes
    ----------
    report_ : Report
        The certificate, with the worst gap of all pairs.
    classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
        As in scikit-learn, signs included.
    """

    C: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | None = None,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
        kernel_params: dict[str, Any] | None = None,
        n_centers: int | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    @property
    def _strengths(self) -> tuple[float, float]:
        return self.C, 0

    def _solve_pair(
        self, solver: BlockSMO, signs: Floats, weights: Floats, guess: Floats | None
    ) -> Outcome:
        return solver.solve(BoxProblem.hinge(signs, self.C * weights), self.tol, guess)

    def _pair_start(
        self, training: Training, setup: KernelSetup, rows: Indices, signs: Floats
    ) -> Floats | None:
        return self._linear_start(training, setup, rows, signs, MarginLoss(True, False), self.C)

    def _solve_on_centres(self, fitter: PrimalFitter, guess: Solution | None) -> Solution:
        """All pairs share the centres, so ``dual_coef_`` has a row for each pair."""
        training, n_classes = fitter.training, len(self.classes_)
        pairs = [(1, 0)] if n_classes == 2 else list(combinations(range(n_classes), 2))
        sigmoids = np.zeros((len(pairs), 2))

        def solve_pair(index: int) -> Solution:
            first, second = pairs[index]
            if not (present := self._is_present[[first, second]]).all():
                nothing = np.zeros((1, fitter.design.width))
                return Solution(nothing, -np.diff(1.0 * present), NOTHING_TO_SOLVE)

            def signs_of(codes: Indices) -> Floats:
                return np.where(codes == first, 1.0, -1.0)[None]

            def score_fold(weights: Floats, held_out: Indices) -> Floats:
                fold = fitter.for_fold(weights).hinges(signs, self.C, False, fit)
                return fitter.scores(fold, held_out)

            pair = fitter.weighted(
                training.weights * ((training.y == first) | (training.y == second))
            )
            signs = signs_of(training.y)
            fit = pair.hinges(signs, self.C, False, guess and guess.row(index))
            if self.probability:
                sigmoids[index] = self._sigmoids(pair.training, signs_of, score_fold, n_classes)
            return fit

        solution = fitter.each(solve_pair, len(pairs))
        self.link_ = Link("one_vs_one", self._is_present, sigmoids if self.probability else None)
        self._pair_rounds = np.full(len(pairs), max(1, solution.report.n_iter), np.int32)
        centres = take(training.y, fitter.design.centres)
        self._support_sizes = np.bincount(centres, minlength=n_classes).astype(np.int32)
        return solution


class NuSVC(OneVsOneClassifier):
    """Support vector classification that chooses C so that a share ``nu`` is inside the margin.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        In each pair of classes, at most this share of the rows is inside the margin, and at least
        this share are support vectors. It can be at most twice the smaller class's share.
    others
        As in ``SVC``, like the attributes.
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | None = None,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
        kernel_params: dict[str, Any] | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    @property
    def _strengths(self) -> tuple[float, float]:
        return 1, self.nu

    def _solve_exact(self, training: Training) -> tuple[KernelModel, Report]:
        totals = np.bincount(training.y, training.weights)
        largest = largest_feasible_nu(totals)
        if self.nu > largest * (1 + 1e-12):
            light, heavy = np.where(totals > 0, totals, np.inf).argmin(), totals.argmax()
            limit = Context(prec=4, rounding=ROUND_DOWN).create_decimal(str(largest)).normalize()
            raise ValueError(
                f"nu={self.nu} is infeasible: class {self.classes_[light]} has a weight of "
                f"{totals[light]:g} and class {self.classes_[heavy]} of {totals[heavy]:g}, so nu "
                f"must be in (0, {limit:g}]."
            )
        return super()._solve_exact(training)

    def _solve_pair(
        self, solver: BlockSMO, signs: Floats, weights: Floats, guess: Floats | None
    ) -> Outcome:
        total = self.nu * weights.sum() / 2
        problem = replace(BoxProblem.hinge(signs, weights), targets=0 * signs, sums=(total, -total))
        if guess is not None and guess.any():
            guess = guess * 2 * total / np.abs(guess).sum()
        point, report = solver.solve(problem, self.tol, guess)
        # The scores will be divided by the margin, so a narrow one needs a smaller gap.
        narrowest = max(
            _NARROWEST_MARGIN * weights.mean() * min(1, np.abs(point.gram.diagonal).mean()),
            100 * point.rounding,
        )
        while True:
            margin = (point.levels[1] - point.levels[0]) / 2
            is_settled = point.gap <= 10 * self.tol * margin or max(point.gap, margin) <= narrowest
            if is_settled or not report.converged:
                break
            aim = max(5 * self.tol * margin, point.gap / 100)
            point, report = solver.resume(point, aim)
        if not solver.is_stopped and not margin > max(point.gap, narrowest):
            reason = (
                f"nu={self.nu} leaves no margin between classes that overlap this much, so their "
                "score is 0. Raise nu or gamma, or try scaling the features"
            )
            report, margin = replace(report, converged=False, reason=reason), np.inf
        margin = max(margin, point.gap) or 1.0
        return point.rescaled(BoxProblem.hinge(signs, weights / margin), margin), report
