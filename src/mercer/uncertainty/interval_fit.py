"""Fits one target's intervals: the errors' scale, then their shape, then their quantiles."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.resources import Resources
from mercer.solvers.folds import N_FOLDS
from mercer.tables.dependence import Dependence
from mercer.uncertainty.conformal import Intervals, drift, far_growth
from mercer.uncertainty.neighbours import Novelty
from mercer.uncertainty.noise import AdditiveNoise, NoiseScale, NoiseShape
from mercer.uncertainty.variance import KernelVariance

_MIN_ROWS = 200
"""On fewer, a model of the noise would itself be noise."""
_MIN_SIGNED_ROWS = 100
_MIN_MEAN = 1e-6
"""Under a log link, as a share of the mean prediction."""
_MANY_ZEROS = 0.05
_MIN_VARIATION = 30
"""Of the predictions, over the move that leaving out one row makes."""


@dataclass(frozen=True)
class ValidatedRows:
    """Training rows that were each predicted by a fit without them. Arrays have an entry each."""

    novelty: Novelty
    weights: Floats
    dependence: Dependence
    is_held_out: Floats
    """The others helped to learn a kernel, so their errors may be too small."""
    n_levels: Indices
    """Of each feature, as in ``ColumnTypes``."""
    noise_features: Indices
    """Those that the size of the errors may depend on."""
    power: float
    """The Tweedie power of a likelihood with a log link, and otherwise 0."""
    levels_off: bool
    """Whether predictions stay bounded far from the data, so that their errors grow slowly."""


class Process(NamedTuple):
    """A Gaussian process, with its left-out variance and error at each validated row."""

    variance: KernelVariance
    variances: Floats
    errors: Floats


def _as_feature(predictions: Floats, residuals: Floats) -> Floats:
    """Return the predictions, or zeros if they hardly vary.

    Leaving a row out moves their mean away from its target, so their order would give it away.
    """
    return predictions * (predictions.std() > _MIN_VARIATION * residuals.std() / len(residuals))


def _scale(
    rows: ValidatedRows,
    predictions: Floats,
    residuals: Floats,
    process: Process | None,
    resources: Resources,
) -> tuple[NoiseScale, Floats]:
    """Return the model of the errors' sizes, and what it gives for each row when fitted without."""
    dependence, novelty = rows.dependence, rows.novelty
    scale = NoiseScale(rows.power / 2, _MIN_MEAN * float(np.abs(predictions).mean()) or 1.0)
    sizes = scale.sizes(novelty, predictions, resources)
    if process is not None:
        variance, factors = process.variance.scaled(process.variances, residuals / sizes)
        scale, sizes = replace(scale, variance=variance), sizes * factors
    folds = dependence.fold_numbers()
    n_distinct = len(residuals) if dependence.has_groups else dependence.groups.max() + 1
    if n_distinct < _MIN_ROWS or len(np.unique(folds)) < N_FOLDS or not residuals.any():
        return scale, sizes
    if dependence.times is not None:
        # A later period's distances say how much later it is, and little of its errors.
        novelty = novelty._replace(distances=np.zeros(len(sizes)))
    additive, factors = AdditiveNoise.fit(
        novelty,
        _as_feature(predictions, residuals),
        np.abs(residuals) / sizes,
        rows.n_levels,
        rows.noise_features,
        folds,
        resources,
    )
    return replace(scale, additive=additive), sizes * factors


def _optimism(errors: Floats, is_held_out: Floats) -> float:
    """Return how much larger the held-out errors are than the others, shrunk by its chance part."""
    roots = np.sqrt(np.abs(errors))
    held_out, others = roots[is_held_out], roots[~is_held_out]
    if not others.any() or held_out.mean() <= others.mean():
        return 1.0
    excess = np.log(held_out.mean() / others.mean())
    chance = roots.var() / roots.mean() ** 2 * (1 / len(held_out) + 1 / len(others))
    return float(np.exp(2 * max(excess - chance / excess, 0)))


def fit_intervals(
    rows: ValidatedRows,
    predictions: Floats,
    target: Floats,
    bounds: tuple[float, float],
    process: Process | None,
    resources: Resources,
) -> Intervals:
    """Return one target's intervals."""
    residuals, is_series = target - predictions, rows.dependence.times is not None
    if process is not None and process.variance.bias_coef.any():
        # A search has favoured the model's own errors, but not those of the process.
        residuals = max(residuals, process.errors, key=lambda errors: np.abs(errors).mean())
    scale, sizes = _scale(rows, predictions, residuals, process, resources)
    typical = np.abs(residuals / sizes).mean()
    far_scale = float(np.abs(target - target.mean()).mean() / typical) if typical else 0.0
    far_power = 0.5 if rows.levels_off else 1.0
    errors = residuals / (sizes + far_scale * far_growth(rows.novelty.scores, far_power))
    errors = np.where(rows.is_held_out, errors, errors * _optimism(errors, rows.is_held_out))

    is_zero = (target == 0) & (bounds[0] == 0)
    is_whole = bounds[0] >= 0 and not (target % 1).any()
    is_count = bool(is_whole and (rows.power or is_zero.mean() > _MANY_ZEROS))
    is_symmetric, shape = is_series or len(errors) < _MIN_SIGNED_ROWS, None
    if is_series:
        errors *= drift(errors, rows.dependence.fold_numbers())
    elif not is_symmetric:
        feature = _as_feature(predictions, residuals)
        shape = NoiseShape.fit(feature, errors, is_zero & (rows.power > 0 and not is_count))
    if shape is not None:
        errors = shape.standardised(predictions, errors)
    unranked = Intervals(
        errors, errors, is_symmetric, scale, far_scale, far_power, bounds, shape, is_count
    )
    return unranked.with_errors(errors, rows.weights)
