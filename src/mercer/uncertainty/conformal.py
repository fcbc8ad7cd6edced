"""Quantiles and intervals from held-out errors, wider where the data are noisy or far away."""

from dataclasses import dataclass, replace

import numpy as np

from mercer.ensemble.log_transform import ends_and_bounds
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.resources import Resources
from mercer.solvers.folds import N_FOLDS
from mercer.tables.dependence import Dependence
from mercer.uncertainty.neighbours import Novelty
from mercer.uncertainty.noise import Noise, NoiseFeatures, cross_fitted, spread_of

_MIN_ROWS = 200
"""On fewer, a model of the noise would itself be noise."""
_MIN_SIGNED_ROWS = 100
_POWERS, _MIN_ROOT = (1.0, 1.5, 2.0, 2.5), 0.15
_NEEDED_RATIO = 0.99
"""A width that varies must score this much better than a constant one to be used."""
_TYPICAL_TAIL = 0.05


def _shares(weights: Floats) -> Floats:
    """Return the cumulative shares of the weights, counting a new row of mean weight."""
    return weights.cumsum() / (weights.sum() + weights.mean())


def conformal_quantile(ascending: Floats, weights: Floats, level: float) -> float:
    """Return what a new value stays within at this rate, or infinity if the values are too few."""
    place = int(_shares(weights).searchsorted(level - 1e-12)) if len(weights) else 0
    return float(ascending[place]) if place < len(ascending) else np.inf


def check_coverage(weights: Floats, coverage: float, asked: str = "") -> None:
    """Refuse a coverage that rows of these weights are too few to show."""
    supported = _shares(weights)[-1]
    if supported < coverage - 1e-12:
        raise ValueError(
            f"{asked or f'coverage={coverage}'} needs more than the {len(weights)} rows that were "
            f"held out. They support at most coverage={np.floor(supported * 1e4) / 1e4}."
        )


def _interval_score(residuals: Floats, sizes: Floats, weights: Floats) -> float:
    """Return the mean width of typical intervals, plus their penalty for misses."""
    tails = [_TYPICAL_TAIL, 1 - _TYPICAL_TAIL]
    ends = np.quantile(residuals / sizes, tails, weights=weights, method="inverted_cdf")
    lower, upper = np.outer(ends, sizes)
    misses = np.abs(residuals - residuals.clip(lower, upper))
    return float(np.average(upper - lower + misses / _TYPICAL_TAIL, weights=weights))


def _drift(errors: Floats, weights: Floats, periods: Indices) -> float:
    """Return how much larger the errors were in the worst period, as they may be in the next."""

    def typical(rows: Floats | slice) -> float:
        sizes, level = np.abs(errors[rows]), 1 - 2 * _TYPICAL_TAIL
        return float(np.quantile(sizes, level, method="inverted_cdf", weights=weights[rows]))

    overall = typical(slice(None))
    if not overall:
        return 1.0
    return max(typical(periods == period) for period in np.unique(periods)) / overall


def _best_noise(
    novelty: Novelty,
    predictions: Floats,
    residuals: Floats,
    weights: Floats,
    dependence: Dependence,
    resources: Resources,
) -> tuple[Noise | None, Floats]:
    """Return the noise model with the best interval score, and its out-of-fold sizes."""
    best: Noise | None = None
    best_sizes = np.ones(len(residuals))
    folds = dependence.fold_numbers()
    n_distinct = len(residuals) if dependence.has_groups else dependence.groups.max() + 1
    is_enough = n_distinct >= _MIN_ROWS and len(np.unique(folds)) == N_FOLDS
    if not is_enough or not residuals.any() or not predictions.std():
        return best, best_sizes
    best_score = _NEEDED_RATIO * _interval_score(residuals, best_sizes, weights)
    spread = spread_of(novelty)
    # A later period's distances say how much later it is, and little of its errors.
    features = NoiseFeatures.fit(
        novelty, predictions, spread, has_distance=dependence.times is None
    )
    roots = np.sqrt(np.abs(residuals))
    roots /= np.average(roots, weights=weights)
    X = features(novelty, predictions)
    for model, held_out in cross_fitted(X, roots, weights, folds, spread, resources):
        for power in _POWERS:
            sizes = np.maximum(held_out, _MIN_ROOT) ** power
            score = _interval_score(residuals, sizes, weights)
            if score < best_score:
                best, best_sizes = Noise(features, model, _MIN_ROOT, power), sizes
                best_score = score
    return best, best_sizes


def bounds_of(target: Floats) -> tuple[float, float]:
    """Return the limits that the target's quantiles keep within, which may be infinite."""
    ends, is_bound = ends_and_bounds(target, max_chance_ties=10)
    low, high = np.where(is_bound, ends, [-np.inf, np.inf])
    return float(low), float(high)


@dataclass(frozen=True)
class Intervals:
    """For one target: quantile(x) = prediction(x) + a quantile of ``errors`` times scale(x).

    scale(x) = the noise's size, or 1 without one, + far_scale times x's novelty score.
    """

    errors: Floats
    """The held-out residuals over their scales, ascending, of shape (n_rows,)."""
    weights: Floats
    is_symmetric: bool
    """Whether to ignore the errors' signs, which few rows or a past period show poorly."""
    noise: Noise | None
    far_scale: float
    """At a novelty score of 1, this makes the errors as large as the target's own spread."""
    bounds: tuple[float, float]
    """Quantiles keep within these, unless the prediction itself does not."""

    @classmethod
    def fit(
        cls,
        novelty: Novelty,
        predictions: Floats,
        target: Floats,
        weights: Floats,
        dependence: Dependence,
        bounds: tuple[float, float],
        resources: Resources,
    ) -> "Intervals":
        """Calibrate on held-out rows. Their predictions and targets have shape (n_rows,)."""
        residuals = target - predictions
        noise, sizes = _best_noise(novelty, predictions, residuals, weights, dependence, resources)
        typical = np.average(np.abs(residuals / sizes), weights=weights)
        spread = np.average(np.abs(target - np.average(target, weights=weights)), weights=weights)
        far_scale = float(spread / typical) if typical else 0.0
        unranked = cls(residuals, weights, True, noise, far_scale, bounds)
        errors = residuals / (sizes + far_scale * novelty.scores)
        if dependence.times is not None:
            errors *= _drift(errors, weights, dependence.fold_numbers())
        is_symmetric = dependence.times is not None or len(errors) < _MIN_SIGNED_ROWS
        return unranked._with_errors(errors, weights, is_symmetric)

    def _with_errors(self, errors: Floats, weights: Floats, is_symmetric: bool) -> "Intervals":
        order = np.argsort(errors, kind="stable")
        return replace(
            self, errors=errors[order], weights=weights[order], is_symmetric=is_symmetric
        )

    def recalibrated(
        self,
        novelty: Novelty,
        predictions: Floats,
        target: Floats,
        weights: Floats,
        resources: Resources,
    ) -> "Intervals":
        """Return intervals with the same scales, and the errors of these new rows.

        However few they are, their signs count: after a drift they are not centred on 0.
        """
        errors = (target - predictions) / self.scales(novelty, predictions, resources)
        low = self.bounds[0] if target.min() >= self.bounds[0] else -np.inf
        high = self.bounds[1] if target.max() <= self.bounds[1] else np.inf
        return replace(self, bounds=(low, high))._with_errors(errors, weights, is_symmetric=False)

    def scales(self, novelty: Novelty, predictions: Floats, resources: Resources) -> Floats:
        """Return each row's multiplier of the errors, of shape (n_rows,)."""
        sizes = 1.0 if self.noise is None else self.noise.sizes(novelty, predictions, resources)
        return sizes + self.far_scale * novelty.scores

    def offset(self, level: float) -> float:
        """Return the errors' quantile, rounded outward. It is infinite if they are too few."""
        sign, outer = (1, level) if level >= 0.5 else (-1, 1 - level)
        if not self.is_symmetric:
            errors, weights = self.errors, self.weights
            if sign < 0:
                errors, weights = -errors[::-1], weights[::-1]
            if (margin := conformal_quantile(errors, weights, outer)) < np.inf:
                return sign * margin
        if level == 0.5:
            return 0.0
        # Both tails together need only half as many rows as each by itself.
        order = np.argsort(np.abs(self.errors), kind="stable")
        sizes = np.abs(self.errors[order])
        margin = conformal_quantile(sizes, self.weights[order], 2 * outer - 1)
        if not self.is_symmetric:
            # The inner quantiles reached this tail's last error, however little it weighs.
            margin = max(margin, float((sign * self.errors).max()))
        return sign * margin

    def quantiles(
        self, novelty: Novelty, predictions: Floats, levels: Floats, resources: Resources
    ) -> Floats:
        """Return the quantiles, of shape (n_rows, n_levels)."""
        offsets = [self.offset(level) for level in levels]
        margins = np.outer(self.scales(novelty, predictions, resources), offsets)
        middles = predictions[:, None]
        low, high = self.bounds
        return (middles + margins).clip(np.minimum(low, middles), np.maximum(high, middles))
