"""A search's fits of one exact support vector machine at several C, which share their work."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import tee

import numpy as np

from mercer.formulations.formulation import Formulation, Settings
from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.one_vs_one import fit_pairs
from mercer.formulations.paired_hinge import PairedHinge
from mercer.formulations.support_vectors import SupportVectors
from mercer.formulations.training import Training
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.resources import Resources
from mercer.solvers.box.cost_path import PathSMO, grows_with_cost
from mercer.solvers.piecewise_losses import HINGE, PiecewiseLoss
from mercer.solvers.report import Solution


@dataclass(frozen=True)
class CostPath:
    """The models of the first few C, or of all."""

    models: list[KernelModel]
    """Their scores, side by side, are those of each C in turn."""
    length: int
    first_coef: Floats
    """The first C's, with a column for each training row: a guess for a path on other weights."""

    def scores(self, X: Rows, resources: Resources) -> list[Floats]:
        """Return each C's raw scores."""
        scores = [model.predict(X, resources) for model in self.models]
        return scores if len(scores) == self.length else np.hsplit(scores[0], self.length)


def has_cost_path(formulation: Formulation) -> bool:
    """Say whether C does nothing to the dual but scale its box."""
    if type(formulation) is PairedHinge:
        return not formulation.nu and not formulation.has_probabilities
    return type(formulation) is SupportVectors and not formulation.loss.quadratic


def fit_cost_path(
    formulation: Formulation,
    Cs: Iterable[float],
    training: Training,
    settings: Settings,
    guess: Floats | None,
) -> CostPath | None:
    """Fit at each of the ascending C, or return None if these targets need fits of their own."""
    assert settings.kernel is not None
    setup = KernelSetup.of(training, settings.kernel)
    guess = None if guess is None else guess[:, setup.kept]
    if isinstance(formulation, SupportVectors):
        loss, targets = formulation.loss, training.y
    elif len(training.classes) == 2 and training.classes.is_present.all():
        loss, targets = HINGE, training.classes.signs(training.y)
    else:
        return _path_of_pairs(Cs, training, setup, settings.tol, guess)
    return _path_of_targets(loss, targets, Cs, training, setup, settings.tol, guess)


def _path_of_targets(
    loss: PiecewiseLoss,
    targets: Floats,
    Cs: Iterable[float],
    training: Training,
    setup: KernelSetup,
    tol: float,
    guess: Floats | None,
) -> CostPath | None:
    weights = training.weights[setup.kept]
    solver = PathSMO(setup.gram, training.monitor)
    paths = []
    for index, own_Cs in enumerate(tee(Cs, len(targets))):
        target = targets[index, setup.kept]
        scale = loss.scale_of(target[None], weights)
        if not scale.spread or math.isfinite(scale.high):  # Constant, or with wild values.
            return None
        outcomes = solver.solve(
            unit=loss.dual(target - scale.median, weights),
            Cs=own_Cs,
            tol=tol * min(1, scale.spread),
            guess=None if guess is None else guess[index],
        )
        paths.append(
            [
                Solution(
                    point.checked_beta[None], np.array([point.intercept + scale.median]), report
                )
                for point, report in outcomes
            ]
        )
    by_cost = zip(*paths, strict=True)
    model = setup.model(Solution.stacked([s for each in by_cost for s in each]), is_sparse=True)
    return CostPath([model], len(paths[0]), model.coef_by_row()[: len(targets)])


def _path_of_pairs(
    Cs: Iterable[float], training: Training, setup: KernelSetup, tol: float, guess: Floats | None
) -> CostPath:
    setup = setup.stored(may_be_rough=True)
    weights = training.weights[setup.kept]
    models: list[KernelModel] = []
    last_C = 1.0
    for C in Cs:
        if models:
            guess = models[-1].coef_by_row()[:, setup.kept]
            if grows_with_cost(guess, -last_C * weights, last_C * weights):
                guess *= C / last_C
        labels = training.classes.labels
        models.append(fit_pairs(training, setup, labels, C, 0.0, tol, guesses=guess).model)
        last_C = C
    return CostPath(models, len(models), models[0].coef_by_row())
