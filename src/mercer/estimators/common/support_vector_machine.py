"""What the five estimators that stand in for LIBSVM's share."""

from typing import ClassVar

from mercer.estimators.common import attributes
from mercer.estimators.common.base import Estimator
from mercer.estimators.common.parameters import COUNT, RULES


class SupportVectorMachine(Estimator):
    """Has a whole ``degree``, and the fitted attributes of scikit-learn's support vector models."""

    tol: float
    _rules: ClassVar = {**RULES, "degree": COUNT}

    kernel_ = attributes.kernel
    gamma_ = attributes.gamma
    support_ = attributes.support
    support_vectors_ = attributes.vectors
    n_support_ = attributes.n_support
    dual_coef_ = attributes.support_coef
    intercept_ = attributes.intercept
    coef_ = attributes.normal
    fit_status_ = attributes.fit_status
    shape_fit_ = attributes.shape_fit
