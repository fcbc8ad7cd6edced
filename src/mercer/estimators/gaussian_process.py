"""Gaussian process regression, with scikit-learn's interface."""

from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_array, check_random_state

from mercer.estimators.common import attributes, parameters
from mercer.estimators.common.kernel_choice import kernel_traits
from mercer.estimators.common.kernel_families import family_of
from mercer.estimators.common.parameters import either, one_of
from mercer.estimators.common.regressor import Regressor
from mercer.estimators.common.search_space import NOISE, SearchSpace
from mercer.formulations.formulation import Fit, Formulation
from mercer.formulations.gaussian_process import GaussianProcess
from mercer.formulations.training import TrainingSet
from mercer.kernels import RBF, Kernel
from mercer.kernels.grams.operators import canonical
from mercer.model.posterior import Evidence, ExactPosterior
from mercer.runtime.arrays import Floats
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.solvers.evidence.likelihood import MarginalLikelihood


def _is_kernel(value: Any) -> bool:
    if isinstance(value, Kernel):
        return not (value.is_precomputed or value.is_learnt)
    return callable(value)


_RULES = parameters.RULES | {
    "alpha": either(
        parameters.NON_NEGATIVE, ("an array of them, one for each row", parameters.PER_TARGET[1])
    ),
    "copy_X_train": parameters.BOOLEAN,
    "kernel": either(("a kernel object or a function", _is_kernel), parameters.NONE),
    "n_restarts_optimizer": parameters.COUNT,
    "n_targets": either(parameters.POSITIVE_COUNT, parameters.NONE),
    "normalize_y": parameters.BOOLEAN,
    "optimizer": either(one_of("fmin_l_bfgs_b", None), ("a function", callable)),
}


class GaussianProcessRegressor(Regressor):
    """Gaussian process regression: a mean, its uncertainty, and a kernel fitted to the data.

    Parameters
    ----------
    kernel : kernel object or callable, optional
        From ``mercer.kernels`` or ``sklearn.gaussian_process.kernels``, or a function of two
        matrices. By default scikit-learn's ``ConstantKernel() * RBF()``.
    alpha : float, or one for each row, default=1e-10
        The variance of the noise in the training targets, beside that of any white kernel.
    optimizer : "fmin_l_bfgs_b", callable or None, default="fmin_l_bfgs_b"
        The string maximises the marginal likelihood, by Newton's method. None keeps the kernel's
        parameters. A function takes ``(objective, theta, bounds)`` and returns the best theta and
        its objective.
    n_restarts_optimizer : int, default=0
        How many more searches start at random within the bounds.
    normalize_y : bool, default=False
        Whether the process models each target less its mean, over its standard deviation.
    copy_X_train : bool, default=True
        Accepted for compatibility. The rows are always copied.
    n_targets : int, optional
        How many targets the prior has, before a fit.
    n_centers : int, optional
        Approximates the posterior on this many centres, in time proportional to the rows. The
        kernel is then fitted to a sample of 3,000 rows, or of ``n_centers`` if that is more.
    tol : float, default=1e-3
        The search ends when a step promises less gain than this in log likelihood.
    random_state, cache_size, max_iter, max_time, n_jobs, verbose
        As in ``SVR``.

    Attributes
    ----------
    kernel_
        The kernel with its fitted parameters, of the same kind as ``kernel``.
    log_marginal_likelihood_value_, alpha_, L_, X_train_, y_train_
        As in scikit-learn. With ``n_centers``, ``X_train_`` and ``alpha_`` are the centres and
        their coefficients, the likelihood is the sample's, and the other two do not exist.
    jitter_ : float
        What was added to ``alpha`` because the matrix was singular: usually 0.
    report_ : Report
        The certificate of the mean. Its ``objective`` is minus the log likelihood.
    """

    _rules = _RULES
    _keeps_column_target = False
    _instead_of_dask = "LSSVR with n_centers"
    warm_start = False

    kernel: Any
    optimizer: Any
    n_restarts_optimizer: int
    normalize_y: bool
    n_targets: int | None

    X_train_ = attributes.vectors

    def __init__(
        self,
        kernel: Any = None,
        *,
        alpha: Any = 1e-10,
        optimizer: Any = "fmin_l_bfgs_b",
        n_restarts_optimizer: int = 0,
        normalize_y: bool = False,
        copy_X_train: bool = True,
        n_targets: int | None = None,
        random_state: Any = None,
        n_centers: int | None = None,
        tol: float = 1e-3,
        cache_size: float | None = None,
        max_iter: int | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())

    @property
    def _prior_kernel(self) -> Any:
        if self.kernel is not None:
            return self.kernel
        from sklearn.gaussian_process import kernels  # It is slow to import.

        return kernels.ConstantKernel() * kernels.RBF()

    @property
    def kernel_traits(self) -> Kernel:
        """An object with the traits of ``kernel``."""
        return RBF() if self.kernel is None else kernel_traits(self.kernel)

    def resolve_kernel(self, training: TrainingSet) -> None:
        """Return None, since the formulation chooses the kernel."""

    def _formulation(self, objects: Any = None) -> Formulation:
        return GaussianProcess(
            family=family_of(self._prior_kernel, objects),
            noise=self.alpha,
            optimiser=self.optimizer,
            n_restarts=self.n_restarts_optimizer,
            normalises=self.normalize_y,
        )

    def _solve(self, training: TrainingSet) -> Fit:
        return self._formulation(training.objects).fit(training, self._settings(training))

    def _search_space(self) -> SearchSpace:
        # By default the process passes through every row, which a table's noise does not allow.
        ranges = (NOISE,) if np.ndim(self.alpha) == 0 else ()
        return SearchSpace(ranges, may_warm_start=False)

    def check_training_data(self, X: Any, y: Any, sample_weight: Any = None) -> TrainingSet:
        data = super().check_training_data(X, y, sample_weight)
        if self.n_targets not in (None, len(data.y)):
            raise ValueError(
                "The number of targets seen in `y` is different from the parameter `n_targets`. "
                f"Got {len(data.y)} != {self.n_targets}."
            )
        return data

    def fit(self, X: Any, y: Any) -> Self:  # type: ignore[override]
        """Fit the kernel's parameters, and then the posterior. y has one target or many."""
        return self._fit_and_warn(X, y)

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        """Return the mean, and its standard deviations or its covariance if asked for.

        Both include a white kernel's noise, and not ``alpha``. With many targets they have a last
        axis for those. Before a fit, they are the prior's.
        """
        if return_std and return_cov:
            raise RuntimeError("At most one of return_std or return_cov can be requested.")
        if "fitted_" not in vars(self):
            return self._predict_prior(X, return_std, return_cov)
        mean = super().predict(X)
        if return_cov:
            covariances = self._ask_posterior(X, is_joint=True)
            return mean, covariances[:, :, 0] if mean.ndim == 1 else covariances
        return (mean, self._deviations(X)) if return_std else mean

    def _predict_prior(self, X: Any, return_std: bool, return_cov: bool) -> Any:
        self.check_parameters()
        rows, family = canonical(check_array(X, accept_sparse="csr")), family_of(self._prior_kernel)
        n_targets = self.n_targets or 1

        def for_each_target(values: Floats) -> Floats:
            return values if n_targets == 1 else np.repeat(values[..., None], n_targets, axis=-1)

        mean = for_each_target(np.zeros(rows.shape[0]))
        with computing():
            gram = family.kernel(family.theta).gram(rows, Resources(self.n_jobs, self.cache_size))
            if return_cov:
                return mean, for_each_target(gram.block(gram.everything, gram.everything))
            if return_std:
                return mean, for_each_target(np.sqrt(np.maximum(gram.diagonal, 0)))
        return mean

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> Floats:
        """Return draws at X, of shape (n_rows, n_samples) or (n_rows, n_targets, n_samples)."""
        random = check_random_state(random_state)
        mean, covariance = self.predict(X, return_cov=True)

        def draw(mean: Floats, covariance: Floats) -> Floats:
            # Rounding leaves eigenvalues just under 0, which NumPy would warn of.
            return random.multivariate_normal(mean, covariance, n_samples, check_valid="ignore").T

        if mean.ndim == 1:
            return draw(mean, covariance)
        return np.stack([draw(mean[:, t], covariance[..., t]) for t in range(mean.shape[1])], 1)

    def log_marginal_likelihood(
        self, theta: Any = None, eval_gradient: bool = False, clone_kernel: bool = True
    ) -> Any:
        """Return the log likelihood at ``theta``, and its gradient if asked for.

        ``theta`` is like ``kernel_.theta``, which is its default. ``kernel_`` never changes.
        """
        evidence = self._evidence
        if theta is None:
            if eval_gradient:
                raise ValueError("Gradient can only be evaluated for theta!=None")
            return evidence.log_likelihood
        family = family_of(evidence.kernel, getattr(self.model_.kernel, "objects", None))
        theta = np.atleast_1d(np.array(theta, float))
        if theta.shape != family.theta.shape:
            raise ValueError(f"theta must have shape {family.theta.shape}. Got {theta.shape}.")
        X = self.model_.vectors if evidence.X is None else evidence.X
        resources = Resources(self.n_jobs, self.cache_size)
        with computing():
            point = MarginalLikelihood(family, X, evidence.y, evidence.noise, resources).at(theta)
            return (point.value, point.derivatives[0]) if eval_gradient else point.value

    @property
    def _evidence(self) -> Evidence:
        evidence = self._fitted.evidence
        assert evidence is not None
        return evidence

    @property
    def _fitted(self) -> Any:
        """The fit. ``check_is_fitted`` would pass an estimator that can predict before one."""
        if "fitted_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet.")
        return self.fitted_

    def _exact_posterior(self, attribute: str) -> ExactPosterior:
        posterior = self._fitted.posterior
        if not isinstance(posterior, ExactPosterior):
            raise AttributeError(f"A model with n_centers has no {attribute}.")
        return posterior

    def _like_y(self, rows: Floats) -> Floats:
        return rows[0] if self._fitted.has_flat_target else rows.T

    @property
    def kernel_(self) -> Any:
        """The kernel with its fitted parameters."""
        return self._evidence.kernel

    @property
    def log_marginal_likelihood_value_(self) -> float:
        """The log likelihood of ``kernel_``."""
        return self._evidence.log_likelihood

    @property
    def jitter_(self) -> float:
        """What was added to ``alpha``."""
        return self._evidence.jitter

    @property
    def y_train_(self) -> Floats:
        """The targets, after any normalisation."""
        self._exact_posterior("y_train_")
        return self._like_y(self._evidence.y)

    @property
    def alpha_(self) -> Floats:
        """The coefficient of each row of ``X_train_``, for the targets after any normalisation."""
        return self._like_y(self.model_.coef / np.sqrt(self._fitted.posterior.amplitudes)[:, None])

    @property
    def L_(self) -> Floats:
        """The lower Cholesky factor of the kernel matrix plus ``alpha``, as a new array."""
        posterior = self._exact_posterior("L_")
        with computing():
            (factor,) = posterior.factors(self.model_, Resources(self.n_jobs, self.cache_size))
        return factor.cholesky.lower_triangle()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
