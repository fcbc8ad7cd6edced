"""Weighted means and spreads of local or Dask arrays: exact for a constant, with no underflow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.runtime.partitions import per_block


class Moments(NamedTuple):
    """The total weight, mean, standard deviation and range of the values that have weight."""

    weight: float
    mean: float
    spread: float
    low: float = np.nan
    high: float = np.nan


def _block_moments(values: Floats, weights: Floats) -> Moments:
    if not weights.all():
        values = values[weights > 0]
        weights = weights[weights > 0]
    if not len(values):
        return Moments(0.0, 0.0, 0.0)
    low = float(values.min())
    high = float(values.max())
    total = float(weights.sum())
    unit = high - low if high != low else 1.0
    shares = weights / total
    scaled = (values - low) / unit
    mean = float(scaled @ shares)
    variance = float((scaled - mean) ** 2 @ shares)
    return Moments(total, low + unit * mean, unit * variance**0.5, low, high)


def pooled(parts: Sequence[Moments]) -> Moments:
    """Return the moments of all the parts' values together."""
    if len(parts) == 1:
        return parts[0]
    weights, means, spreads, lows, highs = np.array([part for part in parts if part.weight]).T
    between = _block_moments(means, weights)
    within = _block_moments(spreads, weights)
    spread = float(np.hypot.reduce([between.spread, within.mean, within.spread]))
    return between._replace(spread=spread, low=lows.min(), high=highs.max())


def moments(values: Any, weights: Any) -> Moments:
    """Return the moments of one value for each row."""
    return pooled(per_block(_block_moments, values, weights))


def _block_means(values: Floats, weights: Floats) -> tuple[Floats, float]:
    origin = values[:, weights.argmax()]
    total = weights.sum()
    return origin + (values - origin[:, None]) @ weights / (total or 1), total


def weighted_means(values: Any, weights: Any) -> Floats:
    """Return the means (n_series,) of values of shape (n_series, n_weights)."""
    means, totals = zip(*per_block(_block_means, values, weights), strict=True)
    if len(means) == 1:
        return means[0]
    return _block_means(np.array(means).T, np.array(totals))[0]
