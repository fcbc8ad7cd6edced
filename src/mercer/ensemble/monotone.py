"""Projects an additive model on those whose every table is monotone in some columns."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.optimize import isotonic_regression

from mercer.model.additive import AdditiveModel, combined_keys
from mercer.runtime.arrays import Floats

_SAMPLED_ROWS, _N_SWEEPS = 10_000, 20
_SHUFFLED_WEIGHT = 0.02
"""Rows of shuffled columns reach the combinations of bins that no real row has."""
_MIN_WEIGHT = 1e-6


def _isotonic(values: Floats, weights: Floats, axis: int, direction: int) -> Floats:
    """Return the weighted isotonic regression of each line of an array along one axis."""
    lines, weights = (np.moveaxis(each, axis, -1) for each in (direction * values, weights))
    # Lines that are lifted clear of each other are never pooled, so one call serves them all.
    lifts = 2 * np.ptp(lines) * (np.arange(lines.size) // lines.shape[-1])
    fitted = isotonic_regression(lines.ravel() + lifts, weights=weights.ravel()).x - lifts
    return direction * np.moveaxis(fitted.reshape(lines.shape), -1, axis)


def _monotone_table(values: Floats, weights: Floats, directions: Mapping[int, int]) -> Floats:
    """Return an array near ``values`` that has the given direction along some of its axes."""
    for axis, direction in directions.items():
        values = _isotonic(values, weights, axis, direction)
    # A second axis may undo a little of the first one's order, and a running maximum undoes none.
    for axis, direction in directions.items():
        values = direction * np.maximum.accumulate(direction * values, axis)
    return values


def monotone_model(
    model: AdditiveModel, directions: Mapping[int, int], X: Floats, weights: Floats
) -> AdditiveModel:
    """Return the model of the same tables, each monotone, whose scores are nearest on the rows X.

    ``weights`` has shape (n_scores, n_rows). The method is backfitting, by isotonic regression:
    what one table may not hold goes to the others, so two columns can still interact.
    """
    random = np.random.default_rng(0)
    rows = random.permutation(len(X))[:_SAMPLED_ROWS]
    X = np.vstack([X[rows], random.permuted(X[rows], axis=0)])
    weights = weights[:, rows] / (weights[:, rows].mean(axis=1, keepdims=True) + 1e-300)
    weights = np.hstack([weights, np.full_like(weights, _SHUFFLED_WEIGHT)])
    tables = [replace(table, values=table.values.copy()) for table in model.tables]
    layouts = []
    for table in sorted(tables, key=lambda table: -len(table.binnings)):
        binnings = [model.binnings[index] for index in table.binnings]
        shape = [each.n_bins for each in binnings]
        keys = combined_keys([each(X) for each in binnings], shape, len(X))
        columns = [each.column for each in binnings]
        axes = {axis: directions[k] for axis, k in enumerate(columns) if k in directions}
        layouts.append((table.values, shape, keys, axes))
    for score, row_weights in enumerate(weights):
        residuals = np.zeros(len(X))
        for values, shape, keys, axes in layouts * _N_SWEEPS:
            old = values[score]
            totals = np.bincount(keys, row_weights, len(old)) + _MIN_WEIGHT
            wanted = old + np.bincount(keys, row_weights * residuals, len(old)) / totals
            new = _monotone_table(wanted.reshape(shape), totals.reshape(shape), axes).ravel()
            residuals += (old - new)[keys]
            values[score] = new
    return replace(model, tables=tuple(tables))
