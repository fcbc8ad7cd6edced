"""A raw table in, the best model that we can make out, with nothing to tune."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from mercer.ensemble.fitting import BlendFit, fit_blend
from mercer.ensemble.lookup import with_recall
from mercer.estimators import LSSVC, LSSVR, LogisticRegression, Ridge
from mercer.estimators.common.base import Estimator
from mercer.estimators.ensemble import EnsembleClassifier, EnsembleRegressor
from mercer.formulations.formulation import Fit
from mercer.inspection.importances import shuffle_importances
from mercer.model.link import Link
from mercer.runtime.arrays import Floats, Rows, dense
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.search.scoring import Answers
from mercer.table_models.table_model import Outcome, TableModel, TableWarning
from mercer.table_models.tuned import Tuned
from mercer.tables.dataset import Dataset
from mercer.tables.preprocessor import Preprocessor, ReadingConfig, TablePipeline
from mercer.tables.training_sets import TableLesson

# Sparse rows up to this size are learnt from as a table. Wider ones are documents, or the like.
_WIDEST_SPARSE_TABLE, _MAX_SPARSE_TABLE_CELLS = 2000, 5 * 10**7
_MAX_SPARSE_KERNEL_ROWS = 10_000


def _is_wide_and_sparse(X: Rows) -> bool:
    n_rows, width = X.shape
    is_large = width > _WIDEST_SPARSE_TABLE or n_rows * width > _MAX_SPARSE_TABLE_CELLS
    return sparse.issparse(X) and is_large


class _AutomaticModel(TableModel):
    _sample_factor = 10

    def __init__(
        self,
        *,
        max_time: float | None = None,
        missing_values: Sequence[str | float] = (),
        day_first: bool | None = None,
        shuffle: bool = False,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = None,
    ) -> None:
        self.max_time = max_time
        self.missing_values = missing_values
        self.day_first = day_first
        self.shuffle = shuffle
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @property
    def _config(self) -> ReadingConfig:
        return replace(super()._config, as_codes=True)

    def _fit(self, dataset: Dataset, monitor: Monitor) -> Outcome:
        self.__dict__.pop("feature_importances_", None)
        if _is_wide_and_sparse(dataset.encoded):
            outcome = self._fit_sparse(dataset, monitor)
        else:
            outcome = self._fit_table(dataset, monitor)
        rows = outcome.held_out_rows
        answers = Answers(self._template, {"predict": outcome.predictions})
        if dataset.has_classes:
            answers.known["classes_"] = outcome.pipeline.classes_
        self.validation_score_ = float(
            self.resolve_scorer()(
                answers, None, dataset.y[rows], sample_weight=dataset.weights[rows]
            )
        )
        return outcome

    def _fit_sparse(self, dataset: Dataset, monitor: Monitor) -> Outcome:
        """Tune a linear model and, on few enough rows, a kernel model. Keep the better."""
        estimators: list[Estimator]
        if dataset.has_classes:
            estimators = [LogisticRegression(), LSSVC(probability=True)]
        else:
            estimators = [Ridge(), LSSVR()]
        if len(dataset.y) > _MAX_SPARSE_KERNEL_ROWS:
            estimators = estimators[:1]
        dataset = replace(dataset, config=replace(dataset.config, as_codes=False))
        results: list[tuple[Outcome, float]] = []
        for estimator in estimators:
            if results and monitor.limit_reached:
                break
            fixed = ["kernel"] if estimator.kernel_traits else []
            tuned = Tuned(estimator, fixed=fixed, n_jobs=self.n_jobs)
            results.append((tuned._fit(dataset, monitor), tuned.best_score_))
        return max(results, key=lambda result: result[1])[0]

    def _fit_table(self, dataset: Dataset, monitor: Monitor) -> Outcome:
        estimator = self._template
        preprocessor, X, y = Preprocessor.fit(
            estimator, dataset.encoded, dataset.y, dataset.weights, dataset.config, dataset.schema
        )
        schema = TableLesson.of(dataset, dense(X), y)
        seed = check_random_state(self.random_state or 0).randint(2**31)
        resources = Resources(self.n_jobs)
        fit = fit_blend(schema.lesson, schema.layout, schema.folds, seed, resources, monitor)
        model = with_recall(
            fit.model, schema.lesson, int(np.count_nonzero(dataset.weights)), resources
        )
        fitted = Fit(model, replace(fit.report, seconds=monitor.seconds))
        rows, places = schema.dataset_rows(fit.held_out)
        scores, class_scores = fit.scores.T[places], None
        if dataset.has_classes:
            labels = dataset.labels
            link = Link("softmax", np.bincount(dataset.codes, dataset.weights) > 0)
            fitted = replace(fitted, classes=labels, class_weights=np.ones(len(labels)), link=link)
            predictions = labels[link.classes(scores)]
            class_scores = link.class_scores(scores)
        else:
            fitted = replace(fitted, has_flat_target=dataset.y.ndim == 1)
            predictions = preprocessor.in_units(scores.reshape(len(rows), *dataset.y.shape[1:]))
        pipeline = TablePipeline.around(estimator.restore(fitted), dataset.config, preprocessor)
        found = self._fit_warnings(dataset, fit)
        return Outcome(pipeline, rows, predictions, found, class_scores=class_scores)

    def _fit_warnings(self, dataset: Dataset, fit: BlendFit) -> list[Warning]:
        found: list[Warning] = []
        if dataset.all_rows is not None and len(dataset.y) < (
            n_rows := sum(dataset.all_rows.lengths)
        ):
            note = f"The model is of a random sample: {len(dataset.y):,} of the {n_rows:,} rows."
            found.append(TableWarning(note))
        if fit.was_hurried:
            note = f"The learning was cut short to keep to max_time={self.max_time}."
            found.append(ConvergenceWarning(note))
        if not fit.report.converged:
            found.append(ConvergenceWarning(fit.report.shortfall(type(self).__name__)))
        return found

    @cached_property
    def feature_importances_(self) -> Floats:
        """How far shuffling each of the user's columns moves the predictions, as shares of 1."""
        fitted = self._fitted
        return shuffle_importances(fitted.estimator_, fitted.preprocessor_, Resources(self.n_jobs))


class MercerRegressor(_AutomaticModel):
    """Learns kernels from a raw table, and blends their models. There is nothing to tune.

    Parameters
    ----------
    max_time : float, optional
        Seconds within which the fit ends. It then learns less, and says so.
    missing_values, day_first, shuffle, n_jobs, verbose, random_state
        As in ``Tuned``.

    Attributes
    ----------
    validation_score_ : float
        R squared on ``held_out_rows_``, which neither taught the kernels nor were fitted.
    feature_importances_ : array with a share for each of the user's columns
    out_of_fold_, validation_, notes_
        As in ``Tuned``.
    report_ : Report
        The certificate of the final solves.
    """

    @property
    def _template(self) -> EnsembleRegressor:
        return EnsembleRegressor(self.n_jobs)


class MercerClassifier(_AutomaticModel):
    """``MercerRegressor`` for classes, with calibrated probabilities.

    Parameters
    ----------
    max_time, missing_values, day_first, shuffle, n_jobs, verbose, random_state
        As in ``MercerRegressor``.
    threshold : str or float, optional
        As in ``Tuned``: with two classes, a score such as "f1" to choose ``decision_`` by.

    Attributes
    ----------
    validation_score_ : float
        The accuracy on ``held_out_rows_``.
    classes_, feature_importances_, out_of_fold_, validation_, notes_, report_
        As in ``MercerRegressor``.
    """

    def __init__(
        self,
        *,
        max_time: float | None = None,
        missing_values: Sequence[str | float] = (),
        day_first: bool | None = None,
        shuffle: bool = False,
        threshold: str | float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            max_time=max_time,
            missing_values=missing_values,
            day_first=day_first,
            shuffle=shuffle,
            n_jobs=n_jobs,
            verbose=verbose,
            random_state=random_state,
        )
        self.threshold = threshold

    @property
    def _template(self) -> EnsembleClassifier:
        return EnsembleClassifier(self.n_jobs)
