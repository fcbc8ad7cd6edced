"""Checks raw rows, local or Dask's, sets wild values aside, and makes a ``Dataset`` of them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import check_consistent_length, get_tags

from mercer.estimators.common.inputs import check_weights
from mercer.kernel_learning.duplicates import codes_of, find_duplicates
from mercer.runtime.arrays import Floats, Rows, dense
from mercer.runtime.cluster import is_distributed
from mercer.runtime.partitions import lazily
from mercer.tables.cluster_sample import draw_sample
from mercer.tables.dataset import Dataset
from mercer.tables.dependence import Dependence
from mercer.tables.notes import code_notes, identifier_notes, leak_notes, places
from mercer.tables.outliers import NO_FENCES, fences_of, is_beyond
from mercer.tables.preprocessor import ReadingConfig
from mercer.tables.schema.cells import numbers_among
from mercer.tables.time_order import found_times, given_times
from mercer.tables.totals import find_totals
from mercer.tables.wrapped import first_steps, last_step


def checked_targets(model: Any, y: Any, config: ReadingConfig) -> Any:
    """Return y as an array, after the checks that the model itself would make."""
    n_rows = 1 if y is None else len(np.asarray(y))
    try:
        clone(model).check_training_data(np.zeros((n_rows, 1)), y)
    except ValueError as error:
        raise ValueError(f"y cannot be used: {error}") from None
    if not is_regressor(model):
        return np.asarray(y).reshape(n_rows)
    y = np.asarray(y, float)
    if np.isin(y, numbers_among(config.missing_values)).any():
        raise ValueError("y has some of missing_values. Leave out the rows without a target.")
    return y


def _column_or_values(X: Any, values: Any, parameter: str) -> Any:
    if not isinstance(values, str):
        return values
    if values not in getattr(X, "columns", ()):
        raise ValueError(f"{parameter}={values!r} must name a column of X, or give each row's.")
    return X[values]


def _blanked(fences: Floats, X: Rows) -> Rows:
    if not sparse.issparse(X):
        return np.where(is_beyond(fences, X), np.nan, X)
    X = X.copy()
    X.data[is_beyond(fences[:, X.indices], X.data)] = np.nan
    return X


def _is_tame(fences: Floats, y: Any) -> Floats:
    return np.count_nonzero(is_beyond(fences, y.reshape(len(y), -1).astype(float)), axis=1) == 0


def _without_totals(dataset: Dataset) -> Dataset:
    is_literal = "" in dataset.config.missing_values
    if is_literal or dataset.all_rows is not None or not isinstance(dataset.X, pd.DataFrame):
        return dataset
    targets = pd.DataFrame(dataset.targets)
    is_total = find_totals(pd.concat([targets, dataset.X.reset_index(drop=True)], axis=1))
    if not is_total.any():
        return dataset
    where = _places(dataset, is_total)
    note = f"Totals are left out ({where}). To keep them, use missing_values=['']."
    return replace(
        dataset, weights=np.where(is_total, 0.0, dataset.weights), notes=[*dataset.notes, note]
    )


def _without_wild_cells(dataset: Dataset) -> Dataset:
    if dataset.schema is None or not dataset.spans:
        return dataset
    has_weight = dataset.weights > 0
    # A column's measurement comes first, before any phases or marks.
    firsts = [span.start for span in dataset.spans.values()]
    numbers = dense(dataset.encoded[:, firsts])
    limits = fences_of(numbers[has_weight])
    limits[:, [dataset.schema.features[first].role == "code" for first in firsts]] = NO_FENCES
    if np.isinf(limits).all():
        return dataset
    notes = [
        f"Column {name!r} is far beyond its other values in {_places(dataset, is_wild)}, "
        "so it counts as missing there."
        for name, is_wild in zip(
            dataset.spans, is_beyond(limits, numbers).T & has_weight, strict=True
        )
        if is_wild.any()
    ]
    fences = NO_FENCES.repeat(dataset.schema.width, axis=1)
    fences[:, firsts] = limits
    all_rows = dataset.all_rows
    if all_rows is not None:
        blanked = lazily(partial(_blanked, fences), all_rows.X, dataset.encoded[:0])
        all_rows = replace(all_rows, X=blanked)
    encoded = _blanked(fences, dataset.encoded)
    return replace(dataset, encoded=encoded, all_rows=all_rows, notes=dataset.notes + notes)


def _without_wild_targets(dataset: Dataset) -> Dataset:
    has_weight = dataset.weights > 0
    fences = fences_of(dataset.targets[has_weight])
    if np.isinf(fences).all():
        return dataset
    is_wild = ~_is_tame(fences, dataset.y) & has_weight
    note = (
        f"The target is far beyond its other values in {_places(dataset, is_wild)}, "
        "which the fit and the score leave out."
    )
    all_rows = dataset.all_rows
    if all_rows is not None:
        is_tame = lazily(partial(_is_tame, fences), all_rows.y, np.empty(0, bool))
        all_rows = replace(all_rows, weights=all_rows.weights * is_tame)
    weights = np.where(is_wild, 0.0, dataset.weights)
    return replace(dataset, weights=weights, all_rows=all_rows, notes=[*dataset.notes, note])


def _places(dataset: Dataset, is_chosen: Floats) -> str:
    rows = np.flatnonzero(is_chosen)
    return (
        places(dataset.X, rows)
        if dataset.all_rows is None
        else places(None, dataset.positions(rows))
    )


def _as_numbers(dataset: Dataset) -> Rows:
    """Return numbers that are equal where the rows are, even for a Pipeline's raw rows."""
    if dataset.schema is not None or sparse.issparse(dataset.X):
        return dataset.encoded
    cells = np.asarray(dataset.X, object).reshape(len(dataset.y), -1)
    return np.column_stack([codes_of(column.astype(str)) for column in cells.T]).astype(float)


def _dates_and_numbers(dataset: Dataset) -> tuple[dict[Any, Floats], dict[Any, Floats]]:
    """Return the columns that could tell the time. A pandas frame's index is one."""
    blocks = dataset.blocks
    kinds = (
        {column.name: column.kind for column in dataset.schema.columns} if dataset.schema else {}
    )
    dates = {name: block[:, 0] for name, block in blocks.items() if kinds.get(name) == "date"}
    numbers = {name: block[:, 0] for name, block in blocks.items() if kinds.get(name) == "number"}
    if isinstance(dataset.X, pd.DataFrame):
        stamps = dict(dataset.X.select_dtypes(["datetime", "datetimetz"]).items())
        if isinstance(dataset.X.index, pd.DatetimeIndex | pd.PeriodIndex):
            stamps = {dataset.X.index.name or "the index": dataset.X.index} | stamps
        ranks = {name: pd.Series(each).rank().to_numpy(float) for name, each in stamps.items()}
        dates = ranks | dates
    return dates, numbers


def _with_dependence(dataset: Dataset, time: Any, may_find_time: bool) -> Dataset:
    numbers, targets, groups = _as_numbers(dataset), dataset.targets, dataset.groups
    times, notes = None, []
    if time is not None:
        times = given_times(time, dataset.config)
    elif may_find_time and groups is None:
        name, times = found_times(*_dates_and_numbers(dataset), numbers, targets[:, 0])
        if times is not None:
            notes.append(
                f"The rows are in time order, by {name!r}, so they are validated on later "
                "periods. If new rows will not be later ones, use shuffle=True (--shuffle)."
            )
    dependence = Dependence(
        find_duplicates(numbers, targets), times, None if groups is None else codes_of(groups)
    )
    schema = dataset.schema
    if times is not None and schema is not None:
        schema = schema.with_turnover(dataset.X, is_later=times > np.median(times))
    return replace(dataset, schema=schema, dependence=dependence, notes=dataset.notes + notes)


def read_dataset(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    time: Any,
    config: ReadingConfig,
    random: np.random.RandomState,
    may_find_time: bool,
    sample_factor: int,
) -> Dataset:
    """Check and read what the user gave to ``fit``, for a model like ``estimator``."""
    final = last_step(estimator)
    if hasattr(X, "collect"):
        raise ValueError("X is a lazy frame. Call its collect() first.")
    groups, time = _column_or_values(X, groups, "groups"), _column_or_values(X, time, "time")
    all_rows = None
    if is_distributed(X):
        all_rows = draw_sample(X, y, sample_weight, is_classifier(final), random, sample_factor)
        X, y, sample_weight = all_rows.sample()
        groups, time = all_rows.sample_of(groups, "groups"), all_rows.sample_of(time, "time")
    if sparse.issparse(X):
        X = X.tocsr()
    elif not hasattr(X, "shape") and not isinstance(X, list):
        X = np.asarray(X)
    y = checked_targets(final, y, config)
    check_consistent_length(X, y, groups, time)
    weights = check_weights(sample_weight, len(y))
    schema, encoded = None, X
    if first_steps(estimator) is None:
        schema = config.schema_of(X)
        if all_rows is not None:
            schema = replace(schema, is_sparse=False)  # Dask's blocks are dense.
            encode, example = partial(schema.encode, checks=False), np.empty((0, schema.width))
            all_rows = replace(all_rows, X=lazily(encode, all_rows.X, example))
        encoded = schema.encode(X, checks=False)
    dataset = Dataset(
        X=X,
        schema=schema,
        encoded=encoded,
        y=y,
        weights=weights,
        has_classes=is_classifier(final),
        config=config,
        ranks=random.random_sample(len(y)),
        dependence=Dependence(np.arange(len(y))),
        groups=groups,
        all_rows=all_rows,
        notes=[] if schema is None else list(schema.notes),
    )
    is_kernel_matrix = get_tags(final).input_tags.pairwise
    if config.scale and not is_kernel_matrix and not dataset.has_classes:
        dataset = _without_totals(dataset)
    if config.scale and not is_kernel_matrix:
        dataset = _without_wild_cells(dataset)
    if config.scale and not dataset.has_classes:
        dataset = _without_wild_targets(dataset)
    dataset = _with_dependence(dataset, time, may_find_time)
    if is_kernel_matrix:
        return dataset
    notes = [] if schema is None else identifier_notes(X)
    if schema is not None and not schema.columns and not sparse.issparse(X):
        notes += code_notes(dataset.encoded)
    duplicates = dataset.dependence.duplicates
    notes += leak_notes(dataset.blocks, dataset.targets, dataset.has_classes, duplicates)
    return replace(dataset, notes=dataset.notes + notes)
