"""The regularisation path of an exact support vector machine: warm-started fits at several C."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mercer.formulations.formulation import Formulation, Settings
from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.multiclass.one_vs_one import fit_pairs, model_of_pairs
from mercer.formulations.multiclass.paired_hinge import PairedHinge
from mercer.formulations.support_vectors import SupportVectors
from mercer.formulations.training import TrainingSet
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.resources import Resources
from mercer.solvers.box.pair_paths import solve_pair_paths
from mercer.solvers.box.regularisation_path import PathSMO, scales_with_box
from mercer.solvers.box.smo import checking_dtype
from mercer.solvers.piecewise_losses import HINGE, PiecewiseLoss
from mercer.solvers.report import Solution

IsLate = Callable[[], bool]
"""Says whether to end a path after the C that is just done."""


@dataclass(frozen=True)
class RegularisationPath:
    """The models along a path: of all its C, or of the first few if time ran out."""

    models: list[KernelModel]
    """One for each C, or one that has the scores of them all."""
    length: int
    first_coef: Floats | None
    """The first C's coefficients, of shape (n_targets, n_rows): a start for another fold."""

    def predict(
        self, X: Rows, resources: Resources, finish: Callable[[Floats], Floats] = np.asarray
    ) -> list[Floats]:
        """Return ``finish`` of each C's raw scores."""
        if len(self.models) == self.length:
            return [model.predict(X, resources, finish) for model in self.models]
        scores = self.models[0].predict(X, resources)
        return [finish(each) for each in np.hsplit(scores, self.length)]


def has_c_path(formulation: Formulation) -> bool:
    """Say whether C only scales the bounds of the dual."""
    if type(formulation) is PairedHinge:
        return not formulation.nu and not formulation.has_probabilities
    return type(formulation) is SupportVectors and not formulation.loss.quadratic


def fit_c_path(
    formulation: Formulation,
    Cs: list[float],
    training: TrainingSet,
    settings: Settings,
    guess: Floats | None,
    is_late: IsLate,
) -> RegularisationPath | None:
    """Fit at each of the ascending C, or return None if these targets need fits of their own."""
    assert settings.kernel is not None
    setup = KernelSetup.from_training(training, settings.kernel)
    if isinstance(formulation, SupportVectors):
        loss, targets = formulation.loss, training.y
    elif len(training.classes) == 2 and training.classes.is_present.all():
        loss, targets = HINGE, training.classes.signs(training.y)
    else:
        return _path_of_pairs(Cs, training, setup, settings.tol, is_late)
    return _path_of_targets(loss, targets, Cs, training, setup, settings.tol, guess, is_late)


def _path_of_targets(
    loss: PiecewiseLoss,
    targets: Floats,
    Cs: list[float],
    training: TrainingSet,
    setup: KernelSetup,
    tol: float,
    guess: Floats | None,
    is_late: IsLate,
) -> RegularisationPath | None:
    weights = training.weights[setup.kept]
    solver = PathSMO(setup.gram, training.monitor)
    paths: list[list[Solution]] = []
    for index, target in enumerate(targets[:, setup.kept]):
        scale = loss.scale_of(target[None], weights)
        if not scale.spread or math.isfinite(scale.high):  # Constant, or with outliers.
            return None
        paths.append([])
        for point, report in solver.solve(
            unit=loss.dual(target - scale.median, weights),
            Cs=Cs,
            tol=tol * min(1, scale.spread),
            guess=None if guess is None else guess[index, setup.kept],
        ):
            intercept = np.array([point.intercept + scale.median])
            paths[-1].append(Solution(point.checked_beta[None], intercept, report))
            if is_late():
                break
    length = min(map(len, paths))
    solutions = [path[step] for step in range(length) for path in paths]
    model = setup.model(Solution.stacked(solutions), is_sparse=True)
    return RegularisationPath([model], length, model.coef_by_row()[: len(targets)])


def _path_of_pairs(
    Cs: list[float], training: TrainingSet, setup: KernelSetup, tol: float, is_late: IsLate
) -> RegularisationPath:
    models = _compiled_path_of_pairs(Cs, training, setup, tol)
    weights = training.weights[setup.kept]
    for index in range(len(models), len(Cs)):
        guess = None
        if models:
            if is_late():
                break
            guess = models[-1].coef_by_row()[:, setup.kept]
            bounds = np.tile(Cs[index - 1] * weights, len(guess))
            if scales_with_box(np.column_stack([guess.ravel(), -bounds, bounds])):
                guess *= Cs[index] / Cs[index - 1]
        labels = training.classes.labels
        models.append(fit_pairs(training, setup, labels, Cs[index], 0.0, tol, guesses=guess).model)
    return RegularisationPath(models, len(models), first_coef=None)


def _compiled_path_of_pairs(
    Cs: list[float], training: TrainingSet, setup: KernelSetup, tol: float
) -> list[KernelModel]:
    """Return the models of as many C as float32 and small pairs allow."""
    order = np.argsort(training.y[setup.kept], kind="stable")
    codes, weights = training.y[setup.kept[order]], training.weights[setup.kept[order]]
    dtypes = (checking_dtype(setup.gram, C * weights, tol, training.monitor) for C in Cs)
    easy = np.array([C for C, dtype in zip(Cs, dtypes, strict=True) if dtype == np.float32])
    sizes = np.bincount(codes, minlength=len(training.classes))
    with setup.gram.resources.borrowed():
        coef, intercepts = solve_pair_paths(setup.gram, order, sizes, weights, easy, float(tol))
    pairs = zip(coef, intercepts, strict=True)
    return [model_of_pairs(setup, order, codes, *pair) for pair in pairs]
