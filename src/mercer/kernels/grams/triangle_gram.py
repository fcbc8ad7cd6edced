"""A copy of half of a symmetric operator, for the many products of conjugate gradients."""

import numpy as np
from numpy.typing import DTypeLike

from mercer.kernels.grams.gram import Gram, SubsetGram
from mercer.runtime.arrays import Floats, Indices, aligned_array, spans
from mercer.runtime.jit import compiled
from mercer.runtime.simd import lane_count, load, splat, store, sum_of

# A whole number of vectors. No more terms than this are added up in the copy's precision.
_STRIP_ROWS = 128
_N_TASKS = 8


def _padded(n_rows: int) -> int:
    return -(-n_rows // _STRIP_ROWS) * _STRIP_ROWS


def _n_entries(n_rows: int) -> int:
    return _padded(n_rows) * (_padded(n_rows) + _STRIP_ROWS) // 2


def triangle_bytes(n_rows: int, dtype: DTypeLike) -> int:
    """Return the size of a ``TriangleGram``'s copy, in bytes."""
    return np.dtype(dtype).itemsize * _n_entries(n_rows)


@compiled
def _add_products(strip: Floats, vector: Floats, sums: Floats) -> None:
    """Add the strip times the vector, and its transpose times its own rows' part of the vector."""
    height, width = strip.shape
    top, lanes = width - height, lane_count(strip)
    mirrored = np.zeros(width, strip.dtype)
    for row in range(0, height, 2):
        upper_sum = lower_sum = splat(strip, 0.0)
        upper_weight = vector[top + row]
        lower_weight = vector[top + row + 1]
        for at in range(0, width, lanes):
            upper = load(strip, row * width + at)
            lower = load(strip, (row + 1) * width + at)
            weights = load(vector, at)
            upper_sum = upper_sum + upper * weights
            lower_sum = lower_sum + lower * weights
            store(mirrored, at, load(mirrored, at) + (upper * upper_weight + lower * lower_weight))
        sums[top + row] += sum_of(upper_sum)
        sums[top + row + 1] += sum_of(lower_sum)
    for column in range(width):
        sums[column] += mirrored[column]


class TriangleGram(SubsetGram):
    """Serves products with all of K in its precision from memory, and all else from its source."""

    def __init__(self, source: Gram, dtype: DTypeLike) -> None:
        super().__init__(source, source.everything)
        n_rows = source.shape[0]
        self._dtype = np.dtype(dtype)
        self.resources.take(triangle_bytes(n_rows, dtype), "The kernel matrix")
        # The padding repeats rows, and is only ever multiplied by 0.
        points = np.resize(source.everything, _padded(n_rows))
        space = aligned_array(_n_entries(n_rows), dtype)

        def strip_of(part: slice) -> Floats:
            first = part.start * part.stop // 2
            strip = space[first : first + _STRIP_ROWS * part.stop].reshape(_STRIP_ROWS, -1)
            source.fill(strip, points[part], points[: part.stop])
            strip[:, part] /= 2  # The corner is its own mirror image, and is used twice.
            return strip

        run = self.resources.map if source.is_thread_safe else map
        self._strips = list(run(strip_of, list(spans(len(points), _STRIP_ROWS))[::-1]))

    def matvec(
        self, weights: Floats, rows: Indices, columns: Indices, dtype: DTypeLike = np.float64
    ) -> Floats:
        if dtype != self._dtype or rows is not self.everything or columns is not rows:
            return super().matvec(weights, rows, columns, dtype)
        vectors = np.zeros((len(weights), _padded(len(rows))), dtype)
        vectors[:, : len(rows)] = weights

        def share(first: int) -> Floats:
            sums = np.zeros(vectors.shape)
            for strip in self._strips[first::_N_TASKS]:
                for vector, own in zip(vectors, sums, strict=True):
                    _add_products(strip, vector, own)
            return sums

        return np.sum(self.resources.map(share, range(_N_TASKS)), axis=0)[:, : len(rows)]
