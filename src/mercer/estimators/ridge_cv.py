"""Ridge and kernel ridge regression that choose their own alpha, or one for each target."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping

from mercer.estimators.common import attributes
from mercer.estimators.common.linear_weights import RidgeWeights
from mercer.estimators.common.parameters import BOOLEAN, NON_NEGATIVE, NONE, RULES, either, one_of
from mercer.estimators.common.regressor import Regressor
from mercer.estimators.common.scorers import takes_weights
from mercer.estimators.common.search_space import SearchSpace
from mercer.formulations.chosen_alpha import ChosenAlpha
from mercer.formulations.formulation import AlphaChoice, Fit
from mercer.formulations.training import TrainingSet
from mercer.runtime.arrays import Floats, Indices


def _are_alphas(value: Any) -> bool:
    alphas = np.atleast_1d(np.asarray(value, object))
    return alphas.ndim == 1 and len(alphas) > 0 and all(map(NON_NEGATIVE[1], alphas))


class _Echo(RegressorMixin, BaseEstimator):
    """Lets a scorer score known predictions, which are given to it as X."""

    def predict(self, X: Floats) -> Floats:
        return X


class _RidgeCVBase(Regressor):
    """What RidgeCV and KernelRidgeCV share."""

    alphas: Any
    scoring: Any
    cv: Any
    store_cv_results: bool
    alpha_per_target: bool
    warm_start = False
    _instead_of_dask = "Tuned with Ridge or KernelRidge"
    _rules: ClassVar = {
        **RULES,
        "alphas": ("a list of finite numbers >= 0", _are_alphas),
        "alpha_per_target": BOOLEAN,
        "gcv_mode": one_of("auto", "svd", "eigen", None),
        "scoring": either(
            ("a scorer or its name", lambda v: callable(v) or isinstance(v, str)), NONE
        ),
        "store_cv_results": BOOLEAN,
    }

    # The splitter asks for the groups, if it needs them.
    __metadata_request__fit: ClassVar = {"groups": UNUSED}
    _groups: Any = None
    """Each row's group, during a fit."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose alpha, and fit to all rows. ``groups`` go to the splitter in ``cv``."""
        if groups is not None and not hasattr(self.cv, "split"):
            raise ValueError("groups need a splitter that uses them, such as cv=GroupKFold().")
        self._groups = groups
        try:
            return self._fit_and_warn(X, y, sample_weight)
        finally:
            del self._groups

    def get_metadata_routing(self) -> MetadataRouter:
        """Return what ``fit`` asks for under scikit-learn's routing, the splitter's needs too."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )

    def _formulation(self) -> ChosenAlpha:
        alphas = np.atleast_1d(np.array(self.alphas, float))
        if self.cv is None and not alphas.all():
            raise ValueError("alphas must be > 0 when rows are left out in turn. For 0, set cv.")
        if self.cv is not None and self.store_cv_results:
            raise ValueError("store_cv_results=True keeps each row's result, so cv must be None.")
        return ChosenAlpha(
            alphas,
            is_per_target=self.alpha_per_target,
            split=None if self.cv is None else self._split,
            score=None if self.scoring is None else self._score,
            keeps_rows=self.store_cv_results,
        )

    def _solve(self, training: TrainingSet) -> Fit:
        if isinstance(self.cv, Iterator):  # It may be needed twice.
            return copy(self).set_params(cv=list(self.cv))._solve(training)
        fit, traits = super()._solve(training), self.kernel_traits
        if traits is None or not traits.is_learnt or fit.choice is None:
            return fit
        # The kernel has seen the rows that were left out, which makes their scores optimistic.
        scores = self._formulation().nested_scores(training, fit.choice.alphas, self._settings)
        return replace(fit, choice=replace(fit.choice, scores=scores))

    def _split(self, training: TrainingSet) -> list[tuple[Indices, Indices]]:
        rows = np.arange(len(training.weights))
        folds = check_cv(self.cv).split(training.X, _as_given(training.y), self._groups)
        splits = [(rows[train], rows[test]) for train, test in folds]
        if not splits:
            raise ValueError("cv gave no folds. A generator of them can be used only once.")
        return splits

    def _score(self, targets: Floats, predictions: Floats, weights: Floats) -> float:
        scorer = get_scorer(self.scoring)
        options = {}
        if (weights != 1).any() and takes_weights(scorer):
            options["sample_weight"] = weights
        return scorer(_Echo(), _as_given(predictions), _as_given(targets), **options)

    def _search_space(self) -> SearchSpace:
        return SearchSpace()

    @property
    def _choice(self) -> AlphaChoice:
        choice = self._fitted.choice
        assert choice is not None
        return choice

    @attributes.read_only_property
    def alpha_(self) -> Any:
        """The alpha that was chosen; an array if there is one for each of several targets."""
        alphas = self._choice.alphas
        return alphas if len(alphas) > 1 else float(alphas[0])

    @attributes.read_only_property
    def best_score_(self) -> Any:
        """The score of ``alpha_``, in the same shape."""
        scores = self._choice.scores
        return scores if len(scores) > 1 else float(scores[0])

    @attributes.read_only_property
    def cv_results_(self) -> Floats:
        """Each row's result when it is left out, with a last axis for the alphas."""
        by_row = self._choice.by_row
        if by_row is None:
            raise AttributeError("cv_results_ is only available with store_cv_results=True")
        return by_row[:, 0] if self.fitted_.has_flat_target else by_row


def _as_given(targets: Floats) -> Floats:
    return targets[0] if len(targets) == 1 else targets.T


class RidgeCV(_RidgeCVBase, RidgeWeights):
    """``Ridge`` with the best of some alphas, all of which are scored from one decomposition.

    Parameters
    ----------
    alphas : list of floats, default=(0.1, 1.0, 10.0)
        The candidates. Of equal scores the first wins.
    scoring : str or callable, optional
        A scikit-learn scorer, which is shown the predictions and not the rows. By default the mean
        squared error, negated; with ``cv``, R squared.
    cv : int, splitter or iterable of splits, optional
        By default each row is left out in turn, whatever its weight, at the cost of about one fold.
    store_cv_results : bool, default=False
        Keep ``cv_results_``. It needs ``cv=None``.
    alpha_per_target : bool, default=False
        Choose an alpha for each column of y.
    gcv_mode
        Accepted for scikit-learn's sake. Mercer chooses the decomposition.
    fit_intercept, max_time, cache_size, n_jobs, verbose
        As in ``Ridge``. ``max_time`` does not interrupt the choice.

    Attributes
    ----------
    alpha_, best_score_ : float, or one for each target
    cv_results_ : array of shape (n_rows, n_alphas) or (n_rows, n_targets, n_alphas)
        Each row's weighted squared error when it is left out; with ``scoring``, its prediction.
    report_, coef_, intercept_
        As in ``Ridge``, of the fit to all rows.
    """

    tol = 1e-7

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: str | Callable[..., float] | None = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        max_time: float | None = None,
        cache_size: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())


class KernelRidgeCV(_RidgeCVBase):
    """``KernelRidge`` with the best of some alphas, or the best for each of many targets.

    It takes time in proportion to the cube of the rows, and memory for five kernel matrices.

    Parameters
    ----------
    alphas, scoring, cv, store_cv_results, alpha_per_target, max_time
        As in ``RidgeCV``.
    kernel, gamma, degree, coef0, kernel_params, tol, cache_size, n_jobs, verbose
        As in ``KernelRidge``.
    fit_intercept : bool, default=False
        With an unpenalised intercept the model is ``LSSVR``'s.

    Attributes
    ----------
    alpha_, best_score_, cv_results_
        As in ``RidgeCV``. With ``kernel="learned"``, ``best_score_`` comes from the folds of
        ``cv``, or else five, that each learn a kernel of their own. ``cv_results_`` is of the one
        kernel that saw all rows, and so is optimistic.
    report_, kernel_, dual_coef_, X_fit_, intercept_
        As in ``LSSVR``, of the fit to all rows.
    """

    _function_takes_two_rows = True

    kernel_ = attributes.kernel
    gamma_ = attributes.gamma
    X_fit_ = attributes.vectors
    dual_coef_ = attributes.shaped_dual_coef
    intercept_ = attributes.shaped_intercept

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        kernel: str | Callable[..., Any] = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        scoring: str | Callable[..., float] | None = None,
        cv: Any = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        tol: float = 1e-7,
        cache_size: float | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())
