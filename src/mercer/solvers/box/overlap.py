"""A quick way to the solution of a nu problem that has no margin, on a kernel of low rank.

There the classes' reduced hulls overlap, so any feasible beta with K beta = 0 is a solution. Nearly
all its variables are free, which makes SMO slow. With K = G'G, the solution of greatest entropy is

    beta = signs * weights * sigmoid(z),   z = -signs * G'theta + (a constant for each class),

where theta and the constants minimise sum weights * softplus(z) - total * (the constants' sum).
"""

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit

from mercer.kernels.designs.factor import PivotedCholesky
from mercer.kernels.grams.gram import Gram
from mercer.runtime.arrays import Floats
from mercer.runtime.monitor import Monitor

# With a larger factor, the interior point is as quick.
_MAX_RANK = 256
_NEGLIGIBLE = 1e-11
_MAX_STEPS = 60
_MAX_HALVINGS = 30
# A penalty on theta keeps it finite. It falls by a factor at each full step, until it leaves scores
# of a share of the aim for each unit of z.
_PENALTY_FALL = 8
_LAST_PENALTY_SHARE = 1e-2


def meeting_of_hulls(
    gram: Gram, signs: Floats, weights: Floats, total: float, aim: float, monitor: Monitor
) -> Floats | None:
    """Return a beta whose gap should be within ``aim``, or None if none is found."""
    factor = PivotedCholesky(gram, weights, share=0.2, max_rank=_MAX_RANK, negligible=_NEGLIGIBLE)
    factor.grow_while(lambda: not (factor.is_exact or monitor.limit_reached))
    if not factor.is_exact:
        return None
    G = factor.rows
    features = np.vstack([-signs * G, signs > 0, signs < 0])
    totals = np.append(np.zeros(len(G)), [total, total])
    is_penalised = np.arange(len(features)) < len(G)
    penalty, last_penalty = weights.mean() * gram.diagonal.mean(), _LAST_PENALTY_SHARE * aim

    def objective(theta: Floats) -> float:
        z = theta @ features
        softplus = np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))
        return weights @ softplus - totals @ theta + penalty * is_penalised @ theta**2 / 2

    theta = np.zeros(len(features))
    for _ in range(_MAX_STEPS):
        shares = expit(theta @ features)
        gradient = features @ (weights * shares) - totals + penalty * is_penalised * theta
        drift = np.abs(gradient[-2:]).max() * gram.diagonal.max()
        if penalty == last_penalty and np.ptp(gradient[:-2] @ G) + 4 * drift <= aim:
            return signs * weights * shares
        scaled = features * np.sqrt(weights * shares * (1 - shares))
        hessian = scaled @ scaled.T + np.diag(penalty * is_penalised)
        _, step, failed = lapack.dposv(hessian, -gradient)
        # Near the end, rounding hides the objective's fall.
        ceiling = objective(theta) + 1e-12 * total
        # The minimum is an entropy, so a negative value proves that the hulls are apart.
        if failed or ceiling < 0 or monitor.limit_reached:
            return None
        halvings = 0
        while halvings < _MAX_HALVINGS and not objective(theta + step) <= ceiling:
            step /= 2
            halvings += 1
        theta += step
        if not halvings:
            penalty = max(penalty / _PENALTY_FALL, last_penalty)
    return None
