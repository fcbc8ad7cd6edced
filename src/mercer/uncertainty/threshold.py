"""A binary classifier's decision threshold, chosen for a named score."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, logit

from mercer.estimators.common.parameters import NONE, either, one_of
from mercer.runtime.arrays import Floats, Indices
from mercer.tables.dataset import Dataset
from mercer.tables.dependence import Dependence

_N_BINS = 1000
_MIN_PROBABILITY = 1e-9
# Chosen to the row, a threshold would follow the luck of a few rows. So their log odds are
# smoothed by this share of Silverman's bandwidth.
_SMOOTHING = 0.5


class Counts(NamedTuple):
    """The weights of true and false positives and negatives."""

    tp: Floats
    fp: Floats
    fn: Floats
    tn: Floats

    @property
    def swapped(self) -> "Counts":
        """The same, with the other class as the positive one."""
        return Counts(self.tn, self.fn, self.fp, self.tp)


def _ratio(part: Floats, whole: Floats) -> Floats:
    return part / np.where(whole > 0, whole, 1.0)


def _recall(counts: Counts) -> Floats:
    return _ratio(counts.tp, counts.tp + counts.fn)


def _f_beta(beta: float, counts: Counts) -> Floats:
    hits = (1 + beta**2) * counts.tp
    return _ratio(hits, hits + beta**2 * counts.fn + counts.fp)


def _matthews(counts: Counts) -> Floats:
    tp, fp, fn, tn = counts
    return _ratio(tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)))


# These score all thresholds at once. scikit-learn's take one at a time, 3,000 times as slowly.
SCORES: dict[str, Callable[[Counts], Floats]] = {
    "f1": partial(_f_beta, 1.0),
    "f2": partial(_f_beta, 2.0),
    "f0.5": partial(_f_beta, 0.5),
    "f1_macro": lambda counts: (_f_beta(1.0, counts) + _f_beta(1.0, counts.swapped)) / 2,
    "jaccard": lambda counts: _ratio(counts.tp, counts.tp + counts.fp + counts.fn),
    "balanced_accuracy": lambda counts: (_recall(counts) + _recall(counts.swapped)) / 2,
    "accuracy": lambda counts: _ratio(counts.tp + counts.tn, np.sum(counts, axis=0)),
    "matthews_corrcoef": _matthews,
}


def is_share(value: Any) -> bool:
    """Say whether a parameter is a float strictly between 0 and 1."""
    return isinstance(value, float | np.floating) and 0 < float(value) < 1


THRESHOLD = either(one_of(*SCORES), ("a probability in (0, 1)", is_share), NONE)


def positive_class(classes: Any, y: Any) -> int:
    """Return which of two classes is sought: the one labelled 1 or True, or else the rarer."""
    if classes.tolist() in ([0, 1], [-1, 1]):
        return 1
    return int(2 * np.count_nonzero(y == classes[1]) <= len(y))


@dataclass(frozen=True)
class BinaryPredictions:
    """Out-of-fold probabilities of the positive class, with labels and weights, each (n_rows,)."""

    probabilities: Floats
    is_positive: Any
    weights: Floats

    def subset(self, rows: Any) -> "BinaryPredictions":
        """Return some of the rows."""
        return BinaryPredictions(
            self.probabilities[rows], self.is_positive[rows], self.weights[rows]
        )

    def score(self, name: str, predicted: Any) -> float:
        """Return the named score of these predictions."""
        counts = np.bincount(2 * self.is_positive + predicted, self.weights, minlength=4)
        tn, fp, fn, tp = map(np.asarray, counts)
        return float(SCORES[name](Counts(tp, fp, fn, tn)))

    def best_threshold(self, name: str) -> float:
        """Return the middle one of the thresholds with the best score."""
        log_odds = logit(self.probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
        sides = [self.is_positive, ~self.is_positive]
        if not all(side.any() for side in sides):
            return 0.5
        margin = max(np.ptp(log_odds) / 10, 0.01)
        edges = np.linspace(log_odds.min() - margin, log_odds.max() + margin, _N_BINS + 1)
        below = []
        for side in sides:
            counts = np.histogram(log_odds[side], edges, weights=self.weights[side])[0]
            bandwidth = _SMOOTHING * log_odds[side].std() * np.count_nonzero(side) ** -0.2
            smoothed = gaussian_filter1d(counts.astype(float), 0.1 + bandwidth / np.diff(edges)[0])
            below.append(smoothed.cumsum())
        fn, tn = below
        scores = SCORES[name](Counts(tp=fn[-1] - fn, fp=tn[-1] - tn, fn=fn, tn=tn))
        best = np.flatnonzero(scores >= scores.max() - 1e-9)
        threshold = expit(edges[1 + best[len(best) // 2]])
        return float(np.clip(threshold, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))

    def cross_predict(self, name: str, dependence: Dependence) -> Any:
        """Return a mask of the rows predicted positive, each by a threshold chosen without it."""
        folds = dependence.fold_numbers()
        predicted = np.empty(len(folds), bool)
        for fold in np.unique(folds):
            threshold = self.subset(folds != fold).best_threshold(name)
            predicted[folds == fold] = self.probabilities[folds == fold] > threshold
        return predicted


@dataclass(frozen=True)
class Decision:
    """The model predicts ``positive_class`` where its probability is over ``threshold``."""

    positive_class: str | bool | int | float
    threshold: float
    score: float | None
    """The named score, on rows that did not choose their threshold. None for a given threshold."""


def apply_threshold(
    request: str | float, estimator: Any, dataset: Dataset, rows: Indices, probabilities: Floats
) -> tuple[Decision, Any]:
    """Give a fitted classifier a threshold. Return it, and the held-out rows' predictions."""
    classes = estimator.classes_
    positive = positive_class(classes, dataset.y)
    held_out = BinaryPredictions(
        probabilities[:, positive], dataset.y[rows] == classes[positive], dataset.weights[rows]
    )
    if isinstance(request, str):
        threshold = held_out.best_threshold(request)
        predicted = held_out.cross_predict(request, dataset.dependence.subset(rows))
        score = held_out.score(request, predicted)
    else:
        threshold, score = float(request), None
        predicted = held_out.probabilities > threshold
    link = replace(estimator.link_, threshold=threshold if positive else 1 - threshold)
    estimator.restore(replace(estimator.fitted_, link=link))
    decision = Decision(classes.tolist()[positive], threshold, score)
    return decision, classes[np.where(predicted, positive, 1 - positive)]
