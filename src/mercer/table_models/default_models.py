"""``MercerRegressor`` and ``MercerClassifier``: the ensemble on a raw table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import get_scorer, make_scorer, mean_tweedie_deviance

from mercer.ensemble.likelihoods import NEEDS_LOG_LINK
from mercer.estimators import LSSVC, LSSVR, LogisticRegression, Ridge
from mercer.estimators.common.base import Estimator
from mercer.estimators.common.parameters import COUNT, NONE, Rule, either
from mercer.estimators.common.roc import area_under_curve
from mercer.estimators.ensemble import LOSS, POWER, EnsembleClassifier, EnsembleRegressor, power_of
from mercer.formulations.training import Fold
from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.runtime.monitor import Monitor
from mercer.search.parameter_search import ParameterSearch
from mercer.search.splitting import given_folds, own_folds
from mercer.table_models.compaction import Compactable
from mercer.table_models.table_model import TableModel, TableWarning
from mercer.tables.cluster_partitions import partitions_of
from mercer.tables.dataset import Dataset, ValidatedFit
from mercer.tables.dependence import ValidationScheme
from mercer.tables.folds import default_folds
from mercer.tables.preprocessor import ReadingConfig
from mercer.tables.schema.schema import Schema
from mercer.tables.structure import structure_of

# Sparse rows up to this size are learnt from as a table. Wider ones are documents, or the like.
_WIDEST_SPARSE_TABLE, _MAX_SPARSE_TABLE_ENTRIES = 2000, 5 * 10**7
_MAX_SPARSE_KERNEL_ROWS = 10_000
_MAX_FOLDS = 25


def _is_wide_and_sparse(X: Rows) -> bool:
    n_rows, width = X.shape
    is_large = width > _WIDEST_SPARSE_TABLE or n_rows * width > _MAX_SPARSE_TABLE_ENTRIES
    return sparse.issparse(X) and is_large


def d2_score(y: Any, predictions: Floats, power: float, sample_weight: Any = None) -> float:
    """Return the share of the Tweedie deviance that is explained, in the mean over the targets.

    As with R squared, a constant target scores 1 if it is predicted exactly, and else 0.
    """
    columns = [np.asarray(each, float).reshape(len(predictions), -1).T for each in (y, predictions)]
    scores = []
    for target, means in zip(*columns, strict=True):
        constant = np.full_like(target, np.average(target, weights=sample_weight))
        # A mean may be exactly 0, as it is without exposure, which scikit-learn refuses.
        ours, of_constant = (
            mean_tweedie_deviance(
                target, each.clip(1e-100), power=power, sample_weight=sample_weight
            )
            for each in (means, constant)
        )
        is_constant = np.allclose(target, constant, rtol=1e-12, atol=0) or of_constant <= 0
        scores.append(float(np.allclose(means, target)) if is_constant else 1 - ours / of_constant)
    return float(np.mean(scores))


def log_link_power(model: Any) -> float:
    """Return the Tweedie power of a ``MercerRegressor`` that has a log link, or else 0."""
    return power_of(model.loss, model.power) if isinstance(model, MercerRegressor) else 0.0


def _monotone_features(constraints: Any, schema: Schema) -> dict[int, int]:
    """Return the direction of each constrained feature, from ``monotonic_cst``."""
    if not isinstance(constraints, Mapping):
        if len(constraints) != schema.n_inputs:
            raise ValueError(
                f"monotonic_cst has {len(constraints)} entries for {schema.n_inputs} columns."
            )
        names = [column.name for column in schema.columns] or range(schema.n_inputs)
        constraints = dict(zip(names, constraints, strict=True))
    features = {
        schema.number_feature(column, "monotonic_cst"): int(direction)
        for column, direction in constraints.items()
        if direction
    }
    return {feature: direction for feature, direction in features.items() if feature is not None}


def _are_directions(value: Any) -> bool:
    directions = list(value.values()) if isinstance(value, Mapping) else value
    return np.ndim(directions) == 1 and all(each in (-1, 0, 1) for each in directions)


class _DefaultModel(Compactable):
    _rules: ClassVar[dict[str, Rule]] = TableModel._rules | {
        "monotonic_cst": either(("a dict or list of -1, 0 and 1", _are_directions), NONE)
    }
    _sample_factor = 10
    _ensemble: Estimator
    """The estimator to fit a copy of."""

    monotonic_cst: Any
    _store = Estimator._store

    @property
    def _config(self) -> ReadingConfig:
        return replace(super()._config, as_codes=True)

    @property
    def _template(self) -> Estimator:
        names = ("loss", "power", "max_time", "n_jobs", "random_state")
        shared = {name: getattr(self, name) for name in names if hasattr(self, name)}
        return clone(self._ensemble).set_params(**shared)

    def _fit(self, dataset: Dataset, monitor: Monitor) -> ValidatedFit:
        if _is_wide_and_sparse(dataset.encoded):
            return self._fit_sparse(dataset, monitor)
        return self._fit_ensemble(dataset, monitor)

    def _calibrate(self, dataset: Dataset, fit: ValidatedFit) -> None:
        super()._calibrate(dataset, fit)
        self._validate(dataset, fit.held_out_rows[dataset.weights[fit.held_out_rows] > 0], fit)

    def _validate(self, dataset: Dataset, rows: Indices, fit: ValidatedFit) -> None:
        """Score the held-out rows that have weight."""
        known = {"predict": self.out_of_fold_}
        if fit.class_scores is not None:
            scores = fit.class_scores[np.isin(fit.held_out_rows, rows)]
            known["decision_function"] = scores[:, 1] if scores.shape[1] == 2 else scores
            known["predict_proba"] = self.out_of_fold_proba_
        self.validation_score_ = self._score_of(self.resolve_scorer(), dataset, rows, known)

    def _fit_sparse(self, dataset: Dataset, monitor: Monitor) -> ValidatedFit:
        """Tune a linear model and, on few enough rows, a kernel model. Return the better."""
        if (
            self.monotonic_cst is not None
            or getattr(self, "loss", "squared_error") != "squared_error"
        ):
            raise ValueError(
                "loss and monotonic_cst need dense rows, or sparse ones of up to "
                f"{_WIDEST_SPARSE_TABLE:,} columns and {_MAX_SPARSE_TABLE_ENTRIES:,} entries."
            )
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
                cv=self.cv,
                fixed=fixed,
                n_jobs=self.n_jobs,
            )
            fit, _, best = search.run(dataset, monitor)
            results.append((fit, best.score))
        return max(results, key=lambda result: result[1])[0]

    def _folds(self, dataset: Dataset) -> list[Fold]:
        if self._has_splitter:
            folds = given_folds(self.cv, dataset)
        elif self.cv is not None:
            folds = own_folds(self.cv, dataset, has_grid=False)
        else:
            is_series = dataset.dependence.times is not None
            folds = default_folds(dataset, 2)[-1:] if is_series else default_folds(dataset)
        if len(folds) > _MAX_FOLDS:
            raise ValueError(
                f"cv gives {len(folds):,} folds. Each costs a fit, so {_MAX_FOLDS} is the limit."
            )
        return folds

    def _fit_ensemble(self, dataset: Dataset, monitor: Monitor) -> ValidatedFit:
        estimator: Any = self._template
        preprocessor, X, y = dataset.preprocessed(estimator)
        schema, folds = preprocessor.schema, self._folds(dataset)
        structure = structure_of(schema, dataset.dependence, dataset.weights)
        structure = replace(structure, folds=tuple(folds), has_given_folds=self._has_splitter)
        if self.cv is not None:
            estimator.set_params(n_folds=len(folds))
        if self.monotonic_cst is not None:
            estimator.set_params(monotonic_cst=_monotone_features(self.monotonic_cst, schema))
        if preprocessor.exposure is not None:
            estimator.set_params(exposure=preprocessor.exposure)
        partitions = partitions_of(dataset, preprocessor, estimator, folds[0], self._has_splitter)
        structure = replace(structure, partitions=partitions)
        found = estimator.fit_within(monitor, X, y, dataset.weights, structure, type(self).__name__)
        if partitions is not None and estimator.fitted_.is_of_sample:
            note = (
                "max_time ran out before the model had learnt from all the rows, so it rests on a "
                f"random sample: {len(y):,} of the {partitions.n_rows:,} rows. Raise max_time to "
                "use them all."
            )
            found.insert(0, TableWarning(note))
        rows, scores = estimator.fitted_.held_out.rows, estimator.fitted_.held_out.scores
        class_scores = None
        if dataset.has_classes:
            predictions = estimator.classes_[estimator.link_.classes(scores)]
            class_scores = estimator.link_.class_scores(scores)
        else:
            predictions = preprocessor.in_units(scores.reshape(len(rows), *y.shape[1:]))
        scheme = (
            ValidationScheme("given")
            if self._has_splitter
            else dataset.dependence.validation_scheme
        )
        return ValidatedFit(
            estimator=estimator,
            template=clone(estimator),
            preprocessor=preprocessor,
            scheme=scheme,
            held_out_rows=rows,
            predictions=predictions,
            class_scores=class_scores,
            warnings=found,
        )


class MercerRegressor(_DefaultModel):
    """Stacks additive models and learnt kernels of a raw table. There is nothing to tune.

    Parameters
    ----------
    loss : "squared_error", "poisson", "gamma" or "tweedie", default="squared_error"
        The last three have a log link. They suit counts, positive amounts, and amounts with zeros.
    power : float, default=1.5
        For "tweedie": the variance is in proportion to this power of the mean, from 1 to 2.
    exposure : str or int, optional
        A column of X, such as years insured, that the prediction is in proportion to. It needs a
        log link. y is then the count or amount, and not the rate.
    monotonic_cst : dict or list, optional
        1 for a numeric column that the prediction may only rise with, and -1 for one that it may
        only fall with. A dict names the columns. A list has an entry for each, with 0 for none.
    scoring : str or callable, optional
        A scikit-learn scorer for ``validation_score_`` and ``score``. It does not change the model.
        By default R squared, or with another loss the share of its deviance that is explained.
    cv : int, splitter or iterable of splits, optional
        As in ``Tuned``, with up to 25 folds. Each costs about one fit. By default a fifth of the
        rows is held out, or several fifths in turn if the rows are few.
    max_time : float, optional
        Limits the fit to this many seconds. The model may be less accurate, and a warning says so.
    clean, missing_values, day_first, shuffle, n_jobs, verbose, random_state
        As in ``Tuned``.

    Attributes
    ----------
    validation_score_ : float
        The score of ``held_out_rows_``, each predicted by members that did not see it.
    feature_importances_ : array with a share for each of the user's columns
    out_of_fold_, validation_, notes_
        As in ``Tuned``.
    report_ : Report
        The certificate of the kernels' final solves.
    compaction_ : Compaction
        Only of a model that ``compact`` returned: what it loses against the whole one.
    """

    _rules: ClassVar[dict[str, Rule]] = _DefaultModel._rules | {
        "loss": LOSS,
        "power": POWER,
        "exposure": either(("a column's name", lambda v: isinstance(v, str)), COUNT, NONE),
    }
    _ensemble = EnsembleRegressor()

    loss: str
    power: float
    exposure: str | int | None

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        power: float = 1.5,
        exposure: str | int | None = None,
        monotonic_cst: Any = None,
        scoring: str | Callable[..., float] | None = None,
        cv: Any = None,
        max_time: float | None = None,
        clean: bool = True,
        missing_values: Sequence[str | float] = (),
        day_first: bool | None = None,
        shuffle: bool = False,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    @property
    def _config(self) -> ReadingConfig:
        # The totals of counts and claims depend on their largest values.
        has_log_link = self.loss != "squared_error"
        return replace(super()._config, exposure=self.exposure, keeps_large_targets=has_log_link)

    def _check_request(self, X: Any, time: Any) -> None:
        super()._check_request(X, time)
        if self.exposure is not None and self.loss == "squared_error":
            raise ValueError(NEEDS_LOG_LINK)

    @property
    def scoring_name(self) -> str:
        is_default = self.scoring is None and self.loss != "squared_error"
        return f"d2_{self.loss}" if is_default else super().scoring_name

    def resolve_scorer(self) -> Any:
        if self.scoring is None and self.loss != "squared_error":
            return make_scorer(d2_score, power=power_of(self.loss, self.power))
        return super().resolve_scorer()


class MercerClassifier(_DefaultModel):
    """``MercerRegressor`` for classes, with calibrated probabilities.

    Parameters
    ----------
    monotonic_cst : dict or list, optional
        As in ``MercerRegressor``, for the probability of the second of two classes.
    scoring : str or callable, optional
        A scikit-learn scorer for ``validation_score_`` and ``score``. By default, accuracy.
    threshold : str or float, optional
        As in ``Tuned``: with two classes, a score such as "f1" to choose ``decision_`` by.
    cv, max_time, clean, missing_values, day_first, shuffle, n_jobs, verbose, random_state
        As in ``MercerRegressor``.

    Attributes
    ----------
    validation_scores_ : dict
        The "accuracy", "log_loss" and "roc_auc" of ``held_out_rows_``. With more than two classes,
        the AUC is the mean of each class's against the rest.
    validation_score_, classes_, feature_importances_, out_of_fold_, validation_, notes_, report_
        As in ``MercerRegressor``.
    """

    _ensemble = EnsembleClassifier()

    def __init__(
        self,
        *,
        monotonic_cst: Any = None,
        scoring: str | Callable[..., float] | None = None,
        cv: Any = None,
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
        self._store(locals())

    def _validate(self, dataset: Dataset, rows: Indices, fit: ValidatedFit) -> None:
        super()._validate(dataset, rows, fit)
        probabilities, weights = self.out_of_fold_proba_, dataset.weights[rows]
        assert probabilities is not None
        known = {"predict": self.out_of_fold_, "predict_proba": probabilities}
        self.validation_scores_ = {
            "accuracy": self._score_of(get_scorer("accuracy"), dataset, rows, known),
            "log_loss": -self._score_of(get_scorer("neg_log_loss"), dataset, rows, known),
            "roc_auc": area_under_curve(probabilities, dataset.y[rows], self.classes_, weights),
        }
