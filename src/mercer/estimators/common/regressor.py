"""What the regressors share."""

from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import assert_all_finite

from mercer.estimators.common.base import Estimator
from mercer.estimators.common.inputs import validated, weights_for
from mercer.formulations.training import TrainingSet
from mercer.runtime.arrays import Floats, dense
from mercer.runtime.cluster import is_distributed
from mercer.runtime.partitions import mapped, per_block
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing

_LARGEST_TARGET = 1e140


def _as_numbers(y: Any) -> Floats:
    try:
        return dense(y).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must hold numbers for regression: {error}") from None


def _largest_size(targets: Floats) -> float:
    return np.abs(targets).max()


class Regressor(MultiOutputMixin, RegressorMixin, Estimator):
    """A regressor of one target or many. Solvers see y with shape (n_targets, n_rows)."""

    _keeps_column_target = True
    """Whether a y of one column gets predictions of one column, as scikit-learn's class gives."""

    @property
    def sorts_scores(self) -> bool:
        """Whether each row's scores are quantiles, which ``predict`` puts in ascending order."""
        return False

    def check_training_data(self, X: Any, y: Any, sample_weight: Any = None) -> TrainingSet:
        X, y = validated(self, X, y, multi_output=True)
        targets = mapped(_as_numbers, y, np.float64)
        size = np.max(per_block(_largest_size, targets))
        if size and not 1 / _LARGEST_TARGET < size < _LARGEST_TARGET:
            assert_all_finite(np.array([size]), input_name="y")
            raise ValueError(
                f"y is of size {size:.0e}, so its squares leave float64's range. Scale the target."
            )
        targets = targets[None] if y.ndim == 1 else mapped(np.ascontiguousarray, targets.T, float)
        return TrainingSet(X, targets, weights_for(X, sample_weight), has_flat_target=y.ndim == 1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R squared. Of Dask collections, it gathers the targets and the predictions."""
        return self._score_with(r2_score, X, y, sample_weight)

    def _shaped(self, columns: Floats) -> Floats:
        """Give an array with a column for each target the shape that y had."""
        drops_column = columns.shape[1] == 1 and not self._keeps_column_target
        return columns[:, 0] if self.fitted_.has_flat_target or drops_column else columns

    def predict(self, X: Any) -> Floats:
        """Return the predictions, of shape (n_rows,) or (n_rows, n_targets).

        With ``kernel="precomputed"``, X is the kernel between the new rows and the training rows.
        """
        return self._shaped(self._predict(X))

    def _ask_posterior(self, X: Any, is_joint: bool) -> Floats:
        """Return the variances at X, or the covariances, with a last axis for the targets."""
        posterior = self._fitted.posterior
        model, X = self._model_and_rows(X)
        if posterior is None or model.kernel.is_precomputed:
            raise ValueError(
                "return_std needs an exact model, with a kernel that is not precomputed, and not "
                "one from an older file. GaussianProcessRegressor has deviations with n_centers."
            )
        if is_distributed(X):
            raise ValueError("return_std and return_cov need local rows. Call compute() first.")
        ask = posterior.covariances if is_joint else posterior.variances
        with computing():
            rows = validated(self, X, reset=False)
            return ask(model, rows, Resources(self.n_jobs, self.cache_size))

    def _deviations(self, X: Any) -> Floats:
        return self._shaped(np.sqrt(self._ask_posterior(X, is_joint=False)))
