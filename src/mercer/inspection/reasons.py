"""Each row's strongest reasons: the columns with the largest Shapley values."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from mercer.runtime.arrays import Array, Floats, spans
from mercer.tables.wrapped import take_rows

_BATCH_VALUES = 2**21


class Reasons(NamedTuple):
    """The reasons for one output. All but ``base_values`` have shape (n_rows, n_reasons).

    A column that does not move a row's prediction is no reason: it has empty texts, and NaN.
    """

    base_values: Floats
    names: Array
    cells: Array
    values: Floats


def _text(cell: Any) -> str:
    if np.ndim(cell):
        return f"({np.size(cell):,} numbers)"
    if pd.isna(cell):
        return ""
    if isinstance(cell, pd.Timestamp):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _of_batch(model: Any, X: Any, count: int) -> list[Reasons]:
    found = model.explain(X)
    values = found.values.reshape(*found.data.shape, -1)
    bases = found.base_values.reshape(len(values), -1)
    if is_classifier(model) and len(model.classes_) > 2:
        rows, predicted = np.arange(len(values)), model.classes_.searchsorted(model.predict(X))
        values, bases = values[rows, :, predicted, None], bases[rows, predicted, None]
    reasons = []
    for each, base in zip(np.moveaxis(values, -1, 0), bases.T, strict=True):
        columns = np.argsort(-np.abs(each), kind="stable")[:, :count]
        strongest = np.take_along_axis(each, columns, axis=1)
        cells = np.frompyfunc(_text, 1, 1)(np.take_along_axis(found.data, columns, axis=1))
        names, is_reason = np.array(found.feature_names, object)[columns], strongest != 0
        names, cells = np.where(is_reason, [names, cells], "")
        reasons.append(Reasons(base, names, cells, np.where(is_reason, strongest, np.nan)))
    return reasons


def strongest_reasons(model: Any, X: Any, count: int) -> list[Reasons]:
    """Return up to ``count`` reasons for each target, or for the class.

    That is the second of two classes, and of more the one that is predicted.
    """
    (n_rows, n_columns), n_classes = X.shape, len(getattr(model, "classes_", [0]))
    parts = spans(n_rows, _BATCH_VALUES / (n_columns * n_classes))
    batches = [_of_batch(model, take_rows(X, np.r_[part]), count) for part in parts]
    return [
        Reasons(*map(np.concatenate, zip(*of_output, strict=True)))
        for of_output in zip(*batches, strict=True)
    ]
