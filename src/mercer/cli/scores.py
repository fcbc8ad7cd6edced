"""Scores predictions against true targets, and lays out the scores of each class."""

from collections import Counter
from typing import Any

import numpy as np

from mercer.cli.printing import Section, number
from mercer.inspection.class_scores import ClassScores
from mercer.runtime.arrays import Floats

_MAX_CLASSES = 30


def errors(actual: Floats, predicted: Floats) -> dict[str, float]:
    """Return the errors of predictions, and of the best constant."""
    return {
        "mae": float(np.abs(actual - predicted).mean()),
        "baseline_mae": float(np.abs(actual - np.median(actual, axis=0)).mean()),
        "rmse": float(np.sqrt(np.mean((actual - predicted) ** 2))),
        "baseline_rmse": float(np.sqrt(actual.var(axis=0).mean())),
    }


def accuracies(actual: Any, predicted: Any) -> dict[str, float]:
    """Return the shares of right answers."""
    counts = Counter(actual.tolist())
    hits = Counter(actual[actual == predicted].tolist())
    return {
        "accuracy": hits.total() / len(actual),
        "baseline_accuracy": max(counts.values()) / len(actual),
        "balanced_accuracy": float(np.mean([hits[label] / counts[label] for label in counts])),
    }


def class_section(scores: dict[Any, ClassScores]) -> Section:
    """Of many classes, list those with most rows."""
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


def sections(result: dict[str, Any]) -> list[Section]:
    """Lay out what ``evaluate`` has found."""
    totals = {name: value for name, value in result.items() if name != "class_scores"}
    parts = [
        ("Scores", [[name.replace("_", " "), number(value)] for name, value in totals.items()])
    ]
    return [*parts, class_section(result["class_scores"])] if "class_scores" in result else parts
