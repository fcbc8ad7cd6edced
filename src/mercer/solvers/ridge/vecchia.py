"""A sparse inverse factor of A = K + alpha / weights, for kernels that have no low rank.

The rows are put in groups of near neighbours, and the groups in an order that goes from coarse to
fine. Vecchia's approximation conditions each group only on the earlier rows nearest to it. With L
the Cholesky factor of A on those rows and the group, and U the group's rows of L's inverse,

    A^-1 ~ the sum over the groups of U'U.

Every group is also conditioned on the first rows, a random sample. Nearness is the correlation that
is left once those are known, so any kernel will do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from mercer.kernels.grams.gram import Gram
from mercer.runtime.arrays import Floats, Indices, spans
from mercer.runtime.jit import compiled
from mercer.runtime.lapack import factorise_in_place, substitute, subtract_product
from mercer.runtime.simd import MAX_LANES, lane_count, load, splat, store, sum_of
from mercer.solvers.conjugate_gradients import row_dots, row_sizes
from mercer.solvers.ridge.costs import VECCHIA_GROUP_ROWS, VECCHIA_NEIGHBOURS
from mercer.solvers.ridge.factorisation import FLOAT32_FLOOR
from mercer.solvers.ridge.system import RidgeMatrix

# Each level of groups multiplies the rows so far by this.
_LEVEL_GROWTH = 3
# Rows are halved along the main axis of their kernel values at this many of them.
_N_LANDMARKS = 24
# One in this many of a group's neighbours is among the first rows, which all groups share.
_SHARED_PART = 10
_ROWS_PER_BLOCK = 64
_N_TASKS = 8


def vecchia_bytes(n_rows: int, n_threads: int) -> int:
    """Return the memory that the factor takes, at most."""
    size = VECCHIA_GROUP_ROWS + VECCHIA_NEIGHBOURS
    search = 2 * VECCHIA_NEIGHBOURS // _SHARED_PART + n_threads * _ROWS_PER_BLOCK
    return 8 * (size * (n_rows + VECCHIA_NEIGHBOURS + 2 * n_threads * size) + n_rows * search)


def _split(gram: Gram, rows: Indices, n_groups: int) -> list[Indices]:
    """Cut rows that are in random order into groups of about equal size."""
    if n_groups == 1:
        return [rows]
    values = gram.block(rows[:_N_LANDMARKS], rows)
    values -= values.mean(axis=1, keepdims=True)
    values /= np.abs(values).max() or 1.0
    places = np.linalg.eigh(values @ values.T)[1][:, -1] @ values
    n_low = n_groups // 2
    is_low = np.zeros(len(rows), bool)
    is_low[np.argsort(places)[: len(rows) * n_low // n_groups]] = True
    return _split(gram, rows[is_low], n_low) + _split(gram, rows[~is_low], n_groups - n_low)


def _ordered_groups(gram: Gram) -> list[Indices]:
    """Return a random sample of the rows, and then the groups of larger and larger samples."""
    random = np.random.default_rng(0)
    shuffled = random.permutation(gram.shape[0])
    groups = [shuffled[:VECCHIA_NEIGHBOURS]]
    start = VECCHIA_NEIGHBOURS
    while start < len(shuffled):
        stop = _LEVEL_GROWTH * start
        if stop > 0.75 * len(shuffled):
            stop = len(shuffled)
        level = _split(gram, shuffled[start:stop], -(-(stop - start) // VECCHIA_GROUP_ROWS))
        groups += [level[index] for index in random.permutation(len(level))]
        start = stop
    return groups


def _factor_on(matrix: RidgeMatrix, rows: Indices, dtype: DTypeLike) -> Floats | None:
    """Return the Cholesky factor of A on these rows, or None if A is indefinite there."""
    lower = np.empty((len(rows), len(rows)), dtype)
    matrix.gram.fill(lower, rows, rows)
    if dtype == np.float32:
        lower += np.float32(FLOAT32_FLOOR * matrix.gram.diagonal.max())
    lower.flat[:: len(rows) + 1] += matrix.alpha / matrix.weights[rows]
    return lower if factorise_in_place(lower) else None


class _Neighbours:
    """Finds the rows most correlated with a group, once the first rows of all are known."""

    def __init__(
        self, matrix: RidgeMatrix, order: Indices, first_factor: Floats, dtype: DTypeLike
    ) -> None:
        gram = self._gram = matrix.gram
        self._order = order
        self._n_shared = len(first_factor)
        explained = gram.block(order, order[: self._n_shared])
        substitute(first_factor, explained)
        variances = np.maximum(gram.diagonal[order] - row_dots(explained, explained), 0)
        self._explained = explained.astype(dtype)
        self._scales = ((variances + matrix.alpha / matrix.weights[order]) ** -0.5).astype(dtype)

    def find(self, group: slice) -> Indices:
        """Return earlier rows, by their strongest correlation with any row of the group."""
        earlier = slice(group.start)
        if group.start <= VECCHIA_NEIGHBOURS:
            return self._order[earlier]
        strengths = np.zeros(group.start, self._scales.dtype)
        for part in spans(group.stop, _ROWS_PER_BLOCK, group.start):
            block = np.empty((part.stop - part.start, group.start), strengths.dtype)
            self._gram.fill(block, self._order[part], self._order[earlier])
            subtract_product(
                block, self._explained[part], self._explained[earlier], is_transposed=True
            )
            block *= self._scales[earlier]
            np.abs(block, out=block)
            # Each row is scaled by its own maximum, so that those in sparse regions get theirs too.
            block /= block.max(axis=1, keepdims=True) + np.finfo(block.dtype).tiny
            np.maximum(strengths, block.max(axis=0), out=strengths)
        strengths[: self._n_shared] = np.inf
        return self._order[np.argpartition(-strengths, VECCHIA_NEIGHBOURS)[:VECCHIA_NEIGHBOURS]]


@compiled
def _add_group(rows: Indices, inverse: Floats, vector: Floats, sums: Floats) -> None:
    """Add U'U times the vector's entries on these rows, reading U from memory only once."""
    height, width = inverse.shape
    lanes = lane_count(inverse)
    gathered, image = np.zeros(width, inverse.dtype), np.zeros(width, inverse.dtype)
    for place, row in enumerate(rows):
        gathered[place] = vector[row]
    for start in range(0, height * width, width):
        products = splat(inverse, 0.0)
        for at in range(0, width, lanes):
            products = products + load(inverse, start + at) * load(gathered, at)
        weight = sum_of(products)
        for at in range(0, width, lanes):
            store(image, at, load(image, at) + load(inverse, start + at) * weight)
    for place, row in enumerate(rows):
        sums[row] += image[place]


@dataclass(frozen=True)
class Vecchia:
    """An approximate inverse of S K S + alpha I."""

    matrix: RidgeMatrix
    factors: list[tuple[Indices, Floats]]

    @classmethod
    def from_matrix(
        cls, matrix: RidgeMatrix, dtype: DTypeLike, stopped: Callable[[], object]
    ) -> "Vecchia | None":
        """Return the factor, or None if it is stopped or A is indefinite."""
        gram = matrix.gram
        groups = _ordered_groups(gram)
        order = np.concatenate(groups)
        first_factor = _factor_on(matrix, order[: VECCHIA_NEIGHBOURS // _SHARED_PART], np.float64)
        if first_factor is None:
            return None
        neighbours = _Neighbours(matrix, order, first_factor, dtype)

        def factorise(group: slice) -> tuple[Indices, Floats] | None:
            """Return the rows that the group's U spans, and U, padded to whole vectors."""
            if stopped():
                return None
            rows, size = np.concatenate([neighbours.find(group), order[group]]), len(order[group])
            lower = _factor_on(matrix, rows, dtype)
            if lower is None:
                return None
            width = -(-len(rows) // MAX_LANES) * MAX_LANES
            inverse = np.eye(size, width, len(rows) - size, dtype)
            substitute(lower, inverse[:, : len(rows)], is_transposed=True)
            return rows, inverse

        edges = np.cumsum([0, *map(len, groups)]).tolist()
        places = [slice(start, stop) for start, stop in pairwise(edges)]
        run = gram.resources.map if gram.is_thread_safe else map
        factors = [each for each in run(factorise, places) if each is not None]
        return cls(matrix, factors) if len(factors) == len(groups) else None

    def __call__(self, vectors: Floats) -> Floats:
        """Apply the inverse to each row."""
        sides = vectors / self.matrix.scales
        sizes = row_sizes(sides)
        sides = (sides / sizes).astype(self.factors[0][1].dtype, order="C")

        def share(first: int) -> Floats:
            sums = np.zeros(vectors.shape)
            for rows, inverse in self.factors[first::_N_TASKS]:
                for side, own in zip(sides, sums, strict=True):
                    _add_group(rows, inverse, side, own)
            return sums

        shares = self.matrix.gram.resources.map(share, range(_N_TASKS))
        return np.sum(shares, axis=0) * sizes / self.matrix.scales
