"""Checks raw rows, local or Dask's, cleans them, and makes a ``Dataset`` of them."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import check_consistent_length, get_tags

from mercer.estimators.common.inputs import check_weights
from mercer.kernel_learning.duplicates import codes_of, find_duplicates
from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.runtime.cluster import is_distributed
from mercer.runtime.pairing import check_pairing
from mercer.runtime.partitions import lazily
from mercer.runtime.resources import Resources
from mercer.tables import cleaning
from mercer.tables.cluster_levels import with_all_levels
from mercer.tables.cluster_sample import ClusterRows, sample_cluster_rows
from mercer.tables.dataset import Dataset
from mercer.tables.dependence import Dependence
from mercer.tables.notes import code_notes, leak_notes
from mercer.tables.preprocessor import ReadingConfig
from mercer.tables.schema.cells import numbers_among
from mercer.tables.schema.columns import Column
from mercer.tables.schema.frames import as_array, check_index, is_frame, named_rows, pandas_frame
from mercer.tables.schema.schema import Schema
from mercer.tables.targets import read_y, targets_to_read
from mercer.tables.text import TextTargets, has_text, text_codes, with_text_features
from mercer.tables.time_order import given_times, infer_times
from mercer.tables.wrapped import first_steps, kernel_of, last_step, take_rows


def checked_targets(model: Any, y: Any, config: ReadingConfig, name: str = "the model") -> Any:
    """Return y as an array, after the checks that the model would make. Errors use ``name``."""
    n_rows = 1 if y is None else len(np.asarray(y))
    if y is not None and (cells := np.asarray(y)).dtype.kind in "OMm" and pd.isna(cells).any():
        raise ValueError("y cannot be used: it has missing values. Leave out those rows.")
    try:
        clone(model).check_training_data(np.zeros((n_rows, 1)), y)
    except ValueError as error:
        cause = str(error).replace(type(model).__name__, name)
        raise ValueError(f"y cannot be used: {cause}") from None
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


def _subset(values: Any, rows: Indices) -> Any:
    if values is None:
        return None
    return take_rows(pd.Series(values) if isinstance(values, pd.Index) else values, rows)


def _left_out_columns(
    estimator: Any, X: Any, exposure: Any, notes: list[str]
) -> dict[Hashable, str]:
    if not hasattr(X, "columns"):
        return {}
    frame = pandas_frame(X)
    # A kernel picks columns by position, so none before those may move.
    n_kept = max(kernel_of(estimator).picked_columns, default=-1) + 1
    if exposure not in frame.columns and isinstance(exposure, Integral):
        exposure = dict(enumerate(frame.columns)).get(int(exposure))
    return cleaning.useless_columns(frame, [*frame.columns[:n_kept], exposure], notes)


def _as_numbers(dataset: Dataset) -> Rows:
    """Return numbers that are equal where the rows are, even for a Pipeline's raw rows."""
    if dataset.schema is not None and (texts := text_codes(dataset.schema, dataset.X)):
        stack = partial(sparse.hstack, format="csr") if dataset.schema.is_sparse else np.hstack
        return stack([dataset.encoded, np.column_stack(texts).astype(float)])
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
        name, times = infer_times(*_dates_and_numbers(dataset), numbers, targets[:, 0])
        if times is not None:
            notes.append(
                f"The rows are in time order, by {name!r}, so they are validated on later "
                "periods. If new rows will not be later ones, use shuffle=True (--shuffle)."
            )
    dependence = Dependence(
        find_duplicates(numbers, targets), times, None if groups is None else codes_of(groups)
    )
    return replace(dataset, dependence=dependence, notes=dataset.notes + notes)


def _with_warnings(dataset: Dataset) -> Dataset:
    """Add notes on what the cleaning does not mend: codes in an array, and target leakage."""
    notes, schema = [], dataset.schema
    is_array = schema is not None and not schema.columns and not sparse.issparse(dataset.X)
    if is_array and dataset.config.clean:
        notes = code_notes(dataset.encoded)
    duplicates = dataset.dependence.duplicates
    notes += leak_notes(dataset.blocks, dataset.targets, dataset.has_classes, duplicates)
    return replace(dataset, notes=dataset.notes + notes)


def _encoded(raw: Dataset, schema: Schema, cleans: bool) -> Dataset:
    """Return a dataset of raw rows with their encoding, in which outliers are missing."""
    all_rows = raw.all_rows
    if all_rows is not None:
        schema = replace(schema, is_sparse=False)  # Dask's blocks are dense.
        encode, example = partial(schema.encode, checks=False), np.empty((0, schema.width))
        all_rows = replace(all_rows, X=lazily(encode, all_rows.X, example))
    encoded = schema.encode(raw.X, checks=False)
    dataset = replace(raw, schema=schema, encoded=encoded, all_rows=all_rows)
    return cleaning.without_outlying_cells(dataset) if cleans else dataset


def _with_text(
    dataset: Dataset, raw: Dataset, rows: Indices | None, resources: Resources
) -> Dataset:
    """Return the dataset with the features of its text, which learn only from ``rows``."""
    assert dataset.schema is not None
    weights, dependence, notes = dataset.weights, dataset.dependence, list(dataset.notes)
    if rows is not None:
        weights = weights * np.isin(np.arange(len(weights)), rows)
    has_blocks = dependence.has_groups or dependence.times is not None
    folds = dependence.fold_numbers() if has_blocks else None
    targets = TextTargets(dataset.y, dataset.has_classes, weights, folds)
    schema = with_text_features(dataset.schema, dataset.X, targets, resources, notes)
    again = _encoded(raw, schema, dataset.config.clean)
    all_rows = dataset.all_rows and again.all_rows and replace(dataset.all_rows, X=again.all_rows.X)
    return replace(
        dataset, schema=again.schema, encoded=again.encoded, all_rows=all_rows, notes=notes
    )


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
    is_selected: bool,
    rows: Indices | None,
    n_jobs: int | None,
    model_name: str,
) -> Dataset:
    """Check, clean and encode what the user gave to ``fit``, for a model like ``estimator``.

    ``is_selected`` says that the cleaning has already chosen the rows and columns. With ``rows``,
    the whole table is read, but only those rows of the dataset are returned.
    """
    final = last_step(estimator)
    if hasattr(type(X), "collect"):
        raise ValueError("X is a lazy frame. Call its collect() first.")
    if isinstance(X, dict) and not sparse.issparse(X):
        raise ValueError("A dict is one row. To fit to its columns, give pandas.DataFrame(X).")
    check_index(X, y=y, sample_weight=sample_weight, groups=groups, time=time)
    if first_steps(estimator) is None and not is_distributed(X) and (is_frame(X) or named_rows(X)):
        X = pandas_frame(X)
    groups, time = _column_or_values(X, groups, "groups"), _column_or_values(X, time, "time")
    is_kernel_matrix = get_tags(final).input_tags.pairwise
    selects = config.clean and not is_kernel_matrix and not is_selected
    notes: list[str] = []
    all_rows, positions, n_left_out = None, None, 0

    def draw(remote: ClusterRows) -> ClusterRows:
        notes.clear()
        if selects:
            remote = cleaning.select_cluster_rows(remote, config.missing_values, notes)
        return remote.with_sample(is_classifier(final), random, sample_factor)

    if is_distributed(X):
        all_rows, sample = sample_cluster_rows(draw, X, y, sample_weight, groups=groups, time=time)
        (X, y, sample_weight, groups, time), positions = sample, all_rows.sampled
    else:
        check_pairing(X=X, y=y, sample_weight=sample_weight, groups=groups, time=time)
    target_columns: tuple[Column, ...] = ()
    if not is_selected:
        target_columns = targets_to_read(
            y, is_classifier(final), config.missing_values, config.day_first, notes
        )
        y = read_y(target_columns, y)
        all_rows = all_rows and replace(all_rows, y=read_y(target_columns, all_rows.y))
    if sparse.issparse(X):
        X = X.tocsr()
    elif not hasattr(X, "shape") and (first_steps(estimator) is None or not isinstance(X, list)):
        X = as_array(X)
    if selects and all_rows is None and (values := np.asarray(y)).ndim in (1, 2) and values.size:
        check_consistent_length(X, values, groups, time)
        is_used = cleaning.select_rows(X, y, config.missing_values, notes)
        if n_left_out := int(np.sum(~is_used)):
            positions = np.flatnonzero(is_used)
            sample_weight = check_weights(sample_weight, len(values))[positions]
            X, groups, time = (_subset(each, positions) for each in (X, groups, time))
            y = cleaning.targets_at(values, positions)
    y = checked_targets(final, y, config, model_name)
    check_consistent_length(X, y, groups, time)
    weights = check_weights(sample_weight, len(y))
    raw = Dataset(
        X=X,
        positions=np.arange(len(y)) if positions is None else positions,
        schema=None,
        encoded=X,
        y=y,
        weights=weights,
        has_classes=is_classifier(final),
        config=config,
        ranks=random.random_sample(len(y)),
        dependence=Dependence(np.arange(len(y))),
        groups=groups,
        time=time,
        all_rows=all_rows,
        n_left_out=n_left_out,
        notes=notes,
        target_columns=target_columns,
    )
    dataset, cleans_cells = raw, config.clean and not is_kernel_matrix
    if first_steps(estimator) is None:
        left_out = _left_out_columns(estimator, X, config.exposure, notes) if selects else None
        schema = replace(config.schema_of(X, left_out), model_name=model_name)
        notes += schema.notes
        if all_rows is not None and all_rows.is_partial and config.as_codes:
            schema = with_all_levels(schema, all_rows)
        dataset = _encoded(raw, schema, cleans_cells)
    if config.clean and not dataset.has_classes and not config.keeps_large_targets:
        dataset = cleaning.without_outlying_targets(dataset)
    dataset = _with_dependence(dataset, time, may_find_time)
    if dataset.schema is not None and has_text(dataset.schema):
        dataset = _with_text(dataset, raw, rows, Resources(n_jobs))
    dataset = dataset if is_kernel_matrix else _with_warnings(dataset)
    return dataset if rows is None else dataset.subset(rows)
