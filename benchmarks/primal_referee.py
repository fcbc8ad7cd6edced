"""Judges a linear or Nystrom model: a general optimiser tries to lower its objective.

Like ``referee``, it reads public attributes only and imports nothing from Mercer.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from benchmarks.referee import alpha_of, dense, kernel_matrix


def _loss(model, scores, targets, width):
    """Return each row's loss and its slopes, with any kink rounded off over ``width``."""
    name, kind = type(model).__name__, getattr(model, "loss", "")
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
    slopes = np.minimum(excess / width, 1) if width else excess > 0
    sizes = 1.0
    if hasattr(model, "quantile"):
        sizes = np.where(signs < 0, model.quantile, 1 - model.quantile)
    return (sizes * slopes * (excess - slopes * width / 2)).sum(axis=1), sizes * slopes * signs


def _features(model, X):
    """Return features and their coefficients, in which the penalty is the squared length."""
    if not hasattr(model, "kernel_"):
        return dense(X), np.atleast_2d(model.coef_).T
    if model.kernel == "linear" and not (getattr(model, "n_centers", None) or np.inf) < X.shape[0]:
        return dense(X), model.model_.normal.T
    centres = model.support_vectors_ if hasattr(model, "support_") else model.X_fit_
    values, vectors = np.linalg.eigh(kernel_matrix(model, centres, centres))
    roots = np.sqrt(np.maximum(values, 1e-16 * values.max()))
    coef = dense(model.dual_coef_).reshape(-1, len(roots)).T
    return kernel_matrix(model, X, centres) @ vectors / roots, roots[:, None] * (vectors.T @ coef)


def excess(model, X, y, weights):
    """Return the share of the objective that the optimiser could remove. One target, or classes."""
    features, coef = _features(model, X)
    targets, has_intercept = y[:, None], getattr(model, "fit_intercept", True)
    if hasattr(model, "classes_"):
        targets = 2.0 * (targets == model.classes_)[:, -coef.shape[1] :] - 1
    costs = weights * (model.C if hasattr(model, "C") else 0.5 / alpha_of(model))
    start = features @ coef + getattr(model, "intercept_", 0.0)
    centre, unit = features.mean(axis=0) * has_intercept, np.abs(targets).max() or 1.0
    features = features - centre
    scales = 1 / np.sqrt(1 + costs @ features**2)[:, None]

    def objective(change, width):
        change = change.reshape(len(coef) + 1, -1) * unit
        moved, shift = coef + change[:-1] * scales, change[-1] * has_intercept / costs.sum() ** 0.5
        losses, slopes = _loss(model, start + features @ (moved - coef) + shift, targets, width)
        pulls = slopes * costs[:, None]
        ends = pulls.sum(axis=0) * has_intercept / costs.sum() ** 0.5
        gradient = np.vstack([(moved + features.T @ pulls) * scales, ends]) * unit
        return (np.vdot(moved, moved) / 2 + costs @ losses) / first, gradient.ravel() / first

    change, first = np.zeros(coef.size + coef.shape[1]), 1.0
    first = objective(change, 0)[0] + 1e-300
    # A large cost magnifies the rounding of the scores, which no solver can remove.
    noise = 1e-15 * (np.abs(features + centre).max(axis=0) @ np.abs(coef) + unit)
    least = initial = objective(change, 0)[0]
    rounding = sum(costs @ _loss(model, start + side * noise, targets, 0)[0] for side in (-1, 1))
    rounding -= 2 * costs @ _loss(model, start, targets, 0)[0]
    if not hasattr(model, "C"):  # Its tol may bound the residual, relative to the targets.
        rounding += model.tol**2 * costs @ (targets**2).sum(axis=1)
    elif "Logistic" in type(model).__name__:
        rounding += 1e-15 * costs.sum()
    for width in (1e-2, 1e-4):
        options = {"maxiter": 60, "gtol": 0}
        change = minimize(objective, change, width * unit, "L-BFGS-B", True, options=options).x
        least = min(least, objective(change, 0)[0])
    return initial - least - 2 * rounding / first
