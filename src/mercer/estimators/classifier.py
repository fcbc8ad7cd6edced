"""What the classifiers share: labels, class weights, folds and probabilities."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from mercer.estimators.base import Estimator
from mercer.formulations.training import Training
from mercer.model.link import Link
from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.runtime.cluster import connected, is_distributed
from mercer.runtime.partitions import (
    count_weighted,
    gathered,
    mapped,
    per_block,
    sample_rows,
    take,
    without_rows,
)
from mercer.solvers.report import Report
from mercer.solvers.sigmoid import fit_sigmoid

FoldScorer = Callable[[Floats, Indices], Floats]
"""Fits with these weights, and scores these training rows."""
_CALIBRATION_ROWS = 100_000


def stratified_folds(codes: Floats, ranks: Floats, n_folds: int = 5) -> list[Indices]:
    """Deal each class's rows, in order of rank, into folds."""
    order = np.lexsort((ranks, codes))
    return [order[first::n_folds].copy() for first in range(min(n_folds, len(codes)))]


def _labels_in(y: Any) -> Any:
    if y.ndim != 1:
        raise ValueError(f"y must have one label for each row, not shape {y.shape}.")
    if y.dtype == object and len(kinds := {type(label).__name__ for label in y}) > 1:
        raise ValueError(f"y has missing labels, or labels of mixed types: {sorted(kinds)}.")
    if y.dtype.kind not in "biuUO" or (y.dtype == object and not isinstance(y[0], str)):
        check_classification_targets(y)
    return np.unique(y)


def _offers_probabilities(classifier: "Classifier") -> bool:
    if not classifier.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class Classifier(ClassifierMixin, Estimator):
    """Solvers see each label as its position in ``classes_``, and ``link_`` reads their scores."""

    class_weight: Any = None
    probability = False
    break_ties = True
    link_: Link

    def check_training_data(self, X: Any, y: Any) -> tuple[Rows, Indices]:
        X, y = self._validated(X, y)
        y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
        labels = per_block(_labels_in, y)
        self.classes_ = labels[0] if len(labels) == 1 else _labels_in(np.concatenate(labels))
        if len(self.classes_) < 2:
            raise ValueError(
                f"y has only 1 class, {self.classes_[0]}. A classifier needs at least two."
            )
        return X, mapped(self.classes_.searchsorted, y, np.int64)

    def _row_weights(self, y: Indices, sample_weight: Floats) -> Floats:
        labels = self.classes_.tolist()
        totals = np.sum(per_block(partial(np.bincount, minlength=len(labels)), y, sample_weight), 0)
        if self.class_weight == "balanced":
            mean = totals.sum() / np.count_nonzero(totals)
            self.class_weight_ = mean / np.where(totals > 0, totals, mean)
        else:
            given = self.class_weight or {}
            # A fold may lack a class, but a label that matches none while one is unnamed is a typo.
            if given.keys() - labels and labels - given.keys():
                raise ValueError(f"class_weight names {list(given)}, but the classes are {labels}.")
            self.class_weight_ = np.array([given.get(label, 1.0) for label in labels], float)
        is_valid = (self.class_weight_ >= 0) & (self.class_weight_ < np.inf)
        if not (is_valid.all() and self.class_weight_ @ totals > 0):
            raise ValueError("class_weight must be finite and >= 0, and leave some row a weight.")
        self._is_present = self.class_weight_ * totals > 0
        return sample_weight * mapped(self.class_weight_.take, y, float)

    def _signs(self, codes: Indices) -> Floats:
        """Return a row of +1 and -1 for each class against the rest; just one for two classes."""
        owners = np.arange(len(self.classes_)) if len(self.classes_) > 2 else np.array([1])
        return np.where(codes == owners[:, None], 1.0, -1.0)

    @property
    def _link(self) -> Link:
        return self._fitted and self.link_

    @property
    def _n_scores(self) -> int:
        return len(self.classes_) if len(self.classes_) > 2 else 1

    def _fold_ranks(self, n_rows: int) -> Floats:
        return self._random().random_sample(n_rows)

    def _calibration_rows(self, codes: Indices, weights: Floats) -> tuple[Indices, Floats]:
        """Return the rows that have weight, and theirs. On a cluster, a sample stands for them."""
        if not is_distributed(weights):
            return weights.nonzero()[0], weights[weights > 0]
        n_classes, random = len(self.classes_), self._random()
        sides = [weights * (codes == code) for code in range(n_classes)]
        size = max(_CALIBRATION_ROWS // n_classes, _CALIBRATION_ROWS // 100)
        samples = [sample_rows(side, size, random) for side in sides]
        stands_for = [
            count_weighted(s) / max(1, len(rows)) for s, rows in zip(sides, samples, strict=True)
        ]
        rows = np.sort(np.concatenate(samples))
        return rows, take(weights, rows) * np.take(stands_for, take(codes, rows))

    def _sigmoids(
        self,
        training: Training,
        signs_of: Callable[[Indices], Floats],
        score_fold: FoldScorer,
        n_paired: int = 2,
    ) -> Floats:
        """Fit a sigmoid to each out-of-fold score. ``signs_of`` gives the classes' targets."""
        rows, weights = self._calibration_rows(training.y, training.weights)
        codes = take(training.y, rows)
        scores = np.empty_like(signs := signs_of(codes))
        # A class of one row cannot be held out, so that row is always trained on.
        is_alone = np.bincount(codes)[codes] == 1
        if is_alone.any():
            scores[:, is_alone] = score_fold(training.weights, rows[is_alone])
        shared = np.flatnonzero(~is_alone)
        for fold in stratified_folds(codes[shared], self._fold_ranks(len(shared))):
            held_out = rows[shared[fold]]
            scores[:, shared[fold]] = score_fold(without_rows(training.weights, held_out), held_out)
        return np.array(
            [fit_sigmoid(*pair, weights, n_paired) for pair in zip(scores, signs > 0, strict=True)]
        )

    def _one_vs_rest_link(self, training: Training, score_fold: FoldScorer) -> Link:
        sigmoids = self._sigmoids(training, self._signs, score_fold) if self.probability else None
        return Link("one_vs_rest", self._is_present, sigmoids)

    def _solve(self, training: Training) -> tuple[Any, Report]:
        fit = super()._solve(training)  # type: ignore[safe-super]
        sigmoids = self.link_.sigmoids
        if sigmoids is not None and self._is_present.sum() > 1 and not sigmoids[:, 0].any():
            training.advice.append(
                "Out of fold, the scores say nothing about the classes, so every row gets the same "
                "probabilities. Scale the features, or try other parameters or another kernel."
            )
        return fit

    def decision_function(self, X: Any) -> Floats:
        """Return the raw scores: one for each class, or with two classes one, for the second."""
        scores = self._predict(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Any:
        """Return the most probable class, or without probabilities the one with the top score."""
        codes = self._predict(X, partial(self._link.classes, break_ties=self.break_ties))
        return mapped(self.classes_.take, codes, self.classes_.dtype)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. Of Dask collections, it gathers the labels and the predictions."""
        with connected(X):
            y, predictions, sample_weight = gathered(y, self.predict(X), sample_weight)
        return accuracy_score(y, predictions, sample_weight=sample_weight)

    @available_if(_offers_probabilities)
    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each class, in the order of ``classes_``."""
        if not self._link.has_probabilities:
            raise NotFittedError("predict_proba needs a fit with probability=True.")
        return self._predict(X, self.link_.probabilities)

    @available_if(_offers_probabilities)
    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of ``predict_proba``."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
