"""Reference optimality checks for any library's model, in float64 from its public attributes.

It imports nothing from Mercer, and the tests use it too.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import log_softmax
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import pairwise_kernels
from threadpoolctl import threadpool_limits

from benchmarks import kernel_formulas

_TILE = 320


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix, float)


def is_mercer_kernel(kernel):
    return type(kernel).__module__.startswith("mercer.")


def _gamma(model):
    return getattr(model, "gamma_", None) or getattr(model, "_gamma", model.gamma)


def kernel_matrix(model, X, Z, is_same=False):
    """Return K(X, Z) for the model. Its gamma must be a number, unless it exposes the fitted one.

    ``is_same`` marks the entries that pair a training row with itself, for a white kernel.
    """
    if is_mercer_kernel(model.kernel) or model.kernel == "learned":
        return kernel_formulas.matrix(model.kernel_, dense(X), dense(Z), is_same)
    if callable(model.kernel):
        return model.kernel(X, Z)
    gamma = _gamma(model)
    if model.kernel == "matern":
        nu, origin = (model.kernel_params or {}).get("nu", 1.5), dense(Z[:1])
        return Matern((2 * gamma) ** -0.5, nu=nu)(dense(X) - origin, dense(Z) - origin)
    if model.kernel == "rbf" and max(X.shape) <= 1500:  # Slower, with no cancellation.
        return np.exp(-gamma * cdist(dense(X), dense(Z), "sqeuclidean"))
    if model.kernel in ("chi2", "additive_chi2"):
        X, Z = dense(X).copy(), dense(Z).copy()  # scikit-learn refuses read-only arrays.
    parameters = {"gamma": gamma, "degree": model.degree, "coef0": model.coef0}
    return pairwise_kernels(X, Z, metric=model.kernel, filter_params=True, **parameters)


def _rbf_matvec(X, Z, gamma, beta):
    """Return K(X, Z) @ beta for the RBF kernel, in tiles that fit in the CPU cache."""
    centre = Z.mean(axis=0)  # Centring reduces cancellation.
    X, Z = X - centre, Z - centre
    left = -gamma * np.column_stack([X, (X**2).sum(axis=1), np.ones(len(X))])
    right = np.column_stack([-2 * Z, np.ones(len(Z)), (Z**2).sum(axis=1)])

    def strip(first):
        total = 0.0
        for start in range(0, len(Z), _TILE):
            tile = left[first : first + _TILE] @ right[start : start + _TILE].T
            total = total + np.exp(tile, out=tile) @ beta[start : start + _TILE]
        return total

    with threadpool_limits(1), ThreadPoolExecutor(2) as threads:
        return np.concatenate(list(threads.map(strip, range(0, len(X), _TILE))))


def kernel_matvec(model, X, beta):
    """Return K(X, X) @ beta, computed in blocks of rows."""
    support = np.flatnonzero(beta.reshape(len(beta), -1).any(axis=1))
    if not len(support):
        return np.zeros_like(beta)
    Z, beta, rows = X[support], beta[support], np.arange(X.shape[0])
    if model.kernel == "rbf" and len(rows) * len(support) > 10**7 and X.shape[1] <= 1000:
        return _rbf_matvec(dense(X), dense(Z), _gamma(model), beta)
    step, products = max(64, 2**21 // len(support)), []
    for at in range(0, len(rows), step):
        is_same = rows[at : at + step, None] == support
        products.append(kernel_matrix(model, X[at : at + step], Z, is_same) @ beta)
    return np.concatenate(products)


def coefficients(model, n_rows, row=0):
    """Return one output's dual coefficients, of shape (n_rows,), with 0 outside the support."""
    beta = np.zeros(n_rows)
    beta[model.support_] = dense(model.dual_coef_)[row]
    return beta


def box_gap(residual, beta, lower, upper, epsilon=0.0):
    """Return the largest violation of the KKT conditions, which LIBSVM's ``tol`` bounds."""
    slack = 1e-9 * (upper - lower)
    assert (beta >= lower - slack).all(), "a coefficient is under its bound"
    assert (beta <= upper + slack).all(), "a coefficient is over its bound"
    up = np.where(beta >= 0, residual - epsilon, residual + epsilon)[beta < upper - slack]
    down = np.where(beta <= 0, residual + epsilon, residual - epsilon)[beta > lower + slack]
    return max(0.0, up.max(initial=-np.inf) - down.min(initial=np.inf))


def judge_svr(model, X, y, weights=1.0, row=0):
    """Return the KKT violation and the dual objective of an SVR."""
    beta, bounds = coefficients(model, len(y), row), model.C * weights * np.ones(len(y))
    assert abs(beta.sum()) <= 1e-6 * max(1e-300, np.abs(beta).sum()), "sum(beta) is not 0"
    fitted = kernel_matvec(model, X, beta)
    objective = beta @ fitted / 2 - y @ beta + model.epsilon * np.abs(beta).sum()
    return box_gap(y - fitted, beta, -bounds, bounds, model.epsilon), objective


def judge_quantile(model, X, y, weights=1.0):
    """Return the KKT violation and the dual objective of a quantile regressor."""
    beta, costs = coefficients(model, len(y)), model.C * weights * np.ones(len(y))
    assert abs(beta.sum()) <= 1e-6 * max(1e-300, np.abs(beta).sum()), "sum(beta) is not 0"
    fitted = kernel_matvec(model, X, beta)
    gap = box_gap(y - fitted, beta, (model.quantile - 1) * costs, model.quantile * costs)
    return gap, beta @ fitted / 2 - y @ beta


def alpha_of(model):
    return model.alpha_ if hasattr(model, "alphas") else model.alpha


def judge_ridge(model, X, y, weights=1.0):
    """Return the relative residual of the linear system, and the dual objective."""
    beta, weights = model.dual_coef_, weights * np.ones(len(y))
    fitted = kernel_matvec(model, X, beta) + alpha_of(model) * beta / weights
    residual = y - fitted - getattr(model, "intercept_", 0.0)
    centred = y - np.average(y, weights=weights) * getattr(model, "fit_intercept", False)
    return np.sqrt(weights @ residual**2 / (weights @ centred**2)), beta @ fitted / 2 - y @ beta


def _group_gap(gradient, alpha, bounds, groups):
    """Return a nu model's largest KKT violation over the groups that have a fixed sum(alpha)."""
    return max(box_gap(-gradient[g], alpha[g], 0 * bounds[g], bounds[g]) for g in groups)


def judge_pairs(model, X, y, weights=1.0):
    """Return the largest KKT violation and total dual objective over an SVC's or NuSVC's pairs."""
    classes, coef = model.classes_, dense(model.dual_coef_)
    weights = weights * np.ones(len(y))
    full = np.zeros((len(coef), len(y)))
    full[:, model.support_] = coef * (-1 if len(classes) == 2 else 1)
    gaps, objective = [], 0.0
    for i, j in combinations(range(len(classes)), 2):
        rows = np.flatnonzero((y == classes[i]) | (y == classes[j]))
        signs = np.where(y[rows] == classes[i], 1.0, -1.0)
        beta = np.where(signs > 0, full[j - 1, rows], full[i, rows])
        if model.get_params().get("nu"):
            beta = beta * model.nu * weights[rows].sum() / np.abs(beta).sum()
            fitted = kernel_matvec(model, X[rows], beta)
            gaps.append(
                _group_gap(signs * fitted, signs * beta, weights[rows], (signs > 0, signs < 0))
            )
        else:
            costs = model.C * weights[rows] if np.inf > model.C else 2 * np.abs(beta).max()
            fitted, ends = kernel_matvec(model, X[rows], beta), costs * signs
            gaps.append(box_gap(signs - fitted, beta, np.minimum(ends, 0), np.maximum(ends, 0)))
            objective -= signs @ beta
        objective += beta @ fitted / 2
    return max(gaps), objective


def judge_nu_svr(model, X, y, weights=1.0):
    """Return the KKT violation and the dual objective of a NuSVR."""
    beta, bounds = coefficients(model, len(y)), model.C * weights * np.ones(len(y))
    fitted = kernel_matvec(model, X, beta)
    sides = (
        _group_gap(s * (fitted - y), np.maximum(s * beta, 0), bounds, [slice(None)])
        for s in (1, -1)
    )
    return max(sides), beta @ fitted / 2 - y @ beta


def judge_one_class(model, X, y=None, weights=1.0):
    """Return the KKT violation and the dual objective of a OneClassSVM."""
    beta = coefficients(model, X.shape[0])
    fitted = kernel_matvec(model, X, beta)
    return box_gap(-fitted, beta, 0 * beta, weights + 0 * beta), beta @ fitted / 2


def _one_hot(model, y):
    return (y[:, None] == model.classes_).astype(float)


def _weighted_norm(columns, weights):
    return np.sqrt((weights * np.ones(len(columns))) @ columns**2)


def judge_lssvc(model, X, y, weights=1.0):
    """Return the largest relative residual of an LSSVC's linear systems, and None."""
    signs, beta = 2 * _one_hot(model, y)[:, -len(model.dual_coef_) :] - 1, model.dual_coef_.T
    weights = weights * np.ones(len(y))
    fitted = (
        kernel_matvec(model, X, beta) + model.alpha * beta / weights[:, None] + model.intercept_
    )
    centred = signs - np.average(signs, axis=0, weights=weights) * model.fit_intercept
    return (_weighted_norm(signs - fitted, weights) / _weighted_norm(centred, weights)).max(), None


def judge_logistic(model, X, y, weights=1.0):
    """Return the relative error of the stationarity condition, and the primal objective."""
    beta, costs = model.dual_coef_.T, model.C * weights * np.ones(len(y))
    fitted = kernel_matvec(model, X, beta)
    scores = fitted + model.intercept_
    logs = log_softmax(scores if beta.shape[1] > 1 else np.hstack([0 * scores, scores]), axis=1)
    others = np.exp(logs) * (1 - _one_hot(model, y))  # 1 - p would cancel.
    derivatives = costs[:, None] * (_one_hot(model, y) * others.sum(axis=1)[:, None] - others)
    derivatives = derivatives[:, -beta.shape[1] :]
    objective = np.vdot(beta, fitted) / 2 - costs @ (_one_hot(model, y) * logs).sum(axis=1)
    error, size = (
        np.linalg.norm(_weighted_norm(v, 1 / costs)) for v in (beta - derivatives, derivatives)
    )
    return error / size, objective


JUDGES = {
    "SVR": judge_svr,
    "NuSVR": judge_nu_svr,
    "SVC": judge_pairs,
    "NuSVC": judge_pairs,
    "OneClassSVM": judge_one_class,
    "KernelRidge": judge_ridge,
    "LSSVR": judge_ridge,
    "KernelRidgeCV": judge_ridge,
    "KernelQuantileRegressor": judge_quantile,
    "LSSVC": judge_lssvc,
    "KernelLogisticRegression": judge_logistic,
}


def gap(model, X, y):
    """Return the optimality gap of a kernel model, from its entry in ``JUDGES``."""
    return float(JUDGES[type(model).__name__](model, X, y)[0])


def intercept_convention(model):
    """Return "penalised" if the intercept is regularised as in LIBLINEAR, or else "free"."""
    is_liblinear = hasattr(model, "report_") or getattr(model, "solver", None) != "lbfgs"
    return "penalised" if is_liblinear and getattr(model, "intercept_scaling", None) else "free"


def primal_objective(model, loss, X, y, C=1.0, epsilon=0.0, weights=1.0):
    """Return |w|^2 / 2 + C sum loss, for a linear model with a penalised or free intercept."""
    coef = np.atleast_2d(model.coef_)
    scores = X @ coef.T + model.intercept_
    if loss == "log" and len(coef) > 1:
        losses = -_one_hot(model, y) * log_softmax(scores, axis=1)
    elif hasattr(model, "classes_"):
        margins = scores * (2 * _one_hot(model, y)[:, -len(coef) :] - 1)
        losses = np.logaddexp(0, -margins) if loss == "log" else np.maximum(1 - margins, 0)
    else:
        losses = np.maximum(np.abs(scores - y[:, None]) - epsilon, 0)
    losses = losses.sum(axis=1) if "squared" not in loss else (losses**2).sum(axis=1)
    penalty = (coef**2).sum()
    if intercept_convention(model) == "penalised":
        penalty += np.sum(np.square(model.intercept_ / model.intercept_scaling))
    return float(penalty / 2 + C * np.sum(weights * losses))


def linear_objective(model, case, X, y):
    """Return the primal objective of a linear model, with a benchmark case's loss and C."""
    if case.model == "Ridge":
        return primal_objective(model, "squared", X, y, 0.5 / case.parameters.get("alpha", 1))
    return primal_objective(model, case.parameters.get("loss", "log"), X, y, case.parameters["C"])
