"""L1 penalties, and Crammer and Singer's loss, against LIBLINEAR and skglm at equal objective."""

import warnings
from collections import defaultdict
from functools import partial
from statistics import geometric_mean

import numpy as np
from sklearn.base import clone

import mercer
from benchmarks import measure
from benchmarks.contenders import Liblinear, is_installed
from benchmarks.datasets import Data, load
from benchmarks.processes import logging_failure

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
_MIN_EXCESS = 1e-6
# A peer this many times slower than Mercer is reported at the objective that it has reached.
_MAX_SLOWDOWN = 4


def objective(group, model, X, y):
    """Return the primal objective at C = 1, from the model's public attributes."""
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
    if is_installed("liblinear"):
        if group == "Crammer-Singer":
            yield "liblinear", Liblinear(4), 1.0
        else:
            yield "liblinear", Liblinear(6 if group == "L1 logistic" else 5, flags="-R"), 1e-2
    if group == "L1 logistic" and is_installed("skglm"):
        from skglm import SparseLogisticRegression

        yield "skglm", SparseLogisticRegression(1 / n_rows, max_iter=100), 1 / n_rows


def _time_at_equal_accuracy(group, model, tol, X, y, target_objective, our_times):
    """Return the fit times at the loosest tolerance that reaches the target objective."""
    clone(model).fit(X[:300], y[:300])
    fit, max_seconds = partial(model.fit, X, y), max(1.0, _MAX_SLOWDOWN * min(our_times))
    for attempt in range(10):
        model.set_params(tol=tol / 4**attempt)
        seconds = measure.one_run(fit)
        if objective(group, model, X, y) <= target_objective or seconds > max_seconds:
            break
    return measure.run_times(fit, len(our_times), first=seconds)


def _rows(group, data, folder, ratios):
    """Yield a case's lines, and add its ratio to the fastest peer to the group's list."""
    X, y, _, _ = load(folder, data, is_regression=False)
    ours = clone(GROUPS[group][0])
    optimum = objective(group, clone(ours).set_params(tol=1e-6).fit(X, y), X, y)
    models, sides = {"mercer": ours}, [measure.run_times(partial(ours.fit, X, y))]
    assert ours.report_.converged
    target_objective = max(objective(group, ours, X, y), optimum * (1 + _MIN_EXCESS))
    for name, peer, tol in peers(group, len(y)):
        models[name] = peer
        sides.append(_time_at_equal_accuracy(group, peer, tol, X, y, target_objective, sides[0]))
    times = measure.best_of_equal_runs(sides)
    label = f"{group}|{data.name}|{X.shape[0]:,} x {X.shape[1]:,}"
    for (name, model), seconds in zip(models.items(), times, strict=True):
        reached = objective(group, model, X, y)
        bound = ">" if reached > target_objective else ""
        ratio = "" if model is ours else f"{bound}{seconds / times[0]:.1f}"
        quality = f"{max(reached / optimum - 1, 0):.0e}|{np.count_nonzero(model.coef_):,}"
        yield f"|{label if model is ours else '||'}|{name}|{seconds:.3g}|{ratio}|{quality}|"
    if len(times) > 1:
        ratios[group].append(min(times[1:]) / times[0])


def table(folder, only):
    yield "|problem|data|rows x columns|library|fit s|ratio|over the optimum|non-zero weights|"
    yield "|-|-|-|-|-|-|-|-|"
    ratios = defaultdict(list)
    for group, (_, sets) in GROUPS.items():
        for data in (data for data in sets if only in f"{group} {data.name}"):
            with logging_failure(f"{group} {data.name}"), warnings.catch_warnings(action="ignore"):
                yield from _rows(group, data, folder, ratios)
    yield "\n|problem|cases|geometric mean|worst|\n|-|-|-|-|"
    for group, values in ratios.items():
        yield f"|{group}|{len(values)}|{geometric_mean(values):.1f}x|{min(values):.1f}x|"
