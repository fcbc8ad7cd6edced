"""Checks a linear or Nystrom model by trying to lower its objective with L-BFGS-B.

Like ``referee``, it reads public attributes only and imports nothing from Mercer.
"""

import numpy as np
from scipy.optimize import Bounds, minimize, nnls
from scipy.special import expit, log_softmax, logsumexp, softmax

from benchmarks.referee import alpha_of, dense, kernel_matrix


def _is_crammer_singer(model):
    return getattr(model, "multi_class", "") == "crammer_singer"


def _multiclass_hinge(scores, is_true, width):
    excess = scores + ~is_true - scores[is_true][:, None]
    if not width:
        return excess.max(axis=1), 0 * excess
    return width * logsumexp(excess / width, axis=1), softmax(excess / width, axis=1) - is_true


def _loss(model, scores, targets, width):
    """Return each row's loss and its derivative in the scores, smoothed over ``width`` at kinks."""
    name, kind = type(model).__name__, getattr(model, "loss", "")
    if _is_crammer_singer(model) and scores.shape[1] > 1:
        return _multiclass_hinge(scores, targets > 0, width)
    if "Logistic" in name and scores.shape[1] > 1:
        logs = log_softmax(scores, axis=1)
        return -(logs * (targets > 0)).sum(axis=1), np.exp(logs) - (targets > 0)
    if "Logistic" in name:
        return np.logaddexp(0, -scores * targets).sum(axis=1), -targets * expit(-scores * targets)
    if not hasattr(model, "C"):
        return ((scores - targets) ** 2).sum(axis=1), 2 * (scores - targets)
    signs = -targets if hasattr(model, "classes_") else np.sign(scores - targets)
    excess = np.maximum(signs * (scores - targets) - getattr(model, "epsilon", 0), 0)
    if "squared" in kind:
        return (excess**2).sum(axis=1), 2 * excess * signs
    derivatives = np.minimum(excess / width, 1) if width else excess > 0
    sizes = 1.0
    if hasattr(model, "quantile"):
        sizes = np.where(signs < 0, model.quantile, 1 - model.quantile)
    return (sizes * derivatives * (excess - derivatives * width / 2)).sum(
        axis=1
    ), sizes * derivatives * signs


def _features(model, X):
    """Return features and coefficients, in a basis where the penalty is the squared L2 norm."""
    if not hasattr(model, "kernel_"):
        return dense(X), np.atleast_2d(model.coef_).T
    if model.kernel == "linear" and not (getattr(model, "n_centers", None) or np.inf) < X.shape[0]:
        return dense(X), model.model_.normal.T
    centres = model.support_vectors_ if hasattr(model, "support_") else model.X_fit_
    is_same = np.eye(centres.shape[0], dtype=bool)
    values, vectors = np.linalg.eigh(kernel_matrix(model, centres, centres, is_same))
    roots = np.sqrt(np.maximum(values, 1e-16 * values.max()))
    coef = dense(model.dual_coef_).reshape(-1, len(roots)).T
    return kernel_matrix(model, X, centres) @ vectors / roots, roots[:, None] * (vectors.T @ coef)


def _targets_and_costs(model, y, weights, n_scores):
    targets = y[:, None]
    if hasattr(model, "classes_"):
        targets = 2.0 * (targets == model.classes_)[:, -n_scores:] - 1
    costs = weights * (model.C if hasattr(model, "C") else 0.5 / alpha_of(model))
    if _is_crammer_singer(model) and n_scores == 1:  # Each of the two classes has half the weights.
        costs = 2 * costs
    return targets, costs


def _rounding_error(model, features, coef, scores, targets, costs):
    """Return the objective's error from rounding in the scores, which a large C magnifies."""
    noise = 1e-15 * (np.abs(features).max(axis=0) @ np.abs(coef) + (np.abs(targets).max() or 1.0))
    if _is_crammer_singer(model):
        return 2 * costs.sum() * noise.max()
    rounding = sum(costs @ _loss(model, scores + side * noise, targets, 0)[0] for side in (-1, 1))
    rounding -= 2 * costs @ _loss(model, scores, targets, 0)[0]
    if not hasattr(model, "C"):  # Its tol may bound the residual, relative to the targets.
        rounding += model.tol**2 * costs @ (targets**2).sum(axis=1)
    elif "Logistic" in type(model).__name__:
        rounding += 1e-15 * costs.sum()
    return rounding


def excess(model, X, y, weights):
    """Return the relative decrease in the objective that L-BFGS-B finds, for one target or classes.

    With an L1 penalty, the variables are the weights' positive and negative parts, in which the
    penalty is linear.
    """
    features, coef = _features(model, X)
    targets, costs = _targets_and_costs(model, y, weights, coef.shape[1])
    has_intercept = getattr(model, "fit_intercept", True)
    l1_ratio = getattr(model, "l1_ratio", None) or 0
    start = features @ coef + getattr(model, "intercept_", 0.0)
    rounding = _rounding_error(model, features, coef, start, targets, costs)
    features = features - features.mean(axis=0) * has_intercept
    parts, lower_bound = coef, -np.inf
    if l1_ratio:
        parts, lower_bound = np.vstack([coef, -coef]).clip(0), 0
    elif getattr(model, "positive", False):
        lower_bound = 0
    signs = np.array([1, -1][: len(parts) // len(coef)])
    unit = np.abs(targets).max() or 1.0
    scales = np.tile(unit / np.sqrt(1 + costs @ features**2), len(signs))
    scales = np.append(scales, unit * has_intercept / costs.sum() ** 0.5)[:, None]

    def objective(change, width):
        change = change.reshape(len(scales), -1) * scales
        step = np.tensordot(signs, change[:-1].reshape(len(signs), *coef.shape), 1)
        moved = coef + step
        losses, derivatives = _loss(model, start + features @ step + change[-1], targets, width)
        score_gradients = derivatives * costs[:, None]
        smooth = (1 - l1_ratio) * moved + features.T @ score_gradients
        gradient = np.vstack(
            [*(sign * smooth + l1_ratio for sign in signs), score_gradients.sum(axis=0)]
        )
        penalty = (1 - l1_ratio) * np.vdot(moved, moved) / 2
        penalty += l1_ratio * (parts + change[:-1]).sum()
        return (penalty + costs @ losses) / first, (gradient * scales).ravel() / first

    change, first = np.zeros(parts.size + coef.shape[1]), 1.0
    first = objective(change, 0)[0] + 1e-300
    least = initial = objective(change, 0)[0]
    lowest = np.append((lower_bound - parts) / scales[:-1], np.full(coef.shape[1], -np.inf))
    search = {"jac": True, "bounds": Bounds(lowest), "options": {"maxiter": 60, "gtol": 0}}
    for width in (1e-2, 1e-4):
        change = minimize(objective, change, width * unit, "L-BFGS-B", **search).x
        least = min(least, objective(change, 0)[0])
    return initial - least - 2 * rounding / first


def _widest_margin(model, X, y):
    """Return the margin of the plane between the nearest points of two classes' convex hulls."""
    X, is_positive = dense(X), y == y.max()
    X = X - X.mean(axis=0) * model.fit_intercept
    signed = X * np.where(is_positive, 1, -1)[:, None]
    sums = np.vstack([is_positive, ~is_positive]) if model.fit_intercept else np.ones((1, len(y)))
    system = np.vstack([signed.T / (np.abs(X).max() or 1.0), 1e3 * sums])
    wanted = np.append(np.zeros(X.shape[1]), np.full(len(sums), 1e3))
    normal = nnls(system, wanted, maxiter=100 * len(y))[0] @ signed
    heights = signed @ normal / (np.linalg.norm(normal) or 1.0)
    return np.mean([heights[rows > 0].min() for rows in sums])


def is_clearly_separable(model, X, y):
    """Return whether a hyperplane separates two classes by a margin well above rounding error."""
    return _widest_margin(model, X, y) > 1e-4 * np.abs(dense(X)).max()


def hard_margin_errors(model, X, y):
    """Return the largest margin violation, and the relative excess of |w|^2 over its optimum."""
    coef = model.coef_[0]
    margins = (X @ coef + model.intercept_) * np.where(y == y.max(), 1, -1)
    rounding = 1e-15 * np.abs(dense(X)).max(axis=0) @ np.abs(coef)
    widest = _widest_margin(model, X, y)
    return 1 - margins.min() - rounding, 1 - 1 / (widest**2 * coef @ coef) if widest > 0 else 0.0
