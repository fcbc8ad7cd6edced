"""The fit sequence of every table model: read, fit and validate, calibrate."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import PredefinedSplit
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if

from mercer.estimators.common.base import undone_on_failure
from mercer.estimators.common.parameters import BOOLEAN, NONE, RULES, Rule, check_parameter, either
from mercer.inspection.importances import shuffle_importances
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.cluster import connected, is_distributed
from mercer.runtime.monitor import Monitor
from mercer.runtime.pairing import check_pairing, gather_predictions
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.search.scoring import (
    POSITIVE_CLASS_SCORES,
    CachedPredictions,
    Scoring,
    method_read_by,
    scorer_for,
    weighted_score,
)
from mercer.table_models.calibrated import Calibrated
from mercer.table_models.calibration import intervals_of, neighbourhood_of, subsample
from mercer.table_models.explainable import Explainable
from mercer.table_models.pipeline import TablePipeline
from mercer.tables.cleaning import labelled_rows
from mercer.tables.dataset import Dataset, ValidatedFit
from mercer.tables.preprocessor import Preprocessor, ReadingConfig
from mercer.tables.reading import read_dataset
from mercer.tables.schema.columns import Column
from mercer.tables.schema.frames import check_index
from mercer.tables.targets import in_kind, read_y
from mercer.tables.wrapped import last_step, table_tags, take_rows
from mercer.uncertainty.prediction_sets import PredictionSets, nonconformity_scores
from mercer.uncertainty.threshold import THRESHOLD, Decision, apply_threshold, positive_class

LIST: Rule = "a list", lambda value: isinstance(value, list | tuple)


class TableWarning(UserWarning):
    """Something about the table bears on the model or its score. It is kept in ``notes_``."""


def _as_model(config: ReadingConfig, estimator: Any, preprocessor: Preprocessor) -> Any:
    return TablePipeline.around(estimator, config, preprocessor).outermost


def _positive_label(scoring: Any, dataset: Dataset) -> Any:
    """Return the rarer of two labels, if neither is the 1 that scorers such as "f1" look for."""
    labels = dataset.labels.tolist() if scoring in POSITIVE_CLASS_SCORES else []
    if len(labels) != 2 or 1 in labels:
        return None
    return labels[positive_class(dataset.labels, dataset.y)]


def _offers(method: str) -> Callable[["TableModel"], bool]:
    def offers(model: "TableModel") -> bool:
        final = last_step(model._template)
        # Where the estimator's class has the method, its own error says how to turn it on.
        return hasattr(type(final), method) and bool(getattr(final, method))

    return offers


class TableModel(Calibrated, Explainable):
    """Takes a raw table. A subclass has the parameters below, and supplies the step of fitting."""

    _rules: ClassVar[dict[str, Rule]] = {
        **{name: RULES[name] for name in ("max_time", "n_jobs", "verbose", "random_state")},
        "missing_values": LIST,
        "day_first": either(BOOLEAN, NONE),
        "clean": BOOLEAN,
        "shuffle": BOOLEAN,
        "threshold": THRESHOLD,
    }
    _auto_request_sample_weight = True  # As in ``Estimator``.
    _sample_factor = 1
    """Multiplies the size of the sample that is taken of Dask's rows."""

    max_time: float | None
    missing_values: Sequence[str | float]
    day_first: bool | None
    clean: bool
    shuffle: bool
    n_jobs: int | None
    verbose: bool | int
    random_state: Any
    cv: Any
    scoring: Any
    threshold: str | float | None = None
    target_columns_: tuple[Column, ...] = ()
    """How y was read, unless it was taken as it came."""
    _positive_label: Any = None

    @property
    @abstractmethod
    def _template(self) -> Any:
        """An unfitted estimator with the tags, the methods and the checks of y of the final one."""

    @abstractmethod
    def _fit(self, dataset: Dataset, monitor: Monitor) -> ValidatedFit:
        """Fit an estimator to the dataset, and predict rows that were held out."""

    @property
    def _config(self) -> ReadingConfig:
        return ReadingConfig(
            missing_values=tuple(map(str, self.missing_values)),
            day_first=self.day_first,
            clean=bool(self.clean),
        )

    @property
    def _pipeline_around(self) -> Callable[[Any, Preprocessor], Any]:
        return partial(_as_model, self._config)

    @property
    def _n_jobs(self) -> int | None:
        return last_step(self._template).n_jobs if self.n_jobs is None else self.n_jobs

    @property
    def _may_find_time(self) -> bool:
        return not self.shuffle and not self._has_splitter

    @property
    def _has_splitter(self) -> bool:
        """Whether ``cv`` gives folds of its own, and not just the number of the default ones."""
        return not (self.cv is None or isinstance(self.cv, Integral))

    def _check_request(self, X: Any, time: Any) -> None:
        """Refuse what cannot be done, before any data are read."""
        for name, rule in self._rules.items():
            check_parameter(type(self).__name__, name, getattr(self, name), rule)
        if self.shuffle and time is not None:
            raise ValueError("shuffle=True ignores the order in time. Give either it, or time.")
        if self._has_splitter and (time is not None or self.shuffle):
            raise ValueError("time and shuffle shape the default folds, so cv must be a number.")
        if is_distributed(X) and isinstance(self.cv, Iterable | PredefinedSplit):
            raise ValueError("On Dask's rows, cv splits a sample, so it cannot list rows.")
        method_read_by(self.resolve_scorer(), self._template)
        if self.threshold is not None and not hasattr(self, "predict_proba"):
            raise ValueError("A threshold needs a classifier with probabilities.")

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None
    ) -> Self:
        """Fit the model to a raw table, and validate it on rows that are held out.

        Parameters
        ----------
        X : data frame, array, sparse matrix or Dask collection
        y : array of shape (n_rows,), or (n_rows, n_targets) for a regressor
        sample_weight : array of shape (n_rows,), optional
        groups : array of shape (n_rows,), or the name of a column, optional
            The rows of a group stay on one side of each fold.
        time : dates or numbers of shape (n_rows,), or the name of a column, optional
            Each fold is validated on a period after its training rows.
        """
        for warning in self.fit_quietly(X, y, sample_weight, groups, time):
            warnings.warn(warning, stacklevel=2)
        return self

    def fit_quietly(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
        rows: Indices | None = None,
        is_selected: bool = False,
    ) -> list[Warning]:
        """Fit, and return the warnings that ``fit`` would give.

        With ``rows``, the whole table is read, but only those rows of the dataset are fitted.
        ``is_selected`` says that the cleaning has already chosen the rows and columns.
        """
        self._check_request(X, time)
        monitor = Monitor(max_time=self.max_time)
        name = type(self).__name__
        bar = monitor.progress_bar(name, unit="fits") if self.verbose else nullcontext()
        with undone_on_failure(self, monitor), bar, connected(X), computing():
            dataset = self.read(X, y, sample_weight, groups, time, is_selected, rows)
            if self.threshold is not None and (n_classes := len(dataset.labels)) != 2:
                raise ValueError(f"A threshold needs two classes, and the target has {n_classes}.")
            self._positive_label = _positive_label(self.scoring, dataset)
            fit = self._fit(dataset, monitor)
            preprocessor = fit.preprocessor.with_imputer(
                fit.estimator, dataset.X, dataset.targets[:, 0], dataset.weights, dataset.encoded
            )
            self._pipeline = TablePipeline.around(
                fit.estimator, dataset.config, preprocessor, fit.template
            )
            self.__dict__.pop("feature_importances_", None)
            self._remember_columns(dataset.X)
            self.target_columns_ = dataset.target_columns
            self._calibrate(dataset, fit)
            self._fit_explanations(dataset, fit.held_out_rows)
            warned = [*map(TableWarning, dataset.notes), *fit.warnings]
            self.notes_ = [str(warning) for warning in warned]
        return warned

    def read(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
        is_selected: bool = False,
        rows: Indices | None = None,
    ) -> Dataset:
        """Return the data as ``fit`` reads them."""
        return read_dataset(
            self._template,
            X,
            y,
            sample_weight,
            groups,
            time,
            config=self._config,
            random=check_random_state(self.random_state or 0),
            may_find_time=self._may_find_time,
            sample_factor=self._sample_factor,
            is_selected=is_selected,
            rows=rows,
            n_jobs=self._n_jobs,
            model_name=type(self).__name__,
        )

    def _remember_columns(self, X: Any) -> None:
        self.n_features_in_ = np.shape(X)[1] if np.ndim(X) == 2 else None
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(X.columns, object)

    def _calibrate(self, dataset: Dataset, fit: ValidatedFit) -> None:
        has_weight = dataset.weights[fit.held_out_rows] > 0
        rows = fit.held_out_rows[has_weight]
        self.held_out_rows_ = dataset.positions[rows]
        self.out_of_fold_ = fit.predictions[has_weight]
        self.validation_scheme_ = fit.scheme
        self.sets_ = None
        self.out_of_fold_proba_: Floats | None = None
        self.out_of_fold_scores_: Floats | None = None
        self.decision_: Decision | None = None
        estimator, pipeline = fit.estimator, self._pipeline
        if fit.class_scores is None:
            resources = Resources(self._n_jobs)
            self.neighbourhood_, self.intervals_ = intervals_of(dataset, fit, pipeline, resources)
            return
        self.neighbourhood_, _ = neighbourhood_of(dataset, pipeline, rows[subsample(len(rows))])
        scores = fit.class_scores[has_weight]
        codes = estimator.classes_.searchsorted(dataset.y[rows])
        self.sets_ = PredictionSets.fit(
            nonconformity_scores(estimator, scores), codes, dataset.weights[rows]
        )
        # Votes do not keep the pairs' scores, which their probabilities would need.
        link, is_binary = estimator.link_, scores.shape[1] == 2
        if link.has_probabilities and (is_binary or link.scheme != "one_vs_one"):
            self.out_of_fold_proba_ = link.probabilities(scores[:, 1:] if is_binary else scores)
        else:
            self.out_of_fold_scores_ = scores
        if self.threshold is not None:
            self._follow_threshold(self.threshold, dataset, rows)

    def _follow_threshold(self, request: str | float, dataset: Dataset, rows: Indices) -> None:
        estimator, scorer = self._pipeline.estimator_, self.resolve_scorer()
        assert self.out_of_fold_proba_ is not None
        self.decision_, self.out_of_fold_ = apply_threshold(
            request, estimator, dataset, rows, self.out_of_fold_proba_
        )
        if method_read_by(scorer, estimator) == "predict":
            known = {"predict": self.out_of_fold_}
            self.validation_score_ = self._score_of(scorer, dataset, rows, known)

    def _score_of(
        self, scorer: Any, dataset: Dataset, rows: Indices, known: dict[str, Any]
    ) -> float:
        """Return a score of some rows, given what the model's methods return for them."""
        estimator = self._pipeline.estimator_
        scoring = Scoring.from_scorer(scorer, estimator, dataset, may_rank_by_auc=False)
        X = take_rows(dataset.X, rows) if scoring.method is None else None
        outputs = CachedPredictions(estimator, known)
        return float(scoring.score_cached(outputs, X, dataset.y[rows], dataset.weights[rows]))

    def __sklearn_tags__(self) -> Tags:
        return table_tags(self._template)

    @property
    def validation_(self) -> str:
        """What the folds held out, in words."""
        return self.validation_scheme_.describe()

    @cached_property
    def feature_importances_(self) -> Floats:
        """How far shuffling each of the user's columns moves the predictions, as shares of 1."""
        fitted = self._fitted
        return shuffle_importances(fitted.estimator_, fitted.preprocessor_, Resources(self._n_jobs))

    @property
    def report_(self) -> Any:
        """The final fit's certificate."""
        return self._fitted.estimator_.report_

    def predict(self, X: Any) -> Any:
        """Return labels, or targets in the units of y: durations or dates, if it held those."""
        return in_kind(self.target_columns_, super().predict(X))

    def predict_with_quantiles(self, X: Any, levels: Floats) -> tuple[Floats, Floats]:
        predictions, quantiles = super().predict_with_quantiles(X, levels)
        return in_kind(self.target_columns_, predictions), in_kind(self.target_columns_, quantiles)

    @available_if(_offers("decision_function"))
    def decision_function(self, X: Any) -> Floats:
        """Return a classifier's scores."""
        return self._fitted.decision_function(X)

    @available_if(_offers("predict_proba"))
    def predict_proba(self, X: Any) -> Floats:
        """Return a classifier's probabilities."""
        return self._fitted.predict_proba(X)

    def calibrate(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return super().calibrate(*self._labelled_rows(X, y, sample_weight))

    def _labelled_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        check_index(X, y=y, sample_weight=sample_weight)
        rows = X, read_y(self.target_columns_, y), sample_weight
        return labelled_rows(*rows) if self._config.clean else rows

    def resolve_scorer(self) -> Any:
        """Return the scorer that ``scoring`` stands for."""
        return scorer_for(self.scoring, self, self._positive_label)

    @property
    def scoring_name(self) -> str:
        """The name of what ``score`` returns."""
        return self.scoring or ("accuracy" if is_classifier(self) else "r2")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the score of ``scoring``, which by default is R squared or accuracy."""
        model: Any = self._fitted
        if is_distributed(X):
            predictions, y, sample_weight = gather_predictions(model.predict, X, y, sample_weight)
            model = CachedPredictions(model, {"predict": predictions})
        else:
            check_pairing(X, y=y, sample_weight=sample_weight)
        X, y, sample_weight = self._labelled_rows(X, y, sample_weight)
        return weighted_score(self.resolve_scorer(), model, X, y, sample_weight)
