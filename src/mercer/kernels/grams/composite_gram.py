"""The Gram operators of sums and products of kernels, and of their constant and white terms."""

import math

import numpy as np
from numpy.typing import DTypeLike

from mercer.kernels import costs
from mercer.kernels.grams.gram import BLOCK_ROWS, Gram
from mercer.runtime.arrays import Floats, Indices, spans
from mercer.runtime.resources import Resources

_STRIPS_AT_ONCE = 16

Parts = list[tuple[float, Gram]]
"""A sum of operators, as (weight, operator) pairs."""


class ConstantGram(Gram):
    """K = 1."""

    entry_ns = costs.CONSTANT_ENTRY_NS
    is_symmetric = True

    def __init__(self, shape: tuple[int, int], resources: Resources) -> None:
        self.shape, self.resources = shape, resources

    @property
    def product_ns(self) -> float:
        return 0.0

    @property
    def float32_error(self) -> float:
        return 1e-7

    def _compute_diagonal(self) -> Floats:
        return np.ones(self.shape[0])

    def fill(self, out: Floats, rows: Indices, columns: Indices) -> None:
        out.fill(1)

    def add_to(self, out: Floats, rows: Indices, columns: Indices, weight: float) -> None:
        out += weight

    def matvec(
        self, weights: Floats, rows: Indices, columns: Indices, dtype: DTypeLike = np.float64
    ) -> Floats:
        return np.repeat(weights.sum(axis=1, keepdims=True, dtype=np.float64), len(rows), axis=1)


class IdentityGram(ConstantGram):
    """K = 1 between a point and itself, and otherwise 0."""

    def fill(self, out: Floats, rows: Indices, columns: Indices) -> None:
        out.fill(0)
        self.add_to(out, rows, columns, 1.0)

    def add_to(self, out: Floats, rows: Indices, columns: Indices, weight: float) -> None:
        # An index may be repeated, so each row meets a run of the sorted columns.
        order = np.argsort(columns, kind="stable")
        starts = np.searchsorted(columns, rows, "left", order)
        counts = np.searchsorted(columns, rows, "right", order) - starts
        for repeat in range(counts.max(initial=0)):
            down = np.flatnonzero(counts > repeat)
            out[down, order[starts[down] + repeat]] += weight

    def matvec(
        self, weights: Floats, rows: Indices, columns: Indices, dtype: DTypeLike = np.float64
    ) -> Floats:
        by_point = np.array([np.bincount(columns, row, self.shape[1]) for row in weights], float)
        return by_point.take(rows, axis=1)


class _CompositeGram(Gram):
    """An operator made of others, whose cost is the sum of theirs."""

    def __init__(self, grams: list[Gram]) -> None:
        self._grams = grams
        self.shape, self.resources = grams[0].shape, grams[0].resources
        self.is_symmetric = all(gram.is_symmetric for gram in grams)
        self.entry_ns = sum(gram.entry_ns for gram in grams)
        float32_ns = sum(gram.entry_ns / gram.float32_speedup for gram in grams)
        self.float32_speedup = self.entry_ns / float32_ns


class SumGram(_CompositeGram):
    """A sum of operators, each with a weight."""

    def __init__(self, parts: Parts) -> None:
        super().__init__([gram for _, gram in parts])
        self._parts = parts

    @property
    def product_ns(self) -> float:
        return sum(gram.product_ns for gram in self._grams)

    @property
    def float32_error(self) -> float:
        if not self._is_within_float32:
            return math.inf
        top = np.abs(self.diagonal).max()
        errors = [
            gram.float32_error * weight * np.abs(gram.diagonal).max()
            for weight, gram in self._parts
        ]
        return float(sum(errors) / top) if all(map(math.isfinite, errors)) else math.inf

    def _compute_diagonal(self) -> Floats:
        return np.sum([weight * gram.diagonal for weight, gram in self._parts], axis=0)

    def fill(self, out: Floats, rows: Indices, columns: Indices) -> None:
        self.fill_scaled(out, rows, columns, 1.0)

    def fill_scaled(self, out: Floats, rows: Indices, columns: Indices, weight: float) -> None:
        (own, first), *others = self._parts
        first.fill_scaled(out, rows, columns, weight * own)
        for own, gram in others:
            gram.add_to(out, rows, columns, weight * own)

    def matvec(
        self, weights: Floats, rows: Indices, columns: Indices, dtype: DTypeLike = np.float64
    ) -> Floats:
        sums = np.zeros((len(weights), len(rows)))
        for weight, gram in self._parts:
            sums += weight * gram.matvec(weights, rows, columns, dtype)
        return sums


class ProductGram(_CompositeGram):
    """The product of operators, entry by entry. Its products with vectors go a block at a time."""

    @property
    def float32_error(self) -> float:
        if not self._is_within_float32:
            return math.inf
        return sum(gram.float32_error for gram in self._grams)

    def _compute_diagonal(self) -> Floats:
        return np.prod([gram.diagonal for gram in self._grams], axis=0)

    def fill(self, out: Floats, rows: Indices, columns: Indices) -> None:
        self.fill_scaled(out, rows, columns, 1.0)

    def fill_scaled(self, out: Floats, rows: Indices, columns: Indices, weight: float) -> None:
        first, *others = self._grams
        first.fill_scaled(out, rows, columns, weight)
        for gram in others:
            gram.multiply_into(out, rows, columns)

    def matvec(
        self, weights: Floats, rows: Indices, columns: Indices, dtype: DTypeLike = np.float64
    ) -> Floats:
        weights = weights.astype(dtype, copy=False)
        is_symmetric = self.is_symmetric and rows is columns

        def multiply(strip: slice) -> tuple[Floats, Floats]:
            """Return the sums of a strip of rows, and what its mirror image adds above it."""
            height = strip.stop - strip.start
            own = np.zeros((len(weights), height))
            mirrored = np.zeros((len(weights), strip.start if is_symmetric else 0))
            parts = list(spans(len(columns), BLOCK_ROWS**2 // height))
            if is_symmetric:
                parts = [*spans(strip.start, BLOCK_ROWS**2 // height), strip]
            for part in parts:
                block = np.empty((height, part.stop - part.start), dtype)
                self.fill(block, rows[strip], columns[part])
                own += weights[:, part] @ block.T
                if is_symmetric and part != strip:
                    mirrored[:, part] = weights[:, strip] @ block
            return own, mirrored

        sums, strips = np.zeros((len(weights), len(rows))), list(spans(len(rows), BLOCK_ROWS))
        for wave in spans(len(strips), max(_STRIPS_AT_ONCE, self.resources.n_threads)):
            shares = self.resources.map(multiply, strips[wave])
            for strip, (own, mirrored) in zip(strips[wave], shares, strict=True):
                sums[:, strip] += own
                sums[:, : mirrored.shape[1]] += mirrored
        return sums


def _as_one_part(parts: Parts) -> tuple[float, Gram]:
    used = [(weight, gram) for weight, gram in parts if weight]
    if not used:
        _, gram = parts[0]
        return 0.0, ConstantGram(gram.shape, gram.resources)
    return used[0] if len(used) == 1 else (1.0, SumGram(used))


def sum_of_parts(parts: Parts) -> Gram:
    """Return the simplest operator for a sum."""
    weight, gram = _as_one_part(parts)
    return gram if weight == 1 else SumGram([(weight, gram)])


def product_of_sums(first: Parts, second: Parts) -> Parts:
    """Return the product. A constant only changes weights, and other sums stay unexpanded."""
    first_weight, first_gram = _as_one_part(first)
    second_weight, second_gram = _as_one_part(second)
    if type(first_gram) is ConstantGram:
        return [(first_weight * weight, gram) for weight, gram in second]
    if type(second_gram) is ConstantGram:
        return [(second_weight * weight, gram) for weight, gram in first]
    return [(first_weight * second_weight, ProductGram([first_gram, second_gram]))]
