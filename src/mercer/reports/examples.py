"""A few of the data's rows, each with the reasons for its prediction."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from mercer.inspection.reasons import strongest_reasons
from mercer.inspection.sections import Section, number
from mercer.reports.facts import ReportFacts
from mercer.reports.findings import percent
from mercer.runtime.arrays import Array, Floats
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
        shown = pd.Series(first).dt.round("s") if first.dtype.kind in "mM" else first
        return first, [f"prediction of {facts.target_names[0]}: {number(each)}" for each in shown]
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


def _steps(base: float, names: Array, cells: Array, values: Floats) -> list[list[str]]:
    """Return the table's rows. All numbers have as many decimals, so that they visibly add up."""
    largest = np.abs(values).max(initial=0) or abs(base) or 1
    form = f",.{max(0, 2 - math.floor(math.log10(largest)))}f"
    table = [["an average row", "", f"{base:z{form}}"]]
    for name, cell, value in zip(names, cells, values[:_N_REASONS], strict=False):
        shown = cell if len(cell) <= _LONGEST_CELL else f"{cell[:_LONGEST_CELL]}..."
        table.append([name, shown or "(missing)", f"{value:+z{form}}"])
    if len(others := values[_N_REASONS:]):
        table.append([f"{len(others):,} more", "", f"{others.sum():+z{form}}"])
    return [*table, ["this row", "", f"{base + values.sum():z{form}}"]]


def explained_rows(facts: ReportFacts) -> Iterator[Section]:
    """Yield a table for each of three rows, which leads from the base value to its prediction."""
    X = take_rows(facts.sample, np.arange(min(_RANKED_ROWS, facts.sample.shape[0])))
    heights, words = _ranked(facts, X)
    rows = heights.argsort()[(np.array([*_QUANTILES.values()]) * len(heights)).astype(int)]
    reasons = strongest_reasons(facts.model, take_rows(X, rows), X.shape[1])[0]
    sign = -1 if not is_regressor(facts.model) and facts.positive_code == 0 else 1
    for level, row, base, names, cells, values in zip(_QUANTILES, rows, *reasons, strict=True):
        table = _steps(sign * base, names, cells, sign * values[names != ""])
        yield f"{level} {words[row]}", table
