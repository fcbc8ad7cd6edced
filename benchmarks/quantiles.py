"""Times quantile fits beside Mercer's own SVR, and linear ones beside ReHLine."""

import time
import warnings
from functools import partial

import numpy as np

from benchmarks.datasets import Data, load
from benchmarks.measure import best_time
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
LONGEST_MATCH = 10
SECONDS = 0.2


def _kernel_rows(folder, only):
    yield "|data|rows x columns|settings|SVR s|median s|ratio|0.9 quantile s|ratio|"
    yield "|-" * 8 + "|"
    for name, settings in KERNEL_CASES:
        if only in name:
            X, y, _, _ = load(folder, Data(name), is_regression=True)
            models = [SVR(**settings), *(KernelQuantileRegressor(q, **settings) for q in QUANTILES)]
            models[0].fit(X[:2000], y[:2000])  # Loads the compiled code.
            svr, *others = (best_time(partial(model.fit, X, y), SECONDS) for model in models)
            assert all(model.report_.converged for model in models)
            words = ", ".join(f"{key}={value}" for key, value in settings.items())
            cells = "|".join(f"{seconds:.3g}|{seconds / svr:.2f}" for seconds in others)
            yield f"|{name}|{len(X):,} x {X.shape[1]}|{words}|{svr:.3g}|{cells}|"


def _objective(X, y, quantile, C, coef, intercept):
    errors = y - X @ coef - intercept
    return coef @ coef / 2 + C * np.maximum(quantile * errors, (quantile - 1) * errors).sum()


def _rehline(X, y, quantile, C, aim, most_seconds):
    """Return the time and objective of the fewest passes, by doubling, that reach an objective."""
    from rehline import plqERM_Ridge

    with_ones = np.column_stack([X, np.ones(len(X))])
    for power in range(1, 20):
        model = plqERM_Ridge({"name": "QR", "qt": quantile}, C=C, max_iter=2**power, tol=1e-8)
        started = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            model.fit(with_ones, y)
        seconds = time.perf_counter() - started
        objective = _objective(X, y, quantile, C, model.coef_[:-1], model.coef_[-1])
        if objective <= aim or seconds > most_seconds:
            break
    return seconds, objective


def _linear_rows(folder, only):
    yield "|data|rows x columns|C|quantile|Mercer s|excess|ReHLine s|excess|ratio|"
    yield "|-" * 9 + "|"
    for name, C in LINEAR_CASES:
        if only not in name:
            continue
        X, y, _, _ = load(folder, Data(name, 100_000), is_regression=True)
        for quantile in QUANTILES:
            model = KernelQuantileRegressor(quantile, kernel="linear", C=C)
            ours = best_time(partial(model.fit, X, y), SECONDS)
            reached = _objective(X, y, quantile, C, model.coef_[0], model.intercept_[0])
            least = model.set_params(tol=1e-8).fit(X, y).report_.objective
            theirs, objective = _rehline(X, y, quantile, C, reached, LONGEST_MATCH * ours)
            bound = ">" if objective > reached else ""
            yield (
                f"|{name}|{len(X):,} x {X.shape[1]}|{C}|{quantile}|{ours:.3g}|"
                f"{reached / least - 1:.0e}|{theirs:.3g}|{objective / least - 1:.0e}|"
                f"{bound}{theirs / ours:.1f}|"
            )


def table(folder, only):
    yield "A quantile's time over that of `SVR` with the same settings:\n"
    yield from _kernel_rows(folder, only)
    yield (
        "\nLinear models. The excess is over the least objective. ReHLine has a column of ones,\n"
        f"and runs until it reaches Mercer's objective or takes {LONGEST_MATCH} times as long.\n"
    )
    yield from _linear_rows(folder, only)
