"""The scale and the shape of a regressor's errors, as functions of the row."""

from dataclasses import dataclass

import numpy as np

from mercer.ensemble.additive import AdditiveFit
from mercer.ensemble.additive_members import mean_model
from mercer.ensemble.additive_terms import BinnedTerms
from mercer.ensemble.likelihoods import Tweedie
from mercer.formulations.training import ColumnTypes, Structure, TrainingSet
from mercer.model.additive import AdditiveModel
from mercer.runtime.arrays import Floats, Indices, Rows, dense, midpoints
from mercer.runtime.resources import Resources
from mercer.uncertainty.neighbours import Novelty
from mercer.uncertainty.variance import KernelVariance

_GAMMA = Tweedie(2.0)
_MAX_COLUMNS = 30
_MIN_SIZE = 1e-3
"""Of an error, as a share of the mean. The gamma likelihood has no place for 0."""
_ROWS_PER_KNOT, _MAX_KNOTS = 400, 8
_ANCHORS = (0.05, 0.5, 0.95)
_MIN_SIDE = 0.02
"""Of the distance between the outer anchors."""


def _telling_columns(X: Rows, sizes: Floats, candidates: Indices) -> Indices:
    """Return the candidates whose values or squares are most correlated with the sizes."""
    if len(candidates) <= _MAX_COLUMNS:
        return candidates
    roots = np.sqrt(sizes) - np.sqrt(sizes).mean()
    strengths = np.zeros(X.shape[1])
    for values in (X, X.multiply(X) if hasattr(X, "multiply") else (X - X.mean(axis=0)) ** 2):
        squares = values.multiply(values) if hasattr(values, "multiply") else values**2
        variances = np.ravel(squares.mean(axis=0)) - np.ravel(values.mean(axis=0)) ** 2
        strengths += np.divide(
            (roots @ values) ** 2, variances, np.zeros_like(variances), where=variances > 1e-12
        )
    return np.sort(candidates[np.argsort(-strengths[candidates], kind="stable")[:_MAX_COLUMNS]])


def _features(novelty: Novelty, predictions: Floats, columns: Indices) -> Floats:
    return np.column_stack([predictions, novelty.distances, dense(novelty.rows[:, columns])])


@dataclass(frozen=True)
class AdditiveNoise:
    """log size(x) = an additive model of the prediction, the distance, and some ``columns``."""

    columns: Indices
    model: AdditiveModel

    @classmethod
    def fit(
        cls,
        novelty: Novelty,
        predictions: Floats,
        sizes: Floats,
        n_levels: Indices,
        candidates: Indices,
        folds: Indices,
        resources: Resources,
    ) -> tuple["AdditiveNoise", Floats]:
        """Fit a gamma regression of the errors' sizes. Also return its out-of-fold predictions.

        Terms join by their marginal likelihood, so even noise gets a constant. The model is the
        mean of the folds'.
        """
        sizes = np.maximum(sizes / sizes.mean(), _MIN_SIZE)
        # A code's order says nothing of its levels, so no correlation can rule a category out.
        is_category = n_levels[candidates] > 0
        columns = np.union1d(
            candidates[is_category], _telling_columns(novelty.rows, sizes, candidates[~is_category])
        )
        X = _features(novelty, predictions, columns)
        types = ColumnTypes(np.arange(X.shape[1]), np.pad(n_levels[columns], (2, 0)))
        training = TrainingSet(X, sizes[None], np.ones(len(X)), structure=Structure(types))
        terms, scores = BinnedTerms(training), np.empty(len(X))

        def fit_without(fold: int) -> AdditiveModel:
            fit = AdditiveFit(training, _GAMMA, terms, (folds != fold).astype(float))
            fit.learn(range(X.shape[1]), paired=(), seconds=np.inf)
            scores[folds == fold] = fit.scores[0, folds == fold]
            return fit.model()

        models = resources.map(fit_without, np.unique(folds))
        return cls(columns, mean_model(models)), np.exp(scores)

    def sizes(self, novelty: Novelty, predictions: Floats) -> Floats:
        """Return each row's relative size of error, of shape (n_rows,)."""
        return np.exp(self.model.scores(_features(novelty, predictions, self.columns))[0])


@dataclass(frozen=True)
class NoiseScale:
    """size(x) = max(prediction, least)^power, times the kernel's and the additive factors."""

    power: float
    """Half the Tweedie power of a likelihood with a log link, and otherwise 0."""
    least: float
    variance: KernelVariance | None = None
    additive: AdditiveNoise | None = None

    def sizes(self, novelty: Novelty, predictions: Floats, resources: Resources) -> Floats:
        """Return each row's relative size of error, of shape (n_rows,)."""
        sizes = np.maximum(predictions, self.least) ** self.power
        if self.variance is not None:
            sizes *= self.variance.sizes(dense(novelty.points))
        if self.additive is not None:
            sizes *= self.additive.sizes(novelty, predictions)
        return sizes


@dataclass(frozen=True)
class NoiseShape:
    """How the scaled errors lie at each prediction. Counts are skewed where they are small.

    Each array has a value at each of the ``knots``, and is interpolated between them.
    """

    knots: Floats
    medians: Floats
    lower_sides: Floats
    upper_sides: Floats
    """From the median to the 5% and the 95% quantiles."""
    zero_shares: Floats
    """The share of an amount that is exactly 0, under a log link. Otherwise zeros."""

    @classmethod
    def fit(cls, predictions: Floats, errors: Floats, is_zero: Floats) -> "NoiseShape | None":
        """Fit local quantiles of the errors. Return None if there is nothing to follow."""
        count = int(np.clip(len(errors) // _ROWS_PER_KNOT, 1, _MAX_KNOTS))
        knots = np.unique(np.quantile(predictions, midpoints(count), method="inverted_cdf"))
        hats = np.array([np.interp(predictions, knots, unit) for unit in np.eye(len(knots))])
        low, middle, high = np.transpose(
            [np.quantile(errors, _ANCHORS, weights=hat, method="inverted_cdf") for hat in hats]
        )
        least = _MIN_SIDE * (high - low).mean()
        if not least or (len(knots) == 1 and not is_zero.any()):
            return None
        sides = np.maximum([middle - low, high - middle], least)
        return cls(knots, middle.copy(), sides[0], sides[1], hats @ is_zero / hats.sum(axis=1))

    def _at(self, predictions: Floats) -> list[Floats]:
        tables = self.medians, self.lower_sides, self.upper_sides
        return [np.interp(predictions, self.knots, table) for table in tables]

    def standardised(self, predictions: Floats, errors: Floats) -> Floats:
        """Return the errors, with the median at 0 and those two quantiles at -1 and 1."""
        median, lower, upper = self._at(predictions)
        return (errors - median) / np.where(errors < median, lower, upper)

    def errors(self, predictions: Floats, standardised: Floats) -> Floats:
        """Undo that for each row and each of some values: of shape (n_rows, n_values)."""
        median, lower, upper = self._at(predictions[:, None])
        return median + standardised * np.where(standardised < 0, lower, upper)
