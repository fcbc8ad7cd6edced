"""Fits LIBLINEAR's problems, as the flags of ``liblinear-train`` ask."""

from dataclasses import replace
from typing import Any

import numpy as np

from mercer.cli.libsvm.flags import Flags, cross_validated, warn_of
from mercer.formulations.formulation import Settings
from mercer.formulations.multiclass.crammer_singer import CrammerSinger
from mercer.formulations.one_class import OneClass
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.support_vectors import SupportVectors
from mercer.formulations.training import Classes, TrainingSet
from mercer.io.libsvm.foreign import ForeignModel, order_of_appearance
from mercer.io.libsvm.liblinear_model import CRAMMER_SINGER, ONE_CLASS, SOLVERS, logistic_link
from mercer.kernels import Linear
from mercer.model.kernel_model import KernelModel
from mercer.model.linear_model import LinearModel
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.solvers.losses import LogisticLoss
from mercer.solvers.piecewise_losses import HINGE, SQUARED_HINGE, squared_tube, tube
from mercer.solvers.primal.penalty import ElasticNet
from mercer.solvers.report import Report, Solution

DEFAULT_TOL = 1e-4


def _one_class_solution(training: TrainingSet, nu: float, tol: float) -> Solution:
    fit = OneClass(nu).fit(training, Settings(tol, kernel=Linear()))
    assert isinstance(fit.model, KernelModel)
    assert fit.model.normal is not None
    return Solution(fit.model.normal, fit.model.intercept, fit.report)


class Trainer:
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
        net = ElasticNet.from_ratio(1.0 if self.kind.startswith("L1R") else 0.0)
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
        """Return the model, and keep the certificate of each problem in ``reports``."""
        flags = self._flags
        training = TrainingSet(X, y[None], np.ones(len(y)))
        bias = flags["B"]
        tol = min(flags["e"], DEFAULT_TOL)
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
        """Return each row's prediction from the other folds."""

        def predict_fold(train: Any, test: Any) -> Floats:
            fold = self.fit(X[train], y[train], C, epsilon)
            return fold.predictions(fold.model.predict(X[test], Resources()))

        return cross_validated(y, self._flags["v"], bool(self.order), predict_fold)
