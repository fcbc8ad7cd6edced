"""The one fit sequence: check, solve, certify, and keep nothing from a fit that fails."""

import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from mercer.estimators.common import cluster_input
from mercer.estimators.common.inputs import (
    INPUT_FORMAT,
    check_square,
    checked_objects,
    holds_objects,
    validated,
)
from mercer.estimators.common.kernel_choice import (
    kernel_traits,
    object_kernel,
    resolve_kernel,
    uses_gamma,
)
from mercer.estimators.common.parameters import RULES, Rule, refusal
from mercer.estimators.common.search_space import GAMMA, SearchSpace
from mercer.formulations.formulation import Fit, Formulation, Settings
from mercer.formulations.regularisation_paths import has_c_path
from mercer.formulations.training import Structure, TrainingSet
from mercer.kernels.grams.operators import canonical, dense_if_small
from mercer.kernels.kernel import Kernel
from mercer.kernels.objects import ObjectFunction, positions
from mercer.model.linear_model import LinearModel
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.cluster import connected, is_distributed
from mercer.runtime.monitor import Monitor
from mercer.runtime.pairing import gather_predictions, paired, retried
from mercer.runtime.partitions import lazily
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.solvers.report import Report

if TYPE_CHECKING:
    from mercer.kernel_learning.learnt_kernel import LearntKernel

# What tol=0 stands for: about the smallest relative gap that float64 can show.
_SMALLEST_TOL = 1e-13


class UselessFitWarning(UserWarning):
    """The fit is optimal, but its parameters do not suit the scale of the data."""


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
    """What all of Mercer's estimators share.

    A subclass has parameters, names its formulation and its search space, and lists its fitted
    attributes. Without the parameter ``kernel``, its model is linear.
    """

    _rules: ClassVar[dict[str, Rule]] = RULES
    _auto_request_sample_weight = True
    """Under metadata routing, ask for weights as scikit-learn's own estimators do from 1.10."""
    _retiring: ClassVar[tuple[str, ...]] = ()
    """Parameters that scikit-learn's class gives as "deprecated", which here means the default."""
    _function_takes_two_rows = False
    """Whether a function as the kernel takes two rows, and not two matrices."""
    _instead_of_dask = ""
    """If no choice of parameters can fit Dask's rows, the models that can."""

    # The parameters that several estimators have, with the same meaning in each.
    C: float
    alpha: Any
    epsilon: float
    fit_intercept: bool
    l1_ratio: float | None
    loss: str
    n_centers: int | None
    nu: float
    tol: float
    max_time: float | None
    cache_size: float | None
    n_jobs: int | None
    verbose: bool | int
    warm_start: bool
    fitted_: Fit
    """The result of the fit."""

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments unchanged, as scikit-learn requires."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _is_placeholder(self, name: str, value: Any) -> bool:
        return name in self._retiring and isinstance(value, str) and value == "deprecated"

    def _parameter(self, name: str, if_absent: Any = None) -> Any:
        """Return a parameter that not every estimator has, or that may be a placeholder."""
        value = getattr(self, name, if_absent)
        if self._is_placeholder(name, value):
            return inspect.signature(type(self)).parameters[name].default
        return value

    @abstractmethod
    def _formulation(self) -> Formulation:
        """Return the problem that the parameters pose."""

    @abstractmethod
    def _search_space(self) -> SearchSpace:
        """Return what to search, the kernel aside."""

    @abstractmethod
    def check_training_data(self, X: Any, y: Any, sample_weight: Any = None) -> TrainingSet:
        """Return the data as arrays, or raise a ValueError that says what is wrong with them."""

    @abstractmethod
    def predict(self, X: Any) -> Any:
        """Return the prediction for each row of X."""

    @property
    def kernel_traits(self) -> Kernel | None:
        """An object with the traits of ``kernel``, if not yet its parameters. None if linear."""
        return kernel_traits(vars(self)["kernel"]) if "kernel" in vars(self) else None

    def resolve_kernel(self, training: TrainingSet) -> Kernel | None:
        """Return the kernel of a fit to these data, or None for a linear model."""
        traits = self.kernel_traits
        if traits is None:
            return None
        if training.objects is not None:
            return object_kernel(self, training.objects, self._function_takes_two_rows)
        if traits.is_learnt:
            return self.scaled_kernel(self._learn_kernel(training))
        X, weights = training.X, training.weights
        if traits.is_precomputed:
            check_square(X.shape)
        elif self._parameter("n_centers") is None:
            # An exact fit may copy its rows. Those without weight then leave not even rounding.
            X = canonical(X)
            if not weights.all():
                X, weights = X[weights > 0], weights[weights > 0]
            X = dense_if_small(X)
        elif sparse.issparse(X):
            X = canonical(X)
        return resolve_kernel(self, X, weights, self._function_takes_two_rows)

    def _learn_kernel(self, training: TrainingSet) -> "LearntKernel":
        from mercer.kernel_learning.learnt_kernel import learn_from_sample  # It loads pandas.

        if self._parameter("kernel_params"):
            raise ValueError("kernel='learned' takes no kernel_params.")
        return learn_from_sample(training, check_random_state(self._parameter("random_state") or 0))

    def scaled_kernel(self, learnt: "LearntKernel") -> Kernel:
        """Return a learnt kernel, scaled to suit this estimator's loss."""
        is_loss_linear = any(each.unit == "cost" for each in self._search_space().ranges)
        return learnt.kernel(is_loss_linear, self._parameter("fit_intercept", True))

    def search_space(self) -> SearchSpace:
        """Return which parameters a search should vary, and how loosely it may fit."""
        space, traits = self._search_space(), self.kernel_traits
        if traits is None:
            return space
        kernel = self._parameter("kernel")
        if uses_gamma(kernel, self._parameter("kernel_params")):
            space = replace(space, ranges=(GAMMA, *space.ranges))
        has_formula = not (traits.is_function or traits.is_precomputed or traits.is_learnt)
        if not has_formula or self._parameter("n_centers"):
            space = replace(space, has_alpha_path=False)
        return replace(space, kernel=kernel, takes_centres="n_centers" in vars(self))

    def check_parameters(self) -> None:
        """Raise a ValueError that names the first parameter with a value that is not accepted."""
        for name, value in vars(self).items():
            if name in self._rules:
                words, accepts = self._rules[name]
                if not accepts(value) and not self._is_placeholder(name, value):
                    raise refusal(type(self).__name__, name, value, words)

    @property
    def _local_choice(self) -> str:
        """The parameter setting, in words, that rules out a fit on a cluster, if any."""
        return ""

    @property
    def needs_all_rows(self) -> bool:
        """Whether a fit needs all its rows on one machine."""
        if self._instead_of_dask or self._local_choice:
            return True
        traits = self.kernel_traits
        return traits is not None and (traits.is_precomputed or not self._parameter("n_centers"))

    def check_data_place(self, X: Any) -> None:
        """Refuse Dask's rows if a fit would have to gather them."""
        if not (is_distributed(X) and self.needs_all_rows):
            return
        subject = f"This {type(self).__name__}"
        if self._instead_of_dask:
            advice = f"Use {self._instead_of_dask}"
        elif self._local_choice:
            subject = f"With {self._local_choice}, {type(self).__name__}"
            advice = "Do without that"
        elif "n_centers" in vars(self) and not self.__sklearn_tags__().input_tags.pairwise:
            advice = "Set n_centers (2000, say)"
        else:
            advice = "Use a linear model, or SVR or SVC with a named kernel and n_centers"
        raise ValueError(
            f"{subject} would have to gather all rows on one machine. {advice}, or call compute() "
            "on the data first."
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, and certify it in ``report_``.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features)
            The training rows; with ``kernel="precomputed"``, their kernel matrix.
        y : array of shape (n_rows,), or (n_rows, n_targets) for a regressor
            The targets.
        sample_weight : array of shape (n_rows,), optional
            A weight of k counts as k duplicates of the row.
        """
        return self._fit_and_warn(X, y, sample_weight)

    def _fit_and_warn(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit, and give warnings that point to the line that called ``fit``."""
        for warning in self.fit_quietly(X, y, sample_weight):
            warnings.warn(warning, stacklevel=3)
        return self

    def fit_quietly(
        self, X: Any, y: Any, sample_weight: Any = None, is_trial: bool = False
    ) -> list[Warning]:
        """Fit, and return the warnings that ``fit`` would give. A trial is not certified."""
        self.check_parameters()
        monitor = Monitor(self._parameter("max_iter"), self.max_time, is_trial)
        return self.fit_within(monitor, X, y, sample_weight, Structure(), type(self).__name__)

    def fit_within(
        self, monitor: Monitor, X: Any, y: Any, sample_weight: Any, structure: Structure, name: str
    ) -> list[Warning]:
        """Fit within a monitor's limits, and return the warnings, which call the model ``name``."""
        self.check_data_place(X)

        def solve() -> tuple[TrainingSet, Fit]:
            training = self._training_set(*paired(X, y, sample_weight), monitor)
            training.structure = structure
            with computing(), monitor.progress_bar(name) if self.verbose else nullcontext():
                return training, self._solve(training)

        with undone_on_failure(self, monitor), connected(X):
            training, fit = retried(solve)
            self.fitted_ = replace(
                fit,
                report=replace(fit.report, seconds=monitor.seconds),
                feature_names=vars(self).get("feature_names_in_"),
                has_flat_target=training.has_flat_target,
                classes=training.classes.labels if training.classes else None,
                class_weights=training.classes.weights if training.classes else None,
            )
        notes: list[Warning] = [UselessFitWarning(advice) for advice in training.advice]
        if fit.stopped_early:
            note = f"The learning was cut short to keep to max_time={self.max_time}."
            notes.append(ConvergenceWarning(note))
        if not fit.report.converged:
            notes.append(ConvergenceWarning(fit.report.shortfall(name)))
        return notes

    def _training_set(self, X: Any, y: Any, sample_weight: Any, monitor: Monitor) -> TrainingSet:
        objects = self._objects_in(X)
        X = X if objects is None else positions(objects)
        training = self._with_class_weights(self.check_training_data(X, y, sample_weight))
        training.resources = Resources(self.n_jobs, self.cache_size)
        training.monitor = monitor
        training.objects = objects
        return training

    def pose_trial(
        self, X: Rows, y: Any, weights: Floats
    ) -> tuple[Formulation, TrainingSet, Settings]:
        """Return the problem of an uncertified fit, for a search that solves many at once."""
        self.check_parameters()
        monitor = Monitor(self._parameter("max_iter"), self.max_time, is_trial=True)
        training = self._training_set(X, y, weights, monitor)
        return self._formulation(), training, self._settings(training)

    @property
    def has_c_path(self) -> bool:
        """Whether fits that differ only in ``C`` can be solved one from another."""
        try:
            self.check_parameters()
            formulation = self._formulation()
        except ValueError:
            return False
        kernel = self.kernel_traits
        if kernel is None or kernel.is_linear or kernel.is_function or kernel.is_precomputed:
            return False
        if self._parameter("n_centers") or self._parameter("decision_function_shape") == "ovo":
            return False
        has_limit = self.max_time is not None or self._parameter("max_iter") not in (-1, None)
        return has_c_path(formulation) and not has_limit

    def _solve(self, training: TrainingSet) -> Fit:
        fit = self._formulation().fit(training, self._settings(training))
        if self._parameter("tol") == 0 and fit.report.is_ill_conditioned:
            # To go as far as float64 allows is what was asked, if that is as far as by default.
            usual = inspect.signature(type(self)).parameters["tol"].default
            return replace(fit, report=fit.report.at_tolerance(usual))
        return fit

    def _objects_in(self, X: Any) -> Any:
        """Return X if it holds strings or other objects for a kernel function, and else None."""
        traits = self.kernel_traits
        if traits is None or not traits.is_function or not holds_objects(X):
            return None
        return checked_objects(X)

    def _with_class_weights(self, training: TrainingSet) -> TrainingSet:
        return training

    def _settings(self, training: TrainingSet) -> Settings:
        seed, tol = self._parameter("random_state"), self._parameter("tol")
        starts_warm = self.warm_start and "fitted_" in vars(self)
        return Settings(
            tol=0.0 if tol is None else tol or _SMALLEST_TOL,
            kernel=self.resolve_kernel(training),
            n_centers=self._parameter("n_centers"),
            has_intercept=self._parameter("fit_intercept", True),
            intercept_scaling=self._parameter("intercept_scaling"),
            # Without a seed, the draws are the same in every fit.
            random=partial(check_random_state, 0 if seed is None else seed),
            earlier=self.model_ if starts_warm else None,
        )

    def restore(self, fitted: Fit) -> Self:
        """Become the estimator whose ``fitted_`` this was."""
        self.fitted_ = fitted
        self.n_features_in_: int = fitted.model.width
        self.__dict__.pop("feature_names_in_", None)
        if fitted.feature_names is not None:
            self.feature_names_in_ = fitted.feature_names
        return self

    @property
    def _fitted(self) -> Fit:
        if "fitted_" not in vars(self):
            check_is_fitted(self, "fitted_")
        return self.fitted_

    @property
    def model_(self) -> Any:
        """The fitted model, as plain arrays."""
        return self._fitted.model

    @property
    def report_(self) -> Report:
        """The certificate."""
        return self._fitted.report

    @property
    def n_iter_(self) -> Any:
        """The solver's rounds, and 1 if its starting point was optimal."""
        return max(1, self.report_.n_iter)

    def _model_and_rows(self, X: Any) -> tuple[Any, Any]:
        """Return the model and X; or for objects, a model that knows them, and their positions."""
        model = self.model_
        kernel = getattr(model, "kernel", None)
        if isinstance(kernel, ObjectFunction):
            model = replace(model, kernel=replace(kernel, new=checked_objects(X)))
            X = positions(X, start=len(kernel.objects))
        return model, X

    def _predict(self, X: Any, finish: Callable[[Floats], Floats] = np.asarray) -> Floats:
        """Return ``finish`` of the model's raw scores, which have a row for each row of X."""
        model, X = self._model_and_rows(X)
        is_imported = self.fitted_.is_imported
        if not is_imported:
            self._check_kernel_width(getattr(X, "shape", ()))
        if is_distributed(X):
            resources = Resources(1, self.cache_size)
            with computing():
                example = model.predict(np.zeros((1, model.width)), resources, finish)
            predict = partial(_predict_part, model, self.cache_size, finish)
            return lazily(predict, cluster_input.lazy_rows(self, X, reset=False), example)
        # LIBSVM's files leave out columns of zeros, so they do not say how wide the data are.
        is_open = is_imported and np.ndim(X) == 2
        if is_open and (sparse.issparse(X) or np.shape(X)[1] > model.width):
            model, X = model.matched(check_array(X, **INPUT_FORMAT))
        else:
            X = validated(self, X, reset=False)
        # A linear model's one product is best left to BLAS's own threads.
        is_one_product = isinstance(model, LinearModel) and self.n_jobs is None
        with np.errstate(all="ignore") if is_one_product else computing():
            return model.predict(X, Resources(self.n_jobs, self.cache_size), finish)

    def _score_with(
        self, metric: Callable[..., float], X: Any, y: Any, sample_weight: Any
    ) -> float:
        """Return a metric of the predictions. Of Dask collections, it gathers those and y."""
        predictions, y, sample_weight = gather_predictions(self.predict, X, y, sample_weight)
        return metric(y, predictions, sample_weight=sample_weight)

    def _check_kernel_width(self, shape: tuple[int, ...]) -> None:
        width = self.n_features_in_
        if len(shape) == 2 and shape[1] != width and self.__sklearn_tags__().input_tags.pairwise:
            raise ValueError(
                f"X has {shape[1]} features, but {type(self).__name__} is expecting {width} "
                "features as input: a precomputed kernel between the new rows and the training "
                f"rows, of shape {shape[0], width}."
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        traits = self.kernel_traits
        if traits is not None:
            tags.input_tags.pairwise = traits.is_precomputed
            tags.input_tags.positive_only = traits.needs_non_negative_rows
        return tags
