"""Kernel values for compiled solvers, which cannot call a ``Gram``.

A *source* is a symmetric matrix or a formula's tiles, with None in the other's place. Numba drops
the branch of an argument that is None, so a solver on a matrix does not compile the tiles.
"""

import numpy as np

from mercer.kernels import tiles
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.jit import compiled, inlined, ir_inlined
from mercer.runtime.late_calls import late

Tiles = tuple[tiles.Formula, float, tiles.Points, Floats, Indices, Floats]
"""What ``tiles.sweep`` takes: formula, floor, points, and one thread's panel, slots and tile."""
Source = tuple[Floats | None, Tiles | None]

# Whole rows of a matrix are this many times quicker to read than scattered entries.
_GATHER_SLOWDOWN = 4

_sweep_tiles = late(tiles.sweep)


@ir_inlined
def fill(source: Source, out: Floats, rows: Indices, columns: Indices) -> None:
    """Write K[rows, columns]. Tiles must have the precision of ``out``."""
    _fill(source[0], source[1], out, rows, columns)


@ir_inlined
def product(source: Source, weights: Floats, rows: Indices, columns: Indices) -> Floats:
    """Return K[rows, columns] times the weights, in float64."""
    sums = np.zeros((1, len(rows)))
    _multiply(source[0], source[1], weights, rows, columns, sums)
    return sums[0]


@inlined
def _fill(
    matrix: Floats | None, tiled: Tiles | None, out: Floats, rows: Indices, columns: Indices
) -> None:
    if matrix is not None:
        gather(matrix, rows, columns, out)
    if tiled is not None:
        _sweep(tiles.STORE, tiled, columns, rows, out, np.empty((0, 0)))


@inlined
def _multiply(
    matrix: Floats | None,
    tiled: Tiles | None,
    weights: Floats,
    rows: Indices,
    columns: Indices,
    sums: Floats,
) -> None:
    if matrix is not None:
        _combine_rows(matrix, weights, columns, rows, sums[0])
    if tiled is not None:
        rounded = np.empty((1, len(weights)), tiled[-1].dtype)
        for k in range(len(weights)):
            rounded[0, k] = weights[k]
        _sweep(tiles.MULTIPLY, tiled, rows, columns, rounded, sums)


@ir_inlined
def _sweep(
    task: int, tiled: Tiles, across: Indices, down: Indices, matrix: Floats, sums: Floats
) -> None:
    formula, floor, points, panel, slots, tile = tiled
    _sweep_tiles(
        task,
        formula,
        1.0,
        floor,
        points,
        across,
        points,
        down,
        0,
        len(across),
        matrix,
        sums,
        panel,
        slots,
        tile,
    )


@compiled
def gather(matrix: Floats, rows: Indices, columns: Indices, out: Floats) -> None:
    """Write ``matrix[rows][:, columns]``."""
    for down in range(len(rows)):
        row = matrix[rows[down]]
        for across in range(len(columns)):
            out[down, across] = row[np.uint64(columns[across])]


@compiled
def add_rows(matrix: Floats, rows: Indices, weights: Floats, sums: Floats) -> None:
    """Add ``weights @ matrix[rows]``. Four rows at a time keep the memory busy."""
    n_grouped = len(rows) - len(rows) % 4
    for at in range(0, n_grouped, 4):
        a, b = matrix[rows[at]], matrix[rows[at + 1]]
        c, d = matrix[rows[at + 2]], matrix[rows[at + 3]]
        p, q, r, s = weights[at], weights[at + 1], weights[at + 2], weights[at + 3]
        for k in range(len(sums)):
            sums[k] += (p * a[k] + q * b[k]) + (r * c[k] + s * d[k])
    for at in range(n_grouped, len(rows)):
        a, p = matrix[rows[at]], weights[at]
        for k in range(len(sums)):
            sums[k] += p * a[k]


@inlined
def _combine_rows(
    matrix: Floats, weights: Floats, rows: Indices, columns: Indices, sums: Floats
) -> None:
    """Add ``weights @ matrix[rows][:, columns]``."""
    width = matrix.shape[1]
    if _GATHER_SLOWDOWN * len(columns) < width:
        for down in range(len(rows)):
            weight, row = weights[down], matrix[rows[down]]
            for across in range(len(columns)):
                sums[across] += weight * row[np.uint64(columns[across])]
        return
    whole = np.zeros(width)
    add_rows(matrix, rows, weights, whole)
    for across in range(len(columns)):
        sums[across] += whole[np.uint64(columns[across])]
