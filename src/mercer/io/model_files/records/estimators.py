"""The records of the scikit-learn classes."""

from typing import Any

import numpy as np

from mercer import estimators
from mercer.io.model_files.checks import need
from mercer.io.model_files.migration import Upgrade, from_attributes
from mercer.io.model_files.record import EstimatorRecord, Fitted
from mercer.io.model_files.records.models import count_scores
from mercer.io.model_files.records.tables import FEATURE_NAMES, ORIGIN
from mercer.model.link import Link
from mercer.model.model import Model
from mercer.solvers.report import Report

_ESTIMATOR = (
    Fitted("model", "model_", Model),
    Fitted("report", "report_", Report),
    Fitted("n_features", "n_features_in_", int),
    FEATURE_NAMES,
    ORIGIN,
)
_REGRESSOR = (*_ESTIMATOR, Fitted("has_flat_target", "_has_flat_target", bool))
_CLASSIFIER = (
    *_ESTIMATOR,
    Fitted("classes", "classes_", np.ndarray),
    Fitted("link", "link_", Link),
    # An imported model's file does not say how its classes were weighted.
    Fitted("class_weights", "class_weight_", np.ndarray, is_optional=True),
)
_ONE_VS_ONE = (
    *_CLASSIFIER,
    Fitted("pair_rounds", "_pair_rounds", np.ndarray),
    Fitted("support_sizes", "_support_sizes", np.ndarray),
)


def _check_estimator(estimator: Any) -> None:
    estimator.check_parameters()
    need(estimator.model_.width == estimator.n_features_in_, "columns")


def _check_classifier(classifier: Any) -> None:
    _check_estimator(classifier)
    link = classifier.link_
    need(classifier.classes_.shape == link.is_present.shape, "classes")
    need(count_scores(link) == len(classifier.model_.intercept), "classes")


def _restore_classifier(classifier: Any) -> None:
    classifier._is_present = classifier.link_.is_present


def _estimator(name: str, fitted: tuple[Fitted, ...]) -> EstimatorRecord:
    return EstimatorRecord(name, getattr(estimators, name), fitted, check=_check_estimator)


def _classifier(name: str, fitted: tuple[Fitted, ...]) -> EstimatorRecord:
    cls = getattr(estimators, name)
    return EstimatorRecord(name, cls, fitted, check=_check_classifier, restore=_restore_classifier)


RECORDS = [
    _estimator("KernelRidge", _REGRESSOR),
    _estimator("LinearSVR", _REGRESSOR),
    _estimator("LSSVR", _REGRESSOR),
    _estimator("NuSVR", _REGRESSOR),
    _estimator("Ridge", _REGRESSOR),
    _estimator("SVR", _REGRESSOR),
    _estimator("OneClassSVM", _ESTIMATOR),
    _classifier("KernelLogisticRegression", _CLASSIFIER),
    _classifier("LinearSVC", _CLASSIFIER),
    _classifier("LogisticRegression", _CLASSIFIER),
    _classifier("LSSVC", _CLASSIFIER),
    _classifier("Perceptron", _CLASSIFIER),
    _classifier("RidgeClassifier", _CLASSIFIER),
    _classifier("NuSVC", _ONE_VS_ONE),
    _classifier("SVC", _ONE_VS_ONE),
]

_FORMAT_1_ATTRIBUTES = {
    "model_": "model",
    "report_": "report",
    "n_features_in_": "n_features",
    "feature_names_in_": "feature_names",
    "origin_": "origin",
    "_has_flat_target": "has_flat_target",
    "classes_": "classes",
    "link_": "link",
    "class_weight_": "class_weights",
    "_pair_rounds": "pair_rounds",
    "_support_sizes": "support_sizes",
}
FROM_FORMAT_1: dict[str, Upgrade] = {
    record.name: from_attributes(record, _FORMAT_1_ATTRIBUTES) for record in RECORDS
}
