"""The rows that a stage of the search works on, and their folds, each prepared once."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from mercer.kernel_learning.learnt_kernel import LearntKernel
from mercer.kernel_learning.training_set import Fold
from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.runtime.memory import memory_budget
from mercer.tables.preprocessor import Preprocessor, ReadingConfig, take_rows
from mercer.tables.schema.schema import Schema

_MAX_KEPT_BYTES = 2**29


@dataclass(frozen=True)
class FoldData:
    """All rows, prepared by what one fold's training rows teach. The others have no weight."""

    preprocessor: Preprocessor
    X: Rows
    y: Any
    weights: Floats
    test: Indices
    X_test: Rows
    learnt: LearntKernel | None = None
    """What ``kernel="learned"`` stands for, if the training rows have taught it already."""

    def on_rows(self, rows: Indices, test: Indices) -> "FoldData":
        """Return fewer rows, prepared as before. ``test`` counts among those."""
        X = self.X[rows]
        return replace(
            self, X=X, y=self.y[rows], weights=self.weights[rows], test=test, X_test=X[test]
        )


@dataclass(frozen=True)
class FoldCache:
    """With a ``schema``, X is encoded by it. ``folds=None`` leaves out each row in turn."""

    X: Any
    raw: Any
    """The user's own rows, if the scorer needs them."""
    y: Any
    weights: Floats
    schema: Schema | None
    config: ReadingConfig
    folds: list[Fold] | None
    taught: tuple[FoldData, ...] = ()
    """Each fold with the kernel that it has taught, if all candidates are to use those."""
    _kept: dict[Hashable, FoldData] = field(default_factory=dict, init=False)

    @property
    def n_folds(self) -> int:
        """Leave-one-out counts as one, since its predictions are scored together."""
        return 1 if self.folds is None else len(self.folds)

    def fold(self, index: int) -> Fold:
        """Return a fold's training and held-out rows."""
        everything = np.arange(len(self.y))
        return Fold(everything, everything) if self.folds is None else self.folds[index]

    def last_folds(self, count: int) -> "FoldCache":
        """Return fewer folds. The last ones of a time series have the most to train on."""
        if self.folds is None:
            return self
        return replace(self, folds=self.folds[-count:], taught=self.taught[-count:])

    def on_rows(self, rows: Indices, estimator: Any) -> "FoldCache":
        """Return the same folds of fewer rows, which are ascending, unless no fold is left."""
        folds = [
            Fold(rows.searchsorted(train[np.isin(train, rows)]), np.isin(rows, test).nonzero()[0])
            for train, test in self.folds or []
        ]
        kept = [index for index, fold in enumerate(folds) if min(map(len, fold)) > 1]
        if not kept:
            return self
        taught = [self.taught[k].on_rows(rows, folds[k].held_out) for k in kept if self.taught]

        def taken(X: Any) -> Any:
            X = take_rows(X, rows)
            return np.asarray(X)[:, rows] if get_tags(estimator).input_tags.pairwise else X

        return replace(
            self,
            X=taken(self.X),
            raw=None if self.raw is None else taken(self.raw),
            y=self.y[rows],
            weights=self.weights[rows],
            folds=[folds[index] for index in kept],
            taught=tuple(taught),
        )

    def prepared(self, index: int, estimator: Any, kind: Hashable) -> FoldData:
        """Return a fold as this estimator, and any other of its ``kind``, needs it."""
        if self.taught:
            return self.taught[index]
        key = index, kind
        if key in self._kept:
            return self._kept[key]
        train, test = self.fold(index)
        weights = self.weights * np.bincount(train, minlength=len(self.y))
        preprocessor, X, y = Preprocessor.fit(
            estimator, self.X, self.y, weights, self.config, self.schema
        )
        data = FoldData(preprocessor, X, y, weights, test, X[test])
        if 8 * X.size * (len(self._kept) + 1) <= min(_MAX_KEPT_BYTES, memory_budget(None) / 4):
            self._kept[key] = data
        return data
