"""All of Dask's rows as the default models take them, with those that validation must withhold.

A fold splits only the sample. Any other row that could tell of its held-out rows is withheld too:
one of the same group, a duplicate, or one that is no earlier.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from mercer.formulations.training import Fold, Partitions
from mercer.kernel_learning.duplicates import row_hashes
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.partitions import blocks_of
from mercer.runtime.row_order import unordered_sources
from mercer.runtime.threads import serially
from mercer.tables.dataset import Dataset
from mercer.tables.preprocessor import Preprocessor, check_exposure
from mercer.tables.schema.columns import Column
from mercer.tables.time_order import time_column, time_values


def _hashes(X: Floats, y: Floats) -> Floats:
    return row_hashes(np.column_stack([X, y])) if len(X) else np.empty(0, np.uint64)


@dataclass(frozen=True)
class _Reader:
    """Makes a block of ``Partitions``. A rule for withholding rows is None if it does not apply."""

    preprocessor: Preprocessor
    estimator: Any
    labels: Any
    held_out: Indices
    """The held-out rows' positions among all rows."""
    hashes: Floats
    """Of those rows."""
    has_duplicates: bool
    groups: Any
    """Those rows' groups."""
    period: tuple[Column, float] | None
    """How times are read, and the earliest of those rows'."""
    untrained: Indices | None
    """The ends of each run of positions that lies between sampled rows that train, in order."""

    def targets(self, y: Any) -> Floats:
        """Return y as numbers, of shape (n_rows, n_targets)."""
        y = y if self.labels is None else self.labels.searchsorted(y)
        return np.column_stack([y]).astype(float)

    def _withheld(self, start: int, X: Floats, y: Floats, groups: Any, time: Any) -> Floats:
        own = slice(*self.held_out.searchsorted([start, start + len(X)]))
        rows, is_withheld = self.held_out[own] - start, np.zeros(len(X), bool)
        # Shuffled rows that a lost worker held may have come back in another order.
        if self.has_duplicates or (_hashes(X[rows], y[rows]) != self.hashes[own]).any():
            is_withheld = np.isin(_hashes(X, y), self.hashes)
        is_withheld[rows] = True
        if self.groups is not None:
            is_withheld |= pd.Index(groups.ravel()).isin(self.groups)
        if self.period is not None:
            column, earliest = self.period
            is_withheld |= column.read(time_values(time)) >= earliest
        if self.untrained is not None:
            is_withheld |= self.untrained.searchsorted(start + np.arange(len(X)), "right") % 2 == 1
        return is_withheld

    def __call__(
        self, start: int, X: Floats, y: Any, weights: Floats, groups: Any, time: Any
    ) -> tuple[Floats, ...]:
        try:
            if self.preprocessor.exposure is not None:
                check_exposure(X, self.preprocessor.exposure)
            if self.labels is None:
                clone(self.estimator).check_training_data(np.zeros((len(y), 1)), y)
        except ValueError as error:
            raise ValueError(f"In the partition that starts at row {start:,}: {error}") from None
        X, y = self.preprocessor.for_training(X), self.targets(y)
        block = X, y, weights, self._withheld(start, X, y, groups, time)
        return block if weights.all() else tuple(each[weights > 0] for each in block)


def _untrained_runs(positions: Indices, train: Indices, n_rows: int) -> Indices:
    """Return the start and stop of each run of rows around sampled ones that do not train."""
    trains = np.concatenate([[True], np.isin(np.arange(len(positions)), train), [True]])
    positions = np.concatenate([[-1], positions, [n_rows]])
    changes = np.flatnonzero(trains[:-1] != trains[1:])
    return np.where(trains[changes], positions[changes] + 1, positions[changes + 1])


def partitions_of(
    dataset: Dataset, preprocessor: Preprocessor, estimator: Any, fold: Fold, is_given: bool
) -> Partitions | None:
    """Return the rows on the cluster, or None if the dataset has them all.

    ``is_given`` says that the fold is the user's, and so may go by the rows' order.
    """
    rows, dependence, held_out = dataset.all_rows, dataset.dependence, np.sort(fold.held_out)
    if rows is None or not rows.is_partial:
        return None
    import dask

    period = untrained = None
    if dataset.time is not None:
        column = time_column(dataset.time, dataset.config)
        period = column, np.nanmin(column.read(time_values(dataset.time))[held_out])
    elif is_given or dependence.times is not None:
        trains = np.union1d(fold.train, np.flatnonzero(dataset.weights == 0))
        untrained = _untrained_runs(dataset.positions, trains, sum(rows.lengths))
    y = dataset.codes if dataset.has_classes else dataset.y
    reader = _Reader(
        preprocessor,
        clone(estimator),
        dataset.labels if dataset.has_classes else None,
        dataset.positions[held_out],
        _hashes(preprocessor.for_training(dataset.encoded[held_out]), y[held_out]),
        has_duplicates=int(dependence.duplicates.max()) + 1 < len(y),
        groups=None if dataset.groups is None else pd.unique(dataset.groups[held_out].ravel()),
        period=period,
        untrained=untrained,
    )
    columns = rows.X, rows.y, rows.weights, rows.others["groups"], rows.others["time"]
    sides = [
        [None] * len(rows.lengths) if each is None else blocks_of(each, keeps_graph=True)
        for each in columns
    ]
    held, starts = dask.delayed(lambda: reader)(), np.cumsum([0, *rows.lengths]).tolist()
    blocks = [
        dask.delayed(serially)(held, start, *parts)
        for length, start, *parts in zip(rows.lengths, starts, *sides, strict=False)
        if length
    ]
    are_independent = dependence.is_independent and not (dependence.has_groups or is_given)
    return Partitions(blocks, sum(rows.lengths), are_independent, not unordered_sources(rows.X))
