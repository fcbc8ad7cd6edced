"""A few of the data's rows, each with the reasons for its prediction."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from mercer.inspection.reasons import strongest_reasons
from mercer.inspection.sections import Section, number
from mercer.reports.facts import ReportFacts
from mercer.reports.findings import percent
from mercer.runtime.arrays import Floats
from mercer.tables.wrapped import take_rows

_RANKED_ROWS = 500
_N_REASONS = 5
_LONGEST_CELL = 60
_QUANTILES = {"A high": 0.98, "A middling": 0.5, "A low": 0.02}


def _ranked(facts: ReportFacts, X: Any) -> tuple[Floats, list[str]]:
    """Return a number to rank each row by, and the words for what it is."""
    model, predictions = facts.model, facts.model.predict(X)
    if is_regressor(model):
        first = predictions.reshape(len(predictions), -1)[:, 0]
        return first, [f"prediction of {facts.target_names[0]}: {number(each)}" for each in first]
    code, codes = facts.positive_code, model.classes_.searchsorted(predictions)
    if code is not None:
        codes[:] = code
    names = [facts.class_name(label) for label in model.classes_[codes]]
    if hasattr(model, "predict_proba"):
        shares = model.predict_proba(X)[range(len(codes)), codes]
        return shares, [
            f"probability of {n}: {percent(p)}" for n, p in zip(names, shares, strict=True)
        ]
    scores = model.decision_function(X)
    scores = scores[range(len(codes)), codes] if code is None else scores * (2 * code - 1)
    return scores, [f"score for {name}" for name in names]


def explained_rows(facts: ReportFacts) -> Iterator[Section]:
    """Yield a table for each of three rows, which leads from the base value to its prediction."""
    X = take_rows(facts.sample, np.arange(min(_RANKED_ROWS, facts.sample.shape[0])))
    heights, words = _ranked(facts, X)
    rows = heights.argsort()[(np.array([*_QUANTILES.values()]) * len(heights)).astype(int)]
    reasons = strongest_reasons(facts.model, take_rows(X, rows), X.shape[1])[0]
    sign = -1 if not is_regressor(facts.model) and facts.positive_code == 0 else 1
    for level, row, base, names, cells, values in zip(_QUANTILES, rows, *reasons, strict=True):
        base, values = sign * base, sign * values[names != ""]
        table = [["an average row", "", number(base)]]
        for name, cell, value in zip(names, cells, values[:_N_REASONS], strict=False):
            shown = cell if len(cell) <= _LONGEST_CELL else f"{cell[:_LONGEST_CELL]}..."
            table.append([name, shown or "(missing)", _signed(value)])
        if len(others := values[_N_REASONS:]):
            table.append([f"{len(others):,} more", "", _signed(others.sum())])
        yield f"{level} {words[row]}", [*table, ["this row", "", number(base + values.sum())]]


def _signed(value: float) -> str:
    return "+" * bool(value > 0) + number(value)
