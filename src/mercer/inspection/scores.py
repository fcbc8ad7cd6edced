"""The scores that both ``fit`` and ``evaluate`` print."""

from typing import Any

import numpy as np
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

from mercer.inspection.class_scores import ClassScores
from mercer.inspection.sections import Section, number
from mercer.runtime.arrays import Floats

_MAX_CLASSES = 30


def errors(actual: Floats, predicted: Floats) -> dict[str, float]:
    """Return the MAE and RMSE of the predictions, and of the best constant for each."""
    return {
        "mae": mean_absolute_error(actual, predicted),
        "baseline_mae": float(np.abs(actual - np.median(actual, axis=0)).mean()),
        "rmse": root_mean_squared_error(actual.ravel(), predicted.ravel()),
        "baseline_rmse": float(np.sqrt(actual.var(axis=0).mean())),
    }


def class_baselines(actual: Any) -> dict[str, float]:
    """Return the scores of always predicting the classes' shares."""
    shares = np.unique(actual, return_counts=True)[1] / len(actual)
    log_loss = -float(shares @ np.log(shares))
    return {
        "baseline_accuracy": shares.max(),
        "baseline_log_loss": log_loss,
        "baseline_roc_auc": 0.5,
    }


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
