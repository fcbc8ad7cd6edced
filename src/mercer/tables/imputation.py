"""Multiple imputation, for blank cells in columns that had none in training.

The model has learnt nothing of such a cell. A Gaussian copula gives its likely values given the
rest of the row, and the answer is an average over those.
"""

from collections.abc import Collection, Iterator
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
from mercer.tables.schema.schema import Schema

N_DRAWS = 32
NORMAL_SCORES = np.linspace(-3.2, 3.2, 65)
"""A column's quantiles are kept at these."""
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
    """Each level's place in the order. Empty unless it is a category."""
    is_one_hot: bool
    is_complete: bool
    """Whether it had a value in every training row."""
    is_predictor: bool
    """Whether the draws of other columns depend on it."""

    @property
    def features(self) -> Indices:
        """Its positions in the encoded rows."""
        return self.start + np.arange(
            len(self.ranks) if self.is_one_hot else self.quantiles.shape[1]
        )

    def cells(self, X: Rows) -> Floats:
        """Return its part of encoded rows, in the form of ``quantiles``."""
        block = dense(X[:, self.start : self.features[-1] + 1])
        return (
            block @ np.arange(1.0, len(self.ranks) + 1)[:, None] - 1 if self.is_one_hot else block
        )

    def keys(self, cells: Floats) -> Floats:
        """Return the number by which each cell is ordered, or NaN if it is unknown."""
        if not len(self.ranks):
            return cells[:, 0]
        return np.append(self.ranks, np.nan)[cells[:, 0].astype(np.int64)]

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
        return cells == np.arange(len(self.ranks)) if self.is_one_hot else cells

    def fitted(self, X: Rows, target: Floats) -> "Marginal":
        """Return it with the order and the quantiles of these rows, of which some have a value."""
        cells, ranks = self.cells(X), self.ranks
        if len(ranks):
            codes = cells[:, 0].astype(np.int64) + 1
            sums, counts = (np.bincount(codes, each, len(ranks) + 1) for each in (target, None))
            ranks = rankdata(((sums + target.mean()) / (counts + 1))[1:], "ordinal").astype(float)
        keys = replace(self, ranks=ranks).keys(cells)
        order = np.argsort(keys)[: np.count_nonzero(~np.isnan(keys))]
        places = (ndtr(NORMAL_SCORES) * len(order)).astype(np.int64)
        return replace(self, ranks=ranks, quantiles=cells[order[places]])


def _marginals(schema: Schema, X: Rows, fixed: Collection[int | None]) -> Iterator[Marginal]:
    """Yield the unfitted marginal of each column but text, or of each position in a vector."""
    for source, group in groupby(range(schema.width), lambda k: schema.features[k].source):
        own = list(group)
        column = schema.columns[source] if schema.columns else None
        roles = {schema.features[k].role for k in own}
        if isinstance(column, CategoryColumn):
            if column.is_coded or not sparse.issparse(X):
                ranks = np.zeros(len(column.categories))
                yield Marginal(own[0], np.zeros((0, 1)), ranks, not column.is_coded, True, True)
        elif column is None or column.kind != "text":
            is_complete = roles.isdisjoint({"missing", "length"})
            is_whole = is_complete and roles != {"number"}
            for start in own if roles == {"number"} else own[:1]:
                quantiles = np.zeros((0, len(own) if is_whole else 1))
                yield Marginal(
                    start, quantiles, np.zeros(0), False, is_complete, start not in fixed
                )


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
        cls, schema: Schema, X: Rows, target: Floats, rows: Indices, fixed: Collection[int | None]
    ) -> "Imputer | None":
        """Fit to some encoded ``rows``. Return None if no column is complete.

        No draw depends on the ``fixed`` features, so an answer that is monotone in them stays so.
        """
        if sparse.issparse(X) and not schema.columns:
            return None
        rows = np.random.default_rng(0).permutation(rows)[:_MAX_ROWS]
        sample, marginals = X[rows], []
        for each in _marginals(schema, X, fixed):
            is_unknown = np.isnan(each.keys(each.cells(X)))
            if not is_unknown[rows].all():
                each = replace(each, is_complete=each.is_complete and not is_unknown.any())
                marginals.append(each.fitted(sample, target[rows]))
        if not any(each.is_complete for each in marginals):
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
    def complete(self) -> Indices:
        """The positions of the marginals whose blanks are imputed."""
        return np.flatnonzero([each.is_complete for each in self.marginals])

    @cached_property
    def _tests(self) -> tuple[Indices, Indices, Floats]:
        """Features, where each complete column's start among them, and its least known sum."""
        marginals = [self.marginals[k] for k in self.complete]
        parts = [each.features if each.is_one_hot else [each.start] for each in marginals]
        lows = [float(each.is_one_hot) if len(each.ranks) else -np.inf for each in marginals]
        return np.concatenate(parts), np.cumsum([0, *map(len, parts[:-1])]), np.array(lows)

    def sources(self, schema: Schema) -> Indices:
        """Return the position among the user's columns of each of ``complete``."""
        return np.array([schema.features[self.marginals[k].start].source for k in self.complete])

    def blanks(self, schema: Schema, raw: Any, X: Rows) -> Floats | None:
        """Return a mask of shape (n_rows, len(complete)), or None if no such cell is blank.

        X is ``raw`` encoded. Only the raw cells tell a blank from an unseen category.
        """
        features, starts, lows = self._tests
        sums = dense(X[:, features])
        if len(starts) < len(features):
            sums = np.add.reduceat(sums, starts, axis=1)
        is_known = sums >= lows
        if is_known.all():
            return None
        is_blank = ~is_known
        if len(doubtful := np.flatnonzero(is_blank.any(axis=0) & np.isfinite(lows))):
            sources = self.sources(schema)[doubtful]
            columns = (
                _BlankFlag(each.name, ("blank",), is_coded=True, missing=each.missing)
                if source in sources
                else UnusedColumn(each.name, "")
                for source, each in enumerate(schema.columns)
            )
            is_blank[:, doubtful] &= Schema(schema.n_inputs, tuple(columns)).encode(raw, False) > 0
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
            blank, own = self.complete[pattern], np.flatnonzero(numbers.ravel() == number)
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
