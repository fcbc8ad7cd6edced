"""Generates a random, often ill-conditioned problem. The seed's remainder selects its type."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.gaussian_process import kernels as sklearn_kernels

import mercer
from benchmarks.referee import dense
from mercer import kernels
from mercer.cli.arguments import MODELS

MAX_TIME = 3
KERNEL_NAMES = ["rbf"] * 4 + ["linear", "poly", "sigmoid", "laplacian", "matern", "cosine", "chi2"]
MATERN_ORDERS = [0.5, 1.5, 2.5, np.inf]
SIZES = [2, 3, 10, 60, 300, 900]
CLASSIC_MODELS = list(MODELS.values())
RIDGE_MODELS = ["KernelRidge", "LSSVR", "LSSVC"]
OTHER_MODELS = ["KernelQuantileRegressor", "KernelQuantileRegressor", "RidgeCV", "KernelRidgeCV"]
SUPERVISED_KERNEL_MODELS = [
    *("SVR", "NuSVR", "SVC", "NuSVC", "KernelLogisticRegression", "KernelQuantileRegressor"),
    *("KernelRidgeCV", *RIDGE_MODELS),
]


class Problem(NamedTuple):
    """An unfitted estimator and its training data."""

    model: Any
    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    description: str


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


def _simple_kernel(random, X):
    """Return a random kernel on some or all columns, with parameters scaled to those columns."""
    kernel_class = random.choice(
        [kernels.RBF, kernels.Matern, kernels.Laplacian, kernels.RationalQuadratic] * 2
        + [kernels.Periodic, kernels.Polynomial, kernels.Linear, kernels.Cosine, kernels.Tanimoto]
    )
    columns = None
    if kernel_class in (kernels.Periodic, kernels.Linear) or random.random() < 0.4:
        count = (
            1 if kernel_class is kernels.Periodic else random.integers(1, min(X.shape[1], 5) + 1)
        )
        columns = random.choice(X.shape[1], count, replace=False).tolist()
        X = X[:, columns]
    spreads = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)
    scale_factor = 10 ** random.uniform(-1, 1.5)
    if kernel_class is kernels.Periodic:
        return kernel_class(
            10 ** random.uniform(-0.5, 1), float(scale_factor * spreads[0]), columns=columns
        )
    if kernel_class is kernels.Polynomial:
        gamma = 1 / (float((X**2).sum(axis=1).mean()) or 1.0)
        return kernel_class(int(random.integers(1, 4)), gamma, columns=columns)
    if not kernel_class.decays:
        return kernel_class(columns=columns)
    lengths = float(scale_factor * np.linalg.norm(spreads))
    if random.random() < 0.5:
        lengths = (
            scale_factor * len(spreads) ** 0.5 * spreads * random.uniform(0.5, 2, len(spreads))
        )
    if kernel_class is kernels.Matern:
        return kernel_class(lengths, nu=float(random.choice(MATERN_ORDERS)), columns=columns)
    return kernel_class(lengths, columns=columns)


def _kernel_object(random, X):
    """Return a sum of up to three kernels or products of two, maybe plus a constant and noise."""
    X, terms = dense(X), []
    for _ in range(random.choice([1, 1, 2, 3])):
        term = _simple_kernel(random, X)
        if random.random() < 0.3:
            term *= _simple_kernel(random, X)
        if random.random() < 0.5:
            term = 10 ** random.uniform(-2, 2) * term
        terms.append(term)
    for kernel_class in (kernels.Constant, kernels.White):
        if random.random() < 0.15:
            terms.append(kernel_class(10 ** random.uniform(-3, 1)))
    return sum(terms[1:], start=terms[0])


def _settings(seed, random, model, unit):
    losses = ["epsilon_insensitive", "squared_epsilon_insensitive"]
    settings = {
        "kernel": str(random.choice(KERNEL_NAMES)),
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
        "loss": str(random.choice(["hinge", "squared_hinge"] if is_classifier(model) else losses)),
        "max_updates": 300,
        "max_time": MAX_TIME,
    }
    settings["alphas"] = [settings["alpha"] * factor for factor in (1, 30, 1000)]
    settings["quantile"] = [0.01, 0.5, 0.9][seed // 30 % 3]
    settings = {name: value for name, value in settings.items() if name in model.get_params()}
    if "C" in settings:  # Logistic regression takes either.
        settings.pop("alpha", None)
    return settings


def _balanced_classes(y, n_classes):
    return np.argsort(np.argsort(y)) * min(n_classes, len(y)) // len(y)


def has_outlier_target(seed, model):
    has_loss = not isinstance(model, mercer.GaussianProcessRegressor | mercer.MercerRegressor)
    return is_regressor(model) and has_loss and seed % 3 == 0


def _classic(seed, random, names=CLASSIC_MODELS, sizes=SIZES):
    X, y, form = _rows(random, sizes)
    model = getattr(mercer, random.choice(names))()
    unit = 10 ** random.uniform(-6, 9) if random.random() < 0.4 and is_regressor(model) else 1.0
    settings = _settings(seed, random, model, unit)
    if settings.get("kernel") == "chi2":
        X = abs(X)
    if is_classifier(model):
        is_one_pair = type(model) is mercer.SVC and settings["n_centers"]
        y = _balanced_classes(y, 2 if is_one_pair else random.choice([2, 2, 5]))
    weights = [
        np.ones(len(y)),
        random.integers(1, 5, len(y)) * 1.0,
        10 ** random.uniform(-3, 3, len(y)),
    ]
    weights = weights[random.choice([0, 0, 1, 2])]
    if has_outlier_target(seed, model):
        y[random.integers(len(y))] = random.choice([-1, 1]) * 10 ** random.uniform(3, 15)
        form += ", one outlier target"
    if is_regressor(model):
        y = y * unit
    return Problem(model.set_params(**settings), X, y, weights, f"{form}, y times {unit:.0e}")


def _large_ridge(seed, random):
    """Return a kernel ridge problem with enough rows to select conjugate gradients."""
    drawn = _classic(seed, random, RIDGE_MODELS, [950, 1000, 1500])
    if random.random() < 0.3:
        drawn.model.set_params(kernel=_kernel_object(random, drawn.X))
    return drawn


def _quantiles_or_alphas(seed, random):
    return _classic(seed, random, OTHER_MODELS)


def _with_kernel_object(seed, random):
    drawn = _classic(seed, random, [*SUPERVISED_KERNEL_MODELS, "OneClassSVM"])
    drawn.model.set_params(kernel=_kernel_object(random, drawn.X))
    return drawn


def _with_learned_kernel(seed, random):
    drawn = _classic(seed, random, SUPERVISED_KERNEL_MODELS, [3, 10, 60, 150])
    drawn.model.set_params(kernel="learned")
    return drawn


def _sparse_weights(seed, random):
    names = ["LinearSVC", "LogisticRegression"] * 2 + ["Ridge", "RidgeClassifier"]
    drawn = _classic(seed, random, names)
    if hasattr(drawn.model, "positive"):
        drawn.model.set_params(positive=True)
        return drawn
    drawn.model.set_params(penalty="elasticnet", l1_ratio=float(random.choice([1, 1, 0.5, 0.01])))
    if hasattr(drawn.model, "loss"):
        drawn.model.set_params(loss="squared_hinge")
    return drawn


def _crammer_singer(seed, random):
    drawn = _classic(seed, random, ["LinearSVC"])
    drawn.model.set_params(multi_class="crammer_singer", loss="hinge")
    return drawn


def _hard_margin(seed, random):
    """Return a binary problem with infinite C, which is usually linearly separable."""
    drawn = _classic(seed, random, ["SVC", "LinearSVC"], SIZES[:-1])
    drawn.model.set_params(C=np.inf)
    if hasattr(drawn.model, "kernel"):
        drawn.model.set_params(
            n_centers=None, kernel=drawn.model.kernel.replace("sigmoid", "laplacian")
        )
    scores = drawn.y
    if random.random() < 0.7:
        scores = drawn.X @ random.standard_normal(drawn.X.shape[1])
    return drawn._replace(y=_balanced_classes(scores, 2))


def _gaussian_process(seed, random):
    X, y, form = _rows(random, [2, 3, 10, 60, 150])
    lengths = np.ones(X.shape[1]) if X.shape[1] < 100 and random.random() < 0.5 else 1.0
    kernel = 1.0 * sklearn_kernels.Matern(lengths, nu=random.choice(MATERN_ORDERS))
    noise = sklearn_kernels.WhiteKernel()
    if random.random() < 0.5:
        kernel, noise = _kernel_object(random, X), kernels.White()
    model = mercer.GaussianProcessRegressor(
        kernel + noise if random.random() < 0.5 else kernel,
        alpha=random.choice([0, 1e-10, 1e-2]),
        normalize_y=random.random() < 0.5,
        max_time=MAX_TIME,
    )
    return Problem(model, X, y, None, form)


def _ensemble(seed, random):
    X, y, form = _rows(random, [10, 60, 150])
    if random.random() < 0.5:
        return Problem(mercer.MercerRegressor(), X, y * 10 ** random.uniform(-6, 9), None, form)
    y = _balanced_classes(y, random.choice([2, 3]))
    return Problem(mercer.MercerClassifier(), X, y, None, form)


_KINDS_BY_REMAINDER = [
    (100, [62], _ensemble),
    (50, [28], _with_learned_kernel),
    (10, [0], _large_ridge),
    (10, [5], _quantiles_or_alphas),
    (10, [1, 7], _with_kernel_object),
    (10, [3], _sparse_weights),
    (20, [4], _crammer_singer),
    (20, [14], _hard_margin),
    (20, [9], _gaussian_process),
    (1, [0], _classic),
]


def problem(seed):
    """Return the ``Problem`` for a seed."""
    generate = next(
        generator for period, chosen, generator in _KINDS_BY_REMAINDER if seed % period in chosen
    )
    drawn = generate(seed, np.random.default_rng(seed))
    description = f"seed {seed}: {drawn.X.shape} {drawn.description}, {drawn.model!r}"
    return drawn._replace(description=" ".join(description.split()))
