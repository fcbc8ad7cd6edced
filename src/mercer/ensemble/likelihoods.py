"""Likelihoods with their links: all that depends on the kind of target.

Scores are on the link's scale. They and the targets y have shape (n_scores, n_rows).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np
from scipy.special import expit, log_softmax, logit, softmax

from mercer.formulations.training import TrainingSet
from mercer.model.ensemble import MAX_SCORE, Ensemble, InverseLink
from mercer.runtime.arrays import Floats

NEEDS_LOG_LINK = "exposure needs a log link: set loss to 'poisson', 'gamma' or 'tweedie'."


class Likelihood(ABC):
    """How the targets scatter around the means that the scores stand for."""

    has_dispersion = True
    """Whether the noise has a scale that must be estimated."""
    max_step = 1.0
    """How far a score may move before its quadratic model no longer holds."""

    @abstractmethod
    def link(self, means: Floats) -> Floats:
        """Return the scores of these means."""

    @abstractmethod
    def mean(self, scores: Floats) -> Floats:
        """Return the means of these scores."""

    @abstractmethod
    def derivatives(self, scores: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Return the log likelihood's gradient by each score, and its expected curvature."""

    @abstractmethod
    def loss(self, scores: Floats, y: Floats) -> Floats:
        """Return half of each row's deviance, of shape (n_rows,)."""

    def conditionals(self, scores: Floats) -> Iterator[tuple["Likelihood", Floats | float]]:
        """Yield each score's likelihood given the others, and the offset that they add to it.

        The caller may change each score before it asks for the next.
        """
        return repeat((self, 0.0), len(scores))

    def baseline(self, y: Floats, weights: Floats) -> Floats:
        """Return the best constant scores, of shape (n_scores,)."""
        with np.errstate(divide="ignore"):
            return self.link(np.average(y, axis=1, weights=weights)).clip(-MAX_SCORE, MAX_SCORE)

    def inverse_link(self, y: Floats, to_means: bool = False) -> InverseLink:
        """Return what turns an additive model's scores into a feature: scores, or else means."""
        return InverseLink.identity(len(y))

    def alternative(self, y: Floats) -> "Likelihood | None":
        """Return another likelihood whose additive model's means are worth stacking, if any."""
        return None

    def per_exposure(self, training: TrainingSet, exposures: Floats) -> TrainingSet:
        """Return the equivalent problem of the rate, which is the target over the exposure."""
        raise ValueError(NEEDS_LOG_LINK)

    def scales(self, training: TrainingSet) -> Floats:
        """Return what to divide each target by, of shape (n_scores,)."""
        return np.ones(len(training.y))

    def in_units(
        self, model: Ensemble, scores: Floats, scales: Floats, training: TrainingSet
    ) -> tuple[Ensemble, Floats]:
        """Return a model of the scaled targets, and some of its scores, in the targets' units."""
        return model, scores


class Gaussian(Likelihood):
    """Squared error, with the identity link."""

    max_step = 1e100

    def link(self, means: Floats) -> Floats:
        return means

    def mean(self, scores: Floats) -> Floats:
        return scores

    def derivatives(self, scores: Floats, y: Floats) -> tuple[Floats, Floats]:
        return y - scores, np.ones_like(scores)

    def loss(self, scores: Floats, y: Floats) -> Floats:
        return ((y - scores) ** 2).sum(axis=0) / 2

    def baseline(self, y: Floats, weights: Floats) -> Floats:
        return np.average(y, axis=1, weights=weights)

    def alternative(self, y: Floats) -> Likelihood | None:
        return Tweedie(1.0) if y.min() >= 0 and y.any(axis=1).all() else None

    def scales(self, training: TrainingSet) -> Floats:
        deviations = training.y - self.baseline(training.y, training.weights)[:, None]
        scales = np.sqrt(np.average(deviations**2, axis=1, weights=training.weights))
        return np.where(scales > 1e-14 * np.abs(training.y).max(axis=1), scales, 1.0)

    def in_units(
        self, model: Ensemble, scores: Floats, scales: Floats, training: TrainingSet
    ) -> tuple[Ensemble, Floats]:
        coef, intercept = model.coef * scales[:, None], model.intercept * scales
        return replace(model, coef=coef, intercept=intercept), scores * scales[:, None]


@dataclass(frozen=True)
class Tweedie(Likelihood):
    """A variance in proportion to mean ** power, with the log link. 1 is Poisson, and 2 gamma."""

    power: float

    def link(self, means: Floats) -> Floats:
        return np.log(means)

    def mean(self, scores: Floats) -> Floats:
        return np.exp(scores.clip(-MAX_SCORE, MAX_SCORE))

    def derivatives(self, scores: Floats, y: Floats) -> tuple[Floats, Floats]:
        means = self.mean(scores)
        factors = means ** (1 - self.power)
        return (y - means) * factors, means * factors

    def loss(self, scores: Floats, y: Floats) -> Floats:
        def integral(means: Floats, exponent: float) -> Floats:
            return means**exponent / exponent if exponent else np.log(means)

        # Where y is 0, its own terms vanish.
        means, known = self.mean(scores), np.where(y > 0, y, 1.0)
        first, second = 1 - self.power, 2 - self.power
        own = np.where(y > 0, y * integral(known, first) - integral(known, second), 0.0)
        return (own - y * integral(means, first) + integral(means, second)).sum(axis=0)

    def inverse_link(self, y: Floats, to_means: bool = False) -> InverseLink:
        highest = np.log(y.max(axis=1, keepdims=True).clip(np.exp(-MAX_SCORE)))
        return InverseLink(
            np.full_like(highest, -MAX_SCORE), highest, np.full_like(highest, to_means)
        )

    def per_exposure(self, training: TrainingSet, exposures: Floats) -> TrainingSet:
        is_exposed = exposures > 0
        if count := np.sum(training.y.any(axis=0) & ~is_exposed & (training.weights > 0)):
            raise ValueError(f"{count:,} row(s) have an exposure of 0, but a target above 0.")
        divisors = np.where(is_exposed, exposures, 1.0)
        weights = training.weights * is_exposed * divisors ** (2 - self.power)
        return replace(training, y=training.y / divisors, weights=weights)

    def scales(self, training: TrainingSet) -> Floats:
        means = np.average(training.y, axis=1, weights=training.weights)
        return np.where(means > 0, means, 1.0)

    def in_units(
        self, model: Ensemble, scores: Floats, scales: Floats, training: TrainingSet
    ) -> tuple[Ensemble, Floats]:
        model = replace(model, intercept=model.intercept + np.log(scales), has_log_link=True)
        return model, self.mean(scores) * scales[:, None]


class Bernoulli(Likelihood):
    """Two classes, with the logit link. y is the second class's indicator."""

    has_dispersion = False

    def link(self, means: Floats) -> Floats:
        return logit(means)

    def mean(self, scores: Floats) -> Floats:
        return expit(scores)

    def derivatives(self, scores: Floats, y: Floats) -> tuple[Floats, Floats]:
        means = self.mean(scores)
        return y - means, means * (1 - means)

    def loss(self, scores: Floats, y: Floats) -> Floats:
        return (np.logaddexp(0, scores) - y * scores)[0]


class Multinomial(Bernoulli):
    """Many classes, with the softmax. y has each class's indicator."""

    def link(self, means: Floats) -> Floats:
        return np.log(means)

    def mean(self, scores: Floats) -> Floats:
        return softmax(scores, axis=0)

    def loss(self, scores: Floats, y: Floats) -> Floats:
        return -(y * log_softmax(scores, axis=0)).sum(axis=0)

    def conditionals(self, scores: Floats) -> Iterator[tuple[Likelihood, Floats | float]]:
        tops = scores.max(axis=0)
        totals = np.exp(scores - tops).sum(axis=0)
        for own in scores:
            rest = np.maximum(totals - np.exp(own - tops), 1e-15 * totals)
            yield Bernoulli(), -tops - np.log(rest)
            totals = rest + np.exp(own - tops)
