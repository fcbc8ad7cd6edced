"""The answers of models that differ only in alpha or in C, without a whole fit for each."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mercer.formulations.cost_paths import IsLate, fit_cost_path
from mercer.formulations.training import TrainingSet
from mercer.kernels import Linear
from mercer.kernels.grams.operators import canonical
from mercer.model.link import Link, Scheme
from mercer.runtime.arrays import Floats
from mercer.search.fold_cache import FoldData
from mercer.solvers.ridge.path import leave_one_out, ridge_path

Known = dict[str, Any]
"""What a fitted model's methods would answer on a fold, by their names, in the scaled units."""


def along_alpha(
    model: Any, alphas: list[float], data: FoldData, leaves_one_out: bool
) -> list[Known | None]:
    """Return each alpha's answers, or None where it needs a fit of its own."""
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

    def known(scores: Floats) -> Known:
        if training.classes:
            return _of_classifier(training, _reader(model, training, "one_vs_rest")(scores))
        return {"predict": scores.reshape(len(scores), *data.y.shape[1:])}

    pairs = zip(scores, is_solved, strict=True)
    return [known(each.T) if is_done else None for each, is_done in pairs]


def along_cost(
    model: Any, Cs: list[float], data: FoldData, guess: Floats | None, is_late: IsLate
) -> tuple[list[Known], Floats | None]:
    """Return each C's answers, unless they need fits of their own, and the next fold's guess."""
    formulation, training, settings = model.pose_trial(data.X, data.y, data.weights)
    path = fit_cost_path(formulation, Cs, training, settings, guess, is_late)
    if path is None:
        return [], None

    if training.classes:
        finish = _reader(model, training, "one_vs_one")
        answers = path.predict(data.X_test, training.resources, finish)
        return [_of_classifier(training, each) for each in answers], path.first_coef
    answers = path.predict(data.X_test, training.resources)
    predictions = [each[:, 0] if each.shape[1] == 1 else each for each in answers]
    return [{"predict": each} for each in predictions], path.first_coef


def _reader(model: Any, training: TrainingSet, scheme: Scheme) -> Callable[[Floats], Floats]:
    return partial(Link(scheme, training.classes.is_present).codes_and_scores, model.break_ties)


def _of_classifier(training: TrainingSet, answers: Floats) -> Known:
    labels, class_scores = training.classes.labels, answers[:, 1:]
    return {
        "predict": labels[answers[:, 0].astype(np.int64)],
        "decision_function": class_scores[:, 1] if len(labels) == 2 else class_scores,
        "classes_": labels,
        "class_scores": class_scores,
    }
