"""What the learning lowers, and its gradient G by the kernel matrix of a batch.

With P the inverse of K plus the noise, beta = P y and p = diag P, a row's error when it is left out
is r = beta / p. A function of beta and p, with gradients a and b, has

    G = -sym(P a beta') - P diag(b) P,

and minus the log marginal likelihood has G = (P - beta beta' / scale) / 2.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import log_ndtr

from mercer.kernel_learning.training_set import Lesson
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.lapack import invert_in_place, subtract_product

_MAX_INDEPENDENT_TARGETS = 3
"""More targets than this do not outweigh the priors further: they are seldom independent."""
_MEMORY = 0.75


class Objective(ABC):
    """It is of all the lesson's rows, and estimated on a batch."""

    first_amplitude = 1.0
    learns_noise = True

    def __init__(self, lesson: Lesson, likelihood_share: float) -> None:
        self._lesson = lesson
        self._likelihood_share = likelihood_share
        n_targets = lesson.targets.shape[1]
        self._evidence = lesson.n_independent * min(n_targets, _MAX_INDEPENDENT_TARGETS) / n_targets
        """How many errors each target counts for."""

    @abstractmethod
    def noise_shares(self, batch: Indices) -> Floats:
        """Return each row's multiple of the noise."""

    @abstractmethod
    def gradient(self, P: Floats, batch: Indices, is_local: bool) -> Floats:
        """Return G. P may be overwritten."""

    def _completed(
        self, G: Floats | None, P: Floats, beta: Floats, a: Floats, scales: Floats | float
    ) -> Floats:
        """Add the terms of low rank, and the likelihood's share."""
        pulled = P @ a.astype(P.dtype)
        if self._likelihood_share:
            share = self._likelihood_share * self._evidence / len(P) / 2
            pulled += (share * beta / scales).astype(P.dtype)
            P *= share * beta.shape[1]
            G = P if G is None else np.add(G, P, out=G)
        assert G is not None
        left, right = np.hstack([pulled, beta]), np.hstack([beta / 2, pulled / 2])
        subtract_product(G, left, right, is_transposed=True)
        return G


class SquaredErrors(Objective):
    """Half the number of rows times the logarithm of the mean squared error, for each target.

    A regression's large errors count less than their squares, which steadies the steps.
    """

    def __init__(self, lesson: Lesson, likelihood_share: float) -> None:
        super().__init__(lesson, likelihood_share)
        self._typical: dict[bool, Floats] = {}

    def noise_shares(self, batch: Indices) -> Floats:
        return 1 / self._lesson.weights[batch]

    def _pooled(self, by_target: Floats) -> Floats:
        return (by_target.mean(keepdims=True) if self._lesson.has_classes else by_target) + 1e-30

    def _slopes(self, errors: Floats, batch: Indices, is_local: bool) -> Floats:
        """Return the gradient by the errors."""
        slopes = errors * self._lesson.weights[batch, None]
        if not self._lesson.has_classes:
            slopes /= np.sqrt(1 + errors**2 / self._pooled((errors**2).mean(axis=0)))
        mean = self._pooled((slopes * errors).mean(axis=0))
        # Against a running mean, a hard neighbourhood counts for more than an easy one.
        mean = _MEMORY * self._typical.get(is_local, mean) + (1 - _MEMORY) * mean
        self._typical[is_local] = mean
        return slopes * ((1 - self._likelihood_share) * self._evidence / len(batch) / mean)

    def gradient(self, P: Floats, batch: Indices, is_local: bool) -> Floats:
        targets = self._lesson.targets[batch].astype(P.dtype)
        beta = P @ targets
        scales = self._pooled((beta * targets).mean(axis=0, dtype=np.float64))
        if self._likelihood_share == 1:
            return self._completed(None, P, beta, np.zeros_like(beta), scales)
        if self._lesson.blocks is not None:
            blocks = self._lesson.blocks[batch]
            are_together = blocks[:, None] == blocks
            inverse = P * are_together
            if invert_in_place(inverse):
                # A block's errors are (P_BB)^-1 beta_B, and b is then a matrix of such blocks.
                errors = inverse @ beta
                a = inverse @ self._slopes(errors, batch, is_local).astype(P.dtype)
                minus_b = np.hstack([a, errors]) @ np.hstack([errors, a]).T / 2 * are_together
                return self._completed(P @ minus_b @ P, P, beta, a, scales)
        p = P.diagonal().astype(np.float64)[:, None]
        errors = beta / p
        a = self._slopes(errors, batch, is_local) / p
        root = P * np.sqrt((a * errors).sum(axis=1)).astype(P.dtype)
        return self._completed(root @ root.T, P, beta, a, scales)


class Probit(Objective):
    """Minus the log probability of each row's class, when that row is left out.

    Expectation propagation stands a noisy number in for each label: a *site*. A row's site is
    updated whenever a batch has it.
    """

    first_amplitude = 4.0
    learns_noise = False

    def __init__(self, lesson: Lesson, likelihood_share: float) -> None:
        super().__init__(lesson, likelihood_share)
        self._signs = np.where(lesson.targets[:, 0] > 0, 1.0, -1.0)
        self.site_means = 1.5 * self._signs
        self.site_precisions = 0.4 * lesson.weights

    def noise_shares(self, batch: Indices) -> Floats:
        return 1 / self.site_precisions[batch]

    def update_sites(self, P: Floats, batch: Indices) -> tuple[Floats, Floats, Floats]:
        """Update the batch's sites. Return beta, a and b as they were before."""
        signs = self._signs[batch]
        weights = self._lesson.weights[batch]
        p = P.diagonal().astype(np.float64)
        beta = P @ self.site_means[batch].astype(P.dtype)
        means = self.site_means[batch] - beta / p
        variances = np.maximum(1 / p - self.noise_shares(batch), 1e-4)
        spreads = np.sqrt(1 + variances)
        margins = np.clip(signs * means / spreads, -30, 30)
        hazards = np.exp(-(margins**2) / 2 - log_ndtr(margins)) / np.sqrt(2 * np.pi)
        slopes = signs * hazards / spreads
        curvatures = hazards * (margins + hazards) / spreads**2
        precisions = curvatures / (1 - curvatures * variances)
        self.site_precisions[batch] = weights * np.maximum(precisions, 1e-3)
        self.site_means[batch] = means + signs * spreads / (margins + hazards)
        a = weights * slopes / p
        b = -weights * (slopes * beta + hazards * margins / (2 * spreads**2)) / p**2
        return beta, a, b

    def gradient(self, P: Floats, batch: Indices, is_local: bool) -> Floats:
        beta, a, b = self.update_sites(P, batch)
        share = (1 - self._likelihood_share) * self._evidence / len(batch)
        G = (P * (-share * b).astype(P.dtype)) @ P
        return self._completed(G, P, beta[:, None], share * a[:, None], 1.0)
