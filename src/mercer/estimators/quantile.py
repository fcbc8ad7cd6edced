"""Quantile regression: the pinball loss, with a kernel or without."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import d2_pinball_score, make_scorer

from mercer.estimators.common import attributes
from mercer.estimators.common.regressor import Regressor
from mercer.estimators.common.search_space import COST, SearchSpace
from mercer.formulations.formulation import Formulation
from mercer.formulations.quantiles import Quantiles
from mercer.kernels.kernel import Kernel
from mercer.model.linear_model import LinearModel
from mercer.runtime.arrays import Floats


def pinball_score(
    y: Any, predictions: Floats, quantiles: tuple[float, ...], sample_weight: Any = None
) -> float:
    """Return the share of a constant's pinball loss that is saved, averaged over the quantiles."""
    columns = np.split(np.reshape(predictions, (len(predictions), -1)), len(quantiles), axis=1)
    scores = [
        d2_pinball_score(y, column, alpha=quantile, sample_weight=sample_weight)
        for quantile, column in zip(quantiles, columns, strict=True)
    ]
    return float(np.mean(scores))


class KernelQuantileRegressor(Regressor):
    """Quantile regression: minimise |w|^2 / 2 + C sum max(q e, (q - 1) e), where e = y - f(x).

    Parameters
    ----------
    quantile : float in (0, 1), or an increasing list of them, default=0.5
        The share of targets that should fall below the prediction. With a list, y is one target,
        and ``predict`` has a column for each quantile.
    C : float, default=1.0
        The cost of each unit of loss.
    kernel : str, kernel object or callable, default="rbf"
        As in ``SVR``. With "linear" the model is a weight for each column, as in ``LinearSVR``:
        it takes any number of rows, and ignores ``n_centers``.
    tol : float, default=1e-3
        As in ``SVR``. For a linear model it bounds the relative duality gap.
    gamma, degree, coef0, kernel_params, n_centers, random_state
        As in ``SVR``, like ``cache_size``, ``max_iter``, ``max_time``, ``n_jobs``, ``verbose`` and
        ``warm_start``.

    Attributes
    ----------
    report_ : Report
        The certificate of the worst quantile.
    intercept_ : array with an entry for each quantile, or each target
    coef_ : array with a row for each
        Of a linear model.
    kernel_, support_, support_vectors_, dual_coef_
        Of any other, as in ``SVR``.
    """

    quantile: Any
    _keeps_column_target = False

    kernel_ = attributes.kernel
    gamma_ = attributes.gamma
    support_ = attributes.support
    support_vectors_ = attributes.vectors
    dual_coef_ = attributes.support_coef
    intercept_ = attributes.intercept

    def __init__(
        self,
        quantile: Any = 0.5,
        *,
        C: float = 1.0,
        kernel: str | Callable[..., Any] = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        kernel_params: dict[str, Any] | None = None,
        n_centers: int | None = None,
        random_state: Any = None,
        tol: float = 1e-3,
        cache_size: float | None = None,
        max_iter: int | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    @property
    def _quantiles(self) -> tuple[float, ...]:
        return tuple(np.atleast_1d(self.quantile).tolist())

    @property
    def kernel_traits(self) -> Kernel | None:
        traits = super().kernel_traits
        return None if traits is None or traits.is_linear else traits

    @property
    def sorts_scores(self) -> bool:
        return np.ndim(self.quantile) == 1

    def _formulation(self) -> Formulation:
        return Quantiles(self._quantiles, self.C)

    def _search_space(self) -> SearchSpace:
        if self.kernel_traits is None:
            space = SearchSpace.for_relative_gap((COST,), self.tol)
        else:
            space = SearchSpace.for_support_vectors((COST,), self.tol, self.n_centers)
        return replace(space, scorer=make_scorer(pinball_score, quantiles=self._quantiles))

    @attributes.read_only_property
    def coef_(self) -> Floats:
        """The weight of each column, in a row for each quantile or target."""
        if not isinstance(self.model_, LinearModel):
            raise AttributeError("coef_ is only available when using a linear kernel")
        return self.model_.coef

    def _shaped(self, columns: Floats) -> Floats:
        return columns if self.sorts_scores else super()._shaped(columns)

    def predict(self, X: Any) -> Floats:
        """Return the quantile of y at each row; for a list, of shape (n_rows, n_quantiles).

        Where the curves of a list would cross, a row's values are sorted. That never raises the
        sum of their pinball losses.
        """
        return self._shaped(self._predict(X, np.sort if self.sorts_scores else np.asarray))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return D squared: the share of a constant's pinball loss that the model saves."""
        metric = partial(pinball_score, quantiles=self._quantiles)
        return self._score_with(metric, X, y, sample_weight)
