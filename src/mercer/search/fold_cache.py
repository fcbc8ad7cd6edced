"""The rows and folds of one stage of the search. Each fold is preprocessed once."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from mercer.formulations.training import Fold
from mercer.kernel_learning.learnt_kernel import LearntKernel
from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.runtime.memory import memory_budget
from mercer.tables.dataset import Dataset
from mercer.tables.preprocessor import Preprocessor

_MAX_KEPT_BYTES = 2**29


@dataclass(frozen=True)
class FoldData:
    """All rows, preprocessed as fitted to one fold's training rows. The others have weight 0."""

    preprocessor: Preprocessor
    X: Rows
    y: Any
    weights: Floats
    test: Indices
    X_test: Rows
    learnt: LearntKernel | None = None
    """The kernel that ``kernel="learned"`` stands for, if already fitted to the training rows."""

    def subset(self, rows: Indices, test: Indices) -> "FoldData":
        """Return some of the rows, with the same preprocessor. ``test`` indexes into ``rows``."""
        X = self.X[rows]
        return replace(
            self, X=X, y=self.y[rows], weights=self.weights[rows], test=test, X_test=X[test]
        )


@dataclass(frozen=True)
class FoldCache:
    """A dataset and its folds. ``folds=None`` leaves out each row in turn."""

    dataset: Dataset
    folds: list[Fold] | None
    learnt_folds: tuple[FoldData, ...] = ()
    """Each fold's data with its learnt kernel, if all candidates are to use those."""
    _kept: dict[Hashable, FoldData] = field(default_factory=dict, init=False)

    @property
    def n_rows(self) -> int:
        """How many rows there are, with or without weight."""
        return len(self.dataset.y)

    @property
    def n_folds(self) -> int:
        """Leave-one-out counts as one, since its predictions are scored together."""
        return 1 if self.folds is None else len(self.folds)

    def fold(self, index: int) -> Fold:
        """Return a fold's training and held-out rows."""
        everything = np.arange(self.n_rows)
        return Fold(everything, everything) if self.folds is None else self.folds[index]

    def last_folds(self, count: int) -> "FoldCache":
        """Return fewer folds. The last ones of a time series have the most to train on."""
        if self.folds is None:
            return self
        return replace(self, folds=self.folds[-count:], learnt_folds=self.learnt_folds[-count:])

    def subset(self, rows: Indices, estimator: Any) -> "FoldCache":
        """Return the same folds on these ascending rows, or self if no fold would be left."""
        folds = [
            Fold(rows.searchsorted(train[np.isin(train, rows)]), np.isin(rows, test).nonzero()[0])
            for train, test in self.folds or []
        ]
        kept = [index for index, fold in enumerate(folds) if min(map(len, fold)) > 1]
        if not kept:
            return self
        learnt_folds = [
            self.learnt_folds[k].subset(rows, folds[k].held_out) for k in kept if self.learnt_folds
        ]

        dataset = self.dataset.subset(rows)
        if get_tags(estimator).input_tags.pairwise:
            raw = None if dataset.X is None else np.asarray(dataset.X)[:, rows]
            dataset = replace(dataset, X=raw, encoded=np.asarray(dataset.encoded)[:, rows])
        return FoldCache(dataset, [folds[index] for index in kept], tuple(learnt_folds))

    def preprocessed(self, index: int, estimator: Any, kind: Hashable) -> FoldData:
        """Return a fold preprocessed for this estimator. Those of one ``kind`` share it."""
        if self.learnt_folds:
            return self.learnt_folds[index]
        key = index, kind
        if key in self._kept:
            return self._kept[key]
        train, test = self.fold(index)
        weights = self.dataset.weights * np.bincount(train, minlength=self.n_rows)
        preprocessor, X, y = self.dataset.preprocessed(estimator, weights)
        data = FoldData(preprocessor, X, y, weights, test, X[test])
        if 8 * X.size * (len(self._kept) + 1) <= min(_MAX_KEPT_BYTES, memory_budget(None) / 4):
            self._kept[key] = data
        return data
