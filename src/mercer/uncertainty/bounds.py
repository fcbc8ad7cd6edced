"""What values new rows may be expected to keep within."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from mercer.runtime.arrays import Floats, Indices, Rows, dense

_SHARE_OUT_OF_RANGE, _SHARE_OF_ODD_BITS = 0.004, 0.002
"""Of ordinary rows, about so many are flagged."""
_MIN_BITS = 30
_TAIL_VALUES = 10
_IGNORED_SHARE = 0.01
"""A column with this share of an average column's say has no range."""
_CLOCK_CORRELATION = 0.9


def _mean_excess(ascending: Floats) -> float:
    """Return the length of the upper tail, if it is exponential."""
    tail = ascending[-min(_TAIL_VALUES, max(1, len(ascending) // 3)) - 1 :]
    return float(np.mean(tail[1:] - tail[0])) if len(tail) > 1 else 0.0


def upper_fence(values: Floats, share: float) -> float:
    """Return what about this share of new values pass. Too few values have their tail extended."""
    expected = share * (len(values) + 1)
    if expected >= 1:
        return float(np.sort(values)[-int(expected)])
    return float(values.max() - _mean_excess(np.unique(values)) * np.log(expected))


def _clock_columns(X: Floats, times: Indices) -> Floats:
    """Say which columns run with time, so that later rows are bound to leave their range."""
    ranks = rankdata(np.column_stack([times, X]), axis=0)
    ranks -= ranks.mean(axis=0)
    sizes = np.linalg.norm(ranks, axis=0)
    return np.abs(ranks[:, 0] @ ranks[:, 1:]) > _CLOCK_CORRELATION * sizes[0] * sizes[1:]


@dataclass(frozen=True)
class BitPatterns:
    """How improbable a row's 0/1 cells are, if each column is drawn by itself.

    A learnt kernel heeds a few of a fingerprint's bits, and those can look usual by chance.
    """

    columns: Indices
    coef: Floats
    limit: float
    """The remoteness is what the cells times ``coef`` have over this, in usual rows' surprises."""

    @classmethod
    def fit(cls, X: Floats, is_number: Floats) -> "BitPatterns | None":
        """Return None unless many of the columns of numbers hold only 0 and 1."""
        columns = np.flatnonzero(is_number & ((X == 0) | (X == 1)).all(axis=0))
        if len(columns) < _MIN_BITS:
            return None
        bits = X[:, columns]
        counts = np.array([len(X) - bits.sum(axis=0), bits.sum(axis=0)])
        # Laplace's rule gives a new row's chances, and a training row's when it is left out.
        for_zero, for_one = -np.log((counts + 1) / (len(X) + 2))
        own_zero, own_one = -np.log(np.maximum(counts, 1) / (len(X) + 1))
        surprises = bits @ (own_one - own_zero) + own_zero.sum()
        limit = upper_fence(surprises, _SHARE_OF_ODD_BITS) - for_zero.sum()
        unit = surprises.mean()
        return cls(columns, (for_one - for_zero) / unit, float(limit / unit))

    def excess(self, X: Rows) -> Floats:
        """Return the remoteness of prepared rows."""
        return np.maximum(X[:, self.columns] @ self.coef - self.limit, 0)


@dataclass(frozen=True)
class Ranges:
    """The fences of some of the prepared columns. A learnt kernel's maps can be flat past them."""

    columns: Indices
    lows: Floats
    highs: Floats
    slopes: Floats
    """The remoteness that a unit past a fence adds."""

    @classmethod
    def none(cls) -> "Ranges":
        """Return no fences."""
        return cls(np.zeros(0, np.int64), np.zeros(0), np.zeros(0), np.zeros(0))

    @classmethod
    def fit(cls, X: Floats, shares: Floats, times: Indices | None) -> "Ranges":
        """Fence the measurements that the model heeds. ``shares`` is each column's say, up to 1."""
        is_measurement = ((X.min(axis=0) < X) & (X.max(axis=0) > X)).any(axis=0)
        is_fenced = is_measurement & (shares > _IGNORED_SHARE / len(shares))
        if times is not None:
            is_fenced &= ~_clock_columns(X, times)
        columns = np.flatnonzero(is_fenced)
        # No training row is out of range, however few the columns are.
        share = min(_SHARE_OUT_OF_RANGE / max(1, 2 * len(columns)), 0.5 / len(X))
        lows = np.array([-upper_fence(-X[:, column], share) for column in columns])
        highs = np.array([upper_fence(X[:, column], share) for column in columns])
        return cls(columns, lows, highs, np.sqrt(shares[columns]) / X[:, columns].std(axis=0))

    def excess(self, X: Rows) -> Floats:
        """Return the most that any of a row's cells is out of range, times its slope."""
        if not len(self.columns):
            return np.zeros(X.shape[0])
        cells = dense(X[:, self.columns])
        return (np.abs(cells - cells.clip(self.lows, self.highs)) * self.slopes).max(axis=1)
