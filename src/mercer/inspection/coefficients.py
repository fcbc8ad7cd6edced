"""A linear model's coefficients, in the user's units and under the user's names."""

from typing import Any, NamedTuple

import numpy as np

from mercer.runtime.arrays import Floats, dense
from mercer.tables.preprocessor import Preprocessor


class Coefficients(NamedTuple):
    """score = coef . x + intercept, in the shapes that the estimator itself gives them."""

    names: list[str]
    coef: Floats
    intercept: Any


def weights_in_units(
    preprocessor: Preprocessor, coef: Floats, intercept: Floats
) -> tuple[Floats, Floats]:
    """Return ``coef`` (n_scores, n_features) and ``intercept`` with the scalings folded in."""
    if (features := preprocessor.features) is not None:
        coef = coef * features.factor
        intercept = intercept - coef @ features.centre
    if (targets := preprocessor.targets) is not None:
        coef = coef / np.where(targets.factor > 0, targets.factor, np.inf)[:, None]
        intercept = targets.undo(intercept)
    return coef, intercept


def coefficients_of(estimator: Any, preprocessor: Preprocessor) -> Coefficients:
    """Return the coefficients in the data's units, or raise AttributeError if it has none."""
    scaled = dense(estimator.coef_)
    coef = np.atleast_2d(scaled)
    intercept = np.broadcast_to(estimator.intercept_, len(coef))
    coef, intercept = weights_in_units(preprocessor, coef, intercept)
    if np.ndim(estimator.intercept_) == 0 and len(intercept) == 1:
        intercept = intercept[0]
    return Coefficients(preprocessor.schema.feature_names, coef.reshape(scaled.shape), intercept)
