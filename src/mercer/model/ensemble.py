"""A blend of kernel models. On many rows, each is solved in cells, and a row asks its cell."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mercer.kernels.column_maps import ColumnMaps
from mercer.kernels.grams.basis import Basis
from mercer.kernels.grams.operators import canonical
from mercer.kernels.kernel import Kernel
from mercer.model.model import Model
from mercer.runtime.arrays import Floats, Indices, Rows, dense
from mercer.runtime.resources import Resources

MIN_SHARE = 0.02
"""A class's least-squares score is raised to this before its logarithm is taken."""
_MAX_KEPT_CELLS = 8
"""Of more cells, the mapped rows would take too much memory to keep."""


@dataclass(frozen=True)
class SplitTree:
    """A complete binary tree. Node k sends a row to 2k + 2 if it is past the threshold, or 2k + 1.

    The leaves, from left to right, are the cells.
    """

    space: ColumnMaps
    directions: Floats
    """A row for each node, in the mapped columns."""
    thresholds: Floats

    @property
    def n_cells(self) -> int:
        """A power of two."""
        return len(self.thresholds) + 1

    def cells_of(self, X: Floats) -> Indices:
        """Return the cell of each row."""
        nodes = np.zeros(len(X), np.int64)
        if self.n_cells > 1:
            mapped = self.space(X)
            for _ in range(self.n_cells.bit_length() - 1):
                positions = np.einsum("ij,ij->i", mapped, self.directions[nodes])
                nodes = 2 * nodes + 1 + (positions > self.thresholds[nodes])
        return nodes - len(self.thresholds)


@dataclass(frozen=True)
class Leaf:
    """score[t](x) = sum_i coef[t, i] K(vectors[rows[i]], x) + intercept[t]."""

    rows: Indices
    coef: Floats
    intercept: Floats


@dataclass(frozen=True)
class InverseLink:
    """How a member's scores become the features that are blended. Arrays have a column of targets.

    A score is clipped to its limits. A bent one, s, then becomes (exp(bend s) - 1) / bend.
    """

    lowest: Floats
    highest: Floats
    bends: Floats
    has_logarithms: bool = False
    """Whether the scores are classes' shares, whose logarithms are a second feature."""

    def features(self, scores: Floats) -> list[Floats]:
        """Return arrays with a row for each score."""
        scores = scores.clip(self.lowest, self.highest)
        if self.bends.any():
            bends = np.where(self.bends == 0, 1.0, self.bends)
            scores = np.where(self.bends == 0, scores, np.expm1(self.bends * scores) / bends)
        if not self.has_logarithms:
            return [scores]
        logarithms = np.log(np.maximum(scores, MIN_SHARE))
        if len(scores) > 1:
            return [scores, logarithms]
        return [2 * scores - 1, logarithms - np.log(np.maximum(1 - scores, MIN_SHARE))]


def trend_scores(trends: tuple[ColumnMaps, ...], X: Floats, n_scores: int) -> Floats:
    """Return a row of sums for each map, or zeros without any."""
    scores = np.zeros((n_scores, len(X)))
    for row, trend in zip(scores, trends, strict=False):
        row += trend(X).sum(axis=1)
    return scores


def rows_by_cell(cells: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield each cell that occurs, and where."""
    order = np.argsort(cells, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
        if len(rows):
            yield int(cells[rows[0]]), rows


@dataclass(frozen=True)
class Member:
    """One kernel's model."""

    kernel: Kernel
    tree: SplitTree
    cells: tuple[Leaf, ...]
    reading: InverseLink
    trends: tuple[ColumnMaps, ...] = ()
    """If there are any, each score also gets the sum of its map's outputs."""

    @cached_property
    def _bases(self) -> dict[int, Basis]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_bases"}

    def _cell_scores(self, index: int, vectors: Floats, X: Floats, resources: Resources) -> Floats:
        cell = self.cells[index]
        basis = self._bases.get(index)
        if basis is None:
            basis = self.kernel.basis(vectors[cell.rows], keeps_tiny_values=False)
            if len(self.cells) <= _MAX_KEPT_CELLS:
                self._bases[index] = basis
        gram = basis.gram(X, resources)
        sums = gram.matvec(cell.coef, gram.everything, np.arange(len(cell.rows)))
        return sums + cell.intercept[:, None]

    def scores(self, vectors: Floats, X: Floats, resources: Resources) -> Floats:
        """Return the scores, with a column for each row of X."""
        scores = trend_scores(self.trends, X, len(self.reading.bends))
        if len(self.cells) == 1:
            return scores + self._cell_scores(0, vectors, X, resources)

        def score(share: tuple[int, Indices]) -> None:
            index, rows = share
            scores[:, rows] += self._cell_scores(index, vectors, X[rows], resources)

        resources.map(score, rows_by_cell(self.tree.cells_of(X)))
        return scores


@dataclass(frozen=True)
class TargetEncoding:
    """A further column for a category with many levels: the target's mean at each."""

    column: int
    means: Floats
    """One for each code, and a last one for the code -1."""

    def __call__(self, X: Floats) -> Floats:
        codes = X[:, self.column].clip(-1, len(self.means) - 1)
        return self.means[codes.astype(np.int64)]


@dataclass(frozen=True)
class Ensemble(Model):
    """score[t](x) = sum_f coef[t, f] feature_f[t](x) + intercept[t], over all members' features."""

    members: tuple[Member, ...]
    vectors: Floats
    """The training rows, with a further column for each of ``level_means``."""
    level_means: tuple[TargetEncoding, ...] = ()

    @property
    def width(self) -> int:
        return self.vectors.shape[1] - len(self.level_means)

    def _working_width(self, X: Rows) -> float:
        return self.width + 2 * max(len(member.tree.space.columns) for member in self.members)

    def extended(self, X: Rows) -> Floats:
        """Return the rows as the members take them."""
        X = canonical(dense(X))
        if not self.level_means:
            return X
        return np.column_stack([X, *(means(X) for means in self.level_means)])

    def _sums(self, X: Rows, resources: Resources) -> Floats:
        X = self.extended(X)
        sums = np.zeros((len(self.intercept), len(X)))
        weights = iter(self.coef.T)
        for member in self.members:
            for feature in member.reading.features(member.scores(self.vectors, X, resources)):
                sums += next(weights)[:, None] * feature
        return sums
