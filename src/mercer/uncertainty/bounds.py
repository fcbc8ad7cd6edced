"""Novelty scores from bounds: on each column's values, and on the likelihood of binary columns."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from mercer.runtime.arrays import Floats, Indices, Rows, dense

_SHARE_OUT_OF_RANGE, _SHARE_OF_UNLIKELY_BITS = 0.004, 0.002
"""The false alarm rates on ordinary rows."""
_VALIDATED_HORIZON = 1 / 3
"""The last quarter of a series is predicted from the other three."""
_DRIFT_SHARE = 0.25
"""Past that horizon, a trend may be off by this share of its slope."""
_MIN_BITS = 30
_TAIL_VALUES = 10
_IGNORED_SHARE = 0.01
"""A column with less than this share of the mean importance gets no bounds."""
_TIME_CORRELATION = 0.9


def _mean_excess(ascending: Floats) -> float:
    """Return the scale of the upper tail, if it is exponential."""
    tail = ascending[-min(_TAIL_VALUES, max(1, len(ascending) // 3)) - 1 :]
    return float(np.mean(tail[1:] - tail[0])) if len(tail) > 1 else 0.0


def upper_bound(values: Floats, share: float) -> float:
    """Return the bound that about this share of new values exceed, extrapolating a short tail."""
    expected = share * (len(values) + 1)
    if expected >= 1:
        return float(np.sort(values)[-int(expected)])
    return float(values.max() - _mean_excess(np.unique(values)) * np.log(expected))


def _time_features(X: Floats, times: Indices) -> Floats:
    """Return a mask of the time features, whose range later rows are bound to leave."""
    ranks = rankdata(np.column_stack([times, X]), axis=0)
    ranks -= ranks.mean(axis=0)
    sizes = np.linalg.norm(ranks, axis=0)
    return np.abs(ranks[:, 0] @ ranks[:, 1:]) > _TIME_CORRELATION * sizes[0] * sizes[1:]


@dataclass(frozen=True)
class BitPatterns:
    """Scores a row by the negative log likelihood of its 0/1 columns, taken as independent.

    A learnt kernel uses only a few of a fingerprint's bits, and those can look usual by chance.
    """

    columns: Indices
    coef: Floats
    limit: float
    """The novelty score is ``max(X[:, columns] @ coef - limit, 0)``."""

    @classmethod
    def fit(cls, X: Floats, is_number: Floats) -> "BitPatterns | None":
        """Return None unless many of the columns of numbers hold only 0 and 1."""
        columns = np.flatnonzero(is_number & ((X == 0) | (X == 1)).all(axis=0))
        if len(columns) < _MIN_BITS:
            return None
        bits = X[:, columns]
        counts = np.array([len(X) - bits.sum(axis=0), bits.sum(axis=0)])
        # Laplace's rule gives a new row's probabilities, and a left-out training row's.
        for_zero, for_one = -np.log((counts + 1) / (len(X) + 2))
        own_zero, own_one = -np.log(np.maximum(counts, 1) / (len(X) + 1))
        losses = bits @ (own_one - own_zero) + own_zero.sum()
        limit = upper_bound(losses, _SHARE_OF_UNLIKELY_BITS) - for_zero.sum()
        unit = losses.mean()
        return cls(columns, (for_one - for_zero) / unit, float(limit / unit))

    def excess(self, X: Rows) -> Floats:
        """Return the novelty score of each preprocessed row, of shape (n_rows,)."""
        return np.maximum(X[:, self.columns] @ self.coef - self.limit, 0)


@dataclass(frozen=True)
class Ranges:
    """Bounds on some preprocessed columns. A learnt kernel's maps can be flat beyond them."""

    columns: Indices
    lows: Floats
    highs: Floats
    slopes: Floats
    """The novelty score for each unit past a bound."""

    @classmethod
    def none(cls) -> "Ranges":
        """Return no bounds."""
        return cls(np.zeros(0, np.int64), np.zeros(0), np.zeros(0), np.zeros(0))

    @classmethod
    def fit(cls, X: Floats, shares: Floats, times: Indices | None) -> "Ranges":
        """Bound the continuous columns that matter. ``shares`` are importances, up to 1."""
        is_measurement = ((X.min(axis=0) < X) & (X.max(axis=0) > X)).any(axis=0)
        is_bounded = is_measurement & (shares > _IGNORED_SHARE / len(shares))
        columns = np.flatnonzero(is_bounded)
        # No training row is out of range, however few the columns are.
        share = min(_SHARE_OUT_OF_RANGE / max(1, 2 * len(columns)), 0.5 / len(X))
        lows = np.array([-upper_bound(-X[:, column], share) for column in columns])
        highs = np.array([upper_bound(X[:, column], share) for column in columns])
        slopes = np.sqrt(shares[columns]) / X[:, columns].std(axis=0)
        if times is not None:
            # Later rows leave a time feature's range, and the validation vouches for some way.
            is_time = _time_features(X, times)[columns]
            margins = is_time * _VALIDATED_HORIZON * (highs - lows)
            lows, highs = lows - margins, highs + margins
            slopes[is_time] *= _DRIFT_SHARE
        return cls(columns, lows, highs, slopes)

    def excess(self, X: Rows) -> Floats:
        """Return each row's largest distance past a bound times its slope, of shape (n_rows,)."""
        if not len(self.columns):
            return np.zeros(X.shape[0])
        values = dense(X[:, self.columns])
        return (np.abs(values - values.clip(self.lows, self.highs)) * self.slopes).max(axis=1)
