"""Scores a fitted candidate on a fold, with any scorer, and computes what it is ranked by."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer

from mercer.estimators.common.inputs import check_weights
from mercer.estimators.common.scorers import takes_weights
from mercer.runtime.arrays import Floats
from mercer.runtime.cluster import is_distributed
from mercer.tables.dataset import Dataset
from mercer.tables.wrapped import Wrapper, last_step, take_rows

_ACCURACY, _R_SQUARED = get_scorer("accuracy"), get_scorer("r2")
_METHODS = ("predict", "decision_function", "predict_proba", "predict_log_proba")
_TIE_BREAK = 1e-9
POSITIVE_CLASS_SCORES = ("f1", "precision", "recall", "jaccard", "average_precision")


def scorer_for(scoring: Any, model: Any, positive_label: Any = None) -> Any:
    """Return the scorer that ``scoring`` stands for. "f1" and the like score ``positive_label``."""
    if scoring is None:
        inner = getattr(model, "estimator", None)
        own = None if inner is None else last_step(inner).search_space().scorer
        return own or (_ACCURACY if is_classifier(model) else _R_SQUARED)
    if not isinstance(scoring, str) and not callable(scoring):
        raise ValueError(f"scoring must be one scorer, or its name. Got {scoring!r}.")
    scorer = _ACCURACY if scoring == "accuracy" else get_scorer(scoring)
    if positive_label is not None and scoring in POSITIVE_CLASS_SCORES:
        scorer._kwargs["pos_label"] = positive_label  # get_scorer has made a copy.
    return scorer


def _method(name: str, output: Callable[[], Any]) -> Callable[[Any], Any]:
    def method(X: Any) -> Any:
        return output()

    method.__name__ = name  # Scorers go by the name.
    return method


class CachedPredictions(Wrapper):
    """Stands in for a model before a scorer, and returns outputs that are already computed."""

    def __init__(self, estimator: Any, known: dict[str, Any]) -> None:
        self.estimator = estimator
        self.known = known

    def __getattr__(self, name: str) -> Any:
        known = self.__dict__.get("known", {})
        if name not in known:
            return getattr(self.__dict__.get("estimator"), name)
        return _method(name, lambda: known[name]) if name in _METHODS else known[name]


def weighted_score(scorer: Any, model: Any, X: Any, actual: Any, weights: Any) -> float:
    """Call a scorer. One that takes no weights is shown only the rows that have some."""
    if weights is None:
        return scorer(model, X, actual)
    if takes_weights(scorer):
        return scorer(model, X, actual, sample_weight=weights)
    rows = np.flatnonzero(check_weights(weights, len(actual)))
    if len(rows) == len(actual):
        return scorer(model, X, actual)
    if isinstance(model, CachedPredictions):
        outputs = {name: each[rows] for name, each in model.known.items() if name in _METHODS}
        model = CachedPredictions(model.estimator, model.known | outputs)
    if X is not None and not is_distributed(X):
        X = take_rows(X, rows)
    return scorer(model, X, take_rows(actual, rows))


class _MethodCalled(Exception):
    """Ends a scorer's call as soon as it has shown which method it calls."""


class _Probe(Wrapper):
    """Stands in for an unfitted model, and raises ``_MethodCalled`` when a method is called."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def __getattr__(self, name: str) -> Any:
        def stop() -> None:
            raise _MethodCalled(name)

        if name == "classes_":
            return np.array([0.5])  # Among real labels, the scorer would look for its positive one.
        getattr(self.__dict__.get("estimator"), name)
        return _method(name, stop)


def method_read_by(scorer: Any, model: Any) -> str | None:
    """Return the one method that a scorer of scikit-learn's calls, or None for any other scorer.

    Raises a ValueError if the model lacks it.
    """
    if not isinstance(scorer, type(_ACCURACY)):
        return None
    try:
        with suppress(AttributeError):
            scorer(_Probe(last_step(model)), None, None)
    except _MethodCalled as called:
        return str(called)
    raise ValueError(
        "This scoring needs a classifier that gives probabilities. For SVC and the like, set "
        "probability=True."
    )


@dataclass(frozen=True)
class Scoring:
    """A scorer, and how to call it."""

    scorer: Callable[..., float]
    method: str | None
    """The one method that the scorer calls. None if it may do anything with a model."""
    auc_weight: float = 0.0
    """A candidate's ranking score is its score plus this times its ROC AUC."""

    @classmethod
    def from_scorer(
        cls, scorer: Any, model: Any, dataset: Dataset, may_rank_by_auc: bool
    ) -> "Scoring":
        """Rank by ROC AUC as well when one class has most of the rows, since accuracy then ties.

        The AUC then counts as much as accuracy does, and breaks the ties of any other score.
        """
        auc_weight = 0.0
        if dataset.has_classes and may_rank_by_auc:
            totals = np.bincount(dataset.codes, dataset.weights)
            if 2 * totals.max() >= totals.sum():
                auc_weight = 1.0 if scorer is _ACCURACY else _TIE_BREAK
        return cls(
            scorer,
            method=method_read_by(scorer, model),
            auc_weight=auc_weight,
        )

    @property
    def is_accuracy(self) -> bool:
        """Whether the scorer is a classifier's default."""
        return self.scorer is _ACCURACY

    def score_model(self, model: Any, X: Any, actual: Any, weights: Floats) -> float:
        """Call the scorer, with the weights if they matter."""
        given = weights if (weights != 1).any() else None
        return weighted_score(self.scorer, model, X, actual, given)

    def score_cached(
        self, outputs: CachedPredictions, X: Any, actual: Any, weights: Floats
    ) -> float:
        """Return the score. A scorer's checks can cost as much as a small fit, so some skip it."""
        predicted = outputs.known["predict"]
        if predicted.ndim == actual.ndim == 1 and (weights == 1).all():
            if self.is_accuracy:
                return float(np.mean(predicted == actual))
            if self.scorer is _R_SQUARED and np.ptp(actual) and actual.var():
                return float(1 - np.mean((predicted - actual) ** 2) / actual.var())
        if self.method == "predict_proba" and takes_weights(self.scorer):
            return self._score_probabilities(outputs, X, actual, weights)
        return self.score_model(outputs, X, actual, weights)

    def _score_probabilities(
        self, outputs: CachedPredictions, X: Any, actual: Any, weights: Floats
    ) -> float:
        """Return the score of probabilities. Either side of a fold may lack a rare class."""
        classes, probabilities = outputs.classes_, outputs.predict_proba(X)
        # No candidate can foresee a class that it was not trained on.
        weights = np.where(np.isin(actual, classes[probabilities.any(axis=0)]), weights, 0.0)
        # These scorers need to see every class, so an absent one gets a row of no weight.
        is_absent = ~np.isin(classes, actual)
        probabilities = np.vstack([probabilities, np.eye(len(classes))[is_absent]])
        return self.score_model(
            CachedPredictions(outputs.estimator, {"predict_proba": probabilities}),
            X,
            np.concatenate([actual, classes[is_absent]]),
            np.append(weights, np.zeros(is_absent.sum())),
        )
