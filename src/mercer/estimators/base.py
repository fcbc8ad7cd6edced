"""The one fit sequence: check, solve, certify, and keep nothing from a fit that fails."""

import dataclasses
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from mercer.estimators import cluster_input
from mercer.estimators import search_space as spaces
from mercer.estimators.fitted import Fitted
from mercer.estimators.kernel_choice import kernel_traits, uses_gamma
from mercer.estimators.parameters import RULES, Rule, check_parameter
from mercer.formulations.training import Training
from mercer.kernels import Linear
from mercer.model.linear_model import LinearModel
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.cluster import connected, is_distributed
from mercer.runtime.monitor import Monitor
from mercer.runtime.partitions import lazily
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.solvers.report import Report

_INPUT_FORMAT: dict[str, Any] = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}
_HELD_AS = {
    "feature_names": "feature_names_in_",
    "has_flat_target": "_has_flat_target",
    "classes": "classes_",
    "class_weights": "class_weight_",
    "link": "link_",
    "pair_rounds": "_pair_rounds",
    "support_sizes": "_support_sizes",
}


class UselessFitWarning(UserWarning):
    """The fit is optimal, but its parameters do not suit the scale of the data."""


class SlowFitWarning(UserWarning):
    """The fit that has just begun will take hours."""


def check_weights(sample_weight: Any, n_rows: int | tuple[int, ...]) -> Floats:
    """Return one finite, non-negative float64 weight for each row, or for partitions of rows."""
    if isinstance(n_rows, tuple):
        weights, ends = cluster_input.row_weights(sample_weight, n_rows)
        check_weights(ends, len(ends))
        return weights
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = sample_weight
    if not _is_plain(weights, 1, "d"):
        weights = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), not {weights.shape}.")
    if weights.min() < 0:
        raise ValueError(f"sample_weight must not be negative, but has {weights.min():g}.")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; at least one must be non-zero.")
    return weights


def _is_plain(array: Any, n_dimensions: int, type_codes: str) -> bool:
    """Say whether this is a finite, non-empty ndarray of one of these native types."""
    if type(array) is not np.ndarray or array.ndim != n_dimensions or not array.size:
        return False
    if array.dtype.char not in type_codes or not array.dtype.isnative:
        return False
    return math.isfinite(np.einsum(array, list(range(n_dimensions)), []))


@contextmanager
def undone_on_failure(estimator: BaseEstimator, monitor: Monitor) -> Iterator[None]:
    """If a fit fails or is interrupted, stop its other threads and restore the estimator."""
    earlier_state = dict(vars(estimator))
    try:
        yield
    except BaseException:
        monitor.cancel()
        estimator.__dict__ = earlier_state
        raise


def _predict_part(model: Any, cache_size: float | None, finish: Any, X: Rows) -> Floats:
    return model.predict(X, Resources(1, cache_size), finish)


class Estimator(BaseEstimator, ABC):
    """What all of Mercer's estimators share."""

    _rules: ClassVar[dict[str, Rule]] = RULES

    tol: float
    max_time: float | None
    cache_size: float | None
    n_jobs: int | None
    verbose: bool | int
    warm_start: bool
    random_state: Any
    model_: Any
    report_: Report

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments unchanged, as scikit-learn requires."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def check_parameters(self) -> None:
        """Raise a ValueError that names the first parameter with a value that is not accepted."""
        for name, value in vars(self).items():
            if name in self._rules:
                check_parameter(type(self).__name__, name, value, self._rules[name])

    @property
    def needs_all_rows(self) -> bool:
        """Whether a fit needs all its rows on one machine."""
        return False

    def check_data_place(self, X: Any) -> None:
        """Refuse Dask's rows if a fit would have to gather them."""
        if self.needs_all_rows and is_distributed(X):
            takes_centres = (
                "n_centers" in vars(self) and not self.__sklearn_tags__().input_tags.pairwise
            )
            advice = (
                "Set"
                if takes_centres
                else "Use a linear model, or SVR or SVC with a named kernel and"
            )
            raise ValueError(
                f"This {type(self).__name__} would have to gather all rows on one machine. "
                f"{advice} n_centers (2000, say), or call compute() on the data first."
            )

    @abstractmethod
    def check_training_data(self, X: Any, y: Any) -> tuple[Rows, Any]:
        """Return X and y as arrays."""

    def _validated(self, X: Any, *y: Any, reset: bool = True, **options: Any) -> Any:
        """Return X, or X and y, as ``validate_data`` does: without its cost, for plain arrays."""
        if y and is_distributed(X):
            return cluster_input.training_rows(self, X, *y)
        is_plain = (
            _is_plain(X, 2, "df")
            and all(_is_plain(target, 1, "dl") and len(target) == len(X) for target in y)
            and not hasattr(self, "feature_names_in_")
            and (reset or X.shape[1] == self.n_features_in_)
        )
        if not is_plain:
            return validate_data(self, X, *y, reset=reset, **_INPUT_FORMAT, **options)
        self.n_features_in_: int = X.shape[1]
        return (X, *y) if y else X

    def _row_weights(self, y: Any, sample_weight: Floats) -> Floats:
        return sample_weight

    @abstractmethod
    def _solve(self, training: Training) -> tuple[Any, Report]:
        """Return the model and its certificate."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, and certify it in ``report_``.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features)
            The training rows; with ``kernel="precomputed"``, their kernel matrix.
        y : array of shape (n_rows,), or (n_rows, n_targets) for a regressor
            The targets.
        sample_weight : array of shape (n_rows,), optional
            A weight of k counts as k copies of the row.
        """
        for warning in self.fit_quietly(X, y, sample_weight):
            warnings.warn(warning, stacklevel=2)
        return self

    def fit_quietly(
        self, X: Any, y: Any, sample_weight: Any = None, is_trial: bool = False
    ) -> list[Warning]:
        """Fit, and return the warnings that ``fit`` would give. A trial is not certified."""
        self.check_parameters()
        name = type(self).__name__
        monitor = Monitor(getattr(self, "max_iter", None), self.max_time, is_trial)
        self.check_data_place(X)
        with undone_on_failure(self, monitor), connected(X):
            X, y = self.check_training_data(X, y)
            weights = check_weights(sample_weight, getattr(X, "chunks", X.shape)[0])
            weights = self._row_weights(y, weights)
            training = Training(X, y, weights, Resources(self.n_jobs, self.cache_size), monitor)
            with computing(), monitor.progress_bar(name) if self.verbose else nullcontext():
                self.model_, report = self._solve(training)
            self.report_ = dataclasses.replace(report, seconds=monitor.seconds)
        notes: list[Warning] = [UselessFitWarning(advice) for advice in training.advice]
        if not report.converged:
            notes.append(ConvergenceWarning(report.shortfall(name)))
        return notes

    def _random(self) -> np.random.RandomState:
        """Without a ``random_state`` the draws are the same in every fit."""
        return check_random_state(0 if self.random_state is None else self.random_state)

    @property
    def _fitted(self) -> Any:
        if "model_" not in vars(self):
            check_is_fitted(self, "model_")
        return self.model_

    @property
    def fitted_(self) -> Fitted:
        """All that the fit left."""
        model, held = self._fitted, vars(self)
        found = {field: held[name] for field, name in _HELD_AS.items() if name in held}
        return Fitted(model, self.report_, is_imported=self.report_.solver == "imported", **found)

    def restore(self, fitted: Fitted) -> Self:
        """Become the estimator whose ``fitted_`` this was."""
        self.model_, self.report_ = fitted.model, fitted.report
        self.n_features_in_ = fitted.model.width
        for field, name in _HELD_AS.items():
            if getattr(fitted, field) is not None:
                setattr(self, name, getattr(fitted, field))
        return self

    def search_space(self) -> spaces.SearchSpace:
        """Declare which parameters a search should vary, and how loosely it may fit."""
        given = self.get_params(deep=False)
        kernel, n_centers = given.get("kernel"), given.get("n_centers")
        ranges = []
        traits = kernel_traits(kernel or Linear())
        if uses_gamma(kernel, given.get("kernel_params")):
            ranges.append(spaces.GAMMA)
        if "C" in given:
            cost = spaces.DENSE_COST if hasattr(type(self), "X_fit_") else spaces.COST
            ranges.append(spaces.SQUARED_COST if "squared" in given.get("loss", "") else cost)
        if "alpha" in given:
            ranges.append(spaces.ALPHA)
        if "epsilon" in given:
            ranges.append(spaces.EPSILON)
        if "nu" in given:
            ranges.append(spaces.REGRESSION_NU if "C" in given else spaces.CLASSIFICATION_NU)
        if "tol" not in given:
            return spaces.SearchSpace(may_warm_start=False)
        efforts = spaces.relative_efforts(self.tol)
        if hasattr(type(self), "support_"):
            efforts = spaces.support_vector_efforts(self.tol, n_centers, given.get("epsilon", 0.1))
        has_path = (
            np.ndim(given.get("alpha", [])) == 0
            and given["alpha"] > 0
            and not (traits.is_function or traits.is_precomputed)
            and not (n_centers or given.get("class_weight") or given.get("probability"))
        )
        return spaces.SearchSpace(
            tuple(ranges), *efforts, has_path, kernel=kernel, takes_centres="n_centers" in given
        )

    @property
    def n_iter_(self) -> Any:
        """The solver's rounds, counting the first look at the data if that was enough."""
        return max(1, self.report_.n_iter)

    def _predict(self, X: Any, finish: Callable[[Floats], Floats] = np.asarray) -> Floats:
        """Return ``finish`` of the model's raw scores, which have a row for each row of X."""
        model = self._fitted
        if is_distributed(X):
            resources = Resources(1, self.cache_size)
            with computing():
                example = model.predict(np.zeros((1, model.width)), resources, finish)
            answer = partial(_predict_part, model, self.cache_size, finish)
            return lazily(answer, cluster_input.lazy_rows(self, X, reset=False), example)
        # LIBSVM's files leave out columns of zeros, so they do not say how wide the data are.
        is_open = self.report_.solver == "imported" and np.ndim(X) == 2
        if is_open and (sparse.issparse(X) or np.shape(X)[1] > model.width):
            model, X = model.matched(check_array(X, **_INPUT_FORMAT))
        else:
            X = self._validated(X, reset=False)
        # A linear model's one product is best left to BLAS's own threads.
        is_one_product = isinstance(model, LinearModel) and self.n_jobs is None
        with np.errstate(all="ignore") if is_one_product else computing():
            return model.predict(X, Resources(self.n_jobs, self.cache_size), finish)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
