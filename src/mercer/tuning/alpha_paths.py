"""The ridge family's answers for many alphas, without a fit for each."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from mercer.estimators.kernel_choice import resolve_kernel
from mercer.kernels import Kernel, Linear
from mercer.kernels.operators import canonical
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.resources import Resources
from mercer.solvers.ridge.path import leave_one_out, ridge_path
from mercer.tuning.prepared import is_linear


def answers(
    models: list[Any], X: Rows, y: Any, weights: Floats, X_test: Rows | None, resources: Resources
) -> list[dict[str, Any] | None]:
    """Return what each model would answer on X_test, or None where it needs a fit of its own.

    The models differ only in alpha. Without X_test, each row of X is left out in turn.
    """
    model, alphas = models[0], np.array([model.alpha for model in models], float)
    if X_test is not None and is_linear(model):
        return [None] * len(models)  # The linear solvers are quicker.
    classes, kept = np.unique(y) if is_classifier(model) else None, weights > 0
    targets = y.reshape(len(y), -1).T
    if classes is not None:
        targets = np.where(y == classes[int(len(classes) == 2) :, None], 1.0, -1.0)
    rows = canonical(X[kept])
    kernel: Kernel = Linear()
    if model.search_space().kernel is not None:
        kernel = resolve_kernel(model, rows, weights[kept])
    system = kernel.gram(rows, resources), targets[:, kept], weights[kept], alphas
    if X_test is None:
        scores, is_solved = np.zeros((len(alphas), *targets.shape)), np.ones(len(alphas), bool)
        scores[:, :, kept] = leave_one_out(*system, model.fit_intercept)
    else:
        coef, intercept, is_solved = ridge_path(*system, model.fit_intercept)
        cross = kernel.basis(rows).gram(canonical(X_test), resources)
        sums = cross.matvec(
            coef.reshape(-1, rows.shape[0]), cross.everything, np.arange(rows.shape[0])
        )
        scores = sums.reshape(*intercept.shape, -1) + intercept[:, :, None]
    return [
        _known(each.T, y, classes) if is_done else None
        for each, is_done in zip(scores, is_solved, strict=True)
    ]


def _known(scores: Floats, y: Any, classes: Any) -> dict[str, Any]:
    if classes is None:
        return {"predict": scores.reshape(len(scores), *y.shape[1:])}
    is_binary = len(classes) == 2
    codes = (scores[:, 0] > 0).astype(int) if is_binary else scores.argmax(axis=1)
    decisions = scores[:, 0] if is_binary else scores
    return {"predict": classes[codes], "decision_function": decisions, "classes_": classes}
