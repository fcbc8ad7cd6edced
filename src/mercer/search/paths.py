"""Regularisation paths: predictions for many values of alpha or C, without a fit for each."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mercer.formulations.regularisation_paths import IsLate, fit_c_path
from mercer.formulations.training import TrainingSet
from mercer.kernels import Linear
from mercer.kernels.grams.operators import canonical
from mercer.model.link import Link, Scheme
from mercer.runtime.arrays import Floats
from mercer.search.fold_cache import FoldData
from mercer.solvers.ridge.path import leave_one_out, ridge_path

FoldOutputs = dict[str, Any]
"""What a fitted model's methods would return on a fold, by their names, in the scaled units."""


def alpha_path(
    model: Any, alphas: list[float], data: FoldData, leaves_one_out: bool
) -> list[FoldOutputs | None]:
    """Return each alpha's outputs on the fold, or None where it needs a fit of its own."""
    _, training, settings = model.pose_trial(data.X, data.y, data.weights)
    kernel, kept = settings.kernel or Linear(), training.weights > 0
    if kernel.is_linear and not leaves_one_out:
        return [None] * len(alphas)  # The linear solvers are quicker.
    targets = training.classes.signs(training.y) if training.classes else training.y
    rows = canonical(data.X[kept])
    gram = kernel.gram(rows, training.resources)
    system = gram, targets[:, kept], training.weights[kept], np.array(alphas)
    if leaves_one_out:
        scores, is_solved = np.zeros((len(alphas), *targets.shape)), np.ones(len(alphas), bool)
        scores[:, :, kept] = leave_one_out(*system, settings.has_intercept)
    else:
        coef, intercept, is_solved = ridge_path(*system, settings.has_intercept)
        cross = kernel.basis(rows).gram(canonical(data.X_test), training.resources)
        sums = cross.matvec(coef.reshape(-1, rows.shape[0]), cross.everything, gram.everything)
        scores = sums.reshape(*intercept.shape, -1) + intercept[:, :, None]

    def outputs(scores: Floats) -> FoldOutputs:
        if training.classes:
            return _classifier_outputs(
                training, _link_function(model, training, "one_vs_rest")(scores)
            )
        return {"predict": scores.reshape(len(scores), *data.y.shape[1:])}

    pairs = zip(scores, is_solved, strict=True)
    return [outputs(each.T) if is_done else None for each, is_done in pairs]


def c_path(
    model: Any, Cs: list[float], data: FoldData, guess: Floats | None, is_late: IsLate
) -> tuple[list[FoldOutputs], Floats | None]:
    """Return each C's outputs, or [] if they need separate fits, and the next fold's warm start."""
    formulation, training, settings = model.pose_trial(data.X, data.y, data.weights)
    path = fit_c_path(formulation, Cs, training, settings, guess, is_late)
    if path is None:
        return [], None

    if training.classes:
        finish = _link_function(model, training, "one_vs_one")
        outputs = path.predict(data.X_test, training.resources, finish)
        return [_classifier_outputs(training, each) for each in outputs], path.first_coef
    outputs = path.predict(data.X_test, training.resources)
    predictions = [each[:, 0] if each.shape[1] == 1 else each for each in outputs]
    return [{"predict": each} for each in predictions], path.first_coef


def _link_function(model: Any, training: TrainingSet, scheme: Scheme) -> Callable[[Floats], Floats]:
    return partial(Link(scheme, training.classes.is_present).codes_and_scores, model.break_ties)


def _classifier_outputs(training: TrainingSet, outputs: Floats) -> FoldOutputs:
    labels, class_scores = training.classes.labels, outputs[:, 1:]
    return {
        "predict": labels[outputs[:, 0].astype(np.int64)],
        "decision_function": class_scores[:, 1] if len(labels) == 2 else class_scores,
        "classes_": labels,
        "class_scores": class_scores,
    }
