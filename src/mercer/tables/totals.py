"""Finds the rows that sum up other rows.

Neither label nor sum is proof alone: "Total" is also a firm, and small numbers add up by chance.
"""

import re
from functools import partial
from typing import Any

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.tables.schema.cells import Cells, folded
from mercer.tables.schema.quantities import number_in, unit_in

_LABEL = (
    r"(?i)\b(?:(?:sub)?tota(?:l|ls|le|ux)|sum|all|overall|average|avg|mean)\b|summe|gesamt|ergebnis"
)
_LAST_LABEL = re.compile(r"(?:grand )?totals?(?:$|:| \()")
_LABEL_COLUMNS = 5
_NUMBER_COLUMNS = 50
_LAST_ROWS = 4
_MAX_NESTED = 50
_MIN_SIGNIFICANT = 20
"""A smaller whole number is no proof of a sum without a label."""


def _numbers(frame: Any) -> Floats:
    """Return a matrix of the columns that hold numbers, perhaps with a unit or a label."""
    columns = [np.full(len(frame), np.nan)]
    for _, values in frame.iloc[:, :_NUMBER_COLUMNS].items():
        if values.dtype.kind in "iuf":
            columns.append(values.to_numpy(float, na_value=np.nan))
        elif values.dtype.kind == "O" and (unit := unit_in(str(values.iloc[0]))) is not None:
            columns.append(Cells.from_series(values).map(partial(number_in, unit=unit)))
    numbers = np.column_stack(columns)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _agrees(row: Floats, sums: Floats, counts: Floats, is_labelled: bool) -> bool:
    """Say whether half of a row's numbers are the sums, or means, of one of these runs of rows."""
    is_sum = np.isclose(row, sums, 1e-4, 0) & (counts > 1) & (row != 0)
    is_mean = np.isclose(row, sums / counts.clip(1), 2e-3, 0) & (counts > 4) & (row % 1 != 0)
    is_significant = (np.abs(row) >= _MIN_SIGNIFICANT) | (row % 1 != 0)
    n_agreeing = (is_sum | is_mean if is_labelled else is_sum & is_significant).sum(axis=1).max()
    return bool(n_agreeing and 2 * n_agreeing >= np.count_nonzero(~np.isnan(row)))


def _summaries(numbers: Floats, is_marked: Floats, is_labelled: bool) -> Floats:
    """Return a mask of the marked rows that sum up adjacent unmarked ones, if nearly all do."""
    marks = is_marked.nonzero()[0]
    data = np.where(is_marked[:, None], np.nan, numbers)
    edges = np.concatenate([[0], marks, [len(data) - 1]])
    sums = np.nancumsum(data, axis=0)[edges]
    counts = np.cumsum(~np.isnan(data), axis=0)[edges]
    sums[0] = counts[0] = 0
    agreeing = np.zeros(len(data), bool)
    n_failures = 0
    for k, mark in enumerate(marks, 1):
        others = np.r_[0, max(0, k - _MAX_NESTED) : k, k + 1, len(edges) - 1]
        sides = np.where(others < k, 1, -1)[:, None]
        runs = sides * (sums[k] - sums[others]), sides * (counts[k] - counts[others])
        agreeing[mark] = _agrees(numbers[mark], *runs, is_labelled=is_labelled)
        if not agreeing[mark] and not np.isnan(numbers[mark]).all():
            n_failures += 1
        if n_failures > len(marks) / 5:
            return np.zeros(len(data), bool)
    return agreeing


def find_totals(frame: Any) -> Floats:
    """Return a mask of the rows that are totals, by their numbers and a label or an empty cell."""
    is_total = np.zeros(len(frame), bool)
    if len(frame) < 6:
        return is_total
    numbers = _numbers(frame)
    columns = [values for _, values in frame.items() if values.dtype.kind == "O"]
    for values in columns[:_LABEL_COLUMNS]:
        text = values.astype("string[pyarrow]").fillna("").str.strip()
        is_labelled = (text.str.contains(_LABEL) & (text.str.len() < 60)).to_numpy(bool)
        is_blank = (text == "").to_numpy(bool)
        tries = (is_labelled, True), (is_blank, False), (is_labelled | is_blank, False)
        for is_marked, have_labels in tries:
            if 0 < 2 * is_marked.sum() < len(frame):
                is_total |= _summaries(numbers, is_marked | is_total, have_labels)
        if _LAST_LABEL.match(folded(text.iloc[-1])) and (text == text.iloc[-1]).sum() == 1:
            is_total[-1] = True
    # At the end, sums that dwarf every row above need no label.
    for position in range(max(5, len(frame) - _LAST_ROWS), len(frame)):
        above = np.nan_to_num(numbers[:position][~is_total[:position]])
        is_large = np.abs(numbers[position]) > 2 * np.abs(above).max(axis=0, initial=0)
        sums = np.where(is_large, above.sum(axis=0), np.nan)[None]
        is_total[position] |= _agrees(numbers[position], sums, np.full(1, 2), is_labelled=False)
    return is_total
