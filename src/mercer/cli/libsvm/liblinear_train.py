"""``mercer liblinear-train``."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mercer.cli.libsvm.flags import (
    Flags,
    cross_validated,
    parse_flags,
    print_cross_validation,
    require,
    warn_of,
)
from mercer.formulations.crammer_singer import CrammerSinger
from mercer.formulations.formulation import Settings
from mercer.formulations.one_class import OneClass
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.support_vectors import SupportVectors
from mercer.formulations.training import Classes, Training
from mercer.io.exports.foreign import ForeignModel, order_of_appearance
from mercer.io.exports.liblinear_model import (
    CRAMMER_SINGER,
    ONE_CLASS,
    SOLVERS,
    logistic_link,
    write_liblinear_model,
)
from mercer.io.files import check_destination
from mercer.io.tables.libsvm_text import quickest_form, read_libsvm
from mercer.kernels import Linear
from mercer.kernels.points import squared_norms
from mercer.model.kernel_model import KernelModel
from mercer.model.linear_model import LinearModel
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.memory import check_room
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.solvers.losses import LogisticLoss
from mercer.solvers.piecewise_losses import HINGE, SQUARED_HINGE, squared_tube, tube
from mercer.solvers.primal.penalty import ElasticNet
from mercer.solvers.report import Report, Solution

_USAGE = """Usage: mercer liblinear-train [options] training_file [model_file]
-s solver   0 or 7 logistic; 1 (default) or 2 squared hinge; 3 hinge;
            4 Crammer and Singer; with an L1 penalty, 5 squared hinge and 6 logistic;
            11 or 12 squared tube; 13 tube; 21 one-class
-c cost     (1)
-p epsilon  the tube's half-width (0.1)
-n nu       the share of rows outside, for one class (0.5)
-e tol      the relative duality gap, if under 0.0001
-B bias     add a column of this value, if it is not negative (-1)
-R          do not penalise the bias; needs -B 1
-wLABEL x   multiply the cost by x for this class
-v n        n-fold cross validation; writes no model
-C          search for the cost, and for -p in regression, from -c upward
-q          print no result lines"""
_DEFAULT_TOL = 1e-4
_DEFAULTS = {"s": 1, "c": 1.0, "p": 0.1, "e": _DEFAULT_TOL, "B": -1.0, "n": 0.5, "v": 5, "w": None}
_DEFAULTS |= dict.fromkeys("RCq", False)


def _one_class_solution(training: Training, nu: float, tol: float) -> Solution:
    fit = OneClass(nu).fit(training, Settings(tol, kernel=Linear()))
    assert isinstance(fit.model, KernelModel)
    assert fit.model.normal is not None
    return Solution(fit.model.normal, fit.model.intercept, fit.report)


class _Trainer:
    """Fits each class against the rest, as LIBLINEAR does even for logistic regression."""

    def __init__(self, flags: Flags, y: Floats) -> None:
        self._flags = flags
        self.kind = SOLVERS[flags["s"]]
        self.labels: Any = None
        self.order: tuple[int, ...] = ()
        if "SVR" not in self.kind and flags["s"] != ONE_CLASS:
            self.labels, self.order = order_of_appearance(y)
            flags.check_classes(self.labels)
        self.reports: list[Report] = []

    def _solutions(self, fitter: PrimalFitter, C: float, epsilon: float) -> list[Solution]:
        (y,) = fitter.training.y
        is_squared = "L2LOSS" in self.kind
        weights = self._flags.weights
        if self.labels is None:
            tubes = SupportVectors(squared_tube(epsilon) if is_squared else tube(epsilon), C)
            return [tubes.solve_primal(fitter, Settings(fitter.tol), None)]
        if self._flags["s"] == CRAMMER_SINGER:
            factors = np.array([weights.get(label, 1.0) for label in self.labels])
            codes = self.labels.searchsorted(y)
            signs = Classes(self.labels, factors, factors > 0).signs(codes)
            signed = replace(
                fitter, training=replace(fitter.training, y=signs, weights=factors[codes])
            )
            return [CrammerSinger(C).solve_primal(signed, Settings(fitter.tol), None)]
        net = ElasticNet.of_ratio(1.0 if self.kind.startswith("L1R") else 0.0)
        is_binary = len(self.labels) == 2
        others = weights.get(self.labels[0], 1.0) if is_binary else 1.0

        def solve(label: int) -> Solution:
            hinge = SQUARED_HINGE if is_squared else HINGE
            loss = LogisticLoss() if "_LR" in self.kind else hinge
            costs = C * np.where(y == label, weights.get(label, 1.0), others)
            return fitter.solve_with(net, loss, np.where(y == label, 1.0, -1.0)[None], costs, None)

        scored = self.labels[1:] if is_binary else self.labels
        return fitter.training.resources.map(solve, scored.tolist())

    def fit(self, X: Rows, y: Floats, C: float, epsilon: float) -> ForeignModel:
        flags = self._flags
        training = Training(X, y[None], np.ones(len(y)))
        bias = flags["B"]
        tol = min(flags["e"], _DEFAULT_TOL)
        with computing():
            if flags["s"] == ONE_CLASS:
                solutions = [_one_class_solution(training, flags["n"], tol)]
            else:
                fitter = PrimalFitter.linear(training, tol, bias > 0, None if flags["R"] else bias)
                solutions = self._solutions(fitter, C, epsilon)
        self.reports = [each.report for each in solutions]
        whole = Solution.stacked(solutions)
        warn_of([] if flags["C"] else training.advice, whole.report)  # A search tries wide tubes.
        link = logistic_link(self.kind, len(self.order), self.order) if self.order else None
        model = LinearModel(whole.coef, whole.intercept)
        return ForeignModel(self.kind, model, self.labels, link, extras={"bias": np.array([bias])})

    def cross_validate(self, X: Rows, y: Floats, C: float, epsilon: float) -> Floats:
        def predict_fold(train: Any, test: Any) -> Floats:
            fold = self.fit(X[train], y[train], C, epsilon)
            return fold.predictions(fold.model.predict(X[test], Resources()))

        return cross_validated(y, self._flags["v"], bool(self.order), predict_fold)


def _costs_to_try(flags: Flags, X: Rows, largest: float) -> Floats:
    """Return doubling costs, from -c or from one so small that the weights are nearly 0."""
    if "c" in flags.given:
        first = flags["c"]
    else:
        least = 1 / (2 * X.shape[0] * (squared_norms(X).max() or 1))
        first = 2.0 ** math.floor(math.log2(least))
    n_doublings = math.floor(max(0, math.log2(largest / first)) + 1e-9)
    return first * 2.0 ** np.arange(n_doublings + 1)


def _cost_path(
    trainer: _Trainer, X: Rows, y: Floats, costs: Floats, epsilon: float
) -> Iterator[tuple[float, Floats]]:
    """Yield each cost and its out-of-fold predictions, until those stop changing."""
    history: list[Floats] = []
    for C in costs:
        history.append(trainer.cross_validate(X, y, C, epsilon))
        yield C, history[-1]
        changes = np.abs(np.diff(history[-6:], axis=0))
        if C >= 1 and len(changes) == 5 and changes.max() <= 1e-3 * y.std():
            return


def _search_classification(trainer: _Trainer, flags: Flags, X: Rows, y: Floats) -> None:
    rates = {}
    for C, predictions in _cost_path(trainer, X, y, _costs_to_try(flags, X, 2**10), epsilon=0.0):
        rates[C] = 100 * np.mean(y == predictions)
        flags.tell(f"log2c={math.log2(C):7.2f}\trate={rates[C]:g}")
    C, rate = max(rates.items(), key=lambda item: item[1])
    print(f"Best C = {C:g}  CV accuracy = {rate:g}%")


def _search_regression(trainer: _Trainer, flags: Flags, X: Rows, y: Floats) -> None:
    costs = _costs_to_try(flags, X, 2**20)
    widest = flags["p"] if "p" in flags.given else np.abs(y).max()
    errors = {}
    for p in widest * np.arange(19, -1, -1) / 20:
        for C, predictions in _cost_path(trainer, X, y, costs, epsilon=p):
            error = np.mean((y - predictions) ** 2)
            errors[C, p] = error
            flags.tell(f"log2c={math.log2(C):7.2f}\tp={p:7.2f}\tMean squared error={error:g}")
    (C, p), error = min(errors.items(), key=lambda item: item[1])
    print(f"Best C = {C:g} Best p = {p:g}  CV MSE = {error:g}")


def _result_lines(foreign: ForeignModel, reports: list[Report]) -> Iterator[str]:
    """Yield what LIBLINEAR prints about each of its problems."""
    kind = foreign.kind
    model = foreign.model
    # The dual's minimum is the primal's, negated. LIBLINEAR's logistic dual adds a constant.
    is_dual = kind == SOLVERS[CRAMMER_SINGER] or ("DUAL" in kind and "_LR" not in kind)
    weights = model.coef
    if foreign.extras["bias"][0] >= 0:
        weights = np.column_stack([weights, model.intercept])
    for report, own in zip(reports, weights, strict=False):
        yield f"optimization finished, #iter = {report.n_iter}"
        yield f"Objective value = {-report.objective if is_dual else report.objective:f}"
        if kind.startswith("L1R"):
            yield f"#nonzeros/#features = {np.count_nonzero(own)}/{len(own)}"
    if foreign.is_one_class:
        yield f"rho = {-model.intercept[0]:f}"


def liblinear_train(words: list[str]) -> None:
    """Fit one of LIBLINEAR's problems, and write its model file."""
    flags = parse_flags(words, _DEFAULTS, range(1, 3), _USAGE)
    if flags["C"] and "s" not in flags.given:
        flags.values["s"] = 2
    solver = flags["s"]
    require(solver in SOLVERS, f"-s {solver} is not a solver of LIBLINEAR's.")
    if solver == ONE_CLASS:
        flags.check_ranges("en")
        require(flags["B"] < 0 and not flags["C"], "-s 21 takes neither -B nor -C.")
    else:
        flags.check_ranges("ecp" if "SVR" in SOLVERS[solver] else "ecw")
    require(not flags["R"] or flags["B"] == 1, "-R needs -B 1.")
    data, output = flags.training_files()
    if not flags.given & {"v", "C"}:
        check_destination(output, data)
    lines = read_libsvm(data)
    if not lines.first_index:
        raise ValueError(f"{data} has an index 0, but LIBLINEAR's indices start at 1.")
    X = quickest_form(lines.features(1))
    y = lines.labels
    trainer = _Trainer(flags, y)
    check_room(X.shape[1] * (150 + 32 * len(trainer.order)), f"Fitting to {X.shape[1]:,} columns")
    is_regression = "SVR" in trainer.kind
    if flags["C"] and is_regression:
        _search_regression(trainer, flags, X, y)
    elif flags["C"]:
        _search_classification(trainer, flags, X, y)
    elif "v" in flags.given:
        predictions = trainer.cross_validate(X, y, flags["c"], flags["p"])
        print_cross_validation(y, predictions, is_regression)
    else:
        foreign = trainer.fit(X, y, flags["c"], flags["p"])
        write_liblinear_model(foreign, output)
        for line in _result_lines(foreign, trainer.reports):
            flags.tell(line)
