"""Finds the rows that sum up other rows.

A label or an empty cell only marks a row for the test: "Total" is also a firm, and "Average" a
grade. The proof is that its numbers are sums or means to their last digit, beyond chance.
"""

from functools import partial
from typing import Any

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.tables.schema.cells import Cells
from mercer.tables.schema.quantities import number_in, unit_in

_SUM = r"(?i)\b(?:(?:sub)?tota(?:l|ls|le|ux)|sum|all|overall)\b|summe|gesamt|ergebnis"
_MEAN = r"(?i)\b(?:average|avg|mean)\b"
_LABEL_COLUMNS = 5
_NUMBER_COLUMNS = 50
_LAST_ROWS = 4
_MAX_NESTED = 50
_MAX_CHANCE = {True: 0.05, False: 0.001}
"""That ordinary rows agree as closely, with a label and without."""


def _holds_words(values: Any) -> bool:
    """Say whether a column is of text, and not of arrays or bytes."""
    cells = values.dropna().iloc[:100] if values.dtype == object else ()
    return values.dtype.kind == "O" and all(np.isscalar(c) and type(c) is not bytes for c in cells)


def _numbers(frame: Any) -> Floats:
    """Return a matrix of the columns that hold numbers, perhaps with a unit or a label."""
    columns = [np.full(len(frame), np.nan)]
    for _, values in frame.iloc[:, :_NUMBER_COLUMNS].items():
        if values.dtype.kind in "iuf":
            columns.append(values.to_numpy(float, na_value=np.nan))
        elif _holds_words(values) and (unit := unit_in(str(values.iloc[0]))) is not None:
            columns.append(Cells.from_series(values).map(partial(number_in, unit=unit)))
    numbers = np.column_stack(columns)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _chance(row: Floats, sums: Floats, counts: Floats, data: Floats, is_labelled: bool) -> float:
    """Return the chance of a row's agreement with the best of these runs, or 1 if none agrees.

    Half of its numbers must be a run's sums, or means, but for rounding. ``data`` has the mean,
    standard deviation and largest size of each column's ordinary numbers.
    """
    centre, spread, largest = data
    steps = 10.0 ** -np.arange(10)[:, None]
    is_round = np.isclose(np.round(row / steps) * steps, row, 1e-12, 0)
    unit = np.maximum(np.where(is_round, steps, 0).max(axis=0), 1e-7 * np.abs(row))
    scale = np.maximum(spread, np.abs(row - centre)) + 1e-300
    of_sum, of_mean = np.abs(row - sums), np.abs(row - sums / counts.clip(1))
    rounding = np.minimum(unit * np.sqrt(counts), 0.01 * np.abs(row))
    is_sum = (of_sum < rounding) & (counts > 1)
    is_mean = (of_mean < 0.51 * unit) & (counts > 2) & (20 * unit < spread) & is_labelled
    chances = np.minimum(1, (2 * np.where(is_sum, of_sum, of_mean) + unit) / scale)
    chances[:, np.abs(row) > 2 * largest] /= 100
    agrees = is_sum | is_mean
    is_enough = 2 * agrees.sum(axis=1) >= np.count_nonzero(np.nan_to_num(row))
    return float(np.where(agrees, chances, 1).prod(axis=1)[is_enough].min(initial=1))


def _proved(numbers: Floats, is_marked: Floats, is_total: Floats, is_labelled: bool) -> Floats:
    """Return a mask of the marked rows that sum up adjacent unmarked ones, if nearly all do."""
    marks = (is_marked | is_total).nonzero()[0]
    data = np.ma.masked_invalid(np.where((is_marked | is_total)[:, None], np.nan, numbers))
    summary = np.ma.array([data.mean(axis=0), data.std(axis=0), abs(data).max(axis=0)]).filled(0)
    edges = np.concatenate([[0], marks, [len(data) - 1]])
    sums, counts = (np.cumsum(each, axis=0)[edges] for each in (data.filled(0), ~data.mask))
    sums[0] = counts[0] = 0
    chances = np.ones(len(data))
    n_failures = 0
    for k, mark in enumerate(marks, 1):
        if is_total[mark] or np.isnan(numbers[mark]).all():
            continue
        others = np.r_[0, max(0, k - _MAX_NESTED) : k, k + 1, len(edges) - 1]
        sides = np.where(others < k, 1, -1)[:, None]
        runs = sides * (sums[k] - sums[others]), sides * (counts[k] - counts[others])
        chances[mark] = _chance(numbers[mark], *runs, summary, is_labelled)
        n_failures += chances[mark] == 1
        if n_failures > min(len(marks), k + 50) / 5:
            return np.zeros(len(data), bool)
    return (chances < 1) & (chances.prod() < _MAX_CHANCE[is_labelled])


@np.errstate(all="ignore")
def find_totals(frame: Any) -> Floats:
    """Return a mask of the rows that are totals: marked as such, or last, and proved so."""
    is_total = np.zeros(len(frame), bool)
    if len(frame) < 6:
        return is_total
    numbers = _numbers(frame)
    columns = [values for _, values in frame.items() if _holds_words(values)]
    has_label = np.zeros(len(frame), bool)
    for values in columns[:_LABEL_COLUMNS]:
        text = values.astype("string[pyarrow]").fillna("").str.strip()
        text = text.mask(text.str.len() > 60, "text")
        is_sum, is_mean = (text.str.contains(label).to_numpy(bool) for label in (_SUM, _MEAN))
        is_blank = (text == "").to_numpy(bool)
        has_label |= is_sum | is_mean
        # Means are also left unmarked, since a grade named Average must not hide the totals.
        tries = is_sum | is_mean, is_sum, is_blank, is_sum | is_blank
        for is_marked, is_labelled in zip(tries, (True, True, False, False), strict=True):
            if 0 < 2 * (is_marked & ~is_total).sum() < len(frame):
                is_total |= _proved(numbers, is_marked, is_total, is_labelled)
    for last in range(max(5, len(frame) - _LAST_ROWS), len(frame)):
        rows, found = numbers[: last + 1], is_total[: last + 1]
        is_large = np.abs(rows[-1]) > 2 * np.fmax.reduce(np.abs(rows[:-1][~found[:-1]]))
        if has_label[last] or is_large.any():
            found |= _proved(rows, np.arange(last + 1) == last, found, has_label[last])
    return is_total
