"""Fits one of LIBSVM's five problems, as the flags of ``svm-train`` ask."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mercer.cli.libsvm.flags import Flags, warn_of
from mercer.formulations.formulation import Formulation, Settings
from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.multiclass.one_vs_one import fit_pairs
from mercer.formulations.one_class import OneClass
from mercer.formulations.support_vectors import NuTube, SupportVectors
from mercer.formulations.training import TrainingSet
from mercer.io.libsvm.foreign import ForeignModel, order_of_appearance
from mercer.io.libsvm.libsvm_model import SVM_TYPES
from mercer.kernels.kernel import Kernel
from mercer.model.link import Link
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.solvers.piecewise_losses import tube


@dataclass(frozen=True)
class SvmFit:
    """A fitted model, with the rounds and the objective of each of LIBSVM's problems."""

    foreign: ForeignModel
    rounds: Any
    objectives: Any
    costs: Floats
    """Each class's C."""

    def scores(self, X: Rows) -> Floats:
        """Return the scores, of shape (n_rows, n_scores)."""
        with computing():
            return self.foreign.model.predict(X, Resources())

    def predict(self, X: Rows) -> Floats:
        """Return what svm-predict would."""
        return self.foreign.predictions(self.scores(X))


def _fit_classes(flags: Flags, kernel: Kernel, X: Rows, y: Floats) -> SvmFit:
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
    training = TrainingSet(X, codes, weights[codes])
    ranks = np.random.RandomState(0).random_sample(len(y)) if flags["b"] else None
    with computing():
        setup = KernelSetup.from_training(training, kernel)
        pairs = fit_pairs(training, setup, labels, C, nu, flags["e"], ranks)
    warn_of(training.advice, pairs.report)
    link = Link("one_vs_one", np.ones(len(labels), bool), pairs.sigmoids, order)
    foreign = ForeignModel(kind, pairs.model, labels, link)
    return SvmFit(foreign, pairs.rounds, pairs.objectives, costs=C * weights)


def fit_svm(flags: Flags, kernel: Kernel, X: Rows, y: Floats) -> SvmFit:
    """Fit the problem that -s names."""
    kind = SVM_TYPES[flags["s"]]
    if kind.endswith("svc"):
        return _fit_classes(flags, kernel, X, y)
    C = 1.0 if kind == "one_class" else flags["c"]
    formulation = _formulation(kind, C, nu=flags["n"], epsilon=flags["p"])
    training = TrainingSet(X, y[None], np.ones(len(y)))
    with computing():
        setup = KernelSetup.from_training(training, kernel)
        fit = formulation.fit_exact(training, setup, Settings(flags["e"]))
    report = fit.report
    warn_of(training.advice, report)
    foreign = ForeignModel(kind, fit.model)
    return SvmFit(foreign, [report.n_iter], [report.objective], costs=np.array([C]))


def _formulation(kind: str, C: float, nu: float, epsilon: float) -> Formulation:
    if kind == "one_class":
        return OneClass(nu)
    if kind == "nu_svr":
        return NuTube(tube(0.0), C, nu)
    return SupportVectors(tube(epsilon), C)
