"""Where to look for each parameter, given the scale of the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor

from mercer.runtime.arrays import Rows


@dataclass(frozen=True)
class Axis:
    """Candidate values are unit * 2^k, for whole k within the limits."""

    name: str
    unit: float
    first: tuple[int, ...]
    """The exponents of the first, coarse grid."""
    lowest: int
    highest: int
    is_path: bool = False
    """Whether many values cost little more than one."""

    def value(self, exponent: int) -> float:
        """Return the parameter, to three digits so that it reads well."""
        return float(f"{self.unit * 2.0**exponent:.3g}")


def total_variance(X: Rows) -> float:
    """Return half the mean squared distance between rows."""
    X = X[:: -(-X.shape[0] // 2000)]
    if sparse.issparse(X):
        return float(X.multiply(X).sum() / X.shape[0] - np.square(X.mean(axis=0)).sum()) or 1.0
    return float(X.var(axis=0).sum()) or 1.0


def _gamma_unit(kernel: str, X: Rows) -> float:
    if kernel in (
        "laplacian",
        "chi2",
    ):  # These distances grow with the features, not their squares.
        sample = X[np.random.default_rng(0).permutation(X.shape[0])[:500]]
        return 1 / (float(abs(sample[1:] - sample[:-1]).sum()) / sample.shape[0] or 1.0)
    return 1 / total_variance(X)


def axes_for(model: Any, X: Rows, y: Any, weights_mean: float, largest_nu: float) -> list[Axis]:
    """Return the axes to search for a model that sees this X and y."""
    parameters, axes = model.get_params(), []
    kernel = parameters.get("kernel", "linear")
    has_gamma = kernel in ("rbf", "laplacian", "matern", "chi2", "poly", "polynomial", "sigmoid")
    if has_gamma and "length_scale" not in (model.kernel_params or {}):
        axes.append(Axis("gamma", _gamma_unit(kernel, X), (-7, -4, -1, 2, 5), -16, 10))
    # A linear kernel's size, unlike the others', follows the data's.
    size = total_variance(X) if kernel == "linear" else 1.0
    spread = (float(np.std(y, axis=0).mean()) or 1.0) if is_regressor(model) else 1.0
    if "C" in parameters:
        unit = (1.0 if "squared" in parameters.get("loss", "") else spread) / size / weights_mean
        # Further up, the rounding of a dense kernel model's coefficients hides its gap.
        axes.append(Axis("C", unit, (0, 4, 8), -10, 14 if hasattr(type(model), "X_fit_") else 18))
    if "alpha" in parameters:
        axes.append(
            Axis("alpha", size * weights_mean, (-12, -9, -6, -3, 0, 3), -30, 16, is_path=True)
        )
    if "epsilon" in parameters:
        axes.append(Axis("epsilon", spread, (-3,), -10, 0))
    if "nu" in parameters:
        axes.append(Axis("nu", largest_nu * 0.9, (-1,) if is_regressor(model) else (-3, -1), -8, 0))
    return axes
