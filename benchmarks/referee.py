"""Judges any library's model in plain float64, from its public attributes.

It imports nothing from Mercer, and the tests use it too.
"""

import numpy as np
from scipy import sparse
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import pairwise_kernels


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix, float)


def kernel_matrix(model, X, Z):
    """The model's kernel. Its gamma must be a number, unless it reports the one it used."""
    if callable(model.kernel):
        return model.kernel(X, Z)
    gamma = getattr(model, "gamma_", None) or getattr(model, "_gamma", model.gamma)
    if model.kernel == "matern":
        nu = (model.kernel_params or {}).get("nu", 1.5)
        return Matern((2 * gamma) ** -0.5, nu=nu)(dense(X), dense(Z))
    if model.kernel in ("chi2", "additive_chi2"):
        X, Z = dense(X), dense(Z)
    parameters = {"gamma": gamma, "degree": model.degree, "coef0": model.coef0}
    return pairwise_kernels(X, Z, metric=model.kernel, filter_params=True, **parameters)


def kernel_times(model, X, beta):
    """K(X, X) @ beta, a few rows at a time."""
    support = np.flatnonzero(beta.reshape(len(beta), -1).any(axis=1))
    if not len(support):
        return np.zeros_like(beta)
    Z, step = X[support], max(64, 2**21 // len(support))
    blocks = (kernel_matrix(model, X[at : at + step], Z) for at in range(0, X.shape[0], step))
    return np.concatenate([block @ beta[support] for block in blocks])


def coefficients(model, n_rows, row=0):
    beta = np.zeros(n_rows)
    beta[model.support_] = dense(model.dual_coef_)[row]
    return beta


def box_gap(residual, beta, lower, upper, epsilon=0.0):
    """The largest violation of the optimality conditions: what LIBSVM's tol bounds."""
    slack = 1e-12 * (upper - lower)
    assert (beta >= lower - slack).all(), "a coefficient is under its bound"
    assert (beta <= upper + slack).all(), "a coefficient is over its bound"
    up = np.where(beta >= 0, residual - epsilon, residual + epsilon)[beta < upper - slack]
    down = np.where(beta <= 0, residual + epsilon, residual - epsilon)[beta > lower + slack]
    return max(0.0, up.max(initial=-np.inf) - down.min(initial=np.inf))


def judge_svr(model, X, y, weights=1.0, row=0):
    """The gap and the dual objective."""
    beta, bounds = coefficients(model, len(y), row), model.C * weights * np.ones(len(y))
    assert abs(beta.sum()) <= 1e-6 * max(1e-300, np.abs(beta).sum()), "sum(beta) is not 0"
    fitted = kernel_times(model, X, beta)
    objective = beta @ fitted / 2 - y @ beta + model.epsilon * np.abs(beta).sum()
    return box_gap(y - fitted, beta, -bounds, bounds, model.epsilon), objective


def judge_ridge(model, X, y, weights=1.0):
    """The relative residual of the linear system, and the dual objective."""
    beta, weights = model.dual_coef_, weights * np.ones(len(y))
    fitted = kernel_times(model, X, beta) + model.alpha * beta / weights
    residual = y - fitted - getattr(model, "intercept_", 0.0)
    centred = y - np.average(y, weights=weights) * getattr(model, "fit_intercept", False)
    return np.sqrt(weights @ residual**2 / (weights @ centred**2)), beta @ fitted / 2 - y @ beta


def gap(model, X, y):
    """The gap of whichever problem the model poses."""
    judge = judge_svr if hasattr(model, "epsilon") else judge_ridge
    return judge(model, X, y)[0]
