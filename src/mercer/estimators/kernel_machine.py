"""What the kernel estimators share: from parameters to a Gram operator, and back to a model."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from mercer.estimators.base import Estimator, SlowFitWarning
from mercer.estimators.kernel_choice import kernel_traits, resolve_kernel
from mercer.formulations.kernel_setup import KernelSetup, identity_advice, kernel_model
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.training import Training
from mercer.kernels.design import NystromDesign
from mercer.kernels.gram import Gram
from mercer.kernels.kernel import Kernel
from mercer.kernels.operators import canonical
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.cluster import is_distributed
from mercer.solvers.report import Report, Solution


class KernelMachine(Estimator):
    """An estimator whose model is a sum of kernels."""

    kernel: str | Callable[..., Any]
    gamma: float | str | None
    degree: float
    coef0: float
    kernel_params: dict[str, Any] | None

    n_centers: int | None = None
    fit_intercept: bool = True
    _function_takes_two_rows = False
    _products_per_fit = 30
    """Roughly how many products with all of K a large exact fit takes."""

    @abstractmethod
    def _solve_exact(self, training: Training) -> tuple[KernelModel, Report]: ...

    @property
    def kernel_traits(self) -> Kernel:
        """An object with the traits of ``kernel``, though not yet with its parameters."""
        return kernel_traits(self.kernel)

    @property
    def needs_all_rows(self) -> bool:
        return self.n_centers is None or self.kernel_traits.is_precomputed

    def _solve_on_centres(self, fitter: PrimalFitter, guess: Solution | None) -> Solution:
        raise TypeError(f"{type(self).__name__} has no n_centers.")

    def _solve(self, training: Training) -> tuple[KernelModel, Report]:
        X, weights = training.X, training.weights
        if self.kernel_traits.is_precomputed and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"A precomputed kernel must be a square matrix, of shape {X.shape[0], X.shape[0]}. "
                f"Got {X.shape}."
            )
        is_small = not is_distributed(X) and (self.n_centers or 0) >= np.count_nonzero(weights)
        if self.n_centers is None or is_small:
            return self._solve_exact(training)
        X = canonical(X) if sparse.issparse(X) else X
        kernel = self._resolve_kernel(X, weights)
        design = NystromDesign(
            kernel, X, weights, self.n_centers, self._random(), training.resources
        )
        training.advice += identity_advice(kernel, design.sample_gram)
        guess, earlier = None, getattr(self, "model_", None) if self.warm_start else None
        if earlier is not None and np.array_equal(earlier.support, design.centres):
            guess = Solution(earlier.coef, earlier.intercept, self.report_)
        fitter = PrimalFitter(design, training, self.tol, 0.0 if self.fit_intercept else None)
        solution = self._solve_on_centres(fitter, guess)
        model = kernel_model(kernel, X, design.centres, solution.coef, solution.intercept)
        return model, solution.report

    def _set_up(self, training: Training) -> KernelSetup:
        setup = KernelSetup.of(training, self.kernel_traits.is_precomputed, self._resolve_kernel)
        self._warn_if_slow(setup.gram, training)
        return setup

    def _warn_if_slow(self, gram: Gram, training: Training) -> None:
        work_ns = self._products_per_fit * gram.shape[0] ** 2 * gram.product_ns
        hours = work_ns / training.resources.n_threads / 3.6e12
        if hours > 1:
            warnings.warn(
                f"An exact fit to {gram.shape[0]:,} rows may take {hours:.0f} hours or more. "
                "A model with n_centers=2000, say, takes time in proportion to the rows.",
                SlowFitWarning,
                stacklevel=7,
            )

    def _resolve_kernel(self, X: Rows, weights: Floats) -> Kernel:
        return resolve_kernel(self, X, weights, self._function_takes_two_rows)

    def _guess(self, setup: KernelSetup, n_scores: int) -> Floats | None:
        """Return the last fit's coefficients if they are wanted and have the right shape."""
        if not self.warm_start or not hasattr(self, "model_"):
            return None
        coef = self.model_.coef_by_row()
        return coef[:, setup.kept] if coef.shape == (n_scores, setup.X.shape[0]) else None

    @property
    def gamma_(self) -> float:
        """The number that ``gamma`` stood for, or 1 if the kernel has no such number."""
        return (self._fitted.kernel.named_parameters or {}).get("gamma", 1.0)

    def _predict(self, X: Any, finish: Callable[[Floats], Floats] = np.asarray) -> Floats:
        model = self._fitted
        shape: tuple[int, ...] = getattr(X, "shape", ())
        width = model.n_training_rows
        is_checked = model.kernel.is_precomputed and self.report_.solver != "imported"
        if is_checked and len(shape) == 2 and shape[1] != width:
            raise ValueError(
                f"X has {shape[1]} features, but {type(self).__name__} is expecting {width} "
                "features as input: a precomputed kernel between the new rows and the training "
                f"rows, of shape {shape[0], width}."
            )
        return super()._predict(X, finish)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel_traits.is_precomputed
        tags.input_tags.positive_only = self.kernel_traits.needs_non_negative_rows
        return tags
