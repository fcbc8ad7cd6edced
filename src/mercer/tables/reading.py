"""Checks raw rows, local or Dask's, sets wild values aside, and makes a ``Task`` of them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import check_consistent_length, get_tags

from mercer.estimators.common.base import check_weights
from mercer.kernel_learning.duplicates import codes_of, units_of_copies
from mercer.runtime.arrays import Floats, Rows, dense
from mercer.runtime.cluster import is_distributed
from mercer.runtime.partitions import lazily
from mercer.tables.cluster_sample import draw_sample
from mercer.tables.dataset import Task
from mercer.tables.dependence import (
    Dependence,
    found_times,
    given_times,
)
from mercer.tables.notes import code_notes, identifier_notes, leak_notes, places
from mercer.tables.outliers import NO_FENCES, fences_of, is_beyond
from mercer.tables.preprocessor import Recipe, first_steps, last_step
from mercer.tables.schema.cells import numbers_among
from mercer.tables.totals import find_totals


def checked_targets(model: Any, y: Any, recipe: Recipe) -> Any:
    """Return y as an array, after the checks that the model itself would make."""
    n_rows = 1 if y is None else len(np.asarray(y))
    try:
        clone(model).check_training_data(np.zeros((n_rows, 1)), y)
    except ValueError as error:
        raise ValueError(f"y cannot be used: {error}") from None
    if not is_regressor(model):
        return np.asarray(y).reshape(n_rows)
    y = np.asarray(y, float)
    if np.isin(y, numbers_among(recipe.missing_values)).any():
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


def _without_totals(task: Task) -> Task:
    is_literal = "" in task.recipe.missing_values
    if is_literal or task.all_rows is not None or not isinstance(task.X, pd.DataFrame):
        return task
    targets = pd.DataFrame(task.targets)
    is_total = find_totals(pd.concat([targets, task.X.reset_index(drop=True)], axis=1))
    if not is_total.any():
        return task
    note = (
        f"Totals are left out ({_places(task, is_total)}). To keep them, use missing_values=['']."
    )
    return replace(task, weights=np.where(is_total, 0.0, task.weights), notes=[*task.notes, note])


def _without_wild_cells(task: Task) -> Task:
    if task.table is None or not task.spans:
        return task
    has_weight = task.weights > 0
    # A column's measurement comes first, before any phases or marks.
    firsts = [span.start for span in task.spans.values()]
    numbers = dense(task.encoded[:, firsts])
    limits = fences_of(numbers[has_weight])
    limits[:, [task.table.features[first].role == "code" for first in firsts]] = NO_FENCES
    if np.isinf(limits).all():
        return task
    notes = [
        f"Column {name!r} is far beyond its other values in {_places(task, is_wild)}, "
        "so it counts as missing there."
        for name, is_wild in zip(task.spans, is_beyond(limits, numbers).T & has_weight, strict=True)
        if is_wild.any()
    ]
    fences = NO_FENCES.repeat(task.table.width, axis=1)
    fences[:, firsts] = limits
    all_rows = task.all_rows
    if all_rows is not None:
        blanked = lazily(partial(_blanked, fences), all_rows.X, task.encoded[:0])
        all_rows = replace(all_rows, X=blanked)
    encoded = _blanked(fences, task.encoded)
    return replace(task, encoded=encoded, all_rows=all_rows, notes=task.notes + notes)


def _without_wild_targets(task: Task) -> Task:
    has_weight = task.weights > 0
    fences = fences_of(task.targets[has_weight])
    if np.isinf(fences).all():
        return task
    is_wild = ~_is_tame(fences, task.y) & has_weight
    note = (
        f"The target is far beyond its other values in {_places(task, is_wild)}, "
        "which the fit and the score leave out."
    )
    all_rows = task.all_rows
    if all_rows is not None:
        is_tame = lazily(partial(_is_tame, fences), all_rows.y, np.empty(0, bool))
        all_rows = replace(all_rows, weights=all_rows.weights * is_tame)
    weights = np.where(is_wild, 0.0, task.weights)
    return replace(task, weights=weights, all_rows=all_rows, notes=[*task.notes, note])


def _places(task: Task, is_chosen: Floats) -> str:
    rows = np.flatnonzero(is_chosen)
    return places(task.X, rows) if task.all_rows is None else places(None, task.positions(rows))


def _as_numbers(task: Task) -> Rows:
    """Return numbers that are equal where the rows are, even for a Pipeline's raw rows."""
    if task.table is not None or sparse.issparse(task.X):
        return task.encoded
    cells = np.asarray(task.X, object).reshape(len(task.y), -1)
    return np.column_stack([codes_of(column.astype(str)) for column in cells.T]).astype(float)


def _dates_and_numbers(task: Task) -> tuple[dict[Any, Floats], dict[Any, Floats]]:
    """Return the columns that could tell the time. A pandas frame's index is one."""
    blocks = task.blocks
    kinds = {column.name: column.kind for column in task.table.columns} if task.table else {}
    dates = {name: block[:, 0] for name, block in blocks.items() if kinds.get(name) == "date"}
    numbers = {name: block[:, 0] for name, block in blocks.items() if kinds.get(name) == "number"}
    if isinstance(task.X, pd.DataFrame):
        stamps = dict(task.X.select_dtypes(["datetime", "datetimetz"]).items())
        if isinstance(task.X.index, pd.DatetimeIndex | pd.PeriodIndex):
            stamps = {task.X.index.name or "the index": task.X.index} | stamps
        ranks = {name: pd.Series(each).rank().to_numpy(float) for name, each in stamps.items()}
        dates = ranks | dates
    return dates, numbers


def _with_dependence(task: Task, time: Any, may_find_time: bool) -> Task:
    numbers, targets, groups = _as_numbers(task), task.targets, task.groups
    units = units_of_copies(numbers, targets) if groups is None else codes_of(groups)
    times, notes = None, []
    if time is not None:
        times = given_times(time, task.recipe)
    elif may_find_time and groups is None:
        name, times = found_times(*_dates_and_numbers(task), numbers, targets[:, 0])
        if times is not None:
            notes.append(
                f"The rows are in time order, by {name!r}, so they are validated on later "
                "periods. If new rows will not be later ones, use shuffle=True (--shuffle)."
            )
    dependence = Dependence(units, times, has_groups=groups is not None)
    table = task.table
    if times is not None and table is not None:
        table = table.with_turnover(task.X, is_later=times > np.median(times))
    return replace(task, table=table, dependence=dependence, notes=task.notes + notes)


def read_task(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    time: Any,
    recipe: Recipe,
    random: np.random.RandomState,
    may_find_time: bool,
    sample_factor: int,
) -> Task:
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
    y = checked_targets(final, y, recipe)
    check_consistent_length(X, y, groups, time)
    weights = check_weights(sample_weight, len(y))
    table, encoded = None, X
    if first_steps(estimator) is None:
        table = recipe.table_of(X)
        if all_rows is not None:
            table = replace(table, is_sparse=False)  # Dask's blocks are dense.
            encode, example = partial(table.encode, checks=False), np.empty((0, table.width))
            all_rows = replace(all_rows, X=lazily(encode, all_rows.X, example))
        encoded = table.encode(X, checks=False)
    task = Task(
        X=X,
        table=table,
        encoded=encoded,
        y=y,
        weights=weights,
        has_classes=is_classifier(final),
        recipe=recipe,
        ranks=random.random_sample(len(y)),
        dependence=Dependence(np.arange(len(y))),
        groups=groups,
        all_rows=all_rows,
        notes=[] if table is None else list(table.notes),
    )
    is_kernel_matrix = get_tags(final).input_tags.pairwise
    if recipe.scale and not is_kernel_matrix and not task.has_classes:
        task = _without_totals(task)
    if recipe.scale and not is_kernel_matrix:
        task = _without_wild_cells(task)
    if recipe.scale and not task.has_classes:
        task = _without_wild_targets(task)
    task = _with_dependence(task, time, may_find_time)
    if is_kernel_matrix:
        return task
    notes = [] if table is None else identifier_notes(X)
    if table is not None and not table.columns and not sparse.issparse(X):
        notes += code_notes(task.encoded)
    # Copies of a row prove nothing, but the rows of a group do.
    units = (
        task.dependence.units
        if groups is None
        else units_of_copies(_as_numbers(task), task.targets)
    )
    notes += leak_notes(task.blocks, task.targets, task.has_classes, units)
    return replace(task, notes=task.notes + notes)
