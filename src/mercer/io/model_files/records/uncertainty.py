"""The records of intervals, prediction sets, and what is near the training rows."""

import numpy as np

from mercer.io.model_files.checks import need
from mercer.io.model_files.migration import Upgrade, changed
from mercer.io.model_files.record import Record, Stored, ValueRecord
from mercer.io.model_files.records.ensembles import check_additive_model
from mercer.runtime.arrays import Floats
from mercer.uncertainty.bounds import BitPatterns, Ranges
from mercer.uncertainty.conformal import Intervals
from mercer.uncertainty.kernel_noise import KernelNoise, NoiseFeatures
from mercer.uncertainty.neighbours import Neighbourhood
from mercer.uncertainty.new_values import KnownCategories, WholeNumbers
from mercer.uncertainty.noise import AdditiveNoise, NoiseScale, NoiseShape
from mercer.uncertainty.prediction_sets import PredictionSets
from mercer.uncertainty.variance import KernelVariance


def _are_alike(first: Floats, *others: Floats) -> bool:
    return first.ndim == 1 and all(other.shape == first.shape for other in others)


def _check_columns(columns: Floats, *others: Floats) -> None:
    """Require positions of columns, and arrays with an entry for each."""
    need(_are_alike(columns, *others), "ranges")
    need(columns.dtype == np.int64 and (columns >= 0).all(), "ranges")


def _check_features(features: NoiseFeatures) -> None:
    need(features.knots.size and _are_alike(features.knots, features.ranks), "intervals")


def _are_weighted(values: Floats, weightings: Floats) -> bool:
    return weightings.ndim == 2 and weightings.size > 0 and _are_alike(values, *weightings)


def _check_intervals(intervals: Intervals) -> None:
    need(_are_weighted(intervals.errors, intervals.weights), "intervals")
    need(intervals.far_power > 0, "intervals")


def _check_additive_noise(noise: AdditiveNoise) -> None:
    _check_columns(noise.columns)
    check_additive_model(noise.model, n_scores=1)
    need(all(0 <= each.column < 2 + len(noise.columns) for each in noise.model.binnings), "bins")


def _check_shape(shape: NoiseShape) -> None:
    tables = shape.medians, shape.lower_sides, shape.upper_sides, shape.zero_shares
    need(shape.knots.size and _are_alike(shape.knots, *tables), "intervals")


def _check_variance(variance: KernelVariance) -> None:
    need(variance.points.ndim == 2 and variance.points.size and variance.alpha > 0, "intervals")
    need(variance.bias_coef.shape == variance.points.shape[:1], "intervals")


def _check_sets(sets: PredictionSets) -> None:
    need(_are_weighted(sets.codes, sets.weights), "sets")
    need(_are_alike(sets.nonconformity, sets.codes), "sets")


def _check_ranges(ranges: Ranges) -> None:
    _check_columns(ranges.columns, ranges.lows, ranges.highs, ranges.slopes)


def _check_bits(bits: BitPatterns) -> None:
    _check_columns(bits.columns, bits.coef)


def _check_categories(known: KnownCategories) -> None:
    _check_columns(known.columns, known.owners)
    need(_are_alike(known.lows, known.slopes), "ranges")
    need(known.owners.dtype == np.int64 and known.lows.size, "ranges")
    need(np.array_equal(np.unique(known.owners), np.arange(len(known.lows))), "ranges")


def _check_wholes(whole: WholeNumbers) -> None:
    _check_columns(whole.columns, whole.zeros, whole.steps, whole.fills, whole.knees, whole.slopes)
    need((whole.steps > 0).all(), "ranges")


def _check_neighbourhood(neighbourhood: Neighbourhood) -> None:
    shape: tuple[int, ...] = getattr(neighbourhood.centres, "shape", ())
    need(len(shape) == 2 and shape[0] and neighbourhood.spread > 0, "centres")
    need(neighbourhood.groups is None or neighbourhood.groups.shape == shape[:1], "centres")


def _intervals_from_format_1(old: Stored) -> Stored:
    """Upgrade intervals, which were symmetric and unbounded, and used no ranks or distances."""
    fields = old.fields
    noise = None
    if fields["noise"] is not None:
        centre, factor = fields["prediction_scale"]
        linear = {"knots": np.zeros(1), "ranks": np.zeros(1), "distance_scale": None}
        features = Stored("NoiseFeatures", {"centre": centre, "factor": factor, **linear})
        parts = {"features": features, "model": fields["noise"]}
        noise = Stored("Noise", parts | {"least": 0.25, "power": fields["power"]})
    added = {"is_symmetric": True, "noise": noise, "far_scale": 0.0, "bounds": (-np.inf, np.inf)}
    return Stored("Intervals", {"errors": fields["errors"], "weights": fields["weights"], **added})


RECORDS: list[Record] = [
    ValueRecord("NoiseFeatures", NoiseFeatures, check=_check_features),
    ValueRecord("Noise", KernelNoise),
    ValueRecord("KernelVariance", KernelVariance, check=_check_variance),
    ValueRecord("AdditiveNoise", AdditiveNoise, check=_check_additive_noise),
    ValueRecord("NoiseScale", NoiseScale),
    ValueRecord("NoiseShape", NoiseShape, check=_check_shape),
    ValueRecord("Intervals", Intervals, check=_check_intervals),
    ValueRecord(
        "PredictionSets",
        PredictionSets,
        attributes={"surprises": "nonconformity"},
        check=_check_sets,
    ),
    ValueRecord("Ranges", Ranges, check=_check_ranges),
    ValueRecord("BitPatterns", BitPatterns, check=_check_bits),
    ValueRecord("KnownCategories", KnownCategories, check=_check_categories),
    ValueRecord("WholeNumbers", WholeNumbers, check=_check_wholes),
    ValueRecord("Neighbourhood", Neighbourhood, check=_check_neighbourhood),
]

FROM_FORMAT_1: dict[str, Upgrade] = {"Intervals": _intervals_from_format_1}


def _with_one_weighting(old: Stored) -> Stored:
    return Stored(old.name, old.fields | {"weights": old.fields["weights"][None]})


def _intervals_from_format_2(old: Stored) -> Stored:
    return changed({"far_power": 1.0, "shape": None, "is_count": False})(_with_one_weighting(old))


FROM_FORMAT_2: dict[str, Upgrade] = {
    "Intervals": _intervals_from_format_2,
    "PredictionSets": _with_one_weighting,
    "Neighbourhood": changed(added={"distance_map": (1.0, 0.0), "groups": None}),
}
