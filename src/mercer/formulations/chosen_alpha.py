"""Least squares, with alpha chosen by leave-one-out or k-fold cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from mercer.formulations.formulation import AlphaChoice, Fit, Formulation, Settings
from mercer.formulations.kernel_setup import KernelSetup
from mercer.formulations.least_squares import LeastSquares, WideRows, is_wide
from mercer.formulations.training import TrainingSet
from mercer.kernels import Linear
from mercer.kernels.grams.gram import Gram, SubsetGram
from mercer.kernels.grams.operators import canonical
from mercer.kernels.grams.stored_gram import MatrixGram, stored
from mercer.kernels.kernel import Kernel
from mercer.model.linear_model import LinearModel
from mercer.runtime.arrays import Floats, Indices, scatter
from mercer.runtime.products import shared_product
from mercer.solvers.folds import N_FOLDS
from mercer.solvers.ridge.error_path import ErrorPath
from mercer.solvers.ridge.spectrum import SpectralFits, Spectrum

Score = Callable[[Floats, Floats, Floats], float]
"""Takes targets and predictions, both of shape (n_targets, n_rows), and the weights."""


def _explained_shares(unexplained: Floats, targets: Floats, weights: Floats) -> Floats:
    """Return R squared, given weighted sums of squared errors with a last axis for the targets."""
    centred = targets - targets[:, :1]
    totals = (centred - (centred @ weights / weights.sum())[:, None]) ** 2 @ weights
    of_constants = np.where(unexplained == 0, 1.0, 0.0)
    return np.where(totals > 0, 1 - unexplained / totals, of_constants)


def _r2(targets: Floats, predictions: Floats, weights: Floats) -> float:
    return float(_explained_shares((targets - predictions) ** 2 @ weights, targets, weights).mean())


def _negative_squared_error(targets: Floats, predictions: Floats, weights: Floats) -> float:
    return -float(np.mean((targets - predictions) ** 2 * weights))


class _Spectra:
    """Fits all alphas to any rows of the training data, by the smaller of the two matrices."""

    def __init__(self, training: TrainingSet, settings: Settings, min_alpha: float) -> None:
        self._training = training
        self._settings = settings
        self._min_alpha = min_alpha
        kernel: Kernel = settings.kernel or Linear()
        X = training.X if kernel.is_precomputed else canonical(training.X)
        self._X = X
        self._gram: Gram | None = None
        self._is_centred = kernel.is_linear and settings.has_intercept and not sparse.issparse(X)
        self._wide_rows: WideRows | None = None
        if settings.kernel is None and is_wide(training) and training.weights.all():
            self._wide_rows = WideRows(training, settings.has_intercept)
            X, resources = self._wide_rows.X, training.resources
            resources.take(8 * len(X) ** 2, "The kernel matrix")
            self._gram = MatrixGram(shared_product(X, X.T, resources), resources)
            return
        if kernel.is_linear and np.count_nonzero(training.weights) > X.shape[1]:
            return
        if self._is_centred:
            X = X - np.average(X, axis=0, weights=training.weights)  # Or K would lose digits.
        self._gram = stored(kernel.gram(X, training.resources))

    def fits(self, rows: Indices) -> SpectralFits:
        training = self._training
        weights, has_intercept = training.weights[rows], self._settings.has_intercept
        if self._gram is None:
            spectrum = Spectrum.from_columns(
                self._X, rows, weights, has_intercept, self._min_alpha, training.resources
            )
        else:
            spectrum = Spectrum.from_kernel(self._gram, rows, weights, has_intercept)
        training.resources.take(24 * len(training.y) * len(rows), f"{len(training.y):,} targets")
        is_whole = np.array_equal(rows, np.arange(len(training.weights)))
        return spectrum.fitted_to(training.y if is_whole else training.y[:, rows])

    def final_fit(self, alphas: Floats, guess: Floats | None) -> Fit:
        """Return the certified fit to all rows, from any guess at beta."""
        training, settings = self._training, self._settings
        if self._wide_rows is not None and self._gram is not None:
            solution = self._wide_rows.solve(self._gram, alphas, settings.tol, guess)
            if solution is not None:
                return Fit(LinearModel(solution.coef, solution.intercept), solution.report)
        if settings.kernel is None:
            return LeastSquares(alphas).fit(training, settings)
        setup = KernelSetup.from_training(training, settings.kernel)
        if self._gram is not None and not self._is_centred:
            setup = replace(setup, gram=SubsetGram(self._gram, training.weights.nonzero()[0]))
        return LeastSquares(alphas).fit_exact_from(training, setup, settings, guess)


@dataclass(frozen=True)
class ChosenAlpha(Formulation):
    """Scores all alphas from one eigendecomposition a fold, and then fits at the best."""

    alphas: Floats
    is_per_target: bool = False
    split: Callable[[TrainingSet], Sequence[tuple[Indices, Indices]]] | None = None
    """Gives each fold's training and test rows. By default, each row is left out in turn."""
    score: Score | None = None
    """By default, the mean squared error negated if rows are left out in turn, or R squared."""
    keeps_rows: bool = False
    """Whether to keep each row's weighted squared error or, with a score, its prediction."""

    def fit(self, training: TrainingSet, settings: Settings) -> Fit:
        kept = training.weights.nonzero()[0]
        by_row = guess = None
        spectra = _Spectra(training, settings, self.alphas.min())
        if self.split is None and len(kept) < 2:
            raise ValueError("Leaving a row out needs two rows with weight, but there is 1 sample.")
        with training.resources.borrowed():
            if self.split is None:
                fits = spectra.fits(kept)
                scores, by_row = self._left_out_scores(training, fits, kept)
            else:
                folds = self.split(training)
                scores = np.mean([self._fold_scores(training, spectra, *each) for each in folds], 0)
            choice = self._choice(scores, by_row)
            alphas = np.broadcast_to(choice.alphas, len(training.y))
            if self.split is None and fits.spectrum.is_complete:
                guess = fits.dual_coef(alphas)
        fit = spectra.final_fit(alphas, guess)
        if guess is not None and not fit.report.n_iter:
            fit = replace(fit, report=replace(fit.report, solver="eigenvalues"))
        return replace(fit, choice=choice)

    def nested_scores(
        self, training: TrainingSet, alphas: Floats, settings_for: Callable[[TrainingSet], Settings]
    ) -> Floats:
        """Return the chosen alphas' scores, from folds that each get their own settings."""
        y, weights, kept = training.y, training.weights, training.weights.nonzero()[0]
        problem = LeastSquares(np.broadcast_to(alphas, len(y)))

        def predict(train: Indices, test: Indices) -> Floats:
            is_train = np.isin(np.arange(len(weights)), train)
            part = replace(training, weights=weights * is_train, advice=[])
            with training.resources.borrowed():
                model = problem.fit(part, settings_for(part)).model
                return model.predict(training.X[test], training.resources).T

        def scored(default: Score, rows: Indices, predictions: Floats) -> Floats:
            score = self.score or default
            return self._scored(score, predictions[None], y[:, rows], weights[rows])[0]

        if self.split is not None:
            folds = [(train, np.intersect1d(test, kept)) for train, test in self.split(training)]
            return np.mean([scored(_r2, test, predict(train, test)) for train, test in folds], 0)
        tests = np.array_split(np.random.default_rng(0).permutation(kept), min(N_FOLDS, len(kept)))
        predictions = np.hstack([predict(np.setdiff1d(kept, test), test) for test in tests])
        scores = scored(_negative_squared_error, np.concatenate(tests), predictions)
        return scores if self.score else scores * len(kept) / len(weights)

    def _choice(self, scores: Floats, by_row: Floats | None) -> AlphaChoice:
        """Return the first best alpha for each column of ``scores`` (n_alphas, n_choices)."""
        if np.isnan(scores).all(axis=0).any():
            raise ValueError("Every alpha's score is NaN. Choose another scoring, or larger folds.")
        best = np.nanargmax(scores, axis=0)
        return AlphaChoice(self.alphas[best], np.nanmax(scores, axis=0), by_row)

    def _pooled(self, scores: Floats) -> Floats:
        return scores if self.is_per_target else scores.mean(axis=1, keepdims=True)

    def _scored(
        self, score: Score, predictions: Floats, targets: Floats, weights: Floats
    ) -> Floats:
        """Return the scores of predictions that have the shape (alphas, targets, rows)."""
        groups = [slice(None)]
        if self.is_per_target:
            groups = [slice(index, index + 1) for index in range(len(targets))]
        return np.array(
            [
                [score(targets[group], each[group], weights) for group in groups]
                for each in predictions
            ]
        )

    def _all_errors(self, training: TrainingSet, path: ErrorPath) -> Floats:
        n_bytes = 32 * len(self.alphas) * training.y.size
        with training.resources.borrowed():
            training.resources.take(n_bytes, "The predictions of every alpha")
        return path.errors()

    def _left_out_scores(
        self, training: TrainingSet, fits: SpectralFits, kept: Indices
    ) -> tuple[Floats, Floats | None]:
        path = fits.left_out(self.alphas)
        targets, weights = training.y, training.weights
        if self.score is None and not self.keeps_rows:
            sums = path.squared_errors(weights[kept], training.resources)
            return self._pooled(-sums / len(weights)), None
        errors = scatter(
            self._all_errors(training, path).reshape(-1, len(kept)), kept, len(weights)
        )
        errors = errors.reshape(len(self.alphas), *targets.shape)
        if self.score is None:
            squares = errors**2 * weights
            return self._pooled(-squares.mean(axis=2)), squares.T
        unused = np.flatnonzero(weights == 0)
        if len(unused):
            errors[:, :, unused] = fits.held_out(self.alphas, unused, targets[:, unused]).errors()
        predictions = targets - errors
        scores = self._scored(self.score, predictions[:, :, kept], targets[:, kept], weights[kept])
        return scores, predictions.T if self.keeps_rows else None

    def _fold_scores(
        self, training: TrainingSet, spectra: _Spectra, train: Indices, test: Indices
    ) -> Floats:
        if self.score is None and len(test) < 2:
            raise ValueError(
                "R squared needs two test rows in each fold. Set scoring, or leave cv out."
            )
        train = train[training.weights[train] > 0]
        test = test[training.weights[test] > 0]
        if not len(train) or not len(test):
            raise ValueError("A fold of cv has no row with weight on one of its sides.")
        targets, weights = training.y[:, test], training.weights[test]
        with training.resources.borrowed():
            path = spectra.fits(train).held_out(self.alphas, test, targets)
            if self.score is not None:
                predictions = targets - self._all_errors(training, path)
                return self._scored(self.score, predictions, targets, weights)
            unexplained = path.squared_errors(weights, training.resources)
        return self._pooled(_explained_shares(unexplained, targets, weights))
