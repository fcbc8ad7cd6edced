"""Quantiles and intervals from held-out errors, wider where the data are noisy or far away."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from mercer.ensemble.log_transform import ends_and_bounds
from mercer.runtime.arrays import Floats, Indices, midpoints
from mercer.runtime.resources import Resources
from mercer.uncertainty.kernel_noise import KernelNoise
from mercer.uncertainty.neighbours import Novelty
from mercer.uncertainty.noise import NoiseScale, NoiseShape

_TYPICAL_COVERAGE = 0.9
_MAX_SUMMARY_SIZE = 2000
_N_MIXED_LEVELS = 61


def weightings(weights: Floats) -> Floats:
    """Return the rows of weights under which a coverage is to hold: the given, and equal ones.

    A weight may be a count or a precision, and a new row does not come with one.
    """
    return np.array([weights, np.ones(len(weights))] if np.ptp(weights) else [weights])


def _shares(weights: Floats) -> Floats:
    """Return the cumulative shares of the weights, counting a new row of mean weight."""
    return weights.cumsum() / (weights.sum() + weights.mean())


def conformal_quantile(ascending: Floats, weightings: Floats, level: float) -> float:
    """Return what a new value stays within at this rate, or infinity if the values are too few."""
    if not len(ascending):
        return np.inf
    place = max(int(_shares(weights).searchsorted(level - 1e-12)) for weights in weightings)
    return float(ascending[place]) if place < len(ascending) else np.inf


def check_coverage(n_rows: int, coverage: float, asked: str = "") -> None:
    """Refuse a coverage that so many rows are too few to show."""
    supported = n_rows / (n_rows + 1)
    if supported < coverage - 1e-12:
        raise ValueError(
            f"{asked or f'coverage={coverage}'} needs more than the {n_rows} rows that were "
            f"held out. They support at most coverage={np.floor(supported * 1e4) / 1e4}."
        )


def quantile_table(ascending: Floats, weightings: Floats, size: int) -> tuple[Floats, Floats]:
    """Return up to ``size`` evenly ranked values, each with the weights of those that it ends."""
    if len(ascending) <= size:
        return ascending, weightings
    edges = np.linspace(0, len(ascending), size + 1).astype(np.int64)
    return ascending[edges[1:] - 1], np.add.reduceat(weightings, edges[:-1], axis=1)


def drift(errors: Floats, periods: Indices) -> float:
    """Return how much larger the errors were in the worst period, as they may be in the next."""

    def typical(rows: Floats | slice) -> float:
        return float(np.quantile(np.abs(errors[rows]), _TYPICAL_COVERAGE, method="inverted_cdf"))

    overall = typical(slice(None))
    if not overall:
        return 1.0
    return max(typical(periods == period) for period in np.unique(periods)) / overall


def far_growth(novelty_scores: Floats, power: float) -> Floats:
    """Return the scores where they are small, and a multiple of this power where they are large."""
    return ((1 + novelty_scores) ** power - 1) / power


def bounds_of(target: Floats) -> tuple[float, float]:
    """Return the limits that the target's quantiles keep within, which may be infinite."""
    ends, is_bound = ends_and_bounds(target, max_chance_ties=10)
    low, high = np.where(is_bound, ends, [-np.inf, np.inf])
    return float(low), float(high)


@dataclass(frozen=True)
class Intervals:
    """For one target: quantile(x) = prediction(x) + scale(x) shape(a quantile of ``errors``).

    scale(x) = the noise's size, or 1 without one, + far_scale times the ``far_growth`` of x.
    """

    errors: Floats
    """The held-out residuals with their scale and shape undone, ascending, of shape (n_rows,)."""
    weights: Floats
    """Their ``weightings``, of shape (1 or 2, n_rows)."""
    is_symmetric: bool
    """Whether to ignore the errors' signs, which few rows or a past period show poorly."""
    noise: NoiseScale | KernelNoise | None
    far_scale: float
    """At a novelty score of 1, this makes the errors about as large as the target's spread."""
    far_power: float
    bounds: tuple[float, float]
    """Quantiles keep within these, unless the prediction itself does not."""
    shape: NoiseShape | None
    is_count: bool
    """Whether the quantiles are whole numbers."""

    def with_errors(self, errors: Floats, weights: Floats) -> "Intervals":
        """Return the intervals of these standardised errors, in any order."""
        order = np.argsort(errors, kind="stable")
        return replace(self, errors=errors[order], weights=weightings(weights[order]))

    def recalibrated(
        self,
        novelty: Novelty,
        predictions: Floats,
        target: Floats,
        weights: Floats,
        resources: Resources,
    ) -> "Intervals":
        """Return intervals with the same scales and shape, and the errors of these new rows.

        However few they are, their signs count: after a drift they are not centred on 0.
        """
        errors = (target - predictions) / self.scales(novelty, predictions, resources)
        shape = self.shape
        if shape is not None:
            errors = shape.standardised(predictions, errors)
            shape = replace(shape, zero_shares=shape.zero_shares.clip(max=np.mean(target == 0)))
        low = self.bounds[0] if target.min() >= self.bounds[0] else -np.inf
        high = self.bounds[1] if target.max() <= self.bounds[1] else np.inf
        is_count = self.is_count and not (target % 1).any()
        changed = replace(self, is_symmetric=False, bounds=(low, high), is_count=is_count)
        return replace(changed, shape=shape).with_errors(errors, weights)

    def without_rows(self) -> "Intervals":
        """Return intervals of bounded size that hold no row. The kernel's variance needs rows."""
        errors, weights = quantile_table(self.errors, self.weights, _MAX_SUMMARY_SIZE)
        noise = self.noise
        if isinstance(noise, KernelNoise):
            raise ValueError("These intervals are from an earlier Mercer. Fit the model again.")
        if noise is not None:
            noise = replace(noise, variance=None)
        return replace(self, errors=errors, weights=weights, noise=noise)

    def for_student(
        self, novelty: Novelty, predictions: Floats, deviations: Floats, resources: Resources
    ) -> "Intervals":
        """Return ``without_rows``, widened for a model that imitates this one.

        On some rows, its ``predictions`` fall short of this one's by ``deviations``. Its errors are
        simulated there, as the sums of those and of this model's.
        """
        plain = self.without_rows()
        errors, random = plain.errors, np.random.default_rng(0)
        drawn = random.permutation(np.quantile(errors, midpoints(len(predictions))))
        if self.shape is not None:
            drawn = self.shape.errors(predictions, drawn[:, None])[:, 0]
        if isinstance(self.noise, NoiseScale) and self.noise.variance is not None:
            drawn *= random.choice(self.noise.variance.left_out_sizes, len(drawn))
        drawn += deviations / plain.scales(novelty, predictions, resources)
        if self.shape is not None:
            drawn = self.shape.standardised(predictions, drawn)
        levels = midpoints(len(errors))
        ends = np.quantile(drawn, levels)
        wider = np.where(levels < 0.5, np.minimum(errors, ends), np.maximum(errors, ends))
        growth = np.abs(wider).mean() / np.abs(errors).mean() if errors.any() else 1.0
        return replace(plain, errors=wider, far_scale=self.far_scale / growth)

    def scales(self, novelty: Novelty, predictions: Floats, resources: Resources) -> Floats:
        """Return each row's multiplier of the errors, of shape (n_rows,)."""
        sizes = 1.0 if self.noise is None else self.noise.sizes(novelty, predictions, resources)
        return sizes + self.far_scale * far_growth(novelty.scores, self.far_power)

    def offset(self, level: float) -> float:
        """Return the errors' quantile, rounded outward. It is infinite if they are too few."""
        sign, outer = (1, level) if level >= 0.5 else (-1, 1 - level)
        if not self.is_symmetric:
            errors, weights = self.errors, self.weights
            if sign < 0:
                errors, weights = -errors[::-1], weights[:, ::-1]
            if (margin := conformal_quantile(errors, weights, outer)) < np.inf:
                return sign * margin
        if level == 0.5:
            return 0.0
        # Both tails together need only half as many rows as each by itself.
        order = np.argsort(np.abs(self.errors), kind="stable")
        sizes = np.abs(self.errors[order])
        margin = conformal_quantile(sizes, self.weights[:, order], 2 * outer - 1)
        if not self.is_symmetric:
            # The inner quantiles reached this tail's last error, however little it weighs.
            margin = max(margin, float((sign * self.errors).max()))
        return sign * margin

    def quantiles(
        self, novelty: Novelty, predictions: Floats, levels: Floats, resources: Resources
    ) -> Floats:
        """Return the quantiles, of shape (n_rows, n_levels)."""
        errors: Floats = np.array([self.offset(level) for level in levels])
        middles = predictions[:, None]
        if self.shape is not None:
            errors = self.shape.errors(predictions, errors)
        ends = middles + self.scales(novelty, predictions, resources)[:, None] * errors
        low, high = self.bounds
        ends = ends.clip(np.minimum(low, middles), np.maximum(high, middles))
        if self.shape is not None and self.shape.zero_shares.any():
            zero_shares = np.interp(middles, self.shape.knots, self.shape.zero_shares)
            ends = np.where(levels < np.minimum(zero_shares, 0.5), np.minimum(ends, 0), ends)
        return np.round(ends) if self.is_count else ends

    def mixed_quantiles(
        self,
        novelty: Novelty,
        predictions: Floats,
        weights: Floats,
        levels: Floats,
        resources: Resources,
    ) -> Floats:
        """Return the quantiles of mixtures, each of ``len(weights)`` consecutive rows."""
        reach = ndtri(1 - 0.5 / (len(self.errors) + 1))
        scores = np.linspace(-reach, reach, _N_MIXED_LEVELS)
        masses = np.diff(ndtr((scores[1:] + scores[:-1]) / 2), prepend=0, append=1)
        masses = np.outer(weights, masses).ravel()
        values = self.quantiles(novelty, predictions, ndtr(scores), resources)
        values = values.reshape(-1, len(masses))
        masses = np.broadcast_to(masses, values.shape)
        return np.quantile(values, levels, axis=1, weights=masses, method="inverted_cdf").T
