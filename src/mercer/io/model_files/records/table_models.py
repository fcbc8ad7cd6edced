"""The records of ``Tuned`` and the default models."""

import re
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor

from mercer.estimators.common.base import Estimator
from mercer.io.model_files.checks import need
from mercer.io.model_files.migration import Upgrade, changed, from_attributes, with_parameters
from mercer.io.model_files.record import Attribute, EstimatorRecord, Record, Stored, ValueRecord
from mercer.io.model_files.records.tables import FEATURE_NAMES, ORIGIN
from mercer.table_models.compaction import Compaction
from mercer.table_models.default_models import MercerClassifier, MercerRegressor
from mercer.table_models.pipeline import TablePipeline
from mercer.table_models.table_model import TableModel
from mercer.table_models.tuned import Tuned
from mercer.tables.dependence import VALIDATION_WORDS, ValidationScheme
from mercer.tables.imputation import NORMAL_SCORES, Imputer, Marginal
from mercer.tables.preprocessor import Preprocessor, ReadingConfig
from mercer.tables.schema.columns import Column
from mercer.uncertainty.conformal import Intervals
from mercer.uncertainty.kernel_noise import KernelNoise
from mercer.uncertainty.neighbours import Neighbourhood
from mercer.uncertainty.prediction_sets import PredictionSets
from mercer.uncertainty.threshold import Decision


def _check_marginal(marginal: Marginal) -> None:
    quantiles, n_levels = marginal.quantiles, marginal.ranks.size
    need(quantiles.ndim == 2 and len(quantiles) == len(NORMAL_SCORES), "quantiles")
    need(marginal.ranks.ndim == 1 and marginal.start >= 0 and marginal.features.size, "quantiles")
    need(not n_levels or np.isin(quantiles, range(-1, n_levels - 1)).all(), "quantiles")


def _check_imputer(imputer: Imputer) -> None:
    shapes = {each.shape for each in (imputer.means, imputer.scales, imputer.noise)}
    need(shapes == {(len(imputer.marginals),), imputer.loadings.shape[:-1]}, "correlations")
    need(len(shapes) == 1 and len(imputer.imputed) and (imputer.noise > 0).all(), "correlations")


def _check_preprocessor(preprocessor: Preprocessor) -> None:
    features = preprocessor.features
    need(preprocessor.steps is None, "columns")
    need(0 <= (preprocessor.exposure or 0) < preprocessor.schema.width, "columns")
    need(features is None or len(features.fill) == preprocessor.schema.width, "scaling")
    for marginal in preprocessor.imputer.marginals if preprocessor.imputer else ():
        need(marginal.features[-1] < preprocessor.schema.width, "columns")
        need(0 <= (marginal.length or 0) < preprocessor.schema.width, "columns")
    if preprocessor.lower_bounds is not None:
        targets = preprocessor.targets
        need(
            targets is not None and preprocessor.lower_bounds.shape == targets.fill.shape, "scaling"
        )


def _check_pipeline(pipeline: TablePipeline) -> None:
    estimator = pipeline.estimator_
    targets = pipeline.preprocessor_.targets
    need(type(pipeline.estimator) is type(estimator), "estimator")
    need(pipeline.preprocessor_.schema.width == estimator.n_features_in_, "columns")
    if targets is not None:
        has_one_target = is_regressor(estimator) and estimator.sorts_scores
        n_targets = 1 if has_one_target else len(estimator.model_.intercept)
        need(len(targets.fill) == n_targets, "scaling")


def _check_table_model(model: TableModel) -> None:
    estimator = model._pipeline.estimator_
    neighbourhood = model.neighbourhood_
    points = estimator.model_.embedding(np.zeros((1, estimator.n_features_in_)))
    width = 0 if points is None else points.shape[1]
    if neighbourhood is not None:
        need(neighbourhood.centres.shape[1] == width, "centres")
        for bounds in (neighbourhood.ranges, neighbourhood.bits or neighbourhood.ranges):
            need((bounds.columns < estimator.n_features_in_).all(), "ranges")
    if (background := model._background) is not None:
        need(type(background) is np.ndarray or sparse.issparse(background), "background")
        need(background.shape[1:] == (estimator.n_features_in_,), "background")
        need(background.shape[0].bit_count() == 1 and background.dtype == float, "background")
    if not is_regressor(model):
        return
    need(len(model.intervals_) == len(estimator.model_.intercept), "intervals")
    for noise in (intervals.noise for intervals in model.intervals_):
        if isinstance(noise, KernelNoise):
            n_further = 1 if noise.features.distance_scale is None else 2
            need(noise.model.width == width + n_further, "columns")
        elif noise is not None:
            additive, variance = noise.additive, noise.variance
            need(not additive or (additive.columns < estimator.n_features_in_).all(), "columns")
            need(not variance or variance.points.shape[1] == width, "columns")


def _check_tuned(tuned: Tuned) -> None:
    need(type(tuned.estimator) is type(tuned._pipeline.estimator_), "estimator")
    _check_table_model(tuned)


def _check_default_model(model: TableModel) -> None:
    need(is_regressor(model) == is_regressor(model._pipeline), "estimator")
    _check_table_model(model)


def _restore_tuned(tuned: Tuned) -> None:
    tuned.scorer_ = tuned.resolve_scorer()


_PIPELINE = EstimatorRecord(
    "Prepared",
    TablePipeline,
    (
        Attribute("estimator", "estimator_", Estimator),
        Attribute("preparation", "preprocessor_", Preprocessor),
        Attribute("notes", "notes_", list[str], is_optional=True),
        ORIGIN,
    ),
    check=_check_pipeline,
)
_OF_TABLE_MODELS = (
    Attribute("winner", "_pipeline", TablePipeline),
    Attribute("held_out_rows", "held_out_rows_", np.ndarray),
    Attribute("out_of_fold", "out_of_fold_", np.ndarray),
    Attribute("intervals", "intervals_", list[Intervals], is_optional=True),
    Attribute("sets", "sets_", PredictionSets | None),
    Attribute("out_of_fold_probabilities", "out_of_fold_proba_", np.ndarray | None),
    Attribute("out_of_fold_scores", "out_of_fold_scores_", np.ndarray | None),
    Attribute("decision", "decision_", Decision | None),
    Attribute("positive_label", "_positive_label", Any, is_optional=True),
    Attribute("validation_score", "validation_score_", float),
    Attribute("neighbourhood", "neighbourhood_", Neighbourhood | None),
    Attribute("summary", "_fit_summary", dict),
    Attribute("background", "_background", Any),
    Attribute("validation", "validation_scheme_", ValidationScheme),
    Attribute("notes", "notes_", list[str]),
    Attribute("n_features", "n_features_in_", int | None),
    Attribute("target_columns", "target_columns_", tuple[Column, ...], is_optional=True),
    FEATURE_NAMES,
    ORIGIN,
)
_OF_DEFAULT_MODELS = (
    *_OF_TABLE_MODELS,
    Attribute("held_out_losses", "_held_out_losses", np.ndarray, is_optional=True),
    Attribute("compaction", "compaction_", Compaction, is_optional=True),
)
_TUNED = EstimatorRecord(
    "Tuned",
    Tuned,
    (
        Attribute("best_index", "best_index_", int),
        Attribute("best_parameters", "best_params_", dict),
        Attribute("best_score", "best_score_", float),
        Attribute("results", "cv_results_", dict),
        Attribute("n_splits", "n_splits_", int),
        *_OF_TABLE_MODELS,
    ),
    check=_check_tuned,
    restore=_restore_tuned,
)

RECORDS: list[Record] = [
    ValueRecord("Recipe", ReadingConfig),
    ValueRecord("Marginal", Marginal, check=_check_marginal),
    ValueRecord("Imputer", Imputer, check=_check_imputer),
    ValueRecord(
        "Preparation",
        Preprocessor,
        attributes={"table": "schema", "floor": "lower_bounds"},
        check=_check_preprocessor,
    ),
    ValueRecord("ValidationScheme", ValidationScheme, ("kind", "n_groups", "n_duplicates")),
    ValueRecord("Decision", Decision, ("positive_class", "threshold", "score")),
    ValueRecord("Compaction", Compaction),
    _PIPELINE,
    _TUNED,
    EstimatorRecord(
        "MercerRegressor", MercerRegressor, _OF_DEFAULT_MODELS, check=_check_default_model
    ),
    EstimatorRecord(
        "MercerClassifier",
        MercerClassifier,
        (*_OF_DEFAULT_MODELS, Attribute("validation_scores", "validation_scores_", dict)),
        check=_check_default_model,
    ),
]

_TUNED_FROM_ATTRIBUTES = from_attributes(
    _TUNED,
    {
        "_prepared": "winner",
        "best_index_": "best_index",
        "best_params_": "best_parameters",
        "best_score_": "best_score",
        "cv_results_": "results",
        "n_splits_": "n_splits",
        "held_out_rows_": "held_out_rows",
        "out_of_fold_": "out_of_fold",
        "intervals_": "intervals",
        "n_features_in_": "n_features",
        "feature_names_in_": "feature_names",
        "origin_": "origin",
    },
    added={
        "validation": "",
        "notes": [],
        "neighbourhood": None,
        "sets": None,
        "out_of_fold_scores": None,
        "decision": None,
        "out_of_fold_probabilities": None,
    },
)


def _upgrade_tuned(old: Stored) -> Stored:
    new = _TUNED_FROM_ATTRIBUTES(old)
    if "best_score" not in new.fields:
        return new
    return Stored(new.name, new.fields | {"validation_score": new.fields["best_score"]})


def _upgrade_pipeline(old: Stored) -> Stored:
    fitted = {"estimator_": "estimator", "preparation_": "preparation", "origin_": "origin"}
    new = from_attributes(_PIPELINE, fitted)(old)
    parameters = {"estimator": old.fields["estimator"], "recipe": old.fields["recipe"]}
    return Stored(new.name, new.fields | {"parameters": parameters})


FROM_FORMAT_1: dict[str, Upgrade] = {
    "Recipe": changed(added={"as_codes": False}),
    "Preparation": changed(added={"floor": None}),
    "Prepared": _upgrade_pipeline,
    "Tuned": _upgrade_tuned,
}


def _with_validation_scheme(old: Stored) -> Stored:
    """Format 2 held the scheme's description."""
    if "validation" not in old.fields:
        return old
    words, _, kept = old.fields["validation"].partition(", keeping ")
    count = int(re.sub(r"\D", "", kept) or 0)
    scheme = {
        "kind": {text: kind for kind, text in VALIDATION_WORDS.items()}[words],
        "n_groups": count if "groups" in kept else 0,
        "n_duplicates": 0 if "groups" in kept else count,
    }
    return Stored(old.name, old.fields | {"validation": Stored("ValidationScheme", scheme)})


def _table_model_from_format_2(old: Stored) -> Stored:
    """Format 2 had no ``clean``: ``scale=False`` turned the cleaning off too."""
    upgrade = with_parameters(lambda given: given | {"clean": given.get("scale", True)})
    added: dict[str, object] = {
        "background": None,
        "summary": {},
        "target_columns": (),
        "positive_label": None,
    }
    return changed(added if "winner" in old.fields else {})(_with_validation_scheme(upgrade(old)))


FROM_FORMAT_2: dict[str, Upgrade] = {
    "Recipe": lambda old: Stored(
        old.name,
        old.fields | {"clean": old.fields["scale"], "exposure": None, "keeps_large_targets": False},
    ),
    "Preparation": changed(added={"imputer": None, "exposure": None}),
    **dict.fromkeys(("Tuned", "MercerRegressor"), _table_model_from_format_2),
    "MercerClassifier": lambda old: changed(added={"validation_scores": {}})(
        _table_model_from_format_2(old)
    ),
    "Prepared": with_parameters(
        lambda old: {"estimator": old["estimator"], "config": old["recipe"]}
    ),
}
