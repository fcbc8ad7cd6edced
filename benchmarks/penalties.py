"""L1 penalties, and Crammer and Singer's loss, against LIBLINEAR and skglm at equal objective."""

import importlib.util
import time
import warnings
from collections import defaultdict
from statistics import geometric_mean

import numpy as np
from sklearn.base import clone

import mercer
from benchmarks.contenders import Liblinear
from benchmarks.datasets import Data, load
from benchmarks.measure import best_time

L1_SETS = [
    Data("reuters_r8", positive=2),
    Data("a9a"),
    Data("w8a"),
    Data("documents", 500_000),
    Data("ijcnn1"),
    Data("mnist_5k", positive=8),
]
CLASS_SETS = [Data(name) for name in ("reuters_r8", "a9a", "w8a", "letter", "shuttle", "mnist_5k")]
GROUPS = {
    "L1 logistic": (mercer.LogisticRegression(l1_ratio=1), L1_SETS),
    "L1 squared hinge": (mercer.LinearSVC(penalty="l1"), L1_SETS),
    "Crammer-Singer": (
        mercer.LinearSVC(multi_class="crammer_singer", intercept_scaling=1),
        CLASS_SETS,
    ),
}
_CLOSEST_MATCH = 1e-6
# A peer stands as it is, short of the objective, once it has taken this many times as long.
_LONGEST_MATCH = 4


def objective(group, model, X, y):
    """At C = 1, from the public attributes."""
    coef, intercept = np.atleast_2d(model.coef_), np.ravel(model.intercept_)
    scores = X @ coef.T + intercept
    is_true = y[:, None] == np.unique(y)
    if group != "Crammer-Singer":
        margins = np.where(is_true[:, 1], scores[:, 0], -scores[:, 0])
        is_logistic = group == "L1 logistic"
        losses = np.logaddexp(0, -margins) if is_logistic else np.maximum(1 - margins, 0) ** 2
        return np.abs(coef).sum() + losses.sum()
    squares = np.sum(coef**2) + intercept @ intercept
    if len(coef) == 1:
        scores, squares = scores * [-0.5, 0.5], squares / 2
    return squares / 2 + np.sum((scores + ~is_true).max(axis=1) - scores[is_true])


def peers(group, n_rows):
    """Yield each peer's name, its estimator of the same problem, and its loosest tolerance."""
    if importlib.util.find_spec("liblinear"):
        if group == "Crammer-Singer":
            yield "liblinear", Liblinear(4), 1.0
        else:
            yield "liblinear", Liblinear(6 if group == "L1 logistic" else 5, flags="-R"), 1e-2
    if group == "L1 logistic" and importlib.util.find_spec("skglm"):
        from skglm import SparseLogisticRegression

        yield "skglm", SparseLogisticRegression(1 / n_rows, max_iter=100), 1 / n_rows


def _timed(model, X, y):
    started = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - started


def _best_time(model, X, y, seconds):
    return seconds if seconds > 0.3 else min(seconds, best_time(lambda: model.fit(X, y), 0.3))


def _warm_up(model, X, y):
    clone(model).fit(X[:300], y[:300])


def _matched(group, model, tol, X, y, aim, most_seconds):
    """Return the seconds at the loosest tolerance that reaches the aim, and the objective."""
    _warm_up(model, X, y)
    for _ in range(10):
        seconds = _timed(model.set_params(tol=tol), X, y)
        reached = objective(group, model, X, y)
        if reached <= aim or seconds > most_seconds:
            break
        tol /= 4
    return _best_time(model, X, y, seconds), reached


def _case(group, ours, X, y):
    """Return each library's seconds, excess over the optimum, non-zero weights and if matched."""
    optimum = objective(group, clone(ours).set_params(tol=1e-6).fit(X, y), X, y)
    seconds = _best_time(ours, X, y, _timed(ours, X, y))
    assert ours.report_.converged
    reached = objective(group, ours, X, y)
    results = {"mercer": (seconds, reached / optimum - 1, np.count_nonzero(ours.coef_), True)}
    aim = max(reached, optimum * (1 + _CLOSEST_MATCH))
    for name, peer, tol in peers(group, len(y)):
        most_seconds = max(1.0, _LONGEST_MATCH * seconds)
        taken, reached = _matched(group, peer, tol, X, y, aim, most_seconds)
        results[name] = taken, reached / optimum - 1, np.count_nonzero(peer.coef_), reached <= aim
    return results


def table(folder, only):
    yield "|problem|data|rows x columns|library|fit s|ratio|over the optimum|non-zero weights|"
    yield "|-|-|-|-|-|-|-|-|"
    ratios = defaultdict(list)
    for group, (model, sets) in GROUPS.items():
        for data in sets:
            if only not in f"{group} {data.name}":
                continue
            X, y, _, _ = load(folder, data, is_regression=False)
            with warnings.catch_warnings(action="ignore"):
                results = _case(group, clone(model), X, y)
            label = f"{group}|{data.name}|{X.shape[0]:,} x {X.shape[1]:,}"
            ours = results["mercer"][0]
            for name, (seconds, excess, count, is_matched) in results.items():
                bound = "" if is_matched else ">"
                ratio = "" if name == "mercer" else f"{bound}{seconds / ours:.1f}"
                yield f"|{label}|{name}|{seconds:.3g}|{ratio}|{max(excess, 0):.0e}|{count:,}|"
                label = "||"
            if times := [result[0] for name, result in results.items() if name != "mercer"]:
                ratios[group].append(min(times) / ours)
    yield "\n|problem|cases|geometric mean|worst|\n|-|-|-|-|"
    for group, values in ratios.items():
        yield f"|{group}|{len(values)}|{geometric_mean(values):.1f}x|{min(values):.1f}x|"
