"""The fitted attributes of scikit-learn's support vector machines, read from the model."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from mercer.estimators.base import Training
from mercer.estimators.kernel_machine import KernelMachine
from mercer.estimators.kernel_setup import KernelSetup
from mercer.estimators.parameters import COUNT, RULES
from mercer.runtime.arrays import Floats, Indices, Rows, scatter
from mercer.solvers.losses import MarginLoss

_LINEAR_START_TOL, _SMALLEST_LINEAR_START = 1e-7, 700


class SupportVectorMachine(KernelMachine):
    """A kernel estimator that keeps only its support vectors."""

    _rules: ClassVar = {**RULES, "degree": COUNT}
    _works_in_float32 = True
    _products_per_fit = 3

    def _linear_start(
        self,
        training: Training,
        setup: KernelSetup,
        rows: Indices,
        targets: Floats,
        loss: MarginLoss,
        C: float,
    ) -> Floats | None:
        """With a linear kernel, return a beta on the setup's rows that SMO need only polish."""
        fitter = self._linear_fitter(training, setup, _LINEAR_START_TOL)
        if fitter is None or len(rows) < _SMALLEST_LINEAR_START:
            return None
        fitter = replace(fitter, training=replace(training, monitor=training.monitor.for_subtask()))
        places = setup.kept[rows]
        spread = scatter(
            np.array([targets, C * training.weights[places]]), places, len(training.weights)
        )
        return fitter.solve(loss, spread[:1], spread[1]).beta[0, np.argsort(np.argsort(rows))]

    def _like_vectors(self, matrix: Floats) -> Any:
        """scikit-learn returns sparse coefficients after a fit to sparse rows."""
        vectors = self._fitted.vectors
        return type(vectors)(matrix) if sparse.issparse(vectors) else matrix

    @property
    def support_(self) -> Floats:
        """The training rows that are support vectors."""
        return self._fitted.support.astype(np.int32)

    @property
    def support_vectors_(self) -> Rows:
        """Those rows. Empty with a precomputed kernel."""
        return self._fitted.vectors

    @property
    def n_support_(self) -> Floats:
        """How many there are."""
        return np.array([len(self._fitted.support)], np.int32)

    @property
    def dual_coef_(self) -> Any:
        """Their coefficients, a row for each target."""
        return self._like_vectors(self._fitted.coef)

    @property
    def intercept_(self) -> Floats:
        """The constant of each score."""
        return self._fitted.intercept

    @property
    def coef_(self) -> Any:
        """The weights of the features, with a linear kernel."""
        if self._fitted.kernel.name != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        return self._like_vectors(self._fitted.normal)

    @property
    def fit_status_(self) -> int:
        """0 if the fit converged, otherwise 1."""
        return int(not self.report_.converged)

    @property
    def shape_fit_(self) -> tuple[int, int]:
        """The shape of the training data."""
        return self._fitted.n_training_rows, self.n_features_in_
