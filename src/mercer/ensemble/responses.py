"""Working responses: the least-squares problems that a kernel solves for each kind of target."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from mercer.ensemble.leaves import split_rows
from mercer.ensemble.likelihoods import Likelihood
from mercer.ensemble.log_transform import fit_inverse_link, log_transformed, smearing_shifts
from mercer.ensemble.softmax_mode import softmax_mode, working_response
from mercer.formulations.training import TrainingSet
from mercer.kernel_learning.learnable import LearnableKernel
from mercer.kernel_learning.objectives import (
    PseudoHuberErrors,
    SquaredErrors,
)
from mercer.kernels import Kernel
from mercer.model.ensemble import InverseLink
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.lapack import invert_in_place
from mercer.runtime.resources import Resources

_BATCH_ROWS = 640
_OUTLIER_SQUARE = 4.0
"""An error counts as noise of its own past this many times the mean square."""
_MAX_CLASS_SCORE = 10.0
_LOG_MARGIN = 2.0
_LOGIT_VARIANCE, _SOFTMAX_ROWS = 5.0, 1300


@dataclass(frozen=True)
class WorkingSet:
    """What a kernel fits. Its score f stands for ``inverse_link`` of f * spread + centre."""

    training: TrainingSet
    centre: Floats
    spread: Floats
    inverse_link: InverseLink
    to_learn_from: TrainingSet | None = None
    """If the kernel is learnt from other targets than it is solved for."""


class Response(ABC):
    """How a kernel fits one kind of target. Scores have shape (n_scores, n_rows)."""

    objective: type[SquaredErrors] = PseudoHuberErrors
    adds_to_offset = True
    """Whether it fits what the training set's offsets leave, so that they must be added back."""

    @abstractmethod
    def working_set(
        self, training: TrainingSet, likelihood: Likelihood, scores: Floats
    ) -> WorkingSet:
        """Return the problem to learn from, given the best out-of-fold scores so far."""

    def _standardised(self, training: TrainingSet, link: InverseLink) -> WorkingSet:
        centre, spread = self.objective.standardisation(training)
        standardised = training.with_targets((training.targets - centre) / spread)
        return WorkingSet(standardised, centre, spread, link)

    def pseudo_data(self, kernel: LearnableKernel, training: TrainingSet) -> tuple[Floats, Floats]:
        """Return the targets, of shape (n_rows, n_scores), and each row's noise, for the solve."""
        return training.targets, kernel.noise / training.weights

    def bias(self, link: InverseLink, scores: Floats, training: TrainingSet) -> Floats:
        """Return what to add to each score, given the out-of-fold scores of some rows."""
        return np.zeros(len(scores))


def logit_scale(kernel: LearnableKernel, X: Floats) -> float:
    """Return the factor that makes a kernel of classes' indicators a prior of their logits."""
    sample = _kernel_matrix(kernel.kernel(), X[:: 1 + len(X) // 200], float)
    variance = sample.diagonal().mean() - sample.mean()
    # The logits' variance follows the signal-to-noise ratio, and once that is large its root.
    return _LOGIT_VARIANCE / np.sqrt((variance + kernel.noise) * kernel.noise)


def _kernel_matrix(kernel: Kernel, X: Floats, dtype: DTypeLike) -> Floats:
    gram = kernel.gram(X, Resources(1))
    matrix: Floats = np.empty((len(X), len(X)), dtype)
    gram.fill(matrix, gram.everything, gram.everything)
    return matrix


def _inverses(
    learnable: LearnableKernel, training: TrainingSet, batches: list[Indices], noise: Floats
) -> Iterator[tuple[Indices, Floats]]:
    """Yield each batch with the inverse of its kernel matrix plus the noise, while time lasts."""
    kernel = learnable.kernel() + 1.0
    for batch in batches:
        matrix = _kernel_matrix(kernel, training.X[batch], learnable.dtype)
        matrix.flat[:: len(batch) + 1] += noise[batch]
        if training.monitor.limit_reached:
            return
        if invert_in_place(matrix):
            yield batch, matrix


@dataclass(frozen=True)
class Direct(Response):
    """The target itself, for squared error."""

    log_strength: float = 0.0
    """How far a skewed target is log-transformed toward symmetry, from 0 to 1."""

    def working_set(
        self, training: TrainingSet, likelihood: Likelihood, scores: Floats
    ) -> WorkingSet:
        residuals = (training.y - training.offsets).T
        # Among many columns some match the target by chance, which a transform would magnify.
        is_wide = training.X.shape[1] > training.n_rows
        link = fit_inverse_link(residuals, 0.0 if is_wide else self.log_strength)
        transformed = log_transformed(residuals, link.strengths[:, 0])
        return self._standardised(training.with_targets(transformed), link)

    def bias(self, link: InverseLink, scores: Floats, training: TrainingSet) -> Floats:
        residuals = training.with_targets((training.y - training.offsets).T)
        return smearing_shifts(link.strengths[:, 0], scores, residuals)


class Robust(Direct):
    """Rows that are far from their neighbours' prediction get more noise."""

    def pseudo_data(self, kernel: LearnableKernel, training: TrainingSet) -> tuple[Floats, Floats]:
        targets, noise = super().pseudo_data(kernel, training)
        # Each row's error when it is left out of a small leaf.
        _, leaves = split_rows(kernel.space(), training.X, _BATCH_ROWS, has_overlap=False)
        errors = np.zeros(targets.shape)
        for rows, P in _inverses(kernel, training, leaves, noise):
            errors[rows] = P @ targets[rows].astype(P.dtype) / P.diagonal()[:, None]
        squares = (errors**2).mean(axis=1)
        excess = np.maximum(squares - _OUTLIER_SQUARE * squares.mean(), 0) / 2
        # Outliers on one side still count toward the mean, so all rows share what they lose.
        lost = excess / (excess + squares.mean() + 1e-300) * training.weights
        return targets + lost @ errors / training.weights.sum(), noise + excess / training.weights


class NewtonStep(Response):
    """One step of iteratively reweighted least squares from the scores so far, for a log link."""

    # A robust loss would take rare events for outliers, and let the kernel memorise them.
    objective = SquaredErrors

    def working_set(
        self, training: TrainingSet, likelihood: Likelihood, scores: Floats
    ) -> WorkingSet:
        gradients, curvatures = likelihood.derivatives(scores, training.y)
        # A little more curvature shortens the steps of rows whose mean is almost 0.
        curvatures += 0.05 * np.average(curvatures, axis=1, weights=training.weights)[:, None]
        weights = training.weights * curvatures.mean(axis=0)
        start = scores - training.offsets
        working = replace(
            training, y=start + gradients / curvatures, weights=weights / weights.mean()
        )
        lowest, highest = start.min(axis=1, keepdims=True), start.max(axis=1, keepdims=True)
        link = InverseLink(lowest - _LOG_MARGIN, highest + _LOG_MARGIN, np.zeros_like(lowest))
        return self._standardised(working, link)


class Indicators(Response):
    """The classes' 0/1 indicators. One factorisation serves all classes."""

    objective = SquaredErrors
    adds_to_offset = False

    def working_set(
        self, training: TrainingSet, likelihood: Likelihood, scores: Floats
    ) -> WorkingSet:
        limit = np.full((len(scores), 1), _MAX_CLASS_SCORE)
        link = InverseLink(-limit, limit, np.zeros_like(limit), has_logarithms=True)
        return self._standardised(training, link)


class Softmax(Response):
    """The classes' own likelihood, with a kernel that least squares has learnt.

    The logits are found in small leaves. The solve is then a Newton step from those.
    """

    objective = SquaredErrors

    def working_set(
        self, training: TrainingSet, likelihood: Likelihood, scores: Floats
    ) -> WorkingSet:
        link = InverseLink.identity(len(scores))
        standardised = self._standardised(training, link).training
        return WorkingSet(training, np.zeros(len(scores)), np.ones(len(scores)), link, standardised)

    def pseudo_data(self, kernel: LearnableKernel, training: TrainingSet) -> tuple[Floats, Floats]:
        y, offsets, function = training.y, training.offsets, kernel.kernel()
        if is_binary := len(y) == 1:
            y, offsets = np.vstack([1 - y, y]), np.vstack([0 * offsets, offsets])
        scale, logits = logit_scale(kernel, training.X), offsets.copy()
        for rows in split_rows(kernel.space(), training.X, _SOFTMAX_ROWS, has_overlap=False)[1]:
            K = _kernel_matrix(function, training.X[rows], np.float32)
            # Its mean would slow the descent. A constant stands for the intercept.
            means = K.mean(axis=0)
            K = np.float32(scale) * (K - means - means[:, None] + means.mean()) + np.float32(0.3)
            logits[:, rows] = softmax_mode(K, y[:, rows], training.weights[rows], offsets[:, rows])
        targets, curvatures = working_response(logits, y)
        targets = targets - offsets
        noise = 1 / (scale * curvatures * training.weights)
        return (np.diff(targets, axis=0) if is_binary else targets).T, noise
