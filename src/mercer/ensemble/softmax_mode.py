"""The most probable logits of a few rows under a kernel's prior, and a Newton step from them."""

import numpy as np
from scipy.special import softmax

from mercer.runtime.arrays import Floats

_MAX_STEPS, _MAX_CHANGE = 50, 3.0
_TOL = 0.1
"""About twice what the log posterior may still gain."""
_MIN_CURVATURE = 2e-3


def softmax_mode(K: Floats, y: Floats, weights: Floats, offsets: Floats) -> Floats:
    """Return the logits offsets + coef K that minimise the log loss plus tr(coef K coef') / 2.

    They, the classes' indicators y and the offsets have shape (n_classes, n_rows). The method is
    Polak and Ribiere's conjugate gradients, in the kernel's inner product.
    """
    logits, coef = offsets.copy(), np.zeros(y.shape)
    direction, image, last = (np.zeros(y.shape) for _ in range(3))
    last_size = np.inf
    for _ in range(_MAX_STEPS):
        probabilities = softmax(logits, axis=0)
        gradient = weights * (y - probabilities) - coef
        product = gradient.astype(K.dtype) @ K
        if (size := np.vdot(gradient, product)) < _TOL:
            break
        momentum = max(size - np.vdot(last, product), 0) / last_size
        direction, image = gradient + momentum * direction, product + momentum * image
        last, last_size = gradient, size
        deviations = image - (probabilities * image).sum(axis=0)
        curvature = np.vdot(direction, image) + np.vdot(weights * probabilities, deviations**2)
        limit = _MAX_CHANGE / np.abs(image).max()
        step = np.clip(np.vdot(gradient, image) / curvature, -limit, limit)
        coef += step * direction
        logits += step * image
    return logits


def working_response(logits: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return the targets of a Newton step from the logits, and each row's curvature.

    The classes share that curvature, so that one factorisation serves them all. It is
    tr(H H) / tr(H) of the row's Hessian H, which is exact where two classes compete.
    """
    probabilities = softmax(logits, axis=0)
    squares, cubes = (probabilities**2).sum(axis=0), (probabilities**3).sum(axis=0)
    curvatures = (squares - 2 * cubes + squares**2) / (1 - squares + 1e-9)
    curvatures = curvatures.clip(_MIN_CURVATURE)
    return logits + (y - probabilities) / curvatures, curvatures
