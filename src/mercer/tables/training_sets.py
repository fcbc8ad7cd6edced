"""A task as the learning of kernels takes it: copies merged, and blocks to leave out together."""

from dataclasses import dataclass

import numpy as np

from mercer.ensemble.fitting import n_folds_for
from mercer.kernel_learning.duplicates import codes_of, row_hashes
from mercer.kernel_learning.training_set import Fold, Layout, Lesson, indicators
from mercer.runtime.arrays import Floats, Indices, Rows, dense
from mercer.tables.dataset import Dataset
from mercer.tables.folds import default_folds
from mercer.tables.schema.schema import Schema

_N_STRETCHES = 12


def layout_of(schema: Schema) -> Layout:
    """Columns share a scale if they are one cycle's, or the indicators of one category."""
    keys = [
        (feature.source, "sine" if feature.role == "cosine" else feature.role)
        for feature in schema.features
    ]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    n_levels = np.array([feature.n_levels for feature in schema.features], np.int64)
    return Layout(np.array([numbers[key] for key in keys]), n_levels)


def blocks_of(dataset: Dataset, rows: Indices) -> Indices | None:
    """Return the stretch of time of each of these rows, or else its group."""
    times = dataset.dependence.times
    if times is not None:
        edges = np.quantile(times[rows], np.arange(1, _N_STRETCHES) / _N_STRETCHES)
        return edges.searchsorted(times[rows], "right")
    return codes_of(dataset.dependence.groups[rows]) if dataset.dependence.has_groups else None


def _copy_numbers(dataset: Dataset, X: Rows, rows: Indices) -> Indices:
    """Give equal rows of one unit and one time the same number."""
    dependence = dataset.dependence
    if dependence.groups.max() + 1 == X.shape[0]:
        return np.arange(len(rows))
    times = np.zeros(X.shape[0]) if dependence.times is None else dependence.times
    keys = np.column_stack([codes_of(row_hashes(X)), dependence.groups, times]).astype(float)
    return codes_of(row_hashes(keys[rows]))


def lesson_of(dataset: Dataset, X: Rows, y: Floats) -> tuple[Lesson, Indices]:
    """X and y are prepared. Also return where each row is in the lesson; -1 if it has no weight."""
    if dataset.has_classes:
        y = indicators(dataset.codes, len(dataset.labels))
    rows = np.flatnonzero(dataset.weights)
    places = np.full(len(y), -1)
    places[rows] = _copy_numbers(dataset, X, rows)
    lesson = Lesson(
        X=np.ascontiguousarray(dense(X if len(rows) == len(y) else X[rows]), np.float64),
        targets=y.reshape(len(y), -1)[rows],
        weights=dataset.weights[rows],
        blocks=blocks_of(dataset, rows),
        has_classes=dataset.has_classes,
        is_series=dataset.dependence.times is not None,
    )
    return lesson.merged(places[rows]), places


@dataclass(frozen=True)
class TableLesson:
    """The rows that have weight, with copies merged, and the folds of a blend."""

    lesson: Lesson
    layout: Layout
    folds: list[Fold]
    places: Indices
    """Where each of the task's rows is in the lesson; -1 if it has no weight."""

    @classmethod
    def of(cls, dataset: Dataset, X: Floats, y: Floats) -> "TableLesson":
        """X and y are prepared."""
        assert dataset.schema is not None
        lesson, places = lesson_of(dataset, X, y)
        if lesson.is_series:
            folds = default_folds(dataset, 2)[-1:]
        else:
            folds = default_folds(dataset)[: n_folds_for(len(lesson))]
        merged = [Fold(*(np.unique(places[side]) for side in fold)) for fold in folds]
        return cls(lesson, layout_of(dataset.schema), merged, places)

    def dataset_rows(self, lesson_rows: Indices) -> tuple[Indices, Indices]:
        """Return the task's rows that these stand for, ascending, and which one stands for each."""
        positions = np.full(len(self.lesson) + 1, -1)
        positions[lesson_rows] = np.arange(len(lesson_rows))
        rows = np.flatnonzero(positions[self.places] >= 0)
        return rows, positions[self.places[rows]]
