"""Checks a model that reports convergence, allowing for the checks' own rounding error."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.base import is_regressor

import mercer
from benchmarks import kernel_formulas, primal_referee, referee

# Above this condition number, the reference inverse is too inaccurate.
_MAX_CONDITION = 1e8


def _robust_std(y, weights):
    """Return the standard deviation of y, clipped at 30 median absolute deviations."""
    centred = y - np.quantile(y, 0.5, method="lower")
    if not centred.any():
        return 0.0
    limit = 30 * np.quantile(np.abs(centred[centred != 0]), 0.5, method="lower")
    return np.sqrt(np.cov(centred.clip(-limit, limit), aweights=weights, ddof=0))


def _clip_targets(model, X, y, weights):
    """Return y with outliers clipped within the loss's linear tails.

    The optimum is unchanged, and their large losses can no longer hide a suboptimal fit.
    """
    has_linear_tails = hasattr(model, "epsilon") or hasattr(model, "quantile")
    if not has_linear_tails or "squared" in getattr(model, "loss", ""):
        return y
    predictions = model.predict(X)
    limit = getattr(model, "epsilon", 0) + 100 * _robust_std(y, weights)
    return y.clip(predictions - limit, predictions + limit)


def _primal_faults(model, X, y, weights):
    if getattr(model, "C", 1) == np.inf:
        shortfall, excess = primal_referee.hard_margin_errors(model, X, y)
        yield "a row is inside the margin", shortfall > 1e-6
    else:
        yield "a weight is negative", getattr(model, "positive", False) and model.coef_.min() < 0
        excess = primal_referee.excess(model, X, _clip_targets(model, X, y, weights), weights)
    yield f"the objective can fall by {excess:.1e}", excess > 2 * model.tol + 1e-6


def _dual_faults(model, X, y, weights):
    name, tol = type(model).__name__, model.tol
    if name in ("SVR", "NuSVR", "KernelQuantileRegressor"):
        tol *= min(1, _robust_std(y, weights))
    elif name in ("KernelRidge", "LSSVR", "KernelRidgeCV"):
        spread = np.sqrt(np.cov(y, aweights=weights, ddof=0))
        tol = max(tol * _robust_std(y, weights) / spread, 1e-13)
    size = np.abs(referee.dense(model.dual_coef_)).sum()
    if name == "NuSVC":  # The referee undoes its scaling.
        size = model.nu * weights.sum()
    K = referee.kernel_matrix(model, X, X)
    rounding = 1e-14 * size * np.abs(K).max()
    if is_regressor(model):
        is_sparse = hasattr(model, "support_")
        beta = referee.coefficients(model, len(y)) if is_sparse else model.dual_coef_
        error = np.abs(K @ beta + getattr(model, "intercept_", 0.0) - model.predict(X)).max()
        yield f"predictions are off by {error:.1e}", error > 1e-6 * np.abs(y).max() + 1e3 * rounding
    if not hasattr(model, "support_"):  # These gaps are relative.
        rounding *= getattr(model, "C", 1) * np.sqrt(weights.max() / weights.mean())
        rounding /= y.std() if is_regressor(model) else 1
        rounding *= 100 if model.kernel == "linear" else 1
    gap = referee.JUDGES[name](model, X, y, weights)[0]
    yield f"the gap is {gap:.1e}", gap > 1.5 * tol + rounding


def _alpha_faults(model, X, y, weights):
    """Check that the chosen alpha has the lowest leave-one-out error."""
    X, errors = referee.dense(X), []
    K = X @ X.T
    if hasattr(model, "kernel"):
        K = referee.kernel_matrix(model, X, X, np.eye(len(y), dtype=bool))
    if weights @ np.abs(K.diagonal()) > _MAX_CONDITION * min(model.alphas):
        return
    for alpha in model.alphas:
        inverse = np.linalg.inv(K + np.diag(alpha / weights))
        if model.fit_intercept:
            sums = inverse.sum(axis=1)
            inverse -= np.outer(sums, sums) / sums.sum()
        errors.append(weights @ (inverse @ y / inverse.diagonal()) ** 2)
    yield "another alpha is better", errors[model.alphas.index(model.alpha_)] > 1.001 * min(errors)


def _gaussian_process_faults(model, X, y):
    """Check the posterior mean, variances and log likelihood against a direct solve.

    The mean is checked on the normal equations, since duplicate rows' targets may be pooled.
    """
    X, identity, targets = referee.dense(X), np.eye(len(y)), model.y_train_
    if referee.is_mercer_kernel(model.kernel_):
        prior, cross = (kernel_formulas.matrix(model.kernel_, X, X, same) for same in (identity, 0))
    else:
        prior, cross = model.kernel_(X), model.kernel_(X, X)
    K = prior + (model.alpha + model.jitter_) * identity
    excess = np.linalg.norm(K @ (K @ model.alpha_ - targets))
    yield "the mean is off", excess > 1e-3 * np.linalg.norm(K, 2) * np.linalg.norm(targets)
    deviations = model.predict(X, return_std=True)[1]
    yield "a deviation is not 0 or more", not (deviations >= 0).all()
    if np.linalg.cond(K) > _MAX_CONDITION:
        return
    variances = (prior - cross @ np.linalg.solve(K, cross)).diagonal()
    error = np.abs((deviations / (y.std() if model.normalize_y else 1)) ** 2 - variances).max()
    yield f"variances are off by {error:.1e}", error > 1e-6 * prior.max()
    misfit = targets @ np.linalg.solve(K, targets)
    likelihood = -(misfit + np.linalg.slogdet(2 * np.pi * K)[1]) / 2
    error = abs(model.log_marginal_likelihood_value_ - likelihood)
    yield f"the log likelihood is off by {error:.1e}", error > 1e-4 * (len(y) + misfit)


def _ensemble_faults(model, X, y):
    """Check invariants of the predictions, since an ensemble has no single objective."""
    method = "predict" if is_regressor(model) else "predict_proba"
    predictions = getattr(model, method)(X)
    alone = getattr(model, method)(X[-1:])
    yield (
        "a row's prediction depends on its batch",
        np.abs(alone - predictions[-1:]).max() > 1e-6 * y.std(),
    )
    with tempfile.TemporaryDirectory() as folder:
        mercer.save(model, Path(folder, "model"))
        reloaded = getattr(mercer.load(Path(folder, "model")), method)(X)
    yield (
        "predictions change after saving and loading",
        np.abs(reloaded - predictions).max() > 1e-9 * y.std(),
    )
    shares = model.feature_importances_
    yield (
        "the importances are negative or sum to over 1",
        not (shares.min() >= 0 and shares.sum() < 1 + 1e-6),
    )
    if is_regressor(model):
        yield "a constant fits its rows better", np.mean((predictions - y) ** 2) > 1.5 * y.var()
        lower, upper = model.predict_interval(X, 0.5).T
        yield "an interval's lower bound exceeds its upper", not (lower <= upper).all()
    else:
        are_probabilities = predictions.min() >= 0 and np.allclose(predictions.sum(axis=1), 1)
        yield "the probabilities are invalid", not are_probabilities


def _checks(model, X, y, weights):
    """Yield each possible fault, and whether the model has it."""
    if isinstance(model, mercer.MercerRegressor | mercer.MercerClassifier):
        yield from _ensemble_faults(model, X, y)
    elif isinstance(model, mercer.GaussianProcessRegressor):
        yield from _gaussian_process_faults(model, X, y)
    elif isinstance(model, mercer.Perceptron):
        yield "a row is misclassified", (model.predict(X) != y).any()
    else:
        is_linear = getattr(model, "kernel", "") == "linear" and not hasattr(model, "support_")
        has_centres = (getattr(model, "n_centers", None) or np.inf) < len(y)
        is_primal = not hasattr(model, "kernel_") or has_centres
        is_primal |= is_linear and X.shape[0] > X.shape[1]
        yield from (_primal_faults if is_primal else _dual_faults)(model, X, y, weights)
        if hasattr(model, "alphas"):
            yield from _alpha_faults(model, X, y, weights)


def fault(model, X, y, weights):
    """Return a description of the first fault, or None."""
    return next(
        (description for description, is_found in _checks(model, X, y, weights) if is_found), None
    )
