"""A kernel's own variance, which says where a few rows leave the model in doubt."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from mercer.kernels import Kernel, Linear, Matern
from mercer.kernels.points import squared_norms
from mercer.runtime.arrays import Floats, spans
from mercer.tables.scaling import total_variance

MAX_ROWS = 300
"""Of more rows, the errors themselves show how they grow with the distance."""
_LENGTHS = 2.0 ** np.arange(-3, 4)
"""In standard deviations of the points."""
_ALPHAS = 10.0 ** np.arange(-6, 2.1, 0.25)
"""As shares of the kernel's diagonal."""
_FLOORS = np.array([0.1, 0.25, 0.5, 0.75])
_BLOCK_ROWS = 2000


def _log_evidence(matrix: Floats, target: Floats, alphas: Floats) -> Floats:
    """Return the log marginal likelihood at each alpha, with the best amplitude for it."""
    values, vectors = np.linalg.eigh(matrix)
    variances = values.clip(0) + alphas[:, None]
    squares = (((target - target.mean()) @ vectors) ** 2 / variances).sum(axis=1)
    return -(len(target) * np.log(squares + 1e-300) + np.log(variances).sum(axis=1)) / 2


@dataclass(frozen=True)
class KernelVariance:
    """size(x)^2 = floor + factor (a Gaussian process's predictive variance at x + bias(x)^2)."""

    kernel: Kernel
    """Linear, or else one whose diagonal is 1."""
    alpha: float
    points: Floats
    """The training rows, in the model's space."""
    bias_coef: Floats
    """On the kernel at those: how far the model's prediction is from the process's mean."""
    floor: float = 0.0
    factor: float = 1.0

    @classmethod
    def likeliest(cls, points: Floats, target: Floats) -> "KernelVariance":
        """Return the Matern process with the highest marginal likelihood."""
        lengths = _LENGTHS * np.sqrt(total_variance(points))
        kernels = [Matern(length_scale=length, nu=2.5) for length in lengths.tolist()]
        evidence = np.array([_log_evidence(kernel(points), target, _ALPHAS) for kernel in kernels])
        best, alpha = np.unravel_index(evidence.argmax(), evidence.shape)
        return cls(kernels[best], float(_ALPHAS[alpha]), points, np.zeros(len(points)))

    @classmethod
    def of_ridge(cls, points: Floats, target: Floats, alpha: float) -> "KernelVariance":
        """Return the process of a linear model, with more noise than ``alpha`` if that is likely.

        With about as many columns as rows, left-out errors can all be small by one chance, and a
        search then picks too small an alpha. The posterior mean of the noise is steadier.
        """
        alphas = _ALPHAS * total_variance(points)
        own = cls(Linear(), max(alpha, float(alphas[0])), points, np.zeros(len(points)))
        # The prior is uniform in the noise's share of the target's variance.
        log_prior = np.log(_ALPHAS / (1 + _ALPHAS) ** 2)
        posterior = softmax(_log_evidence(own._cross(points), target, alphas) + log_prior)
        process = replace(own, alpha=max(own.alpha, float(posterior @ alphas)))
        coef = process._coef(target)
        deviation = np.sqrt(coef @ (target - target.mean()) / len(target)) or 1.0
        return replace(process, bias_coef=(own._coef(target) - coef) / deviation)

    def _coef(self, target: Floats) -> Floats:
        return self.whitening @ ((target - target.mean()) @ self.whitening)

    def left_out(self, target: Floats) -> tuple[Floats, Floats]:
        """Return the process's variance and error at each of ``points``, when fitted without it."""
        variances = 1 / squared_norms(self.whitening)
        return variances, self._coef(target) * variances

    def scaled(self, variances: Floats, errors: Floats) -> tuple["KernelVariance", Floats]:
        """Set the floor that suits a model's left-out errors best. Also return their sizes.

        A model that is not this process also errs where the process is sure.
        """
        floors = np.zeros(1) if self.kernel.is_linear else _FLOORS
        sizes = np.sqrt(floors[:, None] + np.outer(1 - floors, variances / variances.mean()))
        losses = np.log(np.abs(errors / sizes).mean(axis=1) + 1e-300) + np.log(sizes).mean(axis=1)
        floor = float(floors[losses.argmin()])
        factor = (1 - floor) / float(variances.mean())
        return replace(self, floor=floor, factor=factor), sizes[losses.argmin()]

    @property
    def left_out_sizes(self) -> Floats:
        """What ``sizes`` would be at each of ``points``, had it been left out."""
        return np.sqrt(self.floor + self.factor / squared_norms(self.whitening))

    @cached_property
    def constant(self) -> float:
        """The prior variance of the intercept, which is added to the kernel."""
        return 1 + float(self._diagonal(self.points).mean())

    @cached_property
    def whitening(self) -> Floats:
        """W, for which W W' is the inverse of the kernel matrix plus the noise."""
        values, vectors = np.linalg.eigh(self._cross(self.points))
        return vectors / np.sqrt(values.clip(0) + self.alpha)

    def _diagonal(self, points: Floats) -> Floats:
        return squared_norms(points) if self.kernel.is_linear else np.ones(len(points))

    def _cross(self, points: Floats) -> Floats:
        return self.kernel(points, self.points) + self.constant

    def sizes(self, points: Floats) -> Floats:
        """Return each point's relative size of error, of shape (n_rows,)."""
        variances = self._diagonal(points) + self.constant + self.alpha
        for part in spans(len(points), _BLOCK_ROWS):
            cross = self._cross(points[part])
            variances[part] += (cross @ self.bias_coef) ** 2 - squared_norms(cross @ self.whitening)
        return np.sqrt(self.floor + self.factor * np.maximum(variances, self.alpha))
