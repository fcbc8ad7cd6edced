"""The rows that a stage of the search works on, and their folds, each prepared once."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from mercer.preparation.table import Table
from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.runtime.memory import memory_budget
from mercer.tuning.folds import Fold
from mercer.tuning.prepared import Preparation, Recipe, take_rows

_MOST_KEPT_BYTES = 2**29


@dataclass(frozen=True)
class FoldData:
    """All rows, prepared by what one fold's training rows teach. The others have no weight."""

    preparation: Preparation
    X: Rows
    y: Any
    weights: Floats
    test: Indices
    X_test: Rows


@dataclass(frozen=True)
class FoldCache:
    """With a ``table``, X is encoded by it. ``folds=None`` leaves out each row in turn."""

    X: Any
    raw: Any
    """The user's own rows, if the scorer needs them."""
    y: Any
    weights: Floats
    table: Table | None
    recipe: Recipe
    folds: list[Fold] | None
    _kept: dict[Hashable, FoldData] = field(default_factory=dict, init=False)

    @property
    def n_folds(self) -> int:
        """Leave-one-out counts as one, since its predictions are scored together."""
        return 1 if self.folds is None else len(self.folds)

    def fold(self, index: int) -> Fold:
        """Return a fold's training and held-out rows."""
        everything = np.arange(len(self.y))
        return (everything, everything) if self.folds is None else self.folds[index]

    def last_folds(self, count: int) -> "FoldCache":
        """Return fewer folds. The last ones of a time series have the most to train on."""
        return self if self.folds is None else replace(self, folds=self.folds[-count:])

    def on_rows(self, rows: Indices, estimator: Any) -> "FoldCache":
        """Return the same folds of fewer rows, which are ascending, unless no fold is left."""
        folds = [
            (rows.searchsorted(train[np.isin(train, rows)]), np.flatnonzero(np.isin(rows, test)))
            for train, test in self.folds or []
        ]
        folds = [(train, test) for train, test in folds if len(train) > 1 and len(test) > 1]
        if not folds:
            return self

        def taken(X: Any) -> Any:
            X = take_rows(X, rows)
            return np.asarray(X)[:, rows] if get_tags(estimator).input_tags.pairwise else X

        raw = None if self.raw is None else taken(self.raw)
        y, weights = self.y[rows], self.weights[rows]
        return replace(self, X=taken(self.X), raw=raw, y=y, weights=weights, folds=folds)

    def prepared(self, index: int, estimator: Any, kind: Hashable) -> FoldData:
        """Return a fold as this estimator, and any other of its ``kind``, needs it."""
        key = index, kind
        if key in self._kept:
            return self._kept[key]
        train, test = self.fold(index)
        weights = self.weights * np.bincount(train, minlength=len(self.y))
        preparation, X, y = Preparation.fit(
            estimator, self.X, self.y, weights, self.recipe, self.table
        )
        data = FoldData(preparation, X, y, weights, test, X[test])
        if 8 * X.size * (len(self._kept) + 1) <= min(_MOST_KEPT_BYTES, memory_budget(None) / 4):
            self._kept[key] = data
        return data
