"""The columns that ``predict --explain`` adds."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from mercer.inspection.reasons import strongest_reasons


def reason_columns(model: Any, X: Any, predictions: dict[str, Any], count: int) -> dict[str, Any]:
    """Return the columns by name. With several targets, the names end as the predictions' do."""
    endings = [
        name.removeprefix("prediction") for name in predictions if name.startswith("prediction")
    ]
    columns = {}
    if is_classifier(model):
        labels = predictions["prediction"]
        is_binary = len(model.classes_) == 2
        columns["explained_class"] = (
            np.full(len(labels), model.classes_[1]) if is_binary else labels
        )
    for end, reasons in zip(endings, strongest_reasons(model, X, count), strict=True):
        columns[f"base_value{end}"] = reasons.base_values
        parts = {"": reasons.names, "_cell": reasons.cells, "_effect": reasons.values}
        for k in range(reasons.names.shape[1]):
            columns |= {f"reason_{k + 1}{part}{end}": each[:, k] for part, each in parts.items()}
    return columns
