"""A kernel's own variance, which says where a few rows leave the model in doubt."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mercer.kernels import Kernel, Linear, Matern
from mercer.kernels.points import squared_norms
from mercer.runtime.arrays import Floats
from mercer.tables.scaling import total_variance

MAX_ROWS = 300
"""Of more rows, the errors themselves show how they grow with the distance."""
_LENGTHS = 2.0 ** np.arange(-3, 4)
"""In standard deviations of the points."""
_ALPHAS = 10.0 ** np.arange(-5, 2.1, 0.5)
_FLOORS = np.array([0.1, 0.25, 0.5, 0.75])
_MIN_ALPHA = 1e-8
"""As a share of the kernel's diagonal. Rounding decides a smaller variance."""


def _likeliest(points: Floats, target: Floats) -> tuple[Kernel, float]:
    """Return the Matern kernel and the noise with the highest marginal likelihood."""
    best = []
    for length in _LENGTHS * np.sqrt(total_variance(points)):
        kernel = Matern(length_scale=float(length), nu=2.5)
        values, vectors = np.linalg.eigh(kernel(points))
        variances = values.clip(0) + _ALPHAS[:, None]
        squares = ((target - target.mean()) @ vectors) ** 2
        losses = np.log((squares / variances).sum(axis=1) + 1e-300) + np.log(variances).mean(axis=1)
        best.append((losses.min(), kernel, float(_ALPHAS[losses.argmin()])))
    return min(best, key=lambda each: each[0])[1:]


@dataclass(frozen=True)
class KernelVariance:
    """size(x)^2 = floor + factor times a Gaussian process's predictive variance at x."""

    kernel: Kernel
    """Linear, or else one whose diagonal is 1."""
    alpha: float
    points: Floats
    """The training rows, in the model's space."""
    floor: float = 0.0
    factor: float = 1.0

    @classmethod
    def fit(
        cls, points: Floats, target: Floats, ridge: float | None
    ) -> tuple["KernelVariance", Floats]:
        """Fit to distinct rows. Also return each one's variance without it, whose mean is 1.

        ``ridge`` is the alpha of a linear model. Its variance is then that model's own leverage.
        """
        if ridge is None:
            process = cls(*_likeliest(points, target), points)
        else:
            process = cls(Linear(), max(ridge, _MIN_ALPHA * total_variance(points)), points)
        left_out = 1 / squared_norms(process.whitening)
        return replace(process, factor=float(1 / left_out.mean())), left_out / left_out.mean()

    def with_floor(self, variances: Floats, errors: Floats) -> tuple["KernelVariance", Floats]:
        """Mix in the constant that suits these errors best. Also return their sizes.

        A model that is not this process also errs where the process is sure.
        """
        floors = np.zeros(1) if self.kernel.is_linear else _FLOORS
        sizes = np.sqrt(floors[:, None] + np.outer(1 - floors, variances))
        losses = np.log(np.abs(errors / sizes).mean(axis=1) + 1e-300) + np.log(sizes).mean(axis=1)
        floor = float(floors[losses.argmin()])
        return replace(self, floor=floor, factor=self.factor * (1 - floor)), sizes[losses.argmin()]

    @cached_property
    def constant(self) -> float:
        """The prior variance of the intercept, which is added to the kernel."""
        return 1 + float(self._diagonal(self.points).mean())

    @cached_property
    def whitening(self) -> Floats:
        """W, for which W W' is the inverse of the kernel matrix plus the noise."""
        values, vectors = np.linalg.eigh(self.kernel(self.points) + self.constant)
        return vectors / np.sqrt(values.clip(0) + self.alpha)

    def _diagonal(self, points: Floats) -> Floats:
        return squared_norms(points) if self.kernel.is_linear else np.ones(len(points))

    def sizes(self, points: Floats) -> Floats:
        """Return each point's relative size of error, of shape (n_rows,)."""
        cross = self.kernel(points, self.points) + self.constant
        left = self._diagonal(points) + self.constant - squared_norms(cross @ self.whitening)
        return np.sqrt(self.floor + self.factor * (np.maximum(left, 0) + self.alpha))
