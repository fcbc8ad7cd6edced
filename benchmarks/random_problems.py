"""Fits random, often hostile problems, and has the referees judge every claim of convergence.

``python -m benchmarks.random_problems COUNT [FIRST_SEED]`` prints each fault with its seed, and
fails if there is one, or if too few fits converge.
"""

import sys
import time
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.gaussian_process import kernels

import mercer
from benchmarks import primal_referee, referee
from mercer.cli.arguments import MODELS

SLOW_SECONDS, MAX_TIME = 10, 3
KERNELS = ["rbf"] * 4 + ["linear", "poly", "sigmoid", "laplacian", "matern", "cosine", "chi2"]
AGREED = "converged, and the referee agrees"
FEWEST_AGREED = 0.8
# One problem in so many is kernel ridge with enough rows for conjugate gradients.
LARGE_RIDGE_PERIOD = 10
PROCESS_PERIOD = 25
RIDGE_MODELS = ["KernelRidge", "LSSVR", "LSSVC"]
# And one in as many is for a model that the command line does not have.
OTHER_MODELS = ["KernelQuantileRegressor", "KernelQuantileRegressor", "RidgeCV", "KernelRidgeCV"]


class Outcome(NamedTuple):
    """Faults have their verdict in capitals."""

    verdict: str
    solver: str = ""
    is_wild: bool = False


def _rows(random, sizes):
    shape = random.choice(sizes), random.choice([1, 2, 8, 30, 200])
    X = random.standard_normal(shape)
    y = np.sin(X[:, 0]) + X[:, -1] + random.choice([0, 0.1, 1]) * random.standard_normal(len(X))
    form = random.choice(["plain", "scaled", "raw", "duplicates", "whole", "sparse", "constant"])
    if form == "scaled":
        X *= 10 ** random.uniform(-6, 9)
    elif form == "raw":
        X = X * 10 ** random.uniform(-6, 9, shape[1]) + 10 ** random.uniform(-1, 6, shape[1])
    elif form == "duplicates":
        X = X[random.integers(0, max(2, len(X) // 10), len(X))] + random.choice([0, 1e-9]) * X
    elif form == "whole":
        X = X.round()
    elif form == "constant":
        X[:, random.random(shape[1]) < 0.7] = random.choice([0, 5])
    elif form == "sparse":
        X = sparse.csr_array(X * (random.random(shape) < 0.2))
    return X, y, str(form)


def _is_wild(model, seed):
    is_process = isinstance(model, mercer.GaussianProcessRegressor)
    return is_regressor(model) and not is_process and seed % 3 == 0


def _process_problem(seed, random):
    X, y, form = _rows(random, [2, 3, 10, 60, 150])
    lengths = np.ones(X.shape[1]) if X.shape[1] < 100 and random.random() < 0.5 else 1.0
    kernel = 1.0 * kernels.Matern(lengths, nu=random.choice([0.5, 1.5, 2.5, np.inf]))
    if random.random() < 0.5:
        kernel += kernels.WhiteKernel()
    alpha = random.choice([0, 1e-10, 1e-2])
    model = mercer.GaussianProcessRegressor(kernel, alpha=alpha, normalize_y=seed % 2 == 0)
    words = f"seed {seed}: {X.shape} {form}, {model!r}"
    return model.set_params(max_time=MAX_TIME), X, y, None, " ".join(words.split())


def _is_process_wrong(model, X):
    """The mean must solve the normal equations, in which equal rows' targets may be pooled."""
    K = model.kernel_(referee.dense(X)) + (model.alpha + model.jitter_) * np.eye(X.shape[0])
    excess = np.linalg.norm(K @ (K @ model.alpha_ - model.y_train_))
    deviations = model.predict(X, return_std=True)[1]
    allowed = 1e-3 * np.linalg.norm(K, 2) * np.linalg.norm(model.y_train_)
    return excess > allowed or not (deviations >= 0).all()


def problem(seed):
    """Return an estimator, its X, y and weights, and a description."""
    random = np.random.default_rng(seed)
    if seed % PROCESS_PERIOD == PROCESS_PERIOD - 2:
        return _process_problem(seed, random)
    is_large_ridge = seed % LARGE_RIDGE_PERIOD == 0
    X, y, form = _rows(random, [950, 1000, 1500] if is_large_ridge else [2, 3, 10, 60, 300, 900])
    names = RIDGE_MODELS if is_large_ridge else list(MODELS.values())
    if seed % LARGE_RIDGE_PERIOD == 5:
        names = OTHER_MODELS
    model = getattr(mercer, random.choice(names))()
    losses = (
        ["hinge", "squared_hinge"]
        if is_classifier(model)
        else ["epsilon_insensitive", "squared_epsilon_insensitive"]
    )
    unit = 10 ** random.uniform(-6, 9) if random.random() < 0.4 and is_regressor(model) else 1.0
    settings = {
        "kernel": str(random.choice(KERNELS)),
        "gamma": "scale" if random.random() < 0.7 else 10 ** random.uniform(-8, 4),
        "degree": int(random.integers(1, 6)),
        "coef0": float(random.integers(0, 2)),
        "C": 10 ** random.uniform(-5, 6),
        "alpha": 10 ** random.uniform(-8, 5),
        "nu": random.choice([0.01, 0.3, 0.6, 1]),
        "epsilon": unit * random.choice([0, 0.1, 10]),
        "n_centers": int(random.choice([1, 5, 50])) if random.random() < 0.2 else None,
        "probability": bool(random.random() < 0.2),
        "fit_intercept": bool(random.random() < 0.8),
        "loss": str(random.choice(losses)),
        "max_updates": 300,
    }
    settings["alphas"] = [settings["alpha"] * factor for factor in (1, 30, 1000)]
    settings["quantile"] = [0.01, 0.5, 0.9][seed // 30 % 3]
    settings = {name: value for name, value in settings.items() if name in model.get_params()}
    if "C" in settings:  # Logistic regression takes either.
        settings.pop("alpha", None)
    X = abs(X) if settings.get("kernel") == "chi2" else X
    if is_classifier(model):
        n_classes = (
            2 if type(model) is mercer.SVC and settings["n_centers"] else random.choice([2, 2, 5])
        )
        y = np.argsort(np.argsort(y)) * min(n_classes, len(y)) // len(y)
    weights = [
        np.ones(len(y)),
        random.integers(1, 5, len(y)) * 1.0,
        10 ** random.uniform(-3, 3, len(y)),
    ]
    weights = weights[random.choice([0, 0, 1, 2])]
    if _is_wild(model, seed):
        y[random.integers(len(y))] = random.choice([-1, 1]) * 10 ** random.uniform(3, 15)
        form += ", one wild target"
    words = f"seed {seed}: {X.shape} {form}, y times {unit:.0e}, {model.set_params(**settings)!r}"
    return (
        model.set_params(max_time=MAX_TIME),
        X,
        y * unit if is_regressor(model) else y,
        weights,
        " ".join(words.split()),
    )


def _ordinary_spread(y, weights):
    """The standard deviation of y, clipped at 30 median absolute deviations from its median."""
    centred = y - np.quantile(y, 0.5, method="lower")
    if not centred.any():
        return 0.0
    reach = 30 * np.quantile(np.abs(centred[centred != 0]), 0.5, method="lower")
    return np.sqrt(np.cov(centred.clip(-reach, reach), aweights=weights, ddof=0))


def _tamed(model, X, y, weights):
    """Move far targets in, where the loss's slope is constant, so they cannot hide an excess."""
    if not (hasattr(model, "epsilon") or hasattr(model, "quantile")) or "squared" in getattr(
        model, "loss", ""
    ):
        return y
    predictions, reach = (
        model.predict(X),
        getattr(model, "epsilon", 0) + 100 * _ordinary_spread(y, weights),
    )
    return y.clip(predictions - reach, predictions + reach)


def _is_wrong(model, X, y, weights):
    """Say whether a referee finds the gap over what was promised, beyond its own rounding."""
    name = type(model).__name__
    if name == "GaussianProcessRegressor":
        return _is_process_wrong(model, X)
    if name == "Perceptron":
        return bool((model.predict(X) != y).any())
    is_linear = getattr(model, "kernel", "linear") == "linear" and not hasattr(model, "support_")
    is_exact = hasattr(model, "kernel_") and not (getattr(model, "n_centers", None) or 1e9) < len(y)
    if not is_exact or (is_linear and X.shape[0] > X.shape[1]):
        excess = primal_referee.excess(model, X, _tamed(model, X, y, weights), weights)
        return excess > 2 * model.tol + 1e-6
    tol = model.tol
    if name in ("SVR", "NuSVR", "KernelQuantileRegressor"):
        tol *= min(1, _ordinary_spread(y, weights))
    elif name in ("KernelRidge", "LSSVR", "KernelRidgeCV"):
        spread = np.sqrt(np.cov(y, aweights=weights, ddof=0))
        tol = max(tol * _ordinary_spread(y, weights) / spread, 1e-13)
    size = np.abs(referee.dense(model.dual_coef_)).sum()
    size = model.nu * weights.sum() if name == "NuSVC" else size  # The referee undoes its scaling.
    rounding = 1e-14 * size * np.abs(referee.kernel_matrix(model, X, X)).max()
    if not hasattr(model, "support_"):  # These gaps are relative.
        rounding *= (
            getattr(model, "C", 1)
            * np.sqrt(weights.max() / weights.mean())
            / (y.std() if is_regressor(model) else 1)
        )
    gap = referee.JUDGES[name](model, X, y, weights)[0]
    return gap > 1.5 * tol + rounding * (100 if is_linear else 1)


def outcome(seed):
    """Return what came of a problem."""
    model, X, y, weights, _ = problem(seed)
    try:
        found = _verdict(model, X, y, weights)
    except Exception as error:
        found = f"CRASH {error!r}"
    solver = model.report_.solver if found == AGREED else ""
    return Outcome(found, solver, _is_wild(model, seed))


def _verdict(model, X, y, weights):
    started = time.perf_counter()
    try:
        with warnings.catch_warnings(record=True, action="always") as notes:
            model.fit(X, y, *([] if weights is None else [weights]))
            seconds = time.perf_counter() - started
            methods = "predict", "decision_function", "predict_proba"
            answers = [getattr(model, name)(X) for name in methods if hasattr(model, name)]
    except ValueError as error:
        is_named = any(word in str(error) for word in ("Scale", "infeasible", "semi-definite"))
        return "refused, with the cause" if is_named else f"ERROR {error}"
    kinds = {note.category.__name__ for note in notes} - {"UselessFitWarning"}
    if not all(np.isfinite(answer).all() for answer in answers):
        return "NAN"
    if seconds > SLOW_SECONDS:
        return "HANG"
    if kinds != (set() if model.report_.converged else {"ConvergenceWarning"}):
        return f"WARNINGS {kinds}"
    if not model.report_.converged:
        return "stopped short, with a warning"
    with warnings.catch_warnings(action="ignore"):
        return "WRONG" if _is_wrong(model, X, y, weights) else AGREED


def shortfalls(outcomes):
    """Yield what a run lacks: a solver that always gave up would commit no other fault."""
    agreed = [each for each in outcomes if each.verdict == AGREED]
    if len(agreed) < FEWEST_AGREED * len(outcomes):
        yield f"TOO FEW converged: {len(agreed):,} of {len(outcomes):,}"
    n_wild, n_wild_agreed = (sum(each.is_wild for each in group) for group in (outcomes, agreed))
    if n_wild_agreed <= n_wild / 2:
        yield f"TOO FEW converged with a wild target: {n_wild_agreed:,} of {n_wild:,}"
    if not any(each.solver == "conjugate_gradients" for each in agreed):
        yield "NONE converged by conjugate gradients"


def is_fault(line):
    return line.startswith("- ")


def run(count, first=0):
    """Yield each fault as an item of a list, and then tables of the verdicts and the solvers."""
    outcomes = []
    for seed in range(first, first + count):
        outcomes.append(found := outcome(seed))
        if found.verdict[0].isupper():
            yield f"- {found.verdict[:150]}: {problem(seed)[-1]}"
    yield from (f"- {shortfall}" for shortfall in shortfalls(outcomes))
    verdicts = Counter(v.split()[0] if v[0].isupper() else v for v, _, _ in outcomes)
    solvers = Counter(each.solver for each in outcomes if each.solver)
    for title, counts in (("verdict", verdicts), ("converged by", solvers)):
        yield f"\n|{title}|problems|\n|-|-|"
        yield from (f"|{name}|{number:,}|" for name, number in counts.most_common())


if __name__ == "__main__":
    has_failed = False
    for line in run(*map(int, sys.argv[1:])):
        print(line, flush=True)
        has_failed |= is_fault(line)
    sys.exit(int(has_failed))
