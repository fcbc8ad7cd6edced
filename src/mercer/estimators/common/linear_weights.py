"""The weights of a linear estimator, which users may assign as in scikit-learn."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from mercer.estimators.common.attributes import frozen
from mercer.estimators.common.base import Estimator
from mercer.estimators.common.classifier import Classifier
from mercer.estimators.common.regressor import Regressor
from mercer.formulations.formulation import Fit
from mercer.model.linear_model import LinearModel
from mercer.model.link import Link
from mercer.runtime.arrays import Floats, dense
from mercer.solvers.report import Report

_ASSIGNED = Report(False, math.nan, math.nan, "assigned", 0, 0.0, "its weights were assigned")


def _numbers(name: str, value: Any, max_axes: int) -> Floats:
    numbers = np.array(dense(value), np.float64, order="C")
    if numbers.ndim > max_axes or not numbers.size or not np.isfinite(numbers).all():
        raise ValueError(f"{name} must hold finite numbers, on at most {max_axes} axes.")
    return numbers


class LinearWeights(Estimator):
    """A linear estimator with assignable weights, even unfitted. That drops the certificate."""

    def _shaped_coef(self, coef: Floats) -> Floats:
        """Return a view of the weights, which have a row for each score, in the public shape."""
        return coef

    def _shaped_intercept(self, intercept: Floats) -> Any:
        """Return the public intercept: 0.0 if there is none, as in scikit-learn."""
        return intercept if self._parameter("fit_intercept") or intercept.any() else 0.0

    @property
    def coef_(self) -> Any:
        """The weight of each column; with many scores, in a row for each."""
        coef = self.model_.coef
        if self.fitted_.has_sparse_coef:
            return frozen(sparse.csr_matrix(coef))
        return self._shaped_coef(coef)

    @coef_.setter
    def coef_(self, value: Any) -> None:
        coef = _numbers("coef_", value, max_axes=2)
        if "fitted_" not in vars(self):
            self._hold("coef_", coef)
            return
        coef = np.atleast_2d(coef)
        n_scores = len(self.model_.intercept)
        if len(coef) != n_scores:
            raise ValueError(f"coef_ must have {n_scores} row(s), not shape {coef.shape}.")
        fitted = replace(self.fitted_, has_sparse_coef=sparse.issparse(value))
        if coef.shape[1] != self.model_.width:
            fitted = replace(fitted, feature_names=None)
        self.restore(replace(fitted, model=replace(self.model_, coef=coef), report=_ASSIGNED))

    @property
    def intercept_(self) -> Any:
        """The constant of each score."""
        return self._shaped_intercept(self.model_.intercept)

    @intercept_.setter
    def intercept_(self, value: Any) -> None:
        intercept = _numbers("intercept_", value, max_axes=1)
        if "fitted_" not in vars(self):
            self._hold("intercept_", intercept)
            return
        n_scores = len(self.model_.coef)
        if intercept.size not in (1, n_scores):
            raise ValueError(f"intercept_ must have {n_scores} value(s), not {intercept.size}.")
        model = replace(self.model_, intercept=np.full(n_scores, intercept))
        self.fitted_ = replace(self.fitted_, model=model, report=_ASSIGNED)

    def _hold(self, name: str, value: Any) -> None:
        """Keep what is assigned without a fit, until it amounts to a model."""
        held = vars(self).get("_assigned", {}) | {name: value}
        if "coef_" not in held or (is_classifier(self) and "classes_" not in held):
            self._assigned = held
            return
        coef = np.atleast_2d(held["coef_"])
        model = LinearModel(coef, np.zeros(len(coef)))
        self.restore(self._assembled(model, held))
        if "_assigned" in vars(self):
            del self._assigned
        self.intercept_ = held.get("intercept_", 0.0)

    def _assembled(self, model: LinearModel, held: dict[str, Any]) -> Fit:
        return Fit(model, _ASSIGNED, has_flat_target=held["coef_"].ndim < 2)

    def sparsify(self) -> Self:
        """Make ``coef_`` a read-only CSR matrix. Predictions stay as they are."""
        self.fitted_ = replace(self._fitted, has_sparse_coef=True)
        return self

    def densify(self) -> Self:
        """Make ``coef_`` an array again."""
        self.fitted_ = replace(self._fitted, has_sparse_coef=False)
        return self


class LinearRegressor(LinearWeights, Regressor):
    """A linear regressor. With one target, its weights have one axis."""

    _keeps_column_target = False

    def _shaped_coef(self, coef: Floats) -> Floats:
        return self._shaped(coef.T).T


class RidgeWeights(LinearRegressor):
    """A linear regressor whose weights are shaped as scikit-learn's ridge regressors' are."""

    def _shaped_intercept(self, intercept: Floats) -> Any:
        """Return an array only if y had columns."""
        shaped = super()._shaped_intercept(intercept)
        return shaped[0] if np.ndim(shaped) and self.fitted_.has_flat_target else shaped


class LinearClassifier(LinearWeights, Classifier):
    """A linear classifier, whose ``classes_`` can be assigned too."""

    def _plain_link(self, n_classes: int) -> Link:
        """Return how to read the scores of weights that no fit has calibrated."""
        return Link("one_vs_rest", np.ones(n_classes, bool))

    @property
    def classes_(self) -> Any:
        """The sorted labels."""
        return self._fitted.classes

    @classes_.setter
    def classes_(self, value: Any) -> None:
        labels = np.array(value)
        if labels.ndim != 1 or len(labels) < 2 or len(set(labels.tolist())) < len(labels):
            raise ValueError(f"classes_ must list two or more different labels, not {value!r}.")
        if "fitted_" not in vars(self):
            self._hold("classes_", labels)
        elif len(labels) == len(self.classes_):
            self.fitted_ = replace(self.fitted_, classes=labels)
        else:
            raise ValueError(f"classes_ must have {len(self.classes_)} labels, not {len(labels)}.")

    def _assembled(self, model: LinearModel, held: dict[str, Any]) -> Fit:
        labels = held["classes_"]
        n_scores = len(labels) if len(labels) > 2 else 1
        if len(model.coef) != n_scores:
            raise ValueError(
                f"With {len(labels)} classes, coef_ must have {n_scores} row(s), "
                f"not {len(model.coef)}."
            )
        return Fit(model, _ASSIGNED, classes=labels, link=self._plain_link(len(labels)))
