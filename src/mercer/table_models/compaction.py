"""``compact``: a default model without its training rows, and what that loses."""

import copy
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from mercer.ensemble.distillation import Distillation
from mercer.ensemble.likelihoods import Bernoulli, Gaussian, Likelihood, Multinomial, Tweedie
from mercer.estimators.ensemble import power_of
from mercer.formulations.training import ColumnTypes
from mercer.inspection.importances import shuffle_importances
from mercer.model.ensemble import Ensemble
from mercer.runtime.arrays import Floats
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.table_models.calibration import calibration_rows
from mercer.table_models.pipeline import TablePipeline
from mercer.table_models.table_model import TableModel, TableWarning
from mercer.tables.dataset import Dataset, ValidatedFit
from mercer.tables.schema.columns import Column
from mercer.tables.schema.frames import check_index
from mercer.tables.schema.ngrams import tokenised
from mercer.tables.schema.text_column import TextColumn, fingerprints
from mercer.tables.targets import read_y
from mercer.uncertainty.conformal import Intervals

_LARGE_INCREASE = 0.2
_BY_ROW = ("held_out_rows_", "out_of_fold_", "out_of_fold_proba_", "out_of_fold_scores_")


@dataclass(frozen=True)
class Compaction:
    """What a compact model loses against the whole one. With many targets, the mean of theirs.

    Attributes
    ----------
    loss : str
        "squared error", "deviance" or "log loss".
    estimated_increase : float
        The share by which that loss would rise if the whole model's answers were the truth. It is
        from made-up rows that the compact model was not fitted to, and needs no targets.
    measured_increase : float or None
        The share by which it rose on the rows that ``compact`` was given, if any.
    """

    loss: str
    estimated_increase: float
    measured_increase: float | None = None

    @property
    def increase(self) -> float:
        """The measured increase, or else the estimated one."""
        return self.estimated_increase if self.measured_increase is None else self.measured_increase

    def describe(self) -> str:
        """Return the model's note."""
        how = "by an estimate from made-up rows"
        if self.measured_increase is not None:
            how = "on the rows that were given"
        direction = "higher" if self.increase >= 0 else "lower"
        return (
            f"This compact model holds no training rows. Its {self.loss} is "
            f"{abs(self.increase):,.1%} {direction} than the whole model's, {how}. The validation "
            "scores and the certificate are the whole model's."
        )


def _likelihood(estimator: Any) -> Likelihood:
    """Return the likelihood that an ensemble was fitted by."""
    if is_classifier(estimator):
        return Bernoulli() if len(estimator.classes_) == 2 else Multinomial()
    power = power_of(estimator.loss, estimator.power)
    return Tweedie(power) if power else Gaussian()


def _loss_name(estimator: Any) -> str:
    """Return the name of an ensemble's loss."""
    if is_classifier(estimator):
        return "log loss"
    return "deviance" if estimator.model_.has_log_link else "squared error"


def _mean_losses(estimator: Any, outputs: Floats, y: Floats, weights: Floats) -> Floats:
    """Return an ensemble's loss for each target, or one for all classes.

    ``outputs`` are predictions, or probabilities, for which y has the classes' codes.
    """
    if is_classifier(estimator):
        losses = [-np.log(outputs[np.arange(len(y)), y].clip(np.finfo(float).eps))]
    else:
        likelihood = _likelihood(estimator)
        means, targets = (each.reshape(len(y), -1).T[:, None] for each in (outputs, y))
        with np.errstate(divide="ignore"):
            losses = list(map(likelihood.loss, likelihood.link(means), targets.astype(float)))
    return np.average(losses, axis=1, weights=weights)


def _without_texts(column: Column) -> Column:
    """Return a column with no fingerprints but those of its categories, which it names anyway."""
    if not isinstance(column, TextColumn) or column.features is None:
        return column
    known, scores = column.features.known, column.features.known_scores
    is_kept = np.isin(known, fingerprints(list(map(tokenised, column.levels.categories))))
    features = replace(column.features, known=known[is_kept], known_scores=scores[is_kept])
    return replace(column, features=features)


def _distilled(pipeline: TablePipeline, losses: Floats) -> tuple[TablePipeline, Floats, Floats]:
    """Return ``Distillation.run`` of a pipeline's ensemble, with the student in a pipeline."""
    estimator, preprocessor = copy.copy(pipeline.estimator_), pipeline.preprocessor_
    schema = preprocessor.schema
    sources, n_levels = np.transpose([(each.source, each.n_levels) for each in schema.features])
    distillation = Distillation(
        estimator.model_,
        _likelihood(estimator),
        losses,
        ColumnTypes(sources, n_levels),
        ignored={*(estimator.monotonic_cst or ()), estimator.exposure} - {None},
        resources=Resources(estimator.n_jobs),
    )
    seed = check_random_state(estimator.random_state or 0).randint(2**31)
    with computing():
        student, increases, test_rows = distillation.run(np.random.default_rng(seed))
    estimator.fitted_ = replace(estimator.fitted_, model=student, held_out=None, stacked=None)
    schema = replace(schema, columns=tuple(map(_without_texts, schema.columns)), notes=())
    preprocessor = replace(preprocessor, schema=schema)
    return TablePipeline.around(estimator, pipeline.config, preprocessor), increases, test_rows


class Compactable(TableModel):
    """A table model whose ensemble can be distilled."""

    compaction_: Compaction
    _held_out_losses: Floats
    """The whole model's ``_mean_losses``, which the estimated increase is relative to."""

    def _calibrate(self, dataset: Dataset, fit: ValidatedFit) -> None:
        super()._calibrate(dataset, fit)
        for name in ("compaction_", "_held_out_losses"):
            self.__dict__.pop(name, None)
        if isinstance(fit.estimator.model_, Ensemble):
            rows = fit.held_out_rows[dataset.weights[fit.held_out_rows] > 0]
            outputs, y = self.out_of_fold_, dataset.y[rows]
            if dataset.has_classes:
                outputs, y = self.out_of_fold_proba_, self.classes_.searchsorted(y)
            self._held_out_losses = _mean_losses(fit.estimator, outputs, y, dataset.weights[rows])

    def _losses(self, X: Any, y: Floats, weights: Floats) -> Floats:
        """Return ``_mean_losses`` on raw rows. They are above 0, so that they can divide."""
        fitted = self._fitted
        outputs = fitted.predict_proba(X) if is_classifier(self) else fitted.predict(X)
        return _mean_losses(fitted.estimator_, outputs, y, weights) + np.finfo(float).tiny

    def _check_compactable(self) -> None:
        if not isinstance(self._fitted.estimator_.model_, Ensemble):
            raise ValueError(
                "compact needs a table, and this model was fitted to wide, sparse rows. For "
                "those, fit a Ridge or a LogisticRegression, which holds no rows."
            )
        if hasattr(self, "compaction_"):
            raise ValueError("This model is compact already.")
        if not hasattr(self, "_held_out_losses"):
            raise ValueError(
                "This model was saved by an earlier Mercer, whose intervals and novelty scores "
                "need training rows. Fit it again."
            )

    def _intervals_for(self, small: Self, rows: Floats) -> list[Intervals]:
        """Return the intervals of a compact model, from how it differs on preprocessed rows."""
        predictions, novelty = small._predict_with_novelty(rows)
        deviations = self._fitted.predict_rows(rows).reshape(predictions.shape) - predictions
        parts = zip(self.intervals_, predictions.T, deviations.T, strict=True)
        resources = Resources(self._n_jobs)
        with computing():
            return [each.for_student(novelty, own, gaps, resources) for each, own, gaps in parts]

    def compact(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> Self:
        """Return a smaller and quicker model that holds no training rows. This one is unchanged.

        It is fitted to this model's answers on made-up rows. Its ``compaction_`` and its note say
        how much accuracy it loses, and a warning does so too if the loss rises by over a fifth.

        Parameters
        ----------
        X, y, sample_weight : optional
            Rows that this model was not fitted to. The loss is measured on them, and not just
            estimated. They do not change the compact model.
        """
        self._check_compactable()
        if (X is None) != (y is None):
            raise ValueError("compact takes both X and y, to measure its loss on, or neither.")
        if X is not None:
            check_index(X, y=y, sample_weight=sample_weight)
            y = read_y(self.target_columns_, y)
            rows = calibration_rows(self._fitted, X, y, sample_weight)
            losses = self._losses(*rows)

        small = copy.copy(self)
        small._pipeline, increases, test_rows = _distilled(self._fitted, self._held_out_losses)
        for name in _BY_ROW:
            if (values := getattr(self, name)) is not None:
                setattr(small, name, values[:0].copy())
        small.__dict__.pop("feature_importances_", None)
        with computing():
            small.neighbourhood_ = self.neighbourhood_ and self.neighbourhood_.without_rows()
        small.sets_ = self.sets_ and self.sets_.without_rows()
        if not is_classifier(self):
            small.intervals_ = self._intervals_for(small, test_rows)

        measured = None if X is None else float(np.mean(small._losses(*rows) / losses) - 1)
        name = _loss_name(self._fitted.estimator_)
        small.compaction_ = Compaction(name, float(increases.mean()), measured)
        small.notes_ = [small.compaction_.describe()]  # The others may quote cells.
        if small.compaction_.increase > _LARGE_INCREASE:
            warnings.warn(small.notes_[0], TableWarning, stacklevel=2)
        return small

    @cached_property
    def feature_importances_(self) -> Floats:
        """How far shuffling each of the user's columns moves the predictions, as shares of 1."""
        fitted, resources = self._fitted, Resources(self._n_jobs)
        rows = self._background if hasattr(self, "compaction_") else None
        return shuffle_importances(fitted.estimator_, fitted.preprocessor_, resources, rows)
