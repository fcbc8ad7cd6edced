"""``MercerRegressor`` and ``MercerClassifier``: the ensemble on a raw table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from scipy import sparse
from sklearn.base import clone

from mercer.estimators import LSSVC, LSSVR, LogisticRegression, Ridge
from mercer.estimators.common.base import Estimator
from mercer.estimators.ensemble import EnsembleClassifier, EnsembleRegressor
from mercer.runtime.arrays import Rows
from mercer.runtime.monitor import Monitor
from mercer.search.parameter_search import ParameterSearch
from mercer.table_models.table_model import TableModel, TableWarning
from mercer.tables.dataset import Dataset, ValidatedFit
from mercer.tables.folds import default_folds
from mercer.tables.preprocessor import ReadingConfig
from mercer.tables.structure import structure_of

# Sparse rows up to this size are learnt from as a table. Wider ones are documents, or the like.
_WIDEST_SPARSE_TABLE, _MAX_SPARSE_TABLE_ENTRIES = 2000, 5 * 10**7
_MAX_SPARSE_KERNEL_ROWS = 10_000


def _is_wide_and_sparse(X: Rows) -> bool:
    n_rows, width = X.shape
    is_large = width > _WIDEST_SPARSE_TABLE or n_rows * width > _MAX_SPARSE_TABLE_ENTRIES
    return sparse.issparse(X) and is_large


class _DefaultModel(TableModel):
    _sample_factor = 10
    _ensemble: Estimator
    """The estimator that each fit clones."""

    def __init__(
        self,
        *,
        max_time: float | None = None,
        clean: bool = True,
        missing_values: Sequence[str | float] = (),
        day_first: bool | None = None,
        shuffle: bool = False,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = None,
    ) -> None:
        self.max_time = max_time
        self.clean = clean
        self.missing_values = missing_values
        self.day_first = day_first
        self.shuffle = shuffle
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @property
    def _config(self) -> ReadingConfig:
        return replace(super()._config, as_codes=True)

    @property
    def _template(self) -> Estimator:
        shared = {name: getattr(self, name) for name in ("max_time", "n_jobs", "random_state")}
        return clone(self._ensemble).set_params(**shared)

    def _fit(self, dataset: Dataset, monitor: Monitor) -> ValidatedFit:
        if _is_wide_and_sparse(dataset.encoded):
            fit = self._fit_sparse(dataset, monitor)
        else:
            fit = self._fit_ensemble(dataset, monitor)
        self.validation_score_ = self._score_of(
            fit.estimator, dataset, fit.held_out_rows, fit.predictions
        )
        return fit

    def _fit_sparse(self, dataset: Dataset, monitor: Monitor) -> ValidatedFit:
        """Tune a linear model and, on few enough rows, a kernel model. Return the better."""
        estimators: list[Estimator] = [Ridge(), LSSVR()]
        if dataset.has_classes:
            estimators = [LogisticRegression(), LSSVC(probability=True)]
        if len(dataset.y) > _MAX_SPARSE_KERNEL_ROWS:
            estimators = estimators[:1]
        dataset = replace(dataset, config=replace(dataset.config, as_codes=False))
        results: list[tuple[ValidatedFit, float]] = []
        for estimator in estimators:
            if results and monitor.limit_reached:
                break
            fixed = ["kernel"] if estimator.kernel_traits else []
            search = ParameterSearch(
                estimator,
                self.resolve_scorer(),
                self._pipeline_around,
                fixed=fixed,
                n_jobs=self.n_jobs,
            )
            fit, _, best = search.run(dataset, monitor)
            results.append((fit, best.score))
        return max(results, key=lambda result: result[1])[0]

    def _fit_ensemble(self, dataset: Dataset, monitor: Monitor) -> ValidatedFit:
        estimator: Any = self._template
        preprocessor, X, y = dataset.preprocessed(estimator)
        structure = structure_of(preprocessor.schema, dataset.dependence, dataset.weights)
        folds = default_folds(dataset, 2)[-1:] if structure.is_series else default_folds(dataset)
        structure = replace(structure, folds=tuple(folds))
        found = estimator.fit_within(monitor, X, y, dataset.weights, structure, type(self).__name__)
        if dataset.all_rows is not None and len(y) < (n_rows := sum(dataset.all_rows.lengths)):
            note = f"The model is of a random sample: {len(y):,} of the {n_rows:,} rows."
            found.insert(0, TableWarning(note))
        rows, scores = estimator.fitted_.held_out.rows, estimator.fitted_.held_out.scores
        class_scores = None
        if dataset.has_classes:
            predictions = estimator.classes_[estimator.link_.classes(scores)]
            class_scores = estimator.link_.class_scores(scores)
        else:
            predictions = preprocessor.in_units(scores.reshape(len(rows), *y.shape[1:]))
        return ValidatedFit(
            estimator=estimator,
            template=self._template,
            preprocessor=preprocessor,
            scheme=dataset.dependence.validation_scheme,
            held_out_rows=rows,
            predictions=predictions,
            class_scores=class_scores,
            warnings=found,
        )


class MercerRegressor(_DefaultModel):
    """Learns kernels from a raw table, and stacks their models. There is nothing to tune.

    Parameters
    ----------
    max_time : float, optional
        Seconds within which the fit ends. It then learns less, and says so.
    clean, missing_values, day_first, shuffle, n_jobs, verbose, random_state
        As in ``Tuned``.

    Attributes
    ----------
    validation_score_ : float
        R squared on ``held_out_rows_``, each predicted by kernels and solves that did not see it.
    feature_importances_ : array with a share for each of the user's columns
    out_of_fold_, validation_, notes_
        As in ``Tuned``.
    report_ : Report
        The certificate of the final solves.
    """

    _ensemble = EnsembleRegressor()


class MercerClassifier(_DefaultModel):
    """``MercerRegressor`` for classes, with calibrated probabilities.

    Parameters
    ----------
    max_time, clean, missing_values, day_first, shuffle, n_jobs, verbose, random_state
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

    _ensemble = EnsembleClassifier()

    def __init__(
        self,
        *,
        max_time: float | None = None,
        clean: bool = True,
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
            clean=clean,
            missing_values=missing_values,
            day_first=day_first,
            shuffle=shuffle,
            n_jobs=n_jobs,
            verbose=verbose,
            random_state=random_state,
        )
        self.threshold = threshold
