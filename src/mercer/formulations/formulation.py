"""The base of the formulations, which each pose one loss as an exact, Nystrom or linear model."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from mercer.formulations.kernel_setup import KernelSetup, identity_advice, kernel_model
from mercer.formulations.primal_fitter import PrimalFitter
from mercer.formulations.training import TrainingSet
from mercer.kernels.designs.design import NystromDesign
from mercer.kernels.grams.operators import canonical
from mercer.kernels.kernel import Kernel
from mercer.model.kernel_model import KernelModel
from mercer.model.linear_model import LinearModel
from mercer.model.link import Link
from mercer.model.model import Model
from mercer.model.posterior import Evidence, Posterior
from mercer.runtime.arrays import Array, Floats, Indices
from mercer.runtime.cluster import is_distributed
from mercer.solvers.report import NOTHING_TO_SOLVE, Report, Solution


class SlowFitWarning(UserWarning):
    """The fit that has just begun will take hours."""


def _seeded() -> np.random.RandomState:
    return np.random.RandomState(0)


@dataclass(frozen=True)
class Settings:
    """The options that mean the same for every loss."""

    tol: float
    kernel: Kernel | None = None
    """None is a linear model."""
    n_centers: int | None = None
    has_intercept: bool = True
    intercept_scaling: float | None = None
    """A number penalises a linear model's intercept, as the weight of a column of that value."""
    random: Callable[[], np.random.RandomState] = _seeded
    earlier: Model | None = None
    """A model to start from, if it has the right shape."""

    def primal_guess(self, n_scores: int, width: int) -> Solution | None:
        """Return the earlier model's coefficients of the columns, or of the centres."""
        if self.earlier is None or self.earlier.coef.shape != (n_scores, width):
            return None
        return Solution(self.earlier.coef, self.earlier.intercept, NOTHING_TO_SOLVE)

    def dual_guess(self, n_scores: int, setup: KernelSetup) -> Floats | None:
        """Return the earlier model's dual coefficients, of shape (n_scores, len(setup.kept))."""
        if not isinstance(self.earlier, KernelModel):
            return None
        coef = self.earlier.coef_by_row()
        return coef[:, setup.kept] if coef.shape == (n_scores, setup.X.shape[0]) else None


@dataclass(frozen=True)
class AlphaChoice:
    """The best of some alphas and its score: one for all targets, or one for each."""

    alphas: Floats
    scores: Floats
    by_row: Floats | None = None
    """Each row's result when it is left out, of shape (rows, targets, candidates)."""


@dataclass(frozen=True)
class HeldOutScores:
    """A model's scores for rows that it was not fitted to."""

    rows: Indices
    """Ascending, of shape (n_held_out,)."""
    scores: Floats
    """Of shape (n_held_out, n_scores)."""


@dataclass(frozen=True)
class Fit:
    """The result of a fit: an estimator's ``fitted_``, which another's ``restore`` takes.

    A formulation gives the model and its certificate. The estimator adds what describes X and y.
    """

    model: Model
    report: Report
    link: Link | None = None
    pair_rounds: Array | None = None
    """One-vs-one: the solver's rounds on each pair of classes."""
    support_sizes: Array | None = None
    """One-vs-one: how many of the model's vectors each class has."""
    posterior: Posterior | None = None
    """The uncertainty of a Gaussian process, or of an exact least-squares model."""
    evidence: Evidence | None = None
    """A Gaussian process's marginal likelihood."""
    choice: AlphaChoice | None = None
    """The alpha of an estimator that chooses its own."""
    held_out: HeldOutScores | None = None
    """The scores of a fit that validates itself. Files do not hold it, nor the next three."""
    stacked: HeldOutScores | None = None
    """``held_out``, and any rows that taught an ensemble's kernels but were left out of a solve."""
    stopped_early: bool = False
    """Whether ``max_time`` shortened the learning of a kernel."""
    is_of_sample: bool = False
    """Whether ``max_time`` ran out before an ensemble had learnt from all of a cluster's rows."""

    feature_names: Array | None = None
    """The names of the training columns, if they had any."""
    has_flat_target: bool = True
    """Whether a regressor's y had one axis."""
    classes: Array | None = None
    """A classifier's sorted labels."""
    class_weights: Array | None = None
    has_sparse_coef: bool = False
    """Whether a linear model's ``coef_`` is given as a sparse matrix."""
    is_imported: bool = False
    """Whether it is from a LIBSVM or LIBLINEAR file, which has no certificate and no width."""


class Formulation:
    """A loss and its parameters. A subclass fits it exactly, in the primal, or both."""

    products_per_fit = 30
    """Roughly how many products with all of K a large exact fit takes."""

    def n_scores(self, training: TrainingSet) -> int:
        """Return how many scores the model has."""
        return len(training.classes.scored if training.classes else training.y)

    def fit_exact(self, training: TrainingSet, setup: KernelSetup, settings: Settings) -> Fit:
        """Fit a coefficient for each training row."""
        raise ValueError(f"{type(self).__name__} has no exact kernel model.")

    def fit_primal(self, fitter: PrimalFitter, settings: Settings, guess: Solution | None) -> Fit:
        """Fit a coefficient for each feature of a design: a column, or a centre's kernel."""
        raise ValueError(f"{type(self).__name__} has only an exact kernel model.")

    def fit(self, training: TrainingSet, settings: Settings) -> Fit:
        """Fit the kind of model that the settings ask for."""
        kernel = settings.kernel
        if kernel is None:
            return self.fit_linear(training, settings)
        if not _is_exact(training, settings.n_centers):
            return self.fit_on_centres(training, kernel, settings)
        setup = KernelSetup.from_training(training, kernel)
        self._warn_if_slow(training, setup)
        return self.fit_exact(training, setup, settings)

    def fit_linear(self, training: TrainingSet, settings: Settings) -> Fit:
        """Fit a weight for each column."""
        fitter = PrimalFitter.linear(
            training, settings.tol, settings.has_intercept, settings.intercept_scaling
        )
        guess = settings.primal_guess(self.n_scores(training), training.X.shape[1])
        return self.fit_primal(fitter, settings, guess)

    def fit_on_centres(self, training: TrainingSet, kernel: Kernel, settings: Settings) -> Fit:
        """Fit a Nystrom model."""
        assert settings.n_centers is not None
        if sparse.issparse(training.X):
            training = replace(training, X=canonical(training.X))
        design = NystromDesign(
            kernel,
            training.X,
            training.weights,
            settings.n_centers,
            settings.random(),
            training.resources,
        )
        training.advice += identity_advice(kernel, design.sample_gram)
        guess = None
        earlier = settings.earlier
        if isinstance(earlier, KernelModel) and np.array_equal(earlier.support, design.centres):
            guess = settings.primal_guess(self.n_scores(training), design.width)
        intercept_penalty = 0.0 if settings.has_intercept else None
        fitter = PrimalFitter(design, training, settings.tol, intercept_penalty)
        return self.fit_primal(fitter, settings, guess)

    def _warn_if_slow(self, training: TrainingSet, setup: KernelSetup) -> None:
        n_rows = len(setup.kept)
        work_ns = self.products_per_fit * n_rows**2 * setup.gram.product_ns
        hours = work_ns / training.resources.n_threads / 3.6e12
        if hours > 1:
            warnings.warn(
                f"An exact fit to {n_rows:,} rows may take {hours:.0f} hours or more. "
                "A model with n_centers=2000, say, takes time in proportion to the rows.",
                SlowFitWarning,
                stacklevel=5,
            )


class TargetFormulation(Formulation):
    """Fits each row of ``training.y`` on its own, so ``OneVsRest`` can make a classifier of it."""

    starts_folds_warm = True
    """False if a loose fit might stop at its start, which has seen the held-out rows."""

    def solve_primal(
        self, fitter: PrimalFitter, settings: Settings, guess: Solution | None
    ) -> Solution:
        """Return the coefficients of the design's features."""
        raise ValueError(f"{type(self).__name__} has only an exact kernel model.")

    def fit_primal(self, fitter: PrimalFitter, settings: Settings, guess: Solution | None) -> Fit:
        return primal_fit(fitter, settings, self.solve_primal(fitter, settings, guess))


def _is_exact(training: TrainingSet, n_centers: int | None) -> bool:
    """Say whether to fit the exact model, which a centre for every row would equal."""
    if n_centers is None:
        return True
    return not is_distributed(training.X) and n_centers >= int(np.count_nonzero(training.weights))


def primal_fit(
    fitter: PrimalFitter, settings: Settings, solution: Solution, link: Link | None = None
) -> Fit:
    """Return the linear or Nystrom model that has a solution's coefficients."""
    if settings.kernel is None:
        return Fit(LinearModel(solution.coef, solution.intercept), solution.report, link)
    design = fitter.design
    model = kernel_model(
        settings.kernel, design.X, design.centres, solution.coef, solution.intercept
    )
    return Fit(model, solution.report, link)
