"""Prediction intervals from out-of-fold residuals, wider where the data are noisier."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mercer.estimators.kernel_ridge import LSSVR
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.runtime.resources import Resources
from mercer.tuning.dependence import Dependence
from mercer.tuning.ranges import total_variance

_N_FOLDS, _N_CENTRES, _FEWEST_ROWS, _MOST_ROWS = 5, 300, 200, 30_000
_ROWS_PER_CENTRE = 12
_POWERS = (1.0, 1.5, 2.0)
# A width that varies must be this much narrower than a constant one, at this coverage, to be used.
_NEEDED_RATIO, _TYPICAL_COVERAGE = 0.985, 0.9
_SMALLEST_NOISE = 0.25


def _quantile(values: Floats, weights: Floats, coverage: float) -> float:
    """Return the conformal quantile of sorted values, counting a new row as one of mean weight."""
    shares = weights.cumsum() / (weights.sum() + weights.mean())
    place = int(shares.searchsorted(coverage - 1e-12))
    if place == len(values):
        raise ValueError(
            f"coverage={coverage} needs more than the {len(values)} rows that were held out in "
            f"training. They support at most {np.floor(shares[-1] * 1e4) / 1e4}."
        )
    return float(values[place])


def _folds(dependence: Dependence) -> Indices:
    """Return each row's fold: its stretch of time, or else the one dealt to its unit."""
    if dependence.times is not None:
        earlier = np.sort(dependence.times).searchsorted(dependence.times)
        return _N_FOLDS * earlier // len(earlier)
    n_units = dependence.units.max() + 1
    return np.random.default_rng(0).permutation(n_units)[dependence.units] % _N_FOLDS


def _drift(errors: Floats, weights: Floats, periods: Indices) -> float:
    """Return how much larger the errors were in the worst period, as they may be in the next."""

    def typical(rows: Any) -> float:
        return float(
            np.quantile(
                errors[rows], _TYPICAL_COVERAGE, method="inverted_cdf", weights=weights[rows]
            )
        )

    overall = typical(slice(None))
    if not overall:
        return 1.0
    return max(typical(periods == period) for period in np.unique(periods)) / overall


@dataclass(frozen=True)
class Intervals:
    """For one target. The half-width is a quantile of ``errors``, times noise(x)^power."""

    errors: Floats
    weights: Floats
    noise: KernelModel | None = None
    """Predicts the root of the error's size, relative to its mean, from x and the prediction."""
    power: float = 0.0
    prediction_scale: tuple[float, float] = (0.0, 1.0)

    @classmethod
    def calibrate(
        cls,
        X: Rows | None,
        predictions: Floats,
        residuals: Floats,
        weights: Floats,
        dependence: Dependence,
        n_jobs: int | None,
    ) -> "Intervals":
        """Learn from held-out rows. X is prepared, or None if the noise may not depend on it."""
        sizes, folds = np.abs(residuals), _folds(dependence)

        def ranked(errors: Floats) -> tuple[Floats, Floats]:
            if dependence.times is not None:
                errors = errors * _drift(errors, weights, folds)
            order = np.argsort(errors)
            return errors[order], weights[order]

        is_few = dependence.units.max() + 1 < _FEWEST_ROWS and not dependence.has_groups
        if is_few or len(sizes) < _FEWEST_ROWS or not (sizes.any() and predictions.std()):
            return cls(*ranked(sizes))
        if len(np.unique(folds)) < _N_FOLDS:
            return cls(*ranked(sizes))
        # The prediction often says most about the noise, so it gets half of the distances.
        spread = 1.0 if X is None else np.sqrt(total_variance(X))
        scale = float(predictions.mean()), float(spread / predictions.std())
        features, roots = _joined(X, predictions, scale), np.sqrt(sizes) / np.sqrt(sizes).mean()
        n_centres = min(_N_CENTRES, len(sizes) // _ROWS_PER_CENTRE)
        model = LSSVR(3.0, gamma=0.5 / spread**2, n_centers=n_centres, tol=1e-3, n_jobs=n_jobs)
        is_sampled = np.random.default_rng(0).permutation(len(sizes)) < _MOST_ROWS
        shares = np.where(is_sampled, weights / weights.mean(), 0.0)
        noise = np.empty(len(sizes))
        for fold in range(_N_FOLDS):
            held_out = folds == fold
            model.fit_quietly(features, roots, np.where(held_out, 0.0, shares))
            noise[held_out] = np.maximum(model.predict(features[held_out]), _SMALLEST_NOISE)

        def mean_width(power: float) -> float:
            quantile = _quantile(*ranked(sizes / noise**power), _TYPICAL_COVERAGE)
            return quantile * float(np.average(noise**power, weights=weights))

        # Of the powers that are no wider on average, the highest follows the noise best.
        widths = {power: mean_width(power) for power in _POWERS}
        limit = min(_NEEDED_RATIO * mean_width(0.0), 1.02 * min(widths.values()))
        power = max((power for power in _POWERS if widths[power] < limit), default=0.0)
        if not power:
            return cls(*ranked(sizes))
        model.fit_quietly(features, roots, shares)
        return cls(*ranked(sizes / noise**power), model.model_, power, scale)

    def half_widths(
        self, X: Rows | None, predictions: Floats, coverage: float, resources: Resources
    ) -> Floats:
        """Return how far each interval reaches on either side."""
        quantile = _quantile(self.errors, self.weights, coverage)
        if self.noise is None:
            return np.full(len(predictions), quantile)
        noise = self.noise.predict(_joined(X, predictions, self.prediction_scale), resources)[:, 0]
        return quantile * np.maximum(noise, _SMALLEST_NOISE) ** self.power


def _joined(X: Rows | None, predictions: Floats, scale: tuple[float, float]) -> Rows:
    column = ((predictions - scale[0]) * scale[1])[:, None]
    if X is None:
        return column
    return sparse.hstack([X, column], "csr") if sparse.issparse(X) else np.hstack([X, column])
