"""A fitted ensemble of additive and kernel models. A kernel is solved in the leaves of a tree."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from mercer.kernels.catalogue import RBF
from mercer.kernels.column_maps import ColumnMaps
from mercer.kernels.grams.operators import canonical
from mercer.kernels.kernel import Kernel
from mercer.model.additive import AdditiveModel
from mercer.model.expansion import KernelExpansion
from mercer.model.model import Model, WithCaches
from mercer.runtime.arrays import Floats, Indices, Rows, dense, spans
from mercer.runtime.resources import Resources

MAX_SCORE = 40.0
"""Logits and logarithms are clipped to this, so that their exponentials stay finite."""
MAX_LOG = 600.0
MIN_SHARE = 0.02
"""A class's least-squares score is raised to this before its logarithm is taken."""
_MAX_CACHED_ROWS = 26_000
"""In all of a member's leaves. The mapped forms of more would take too much memory to keep."""
_TASK_ROWS = 512


@dataclass(frozen=True)
class SplitTree:
    """A complete binary tree. Node k sends a row to 2k + 2 if it is past the threshold, or 2k + 1.

    The leaves are numbered from left to right.
    """

    space: ColumnMaps
    directions: Floats
    """Of shape (n_nodes, n_mapped_columns)."""
    thresholds: Floats

    @property
    def n_leaves(self) -> int:
        """A power of two."""
        return len(self.thresholds) + 1

    def leaves_of(self, X: Floats) -> Indices:
        """Return the leaf of each row, of shape (n_rows,)."""
        nodes = np.zeros(len(X), np.int64)
        if self.n_leaves > 1:
            mapped = self.space(X)
            for _ in range(self.n_leaves.bit_length() - 1):
                positions = np.einsum("ij,ij->i", mapped, self.directions[nodes])
                nodes = 2 * nodes + 1 + (positions > self.thresholds[nodes])
        return nodes - len(self.thresholds)


@dataclass(frozen=True)
class Leaf:
    """One leaf's model: score[t](x) = sum_i coef[t, i] K(vectors[rows[i]], x) + intercept[t]."""

    rows: Indices
    coef: Floats
    intercept: Floats


@dataclass(frozen=True)
class InverseLink:
    """Turns a member's scores into the features that are stacked. Arrays have shape (n_scores, 1).

    A score s is clipped to its bounds. Under a log transform of strength k, it then becomes
    (exp(k s) - 1) / k.
    """

    lowest: Floats
    highest: Floats
    strengths: Floats
    has_logarithms: bool = False
    """Whether the scores are classes' shares, whose logarithms are a second feature."""

    @classmethod
    def identity(cls, n_scores: int) -> "InverseLink":
        """Return the link that leaves scores as they are."""
        limit = np.full((n_scores, 1), np.finfo(float).max)
        return cls(-limit, limit, np.zeros_like(limit))

    def features(self, scores: Floats) -> list[Floats]:
        """Return one or two arrays of the shape of ``scores``, which is (n_scores, n_rows)."""
        scores = scores.clip(self.lowest, self.highest)
        if self.strengths.any():
            grown = np.expm1(self.strengths * scores)
            scores = np.divide(grown, self.strengths, out=scores, where=self.strengths != 0)
        if not self.has_logarithms:
            return [scores]
        logarithms = np.log(np.maximum(scores, MIN_SHARE))
        if len(scores) > 1:
            return [scores, logarithms]
        return [2 * scores - 1, logarithms - np.log(np.maximum(1 - scores, MIN_SHARE))]


def additive_scores(additive: tuple[ColumnMaps, ...], X: Floats, n_scores: int) -> Floats:
    """Return the sum of each map's outputs, of shape (n_scores, n_rows), or zeros without maps."""
    scores = np.zeros((n_scores, len(X)))
    for row, column_map in zip(scores, additive, strict=False):
        row += column_map(X).sum(axis=1)
    return scores


def rows_by_leaf(leaves: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield each leaf that occurs, and the positions at which it does."""
    order, counts = leaves.argsort(kind="stable"), np.bincount(leaves)
    ends = counts.cumsum()
    for leaf in counts.nonzero()[0].tolist():
        yield leaf, order[ends[leaf] - counts[leaf] : ends[leaf]]


def _in_tasks(function: Callable[[Floats], Floats], X: Floats, resources: Resources) -> Floats:
    """Return ``function(X)``, whose last axis is the rows', computed on all threads."""
    if len(X) <= _TASK_ROWS:
        return function(X)
    return np.hstack(resources.map(function, (X[part] for part in spans(len(X), _TASK_ROWS))))


@dataclass(frozen=True)
class Member(WithCaches):
    """One kernel's model."""

    kernel: Kernel
    tree: SplitTree
    leaves: tuple[Leaf, ...]
    inverse_link: InverseLink
    additive: tuple[ColumnMaps, ...] = ()
    """In files of format 2, each score may also get the sum of a map's outputs."""

    @cached_property
    def _expansions(self) -> dict[int, KernelExpansion] | None:
        """Those of the leaves that have been used, unless they are too large to keep."""
        return {} if sum(len(leaf.rows) for leaf in self.leaves) <= _MAX_CACHED_ROWS else None

    def _expansion(self, index: int, vectors: Floats) -> KernelExpansion:
        leaf, known = self.leaves[index], {} if self._expansions is None else self._expansions
        if index not in known:
            known[index] = KernelExpansion(self.kernel.terms(), vectors[leaf.rows], leaf.coef)
        return known[index]

    def scores(self, vectors: Floats, X: Floats, resources: Resources) -> Floats:
        """Return the scores, of shape (n_scores, n_rows)."""
        scores = additive_scores(self.additive, X, len(self.inverse_link.strengths))
        size = len(X) if self._expansions is None else _TASK_ROWS

        def score(task: tuple[int, Indices]) -> None:
            index, rows = task
            sums = self._expansion(index, vectors)(X[rows])
            scores[:, rows] += sums + self.leaves[index].intercept[:, None]

        by_leaf = rows_by_leaf(_in_tasks(self.tree.leaves_of, X, resources))
        tasks = [(index, rows[part]) for index, rows in by_leaf for part in spans(len(rows), size)]
        resources.map(score, tasks)
        return scores

    def features(self, scores: Floats) -> list[Floats]:
        """Return what is stacked."""
        return self.inverse_link.features(scores)

    def column_variances(self, X: Floats) -> Floats:
        """Return the variance of each column's maps, of shape (n_features,)."""
        space = self.tree.space
        return np.bincount(space.columns, space(X).var(axis=0), X.shape[1])


@dataclass(frozen=True)
class AdditiveMember:
    """An additive model, with ``Member``'s methods."""

    model: AdditiveModel
    inverse_link: InverseLink
    """With a strength of 1 the scores are logarithms, and the feature is their exponential."""

    def scores(self, vectors: Floats, X: Floats, resources: Resources) -> Floats:
        """Return the scores, of shape (n_scores, n_rows)."""
        return _in_tasks(self.model.scores, X, resources)

    def features(self, scores: Floats) -> list[Floats]:
        """Return what is stacked."""
        return [self.inverse_link.features(scores)[0] + self.inverse_link.strengths]

    def feature_at(self, X: Floats) -> Floats:
        """Return the one feature of some rows, of shape (n_scores, n_rows), on this thread."""
        return self.features(self.model.scores(X))[0]

    def column_variances(self, X: Floats) -> Floats:
        """Return the variance of each column's tables, of shape (n_features,)."""
        return self.model.column_variances(X)


@dataclass(frozen=True)
class CentresMember(WithCaches):
    """A radial basis function network, with ``Member``'s methods. Its centres are no rows.

    score[t](x) = sum_i coef[t, i] exp(-|h mixing - centres[i]|^2) + slopes[t] . h + intercept[t],
    where h = maps(x).
    """

    maps: ColumnMaps
    mixing: Floats
    centres: Floats
    coef: Floats
    slopes: Floats
    intercept: Floats
    inverse_link: InverseLink

    kernel: ClassVar[Kernel] = RBF(gamma=1.0)

    @cached_property
    def _expansion(self) -> KernelExpansion:
        return KernelExpansion(self.kernel.terms(), self.centres, self.coef)

    def _scores(self, X: Floats) -> Floats:
        mapped = self.maps(X)
        linear = self.slopes @ mapped.T + self.intercept[:, None]
        return linear + self._expansion(mapped @ self.mixing)

    def scores(self, vectors: Floats, X: Floats, resources: Resources) -> Floats:
        """Return the scores, of shape (n_scores, n_rows)."""
        return _in_tasks(self._scores, X, resources)

    def features(self, scores: Floats) -> list[Floats]:
        """Return what is stacked."""
        return self.inverse_link.features(scores)

    def column_variances(self, X: Floats) -> Floats:
        """Return the variance of each column's mixed maps, of shape (n_features,)."""
        variances = self.maps(X).var(axis=0) * (self.mixing**2).sum(axis=1)
        return np.bincount(self.maps.columns, variances, X.shape[1])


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

    members: tuple[Member | AdditiveMember | CentresMember, ...]
    vectors: Floats
    """The training rows, with a further column for each of ``encodings``. A student has none."""
    space: ColumnMaps
    """Maps rows so that they are about as far apart as they are for the first kernel."""
    encodings: tuple[TargetEncoding, ...] = ()
    has_log_link: bool = False
    """Whether the prediction is the exponential of the score."""
    exposure: int | None = None
    """The column that multiplies that prediction, if there is one."""

    @property
    def width(self) -> int:
        return self.vectors.shape[1] - len(self.encodings)

    @property
    def kernel_members(self) -> list[Member]:
        """The members that sum over training rows."""
        return [member for member in self.members if isinstance(member, Member)]

    @property
    def has_additive_terms(self) -> bool:
        """Whether any additive member is more than a constant."""
        return any(isinstance(each, AdditiveMember) and each.model.tables for each in self.members)

    def _working_width(self, X: Rows) -> float:
        return self.width + 2 * len(self.space.columns)

    def extended(self, X: Rows) -> Floats:
        """Return the rows as the members take them, with their target encodings appended."""
        X = canonical(dense(X))
        if not self.encodings:
            return X
        return np.column_stack([X, *(means(X) for means in self.encodings)])

    def embedding(self, X: Rows) -> Floats:
        return self.space(self.extended(X))

    def column_variances(self, X: Floats) -> Floats:
        X, totals = self.extended(X), np.zeros(self.vectors.shape[1])
        for member in self.members:
            variances = member.column_variances(X)
            totals += variances / (variances.sum() or 1)
        if self.exposure is not None:
            totals[self.exposure] = totals.max() or 1
        sources = [*range(self.width), *(each.column for each in self.encodings)]
        return np.bincount(sources, totals)

    def linear_weights(self) -> None:
        return None

    def predict(
        self, X: Rows, resources: Resources, finish: Callable[[Floats], Floats] = np.asarray
    ) -> Floats:
        if not self.has_log_link:
            return super().predict(X, resources, finish)
        means = np.exp(super().predict(X, resources).clip(max=MAX_LOG))
        return finish(means if self.exposure is None else means * dense(X[:, [self.exposure]]))

    def _sums(self, X: Rows, resources: Resources) -> Floats:
        X = self.extended(X)
        sums = np.zeros((len(self.intercept), len(X)))
        weights = iter(self.coef.T)
        for member in self.members:
            for feature in member.features(member.scores(self.vectors, X, resources)):
                sums += next(weights)[:, None] * feature
        return sums
