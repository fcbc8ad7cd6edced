"""Reads a target as any column is read, for Python and files alike, and predicts in its kind."""

import re
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mercer.runtime.arrays import Floats
from mercer.runtime.cluster import is_distributed
from mercer.runtime.partitions import lazily, mapped
from mercer.tables.schema.ambiguities import Ambiguity, ColumnError, fixed_columns
from mercer.tables.schema.category_column import CategoryColumn, find_levels
from mercer.tables.schema.cells import NO_VALUE, Cells, folded
from mercer.tables.schema.columns import Column
from mercer.tables.schema.dates import FIRST_COMPACT, compact_format
from mercer.tables.schema.frames import holds_numbers, is_frame, pandas_frame
from mercer.tables.schema.inference import infer_columns
from mercer.tables.schema.messages import FeatureNote, listed
from mercer.tables.schema.number_columns import DurationColumn, NumberColumn, TimeColumn
from mercer.tables.schema.scalar_column import ScalarColumn

_TWO_PARTS = re.compile(r"\d+:\d\d")
_TIME_TYPES = {"duration": ("m8[us]", 1e6), "date": ("M8[us]", 86400e6)}
"""NumPy's type for each kind of column, and how many of its ticks make one of the column's."""


def _labels(values: Any, missing: tuple[str, ...], notes: list[str]) -> Column:
    counts = Cells.from_series(values).blanked(missing).counts()
    labels, is_folded = find_levels(values.name, counts, values.dtype.name == "category", notes)
    return CategoryColumn(values.name, tuple(sorted(labels)), is_folded, missing=missing)


def _in_other_units(numbers: Floats, rests: Cells, has_unit: bool) -> Floats:
    """Return a mask of the numbers whose rest may be a unit, and is not a flag such as p or <."""
    is_known = ~np.isnan(numbers)
    is_flagged = is_known & rests.map(lambda rest: not set(rest) <= set("<>≤≥=+~* "))
    if has_unit or is_flagged.mean() > 0.5:
        return is_flagged
    sizes = np.abs(numbers[is_known & ~is_flagged & (numbers != 0)])
    is_unit = rests.map(lambda rest: "%" in rest)
    spellings = np.array(rests.texts, object)[rests.codes]
    for rest, own in pd.Series(np.abs(numbers))[is_flagged].groupby(spellings[is_flagged]):
        # A flag leaves numbers on the scale of the others.
        if len(sizes) and (size := own.median()) and not sizes.min() <= size <= sizes.max():
            is_unit |= (spellings == rest) & (not 0.1 < size / np.median(sizes) < 10)
    return is_flagged & is_unit


def _quantity(column: Column, values: Any, notes: list[str]) -> Column:
    """Return a column as a regression's target, which has no use for categories or cycles."""
    if not isinstance(column, ScalarColumn):  # Padded digits are numbers, and reading tells.
        return NumberColumn(column.name, missing=column.missing)
    if isinstance(column, TimeColumn):
        column = DurationColumn(column.name, missing=column.missing, rest=column.rest)
    if isinstance(column, DurationColumn) and values.dtype.kind == "O":
        clocks = filter(_TWO_PARTS.fullmatch, Cells.from_series(values).texts)
        if cell := next(clocks, None):
            parts = "minutes and seconds" if column.unit == "m" else "hours and minutes"
            advice = "If it is not, write hours, minutes and seconds."
            notes.append(f"In the target {column.name!r}, {cell} is read as {parts}. {advice}")
    numbers, rests = column.numbers_and_rests(values)
    if rests is None:
        return column
    has_unit = isinstance(column, NumberColumn) and bool(column.unit)
    if (is_odd := _in_other_units(numbers, rests, has_unit)).any():
        cell, place = Cells.from_series(values).first(is_odd)
        problem = f"The target {column.name!r} may have several units: {place} has {cell!r}."
        raise ColumnError(Ambiguity(column.name, problem, "cell", cell))
    notes.append(
        f"The target {column.name!r} has {listed(rests.counts(), 3)} among its {column.kind}s. "
        f"Only the {column.kind} is used, and a row without one has no target."
    )
    return column


def infer_targets(
    frame: Any,
    has_classes: bool,
    missing: tuple[str, ...],
    day_first: bool | None,
    finds_codes: bool,
    notes: list[str],
) -> tuple[Column, ...]:
    """Return how each column of a pandas frame is read: as labels, or as a regression's target."""
    if has_classes:
        return tuple(_labels(values, missing, notes) for _, values in frame.items())
    remarks: list[str] = []
    with fixed_columns():
        columns = infer_columns(frame, remarks, missing, day_first, finds_codes=finds_codes)
        notes += [note for note in remarks if not isinstance(note, FeatureNote)]
        return tuple(_quantity(each, frame[each.name], notes) for each in columns)


def target_values(targets: tuple[Column, ...], frame: Any) -> Any:
    """Return labels or numbers, of shape (n_rows, n_targets), with None or NaN where missing."""
    first = targets[0]
    if not isinstance(first, CategoryColumn):
        with fixed_columns():
            return np.column_stack([target.read(frame[target.name]) for target in targets])

    def label_of(text: str) -> str | None:
        if (code := first.code_of(text)) >= 0:
            return first.categories[code]
        return None if folded(text) in NO_VALUE else text

    cells = Cells.from_series(frame[first.name]).blanked(first.missing)
    return np.array(list(map(label_of, cells.texts)), object)[cells.codes, None]


def target_frame(y: Any) -> Any:
    """Return a local y, of one or two dimensions, as a pandas frame."""
    if not is_frame(y):
        y = pd.DataFrame(y if isinstance(y, pd.Series | pd.Index) else np.asarray(y))
    frame = pandas_frame(y).infer_objects()
    return frame.set_axis(["y"], axis=1) if list(frame.columns) == [0] else frame


def targets_to_read(
    y: Any, has_classes: bool, missing: tuple[str, ...], day_first: bool | None, notes: list[str]
) -> tuple[Column, ...]:
    """Return how a local y is read, or nothing if an estimator can take it as it is."""
    if sparse.issparse(y) or (cells := np.asarray(y)).ndim not in (1, 2) or not cells.size:
        return ()
    frame = target_frame(y)
    values = frame.iloc[:, 0]
    if has_classes:
        if frame.shape[1] > 1 or pd.api.types.infer_dtype(values) != "string":
            return ()
        remarks: list[str] = []
        targets = infer_targets(frame, True, missing, day_first, False, remarks)
        notes += remarks
        return targets if remarks else ()  # Labels stay as they are, unless spellings merge.
    if cells.dtype.kind == "c" or all(map(holds_numbers, frame.dtypes)):
        is_compact = values.dtype.kind in "iuf" and values.min() >= FIRST_COMPACT
        if not (is_compact and compact_format(values.to_numpy(float, na_value=np.nan))):
            return ()
    return infer_targets(frame, False, missing, day_first, False, notes)


def read_y(targets: tuple[Column, ...], y: Any) -> Any:
    """Return y as an estimator takes it, in the same shape. Numbers are taken as they are."""
    if not targets:
        return y
    if is_distributed(y):
        example = np.empty(
            (0, *[len(targets)] * (y.ndim - 1)), object if targets[0].is_text else float
        )
        return lazily(partial(read_y, targets), y, example)
    frame = target_frame(y)
    if frame.shape[1] != len(targets):
        raise ValueError(
            f"y has {frame.shape[1]} columns, but the model has {len(targets)} targets."
        )
    if all(map(holds_numbers, frame.dtypes)) and not (
        targets[0].kind == "date" and frame.iloc[:, 0].min() >= FIRST_COMPACT
    ):
        return np.asarray(y)
    values = target_values(targets, frame.set_axis([each.name for each in targets], axis=1))
    return values if np.ndim(y) == 2 else values[:, 0]


def in_kind(targets: tuple[Column, ...], numbers: Any) -> Any:
    """Return predictions as timedelta64 or datetime64 if all targets are durations, or dates."""
    kinds = {target.kind for target in targets}
    if len(kinds) != 1 or not kinds <= _TIME_TYPES.keys():
        return numbers
    dtype, ticks = _TIME_TYPES[kinds.pop()]
    return mapped(lambda block: np.round(block * ticks).astype(dtype), numbers, dtype)


def as_numbers(predictions: Any) -> Floats:
    """Return what ``in_kind`` was given: seconds for durations, and days since 1970 for dates."""
    for dtype, ticks in _TIME_TYPES.values():
        if predictions.dtype == dtype:
            return predictions.astype(np.int64) / ticks
    return predictions
