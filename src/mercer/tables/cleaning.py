"""The cleaning policy, for Python and the command line. ``clean=False`` turns all of it off.

1. Totals, and then rows without a target, are left out.
2. Identifiers, and empty and constant columns, are left out.
3. Codes such as -999 are missing values. The schema finds them, since new rows have them too.
4. Outlying cells are missing values, and rows with an outlying target get no weight.
5. A target that is never negative gets no negative prediction. The preprocessor keeps that bound.

Each of the first four steps notes what it changes.
"""

import warnings
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_consistent_length

from mercer.runtime.arrays import Floats, Indices, Rows, dense
from mercer.runtime.cluster import is_distributed
from mercer.runtime.partitions import (
    count_weighted,
    lazily,
    per_block,
    persisted_if_ordered,
    sample_rows,
    take,
)
from mercer.tables.cluster_sample import ClusterRows
from mercer.tables.dataset import Dataset
from mercer.tables.outliers import NO_BOUNDS, furthest, is_outlier, outlier_bounds
from mercer.tables.schema.cells import NO_VALUE, Cells, folded, numbers_among
from mercer.tables.schema.frames import holds_numbers, pandas_frame
from mercer.tables.schema.identifiers import count_distinct, is_identifier
from mercer.tables.schema.messages import listed, places
from mercer.tables.schema.missing_codes import find_missing_codes
from mercer.tables.schema.vector_column import holds_vectors
from mercer.tables.targets import target_frame
from mercer.tables.totals import find_totals
from mercer.tables.wrapped import take_rows

_FIRST_ROWS = 100
"""Few columns are constant in this many rows, and only those need to be read to the end."""


def rows_without_totals(frame: Any, notes: list[str]) -> Floats:
    """Return a mask of the rows of a pandas frame that are not totals, of shape (n_rows,)."""
    is_total = find_totals(frame.loc[:, [not holds_vectors(values) for _, values in frame.items()]])
    if is_total.any():
        where = places(frame.index[is_total])
        notes.append(f"Totals are left out ({where}). To keep them, use clean=False (--no-clean).")
    return ~is_total


def missing_target_note(
    n_rows: int, index: Any = None, clean: bool = True, are_several: bool = False
) -> str:
    """Return the note on rows without a target, or without ``clean`` raise it as an error."""
    where = "" if index is None else f" ({places(index)})"
    rows = f"{n_rows:,} row(s) " + ("lack one or more targets" if are_several else "have no target")
    if not clean:
        raise ValueError(f"{rows}{where}, which --no-clean refuses.")
    advice = " To use the targets that they have, fit each alone." if are_several else ""
    return f"{rows} and are left out{where}.{advice}"


def _is_missing(values: Any, missing: Sequence[str]) -> Floats:
    if holds_numbers(values.dtype):
        return (values.isna() | values.isin(numbers_among(missing))).to_numpy(bool)
    cells = Cells.from_series(values).blanked(tuple(missing))
    words = {""} if values.dtype.name == "category" else NO_VALUE
    return np.array([folded(text) in words for text in cells.texts])[cells.codes]


def _has_target(y: Any, missing: Sequence[str]) -> Floats:
    """Return a mask of the rows that have all their targets, of shape (n_rows,)."""
    return ~np.any([_is_missing(values, missing) for _, values in pd.DataFrame(y).items()], axis=0)


def _has_no_code(targets: Any, missing: Sequence[str], notes: list[str]) -> Floats:
    """Return a mask of the rows in which no target is a code such as -999."""
    columns = targets.select_dtypes("number", exclude=["complex64", "complex128", "timedelta"])
    numbers = columns.to_numpy(float, na_value=np.nan)
    codes = find_missing_codes(columns.columns.tolist(), numbers, missing, notes)
    is_code = np.zeros(len(targets), bool)
    for name, values in zip(columns, numbers.T, strict=True):
        is_code |= np.isin(values, numbers_among(codes.get(name, ())))
    return ~is_code


def select_rows(X: Any, y: Any, missing: Sequence[str], notes: list[str]) -> Floats:
    """Return a mask of the local rows that have a target and are not totals, of shape (n_rows,).

    If no row has a target, all are kept, for the estimator's checks of y to refuse.
    """
    targets = target_frame(y).reset_index(drop=True)
    index, is_data = targets.index, np.ones(len(targets), bool)
    if hasattr(X, "columns"):
        frame = pandas_frame(X)
        index = frame.index
        both = pd.concat([targets, frame.reset_index(drop=True)], axis=1)
        is_data = rows_without_totals(both.set_axis(index), notes)
    is_used = is_data & _has_target(targets, missing)
    if not is_used.any():
        return is_data
    is_used[is_data] &= _has_no_code(targets[is_data], missing, notes)
    if len(lacking := index[is_data & ~is_used]):
        notes.insert(0, missing_target_note(len(lacking), lacking, True, targets.shape[1] > 1))
    return is_used


def labelled_rows(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """Return the local rows to score or calibrate on, and warn of those whose y is missing."""
    if is_distributed(X) or is_distributed(y) or (values := np.asarray(y)).ndim not in (1, 2):
        return X, y, sample_weight
    is_lacking = pd.DataFrame(values).isna().to_numpy().any(axis=1)
    if is_lacking.all() or not is_lacking.any():
        return X, y, sample_weight
    check_consistent_length(X, values, sample_weight)
    warnings.warn(missing_target_note(int(is_lacking.sum())), stacklevel=3)
    rows = np.flatnonzero(~is_lacking)
    weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
    return take_rows(X, rows), targets_at(values, rows), weights


def targets_at(y: Any, rows: Indices) -> Any:
    """Return some rows of an array. A missing value may have made objects of its numbers."""
    y = y[rows]
    return pd.DataFrame(y).infer_objects().to_numpy().reshape(y.shape) if y.dtype == object else y


def _filled(missing: Sequence[str], placeholder: Any, y: Any) -> Any:
    y = y.copy()
    y[~_has_target(y, missing)] = placeholder
    return y


def select_cluster_rows(rows: ClusterRows, missing: Sequence[str], notes: list[str]) -> ClusterRows:
    """Return Dask's rows with no weight on those without a target, which get another row's."""
    is_used = lazily(partial(_has_target, missing=missing), rows.y, np.empty(0, bool))
    n_lacking = len(rows.y) - count_weighted(is_used)
    if n_lacking in (0, len(rows.y)):
        return rows
    notes.append(missing_target_note(n_lacking, are_several=rows.y.ndim > 1))
    weights = rows.weights * is_used
    example = take(rows.y, sample_rows(weights, 1, np.random.RandomState(0)))
    y = lazily(partial(_filled, missing, example[0]), rows.y, example)
    return replace(rows, y=persisted_if_ordered(y), weights=persisted_if_ordered(weights))


def _why_useless(name: Hashable, values: Any, is_unnamed_first: bool) -> str:
    if is_identifier(str(name), values, is_unnamed_first):
        return "an identifier"
    for cells in (values.iloc[:_FIRST_ROWS], values):
        if count_distinct(cells) > 1:
            return ""
    if values.isna().all():
        return "empty"
    return "" if values.hasnans else "the same in every row"


def useless_columns(
    frame: Any, keep: Collection[Hashable], notes: list[str], unnamed_first: Hashable = None
) -> dict[Hashable, str]:
    """Return why each identifier, empty or constant column of a pandas frame is left out.

    Categorical columns and those in ``keep`` stay. ``unnamed_first`` is the name that a file's
    reader gave to a first column with an empty header.
    """
    reasons = {
        name: why
        for name, values in frame.items()
        if name not in keep and values.dtype.name != "category"
        if (why := _why_useless(name, values, name == unnamed_first))
    }
    for why in dict.fromkeys(reasons.values()):
        names = [name for name in reasons if reasons[name] == why]
        subject = f"Column {names[0]!r} is" if len(names) == 1 else f"Columns {listed(names)} are"
        notes.append(f"{subject} left out: {why}. To overrule it, use clean=False (--keep COLUMN).")
    return reasons


def _outliers_as_missing(bounds: Floats, X: Rows) -> Rows:
    if not sparse.issparse(X):
        return np.where(is_outlier(bounds, X), np.nan, X)
    X = X.copy()
    X.data[is_outlier(bounds[:, X.indices], X.data)] = np.nan
    return X


def without_outlying_cells(dataset: Dataset) -> Dataset:
    """Return the dataset with NaN for each outlier among its features."""
    if dataset.schema is None or not dataset.spans:
        return dataset
    has_weight = dataset.weights > 0
    # A column's value comes first, before any phases or missing indicators.
    firsts = [span.start for span in dataset.spans.values()]
    numbers = dense(dataset.encoded[:, firsts])
    limits = outlier_bounds(numbers[has_weight])
    limits[:, [dataset.schema.features[first].role == "code" for first in firsts]] = NO_BOUNDS
    if dataset.config.exposure is not None:
        exposure = dataset.schema.number_feature(dataset.config.exposure, "exposure")
        limits[:, [first == exposure for first in firsts]] = NO_BOUNDS
    if np.isinf(limits).all():
        return dataset
    notes = [
        f"Column {name!r} is far beyond its other values in {dataset.places(outliers)}, "
        "so it counts as missing there."
        for name, outliers in zip(
            dataset.spans, is_outlier(limits, numbers).T & has_weight, strict=True
        )
        if outliers.any()
    ]
    bounds = NO_BOUNDS.repeat(dataset.schema.width, axis=1)
    bounds[:, firsts] = limits
    all_rows = dataset.all_rows
    if all_rows is not None:
        X = lazily(partial(_outliers_as_missing, bounds), all_rows.X, dataset.encoded[:0])
        all_rows = replace(all_rows, X=X)
    encoded = _outliers_as_missing(bounds, dataset.encoded)
    return replace(dataset, encoded=encoded, all_rows=all_rows, notes=dataset.notes + notes)


def _is_inlier(bounds: Floats, y: Any) -> Floats:
    return np.count_nonzero(is_outlier(bounds, y.reshape(len(y), -1).astype(float)), axis=1) == 0


def _furthest_targets(centres: Floats, y: Any, weights: Floats) -> Floats:
    return furthest(centres, y.reshape(len(y), -1)[weights > 0].astype(float))


def _with_all_extremes(targets: Floats, rows: ClusterRows) -> Floats:
    """Return a sample's targets, with the most extreme of all rows in place of their own."""
    centres = np.median(targets, axis=0)
    parts = per_block(partial(_furthest_targets, centres), rows.y, rows.weights)
    extremes = furthest(centres, np.vstack(parts))
    is_among_them = np.abs(targets - centres) > np.abs(extremes[-1] - centres)
    return np.vstack([np.where(is_among_them, np.nan, targets), extremes])


def without_outlying_targets(dataset: Dataset) -> Dataset:
    """Return a regression's dataset with no weight on the rows whose target is an outlier."""
    has_weight, all_rows = dataset.weights > 0, dataset.all_rows
    targets = dataset.targets[has_weight]
    if all_rows is not None and all_rows.is_partial:
        targets = _with_all_extremes(targets, all_rows)
    bounds = outlier_bounds(targets)
    if np.isinf(bounds).all():
        return dataset
    outliers = ~_is_inlier(bounds, dataset.y) & has_weight
    if all_rows is not None:
        is_inlier = lazily(partial(_is_inlier, bounds), all_rows.y, np.empty(0, bool))
        all_rows = replace(all_rows, weights=all_rows.weights * is_inlier)
    if all_rows is not None and all_rows.is_partial:
        where = f"{np.count_nonzero(~_is_inlier(bounds, targets))} row(s)"
    else:
        where = dataset.places(outliers)
    note = (
        f"The target is far beyond its other values in {where}, "
        "which the fit and the score leave out. To overrule it, use clean=False (--no-clean)."
    )
    weights = np.where(outliers, 0.0, dataset.weights)
    return replace(dataset, weights=weights, all_rows=all_rows, notes=[*dataset.notes, note])
