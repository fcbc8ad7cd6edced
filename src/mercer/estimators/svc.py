"""Support vector classification: the hinge loss, with a kernel."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from mercer.estimators.one_vs_one import OneVsOneClassifier
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.model.link import Link
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.partitions import take
from mercer.solvers.report import NOTHING_TO_SOLVE, Solution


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
