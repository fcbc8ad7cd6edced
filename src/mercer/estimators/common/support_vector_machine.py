"""What the five estimators that stand in for LIBSVM's share."""

from typing import Any, ClassVar

import numpy as np

from mercer.estimators.common import attributes
from mercer.estimators.common.base import Estimator
from mercer.estimators.common.parameters import COUNT, RULES
from mercer.runtime.arrays import Floats


class SupportVectorMachine(Estimator):
    """An estimator with a whole ``degree``, and the fitted attributes of scikit-learn's SVMs."""

    _rules: ClassVar = {**RULES, "degree": COUNT}

    kernel_ = attributes.kernel
    gamma_ = attributes.gamma
    support_ = attributes.support
    support_vectors_ = attributes.vectors
    dual_coef_ = attributes.support_coef
    intercept_ = attributes.intercept

    @attributes.read_only_property
    def n_support_(self) -> Floats:
        """How many support vectors there are: with classes, of each."""
        sizes = self._fitted.support_sizes
        return np.array([len(self.model_.support)], np.int32) if sizes is None else sizes

    @attributes.read_only_property
    def coef_(self) -> Any:
        """The weights of the features, with a linear kernel."""
        if self.model_.normal is None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        return attributes.like_vectors(self.model_, self.model_.normal)

    @attributes.read_only_property
    def fit_status_(self) -> int:
        """0 if the fit converged, otherwise 1."""
        return 0 if self.report_.converged else 1

    @attributes.read_only_property
    def shape_fit_(self) -> tuple[int, int]:
        """The shape of the training data."""
        return self.model_.n_training_rows, self.n_features_in_
