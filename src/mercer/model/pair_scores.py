"""Compiled loops over the pairs of classes: their sums over a kernel matrix, and their votes.

Vectors are grouped by class, between ``edges``.
``coef`` has LIBSVM's layout: a row for each class but the vector's own.
"""

from collections.abc import Callable

import numpy as np

from mercer.model.pairs import members_of_pairs
from mercer.runtime.arrays import Floats, Indices, aligned_array, read_only, spans
from mercer.runtime.jit import compiled, inlined
from mercer.runtime.resources import Resources
from mercer.runtime.simd import VECTOR_BYTES, load, splat, store

_LANES = VECTOR_BYTES // 8
# Fewer rows than this would leave a vector nearly empty.
_MIN_ROWS_FOR_LANES = 5
# A task has about this many coefficients, which repays waking a thread.
_TASK_COEFFICIENTS = 200_000


def pair_sums(kernel: Floats, coef: Floats, sizes: tuple[int, ...], resources: Resources) -> Floats:
    """Return a row of sums for each pair, given the kernel between some rows and the vectors."""
    first, second = members_of_pairs(len(sizes))
    edges, flat_coef = np.cumsum([0, *sizes]), read_only(coef)
    sums = np.empty((len(first), len(kernel)))
    tasks = list(spans(len(first), len(first) * _TASK_COEFFICIENTS / coef.size))

    def sum_rows(summer: Callable[..., None], values: Floats, rows: slice) -> None:
        resources.map(
            lambda task: summer(
                values, flat_coef, edges, first[task], second[task], sums[task], rows.start
            ),
            tasks,
        )

    for rows in spans(len(kernel), _LANES):
        if rows.stop - rows.start < _MIN_ROWS_FOR_LANES:
            sum_rows(_sum_row_by_row, kernel[rows], rows)
        else:
            panel = aligned_array(kernel.shape[1] * _LANES, np.float64, np.zeros)
            panel.reshape(-1, _LANES)[:, : rows.stop - rows.start] = kernel[rows].T
            sum_rows(_sum_in_lanes, panel, rows)
    return sums


@inlined
def _sides(first: int, second: int, width: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return each class of a pair, with the start of its row among the flattened coefficients."""
    return (first, (second - 1) * width), (second, first * width)


@compiled
def _sum_row_by_row(
    kernel: Floats,
    coef: Floats,
    edges: Indices,
    first: Indices,
    second: Indices,
    sums: Floats,
    at: int,
) -> None:
    for row in range(len(kernel)):
        values = kernel[row]
        for pair in range(len(sums)):
            total = 0.0
            for own, start in _sides(first[pair], second[pair], edges[-1]):
                for vector in range(edges[own], edges[own + 1]):
                    total += values[np.uint64(vector)] * coef[np.uint64(start + vector)]
            sums[pair, at + row] = total


@compiled
def _sum_in_lanes(
    panel: Floats,
    coef: Floats,
    edges: Indices,
    first: Indices,
    second: Indices,
    sums: Floats,
    at: int,
) -> None:
    """``panel`` has the kernel's transpose, so that each row has a lane."""
    lanes = np.empty(_LANES)
    for pair in range(len(sums)):
        total = splat(panel, 0.0)
        for own, start in _sides(first[pair], second[pair], edges[-1]):
            for vector in range(edges[own], edges[own + 1]):
                total = total + load(panel, vector * _LANES) * coef[np.uint64(start + vector)]
        store(lanes, 0, total)
        for lane in range(min(_LANES, sums.shape[1] - at)):
            sums[pair, np.uint64(at + lane)] = lanes[lane]


def votes_and_margins(scores: Floats, n_classes: int) -> tuple[Floats, Floats]:
    """Return each class's wins and its summed scores, given a column of scores for each pair."""
    votes, margins = np.zeros((2, n_classes, len(scores)))
    _tally(np.require(scores.T, np.float64, ["C", "W"]), votes, margins)
    return votes.T, margins.T


@compiled
def _tally(scores: Floats, votes: Floats, margins: Floats) -> None:
    n_classes, n_rows = votes.shape
    pair = 0
    for first in range(n_classes):
        for second in range(first + 1, n_classes):
            for row in range(n_rows):
                score = scores[pair, row]
                win = 1.0 if score > 0 else 0.0
                votes[first, row] += win
                votes[second, row] += 1 - win
                margins[first, row] += score
                margins[second, row] -= score
            pair += 1
