"""The formulas of docs/kernels.md in plain NumPy, read from a kernel object's public parameters.

Like ``referee``, it imports nothing from Mercer.
"""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise


def _distances(kernel, X, Z, metric="euclidean"):
    lengths = np.asarray(kernel.length_scale, float)
    if lengths.ndim:
        return cdist(X / lengths, Z / lengths, metric)
    return cdist(X, Z, metric) / lengths


def _rbf(kernel, X, Z):
    return np.exp(-kernel.gamma * _distances(kernel, X, Z) ** 2)


def _matern(kernel, X, Z):
    if kernel.nu == np.inf:
        return _rbf(kernel, X, Z)
    r = np.sqrt(4 * kernel.nu * kernel.gamma) * _distances(kernel, X, Z)
    return {0.5: 1, 1.5: 1 + r, 2.5: 1 + r + r**2 / 3}[kernel.nu] * np.exp(-r)


def _rational_quadratic(kernel, X, Z):
    return (1 + _distances(kernel, X, Z) ** 2 / (2 * kernel.alpha)) ** -kernel.alpha


def _periodic(kernel, X, Z):
    sines = np.sin(np.pi * cdist(X, Z) / kernel.periodicity)
    return np.exp(-2 * (sines / kernel.length_scale) ** 2)


def _tanimoto(kernel, X, Z):
    products = X @ Z.T
    unions = cdist(X, Z, "sqeuclidean") + products
    return np.divide(products, unions, out=np.ones_like(products), where=unions > 0)


_FORMULAS = {
    "RBF": _rbf,
    "Matern": _matern,
    "RationalQuadratic": _rational_quadratic,
    "Periodic": _periodic,
    "Tanimoto": _tanimoto,
    "Laplacian": lambda k, X, Z: np.exp(-k.gamma * _distances(k, X, Z, "cityblock")),
    "Linear": lambda k, X, Z: X @ Z.T,
    "Polynomial": lambda k, X, Z: (k.gamma * X @ Z.T + k.coef0) ** k.degree,
    "Sigmoid": lambda k, X, Z: np.tanh(k.gamma * X @ Z.T + k.coef0),
    "Cosine": lambda k, X, Z: pairwise.cosine_similarity(X, Z),
    "Chi2": lambda k, X, Z: pairwise.chi2_kernel(X.copy(), Z.copy(), gamma=k.gamma),
    "AdditiveChi2": lambda k, X, Z: pairwise.additive_chi2_kernel(X.copy(), Z.copy()),
}


def _mapped(row_map, X):
    """Return X transformed by a learned kernel's linear or piecewise linear map."""
    if type(row_map).__name__ == "Mixing":
        return X @ row_map.matrix
    values = X[:, np.repeat(row_map.columns, np.diff(row_map.starts))]
    ramps = ((values - row_map.lows) / (row_map.highs - row_map.lows)).clip(0, 1)
    return np.add.reduceat(ramps * row_map.increments, row_map.starts[:-1], axis=1)


def matrix(kernel, X, Z, is_same=False):
    """Return K(X, Z) for dense rows, of shape (len(X), len(Z)).

    ``is_same`` marks the entries that pair a training row with itself.
    """
    name = type(kernel).__name__
    if name in ("Sum", "Product"):
        first, second = (matrix(part, X, Z, is_same) for part in (kernel.k1, kernel.k2))
        return first + second if name == "Sum" else first * second
    if name == "Mapped":
        X, Z = (_mapped(kernel.row_map, rows) for rows in (X, Z))
        return matrix(kernel.kernel, X, Z, is_same)
    if name == "Constant":
        return np.full((len(X), len(Z)), float(kernel.constant_value))
    if name == "White":
        return np.full((len(X), len(Z)), float(kernel.noise_level)) * is_same
    if kernel.columns is not None:
        X, Z = X[:, kernel.columns], Z[:, kernel.columns]
    return _FORMULAS[name](kernel, X, Z)
