"""The stacking weights, fitted to the members' out-of-fold scores and shrunk toward a prior."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from mercer.ensemble.likelihoods import Gaussian, Likelihood
from mercer.formulations.training import Fold, TrainingSet
from mercer.kernel_learning.training_set import effective_size
from mercer.runtime.arrays import Floats

_SHRINKAGE, _LINK_SHRINKAGE, _INTERCEPT_SHRINKAGE = 1.0, 3.0, 1.0
_LEARNT_ROW_WEIGHT = 0.2
"""The kernels were tuned to the left-out errors of their training rows, so those count less."""
_SERIES_WEIGHT = 0.3
"""One later period says little of the next, so the weights stay nearer their prior."""
_MAX_ENTRIES = 5_000_000
_MAX_FITTED_ENTRIES, _MIN_FITTED_ROWS = 300_000, 300
"""A few weights need no more rows times scores than this."""
_TOL = 1e-2
"""About in standard errors of the parameters."""
_N_LEVEL_STEPS = 10


def convex_weights(predictions: Floats, target: Floats, weights: Floats, prior: Floats) -> Floats:
    """Return positive weights near ``prior`` that sum to 1, for the rows of ``predictions``.

    The ``weights`` of its columns sum to the number of independent rows that they are worth.
    """
    errors = (predictions - target) * np.sqrt(weights)
    products = errors @ errors.T + 1e-300
    # Errors with heavy tails are worth fewer rows: a Gaussian's squares have a variance of 2.
    squares = (prior @ predictions / prior.sum() - target) ** 2
    squares /= np.average(squares, weights=weights) + 1e-300
    n_rows = weights.sum() / max(np.average((squares - 1) ** 2, weights=weights) / 2, 1)
    # Where the rows are too few to move the weights, a member's own error still counts.
    prior = prior * (products.diagonal().min() / products.diagonal()).clip(1e-6) ** 2

    def objective(logits: Floats) -> tuple[float, Floats]:
        shares = softmax(logits + np.log(prior))
        image = products @ shares
        total = shares @ image
        loss = n_rows / 2 * np.log(total) + _SHRINKAGE * logits @ logits / 2
        return loss, n_rows * shares * (image / total - 1) + _SHRINKAGE * logits

    found = minimize(objective, np.zeros(len(errors)), jac=True, method="L-BFGS-B").x
    return softmax(found + np.log(prior))


def link_weights(
    likelihood: Likelihood, features: Floats, y: Floats, weights: Floats, prior: Floats
) -> tuple[Floats, Floats]:
    """Fit scores = coef . features + intercept, with ``coef`` near a multiple of ``prior``.

    ``features`` has shape (n_features, n_scores, n_rows). No weight is negative, so that a monotone
    member stays so.
    """
    n_features = len(features)
    means = features @ weights / weights.sum()
    baseline = likelihood.baseline(y, weights).clip(-15, 15)
    if y.size > _MAX_FITTED_ENTRIES:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(weights))
        rows = np.sort(rows[: max(_MAX_FITTED_ENTRIES // len(y), _MIN_FITTED_ROWS)])
        features, y, weights = features[:, :, rows], y[:, rows], weights[rows]
    features = features - means[:, :, None]
    start = np.tensordot(prior, features, 1) + baseline[:, None]
    if likelihood.has_dispersion:
        weights = weights / (2 * np.average(likelihood.loss(start, y), weights=weights) + 1e-12)
    unit, shrinkage = prior / np.linalg.norm(prior), _LINK_SHRINKAGE * n_features / 2
    # In units of their curvatures, the parameters take a fraction of the iterations.
    curvatures = likelihood.derivatives(start, y)[1] * weights
    of_coef = np.tensordot(features**2, curvatures, 2)
    scales = np.sqrt(np.append(of_coef, curvatures.sum(axis=1)) + 1)

    def objective(scaled: Floats) -> tuple[float, Floats]:
        coef, shifts = np.split(scaled / scales, [n_features])
        scores = np.tensordot(coef, features, 1) + (baseline + shifts)[:, None]
        errors = -likelihood.derivatives(scores, y)[0] * weights
        # A little of the penalty is on the multiple, which separable rows would make infinite.
        excess = coef - prior
        by_penalty = shrinkage * (excess - unit * (unit @ excess)) + excess
        penalty = (by_penalty @ excess + _INTERCEPT_SHRINKAGE * shifts @ shifts) / 2
        by_coef = np.tensordot(features, errors, 2) + by_penalty
        by_shifts = errors.sum(axis=1) + _INTERCEPT_SHRINKAGE * shifts
        loss = weights @ likelihood.loss(scores, y) + penalty
        return loss, np.append(by_coef, by_shifts) / scales

    bounds = [(0.0, None)] * n_features + [(None, None)] * len(y)
    first = np.append(prior, np.zeros(len(y))) * scales
    found = minimize(
        objective, first, jac=True, method="L-BFGS-B", bounds=bounds, options={"gtol": _TOL}
    )
    coef, shifts = np.split(found.x / scales, [n_features])
    return coef, baseline + shifts - coef @ means


@dataclass(frozen=True)
class Stack:
    """Stacking weights, and what they give on the stacked rows."""

    coef: list[Floats]
    """Each member's, of shape (n_scores, its features)."""
    intercept: Floats
    scores: Floats
    """Of shape (n_scores, n_stacked_rows)."""
    loss: float

    @property
    def shares(self) -> Floats:
        """Each member's share of the weights, in the score where that is largest."""
        totals = np.array([each.sum(axis=1).max() for each in self.coef])
        return totals / (totals.sum() or 1)


class Stacker:
    """Fits stacks on ``rows``: all of them if each may be left out alone, or else the held-out."""

    def __init__(
        self, training: TrainingSet, likelihood: Likelihood, folds: list[Fold], has_encodings: bool
    ) -> None:
        self._likelihood = likelihood
        self.held_out = self.rows = np.unique(np.concatenate([fold.held_out for fold in folds]))
        self._has_all_rows = training.structure.leaves_one_out and training.y.size <= _MAX_ENTRIES
        if self._has_all_rows:
            self.rows = np.arange(training.n_rows)
        self._training = training = training.subset(self.rows)
        # A training row's target is in its neighbours' encodings, which spoils its left-out error.
        learnt_weight = 0.0 if has_encodings else _LEARNT_ROW_WEIGHT
        shares = np.where(np.isin(self.rows, self.held_out), 1.0, learnt_weight)
        self._weights = training.weights * shares
        self._weights *= effective_size(training) * shares.mean() / self._weights.sum()
        self._weights *= _SERIES_WEIGHT if training.structure.is_series else 1

    def fit(
        self, features: list[list[Floats]], prior: Floats, means: Floats | None = None
    ) -> Stack:
        """Return the stack of some members, given their features on ``rows`` and prior shares.

        Its mean prediction is the mean of ``means``, or else of y if every row is stacked.
        """
        likelihood, y = self._likelihood, self._training.y
        stacked: Floats = np.concatenate(features)
        # A score and its logarithm together make about a logit at these weights.
        factors = [[1.0] if len(each) == 1 else [0.8, 0.8] for each in features]
        prior = np.concatenate(factors) * np.repeat(prior / prior.sum(), list(map(len, features)))
        if isinstance(likelihood, Gaussian):
            pairs = zip(stacked.transpose(1, 0, 2), y, strict=True)
            coef = np.array([convex_weights(*pair, self._weights, prior) for pair in pairs])
            intercept = np.zeros(len(y))
        else:
            coef, intercept = link_weights(likelihood, stacked, y, self._weights, prior)
            coef = np.tile(coef, (len(y), 1))
        scores = np.einsum("tf,ftr->tr", coef, stacked) + intercept[:, None]
        # Every row tells the mean equally well, whether or not a kernel was learnt from it.
        wanted = likelihood.baseline(y if means is None else means, self._training.weights)
        for _ in range(_N_LEVEL_STEPS if self._has_all_rows or means is not None else 0):
            shifts = wanted - likelihood.baseline(likelihood.mean(scores), self._training.weights)
            intercept, scores = intercept + shifts, scores + shifts[:, None]
        by_member = np.split(coef, np.cumsum(list(map(len, features)))[:-1], axis=1)
        return Stack(
            by_member, intercept, scores, float(self._weights @ likelihood.loss(scores, y))
        )
