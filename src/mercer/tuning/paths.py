"""The answers of models that differ only in alpha or in C, without a whole fit for each."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mercer.formulations.cost_paths import fit_cost_path
from mercer.formulations.training import Training
from mercer.kernels import Linear
from mercer.kernels.operators import canonical
from mercer.model.link import Link, Scheme
from mercer.runtime.arrays import Floats
from mercer.solvers.ridge.path import leave_one_out, ridge_path
from mercer.tuning.fold_cache import FoldData

Known = dict[str, Any]
"""What a fitted model's methods would answer on a fold, by their names, in the scaled units."""


def along_alpha(
    model: Any, alphas: Floats, data: FoldData, leaves_one_out: bool
) -> list[Known | None]:
    """Return each alpha's answers, or None where it needs a fit of its own."""
    _, training, settings = model.pose_trial(data.X, data.y, data.weights)
    kernel, kept = settings.kernel or Linear(), training.weights > 0
    if kernel.is_linear and not leaves_one_out:
        return [None] * len(alphas)  # The linear solvers are quicker.
    targets = training.classes.signs(training.y) if training.classes else training.y
    rows = canonical(data.X[kept])
    gram = kernel.gram(rows, training.resources)
    system = gram, targets[:, kept], training.weights[kept], alphas, settings.has_intercept
    if leaves_one_out:
        scores, is_solved = np.zeros((len(alphas), *targets.shape)), np.ones(len(alphas), bool)
        scores[:, :, kept] = leave_one_out(*system)
    else:
        coef, intercept, is_solved = ridge_path(*system)
        cross = kernel.basis(rows).gram(canonical(data.X_test), training.resources)
        sums = cross.matvec(coef.reshape(-1, rows.shape[0]), cross.everything, gram.everything)
        scores = sums.reshape(*intercept.shape, -1) + intercept[:, :, None]

    def known(scores: Floats) -> Known:
        if training.classes:
            return _of_classifier(model, training, "one_vs_rest", scores)
        return {"predict": scores.reshape(len(scores), *data.y.shape[1:])}

    pairs = zip(scores, is_solved, strict=True)
    return [known(each.T) if is_done else None for each, is_done in pairs]


def along_cost(
    model: Any, Cs: Iterable[float], data: FoldData, guess: Floats | None
) -> tuple[list[Known], Floats | None]:
    """Return each C's answers, unless they need fits of their own, and the next fold's guess."""
    formulation, training, settings = model.pose_trial(data.X, data.y, data.weights)
    path = fit_cost_path(formulation, Cs, training, settings, guess)
    if path is None:
        return [], None

    def known(scores: Floats) -> Known:
        if training.classes:
            return _of_classifier(model, training, "one_vs_one", scores)
        return {"predict": scores[:, 0] if scores.shape[1] == 1 else scores}

    return [known(each) for each in path.scores(data.X_test, training.resources)], path.first_coef


def _of_classifier(model: Any, training: Training, scheme: Scheme, scores: Floats) -> Known:
    classes = training.classes
    link = Link(scheme, classes.is_present)
    class_scores = link.class_scores(scores)
    if len(classes) == 2:
        decisions = scores[:, 0]
    elif getattr(model, "decision_function_shape", "ovr") == "ovo":
        decisions = scores
    else:
        decisions = class_scores
    return {
        "predict": classes.labels[link.classes(scores, model.break_ties)],
        "decision_function": decisions,
        "classes_": classes.labels,
        "class_scores": class_scores,
    }
