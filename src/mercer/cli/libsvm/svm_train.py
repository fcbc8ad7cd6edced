"""``mercer svm-train``. It starts without scikit-learn, which would double the wait."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from mercer.cli.libsvm.flags import (
    LAPLACE_LINES,
    Flags,
    cross_validated,
    parse_flags,
    print_cross_validation,
    require,
    warn_of,
)
from mercer.cli.printing import say
from mercer.formulations.formulation import Formulation, Settings
from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.one_class import OneClass
from mercer.formulations.one_vs_one import fit_pairs
from mercer.formulations.support_vectors import NuTube, SupportVectors
from mercer.formulations.training import Training
from mercer.io.exports.foreign import ForeignModel, order_of_appearance
from mercer.io.exports.libsvm_model import KERNELS, SVM_TYPES, write_libsvm_model
from mercer.io.files import check_destination
from mercer.io.tables.libsvm_text import Lines, quickest_form, read_libsvm
from mercer.kernels.kernel import Kernel
from mercer.kernels.names import kernel_named
from mercer.model.link import Link
from mercer.model.pairs import pairs_by_class
from mercer.runtime.arrays import Floats, Rows, dense
from mercer.runtime.memory import check_room
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.solvers.piecewise_losses import tube

_USAGE = """Usage: mercer svm-train [options] training_file [model_file]
-s type     0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR
-t kernel   0 linear, 1 polynomial, 2 RBF (default), 3 sigmoid, 4 precomputed
-d degree   (3)
-g gamma    (1 / the largest index)
-r coef0    (0)
-c cost     (1)
-n nu       (0.5)
-p epsilon  the tube's half-width (0.1)
-e tol      (0.001)
-b 0|1      also fit probabilities (0)
-wLABEL x   multiply the cost by x for this class, in C-SVC
-v n        n-fold cross validation; writes no model
-q          print no result lines
-m, -h      accepted and ignored: Mercer manages its memory and its shrinking"""
_DEFAULTS = {
    **{"s": 0, "t": 2, "d": 3, "g": 0.0, "r": 0.0, "c": 1.0, "n": 0.5, "p": 0.1, "e": 1e-3},
    **{"b": 0, "w": None, "v": 0, "q": False, "m": 100.0, "h": 1},
}
_FLAGS_OF_TYPES = ("cw", "n", "n", "cp", "cn")
_FLAGS_OF_KERNELS = ("", "gd", "g", "g", "")
"""The flags that each -s and each -t reads, and whose ranges therefore matter."""


@dataclass(frozen=True)
class _Fit:
    """Each list has an entry for each of LIBSVM's problems."""

    foreign: ForeignModel
    rounds: Any
    objectives: Any
    costs: Floats
    """Of each class."""

    def scores(self, X: Rows) -> Floats:
        with computing():
            return self.foreign.model.predict(X, Resources())

    def predict(self, X: Rows) -> Floats:
        return self.foreign.predictions(self.scores(X))


def _fit_classes(flags: Flags, kernel: Kernel, X: Rows, y: Floats) -> _Fit:
    kind = SVM_TYPES[flags["s"]]
    labels, order = order_of_appearance(y)
    if kind == "nu_svc":
        C = 1.0
        nu = flags["n"]
        weights = np.ones(len(labels))
    else:
        C = flags["c"]
        nu = 0.0
        weights = np.array([flags.weights.get(label, 1.0) for label in labels])
    codes = labels.searchsorted(y)
    training = Training(X, codes, weights[codes])
    ranks = np.random.RandomState(0).random_sample(len(y)) if flags["b"] else None
    with computing():
        setup = KernelSetup.of(training, kernel)
        pairs = fit_pairs(training, setup, labels, C, nu, flags["e"], ranks)
    warn_of(training.advice, pairs.report)
    link = Link("one_vs_one", np.ones(len(labels), bool), pairs.sigmoids, order)
    foreign = ForeignModel(kind, pairs.model, labels, link)
    return _Fit(foreign, pairs.rounds, pairs.objectives, costs=C * weights)


def _fit(flags: Flags, kernel: Kernel, X: Rows, y: Floats) -> _Fit:
    kind = SVM_TYPES[flags["s"]]
    if kind.endswith("svc"):
        return _fit_classes(flags, kernel, X, y)
    C = 1.0 if kind == "one_class" else flags["c"]
    formulation = _formulation(kind, C, nu=flags["n"], epsilon=flags["p"])
    training = Training(X, y[None], np.ones(len(y)))
    with computing():
        setup = KernelSetup.of(training, kernel)
        fit = formulation.fit_exact(training, setup, Settings(flags["e"]))
    report = fit.report
    warn_of(training.advice, report)
    foreign = ForeignModel(kind, fit.model)
    return _Fit(foreign, [report.n_iter], [report.objective], costs=np.array([C]))


def _formulation(kind: str, C: float, nu: float, epsilon: float) -> Formulation:
    if kind == "one_class":
        return OneClass(nu)
    if kind == "nu_svr":
        return NuTube(tube(0.0), C, nu)
    return SupportVectors(tube(epsilon), C)


def _precomputed(lines: Lines) -> tuple[Floats, Any]:
    """Return the kernel between the file's rows, and the column that each row stands for."""
    serials = dense(lines.rows[:, [0]]).ravel()
    width = lines.rows.shape[1]
    if ((serials < 1) | (serials >= width) | (serials % 1 != 0)).any():
        raise ValueError("With -t 4, each line must start with 0:serial, from 1 to the last index.")
    check_room(8 * len(serials) * width, "The precomputed kernel")
    return dense(lines.rows)[:, serials.astype(int)], serials.astype(np.int64) - 1


@dataclass(frozen=True)
class _Problem:
    """One of LIBSVM's problems: the whole fit, or a pair of its classes."""

    index: int
    n_rows: int
    alphas: Floats
    """The size of each support vector's coefficient."""
    bounds: Floats
    rho: float


def _problems(fit: _Fit, y: Floats) -> Iterator[_Problem]:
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


def _tube_width(fit: _Fit, is_free: Floats, X: Rows, y: Floats) -> float:
    """Return nu-SVR's epsilon. The free support vectors lie on the tube's edge."""
    support = fit.foreign.model.support
    if not len(support):
        return 0.0
    rows = support[is_free] if is_free.any() else support
    errors = np.abs(y[rows] - fit.predict(X[rows]))
    return errors.mean() if is_free.any() else errors.min()


def _result_lines(fit: _Fit, nu: float, X: Rows, y: Floats) -> Iterator[str]:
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


def _density_marks(scores: Floats) -> dict[str, Floats]:
    """Return the middles of ten bins that each hold a fifth of the rows outside, or inside."""
    scores = np.sort(scores)
    n_outside = int(np.count_nonzero(scores < 0))
    if min(n_outside, len(scores) - n_outside) < 5:
        say(
            "WARNING: fewer than 5 rows lie on one side of the boundary, so it has no probabilities"
        )
        return {}
    outside = scores[np.arange(5) * n_outside // 5]
    inside = scores[n_outside - 1 + np.arange(1, 6) * (len(scores) - n_outside) // 5]
    edges = np.concatenate([outside, [0], inside])
    return {"prob_density_marks": (edges[:-1] + edges[1:]) / 2}


def _laplace_scale(errors: Floats) -> float:
    """Return the mean size of the errors within five standard deviations."""
    sizes = np.abs(errors)
    return float(sizes[sizes <= 5 * math.sqrt(2) * sizes.mean()].mean())


def svm_train(words: list[str]) -> None:
    """Fit one of LIBSVM's five problems, and write its model file."""
    flags = parse_flags(words, _DEFAULTS, range(1, 3), _USAGE)
    require(0 <= flags["s"] <= 4 and 0 <= flags["t"] <= 4, "-s and -t must be from 0 to 4.")
    flags.check_ranges("eb" + _FLAGS_OF_TYPES[flags["s"]] + _FLAGS_OF_KERNELS[flags["t"]])
    data, output = flags.training_files()
    if "v" not in flags.given:
        check_destination(output, data)
    lines = read_libsvm(data)
    y = lines.labels
    kind = SVM_TYPES[flags["s"]]
    gamma = flags["g"] or 1 / max(1, lines.rows.shape[1] - 1)
    name = list(KERNELS.values())[flags["t"]].name
    kernel = kernel_named(name, gamma=gamma, degree=float(flags["d"]), coef0=flags["r"])
    if kernel.is_precomputed:
        X, serials = _precomputed(lines)
    else:
        X = quickest_form(lines.features(lines.first_index))
    if kind.endswith("svc"):
        flags.check_classes(order_of_appearance(y)[0])

    def predict_fold(train: Any, test: Any) -> Floats:
        columns = train if kernel.is_precomputed else slice(None)
        return _fit(flags, kernel, X[train][:, columns], y[train]).predict(X[test][:, columns])

    if "v" in flags.given:
        predictions = cross_validated(y, flags["v"], kind.endswith("svc"), predict_fold)
        print_cross_validation(y, predictions, kind.endswith("svr"))
        return
    fit = _fit(flags, kernel, X, y)
    foreign = fit.foreign
    if not flags["q"]:
        print("\n".join(_result_lines(fit, flags["n"], X, y)))
    if flags["b"] and kind == "one_class":
        foreign.extras.update(_density_marks(fit.scores(X)[:, 0]))
    elif flags["b"] and kind.endswith("svr"):
        scale = _laplace_scale(y - cross_validated(y, 5, False, predict_fold))
        foreign.extras["probA"] = np.array([scale])
        flags.tell(LAPLACE_LINES.format(f" {scale:g}"))
    if kernel.is_precomputed:
        model = replace(foreign.model, support=serials[foreign.model.support])
        foreign = replace(foreign, model=model)
    write_libsvm_model(replace(foreign, first_index=lines.first_index), output)
