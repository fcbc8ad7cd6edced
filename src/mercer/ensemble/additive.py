"""An additive model of all rows, with many knots. Each cell would have to learn it again."""

from itertools import pairwise

import numpy as np
from scipy import linalg, sparse

from mercer.kernel_learning.segments import knots_among
from mercer.kernel_learning.training_set import Layout, Lesson
from mercer.kernels.column_maps import ColumnMaps
from mercer.runtime.arrays import Floats

_MAX_KNOTS, _MAX_KNOTS_IN_ALL, _ROWS_PER_KNOT = 200, 2000, 200
_MAX_PRODUCTS = 5 * 10**7
"""Rows times the square of the columns."""
_PENALTIES = (1.0, 10.0, 100.0, 1000.0)
_N_PARTS = 5


def _hats(cells: Floats, knots: Floats) -> sparse.csr_array:
    """Return the weights that interpolate between the knots."""
    cells = cells.clip(knots[0], knots[-1])
    lefts = (knots.searchsorted(cells, "right") - 1).clip(0, len(knots) - 2)
    shares = (cells - knots[lefts]) / np.diff(knots)[lefts]
    entries = np.column_stack([1 - shares, shares]).ravel(), (lefts[:, None] + [0, 1]).ravel()
    return sparse.csr_array((*entries, 2 * np.arange(len(cells) + 1)), (len(cells), len(knots)))


def _roughness(size: int, is_category: bool) -> Floats:
    """Neighbouring values should have like effects, and levels small ones."""
    if is_category:
        return np.eye(size)
    steps = np.diff(np.eye(size), axis=0)
    return steps.T @ steps + 1e-4 * np.eye(size)


def fit_trends(lesson: Lesson, layout: Layout) -> tuple[ColumnMaps, ...]:
    """Return a map for each target, whose outputs add up to its trend but for a constant."""
    width = lesson.X.shape[1]
    lesson = lesson.of(
        np.random.default_rng(0).permutation(len(lesson))[: _MAX_PRODUCTS // width**2]
    )
    n_knots = max(4, min(_MAX_KNOTS, _MAX_KNOTS_IN_ALL // width, len(lesson) // _ROWS_PER_KNOT))
    knots = {}
    for column, cells in enumerate(lesson.X.T):
        values, counts = np.unique(cells, return_counts=True)
        if len(values) > 1:
            is_category = layout.n_levels[column] > 0
            chosen = (
                np.arange(len(values))[:n_knots] if is_category else knots_among(counts, n_knots)
            )
            knots[column] = values[chosen]
    if not knots:
        return ()
    hats = sparse.hstack([_hats(lesson.X[:, column], knots[column]) for column in knots], "csr")
    roughness = linalg.block_diag(
        *(_roughness(len(knots[column]), layout.n_levels[column] > 0) for column in knots)
    )
    # The last part of the rows chooses the penalty.
    end = len(lesson) - len(lesson) // _N_PARTS
    parts = []
    for rows in (slice(end), slice(end, None)):
        weighted = hats[rows].T * lesson.weights[rows]
        parts.append(((weighted @ hats[rows]).toarray(), weighted @ lesson.targets[rows]))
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
