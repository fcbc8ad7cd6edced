"""Multiple imputation, for blank cells in columns that had too few in training to learn from.

The model knows nothing of such a cell, or only a few rows' targets. A Gaussian copula gives its
likely values given the rest of the row, and the answer is an average over those.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import groupby
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, ndtr, ndtri, softmax
from scipy.stats import rankdata

from mercer.runtime.arrays import Floats, Indices, Rows, dense, spans
from mercer.tables.schema.category_column import CategoryColumn
from mercer.tables.schema.cells import NO_VALUE, Cells, folded
from mercer.tables.schema.columns import UnusedColumn
from mercer.tables.schema.scalar_column import ScalarColumn
from mercer.tables.schema.schema import Schema
from mercer.tables.schema.text_column import TextColumn
from mercer.tables.schema.vector_column import VectorColumn

N_DRAWS = 32
NORMAL_SCORES = np.linspace(-3.2, 3.2, 65)
"""A column's quantiles are kept at these."""
_FEW_BLANKS, _MAX_IMPUTED_SHARE, _MIN_IMPUTED_ROWS = 20, 0.01, 3
_MIN_TELLING_BLANKS, _MIN_DEVIATIONS = 5, 3.0
_MAX_ROWS, _MAX_LOADINGS, _MIN_FACTORS = 5000, 5000, 4
_MAX_CORRELATED_ENTRIES, _MAX_BATCH_ENTRIES = 10**6, 2**21
_TINY = 1e-300


@dataclass(frozen=True)
class Marginal:
    """One column's distribution. A category's levels are ordered by their mean target."""

    start: int
    """Its first feature."""
    quantiles: Floats
    """Its features, or a category's code, at each of ``NORMAL_SCORES``."""
    ranks: Floats
    """Each level's place in the order, and last that of none. Empty unless it is a category."""
    is_one_hot: bool
    is_imputed: bool
    is_predictor: bool
    """Whether the draws of other columns depend on it."""
    length: int | None = None
    """For a part of a text, the feature of that text's length, which is 0 if it is blank."""

    @property
    def features(self) -> Indices:
        """Its positions in the encoded rows."""
        return self.start + np.arange(
            len(self.ranks) - 1 if self.is_one_hot else self.quantiles.shape[1]
        )

    def cells(self, X: Rows) -> Floats:
        """Return its part of encoded rows, in the form of ``quantiles``."""
        block = dense(X[:, self.start : self.features[-1] + 1])
        return block @ np.arange(1.0, len(self.ranks))[:, None] - 1 if self.is_one_hot else block

    def keys(self, cells: Floats) -> Floats:
        """Return the number by which each cell is ordered, or NaN if it is unknown."""
        return self.ranks[cells[:, 0].astype(np.int64)] if len(self.ranks) else cells[:, 0]

    def normal_scores(self, X: Rows) -> Floats:
        """Return each row's normal score: that of the middle rank among ties, and 0 if unknown."""
        keys, knots, levels = (
            self.keys(self.cells(X)),
            self.keys(self.quantiles),
            ndtr(NORMAL_SCORES),
        )
        twice = np.interp(keys, knots, levels) + np.interp(-keys, -knots[::-1], levels[::-1])
        return np.nan_to_num(ndtri(twice / 2))

    def encoded(self, scores: Floats) -> Floats:
        """Return the features that normal scores stand for, along a new last axis."""
        cells = self.quantiles[((NORMAL_SCORES[1:] + NORMAL_SCORES[:-1]) / 2).searchsorted(scores)]
        return cells == np.arange(len(self.ranks) - 1) if self.is_one_hot else cells

    def fitted(self, cells: Floats, target: Floats) -> "Marginal":
        """Return it with the order and the quantiles of some ``cells``, none of which is blank."""
        ranks = self.ranks
        if len(ranks):
            codes = cells[:, 0].astype(np.int64) % len(ranks)
            sums, counts = (np.bincount(codes, each, len(ranks)) for each in (target, None))
            ranks = rankdata((sums + target.mean()) / (counts + 1), "ordinal").astype(float)
            ranks[-1] = ranks[-1] if counts[-1] else np.nan
        order = np.argsort(replace(self, ranks=ranks).keys(cells))
        places = (ndtr(NORMAL_SCORES) * len(order)).astype(np.int64)
        return replace(self, ranks=ranks, quantiles=cells[order[places]])


def _has_words_for_numbers(column: Any, X: Rows, features: list[int]) -> bool:
    """Say whether a column has a category in place of its number in some of the rows X."""
    if not isinstance(column, ScalarColumn) or not column.rest or not column.rest.width:
        return False
    lacks_number = np.isnan(dense(X[:, features[:1]])[:, 0])
    rests = dense(X[lacks_number][:, features[-column.rest.width :]])
    return bool((rests >= (0 if column.rest.is_coded else 1)).any())


def _marginals(schema: Schema, X: Rows, fixed: Collection[int | None]) -> Iterator[Marginal]:
    """Yield the unfitted marginal of each column, or of each feature of a text or a vector."""

    def numbers(start: int, width: int = 1) -> Marginal:
        return Marginal(start, np.zeros((0, width)), np.zeros(0), False, True, start not in fixed)

    def levels(start: int, column: CategoryColumn) -> list[Marginal]:
        if not column.width or (sparse.issparse(X) and not column.is_coded):
            return []
        ranks = np.zeros(len(column.categories) + 1)
        return [replace(numbers(start), ranks=ranks, is_one_hot=not column.is_coded)]

    for source, group in groupby(range(schema.width), lambda k: schema.features[k].source):
        own = list(group)
        column = schema.columns[source] if schema.columns else None
        if isinstance(column, CategoryColumn):
            yield from levels(own[0], column)
        elif isinstance(column, TextColumn):
            others = own[column.levels.width :]
            for each in *levels(own[0], column.levels), *map(numbers, others):
                yield replace(each, length=others[0])
        elif getattr(column, "is_ragged", False) or _has_words_for_numbers(column, X, own):
            # A short vector, or a word in place of a number, lacks a number but is no blank.
            yield replace(numbers(own[0]), is_imputed=False)
        else:
            # A missing indicator goes with the number before it, so that a draw clears it.
            last = column.size - 1 if isinstance(column, VectorColumn) else 0
            yield from map(numbers, own[:last])
            yield numbers(own[last], len(own) - last)


@cache
def _draws(n_columns: int) -> tuple[Floats, Floats]:
    """Return stratified normal draws, of shape (N_DRAWS, n_columns), and their weights.

    Those of few columns are spread more widely, and weighted back, so as to reach the tails.
    """
    points = np.random.default_rng(0).normal(size=(N_DRAWS // 2, n_columns))
    # Orthogonal columns and mirrored rows leave no correlation or skew to chance.
    left, _, right = np.linalg.svd(points, full_matrices=False)
    points = np.vstack([left @ right, -left @ right])
    spread = 1 + 0.4 / n_columns**2
    draws = spread * ndtri((rankdata(points, axis=0) - 0.5) / N_DRAWS)
    return draws, softmax((draws**2).sum(axis=1) * (1 / spread**2 - 1) / 2)


def averaged(values: Floats, weights: Floats) -> Floats:
    """Return each row's mean, from values that have ``N_DRAWS`` consecutive rows for it."""
    return np.einsum("rd...,d->r...", values.reshape(-1, N_DRAWS, *values.shape[1:]), weights)


def averaged_logits(logits: Floats, weights: Floats) -> Floats:
    """Return the logits of each row's mean probabilities. Two classes have one column, or none."""
    if logits.size == len(logits):
        sides = (averaged(expit(sign * logits), weights).clip(_TINY) for sign in (1, -1))
        return np.subtract(*map(np.log, sides))
    logs = np.log(averaged(softmax(logits, axis=1), weights).clip(_TINY))
    return logs + (averaged(logits, weights) - logs).mean(axis=1, keepdims=True)


class _BlankFlag(CategoryColumn):
    """Reads a category as 1 where it is blank, and as 0 where it is any word, even a new one."""

    def encode(self, values: Any, checks: bool) -> list[Floats]:
        cells = Cells.from_series(values).blanked(self.missing)
        return [cells.map(lambda text: folded(text) in NO_VALUE)]


class _BlankTest:
    """Finds the blank cells of some marginals. A rare or unseen category is not one."""

    def __init__(self, marginals: Sequence[Marginal]) -> None:
        parts, lows = zip(*map(self._features_and_least_sum, marginals), strict=True)
        self.features, self.lows = np.concatenate(parts), np.array(lows)
        self.starts = np.cumsum([0, *map(len, parts[:-1])])
        self.is_category = np.array([len(m.ranks) > 0 and m.length is None for m in marginals])

    @staticmethod
    def _features_and_least_sum(marginal: Marginal) -> tuple[Any, float]:
        if marginal.length is not None:
            return [marginal.length], _TINY
        if marginal.is_one_hot:
            return marginal.features, 1.0
        return [marginal.start], 0.0 if len(marginal.ranks) else -np.inf

    def __call__(self, schema: Schema, raw: Any, X: Rows) -> Floats:
        """Return a mask of shape (n_rows, n_marginals). X is ``raw`` encoded."""
        sums = dense(X[:, self.features])
        if len(self.starts) < len(self.features):
            sums = np.add.reduceat(sums, self.starts, axis=1)
        is_blank = ~(sums >= self.lows)
        if is_blank.any() and len(doubtful := np.flatnonzero(is_blank.any(0) & self.is_category)):
            sources = {schema.features[k].source for k in self.features[self.starts[doubtful]]}
            columns = (
                _BlankFlag(each.name, ("blank",), is_coded=True, missing=each.missing)
                if source in sources
                else UnusedColumn(each.name, "")
                for source, each in enumerate(schema.columns)
            )
            is_blank[:, doubtful] &= Schema(schema.n_inputs, tuple(columns)).encode(raw, False) > 0
        return is_blank


def _are_telling(is_blank: Floats, target: Floats) -> bool:
    """Say whether the targets of a column's blank rows differ from the others' beyond chance."""
    if len(own := target[is_blank]) < _MIN_TELLING_BLANKS:
        return False
    chance = max(own.std(), target.std()) / np.sqrt(len(own))
    return abs(own.mean() - target.mean()) > _MIN_DEVIATIONS * chance


def _has_few(is_blank: Floats, target: Floats) -> Floats:
    """Return True for each column with too few blanks to learn from, of shape (n_columns,).

    The limit is lower if those columns' blanks together would be ordinary among the rows.
    """
    counts = is_blank.sum(axis=0)
    is_few = counts < _FEW_BLANKS
    is_few[is_few] = [not _are_telling(is_blank[:, k], target) for k in np.flatnonzero(is_few)]
    max_rows = max(_MAX_IMPUTED_SHARE * len(target), _MIN_IMPUTED_ROWS)
    while is_blank[:, is_few].any(axis=1).sum() > max_rows:
        is_few &= counts < counts[is_few].max()
    return is_few


@dataclass(frozen=True)
class Imputer:
    """A Gaussian copula: the normal scores' covariance is loadings loadings' + diag(noise)."""

    marginals: tuple[Marginal, ...]
    means: Floats
    scales: Floats
    """These standardise the normal scores, whose variance ties make less than 1."""
    loadings: Floats
    """Of shape (n_marginals, n_factors)."""
    noise: Floats

    @classmethod
    def fit(
        cls,
        schema: Schema,
        raw: Any,
        X: Rows,
        target: Floats,
        rows: Indices,
        fixed: Collection[int | None],
    ) -> "Imputer | None":
        """Fit to some ``rows`` of X, which is ``raw`` encoded. None if no column is to be imputed.

        No draw depends on the ``fixed`` features, so an answer that is monotone in them stays so.
        """
        if sparse.issparse(X) and not schema.columns:
            return None
        if not (unfitted := list(_marginals(schema, X, fixed))):
            return None
        rows = np.random.default_rng(0).permutation(rows)
        is_blank = _BlankTest(unfitted)(schema, raw, X)[rows]
        is_imputed = _has_few(is_blank, target[rows]) & [each.is_imputed for each in unfitted]
        sample, target = X[rows[:_MAX_ROWS]], target[rows[:_MAX_ROWS]]
        marginals = []
        for k, each in enumerate(unfitted):
            if (is_known := ~is_blank[:_MAX_ROWS, k]).any():
                fitted = each.fitted(each.cells(sample)[is_known], target[is_known])
                marginals.append(replace(fitted, is_imputed=bool(is_imputed[k])))
        if not any(each.is_imputed for each in marginals):
            return None
        sample = sample[: max(2, _MAX_CORRELATED_ENTRIES // len(marginals))]
        scores = np.column_stack([each.normal_scores(sample) for each in marginals])
        means, scales = scores.mean(axis=0), np.maximum(scores.std(axis=0), 1e-3)
        n_rows, width = scores.shape
        # Few rows make columns seem to tell more of each other than they do.
        scores = (scores - means) / scales / np.sqrt(n_rows + width)
        n_factors = max(_MIN_FACTORS, _MAX_LOADINGS // width)
        loadings = _principal_loadings(scores, n_factors)
        return cls(tuple(marginals), means, scales, loadings, 1 - (loadings**2).sum(axis=1))

    @cached_property
    def imputed(self) -> Indices:
        """The positions of the marginals whose blanks are imputed."""
        return np.flatnonzero([each.is_imputed for each in self.marginals])

    @cached_property
    def _blank_test(self) -> _BlankTest:
        return _BlankTest([self.marginals[k] for k in self.imputed])

    def sources(self, schema: Schema) -> Indices:
        """Return the position among the user's columns of each of ``imputed``."""
        return np.array([schema.features[self.marginals[k].start].source for k in self.imputed])

    def blanks(self, schema: Schema, raw: Any, X: Rows) -> Floats | None:
        """Return a mask of shape (n_rows, len(imputed)), or None if no such cell is blank."""
        is_blank = self._blank_test(schema, raw, X)
        return is_blank if is_blank.any() else None

    def _conditional(self, blank: Indices) -> tuple[Indices, Floats, Floats]:
        """Return the predictors of some marginals, their coefficients, and a covariance's root."""
        known = np.setdiff1d(np.flatnonzero([each.is_predictor for each in self.marginals]), blank)
        weighted = self.loadings[known] / self.noise[known, None]
        precision = np.eye(self.loadings.shape[1]) + weighted.T @ self.loadings[known]
        gains = np.linalg.solve(precision, self.loadings[blank].T)
        covariance = self.loadings[blank] @ gains + np.diag(self.noise[blank])
        return known, weighted @ gains, np.linalg.cholesky(covariance)

    def completions(self, X: Rows, is_blank: Floats) -> Iterator[tuple[Indices, Floats, Floats]]:
        """Yield batches of the rows with blanks: positions, ``N_DRAWS`` copies of each, weights."""
        rows = np.flatnonzero(is_blank.any(axis=1))
        X = X[rows]
        scores = np.column_stack([each.normal_scores(X) for each in self.marginals])
        scores = (scores - self.means) / self.scales
        patterns, numbers = np.unique(is_blank[rows], axis=0, return_inverse=True)
        for number, pattern in enumerate(patterns):
            blank, own = self.imputed[pattern], np.flatnonzero(numbers.ravel() == number)
            known, coef, root = self._conditional(blank)
            draws, weights = _draws(len(blank))
            for part in spans(len(own), _MAX_BATCH_ENTRIES // (N_DRAWS * max(X.shape[1], 64))):
                drawn = (scores[own[part]][:, known] @ coef)[:, None] + draws @ root.T
                copies = dense(X[own[part]]).repeat(N_DRAWS, axis=0)
                for index, column in zip(blank, drawn.reshape(len(copies), -1).T, strict=True):
                    marginal = self.marginals[index]
                    copies[:, marginal.features] = marginal.encoded(column)
                yield rows[own[part]], copies, weights


def _principal_loadings(scores: Floats, count: int) -> Floats:
    """Return L, with up to ``count`` columns, for which L L' is nearest to scores' scores."""
    is_wide = scores.shape[1] > len(scores)
    values, vectors = np.linalg.eigh(scores @ scores.T if is_wide else scores.T @ scores)
    values, vectors = values[-count:].clip(0), vectors[:, -count:]
    return scores.T @ vectors if is_wide else vectors * np.sqrt(values)
