"""Times quantile regression against Mercer's SVR, and the linear case against ReHLine."""

import warnings
from functools import partial
from itertools import product

import numpy as np

from benchmarks import measure
from benchmarks.datasets import Data, load
from benchmarks.processes import logging_failure
from mercer import SVR, KernelQuantileRegressor

QUANTILES = (0.5, 0.9)
KERNEL_CASES = [
    ("kin8nm", {"C": 1}),
    ("kin8nm", {"C": 10}),
    ("cpu_act", {"C": 100}),
    ("elevators", {"C": 1}),
    ("california_housing", {"C": 10}),
    ("california_housing", {"C": 1, "n_centers": 300}),
]
LINEAR_CASES = [("elevators", 1), ("protein", 0.01), ("protein", 1), ("flights", 1)]
MAX_SLOWDOWN = 10


def _kernel_row(folder, name, settings):
    X, y, _, _ = load(folder, Data(name), is_regression=True)
    models = [SVR(**settings), *(KernelQuantileRegressor(q, **settings) for q in QUANTILES)]
    svr, *others = measure.side_by_side(*(partial(model.fit, X, y) for model in models))
    assert all(model.report_.converged for model in models)
    description = ", ".join(f"{key}={value}" for key, value in settings.items())
    cells = "|".join(f"{seconds:.3g}|{seconds / svr:.2f}" for seconds in others)
    return f"|{name}|{len(X):,} x {X.shape[1]}|{description}|{svr:.3g}|{cells}|"


def _objective(X, y, quantile, C, coef, intercept):
    errors = y - X @ coef - intercept
    return coef @ coef / 2 + C * np.maximum(quantile * errors, (quantile - 1) * errors).sum()


def _rehline(X, y, quantile, C, target_objective, our_times):
    """Return ReHLine's times and objective, doubling ``max_iter`` until it reaches the target."""
    from rehline import plqERM_Ridge

    with_ones = np.column_stack([X, np.ones(len(X))])
    for power in range(1, 20):
        model = plqERM_Ridge({"name": "QR", "qt": quantile}, C=C, max_iter=2**power, tol=1e-8)
        fit = partial(model.fit, with_ones, y)
        seconds = measure.one_run(fit)
        objective = _objective(X, y, quantile, C, model.coef_[:-1], model.coef_[-1])
        if objective <= target_objective or seconds > MAX_SLOWDOWN * min(our_times):
            break
    return measure.run_times(fit, len(our_times), first=seconds), objective


def _linear_row(folder, name, C, quantile):
    X, y, _, _ = load(folder, Data(name, 100_000), is_regression=True)
    model = KernelQuantileRegressor(quantile, kernel="linear", C=C)
    our_times = measure.run_times(partial(model.fit, X, y))
    reached = _objective(X, y, quantile, C, model.coef_[0], model.intercept_[0])
    least = model.set_params(tol=1e-8).fit(X, y).report_.objective
    with warnings.catch_warnings(action="ignore"):
        their_times, objective = _rehline(X, y, quantile, C, reached, our_times)
    ours, theirs = measure.best_of_equal_runs([our_times, their_times])
    bound = ">" if objective > reached else ""
    return (
        f"|{name}|{len(X):,} x {X.shape[1]}|{C}|{quantile}|{ours:.3g}|{reached / least - 1:.0e}|"
        f"{theirs:.3g}|{objective / least - 1:.0e}|{bound}{theirs / ours:.1f}|"
    )


def table(folder, only):
    yield "A quantile's time over that of `SVR` with the same settings:\n"
    yield "|data|rows x columns|settings|SVR s|median s|ratio|0.9 quantile s|ratio|"
    yield "|-" * 8 + "|"
    for name, settings in KERNEL_CASES:
        if only in name:
            with logging_failure(name):
                yield _kernel_row(folder, name, settings)
    yield (
        "\nLinear models. The excess is over the least objective. ReHLine has a column of ones,\n"
        f"and runs until it reaches Mercer's objective or takes {MAX_SLOWDOWN} times as long.\n"
    )
    yield "|data|rows x columns|C|quantile|Mercer s|excess|ReHLine s|excess|ratio|"
    yield "|-" * 9 + "|"
    for (name, C), quantile in product(LINEAR_CASES, QUANTILES):
        if only in name:
            with logging_failure(name):
                yield _linear_row(folder, name, C, quantile)
