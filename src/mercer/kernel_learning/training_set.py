"""The training set in the form that kernels are learnt from: dense, weighted, distinct rows."""

import math
from dataclasses import replace

import numpy as np

from mercer.formulations.training import TrainingSet
from mercer.kernel_learning.duplicates import codes_of, find_duplicates
from mercer.runtime.arrays import Indices, dense

_SHORT_SERIES, _ROWS_PER_INDEPENDENT_MOMENT = 40, 20


def distinct_rows(training: TrainingSet) -> tuple[TrainingSet, Indices]:
    """Return the rows that have weight, with duplicates merged and classes as 0/1 indicators.

    Also return each row's position among those, or -1, of shape (n_rows,). Left out one at a time,
    duplicates would reward a kernel for memorising.
    """
    rows, duplicates = np.flatnonzero(training.weights), training.structure.duplicates
    positions = np.full(training.n_rows, -1)
    if len(rows) < training.n_rows:
        training = training.subset(rows)
    training = replace(training, X=np.ascontiguousarray(dense(training.X), np.float64))
    targets = training.targets
    if training.classes:
        targets = (targets[:, None] == training.classes.scored).astype(float)
    targets = np.ascontiguousarray(targets)
    if duplicates is None:
        numbers = positions[rows] = find_duplicates(training.X, targets)
    else:
        numbers = positions[rows] = codes_of(duplicates[rows])
    if numbers.max() + 1 == len(numbers):
        return training.with_targets(targets), positions
    weights = np.bincount(numbers, training.weights)
    sums = [np.bincount(numbers, training.weights * target) for target in targets.T]
    merged = replace(training.subset(np.unique(numbers, return_index=True)[1]), weights=weights)
    return merged.with_targets(np.column_stack(sums) / weights[:, None]), positions


def effective_size(training: TrainingSet) -> float:
    """Return roughly how many independent rows these are worth. A block's rows share errors."""
    n_rows, blocks = training.n_rows, training.structure.blocks
    if training.structure.is_series:
        return max(min(n_rows, _SHORT_SERIES), n_rows / _ROWS_PER_INDEPENDENT_MOMENT)
    return n_rows if blocks is None else math.sqrt(n_rows * len(np.unique(blocks)))


def time_features(training: TrainingSet) -> tuple[int, ...]:
    """Return the columns of a series that only ever rise with time, or only fall."""
    blocks = training.structure.blocks
    if not training.structure.is_series or blocks is None:
        return ()
    order = np.argsort(blocks, kind="stable")
    starts = np.unique(blocks[order], return_index=True)[1]
    lows, highs = (each.reduceat(training.X[order], starts) for each in (np.minimum, np.maximum))
    rises, falls = (highs[:-1] <= lows[1:]).all(axis=0), (lows[:-1] >= highs[1:]).all(axis=0)
    return tuple(np.flatnonzero(rises != falls).tolist())
