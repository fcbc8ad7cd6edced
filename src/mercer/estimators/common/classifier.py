"""What the classifiers share: labels, class weights, and predictions by class."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from mercer.estimators.common import attributes
from mercer.estimators.common.base import Estimator
from mercer.estimators.common.inputs import validated, weights_for
from mercer.estimators.common.search_space import SearchSpace
from mercer.formulations.formulation import Fit
from mercer.formulations.multiclass.held_out_sigmoids import held_out_scores, with_refitted_sigmoids
from mercer.formulations.training import Classes, TrainingSet
from mercer.model.link import Link
from mercer.runtime.arrays import Floats
from mercer.runtime.partitions import mapped, per_block


def _labels_in(y: Any) -> Any:
    if y.ndim != 1:
        raise ValueError(f"y must have one label for each row, not shape {y.shape}.")
    kinds = {type(label).__name__ for label in y} if y.dtype == object else set()
    if len(kinds) > 1:
        raise ValueError(f"y has missing labels, or labels of mixed types: {sorted(kinds)}.")
    if y.dtype.kind not in "biuUO" or (y.dtype == object and not isinstance(y[0], str)):
        check_classification_targets(y)
    return np.unique(y)


def _offers_probabilities(classifier: "Classifier") -> bool:
    if not classifier._has_probabilities:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class Classifier(ClassifierMixin, Estimator):
    """A classifier. Solvers see labels as positions in ``classes_``, and ``link_`` reads scores."""

    class_weight: Any = None
    probability = False
    break_ties = True

    @property
    def _has_probabilities(self) -> bool:
        return bool(self._parameter("probability"))

    def search_space(self) -> SearchSpace:
        space = super().search_space()
        if "probability" not in vars(self) or not self._has_probabilities:
            return space
        # The sigmoids' folds are solved loosely from the solution, so they depend on its path.
        return replace(space, may_warm_start=False, accurate={})

    def check_training_data(self, X: Any, y: Any, sample_weight: Any = None) -> TrainingSet:
        X, y = validated(self, X, y)
        if y.ndim == 2 and y.shape[1] == 1:
            y = y[:, 0]
        parts = per_block(_labels_in, y)
        labels = parts[0] if len(parts) == 1 else _labels_in(np.concatenate(parts))
        if len(labels) < 2:
            raise ValueError(f"y has only 1 class, {labels[0]}. A classifier needs at least two.")
        codes, weights = mapped(labels.searchsorted, y, np.int64), weights_for(X, sample_weight)
        classes = Classes(labels, np.ones(len(labels)), is_present=np.ones(len(labels), bool))
        return TrainingSet(X, codes, weights, classes=classes)

    def _with_class_weights(self, training: TrainingSet) -> TrainingSet:
        labels = training.classes.labels
        count = partial(np.bincount, minlength=len(labels))
        totals = np.sum(per_block(count, training.y, training.weights), axis=0)
        factors = self._class_factors(labels.tolist(), totals)
        is_valid = (factors >= 0) & (factors < np.inf)
        if not (is_valid.all() and factors @ totals > 0):
            raise ValueError("class_weight must be finite and >= 0, and leave some row a weight.")
        weights = training.weights * mapped(factors.take, training.y, float)
        classes = Classes(labels, factors, is_present=factors * totals > 0)
        return replace(training, weights=weights, classes=classes)

    def _solve(self, training: TrainingSet) -> Fit:
        fit, traits = super()._solve(training), self.kernel_traits
        if traits is None or not traits.is_learnt or fit.link is None or fit.link.sigmoids is None:
            return fit
        # The kernel has seen the sigmoids' folds, which makes their scores optimistic.
        plain = clone(self).set_params(probability=False, warm_start=False)
        scores, codes, weights = held_out_scores(training, lambda part: plain._solve(part).model)
        return replace(fit, link=with_refitted_sigmoids(fit.link, scores, codes, weights))

    def refit_sigmoids(self, scores: Floats, y: Any, weights: Floats) -> None:
        """Calibrate the probabilities on held-out scores, of shape (n_rows, n_scores)."""
        codes = self.classes_.searchsorted(y)
        if self.class_weight != "calibrated":
            weights = weights * self.class_weight_[codes]
        link = with_refitted_sigmoids(self.link_, scores, codes, weights)
        self.fitted_ = replace(self.fitted_, link=link)

    def _class_factors(self, labels: list[Any], totals: Floats) -> Floats:
        if self.class_weight in ("balanced", "calibrated"):
            mean = totals.sum() / np.count_nonzero(totals)
            return mean / np.where(totals > 0, totals, mean)
        given = self.class_weight or {}
        # A fold may lack a class, but a label that matches none while one is unnamed is a typo.
        if given.keys() - labels and labels - given.keys():
            raise ValueError(f"class_weight names {list(given)}, but the classes are {labels}.")
        return np.array([given.get(label, 1.0) for label in labels], float)

    @attributes.read_only_property
    def classes_(self) -> Any:
        """The sorted labels."""
        return self._fitted.classes

    @attributes.read_only_property
    def class_weight_(self) -> Floats:
        """The factor on each class's sample weights."""
        weights = self._fitted.class_weights
        if weights is None:
            raise AttributeError("An imported model does not say how its classes were weighted.")
        return weights

    @property
    def link_(self) -> Link:
        """How scores become classes and probabilities."""
        link = self._fitted.link
        assert link is not None
        return link

    def decision_function(self, X: Any) -> Floats:
        """Return scores of shape (n_rows, n_classes), or (n_rows,) for the second of two."""
        scores = self._predict(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Any:
        """Return the most probable class, or without probabilities the one with the top score."""
        codes = self._predict(X, partial(self.link_.classes, break_ties=self.break_ties))
        return mapped(self.classes_.take, codes, self.classes_.dtype)

    def labels_and_scores(self, X: Any) -> tuple[Any, Floats]:
        """Return ``predict`` and scores of shape (n_rows, n_classes), from one pass over X."""
        outputs = self._predict(X, partial(self.link_.codes_and_scores, self.break_ties))
        return self.classes_[outputs[:, 0].astype(np.int64)], outputs[:, 1:]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. Of Dask collections, it gathers the labels and the predictions."""
        return self._score_with(accuracy_score, X, y, sample_weight)

    @available_if(_offers_probabilities)
    def predict_proba(self, X: Any) -> Floats:
        """Return probabilities of shape (n_rows, n_classes), in the order of ``classes_``."""
        if not self.link_.has_probabilities:
            raise NotFittedError("predict_proba needs a fit with probability=True.")
        return self._predict(X, self.link_.probabilities)

    @available_if(_offers_probabilities)
    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of ``predict_proba``."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
