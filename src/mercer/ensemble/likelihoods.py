"""The likelihoods of the ensemble's members: all that depends on the kind of target.

Scores have shape (n_scores, n_rows), and targets (n_rows, n_scores).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit, softmax

from mercer.ensemble.leaves import split_rows
from mercer.ensemble.stacking import class_weights, regression_weights
from mercer.ensemble.target_transform import TargetTransform, fit_inverse_link, log_transformed
from mercer.formulations.training import TrainingSet
from mercer.kernel_learning.learnable import LearnableKernel
from mercer.kernel_learning.objectives import (
    Objective,
    ProbitLoss,
    PseudoHuberErrors,
    SquaredErrors,
)
from mercer.kernel_learning.training_set import effective_size
from mercer.model.ensemble import InverseLink
from mercer.model.link import Link
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.lapack import invert_in_place
from mercer.runtime.resources import Resources

_BATCH_ROWS = 640
_OUTLIER_SQUARE = 4.0
"""An error counts as noise of its own past this many times the mean square."""
_SITE_SWEEPS = 2
_MAX_CLASS_SCORE = 10.0
_SMOOTHING = 0.02
"""The share of a known row's probabilities that stays with the kernels."""


class Likelihood(ABC):
    """How targets scatter around a member's scores. The members of an ensemble share a family."""

    objective: type[Objective]

    @abstractmethod
    def inverse_link(self, training: TrainingSet, log_strength: float) -> InverseLink:
        """Return the map from a member's scores to the features that are stacked."""

    def pseudo_data(
        self, kernel: LearnableKernel, training: TrainingSet, random: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Return the targets, and each row's noise, of the least-squares problem to solve."""
        return training.targets, kernel.noise / training.weights

    def score_transform(self, transform: TargetTransform) -> TargetTransform:
        """Return the transform whose inverse turns that problem's solution into scores."""
        return transform

    @abstractmethod
    def errors(self, link: InverseLink, scores: Floats, held_out: TrainingSet) -> Floats:
        """Return the roots of the sums of squared errors: one for each target, or one for all."""

    def bias(self, link: InverseLink, scores: Floats, held_out: TrainingSet) -> Floats:
        """Return what to add to each of a member's scores, of shape (n_scores,)."""
        return np.zeros(len(scores))

    @abstractmethod
    def stack(self, features: list[list[Floats]], held_out: TrainingSet) -> tuple[Floats, Floats]:
        """Return the weights of the members' features, (n_scores, n_features), and intercepts."""

    @abstractmethod
    def scores_for(self, targets: Floats, scores: Floats) -> Floats:
        """Return the scores that predict the targets. Both arguments have the targets' shape."""

    def link(self, training: TrainingSet) -> Link | None:
        """Return how the stacked scores become classes, if they do."""
        return None


def _stacking_weights(held_out: TrainingSet) -> Floats:
    return held_out.weights * effective_size(held_out) / held_out.weights.sum()


def _inverses(
    learnable: LearnableKernel, training: TrainingSet, batches: list[Indices], noise: Floats
) -> Iterator[tuple[Indices, Floats]]:
    """Yield each batch with the inverse of its kernel matrix plus the noise, while time lasts."""
    kernel = learnable.kernel() + 1.0
    for batch in batches:
        gram = kernel.gram(training.X[batch], Resources(1))
        matrix = np.empty((len(batch), len(batch)), learnable.dtype)
        gram.fill(matrix, gram.everything, gram.everything)
        matrix.flat[:: len(batch) + 1] += noise[batch]
        if training.monitor.limit_reached:
            return
        if invert_in_place(matrix):
            yield batch, matrix


class Gaussian(Likelihood):
    """Normal noise on a centred target, which may be log-transformed."""

    objective = PseudoHuberErrors

    def inverse_link(self, training: TrainingSet, log_strength: float) -> InverseLink:
        return fit_inverse_link(training.targets, log_strength)

    def errors(self, link: InverseLink, scores: Floats, held_out: TrainingSet) -> Floats:
        (predictions,) = link.features(scores)
        return np.sqrt((predictions - held_out.y) ** 2 @ held_out.weights)

    def bias(self, link: InverseLink, scores: Floats, held_out: TrainingSet) -> Floats:
        """Duan's smearing estimate, which makes transformed scores predict means, not medians."""
        strengths = link.strengths[:, 0]
        errors = log_transformed(held_out.targets, strengths) - scores.T
        errors -= np.average(errors, axis=0, weights=held_out.weights)
        # Rows count for more where the predictions are large.
        sizes = held_out.weights[:, None] * np.exp(strengths * scores.T)
        factors = (sizes * np.exp(strengths * errors)).sum(axis=0) / sizes.sum(axis=0)
        shrinkage = effective_size(held_out) / (effective_size(held_out) + 20)
        return np.nan_to_num(shrinkage * np.log(factors) / np.where(strengths == 0, 1, strengths))

    def stack(self, features: list[list[Floats]], held_out: TrainingSet) -> tuple[Floats, Floats]:
        by_target: Floats = np.concatenate(features).transpose(1, 0, 2)
        weights = _stacking_weights(held_out)
        pairs = zip(by_target, held_out.y, strict=True)
        coef = np.array([regression_weights(each, target, weights) for each, target in pairs])
        return coef, np.zeros(len(coef))

    def scores_for(self, targets: Floats, scores: Floats) -> Floats:
        return targets


class RobustGaussian(Gaussian):
    """Rows that are far from their neighbours' prediction get more noise."""

    def pseudo_data(
        self, kernel: LearnableKernel, training: TrainingSet, random: np.random.Generator
    ) -> tuple[Floats, Floats]:
        targets, noise = super().pseudo_data(kernel, training, random)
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


class Indicators(Likelihood):
    """Least squares on the classes' 0/1 indicators. The stacked scores are logits."""

    objective: type[Objective] = SquaredErrors
    scores_are_shares = True

    def inverse_link(self, training: TrainingSet, log_strength: float) -> InverseLink:
        limit = np.full((len(training.y), 1), _MAX_CLASS_SCORE)
        return InverseLink(-limit, limit, np.zeros_like(limit), self.scores_are_shares)

    def errors(self, link: InverseLink, scores: Floats, held_out: TrainingSet) -> Floats:
        return np.sqrt(((scores - held_out.y) ** 2 @ held_out.weights).sum(keepdims=True))

    def stack(self, features: list[list[Floats]], held_out: TrainingSet) -> tuple[Floats, Floats]:
        prior = np.concatenate([np.full(len(each), 1.6 / len(each)) for each in features])
        weights = _stacking_weights(held_out)
        coef, intercept = class_weights(
            np.concatenate(features), held_out.y, weights, prior / len(features)
        )
        return np.tile(coef, (len(intercept), 1)), intercept

    def scores_for(self, targets: Floats, scores: Floats) -> Floats:
        is_binary = scores.shape[1] == 1
        predicted = expit(scores) if is_binary else softmax(scores, axis=1)
        smoothed = ((1 - _SMOOTHING) * targets + _SMOOTHING * predicted).clip(1e-12, 1 - 1e-12)
        return logit(smoothed) if is_binary else np.log(smoothed)

    def link(self, training: TrainingSet) -> Link:
        return Link("softmax", training.classes.is_present)


class Probit(Indicators):
    """The probit likelihood of two classes, by expectation propagation."""

    objective = ProbitLoss
    scores_are_shares = False

    def pseudo_data(
        self, kernel: LearnableKernel, training: TrainingSet, random: np.random.Generator
    ) -> tuple[Floats, Floats]:
        probit, n_rows = ProbitLoss(training, 0.0), training.n_rows
        for _ in range(_SITE_SWEEPS):
            batches = np.array_split(random.permutation(n_rows), math.ceil(n_rows / _BATCH_ROWS))
            for batch, P in _inverses(kernel, training, batches, 1 / probit.site_precisions):
                probit.update_sites(P, batch)
        return probit.site_means[:, None], 1 / probit.site_precisions

    def score_transform(self, transform: TargetTransform) -> TargetTransform:
        """The sites are in the units of the latent function already."""
        return replace(transform, centre=np.zeros(1), spread=np.ones(1))
