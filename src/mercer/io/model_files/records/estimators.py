"""The records of the scikit-learn classes."""

from typing import Any

from sklearn.base import is_classifier

from mercer import estimators
from mercer.estimators import ensemble
from mercer.formulations.formulation import AlphaChoice, Fit
from mercer.io.model_files.checks import need
from mercer.io.model_files.migration import Upgrade, parameters_in
from mercer.io.model_files.record import Attribute, EstimatorRecord, Record, Stored, ValueRecord
from mercer.io.model_files.records import posteriors
from mercer.io.model_files.records.models import count_scores
from mercer.io.model_files.records.tables import ORIGIN

_IN_FORMAT_1 = (
    *("KernelRidge", "LinearSVR", "LSSVR", "NuSVR", "Ridge", "SVR", "OneClassSVM"),
    *("KernelLogisticRegression", "LinearSVC", "LogisticRegression", "LSSVC", "Perceptron"),
    *("RidgeClassifier", "NuSVC", "SVC"),
)


def _check_fit(fit: Fit) -> None:
    names = fit.feature_names
    need(names is None or names.shape == (fit.model.width,), "columns")
    posteriors.check_uncertainty(fit)
    if fit.link is not None:
        need(fit.classes is not None and fit.classes.shape == fit.link.is_present.shape, "classes")
        need(count_scores(fit.link) == len(fit.model.intercept), "classes")


def _check_choice(choice: AlphaChoice) -> None:
    need(choice.alphas.ndim == 1 and choice.alphas.size > 0, "alphas")
    need(choice.scores.shape == choice.alphas.shape, "alphas")
    need(choice.by_row is None or choice.by_row.ndim == 3, "results")


def _check_estimator(estimator: Any) -> None:
    estimator.check_parameters()
    need(estimator.model_.width == estimator.n_features_in_, "columns")
    need(is_classifier(estimator) == (estimator.fitted_.link is not None), "classes")
    need(hasattr(estimator, "alphas") == (estimator.fitted_.choice is not None), "alphas")
    is_process = isinstance(estimator, estimators.GaussianProcessRegressor)
    need(is_process == (estimator.fitted_.evidence is not None), "likelihood")


def _restore(estimator: Any) -> None:
    estimator.restore(estimator.fitted_)


def _estimator(name: str, cls: type | None = None) -> EstimatorRecord:
    width = Attribute("n_features", "n_features_in_", int)
    fields = width, Attribute("fit", "fitted_", Fit), ORIGIN
    cls = cls or getattr(estimators, name)
    return EstimatorRecord(name, cls, fields, check=_check_estimator, restore=_restore)


RECORDS: list[Record] = [
    ValueRecord(
        "Fit",
        Fit,
        left_out=("held_out", "stacked", "stopped_early", "is_of_sample"),
        check=_check_fit,
    ),
    ValueRecord("AlphaChoice", AlphaChoice, check=_check_choice),
    *map(_estimator, _IN_FORMAT_1),
    *map(_estimator, ("KernelQuantileRegressor", "KernelRidgeCV", "RidgeCV")),
    _estimator("GaussianProcessRegressor"),
    *posteriors.RECORDS,
    _estimator("BlendRegressor", ensemble.EnsembleRegressor),
    _estimator("BlendClassifier", ensemble.EnsembleClassifier),
]


def _from_format_1(old: Stored) -> Stored:
    """Format 1 held an estimator's attributes."""
    held = old.fields
    fields: dict[str, Any] = {"parameters": parameters_in(old, getattr(estimators, old.name))}
    if "origin_" in held:
        fields["origin"] = held["origin_"]
    if "model_" in held:
        fit = {
            "model": held["model_"],
            "report": held["report_"],
            "feature_names": held.get("feature_names_in_"),
            "is_imported": held["report_"].fields["solver"] == "imported",
            "has_flat_target": held.get("_has_flat_target", True),
            "has_sparse_coef": False,
            "classes": held.get("classes_"),
            "class_weights": held.get("class_weight_"),
            "link": held.get("link_"),
            "pair_rounds": held.get("_pair_rounds"),
            "support_sizes": held.get("_support_sizes"),
            "choice": None,
            "posterior": None,
            "evidence": None,
        }
        fields["n_features"] = held["n_features_in_"]
        fields["fit"] = Stored("Fit", fit)
    return Stored(old.name, fields)


FROM_FORMAT_1: dict[str, Upgrade] = dict.fromkeys(_IN_FORMAT_1, _from_format_1)
