"""The fitted attributes of scikit-learn's support vector machines, read from the model."""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from mercer.estimators.kernel_machine import KernelMachine
from mercer.estimators.parameters import COUNT, RULES
from mercer.runtime.arrays import Floats, Rows


class SupportVectorMachine(KernelMachine):
    """A kernel estimator that keeps only its support vectors."""

    _rules: ClassVar = {**RULES, "degree": COUNT}
    _products_per_fit = 3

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
        if not self._fitted.kernel.is_linear:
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
