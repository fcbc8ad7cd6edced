"""Learns the features of free text: ridge scores of the target, and an SVD of the TF-IDF."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from mercer.kernel_learning.duplicates import codes_of
from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.runtime.resources import Resources
from mercer.solvers.folds import N_FOLDS
from mercer.solvers.ridge.lanczos import cross_fitted_ridge
from mercer.tables.schema.columns import Column
from mercer.tables.schema.frames import pandas_frame
from mercer.tables.schema.ngrams import Vocabulary
from mercer.tables.schema.schema import Schema
from mercer.tables.schema.text_column import TextColumn, TextFeatures, fingerprints

_N_COMPONENTS, _MAX_SVD_ENTRIES = 12, 3_000_000
_MAX_SCORES = 100
_MIN_DEVIATIONS = 3.0
"""A score tells something if its correlation with the target is this far beyond chance."""


@dataclass(frozen=True)
class TextTargets:
    """What texts are scored against. Arrays have an entry for each row."""

    y: Any
    has_classes: bool
    weights: Floats
    folds: Indices | None = None
    """For cross-fitting, if rows depend on each other."""

    @property
    def columns(self) -> Rows:
        """The targets, or the commonest classes' indicators, of shape (n_rows, n_scores)."""
        if not self.has_classes:
            return np.asarray(self.y, float).reshape(len(self.weights), -1)[:, :_MAX_SCORES]
        codes = np.unique(self.y, return_inverse=True)[1].ravel()
        commonest = np.argsort(-np.bincount(codes, self.weights), kind="stable")
        return codes[:, None] == commonest[: 1 if len(commonest) == 2 else _MAX_SCORES]


def has_text(schema: Schema) -> bool:
    """Say whether any column is free text."""
    return any(isinstance(column, TextColumn) for column in schema.columns)


def text_codes(schema: Schema, X: Any) -> list[Floats]:
    """Return codes of shape (n_rows,) for each column of text, which only equal texts share."""
    texts = (k for k, column in enumerate(schema.columns) if isinstance(column, TextColumn))
    return [codes_of(pandas_frame(X).iloc[:, k].map(str)) for k in texts]


def _components(X: Rows) -> Floats:
    """Return the leading right singular vectors of some of the rows, as columns."""
    sample = X[:: 1 + X.nnz // _MAX_SVD_ENTRIES]
    count = min(_N_COMPONENTS, *sample.shape)
    if not count:
        return np.empty((X.shape[1], 0), X.dtype)
    return randomized_svd(sample, count, n_oversamples=4, n_iter=2, random_state=0)[2].T


def _deviations(scores: Floats, targets: Floats, weights: Floats) -> Floats:
    """Return each score's covariance with its target, in standard errors of chance."""
    scores, targets = (
        each - np.average(each, axis=0, weights=weights) for each in (scores, targets)
    )
    chance = np.sqrt(weights**2 @ scores**2 * np.average(targets**2, axis=0, weights=weights**2))
    return weights @ (scores * targets) / (chance + 1e-300)


def _learn(
    column: TextColumn, values: Any, targets: TextTargets, resources: Resources
) -> tuple[TextFeatures, bool]:
    """Return a column's features, and whether its scores tell anything of the target.

    Each distinct text is one row of the fit, so that no copy of a text tells it its own target.
    """
    cells, rows = column.tokenised(values), np.flatnonzero(targets.weights)
    all_texts = np.array(cells.texts, object)
    codes = codes_of(codes_of(all_texts)[cells.codes[rows]])
    firsts = rows[np.unique(codes, return_index=True)[1]]
    texts = all_texts[cells.codes[firsts]].tolist()
    shares = targets.weights[rows] / targets.weights[rows].mean()
    sums = sparse.csr_matrix((shares, (codes, rows)), (len(texts), len(targets.weights)))
    totals = np.bincount(codes, shares)
    means = sums @ targets.columns / totals[:, None]
    # Copies of a text share an effect of their own, so each further one tells less.
    weights = totals / np.sqrt(np.bincount(codes))
    hashes = fingerprints(texts)
    folds = hashes % N_FOLDS if targets.folds is None else targets.folds[firsts]
    vocabulary = Vocabulary.fit(texts)
    X = sparse.vstack(list(vocabulary.tfidf(texts)), format="csr")
    coef, intercept, scores = cross_fitted_ridge(X, means, weights, folds, resources)
    components = _components(X)
    order = np.argsort(hashes)
    features = TextFeatures(
        vocabulary,
        np.hstack([coef, components]),
        np.pad(intercept, (0, components.shape[1])),
        hashes[order],
        scores[order],
    )
    return features, _deviations(scores, means, weights).max() > _MIN_DEVIATIONS


def with_text_features(
    schema: Schema, X: Any, targets: TextTargets, resources: Resources, notes: list[str]
) -> Schema:
    """Return the schema with its text learnt. Text that tells nothing is only a category."""
    columns: list[Column] = list(schema.columns)
    for position, column in enumerate(schema.columns):
        if not isinstance(column, TextColumn):
            continue
        values = pandas_frame(X).iloc[:, position]
        features, is_telling = _learn(column, values, targets, resources)
        is_alone = sum(each.width for each in columns) == column.width - column.levels.width
        columns[position] = replace(column, features=features)
        if not is_telling and not is_alone:
            columns[position] = column.levels
            if not column.levels.width:
                notes.append(
                    f"Column {column.name!r} is left out: its words tell nothing of the target."
                )
    return replace(schema, columns=tuple(columns))
