"""Cross-fitted ridge regression on sparse rows, for all alphas from one Lanczos recurrence.

With A the centred, weighted rows of a fold, the recurrence on A A' from the targets b gives
A A' V = V T for a small tridiagonal T. The dual solution is then V (T + alpha)^-1 e1 |b|. Few steps
are taken, which regularises a little more; the held-out errors choose alpha with that included.
"""

import numpy as np

from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.runtime.resources import Resources

_N_STEPS = 24
_ALPHAS = 2.0 ** np.arange(-3, 7)
"""For rows whose length is near 1."""


def _one_target(
    X: Rows, mean: Floats, y: Floats, weights: Floats, folds: Indices
) -> tuple[Floats, Floats]:
    """Return the mean of the folds' coefficients, and each row's out-of-fold score."""
    rows, n_folds = np.arange(len(y)), folds.max() + 1
    shares = weights[:, None] * (folds[:, None] != np.arange(n_folds))
    roots = np.sqrt(shares).astype(X.dtype)
    fold_means = y @ shares / (shares.sum(axis=0) + 1e-300)

    def coef_of(duals: Floats) -> Floats:
        return X.T @ duals - np.outer(mean, duals.sum(axis=0))

    residuals = roots * (y[:, None] - fold_means)
    sizes = np.linalg.norm(residuals, axis=0)
    basis = np.zeros((_N_STEPS, *roots.shape), X.dtype)
    images = np.zeros((_N_STEPS, len(y)), X.dtype)
    T = np.zeros((n_folds, _N_STEPS, _N_STEPS))
    vectors = residuals / (sizes + 1e-300)
    for step in range(_N_STEPS):
        basis[step] = vectors
        coef = coef_of(roots * basis[step])
        vectors = X @ coef - mean @ coef
        images[step] = vectors[rows, folds]
        vectors *= roots
        for earlier in range(max(step - 1, 0), step + 1):
            T[:, earlier, step] = products = np.einsum("if,if->f", basis[earlier], vectors)
            vectors -= products * basis[earlier]
        lengths = np.linalg.norm(vectors, axis=0)
        vectors /= np.where(lengths > 1e-4, lengths, np.inf)

    values, axes = np.linalg.eigh(T, UPLO="U")
    factors = axes[:, 0] * sizes[:, None] / (values.clip(0) + _ALPHAS[:, None, None])
    solutions = np.einsum("fsk,afk->afs", axes, factors)
    scores = np.array([np.einsum("is,si->i", each[folds], images) for each in solutions])
    best = np.argmin((y - fold_means[folds] - scores) ** 2 @ weights)
    duals = np.einsum("fs,sif,if->i", solutions[best], basis, roots) / n_folds
    return coef_of(duals[:, None].astype(X.dtype))[:, 0], scores[best]


def cross_fitted_ridge(
    X: Rows, y: Floats, weights: Floats, folds: Indices, resources: Resources
) -> tuple[Floats, Floats, Floats]:
    """Return ``coef`` and ``intercept`` for new rows, and these rows' out-of-fold scores.

    y and the scores have shape (n_rows, n_targets), and ``coef`` (n_features, n_targets). Scores
    are deviations from the target's mean, as a share of its largest value.
    """
    mean = (weights / weights.sum()).astype(X.dtype) @ X
    y = y / (np.abs(y).max(axis=0) + 1e-300)
    found = resources.map(lambda target: _one_target(X, mean, target, weights, folds), y.T)
    coef, scores = map(np.column_stack, zip(*found, strict=True))
    return coef, -(mean @ coef).astype(float), scores
