"""LS-SVM classification: the squared loss on labels of -1 and +1, with a kernel."""

from collections.abc import Callable
from typing import Any, ClassVar

from mercer.estimators.classifier import Classifier
from mercer.estimators.least_squares import DenseKernelMachine, LeastSquaresMachine
from mercer.estimators.parameters import NON_NEGATIVE, RULES, alpha_per_target
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.training import Training
from mercer.kernels.gram import SubsetGram
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.report import Report, Solution
from mercer.solvers.ridge.solve import solve_ridge

# The folds only rank scores for a fit of two numbers, so they stop at this residual.
_FOLD_TOL = 1e-2


class DenseKernelClassifier(Classifier, DenseKernelMachine):
    """A kernel classifier with a score for each class, or one for two classes."""

    @property
    def dual_coef_(self) -> Floats:
        """The coefficient of each training row, or each centre, in a row for each score."""
        return self._fitted.coef

    @property
    def intercept_(self) -> Floats:
        """The constant of each score."""
        return self._fitted.intercept


class LSSVC(DenseKernelClassifier, LeastSquaresMachine):
    """Least-squares support vector classification: ``LSSVR`` on each class against the rest.

    Parameters
    ----------
    alpha, kernel, gamma, degree, coef0, kernel_params, fit_intercept, n_centers, tol
        As in ``LSSVR``, like ``cache_size``, ``max_iter``, ``max_time``, ``n_jobs``, ``verbose``
        and ``warm_start``.
    probability, class_weight, random_state
        As in ``SVC``.

    Attributes
    ----------
    report_, classes_, class_weight_, X_fit_
        As in ``SVC`` and ``LSSVR``.
    dual_coef_ : array of shape (n_scores, n_rows)
    intercept_ : array of shape (n_scores,)
        There is one score for two classes, and otherwise one for each.
    """

    _rules: ClassVar = {**RULES, "alpha": NON_NEGATIVE}

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        kernel: str | Callable[..., Any] = "rbf",
        gamma: float | str | None = "scale",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_centers: int | None = None,
        fit_intercept: bool = True,
        probability: bool = False,
        class_weight: Any = None,
        random_state: Any = None,
        tol: float = 1e-7,
        cache_size: float | None = None,
        max_iter: int | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _solve_exact(self, training: Training) -> tuple[KernelModel, Report]:
        setup, signs = self._set_up(training), self._signs(training.y)
        setup = setup.stored() if self.probability else setup

        def score_fold(weights: Floats, held_out: Indices) -> Floats:
            rows = weights.nonzero()[0]
            places, alphas = setup.kept.searchsorted(rows), alpha_per_target(self.alpha, len(signs))
            system = SubsetGram(setup.gram, places), signs[:, rows], weights[rows], alphas
            with training.resources.borrowed():
                fold = solve_ridge(*system, self.fit_intercept, _FOLD_TOL, training.monitor)
            sums = setup.gram.matvec(fold.coef, setup.kept.searchsorted(held_out), places)
            return sums + fold.intercept[:, None]

        fit = self._solve_targets(training, setup, signs)
        self.link_ = self._one_vs_rest_link(training, score_fold)
        return fit

    def _solve_on_centres(self, fitter: PrimalFitter, guess: Solution | None) -> Solution:
        signs = self._signs(fitter.training.y)
        alphas = alpha_per_target(self.alpha, len(signs))

        def score_fold(weights: Floats, held_out: Indices) -> Floats:
            return fitter.scores(fitter.for_fold(weights).squares(signs, alphas, None), held_out)

        solution = fitter.squares(signs, alphas, guess)
        self.link_ = self._one_vs_rest_link(fitter.training, score_fold)
        return solution
