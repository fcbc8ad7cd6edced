"""A Gaussian process: the kernel that maximises the marginal likelihood, then its ridge model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, sparse

from mercer.formulations.formulation import Fit, Formulation, Settings
from mercer.formulations.kernel_setup import kernel_model
from mercer.formulations.least_squares import LeastSquares
from mercer.formulations.target_advice import variance_advice
from mercer.formulations.training import TrainingSet
from mercer.kernels.derivatives import Family
from mercer.kernels.grams.operators import canonical
from mercer.kernels.kernel import Kernel
from mercer.model.kernel_model import KernelModel
from mercer.model.posterior import CentresPosterior, Evidence, ExactPosterior
from mercer.runtime.arrays import Floats, Rows, dense, spans
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.solvers.evidence.ascent import maximise
from mercer.solvers.evidence.likelihood import MarginalLikelihood, Point
from mercer.solvers.ridge.solve import solve_factorised

# The relative residual that certifies the mean. Noise of 1e-10 leaves float64 few more digits.
_CERTIFIED_GAP = 1e-4
# The tolerance of the iterative solve on centres.
_CENTRES_TOL = 1e-7
# Fractions of the kernel's diagonal: what is added to a singular matrix, until it is not.
_JITTERS = (0.0, 1e-12, 1e-10, 1e-8)
# A squared pivot under this fraction of the diagonal is rounding.
_MIN_PIVOT = 1e-13
# With noise under this fraction, the targets of equal rows would cancel in every prediction.
_NEARLY_NOISE_FREE = 1e-6
# Under this fraction, the centres' system would be singular.
_MIN_CENTRES_NOISE = 1e-10
# With centres, the kernel is fitted to this many rows, or to as many as there are centres.
_SAMPLE_ROWS = 3000
_BLOCK_ENTRIES = 2**21
_BLOCKS_PER_TASK = 8
_NEARLY_SINGULAR = "the kernel matrix is nearly singular. Raise alpha, or add a white kernel"


@dataclass(frozen=True)
class GaussianProcess(Formulation):
    """y is a draw from a process with some kernel of the family, plus noise."""

    family: Family
    noise: Any
    """A variance, or one for each row."""
    optimiser: Callable[..., Any] | str | None
    """None keeps the parameters. A function is called as scikit-learn calls it."""
    n_restarts: int
    normalises: bool

    def fit(self, training: TrainingSet, settings: Settings) -> Fit:
        """Fit the kernel, and then the posterior. ``tol`` is in units of log likelihood."""
        training, noise = self._rows_with_weight(training)
        n_rows = len(noise)
        centres, scales = self._target_scaling(training.y)
        y = (training.y - centres[:, None]) / scales[:, None]
        whole = MarginalLikelihood(self.family, canonical(training.X), y, noise, training.resources)
        random, n_centres = settings.random(), settings.n_centers or n_rows
        sample = whole
        if n_centres < n_rows:
            sample = whole.subset(
                np.sort(random.permutation(n_rows)[: max(_SAMPLE_ROWS, n_centres)])
            )

        monitor = training.monitor.for_problem(settings.tol)
        best, jitter = self._start(sample)
        sample = best.likelihood
        is_searched = self.optimiser is not None and len(best.theta) > 0
        if is_searched:
            best = self._search(best, random, settings.tol, monitor)
            variance = best.factor.matrix.gram.diagonal.mean() + sample.noise.mean()
            training.advice.extend(variance_advice(y, float(variance)))
        stop_reason = monitor.limit_reached if is_searched else ""
        if n_centres < n_rows:
            whole = replace(whole, noise=noise + jitter)
            fit = _fit_on_centres(whole, best.theta, scales**2, training, settings)
        else:
            fit = _fit_exactly(best, scales**2, training.monitor)

        assert isinstance(fit.model, KernelModel)
        model = replace(fit.model, coef=fit.model.coef * scales[:, None], intercept=centres)
        report = replace(fit.report, objective=-best.value, n_iter=monitor.n_iter)
        if stop_reason or not report.converged:
            report = report.with_reason(stop_reason or _NEARLY_SINGULAR)
        evidence = Evidence(
            kernel=self.family.as_given(best.theta),
            log_likelihood=best.value,
            X=sample.X if n_centres < n_rows else None,
            y=sample.y,
            noise=sample.noise,
            jitter=jitter,
        )
        return replace(fit, model=model.with_normal(), report=report, evidence=evidence)

    def _rows_with_weight(self, training: TrainingSet) -> tuple[TrainingSet, Floats]:
        """Return the rows with weight, and their noise. A search leaves rows out by weight 0."""
        weights = training.weights
        if np.size(self.noise) not in (1, len(weights)):
            raise ValueError(
                "alpha must be a scalar or an array with same number of entries as y. "
                f"({np.size(self.noise)} != {len(weights)})"
            )
        kept = np.flatnonzero(weights)
        if weights[kept].min() < weights.max():
            raise ValueError(
                "A Gaussian process takes no sample weights. Give each row's noise in alpha."
            )
        if len(kept) < len(weights):
            training = replace(
                training, X=training.X[kept], y=training.y[:, kept], weights=weights[kept]
            )
        return training, np.full(len(weights), self.noise, float)[kept]

    def _target_scaling(self, y: Floats) -> tuple[Floats, Floats]:
        if not self.normalises:
            return np.zeros(len(y)), np.ones(len(y))
        centres, spreads = y.mean(axis=1), y.std(axis=1)
        is_constant = spreads <= 10 * np.finfo(float).eps * np.abs(centres)
        return centres, np.where(is_constant, 1.0, spreads)

    def _start(self, likelihood: MarginalLikelihood) -> tuple[Point, float]:
        """Return the given kernel's point, with the least jitter that it needs."""
        theta = self.family.theta
        kernel = self.family.kernel(theta)
        diagonal = np.abs(kernel.gram(likelihood.X, likelihood.resources).diagonal)
        for fraction in _JITTERS:
            jitter = float(fraction * diagonal.max())
            point = replace(likelihood, noise=likelihood.noise + jitter).at(theta)
            if point.exists and (point.factor.cholesky.pivots**2 > _MIN_PIVOT * diagonal).all():
                return point, jitter
        raise np.linalg.LinAlgError(
            f"The kernel, {self.family.as_given(theta)}, is not returning a positive definite "
            "matrix. Raise alpha, or choose another kernel."
        )

    def _search(
        self, start: Point, random: np.random.RandomState, tol: float, monitor: Monitor
    ) -> Point:
        likelihood, bounds = start.likelihood, self.family.bounds
        if self.n_restarts and not np.isfinite(bounds).all():
            raise ValueError("n_restarts_optimizer > 0 requires that all bounds are finite.")

        def objective(theta: Floats, eval_gradient: bool = True) -> Any:
            point = likelihood.at(np.array(theta, float))
            return (-point.value, -point.derivatives[0]) if eval_gradient else -point.value

        def optimise(point: Point) -> Point:
            if not callable(self.optimiser):
                return maximise(point, tol, monitor)
            found, _ = self.optimiser(objective, point.theta.copy(), bounds=bounds.copy())
            return likelihood.at(np.array(found, float))

        best = optimise(start)
        for _ in range(self.n_restarts):
            if not monitor.limit_reached:
                restart = likelihood.at(random.uniform(bounds[:, 0], bounds[:, 1], len(bounds)))
                best = max(best, optimise(restart), key=lambda point: point.value)
        if not best.exists:
            raise np.linalg.LinAlgError(
                "The optimizer found no kernel within the bounds that is positive definite."
            )
        return best


def _white_noise(kernel: Kernel, X: Rows, resources: Resources) -> Floats:
    """Return the kernel's white noise at each row, of shape (n_rows,)."""
    return kernel.gram(X, resources).diagonal - kernel.without_noise().gram(X, resources).diagonal


def _pooled_targets(likelihood: MarginalLikelihood, kernel: Kernel, diagonal: Floats) -> Floats:
    """Return y with duplicate rows at their weighted mean, which leaves the posterior the same."""
    X, y = likelihood.X, likelihood.y
    noise = likelihood.noise + _white_noise(kernel, X, likelihood.resources)
    if noise.min() > _NEARLY_NOISE_FREE * diagonal.max():
        return y
    # Equal rows have equal projections, and other rows almost never do.
    direction = np.random.default_rng(0).normal(size=X.shape[1])
    sketch = X @ direction if sparse.issparse(X) else np.einsum("ij,j->i", X, direction)
    _, firsts, groups = np.unique(sketch, return_index=True, return_inverse=True)
    repeats = np.flatnonzero(firsts[groups] != np.arange(len(groups)))
    if not len(repeats):
        return y
    differs = dense(X[repeats] != X[firsts[groups[repeats]]]).any(axis=1)
    groups[repeats[differs]] = len(firsts) + np.arange(np.count_nonzero(differs))
    weights = 1 / np.maximum(noise, 1e-100)
    totals = np.bincount(groups, weights)
    return np.array([(np.bincount(groups, weights * row) / totals)[groups] for row in y])


def _fit_exactly(point: Point, amplitudes: Floats, monitor: Monitor) -> Fit:
    likelihood, factor = point.likelihood, point.factor
    kernel = likelihood.family.kernel(point.theta)
    targets = _pooled_targets(likelihood, kernel, np.abs(factor.matrix.gram.diagonal))
    solution = solve_factorised(factor, targets, _CERTIFIED_GAP, monitor.without_time_limit())
    everything = np.arange(len(likelihood.noise))
    model = kernel_model(kernel, likelihood.X, everything, solution.coef, solution.intercept)
    posterior = ExactPosterior(amplitudes, likelihood.noise[None], has_intercept=False)
    posterior.keep(factor)
    return Fit(model, solution.report, posterior=posterior)


def _fit_on_centres(
    whole: MarginalLikelihood,
    theta: Floats,
    amplitudes: Floats,
    training: TrainingSet,
    settings: Settings,
) -> Fit:
    """Return the fit whose mean is a Nystrom ridge model with row weights of 1 / noise."""
    X, resources = whole.X, whole.resources
    kernel = whole.family.kernel(theta)
    signal = kernel.without_noise()
    noise = whole.noise + _white_noise(kernel, X, resources)
    min_noise = _MIN_CENTRES_NOISE * np.abs(signal.gram(X[:_SAMPLE_ROWS], resources).diagonal).max()
    noise = np.maximum(noise, min_noise)
    monitor = training.monitor.without_time_limit()
    ridge = replace(training, X=X, y=whole.y, weights=noise.min() / noise, monitor=monitor)
    settings = replace(settings, tol=_CENTRES_TOL, kernel=signal, has_intercept=False)
    fit = LeastSquares(noise.min()).fit_on_centres(ridge, signal, settings)
    assert isinstance(fit.model, KernelModel)

    centres = fit.model.vectors
    own = signal.gram(centres, resources)
    identity = np.eye(own.shape[0])
    root = linalg.cholesky(own.block(own.everything, own.everything))
    whitening = linalg.solve_triangular(root, identity)
    basis = signal.basis(centres, keeps_tiny_values=False)
    blocks = list(spans(len(noise), _BLOCK_ENTRIES // len(identity)))

    def information(task: slice) -> Floats:
        total = np.zeros_like(identity)
        for part in blocks[task]:
            cross = basis.gram(X[part], resources.for_one_task())
            features = cross.block(cross.everything, own.everything) @ whitening
            features /= np.sqrt(noise[part, None])
            total += features.T @ features
        return total

    precision = identity.copy()
    tasks = list(spans(len(blocks), _BLOCKS_PER_TASK))
    run = map if kernel.is_function else resources.map
    for wave in spans(len(tasks), resources.n_threads):
        for share in run(information, tasks[wave]):
            precision += share
    values, vectors = linalg.eigh(precision, driver="evd")
    posterior = CentresPosterior(amplitudes, whitening, vectors / np.sqrt(np.maximum(values, 1)))
    model = replace(fit.model, kernel=kernel, normal=None)
    return Fit(model, fit.report.at_tolerance(_CERTIFIED_GAP), posterior=posterior)
