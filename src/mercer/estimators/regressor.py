"""What the regressors share."""

from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import assert_all_finite

from mercer.estimators.base import Estimator
from mercer.runtime.arrays import Floats, Rows, dense

_LARGEST_TARGET = 1e140


def weighted_spread(values: Floats, weights: Floats) -> float:
    """Return the standard deviation; exactly 0 for a constant, and without underflow."""
    values = values - values[0]
    unit = np.abs(values).max() or 1.0
    values, shares = values / unit, weights / weights.sum()
    return float(unit * np.sqrt((values - values @ shares) ** 2 @ shares))


def tube_advice(target: Floats, epsilon: float) -> list[str]:
    """Say so if the tube is too wide for the target to matter."""
    reach = np.ptp(target) / 2
    if not 0 < reach <= epsilon:
        return []
    return [
        f"The tube holds all the data, so the model is a constant: epsilon is {epsilon:g}, and y "
        f"is within {reach:.3g} of its middle. Lower epsilon, or scale the target."
    ]


class Regressor(MultiOutputMixin, RegressorMixin, Estimator):
    """Takes one target or many. Solvers see them as the rows of ``training.y``."""

    _keeps_column_target = True
    """Whether a y of one column gets predictions of one column, as scikit-learn's class gives."""

    def check_training_data(self, X: Any, y: Any) -> tuple[Rows, Floats]:
        X, y = self._validated(X, y, multi_output=True)
        try:
            targets = dense(y).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"y must hold numbers for regression: {error}") from None
        size = np.abs(targets).max()
        if size and not 1 / _LARGEST_TARGET < size < _LARGEST_TARGET:
            assert_all_finite(targets, input_name="y")
            raise ValueError(
                f"y is of size {size:.0e}, so its squares leave float64's range. Scale the target."
            )
        self._has_flat_target = y.ndim == 1
        return X, np.ascontiguousarray(targets.reshape(len(targets), -1).T)

    def _shaped(self, columns: Floats) -> Floats:
        """Give an array with a column for each target the shape that y had."""
        is_flat = self._has_flat_target or (columns.shape[1] == 1 and not self._keeps_column_target)
        return columns[:, 0] if is_flat else columns

    def predict(self, X: Any) -> Floats:
        """Return the predictions, of shape (n_rows,) or (n_rows, n_targets).

        With ``kernel="precomputed"``, X is the kernel between the new rows and the training rows.
        """
        return self._shaped(self._predict(X))
