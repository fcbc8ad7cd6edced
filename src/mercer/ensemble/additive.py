"""An additive model of all rows, with many knots. Each leaf would have to learn it again."""

from itertools import pairwise

import numpy as np
from scipy import linalg, sparse

from mercer.formulations.training import TrainingSet
from mercer.kernel_learning.segments import knots_among
from mercer.kernels.column_maps import ColumnMaps
from mercer.runtime.arrays import Floats

MAX_ADDITIVE_COLUMNS = 100
_MAX_KNOTS, _MAX_KNOTS_IN_ALL, _ROWS_PER_KNOT = 200, 2000, 200
_MAX_PRODUCTS = 5 * 10**7
"""Rows times the square of the columns."""
_PENALTIES = (1.0, 10.0, 100.0, 1000.0)
_N_PARTS = 5


def _hat_basis(values: Floats, knots: Floats) -> sparse.csr_array:
    """Return the weights that interpolate between the knots, of shape (n_rows, n_knots)."""
    values = values.clip(knots[0], knots[-1])
    lefts = (knots.searchsorted(values, "right") - 1).clip(0, len(knots) - 2)
    shares = (values - knots[lefts]) / np.diff(knots)[lefts]
    entries = np.column_stack([1 - shares, shares]).ravel(), (lefts[:, None] + [0, 1]).ravel()
    return sparse.csr_array((*entries, 2 * np.arange(len(values) + 1)), (len(values), len(knots)))


def _roughness(size: int, is_category: bool) -> Floats:
    """Return a penalty matrix: on the differences between neighbouring knots, or on levels."""
    if is_category:
        return np.eye(size)
    steps = np.diff(np.eye(size), axis=0)
    return steps.T @ steps + 1e-4 * np.eye(size)


def fit_additive(training: TrainingSet) -> tuple[ColumnMaps, ...]:
    """Return a map for each target, whose outputs add up to its prediction but for a constant."""
    width, types = training.X.shape[1], training.column_types
    training = training.subset(
        np.random.default_rng(0).permutation(training.n_rows)[: _MAX_PRODUCTS // width**2]
    )
    n_knots = max(4, min(_MAX_KNOTS, _MAX_KNOTS_IN_ALL // width, training.n_rows // _ROWS_PER_KNOT))
    knots = {}
    for column, values in enumerate(training.X.T):
        values, counts = np.unique(values, return_counts=True)
        if len(values) > 1:
            is_category = types.n_levels[column] > 0
            chosen = (
                np.arange(len(values))[:n_knots] if is_category else knots_among(counts, n_knots)
            )
            knots[column] = values[chosen]
    if not knots:
        return ()
    hats = sparse.hstack(
        [_hat_basis(training.X[:, column], knots[column]) for column in knots], "csr"
    )
    roughness = linalg.block_diag(
        *(_roughness(len(knots[column]), types.n_levels[column] > 0) for column in knots)
    )
    # The last part of the rows chooses the penalty.
    end = training.n_rows - training.n_rows // _N_PARTS
    parts = []
    for rows in (slice(end), slice(end, None)):
        weighted = hats[rows].T * training.weights[rows]
        parts.append(((weighted @ hats[rows]).toarray(), weighted @ training.targets[rows]))
    (products, sums), (other_products, other_sums) = parts

    def solved(matrix: Floats, right_sides: Floats, penalty: float) -> Floats:
        return linalg.cho_solve(linalg.cho_factor(matrix + penalty * roughness), right_sides)

    def held_out_loss(penalty: float) -> float:
        heights = solved(products, sums, penalty)
        return float(np.vdot(heights, other_products @ heights - 2 * other_sums))

    heights = solved(
        products + other_products, sums + other_sums, min(_PENALTIES, key=held_out_loss)
    )
    edges = np.cumsum([0, *map(len, knots.values())])
    return tuple(
        ColumnMaps(
            columns=np.array(list(knots), np.int64),
            starts=edges - np.arange(len(edges)),
            lows=np.concatenate([each[:-1] for each in knots.values()]),
            highs=np.concatenate([each[1:] for each in knots.values()]),
            rises=np.concatenate([np.diff(column[start:stop]) for start, stop in pairwise(edges)]),
        )
        for column in heights.T
    )
