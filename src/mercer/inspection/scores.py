"""The scores in a model's summary, beside those of a baseline that ignores the features."""

import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from mercer.estimators.common.scorers import takes_weights
from mercer.inspection.class_scores import ClassScores, held_out_scores
from mercer.inspection.sections import Section, number
from mercer.runtime.arrays import Floats

_MAX_CLASSES = 30


def errors(actual: Floats, predicted: Floats, weights: Floats | None = None) -> dict[str, float]:
    """Return the MAE and RMSE of the predictions, and of the best constant for each."""
    actual, predicted = actual.reshape(len(actual), -1), predicted.reshape(len(actual), -1)
    mean = partial(np.average, axis=0, weights=weights)
    median = np.quantile(actual, 0.5, axis=0, weights=weights, method="inverted_cdf")
    return {
        "mae": float(mean(np.abs(actual - predicted)).mean()),
        "baseline_mae": float(mean(np.abs(actual - median)).mean()),
        "rmse": float(np.sqrt(mean((actual - predicted) ** 2).mean())),
        "baseline_rmse": float(np.sqrt(mean((actual - mean(actual)) ** 2).mean())),
    }


def class_baselines(actual: Any, weights: Floats) -> dict[str, float]:
    """Return the scores of always predicting the classes' shares."""
    shares = np.bincount(np.unique(actual, return_inverse=True)[1], weights) / weights.sum()
    log_loss = -float(shares @ np.log(shares))
    return {
        "baseline_accuracy": shares.max(),
        "baseline_log_loss": log_loss,
        "baseline_roc_auc": 0.5,
    }


def baseline_score(
    model: Any, scorer: Any, y_train: Any, y_test: Any, weights: Any = None
) -> float:
    """Return the score of a dummy model. With ``weights``, the two sets of rows are the same."""
    guess = DummyClassifier() if is_classifier(model) else DummyRegressor()
    guess.fit(np.zeros(len(y_train)), y_train, weights)
    given = {} if weights is None or not np.ptp(weights) else {"sample_weight": weights}
    if given and not takes_weights(scorer):
        y_test, given = y_test[weights > 0], {}
    with warnings.catch_warnings(action="ignore"):
        return float(scorer(guess, np.zeros(len(y_test)), y_test, **given))


def held_out_summary(model: Any, actual: Any, weights: Floats) -> dict[str, Any]:
    """Return the further scores of a table model's ``out_of_fold_``, and the baselines'."""
    found: dict[str, Any] = {}
    if not callable(model.scoring):  # A user's scorer may need the features, or the model.
        with suppress(ValueError, TypeError):  # Some are undefined for a constant.
            scorer = model.resolve_scorer()
            found["baseline_score"] = baseline_score(model, scorer, actual, actual, weights)
    if is_classifier(model):
        found["class_scores"] = held_out_scores(model, actual)
        if hasattr(model, "validation_scores_"):
            found |= class_baselines(actual, weights)
    elif actual.size == model.out_of_fold_.size:  # Several quantiles are no one prediction.
        found |= errors(actual, model.out_of_fold_, weights)
    return found


def class_section(scores: dict[Any, ClassScores]) -> Section:
    """Return a section with each class's scores, or the commonest ones' if there are many."""
    commonest = sorted(scores, key=lambda label: -scores[label]["rows"])[:_MAX_CLASSES]
    rows = [["class", "rows", "predicted", "precision", "recall", "AUC"]]
    for label, each in scores.items():
        if label in commonest:
            values: list[Any] = list(each.values())
            cells = ("-" if np.isnan(value) else number(value) for value in values)
            rows.append([str(label), *cells])
    heading = "Each class"
    if len(scores) > _MAX_CLASSES:
        heading = f"The {_MAX_CLASSES} commonest of {len(scores):,} classes"
    return heading, rows
