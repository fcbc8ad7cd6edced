"""The objectives of kernel learning, and their gradient G by the kernel matrix of a batch.

With P the inverse of K plus the noise, beta = P y and p = diag P, a row's error when it is left out
is r = beta / p. A function of beta and p, with gradients a and b, has

    G = -sym(P a beta') - P diag(b) P,

and minus the log marginal likelihood has G = (P - beta beta' / scale) / 2.
"""

import numpy as np

from mercer.formulations.training import TrainingSet
from mercer.kernel_learning.configs import KernelConfig
from mercer.kernel_learning.training_set import effective_size
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.lapack import invert_in_place, subtract_product

_MAX_INDEPENDENT_TARGETS = 3
"""More targets than this do not outweigh the priors further: they are seldom independent."""
_DECAY = 0.75
_CHANCE_ROWS = 8000
"""On fewer and noisier rows the learning gains more by chance, so freedom must cost more."""


class SquaredErrors:
    """Half the number of rows times the logarithm of the mean squared error, for each target.

    It is a loss over all training rows, which is estimated on a batch.
    """

    pools_targets = True
    """Whether the targets share one scale, as classes do so that rare ones stay light."""

    def __init__(self, training: TrainingSet, config: KernelConfig) -> None:
        self._training = training
        self._likelihood_share = config.likelihood_share
        n_targets = training.targets.shape[1]
        self._effective_rows = (
            effective_size(training) * min(n_targets, _MAX_INDEPENDENT_TARGETS) / n_targets
        )
        """How many errors each target counts for."""
        self._freedom_cost = config.freedom_cost * self._effective_rows * n_targets / 2
        # Where a few rows hold most of the variance, as with rare events, only those count.
        squares = (training.targets**2).sum(axis=1)
        kurtosis = np.mean(squares**2) / (np.mean(squares) ** 2 + 1e-300)
        self._chance_factor = _CHANCE_ROWS * np.clip(kurtosis / 3, 1, 10) / effective_size(training)
        self._unexplained = 1.0
        """The latest batch's loss, as a share of a constant's."""
        self._running_means: dict[bool, Floats] = {}

    @property
    def freedom_weight(self) -> float:
        """Multiplies the degrees of freedom for each row, 1 - mean(noise * p), in the loss."""
        return self._freedom_cost * (1 + self._chance_factor * min(self._unexplained, 1) ** 2)

    @classmethod
    def standardisation(cls, training: TrainingSet) -> tuple[Floats, Floats]:
        """Return each target's mean and standard deviation, of shape (n_targets,)."""
        centre = np.average(training.targets, axis=0, weights=training.weights)
        variance = np.average((training.targets - centre) ** 2, axis=0, weights=training.weights)
        if cls.pools_targets:
            variance[:] = variance.mean()
        return centre, np.sqrt(np.where(variance > 0, variance, 1.0))

    def _completed(
        self, G: Floats | None, P: Floats, beta: Floats, a: Floats, scales: Floats | float
    ) -> Floats:
        """Add the terms of low rank, and the likelihood's share."""
        image = P @ a.astype(P.dtype)
        if self._likelihood_share:
            share = self._likelihood_share * self._effective_rows / len(P) / 2
            image += (share * beta / scales).astype(P.dtype)
            P *= share * beta.shape[1]
            G = P if G is None else np.add(G, P, out=G)
        assert G is not None
        left, right = np.hstack([image, beta]), np.hstack([beta / 2, image / 2])
        subtract_product(G, left, right, is_transposed=True)
        return G

    def noise_shares(self, batch: Indices) -> Floats:
        """Return each row's multiple of the noise, of shape (n_batch,)."""
        return 1 / self._training.weights[batch]

    def _pooled(self, by_target: Floats) -> Floats:
        return (by_target.mean(keepdims=True) if self.pools_targets else by_target) + 1e-30

    def _weighted(self, errors: Floats, batch: Indices) -> Floats:
        return errors * self._training.weights[batch, None]

    def _error_gradients(self, errors: Floats, batch: Indices, is_local: bool) -> Floats:
        """Return the gradient by the errors."""
        gradients = self._weighted(errors, batch)
        mean = self._pooled((gradients * errors).mean(axis=0))
        # Against a running mean, a hard neighbourhood counts for more than an easy one.
        mean = _DECAY * self._running_means.get(is_local, mean) + (1 - _DECAY) * mean
        self._running_means[is_local] = mean
        self._unexplained = float(np.mean(mean))
        return gradients * ((1 - self._likelihood_share) * self._effective_rows / len(batch) / mean)

    def gradient(self, P: Floats, batch: Indices, is_local: bool, noise: Floats) -> Floats:
        """Return G, of shape (n_batch, n_batch). P may be overwritten."""
        targets = self._training.targets[batch].astype(P.dtype)
        beta = P @ targets
        scales = self._pooled((beta * targets).mean(axis=0, dtype=np.float64))
        by_freedom = self.freedom_weight / len(batch) * noise
        if self._likelihood_share == 1 and not self.freedom_weight:
            return self._completed(None, P, beta, np.zeros_like(beta), scales)
        if self._training.structure.blocks is not None:
            blocks = self._training.structure.blocks[batch]
            are_together = blocks[:, None] == blocks
            inverse = P * are_together
            if invert_in_place(inverse):
                # A block's errors are (P_BB)^-1 beta_B, and b is then a matrix of such blocks.
                errors = inverse @ beta
                a = inverse @ self._error_gradients(errors, batch, is_local).astype(P.dtype)
                minus_b = np.hstack([a, errors]) @ np.hstack([errors, a]).T / 2 * are_together
                minus_b.flat[:: len(P) + 1] += by_freedom
                return self._completed(P @ minus_b @ P, P, beta, a, scales)
        p = P.diagonal().astype(np.float64)[:, None]
        errors = beta / p
        a = self._error_gradients(errors, batch, is_local) / p
        root = P * np.sqrt((a * errors).sum(axis=1) + by_freedom).astype(P.dtype)
        return self._completed(root @ root.T, P, beta, a, scales)


class PseudoHuberErrors(SquaredErrors):
    """For a regression. Large errors count less than their squares, which steadies the steps."""

    pools_targets = False

    def _weighted(self, errors: Floats, batch: Indices) -> Floats:
        mean_squares = self._pooled((errors**2).mean(axis=0))
        return super()._weighted(errors, batch) / np.sqrt(1 + errors**2 / mean_squares)
