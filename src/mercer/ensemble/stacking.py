"""The stacking weights, fitted to the members' held-out predictions and shrunk toward equal.

The rows' weights sum to the number of independent rows that they are worth.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from mercer.runtime.arrays import Floats

_SHRINKAGE = 1.0
_LARGE_SQUARE = 4.0
_CLASS_SHRINKAGE = 3.0
_INTERCEPT_SHRINKAGE = 20.0


def regression_weights(predictions: Floats, target: Floats, weights: Floats) -> Floats:
    """Return positive weights that sum to 1, for the rows of ``predictions``."""
    errors = predictions - target
    # A few rows that every member misses by far would otherwise choose the weights.
    squares = (errors**2).min(axis=0)
    errors *= np.sqrt(weights / (1 + squares / (_LARGE_SQUARE * squares.mean() + 1e-300)))
    products = errors @ errors.T + 1e-300

    def objective(logits: Floats) -> tuple[float, Floats]:
        shares = softmax(logits)
        products_by_share = products @ shares
        total = shares @ products_by_share
        loss = weights.sum() / 2 * np.log(total) + _SHRINKAGE * logits @ logits / 2
        return loss, weights.sum() * shares * (products_by_share / total - 1) + _SHRINKAGE * logits

    return softmax(minimize(objective, np.zeros(len(errors)), jac=True, method="L-BFGS-B").x)


def class_weights(
    features: Floats, targets: Floats, weights: Floats, prior: Floats
) -> tuple[Floats, Floats]:
    """Fit logits = coef . features + intercept, with ``coef`` near a multiple of ``prior``.

    ``features`` has the axes (feature, score, row), and ``targets`` the last two.
    """
    n_features, n_scores, _ = features.shape
    unit = prior / np.linalg.norm(prior)
    shrinkage = _CLASS_SHRINKAGE * n_features / 2

    def objective(parameters: Floats) -> tuple[float, Floats]:
        coef, intercept = parameters[:n_features], parameters[n_features:]
        logits = np.tensordot(coef, features, 1) + intercept[:, None]
        totals = np.logaddexp(0, logits[0]) if n_scores == 1 else logsumexp(logits, axis=0)
        errors = (np.exp(logits - totals) - targets) * weights
        # A little of the penalty is on the multiple, which separable rows would make infinite.
        excess = coef - prior
        penalty_gradient = shrinkage * (excess - unit * (unit @ excess)) + excess
        loss = weights @ (totals - (logits * targets).sum(axis=0))
        loss += (penalty_gradient @ excess + _INTERCEPT_SHRINKAGE * intercept @ intercept) / 2
        by_coef = np.tensordot(features, errors, 2) + penalty_gradient
        return loss, np.append(by_coef, errors.sum(axis=1) + _INTERCEPT_SHRINKAGE * intercept)

    start = np.append(prior, np.zeros(n_scores))
    bounds = [(0.0, None)] * n_features + [(None, None)] * n_scores
    found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return found[:n_features], found[n_features:]
