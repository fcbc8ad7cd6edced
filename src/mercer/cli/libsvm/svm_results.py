"""The lines that LIBSVM prints about a fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from mercer.cli.libsvm.svm_fit import SvmFit
from mercer.model.pairs import pairs_by_class
from mercer.runtime.arrays import Floats, Rows


@dataclass(frozen=True)
class _Problem:
    """One of LIBSVM's problems: the whole fit, or a pair of its classes."""

    index: int
    n_rows: int
    alphas: Floats
    """The size of each support vector's coefficient."""
    bounds: Floats
    rho: float


def _problems(fit: SvmFit, y: Floats) -> Iterator[_Problem]:
    model = fit.foreign.model
    if fit.foreign.link is None:
        alphas = np.abs(model.coef[0])
        bounds = np.full(len(alphas), fit.costs[0])
        yield _Problem(0, len(y), alphas, bounds, rho=-model.intercept[0])
        return
    order = fit.foreign.link.file_order
    edges = np.cumsum([0, *model.class_sizes])
    _, counts = np.unique(y, return_counts=True)
    for pair in combinations(order, 2):
        i, j = sorted(pair)
        index = pairs_by_class(len(order))[j, i]
        first = model.coef[j - 1, edges[i] : edges[i + 1]]
        second = model.coef[i, edges[j] : edges[j + 1]]
        # LIBSVM's score is positive for the file's first class, and subtracts rho.
        positive = j if len(order) == 2 else i
        intercept = model.intercept[index]
        yield _Problem(
            index,
            n_rows=counts[i] + counts[j],
            alphas=np.abs(np.concatenate([first, second])),
            bounds=fit.costs[[i, j]].repeat([len(first), len(second)]),
            rho=-intercept if pair[0] == positive else intercept,
        )


def _tube_width(fit: SvmFit, is_free: Floats, X: Rows, y: Floats) -> float:
    """Return nu-SVR's epsilon. The free support vectors lie on the tube's edge."""
    support = fit.foreign.model.support
    if not len(support):
        return 0.0
    rows = support[is_free] if is_free.any() else support
    errors = np.abs(y[rows] - fit.predict(X[rows]))
    return errors.mean() if is_free.any() else errors.min()


def result_lines(fit: SvmFit, nu: float, X: Rows, y: Floats) -> Iterator[str]:
    """Yield what LIBSVM prints about each of its problems."""
    kind = fit.foreign.kind
    for problem in _problems(fit, y):
        alphas = problem.alphas
        bounds = problem.bounds
        objective = fit.objectives[problem.index]
        yield f"optimization finished, #iter = {fit.rounds[problem.index]}"
        if kind == "nu_svc":
            cost = alphas.sum() / (nu * problem.n_rows)
            bounds = np.full(len(alphas), cost)
            objective *= cost**2
            yield f"C = {cost:f}"
        elif kind == "nu_svr":
            yield f"epsilon = {_tube_width(fit, alphas < bounds, X, y):f}"
        elif kind != "one_class" and len(set(bounds)) <= 1:
            yield f"nu = {(alphas / bounds).sum() / problem.n_rows:f}"
        yield f"obj = {objective:f}, rho = {problem.rho:f}"
        n_bound = np.count_nonzero((alphas >= bounds * (1 - 1e-12)) & (alphas > 0))
        yield f"nSV = {np.count_nonzero(alphas)}, nBSV = {n_bound}"
    if kind.endswith("svc"):
        yield f"Total nSV = {len(fit.foreign.model.support)}"
